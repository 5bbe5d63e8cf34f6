//! `epoll`, and the bell with which a stream tells its waiters of a change.
//!
//! ```text
//! stream's bell ──▶ interests ──rung──▶ an epoll's list of candidates
//! ```
//! An interest refers to its file and its epoll weakly, so closing either needs no notice: what is
//! dead is swept up at a later change. A candidate is only a reason to look. It leaves the list
//! before its file is asked, so a ring is either seen by that look or lists it again.
//!
//! Lock order: a bell's interests, an epoll's candidates, an interest's wish. No file is asked or
//! dropped under any of them.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem::offset_of;
use core::ops::ControlFlow::{self, Break, Continue};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use intrusive_collections::{LinkedList, LinkedListAtomicLink, intrusive_adapter};
use linux_raw_sys::general::*;
use pagoda_core::sync::Lock;
use pagoda_core::time::{self, MILLISECOND};
use pagoda_core::{WaitError, WaitQueue, sched};
use pagoda_hal::VirtAddr;

use super::inode::Content;
use super::open_file::{OpenFile, READY_TO_READ, READY_TO_WRITE, Stream};
use super::{only_flags, table, try_arc};
use crate::Task;
use crate::errno::{Errno, Result};
use crate::unsupported::unsupported;

/// Bounds the time that a ring takes.
const MAX_INTERESTS_PER_BELL: usize = 1024;
/// What may be asked for together with `EPOLLEXCLUSIVE`.
const EXCLUSIVE_EVENTS: u32 =
    EPOLLEXCLUSIVE | EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET;
/// `struct epoll_event` is packed on x86-64 alone.
const EVENT_BYTES: usize = size_of::<epoll_event>();
const DATA_OFFSET: usize = offset_of!(epoll_event, data);

#[derive(Default)]
pub struct Bell {
    /// Threads with conditions of their own, such as those in `poll`. A ring wakes them all.
    pub queue: WaitQueue,
    /// Threads that wait for data, and threads that wait for room. A ring wakes one of each line.
    pub readers: WaitQueue,
    pub writers: WaitQueue,
    /// Spares most rings the lock. The queue's lock orders it with the stream's changes.
    watched: AtomicBool,
    interests: Lock<Vec<Arc<Interest>>>,
}

impl Bell {
    /// Says that any of `events` may have come to hold.
    #[inline]
    pub fn ring(&self, events: u32) {
        self.queue.wake_all();
        if events != READY_TO_WRITE {
            self.readers.wake_first();
        }
        if events != READY_TO_READ {
            self.writers.wake_first();
        }
        if self.watched.load(Relaxed) {
            let interests = self.interests.lock();
            let concerned = interests.iter().filter(|it| it.wish.lock().events & events != 0);
            concerned.for_each(Interest::nominate);
        }
    }

    /// What `ready` gives: now, or else when it does, if the caller may block.
    #[inline]
    pub fn wait<T>(&self, may_block: bool, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
        if may_block {
            Ok(self.queue.wait_until(None, ready)?)
        } else {
            ready().ok_or(Errno::EAGAIN)
        }
    }

    /// [`Bell::wait`] in the line of readers, who must all wait for the same condition.
    #[inline]
    pub fn wait_to_read(&self, may_block: bool, ready: impl FnMut() -> Option<()>) -> Result<()> {
        wait_in(&self.readers, may_block, ready)
    }

    /// [`Bell::wait`] in the line of writers. One that needs more room than there is keeps those
    /// behind it waiting.
    #[inline]
    pub fn wait_to_write(&self, may_block: bool, ready: impl FnMut() -> Option<()>) -> Result<()> {
        wait_in(&self.writers, may_block, ready)
    }
}

#[inline]
fn wait_in(line: &WaitQueue, may_block: bool, mut ready: impl FnMut() -> Option<()>) -> Result<()> {
    if may_block { Ok(line.wait_in_line(None, ready)?) } else { ready().ok_or(Errno::EAGAIN) }
}

/// Without any events, an interest is switched off.
#[derive(Clone, Copy, Default)]
struct Wish {
    events: u32,
    data: u64,
}

struct Interest {
    link: LinkedListAtomicLink,
    /// Its epoll's `listings` when it last joined the list.
    listed_at: AtomicU64,
    epoll: Weak<Candidates>,
    file: Weak<OpenFile>,
    fd: usize,
    wish: Lock<Wish>,
}

