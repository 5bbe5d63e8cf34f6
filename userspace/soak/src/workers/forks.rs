//! Three generations of processes, each changing its copy of memory that spans several leaf tables.

use alloc::vec::Vec;

use crate::ledger::Ledger;
use crate::round::{Round, become_another_program, reap};

pub fn work(mut round: Round) {
    let mut ledger = Ledger::anonymous(round.dice.usize(600..1600));
    (0..ledger.pages()).step_by(7).for_each(|page| ledger.write(page, &mut round));
    round.repeat(|round| diverge(&mut ledger, 2, round));
    ledger.check_all();
}

fn diverge(ledger: &mut Ledger, generations: u32, round: &mut Round) {
    let mut children = Vec::new();
    for _ in 0..round.dice.u32(..=generations) {
        children.push(round.fork(|mut round| {
            diverge(ledger, generations - 1, &mut round);
            if round.one_in(8) {
                become_another_program();
            }
        }));
        ledger.churn(round);
    }
    // Reading comes first, while the tables are still shared.
    ledger.check(round.part_of(ledger.pages(), 200));
    (0..round.dice.u32(..6)).for_each(|_| ledger.churn(round));
    children.into_iter().for_each(reap);
    ledger.check(round.part_of(ledger.pages(), 200));
}
