//! Granted frames when memory is short. These need a small machine with swap.

use alloc::{sync::Arc, vec, vec::Vec};
use core::sync::atomic::Ordering::SeqCst;

use pagoda_dvmt::server::{Placement, Translated};
use pagoda_dvmt::{Hash, Segment};
use pagoda_runtime::linux::SIGKILL;
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};
use pagoda_runtime::process::{self, Status};
use pagoda_runtime::region::{FRAME_ACCESSED, FRAME_DIRTY, FRAME_SWAPPED, FrameName, Token};
use pagoda_runtime::vm::{Counter, Counters, Setting};
use pagoda_runtime::{Errno, Result, io, thread};

use crate::support::{change, segment, start_child};

// Those that need a long run come first, while memory is still in large pieces.
cases! {
    the_owner_chooses_the_victims,
    past_the_deadline_the_kernel_takes_them_from_a_segment,
    evicted_frames_keep_their_names_and_contents,
    writers_race_an_evictor,
    a_region_larger_than_memory_keeps_its_data,
    the_holder_of_granted_frames_is_the_one_killed,
}

/// Short enough to be found among the tables and stacks that earlier cases left scattered.
const RUN: usize = 512;
const MIB: usize = (1 << 20) / PAGE_SIZE;

pub fn lacks() -> Option<&'static str> {
    let fits = (16 * MIB..=32 * MIB).contains(&pages("MemTotal")) && pages("SwapTotal") == 32 * MIB;
    (!fits).then_some("needs --mem 32M --swap ram:32M")
}

fn pages(gauge: &str) -> usize {
    let kib = Counters::meminfo().ok().and_then(|it| it.named(gauge)).expect("a gauge is missing");
    kib as usize * 1024 / PAGE_SIZE
}

/// How much one of the machine's counters has grown.
fn since(before: &Counters, counter: Counter) -> u64 {
    Counters::system().and_then(|now| now.since(before, counter)).expect("a counter is missing")
}

fn stamp(memory: &Memory) {
    (0..memory.pages()).for_each(|page| memory.page(page).store(100 + page, SeqCst));
}

fn assert_stamped(memory: &Memory) {
    (0..memory.pages()).for_each(|page| assert_eq!(memory.page(page).load(SeqCst), 100 + page));
}

/// Touches more and more anonymous memory, until `counter` grows.
fn squeeze_until(before: &Counters, counter: Counter) -> Result<()> {
    let mut ballast = Vec::new();
    while since(before, counter) == 0 {
        ballast.push(Memory::anonymous(MIB * PAGE_SIZE).inspect(stamp)?);
    }
    Ok(())
}

fn swapped(token: &Token, first: FrameName, pages: usize) -> Result<Vec<bool>> {
    let mut bits = vec![0; pages];
    token.inspect(first, &mut bits, 0)?;
    Ok(bits.iter().map(|bits| bits & FRAME_SWAPPED != 0).collect())
}

fn the_owner_chooses_the_victims() -> Result<()> {
    let _patience = change(Setting::DvmtNoticeMillis, "600000")?;
    let token = Arc::new(Token::new(READ_WRITE)?);
    let (first, owner) = (token.grant(RUN)?, token.clone());
    let region = segment(&token, first, RUN, READ_WRITE)?;
    stamp(region.memory());
    assert_eq!(token.await_notice(1), Err(Errno::ETIMEDOUT));
    // The kernel's clock would start at the other end.
    let mut odd_from_the_top = (0..RUN as u64 / 2).rev().map(move |at| first.offset(2 * at + 1));
    thread::spawn(move || {
        while let Ok(owed) = owner.await_notice(0) {
            let victims = Vec::from_iter(odd_from_the_top.by_ref().take(owed));
            assert_eq!(owner.evict(&victims), Ok(owed));
        }
    })?;
    let before = Counters::system()?;
    squeeze_until(&before, Counter::DvmtVictimsChosen)?;
    assert!(since(&before, Counter::DvmtNotices) > 0);
    assert_eq!(since(&before, Counter::DvmtVictimsTaken), 0);
    let swapped = swapped(&token, first, RUN)?;
    assert!(swapped[RUN - 1] && !swapped.iter().step_by(2).any(|&it| it));
    assert_stamped(region.memory());
    Ok(())
}

