//! Regions, with each scheme and each kind of translator. Threads use them while translations are
//! flushed, and frames are swapped out and revoked.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use pagoda_dvmt::server::{Placement, Translated};
use pagoda_dvmt::{Cuckoo, Flat, FrameName, FrameSource, Hash, Radix, Scheme};
use pagoda_runtime::memory::{Memory, PAGE_SIZE};
use pagoda_runtime::region::{FRAME_ACCESSED, FRAME_DIRTY, Token};
use pagoda_runtime::thread::Thread;
use pagoda_runtime::{Errno, Result, time};

use crate::round::Round;
use crate::tally::Tally;
use crate::trapdoor::{self, Trapdoor};

/// A scheme whose frames the client chooses. Its table is in shared memory, so that a server
/// process sees changes. A name that is read half changed is refused, like any stale one.
#[derive(Clone)]
struct Chosen(Arc<Memory>);

impl Chosen {
    fn get(&self, page: usize) -> FrameName {
        let [low, high] = [0, 1].map(|half| self.0.words()[2 * page + half].load(SeqCst) as u64);
        FrameName(high << 32 | low)
    }

    fn grant_all(&self, token: &Token) {
        for halves in self.0.words().chunks(2).take(trapdoor::PAGES) {
            let FrameName(name) = token.grant(1).unwrap();
            halves[0].store(name as u32 as usize, SeqCst);
            halves[1].store((name >> 32) as usize, SeqCst);
        }
    }

    fn names(&self) -> [FrameName; trapdoor::PAGES] {
        core::array::from_fn(|page| self.get(page))
    }
}

impl Scheme for Chosen {
    fn translate(&mut self, page: usize, _: &mut impl FrameSource) -> Option<FrameName> {
        Some(self.get(page))
    }
}

struct Shared {
    tallied: Translated,
    vanishing: Translated,
    table: Chosen,
    trapdoor: Trapdoor,
}

pub fn work(mut round: Round) {
    let shared = loop {
        match Shared::new(&mut round) {
            // `dvmt` is off just now.
            Err(Errno::EPERM) if round.is_over() => return round.step(),
            Err(Errno::EPERM) => time::sleep(Duration::from_millis(20)),
            made => break Arc::new(made.unwrap()),
        }
    };
    let threads = [0, 1].map(|seat| {
        let shared = shared.clone();
        round.spawn(move |mut round| {
            let mut tally = Tally::new(shared.tallied.memory(), seat);
            round.repeat(|round| {
                tally.visit(round);
                shared.trapdoor.peek(shared.vanishing.memory(), round);
            });
        })
    });
    round.repeat(|round| shared.disturb(round));
    threads.into_iter().for_each(Thread::join);
}

impl Shared {
    fn new(round: &mut Round) -> Result<Self> {
        let places = [Placement::Upcall, Placement::Thread, Placement::Process];
        let [place, other_place] = [(); 2].map(|()| round.dice.choice(places).unwrap());
        let table = Chosen(Arc::new(Memory::shared(PAGE_SIZE)?));
        let vanishing = Translated::new(trapdoor::PAGES, other_place, |_| Some(table.clone()))?;
        table.grant_all(vanishing.token());
        let pages = round.dice.usize(8..400);
        let tallied = match round.dice.u32(..4) {
            0 => Translated::new(pages, place, |_| Some(Flat::new(pages))),
            1 => Translated::new(pages, place, |_| Some(Hash::new(16))),
            2 => Translated::new(pages, place, |_| Some(Radix::default())),
            _ => Translated::new(pages, place, |_| Some(Cuckoo::default())),
        }?;
        Ok(Self { tallied, trapdoor: Trapdoor::new(vanishing.memory()), vanishing, table })
    }

    fn disturb(&self, round: &mut Round) {
        let (token, names) = (self.vanishing.token(), self.table.names());
        match round.dice.u32(..6) {
            0 => {
                let memory = self.tallied.memory();
                self.tallied.region().flush(memory.address(), memory.pages() * PAGE_SIZE).unwrap();
            }
            1 => token.inspect(names[0], &mut [0], FRAME_ACCESSED | FRAME_DIRTY).unwrap(),
            // It asks to choose victims, and then leaves the kernel to wait in vain.
            2 => assert!(matches!(token.await_notice(1), Ok(_) | Err(Errno::ETIMEDOUT))),
            3 | 4 => _ = token.evict(&names[round.part_of(names.len(), 4)]).unwrap(),
            _ => self.trapdoor.renew(self.vanishing.memory(), || {
                names.into_iter().for_each(|name| token.revoke(name, 1).unwrap());
                assert_eq!(token.load(names[0], 0), Err(Errno::EACCES));
                self.table.grant_all(token);
            }),
        }
    }
}
