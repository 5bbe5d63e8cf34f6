//! Files and shared memory: mappings and calls must agree, and truncation must reach every process.

use core::sync::atomic::Ordering::Relaxed;

use pagoda_runtime::io::OwnedFd;
use pagoda_runtime::linux::{MADV_DONTNEED, MADV_REMOVE};
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};

use crate::calls::{self, bytes};
use crate::ledger::Ledger;
use crate::round::{Round, reap};
use crate::tally::Tally;
use crate::trapdoor::{self, Trapdoor};

const PAGES: usize = 48;

pub fn work(mut round: Round) {
    let tallied = Memory::shared(16 * PAGE_SIZE).unwrap();
    let truncated = calls::new_file(trapdoor::PAGES);
    let vanishing = trapdoor::map_apart(*truncated);
    calls::replace_with_file(&vanishing, *truncated);
    let trapdoor = Trapdoor::new(&vanishing);
    // The readers share its table, unless they map it again.
    trapdoor.peek(&vanishing, &mut round);
    let readers_remap = round.dice.bool();
    let readers = [1, 2].map(|seat| {
        round.fork(|mut round| {
            let mut tally = Tally::new(&tallied, seat);
            round.repeat(|round| {
                tally.visit(round);
                trapdoor.peek(&vanishing, round);
                if readers_remap && round.one_in(64) {
                    calls::replace_with_file(&vanishing, *truncated);
                    tallied.discard().unwrap();
                }
            });
        })
    });
    let (mut tally, mut views) = (Tally::new(&tallied, 0), Views::new());
    round.repeat(|round| {
        tally.visit(round);
        views.churn(round);
        trapdoor.renew(&vanishing, || {
            if round.dice.bool() {
                vanishing.advise(0..trapdoor::BYTES, MADV_REMOVE).unwrap();
            } else {
                calls::resize(*truncated, 0);
                calls::resize(*truncated, trapdoor::PAGES);
            }
        });
    });
    readers.into_iter().for_each(reap);
}

/// One file, seen in three ways.
struct Views {
    file: OwnedFd,
    shared: Ledger,
    private: Memory,
}

impl Views {
    fn new() -> Self {
        let file = calls::new_file(PAGES);
        let private = Memory::file(*file, PAGES * PAGE_SIZE, READ_WRITE).unwrap();
        let shared = Ledger::anonymous(PAGES);
        calls::replace_with_file(&shared.memory, *file);
        Self { file, shared, private }
    }

    fn churn(&mut self, round: &mut Round) {
        let pages = round.part_of(PAGES, 12);
        let page = pages.start;
        match round.dice.u32(..12) {
            0 => {
                // Private copies go too.
                self.private.page(page).store(1, Relaxed);
                calls::resize(*self.file, page);
                calls::resize(*self.file, PAGES);
                self.shared.expect_zeros(page..PAGES);
            }
            1 => {
                self.private.page(page).store(1, Relaxed);
                self.shared.check(pages.clone());
                self.private.advise(bytes(&pages), MADV_DONTNEED).unwrap();
            }
            2 => self.shared.memory.relocate().unwrap(),
            3 => self.private.relocate().unwrap(),
            4 => self.shared.copy_through_a_pipe(round.dice.usize(..PAGES), page),
            5 => reap(round.fork(|_| self.shared.check_view(&self.private, 0..PAGES))),
            6 => {
                // This private copy stays.
                self.private.page(page).store(1, Relaxed);
                self.shared.memory.advise(bytes(&pages), MADV_REMOVE).unwrap();
                self.shared.expect_zeros(pages.clone());
                assert_eq!(self.private.page(page).load(Relaxed), 1);
                self.private.advise(bytes(&(page..page + 1)), MADV_DONTNEED).unwrap();
            }
            _ => pages.clone().for_each(|page| self.shared.write(page, round)),
        }
        self.shared.check(pages.clone());
        self.shared.check_view(&self.private, pages);
        let mut word = [0; size_of::<usize>()];
        assert_eq!(self.file.read_at(&mut word, (page * PAGE_SIZE) as u64), Ok(word.len()));
        assert_eq!(usize::from_ne_bytes(word), self.shared.value(page), "`read` disagrees");
    }
}