fn past_the_deadline_the_kernel_takes_them_from_a_segment() -> Result<()> {
    let _patience = change(Setting::DvmtNoticeMillis, "1")?;
    let translated = Translated::new(RUN, Placement::Process, |from| Segment::new(RUN, from))?;
    stamp(translated.memory());
    // It asks for notices, and then answers none.
    assert_eq!(translated.token().await_notice(1), Err(Errno::ETIMEDOUT));
    let before = Counters::system()?;
    squeeze_until(&before, Counter::DvmtVictimsTaken)?;
    assert_stamped(translated.memory());
    let counters = [Counter::DvmtNotices, Counter::DvmtVictimsChosen, Counter::DvmtSwapIns];
    assert!(matches!(counters.map(|counter| since(&before, counter)), [1, 0, (1..)]));
    Ok(())
}

fn evicted_frames_keep_their_names_and_contents() -> Result<()> {
    let token = Token::new(READ_WRITE)?;
    let first = token.grant(4)?;
    let (region, names) =
        (segment(&token, first, 4, READ_WRITE)?, [0, 1, 2].map(|it| first.offset(it)));
    stamp(region.memory());
    assert_eq!(token.evict(&[first, first.offset(4)]), Err(Errno::EACCES));
    for _ in 0..2 {
        assert_eq!((token.evict(&names), token.evict(&names)), (Ok(3), Ok(0)));
        let mut bits = [0];
        token.inspect(first, &mut bits, 0)?;
        assert_eq!(bits, [FRAME_ACCESSED | FRAME_DIRTY | FRAME_SWAPPED]);
        assert_eq!(token.derive(READ_WRITE)?.load(names[1], 0), Ok(101));
        assert_eq!(swapped(&token, first, 4)?, [true, false, true, false]);
        assert_stamped(region.memory());
    }
    token.evict(&names[..1])?;
    token.revoke(first, 4)?;
    assert!(names.iter().all(|&name| token.load(name, 0) == Err(Errno::EACCES)));
    Ok(())
}

fn writers_race_an_evictor() -> Result<()> {
    const PAGES: usize = 8;
    let token = Token::new(READ_WRITE)?;
    let first = token.grant(PAGES)?;
    let names = Vec::from_iter((0..PAGES as u64).map(|page| first.offset(page)));
    let region = segment(&token, first, PAGES, READ_WRITE)?;
    let evictor = start_child(|| (0..100).try_for_each(|_| token.evict(&names).map(drop)))?;
    for round in 0.. {
        (0..PAGES)
            .for_each(|page| assert_eq!(region.memory().page(page).fetch_add(1, SeqCst), round));
        if let Some((_, status)) = process::try_wait(evictor)? {
            assert_eq!(status, Status::SUCCESS);
            break;
        }
    }
    Ok(())
}

fn a_region_larger_than_memory_keeps_its_data() -> Result<()> {
    let size = pages("MemTotal") + 4 * MIB;
    let translated = Translated::new(size, Placement::Upcall, |_| Some(Hash::new(1024)))?;
    let before = Counters::system()?;
    stamp(translated.memory());
    assert_stamped(translated.memory());
    assert_eq!(since(&before, Counter::DvmtNotices), 0);
    assert!(since(&before, Counter::DvmtVictimsTaken) > 4 * MIB as u64);
    Ok(())
}

fn the_holder_of_granted_frames_is_the_one_killed() -> Result<()> {
    let ((full, announce), (never, _open)) = (io::pipe()?, io::pipe()?);
    let memory = Memory::anonymous(8 * MIB * PAGE_SIZE)?;
    // It maps none of them, so its address space is the smaller.
    let hog = start_child(|| {
        let token = Token::new(READ_WRITE)?;
        for pages in [64, 1] {
            while token.grant(pages).is_ok() {}
        }
        // A write would need a page for the pipe, and might get ENOMEM.
        drop(announce);
        never.read_exact(&mut [0])
    })?;
    (0..2 * MIB).for_each(|page| memory.page(page).store(1, SeqCst));
    // Until the hog has filled memory, or a fault has had it killed.
    full.read(&mut [0])?;
    stamp(&memory);
    assert_eq!(process::wait(hog)?, Status::Killed(SIGKILL));
    Ok(())
}
