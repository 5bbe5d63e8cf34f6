//! Memory that one thread uses at a time, with a record of what each page must hold.

use alloc::{vec, vec::Vec};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_runtime::io;
use pagoda_runtime::linux::{MADV_COLD, MADV_DONTNEED, MADV_PAGEOUT, PROT_NONE, PROT_READ};
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};

use crate::calls::{self, bytes};
use crate::round::Round;

const PAGE_WORDS: usize = PAGE_SIZE / size_of::<usize>();
/// The words of a page that hold its value. They are spread out, so that a partial copy shows.
const MARKS: [usize; 4] = [0, PAGE_WORDS / 3, PAGE_WORDS * 2 / 3, PAGE_WORDS - 1];

pub struct Ledger {
    pub memory: Memory,
    values: Vec<usize>,
}

fn marks(memory: &Memory, page: usize) -> [&AtomicUsize; MARKS.len()] {
    MARKS.map(|word| &memory.words()[page * PAGE_WORDS + word])
}

#[track_caller]
fn compare(word: &AtomicUsize, found: usize, expected: usize) {
    let address = word.as_ptr();
    assert!(found == expected, "wrong value at {address:p}: {found:#x}, not {expected:#x}");
}

impl Ledger {
    pub fn anonymous(pages: usize) -> Self {
        Self { memory: Memory::anonymous(pages * PAGE_SIZE).unwrap(), values: vec![0; pages] }
    }

    pub fn pages(&self) -> usize {
        self.values.len()
    }

    pub fn value(&self, page: usize) -> usize {
        self.values[page]
    }

    /// The old value is checked by the store itself, so that the fault is a write's.
    #[track_caller]
    pub fn write(&mut self, page: usize, round: &mut Round) {
        let new = round.dice.usize(1..);
        let old = core::mem::replace(&mut self.values[page], new);
        for word in marks(&self.memory, page) {
            compare(word, word.swap(new, Relaxed), old);
        }
    }

    #[track_caller]
    pub fn check(&self, pages: Range<usize>) {
        self.check_view(&self.memory, pages);
    }

    #[track_caller]
    pub fn check_all(&self) {
        self.check(0..self.pages());
    }

    /// Checks another mapping of the same pages.
    #[track_caller]
    pub fn check_view(&self, view: &Memory, pages: Range<usize>) {
        for page in pages {
            for word in marks(view, page) {
                compare(word, word.load(Relaxed), self.values[page]);
            }
        }
    }

    pub fn expect_zeros(&mut self, pages: Range<usize>) {
        self.values[pages].fill(0);
    }

    /// Has the kernel make both accesses.
    pub fn copy_through_a_pipe(&mut self, from: usize, to: usize) {
        let (output, input) = io::pipe().unwrap();
        assert_eq!(self.memory.write_to(*input, bytes(&(from..from + 1))), Ok(PAGE_SIZE));
        assert_eq!(self.memory.read_from(*output, bytes(&(to..to + 1))), Ok(PAGE_SIZE));
        self.values[to] = self.values[from];
    }

    /// Does one thing at random to some pages of private, anonymous memory, and checks them.
    pub fn churn(&mut self, round: &mut Round) {
        let pages = round.part_of(self.pages(), 24);
        match round.dice.u32(..16) {
            0 => {
                self.memory.advise(bytes(&pages), MADV_DONTNEED).unwrap();
                self.expect_zeros(pages.clone());
            }
            1 => {
                let rights = if round.dice.bool() { PROT_READ } else { PROT_NONE };
                self.memory.protect(bytes(&pages), rights).unwrap();
                self.memory.protect(bytes(&pages), READ_WRITE).unwrap();
            }
            2 => self.memory.relocate().unwrap(),
            3 => self.memory.advise(bytes(&pages), MADV_COLD).unwrap(),
            4 => self.memory.advise(bytes(&pages), MADV_PAGEOUT).unwrap(),
            5 => calls::lock_and_unlock(&self.memory, &pages),
            6 => self.copy_through_a_pipe(round.dice.usize(..self.pages()), pages.start),
            7..12 => pages.clone().for_each(|page| self.write(page, round)),
            _ => {}
        }
        self.check(pages);
    }
}
