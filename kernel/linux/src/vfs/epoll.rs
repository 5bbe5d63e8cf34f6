//! `epoll`: waiting for any of many files, at a cost that depends only on how many are ready.
//!
//! ```text
//! a stream's PollWaker ──▶ its interests ──woken──▶ an instance's ready list
//! ```
//! An interest refers to its file and its instance weakly, so closing either takes no lock here: what
//! is dead is swept up at a later change. Being on the ready list is only a reason to look at a file.
//! An interest leaves the list before its file is asked for its events, so a wake-up is either seen
//! by that look or lists the interest again.
//!
//! Lock order: a waker's interests, an instance's ready list, an interest's request. No file is
//! asked or dropped under any of them. If one instance watches another, the inner one's ready list
//! comes before its own waker's interests. [`epoll_nesting`](super::epoll_nesting) rules out loops.

use alloc::sync::{Arc, Weak};
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use intrusive_collections::{LinkedList, LinkedListAtomicLink, intrusive_adapter};
use linux_raw_sys::general::*;
use pagoda_core::sync::Lock;
use pagoda_core::{WaitError, sched, time};
use pagoda_hal::VirtAddr;

use super::epoll_nesting::MAX_DEPTH;
use super::open_file::{OpenFile, READY_TO_READ, Stream};
use super::poll_waker::PollWaker;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::fallible::try_arc;
use crate::flags::bits_if;
use crate::user::UserAccess;

/// How many epoll instances may watch one file. It bounds the time that a wake-up takes.
const MAX_INTERESTS_PER_FILE: usize = 1024;
/// `struct epoll_event` is packed on x86-64 alone.
const EVENT_BYTES: usize = size_of::<epoll_event>();
pub const DATA_OFFSET: usize = offset_of!(epoll_event, data);

/// The events that an interest asks for, and the data to report with them. With no events, the
/// interest is switched off.
#[derive(Clone, Copy, Default)]
pub struct EventRequest {
    pub events: u32,
    pub data: u64,
}

/// One epoll instance's watch on one file, like Linux's `epitem`.
pub struct Interest {
    link: LinkedListAtomicLink,
    /// The value of its ready list's `listings` when the interest last joined that list.
    listed_at: AtomicU64,
    epoll: Weak<ReadyList>,
    file: Weak<OpenFile>,
    fd: usize,
    /// Whether the epoll instance has been closed, and whether the file has.
    closed: [Arc<AtomicBool>; 2],
    pub(super) request: Lock<EventRequest>,
}

intrusive_adapter!(Listed = Arc<Interest>: Interest { link => LinkedListAtomicLink });

#[derive(Default)]
struct ReadyList {
    list: Lock<LinkedList<Listed>>,
    /// Counts additions to the list, under its lock.
    listings: AtomicU64,
    /// How many more changes may be made before the next sweep. It is used under the list's lock.
    changes_to_sweep: AtomicUsize,
    /// True if the instances that watch this one have been told of an event, and none has looked
    /// since. They need not be told again, so a wake-up passes through an instance only once,
    /// however many paths lead there. It is used under the list's lock.
    watchers_told: AtomicBool,
    waker: PollWaker,
}

/// An epoll instance.
pub struct Epoll(Arc<ReadyList>);

impl Interest {
    fn is_alive(&self) -> bool {
        !self.closed.iter().any(|closed| closed.load(Relaxed))
    }

    /// The wanted events that the file has now. The question has come through `depth` other
    /// instances.
    fn events(&self, task: &dyn Caller, depth: usize) -> u32 {
        let wanted = self.request.lock().events;
        let Some(file) = self.file.upgrade().filter(|_| wanted != 0) else { return 0 };
        let held = match file.as_epoll() {
            // No chain is this long at one moment, but one can change while it is being followed.
            Some(_) if depth == MAX_DEPTH => 0,
            Some(inner) => bits_if(inner.0.has_events(task, depth + 1), READY_TO_READ),
            None => file.stream().map_or(0, |stream| stream.events(task)),
        };
        held & wanted
    }