intrusive_adapter!(Listed = Arc<Interest>: Interest { link => LinkedListAtomicLink });

#[derive(Default)]
struct Candidates {
    list: Lock<LinkedList<Listed>>,
    /// Counts additions to the list, under its lock.
    listings: AtomicU64,
    /// How many more changes may be made before the next sweep. It is used under the list's lock.
    changes_to_sweep: AtomicUsize,
    bell: Bell,
}

struct Epoll(Arc<Candidates>);

impl Interest {
    fn is_alive(&self) -> bool {
        self.epoll.strong_count() > 0 && self.file.strong_count() > 0
    }

    fn nominate(self: &Arc<Self>) {
        let Some(epoll) = self.epoll.upgrade() else { return };
        let mut list = epoll.list.lock();
        if !self.link.is_linked() {
            self.listed_at.store(epoll.listings.fetch_add(1, Relaxed), Relaxed);
            list.push_back(self.clone());
            epoll.bell.ring(READY_TO_READ);
        }
    }
}

impl Candidates {
    /// Counts a change, and drops dead candidates once there have been as many changes as the last
    /// sweep kept. So a change costs the same however long the list is, and the dead stay few.
    fn sweep_if_due(&self) {
        let mut list = self.list.lock();
        if let Some(left) = self.changes_to_sweep.load(Relaxed).checked_sub(1) {
            return self.changes_to_sweep.store(left, Relaxed);
        }
        let mut cursor = list.front_mut();
        while let Some(interest) = cursor.get() {
            if interest.is_alive() && interest.wish.lock().events != 0 {
                self.changes_to_sweep.fetch_add(1, Relaxed);
                cursor.move_next();
            } else {
                cursor.remove();
            }
        }
    }

    /// Takes each candidate off the list once, and visits those whose file has wanted events.
    fn scan(&self, mut visit: impl FnMut(&Arc<Interest>, u32) -> ControlFlow<()>) -> bool {
        let end = self.listings.load(Relaxed);
        let next = || {
            let mut list = self.list.lock();
            (list.front().get()?.listed_at.load(Relaxed) < end).then(|| list.pop_front())?
        };
        core::iter::from_fn(next).any(|interest| {
            let held = interest.file.upgrade().and_then(|file| Some(file.stream()?.events()));
            let events = held.unwrap_or(0) & interest.wish.lock().events;
            events != 0 && visit(&interest, events).is_break()
        })
    }

    /// Stores up to `most` events, and returns how many.
    fn report(&self, task: &mut Task, to: VirtAddr, most: usize) -> Result<usize> {
        let (mut count, mut outcome) = (0, Ok(()));
        self.scan(|interest, events| {
            let mut current = interest.wish.lock();
            let wish = *current;
            if wish.events & events == 0 {
                return Continue(());
            }
            if wish.events & EPOLLONESHOT != 0 {
                current.events = 0;
            }
            drop(current);
            let mut event = [0; EVENT_BYTES];
            event[..size_of::<u32>()].copy_from_slice(&(wish.events & events).to_ne_bytes());
            event[DATA_OFFSET..].copy_from_slice(&wish.data.to_ne_bytes());
            outcome = task.write(to + count * EVENT_BYTES, &event);
            if outcome.is_err() && wish.events & EPOLLONESHOT != 0 {
                interest.wish.lock().events = wish.events;
            }
            if outcome.is_err() || wish.events & (EPOLLET | EPOLLONESHOT) == 0 {
                interest.nominate();
            }
            count += usize::from(outcome.is_ok());
            if outcome.is_ok() && count < most { Continue(()) } else { Break(()) }
        });
        if count > 0 { Ok(count) } else { outcome.and(Ok(0)) }
    }
}

impl Stream for Epoll {
    fn events(&self) -> u32 {
        let ready = self.0.scan(|interest, _| {
            interest.nominate();
            Break(())
        });
        if ready { READY_TO_READ } else { 0 }
    }

    fn bell(&self) -> Option<&Bell> {
        Some(&self.0.bell)
    }
}

/// Asking an epoll for its events wakes its waiters, so one that cannot be satisfied must not ask.
pub fn can_never_have(file: &OpenFile, wanted: u32) -> bool {
    wanted & READY_TO_READ == 0 && file.stream_as::<Epoll>().is_some()
}

pub fn create(task: &mut Task, flags: u32) -> Result<usize> {
    only_flags(flags, EPOLL_CLOEXEC)?;
    let epoll = Epoll(try_arc(Candidates::default())?);
    task.install(&OpenFile::nameless(task, Content::Handle, O_RDWR, epoll)?, flags)
}

