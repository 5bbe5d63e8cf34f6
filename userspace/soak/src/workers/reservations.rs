//! Memory that is touched densely or sparsely. A parent and its child then both claim what is left
//! of the reservations.

use crate::ledger::Ledger;
use crate::round::{Round, reap};

pub fn work(mut round: Round) {
    round.repeat(|round| {
        let mut ledger = Ledger::anonymous(round.dice.usize(2..300));
        touch(&mut ledger, round);
        let child = round.one_in(3).then(|| round.fork(|mut round| touch(&mut ledger, &mut round)));
        ledger.churn(round);
        touch(&mut ledger, round);
        child.into_iter().for_each(reap);
    });
}

fn touch(ledger: &mut Ledger, round: &mut Round) {
    let stride = round.dice.choice([1, 2, 7, 8, 9, 32]).unwrap();
    let pages = (round.dice.usize(..stride)..ledger.pages()).step_by(stride);
    if round.dice.bool() {
        pages.for_each(|page| ledger.write(page, round));
    } else {
        pages.rev().for_each(|page| ledger.write(page, round));
    }
    ledger.check_all();
}
