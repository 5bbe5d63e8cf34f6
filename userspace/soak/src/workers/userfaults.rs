//! Memory whose pages a handler supplies and protects. Every access that should reach the handler must,
//! whether or not its page has been to swap or through a `fork` since.

use alloc::sync::Arc;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use pagoda_runtime::linux::{MADV_DONTNEED, MADV_PAGEOUT, PROT_READ};
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};
use pagoda_runtime::userfault::{self, Userfault};
use pagoda_runtime::vm::{self, POLICY_LAZY_DISCARD};
use pagoda_runtime::{Errno, thread};

use crate::calls::bytes;
use crate::round::{Round, reap};

const PAGES: usize = 24;
/// What the handler puts in a missing page's first word.
const SUPPLIED: usize = 0x5eed;

/// What the worker knows of a page.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Missing,
    Protected,
    Open,
}

pub fn work(mut round: Round) {
    // A lazy discard would let a thread that moves to another CPU see the old contents.
    vm::set_policy(vm::set_policy(0).unwrap() & !POLICY_LAZY_DISCARD).unwrap();
    let faults = match Userfault::new() {
        // The setting is off at the moment.
        Err(Errno::EPERM) => return round.step(),
        faults => Arc::new(faults.unwrap()),
    };
    let (memory, served) = (Memory::anonymous(PAGES * PAGE_SIZE).unwrap(), Arc::default());
    faults.register(&memory, userfault::MISSING | userfault::WRITE_PROTECT).unwrap();
    let handler = (faults.clone(), Arc::clone(&served));
    thread::spawn(move || serve(&handler.0, &handler.1)).unwrap();

    let mut pages = [(State::Missing, SUPPLIED); PAGES];
    round.repeat(|round| {
        let page = round.dice.usize(..PAGES);
        let ((state, value), part) = (&mut pages[page], bytes(&(page..page + 1)));
        match round.dice.u32(..16) {
            0 | 1 => {
                memory.advise(part, MADV_DONTNEED).unwrap();
                (*state, *value) = (State::Missing, SUPPLIED);
            }
            2..6 if *state == State::Open => {
                faults.protect(memory.address() + part.start, PAGE_SIZE, true).unwrap();
                *state = State::Protected;
            }
            6 => memory.advise(part, MADV_PAGEOUT).unwrap(),
            7 => memory
                .protect(part.clone(), PROT_READ)
                .and(memory.protect(part, READ_WRITE))
                .unwrap(),
            8 => reap(round.fork(|_| memory.page(page).store(0, Relaxed))),
            _ => {
                let (before, new) = (served.load(SeqCst), round.dice.usize(1..));
                assert_eq!(memory.page(page).swap(new, SeqCst), core::mem::replace(value, new));
                assert_eq!(
                    served.load(SeqCst) > before,
                    *state != State::Open,
                    "the handler is out of step"
                );
                *state = State::Open;
            }
        }
    });
}

/// Runs until the process ends.
fn serve(faults: &Userfault, served: &AtomicUsize) {
    let source = Memory::anonymous(PAGE_SIZE).unwrap();
    source.page(0).store(SUPPLIED, Relaxed);
    loop {
        let fault = faults.next().unwrap();
        served.fetch_add(1, SeqCst);
        match fault.is_protected {
            true => faults.protect(fault.address, PAGE_SIZE, false).unwrap(),
            false => faults.copy(fault.address, &source).unwrap(),
        }
    }
}
