//! Processes that share a pool of memory and its leaf tables, and now and then change their own mapping
//! of it. Each keeps a count of its own in some of the pages.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_runtime::linux::{MADV_DONTNEED, MADV_PAGEOUT, PROT_NONE};
use pagoda_runtime::memory::{HUGE_PAGE_SIZE, Memory, PAGE_SIZE, READ_WRITE};

use crate::calls::{self, bytes};
use crate::round::{Round, reap};

const BYTES: usize = 2 * HUGE_PAGE_SIZE;
/// How many pages are used. They are spread over both tables.
const USED: usize = 32;
const STRIDE: usize = BYTES / PAGE_SIZE / USED;
const WORKERS: usize = 3;

pub fn work(mut round: Round) {
    let pool = match round.dice.bool() {
        true => Memory::shared(BYTES),
        false => Memory::shared_file(*calls::new_file(BYTES / PAGE_SIZE), 0, BYTES),
    };
    let (pool, totals) = (pool.unwrap(), Memory::shared(PAGE_SIZE).unwrap());
    let children: [_; WORKERS] = core::array::from_fn(|seat| {
        round.fork(|round| totals.words()[seat].store(keep_counting(&pool, seat, round), Relaxed))
    });
    children.into_iter().for_each(reap);
    for seat in 0..WORKERS {
        let found: usize = (0..USED).map(|place| word(&pool, place, seat).load(Relaxed)).sum();
        assert_eq!(
            found,
            totals.words()[seat].load(Relaxed),
            "a worker's stores are not in the pool"
        );
    }
}

fn word(pool: &Memory, place: usize, seat: usize) -> &AtomicUsize {
    &pool.words()[place * STRIDE * PAGE_SIZE / size_of::<usize>() + seat]
}

/// Returns how many stores it has made.
fn keep_counting(pool: &Memory, seat: usize, mut round: Round) -> usize {
    let mut counts = [0; USED];
    round.repeat(|round| {
        let place = round.dice.usize(..USED);
        assert_eq!(
            word(pool, place, seat).fetch_add(1, Relaxed),
            counts[place],
            "a store was lost"
        );
        counts[place] += 1;
        let pages = place * STRIDE..place * STRIDE + 1;
        match round.dice.u32(..200) {
            0 => pool
                .protect(bytes(&pages), PROT_NONE)
                .and(pool.protect(0..BYTES, READ_WRITE))
                .unwrap(),
            1 => calls::lock_and_unlock(pool, &pages),
            2 => pool.advise(bytes(&pages), MADV_PAGEOUT).unwrap(),
            3 => pool.advise(bytes(&pages), MADV_DONTNEED).unwrap(),
            // This lets go of whole tables, and the next store joins the others' again.
            4..8 => pool.discard().unwrap(),
            _ => {}
        }
    });
    counts.iter().sum()
}
