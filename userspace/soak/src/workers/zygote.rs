//! A zygote whose children run its library, and leave its group in each way that there is.
//! Every round's zygote, and an outsider, has different code at the same address.

use alloc::vec::Vec;
use core::mem::ManuallyDrop;
use core::time::Duration;

use pagoda_abi::calls::zygote_area;
use pagoda_runtime::linux::{PROT_EXEC, PROT_READ};
use pagoda_runtime::memory::PAGE_SIZE;
use pagoda_runtime::{thread, time, zygote};
use pagoda_zygote::Code;

use crate::ledger::Ledger;
use crate::round::{Round, become_another_program, reap};

const PAGES: usize = 24;
const BYTES: usize = PAGES * PAGE_SIZE;

/// It stays mapped until the process ends, or something replaces it.
struct Library {
    code: ManuallyDrop<Code>,
    /// What the first page's function adds. Each later one adds one more.
    first_amount: u16,
}

impl Library {
    fn load(round: &mut Round) -> Self {
        let first_amount = round.dice.u16(..u16::MAX - PAGES as u16);
        let file = Code::file((first_amount..).take(PAGES), 0).unwrap();
        // The stack is at the end of user memory.
        let address = zygote_area((&raw const file).addr().next_power_of_two()).start;
        let code = ManuallyDrop::new(Code::load(*file, PAGES, Some(address)).unwrap());
        Self { code, first_amount }
    }

    #[track_caller]
    fn run(&self, round: &mut Round) {
        for page in round.part_of(PAGES, PAGES) {
            let expected = usize::from(self.first_amount) + page;
            assert_eq!(self.code.run(page), expected, "another process's code ran");
        }
        thread::yield_now();
    }
}

pub fn work(mut round: Round) {
    let outsider = round.fork(|mut round| {
        let own = Library::load(&mut round);
        round.repeat(|round| {
            own.run(round);
            time::sleep(Duration::from_micros(500));
        });
    });
    zygote::begin().unwrap();
    let (library, mut heap) = (Library::load(&mut round), Ledger::anonymous(64));
    round.repeat(|round| {
        library.run(round);
        heap.churn(round);
        let launch = |_| round.fork(|mut round| application(&library, &mut heap, &mut round));
        Vec::from_iter((0..3).map(launch)).into_iter().for_each(reap);
    });
    reap(outsider);
}

fn application(library: &Library, heap: &mut Ledger, round: &mut Round) {
    library.run(round);
    heap.churn(round);
    library.run(round);
    let (memory, replacement) = (library.code.memory(), &mut None);
    match round.dice.u32(..8) {
        0 => become_another_program(),
        1 => memory.discard().unwrap(),
        2 => {
            memory.protect(0..BYTES, PROT_READ).unwrap();
            memory.protect(0..BYTES, PROT_READ | PROT_EXEC).unwrap();
        }
        3 | 4 => {
            memory.unmap_part(0..BYTES).unwrap();
            *replacement = Some(Library::load(round));
        }
        _ => return,
    }
    assert_eq!(zygote::group(), Ok(0), "it changed global code, and is still a member");
    (0..4).for_each(|_| replacement.as_ref().unwrap_or(library).run(round));
}
