//! Memory that can be huge pages, touched whole or sparsely. A second thread keeps counting in one of
//! them while it is split, mended, forked, searched for zeros and swapped.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_runtime::linux::{MADV_COLD, MADV_HUGEPAGE, MADV_PAGEOUT, PROT_READ};
use pagoda_runtime::memory::{HUGE_PAGE_SIZE, Memory, PAGE_SIZE, READ_WRITE};

use crate::ledger::Ledger;
use crate::round::{Round, reap};

const PAGES: usize = HUGE_PAGE_SIZE / PAGE_SIZE;

pub fn work(mut round: Round) {
    let counted = Arc::new(Memory::anonymous(HUGE_PAGE_SIZE).unwrap());
    counted.advise(0..HUGE_PAGE_SIZE, MADV_HUGEPAGE).unwrap();
    let counter = round.spawn({
        let counted = counted.clone();
        move |round| count(&counted, round)
    });
    round.repeat(|round| {
        use_and_fork(round);
        // The counter leaves the first page alone.
        match round.dice.u32(..8) {
            0 => counted.advise(0..PAGE_SIZE, MADV_COLD),
            1 => counted.advise(0..PAGE_SIZE, MADV_PAGEOUT),
            _ => counted
                .protect(0..PAGE_SIZE, PROT_READ)
                .and(counted.protect(0..PAGE_SIZE, READ_WRITE)),
        }
        .unwrap();
    });
    counter.join();
}

/// Takes pages from 0 to 1 and back, so that they often look untouched.
fn count(memory: &Memory, mut round: Round) {
    let mut values = [0; PAGES];
    round.repeat(|round| {
        for page in core::iter::repeat_with(|| round.dice.usize(1..PAGES)).take(200) {
            assert_eq!(
                memory.page(page).swap(values[page] ^ 1, Relaxed),
                values[page],
                "a store was lost"
            );
            values[page] ^= 1;
        }
    });
}

fn use_and_fork(round: &mut Round) {
    let mut ledger = Ledger::anonymous(PAGES);
    if round.dice.bool() {
        ledger.memory.advise(0..HUGE_PAGE_SIZE, MADV_HUGEPAGE).unwrap();
    }
    let stride = round.dice.choice([1, 1, 9, 200]).unwrap();
    for page in (0..PAGES).step_by(stride) {
        ledger.write(page, round);
        round.step();
    }
    let child = round.dice.bool().then(|| round.fork(|mut round| churn(&mut ledger, &mut round)));
    churn(&mut ledger, round);
    child.into_iter().for_each(reap);
}

fn churn(ledger: &mut Ledger, round: &mut Round) {
    (0..round.dice.u32(..4)).for_each(|_| ledger.churn(round));
    ledger.check_all();
}
