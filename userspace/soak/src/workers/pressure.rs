//! Fills more memory than the machine has, and reads it back. Between two rounds memory is free,
//! so the others meet every level of pressure.

use alloc::vec::Vec;

use pagoda_runtime::memory::PAGE_SIZE;
use pagoda_runtime::vm::Counters;

use crate::ledger::Ledger;
use crate::round::{Round, reap};

const PIECE_PAGES: usize = 256;

pub fn work(mut round: Round) {
    let ram_kib = Counters::meminfo().unwrap().named("MemTotal").unwrap() as usize;
    let pieces = ram_kib / (PIECE_PAGES * PAGE_SIZE / 1024);
    let mut ballast = Vec::new();
    for _ in 0..round.dice.usize(pieces..=pieces * 5 / 4) {
        let mut piece = Ledger::anonymous(PIECE_PAGES);
        for page in 0..PIECE_PAGES {
            piece.write(page, &mut round);
            round.step();
        }
        ballast.push(piece);
    }
    // The child shares tables that are full of swapped pages.
    let child = round.fork(|mut round| churn(&mut ballast, &mut round));
    churn(&mut ballast, &mut round);
    for piece in ballast {
        for page in 0..PIECE_PAGES {
            piece.check(page..page + 1);
            round.step();
        }
    }
    reap(child);
}

fn churn(ballast: &mut [Ledger], round: &mut Round) {
    for piece in ballast {
        piece.churn(round);
        round.step();
    }
}
