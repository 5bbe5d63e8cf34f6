//! Rounds that go wrong on purpose, to show that each kind of check can fail.

use core::time::Duration;

use pagoda_runtime::memory::{Memory, PAGE_SIZE};
use pagoda_runtime::time;

use crate::ledger::Ledger;
use crate::round::Round;
use crate::tally::Tally;
use crate::trapdoor::{self, Trapdoor};
use crate::workers::Work;

/// The worker whose rounds they replace.
pub const VICTIM: &str = "pressure";

pub fn named(kind: &str) -> Option<Work> {
    Some(match kind {
        "lost-page" => lose_a_page,
        "lost-store" => lose_a_store,
        "stale-page" => keep_a_stale_page,
        "stall" => |_| time::sleep(Duration::MAX),
        "idle" => |round| round.step(),
        _ => return None,
    })
}

fn lose_a_page(mut round: Round) {
    let mut ledger = Ledger::anonymous(1);
    ledger.write(0, &mut round);
    ledger.memory.discard().unwrap();
    ledger.check_all();
}

fn lose_a_store(mut round: Round) {
    let memory = Memory::anonymous(PAGE_SIZE).unwrap();
    let mut tally = Tally::new(&memory, 0);
    tally.visit(&mut round);
    memory.discard().unwrap();
    tally.visit(&mut round);
}

fn keep_a_stale_page(mut round: Round) {
    let [old, new] = [(); 2].map(|()| Memory::anonymous(trapdoor::BYTES).unwrap());
    let trapdoor = Trapdoor::new(&old);
    trapdoor.renew(&old, || {});
    trapdoor.renew(&new, || {});
    trapdoor.peek(&old, &mut round);
}
