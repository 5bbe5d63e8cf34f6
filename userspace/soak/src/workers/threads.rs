//! Threads that map, unmap, protect, move, discard and fork under each other's feet.

use alloc::sync::Arc;

use pagoda_runtime::linux::{MADV_COLD, MADV_PAGEOUT, PROT_READ};
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};
use pagoda_runtime::sync::Mutex;
use pagoda_runtime::thread::Thread;
use pagoda_runtime::vm::{self, POLICY_LAZY_DISCARD};

use crate::calls;
use crate::ledger::Ledger;
use crate::round::{Round, reap};
use crate::tally::{Tally, assert_still};
use crate::trapdoor::{self, Trapdoor};

const TALLY_BYTES: usize = 16 * PAGE_SIZE;
/// Far from where the kernel puts mappings, so that no other takes its place while it is unmapped.
const VANISHING_ADDRESS: usize = 0x1000_0000;
const VANISHING_BYTES: usize = trapdoor::PAGES * PAGE_SIZE;

struct Shared {
    /// They pass from thread to thread, and so from one TLB to another.
    ledgers: [Mutex<Ledger>; 6],
    tallied: Memory,
    protecting: Mutex<()>,
    vanishing: Memory,
    trapdoor: Trapdoor,
    renewing: Mutex<()>,
}

pub fn work(mut round: Round) {
    // A lazy discard would let other threads see the old contents.
    vm::set_policy(vm::set_policy(0).unwrap() & !POLICY_LAZY_DISCARD).unwrap();
    let tallied = Memory::anonymous(TALLY_BYTES).unwrap();
    trapdoor::retry_faults_in(&tallied);
    let file = calls::new_file(trapdoor::PAGES);
    let vanishing =
        Memory::file_at(VANISHING_ADDRESS, *file, 0, VANISHING_BYTES, READ_WRITE).unwrap();
    let shared = Arc::new(Shared {
        ledgers: core::array::from_fn(|_| Mutex::new(new_ledger(&mut round))),
        tallied,
        protecting: Mutex::new(()),
        trapdoor: Trapdoor::new(&vanishing),
        vanishing,
        renewing: Mutex::new(()),
    });
    let threads = [0, 1, 2].map(|seat| {
        let shared = shared.clone();
        round.spawn(move |round| shared.run(seat, round))
    });
    threads.into_iter().for_each(Thread::join);
    shared.ledgers.iter().for_each(|ledger| ledger.lock().check_all());
}

/// Now and then it is large enough to have a leaf table to itself.
fn new_ledger(round: &mut Round) -> Ledger {
    let most = if round.one_in(8) { 1200 } else { 40 };
    Ledger::anonymous(round.dice.usize(1..most))
}

impl Shared {
    fn run(&self, seat: usize, mut round: Round) {
        let mut tally = Tally::new(&self.tallied, seat);
        round.repeat(|round| {
            for _ in 0..8 {
                tally.visit(round);
                self.trapdoor.peek(&self.vanishing, round);
            }
            let ledger = &self.ledgers[round.dice.usize(..self.ledgers.len())];
            match round.dice.u32(..32) {
                0 => reap(round.fork(|_| assert_still(&self.tallied))),
                1 | 2 => self.protect(),
                3 => self.tallied.advise(0..TALLY_BYTES, MADV_COLD).unwrap(),
                4 => self.tallied.advise(0..TALLY_BYTES, MADV_PAGEOUT).unwrap(),
                5..10 => self.renew(round),
                10..18 => *ledger.lock() = new_ledger(round),
                _ => ledger.lock().churn(round),
            }
        });
    }

    fn protect(&self) {
        let _turn = self.protecting.lock();
        self.tallied.protect(0..TALLY_BYTES, PROT_READ).unwrap();
        assert_still(&self.tallied);
        self.tallied.protect(0..TALLY_BYTES, READ_WRITE).unwrap();
    }

    fn renew(&self, round: &mut Round) {
        let _turn = self.renewing.lock();
        self.trapdoor.renew(&self.vanishing, || match round.dice.u32(..4) {
            0 => self.vanishing.discard().unwrap(),
            1 => calls::replace(&self.vanishing),
            2 => calls::transplant(&self.vanishing, &Memory::anonymous(VANISHING_BYTES).unwrap()),
            _ => {
                self.vanishing.unmap_part(0..VANISHING_BYTES).unwrap();
                calls::replace(&self.vanishing);
            }
        });
    }
}