pub fn control(task: &mut Task, fd: usize, action: u32, target: usize, at: usize) -> Result<usize> {
    let mut wish = Wish::default();
    if action != EPOLL_CTL_DEL {
        wish.events = task.read::<u32>(VirtAddr(at))? | EPOLLERR | EPOLLHUP;
        wish.data = task.read(VirtAddr(at) + DATA_OFFSET)?;
    }
    let (own, file) = (task.files.get(fd)?, task.files.get(target)?);
    let bell = file.stream().and_then(Stream::bell).ok_or(Errno::EPERM)?;
    let Epoll(epoll) =
        own.stream_as().filter(|_| !Arc::ptr_eq(&own, &file)).ok_or(Errno::EINVAL)?;
    if wish.events & EPOLLEXCLUSIVE != 0 {
        only_flags(wish.events, if action == EPOLL_CTL_ADD { EXCLUSIVE_EVENTS } else { 0 })?;
    }
    if file.stream_as::<Epoll>().is_some() {
        // Gap in epoll_ctl: one epoll cannot watch another. `EPOLLEXCLUSIVE` wakes every epoll.
        return Err(unsupported(task, "epoll_ctl:nested", Errno::ELOOP));
    }
    let new = try_arc(Interest {
        link: LinkedListAtomicLink::new(),
        listed_at: AtomicU64::new(0),
        epoll: Arc::downgrade(epoll),
        file: Arc::downgrade(&file),
        fd: table::index(target),
        wish: Lock::new(wish),
    })?;

    let mut interests = bell.interests.lock();
    interests.retain(|interest| interest.is_alive());
    let is_same = |it: &Arc<Interest>| {
        it.fd == new.fd && it.epoll.ptr_eq(&new.epoll) && it.file.ptr_eq(&new.file)
    };
    let interest = match (action, interests.iter().position(is_same)) {
        (EPOLL_CTL_ADD, Some(_)) => return Err(Errno::EEXIST),
        (EPOLL_CTL_ADD, _) if interests.len() == MAX_INTERESTS_PER_BELL => {
            return Err(Errno::ENOSPC);
        }
        (EPOLL_CTL_ADD, _) => {
            interests.try_reserve(1)?;
            interests.push(new.clone());
            new
        }
        (EPOLL_CTL_MOD, Some(at)) if interests[at].wish.lock().events & EPOLLEXCLUSIVE != 0 => {
            return Err(Errno::EINVAL);
        }
        (EPOLL_CTL_MOD, Some(at)) => interests[at].clone(),
        (EPOLL_CTL_DEL, Some(at)) => interests.swap_remove(at),
        (EPOLL_CTL_MOD | EPOLL_CTL_DEL, None) => return Err(Errno::ENOENT),
        _ => return Err(Errno::EINVAL),
    };
    *interest.wish.lock() = wish;
    drop(interests);
    bell.watched.store(true, Relaxed);
    bell.queue.wake_all();
    if file.stream().is_some_and(|stream| stream.events() & wish.events != 0) {
        interest.nominate();
    }
    epoll.sweep_if_due();
    Ok(0)
}

/// The last two arguments are the address and size of a signal mask to wait under.
pub fn wait(task: &mut Task, [fd, to, most, millis, mask, size]: [usize; 6]) -> Result<usize> {
    let most = usize::try_from(most as i32).ok().filter(|&it| it > 0).ok_or(Errno::EINVAL)?;
    let file = task.files.get(fd)?;
    let Epoll(epoll) = file.stream_as().ok_or(Errno::EINVAL)?;
    let deadline =
        u64::try_from(millis as i32).ok().map(|it| task.deadline_after(it * MILLISECOND));
    task.with_signal_mask(VirtAddr(mask), size, |task| {
        loop {
            let count = epoll.report(task, VirtAddr(to), most)?;
            if count > 0 || deadline.is_some_and(|deadline| time::now() >= deadline) {
                return Ok(count);
            }
            // Candidates that come to nothing must not keep the thread from its signals.
            let any =
                || (!task.thread.is_interrupted() && !epoll.list.lock().is_empty()).then_some(());
            if epoll.bell.readers.wait_in_line(deadline, any) == Err(WaitError::Interrupted) {
                return Err(Errno::ERESTARTNOHAND);
            }
            sched::preempt();
        }
    })
}
