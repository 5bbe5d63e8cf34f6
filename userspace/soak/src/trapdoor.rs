//! Pages that their owner takes away and brings back while others read them, with no lock.
//!
//! Each time they get a new generation's stamps. A reader may find zeros, or fault and try again,
//! but never a generation that was gone before it looked, nor anything else.
#![allow(unsafe_code)]

use core::ffi::c_void;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use pagoda_runtime::io::Fd;
use pagoda_runtime::linux::{SIGBUS, SIGSEGV, siginfo_t};
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};
use pagoda_runtime::{eprintln, signal, thread};

use crate::round::Round;

pub const PAGES: usize = 8;
pub const BYTES: usize = PAGES * PAGE_SIZE;

/// Maps `file` privately, far from where the kernel puts mappings. So it has a leaf table to
/// itself, and nothing takes its place while it is unmapped.
pub fn map_apart(file: Fd) -> Memory {
    Memory::file_at(0x1000_0000, file, 0, BYTES, READ_WRITE).unwrap()
}

pub struct Trapdoor {
    /// In memory that `fork` shares.
    generation: Memory,
}

impl Trapdoor {
    pub fn new(memory: &Memory) -> Self {
        retry_faults_in(memory);
        Self { generation: Memory::shared(PAGE_SIZE).unwrap() }
    }

    /// `empty` leaves zeros in `memory`. One thread at a time may call this.
    #[track_caller]
    pub fn renew(&self, memory: &Memory, empty: impl FnOnce()) {
        empty();
        let generation = self.generation.page(0).fetch_add(1, SeqCst) + 1;
        for page in 0..PAGES {
            let found = memory.page(page).swap(generation * PAGES + page, SeqCst);
            assert!(found == 0, "stale value in emptied page {page}: {found:#x}");
        }
    }

    #[track_caller]
    pub fn peek(&self, memory: &Memory, round: &mut Round) {
        for page in round.part_of(PAGES, PAGES) {
            let oldest = self.generation.page(0).load(SeqCst);
            let found = memory.page(page).load(SeqCst);
            let live = oldest..=self.generation.page(0).load(SeqCst);
            assert!(
                found == 0 || found % PAGES == page && live.contains(&(found / PAGES)),
                "stale value in page {page}: {found:#x}, in generations {live:?}"
            );
        }
    }
}

/// The start and end of each range in which this process expects faults.
static EXPECTED: [[AtomicUsize; 2]; 2] = [const { [const { AtomicUsize::new(0) }; _] }; _];

/// Makes an access that faults in `memory` try again, until another thread has mended it.
pub fn retry_faults_in(memory: &Memory) {
    let [start, end] = EXPECTED.iter().find(|[_, end]| end.load(SeqCst) == 0).unwrap();
    start.store(memory.address(), SeqCst);
    end.store(memory.address() + memory.pages() * PAGE_SIZE, SeqCst);
    for number in [SIGSEGV, SIGBUS] {
        // SAFETY: the handler neither allocates nor locks.
        unsafe { signal::catch_with_info(number, on_fault) }.unwrap();
    }
}

extern "C" fn on_fault(number: u32, info: &siginfo_t, _: *mut c_void) {
    // SAFETY: both signals come with an address.
    let address = unsafe { info.__bindgen_anon_1.__bindgen_anon_1._sifields._sigfault._addr };
    let mut ranges = EXPECTED.iter().map(|[start, end]| start.load(SeqCst)..end.load(SeqCst));
    if ranges.any(|range| range.contains(&address.addr())) {
        thread::yield_now();
    } else {
        eprintln!("soak: signal {number} at {address:p}");
        signal::reset(number).unwrap();
    }
}
