//! Threads that map, unmap, protect, move, discard and fork under each other's feet.

use alloc::sync::Arc;
use core::time::Duration;

use pagoda_runtime::linux::{MADV_COLD, PROT_READ};
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};
use pagoda_runtime::sync::Mutex;
use pagoda_runtime::thread::Thread;
use pagoda_runtime::vm::{self, POLICY_LAZY_DISCARD};
use pagoda_runtime::{io, time};

use crate::calls;
use crate::ledger::Ledger;
use crate::round::{Round, reap};
use crate::tally::{Tally, total};
use crate::trapdoor::{self, Trapdoor};

const TALLY_BYTES: usize = 16 * PAGE_SIZE;
/// Long enough for a CPU that has missed a shootdown to make a store.
const MOMENT: Duration = Duration::from_millis(1);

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
    let vanishing = trapdoor::map_apart(*calls::new_file(trapdoor::PAGES));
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
    shared.keep_using(3, round);
    threads.into_iter().for_each(Thread::join);
    shared.ledgers.iter().for_each(|ledger| ledger.lock().check_all());
}

/// Now and then it is large enough to have a leaf table to itself.
fn new_ledger(round: &mut Round) -> Ledger {
    let most = if round.one_in(8) { 1200 } else { 40 };
    Ledger::anonymous(round.dice.usize(1..most))
}

impl Shared {
    /// Stays in user mode, so that the others always have a warm TLB to reach.
    fn keep_using(&self, seat: usize, mut round: Round) {
        let mut tally = Tally::new(&self.tallied, seat);
        round.repeat(|round| (0..2000).for_each(|_| self.use_once(&mut tally, round)));
    }

    fn use_once(&self, tally: &mut Tally, round: &mut Round) {
        tally.visit(round);
        self.trapdoor.peek(&self.vanishing, round);
    }

    fn run(&self, seat: usize, mut round: Round) {
        let mut tally = Tally::new(&self.tallied, seat);
        round.repeat(|round| {
            (0..8).for_each(|_| self.use_once(&mut tally, round));
            let ledger = &self.ledgers[round.dice.usize(..self.ledgers.len())];
            match round.dice.u32(..32) {
                0 | 1 => self.fork(round),
                2 | 3 => self.protect(),
                4 => self.tallied.advise(0..TALLY_BYTES, MADV_COLD).unwrap(),
                5..10 => self.renew(round),
                10..18 => *ledger.lock() = new_ledger(round),
                _ => ledger.lock().churn(round),
            }
        });
    }

    fn fork(&self, round: &mut Round) {
        let (output, input) = io::pipe().unwrap();
        let child = round.fork(|_| {
            let mut at_return = [0; size_of::<usize>()];
            output.read_exact(&mut at_return).unwrap();
            time::sleep(MOMENT);
            let in_copy = total(&self.tallied);
            assert!(in_copy <= usize::from_ne_bytes(at_return), "a store got past `fork`");
        });
        input.write_all(&total(&self.tallied).to_ne_bytes()).unwrap();
        reap(child);
    }

    fn protect(&self) {
        let _turn = self.protecting.lock();
        self.tallied.protect(0..TALLY_BYTES, PROT_READ).unwrap();
        let before = total(&self.tallied);
        time::sleep(MOMENT);
        assert_eq!(total(&self.tallied), before, "a store got past `mprotect`");
        self.tallied.protect(0..TALLY_BYTES, READ_WRITE).unwrap();
    }

    fn renew(&self, round: &mut Round) {
        let _turn = self.renewing.lock();
        self.trapdoor.renew(&self.vanishing, || match round.dice.u32(..4) {
            0 => self.vanishing.discard().unwrap(),
            1 => calls::replace(&self.vanishing),
            2 => calls::transplant(&self.vanishing, &Memory::anonymous(trapdoor::BYTES).unwrap()),
            _ => {
                self.vanishing.unmap_part(0..trapdoor::BYTES).unwrap();
                calls::replace(&self.vanishing);
            }
        });
    }
}