    /// Puts the interest on its instance's ready list, unless it is there already.
    pub fn mark_ready(self: &Arc<Self>) {
        let Some(epoll) = self.epoll.upgrade() else { return };
        let mut list = epoll.list.lock();
        if !self.link.is_linked() {
            self.listed_at.store(epoll.listings.fetch_add(1, Relaxed), Relaxed);
            list.push_back(self.clone());
            epoll.waker.wake_threads(READY_TO_READ);
        }
        // To an edge-triggered watcher, this is a new event even if the interest was listed.
        if !epoll.watchers_told.swap(true, Relaxed) {
            epoll.waker.wake_watchers(READY_TO_READ);
        }
    }
}

impl ReadyList {
    /// Counts a change, and drops dead interests once there have been as many changes as the last
    /// sweep kept. So a change costs the same however long the list is, and the dead stay few.
    fn sweep_if_due(&self) {
        let mut list = self.list.lock();
        if let Some(left) = self.changes_to_sweep.load(Relaxed).checked_sub(1) {
            return self.changes_to_sweep.store(left, Relaxed);
        }
        let mut cursor = list.front_mut();
        while let Some(interest) = cursor.get() {
            if interest.is_alive() && interest.request.lock().events != 0 {
                self.changes_to_sweep.fetch_add(1, Relaxed);
                cursor.move_next();
            } else {
                cursor.remove();
            }
        }
    }

    /// Takes each interest off the ready list once. One that is listed meanwhile is left there.
    fn drain(&self) -> impl Iterator<Item = Arc<Interest>> {
        let end = self.listings.load(Relaxed);
        core::iter::from_fn(move || {
            let mut list = self.list.lock();
            (list.front().get()?.listed_at.load(Relaxed) < end).then(|| list.pop_front())?
        })
    }

    /// True if a wait would find an event. An interest that has one is left where it is, because
    /// listing it anew would look like a new event to those who watch this instance.
    fn has_events(&self, task: &dyn Caller, depth: usize) -> bool {
        let list = self.list.lock();
        self.watchers_told.store(false, Relaxed);
        let end = self.listings.load(Relaxed);
        drop(list);
        loop {
            let first = self.list.lock().front().clone_pointer();
            let Some(first) = first.filter(|it| it.listed_at.load(Relaxed) < end) else {
                return false;
            };
            if first.events(task, depth) != 0 {
                return true;
            }
            let mut list = self.list.lock();
            if list.front().get().is_some_and(|front| core::ptr::eq(front, &*first)) {
                list.pop_front();
            }
            drop(list);
            // A wake-up since that look would have found the interest listed, and done nothing.
            if first.events(task, depth) != 0 {
                first.mark_ready();
                return true;
            }
        }
    }

    /// Stores up to `most` events, and returns how many.
    fn report(&self, task: &mut impl Caller, to: VirtAddr, most: usize) -> Result<usize> {
        let (mut count, mut outcome) = (0, Ok(()));
        for interest in self.drain() {
            let events = interest.events(task, 0);
            let mut current = interest.request.lock();
            let request = *current;
            if request.events & events == 0 {
                continue;
            }
            if request.events & EPOLLONESHOT != 0 {
                current.events = 0;
            }
            drop(current);
            let mut event = [0; EVENT_BYTES];
            event[..size_of::<u32>()].copy_from_slice(&(request.events & events).to_ne_bytes());
            event[DATA_OFFSET..].copy_from_slice(&request.data.to_ne_bytes());
            outcome = task.write(to + count * EVENT_BYTES, &event);
            if outcome.is_err() && request.events & EPOLLONESHOT != 0 {
                interest.request.lock().events = request.events;
            }
            if outcome.is_err() || request.events & (EPOLLET | EPOLLONESHOT) == 0 {
                interest.mark_ready();
            }
            count += usize::from(outcome.is_ok());
            if outcome.is_err() || count == most {
                break;
            }
        }
        if count > 0 { Ok(count) } else { outcome.and(Ok(0)) }
    }
}

