//! Pages that several threads or processes write at once, with no lock. Each counts its visits in a
//! word of its own, so a store that is lost, or lands in an old copy of the page, shows.

use alloc::{vec, vec::Vec};
use core::sync::atomic::Ordering::SeqCst;

use pagoda_runtime::memory::{Memory, PAGE_SIZE};
use pagoda_runtime::thread;

use crate::round::Round;

const PAGE_WORDS: usize = PAGE_SIZE / size_of::<usize>();
/// How many may share the pages.
const SEATS: usize = 4;

pub struct Tally<'a> {
    memory: &'a Memory,
    seat: usize,
    visits: Vec<usize>,
}

impl<'a> Tally<'a> {
    pub fn new(memory: &'a Memory, seat: usize) -> Self {
        assert!(seat < SEATS);
        Self { memory, seat, visits: vec![0; memory.pages()] }
    }

    #[track_caller]
    pub fn visit(&mut self, round: &mut Round) {
        for page in round.part_of(self.visits.len(), 16) {
            let found = self.memory.words()[page * PAGE_WORDS + self.seat].fetch_add(1, SeqCst);
            assert_eq!(found, self.visits[page], "wrong count in page {page}");
            self.visits[page] += 1;
        }
    }
}

/// For pages that nobody should be able to write just now.
#[track_caller]
pub fn assert_still(memory: &Memory) {
    let total = || -> usize {
        let seats = memory.words().chunks(PAGE_WORDS).flat_map(|page| &page[..SEATS]);
        seats.fold(0, |total, word| total.wrapping_add(word.load(SeqCst)))
    };
    let before = total();
    thread::yield_now();
    assert_eq!(total(), before, "a store got through");
}
