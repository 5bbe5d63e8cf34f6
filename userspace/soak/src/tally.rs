//! Pages that several threads or processes write at once, with no lock. Each counts its visits in a
//! word of its own, so a store that is lost, or lands in an old copy of the page, shows.

use alloc::{vec, vec::Vec};
use core::sync::atomic::Ordering::SeqCst;

use pagoda_runtime::memory::{Memory, PAGE_SIZE};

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

/// Everyone's visits so far.
pub fn total(memory: &Memory) -> usize {
    let seats = memory.words().chunks(PAGE_WORDS).flat_map(|page| &page[..SEATS]);
    seats.map(|word| word.load(SeqCst)).sum()
}