impl Epoll {
    /// An instance that watches nothing.
    pub fn new() -> Result<Self> {
        try_arc(ReadyList::default()).map(Self)
    }

    /// Adds, changes or removes the interest in `file` under descriptor `fd`, as the `EPOLL_CTL_*`
    /// `action` says. `own` is the open file that this instance is.
    pub fn control(
        &self,
        task: &dyn Caller,
        own: &OpenFile,
        action: u32,
        (file, fd): (&Arc<OpenFile>, usize),
        request: EventRequest,
    ) -> Result<()> {
        let epoll = &self.0;
        let waker = file.stream().and_then(Stream::waker).ok_or(Errno::EPERM)?;
        let new = try_arc(Interest {
            link: LinkedListAtomicLink::new(),
            listed_at: AtomicU64::new(0),
            epoll: Arc::downgrade(epoll),
            file: Arc::downgrade(file),
            fd,
            closed: [own.closed_flag()?, file.closed_flag()?],
            request: Lock::new(request),
        })?;

        let mut interests = waker.interests.lock();
        interests.retain(|interest| interest.is_alive());
        let is_same = |it: &Arc<Interest>| {
            it.fd == new.fd && it.epoll.ptr_eq(&new.epoll) && it.file.ptr_eq(&new.file)
        };
        let interest = match (action, interests.iter().position(is_same)) {
            (EPOLL_CTL_ADD, Some(_)) => return Err(Errno::EEXIST),
            (EPOLL_CTL_ADD, _) if interests.len() == MAX_INTERESTS_PER_FILE => {
                return Err(Errno::ENOSPC);
            }
            (EPOLL_CTL_ADD, _) => {
                interests.try_reserve(1)?;
                interests.push(new.clone());
                new
            }
            (EPOLL_CTL_MOD, Some(at))
                if interests[at].request.lock().events & EPOLLEXCLUSIVE != 0 =>
            {
                return Err(Errno::EINVAL);
            }
            (EPOLL_CTL_MOD, Some(at)) => interests[at].clone(),
            (EPOLL_CTL_DEL, Some(at)) => interests.swap_remove(at),
            (EPOLL_CTL_MOD | EPOLL_CTL_DEL, None) => return Err(Errno::ENOENT),
            _ => return Err(Errno::EINVAL),
        };
        *interest.request.lock() = request;
        drop(interests);
        waker.start_watching();
        if file.stream().is_some_and(|stream| stream.events(task) & request.events != 0) {
            interest.mark_ready();
        }
        epoll.sweep_if_due();
        Ok(())
    }

    /// Waits for events until `deadline`, stores up to `most` of them at `to`, and returns how
    /// many.
    pub fn wait(
        &self,
        task: &mut impl Caller,
        to: VirtAddr,
        most: usize,
        deadline: Option<u64>,
    ) -> Result<usize> {
        let epoll = &self.0;
        loop {
            let count = epoll.report(task, to, most)?;
            if count > 0 || deadline.is_some_and(|deadline| time::now() >= deadline) {
                return Ok(count);
            }
            // Interests that turn out not to be ready must not keep the thread from its signals.
            let any =
                || (!task.thread().is_interrupted() && !epoll.list.lock().is_empty()).then_some(());
            if epoll.waker.readers.wait_in_line(deadline, any) == Err(WaitError::Interrupted) {
                return Err(Errno::ERESTARTNOHAND);
            }
            sched::preempt();
        }
    }
}

impl Stream for Epoll {
    fn as_epoll(&self) -> Option<&Epoll> {
        Some(self)
    }

    fn events(&self, task: &dyn Caller) -> u32 {
        bits_if(self.0.has_events(task, 0), READY_TO_READ)
    }

    fn waker(&self) -> Option<&PollWaker> {
        Some(&self.0.waker)
    }
}
