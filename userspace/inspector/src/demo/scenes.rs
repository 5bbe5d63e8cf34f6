//! The scenes that leave processes behind.

use core::hint::spin_loop;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use pagoda_runtime::io::STDOUT;
use pagoda_runtime::linux::{O_RDONLY, PROT_EXEC, PROT_READ};
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};
use pagoda_runtime::region::{Answer, Token};
use pagoda_runtime::upcall::UpcallRegion;
use pagoda_runtime::vm::{self, Setting};
use pagoda_runtime::{fs, thread, time, zygote};

use super::STAGE;
use super::stage::{start, two_cpus};
use crate::{Failure, Outcome};

const PAGES_PER_TABLE: usize = 512;

fn write_to(memory: &Memory, pages: impl IntoIterator<Item = usize>) {
    pages.into_iter().for_each(|page| memory.page(page).store(1, Relaxed));
}

pub fn unmap() -> Outcome {
    let [first, second] = two_cpus()?;
    start(c"unmapper", |cue| {
        thread::run_on(&[second])?;
        thread::spawn(|| {
            loop {
                spin_loop();
            }
        })?;
        thread::run_on(&[first])?;
        writeln!(
            STDOUT,
            "unmapper unmaps a page every 10 ms on CPU {first}, and spins on CPU {second}."
        )?;
        cue.give()?;
        loop {
            write_to(&Memory::anonymous(PAGE_SIZE)?, [0]);
            time::sleep(Duration::from_millis(10));
        }
    })
}

pub fn fork() -> Outcome {
    start(c"parent", |cue| {
        let memory = Memory::anonymous_at(STAGE, 2 * PAGES_PER_TABLE * PAGE_SIZE)?;
        write_to(&memory, 0..memory.pages());
        writeln!(STDOUT, "parent fills 4 MiB at {STAGE:#x}, and forks.")?;
        start(c"child", |cue| {
            write_to(&memory, [PAGES_PER_TABLE]);
            writeln!(STDOUT, "child writes to {:#x}.", STAGE + PAGES_PER_TABLE * PAGE_SIZE)?;
            cue.give_and_stay()
        })?;
        cue.give_and_stay()
    })
}

pub fn zygote() -> Outcome {
    start(c"founder", |cue| {
        zygote::begin()?;
        // Any file will do as a library.
        let file = fs::open(c"/proc/self/exe", O_RDONLY)?;
        let library = Memory::file(*file, PAGE_SIZE, PROT_READ | PROT_EXEC)?;
        core::hint::black_box(library.page(0).load(Relaxed));
        writeln!(STDOUT, "founder maps a library at {:#x}, and forks member.", library.address())?;
        start(c"member", |cue| cue.give_and_stay())?;
        cue.give_and_stay()
    })
}

pub fn reserve() -> Outcome {
    const WRITTEN: [usize; 4] = [0, 2, 3, 13];
    start(c"sparse", |cue| {
        let memory = Memory::anonymous_at(STAGE, 32 * PAGE_SIZE)?;
        write_to(&memory, WRITTEN);
        writeln!(STDOUT, "sparse maps 32 pages at {STAGE:#x}, and writes to pages {WRITTEN:?}.")?;
        cue.give_and_stay()
    })
}

pub fn dvmt() -> Outcome {
    const PAGES: usize = 12;
    if vm::get(Setting::Dvmt)? != "on" {
        return Err(Failure::Failed("this scene needs regions: set dvmt on".into()));
    }
    start(c"translator", |cue| {
        let token = Token::new(READ_WRITE)?;
        let _read_only = token.derive(PROT_READ)?;
        let first = token.grant(PAGES)?;
        let region = UpcallRegion::map(&token, PAGES * PAGE_SIZE, move |_, miss| {
            let page = (miss.address - miss.start) / PAGE_SIZE as u64;
            let frame = first.offset(PAGES as u64 - 1 - page);
            Answer::Insert { frame, rights: READ_WRITE, pages: 1 }
        })?;
        write_to(region.memory(), (0..PAGES).chain(0..PAGES));
        let address = region.memory().address();
        writeln!(
            STDOUT,
            "translator maps {PAGES} pages at {address:#x} to its frames, last first."
        )?;
        writeln!(STDOUT, "It writes to each page in turn, twice over.")?;
        cue.give_and_stay()
    })
}
