//! `userfaultfd`: a file from which a program reads its own page faults, and through which it answers
//! them. `pagoda_vm` decides which faults those are, and changes the tables.
//!
//! ```text
//! faulting thread   posts a message ─▶ checks the page again ─▶ sleeps ··············▶ tries again
//! handler                     └─▶ reads it ─▶ UFFDIO_COPY: fills the page, and then wakes ─┘
//! ```
//! The guarantee: no wake-up is lost. The thread posts before it checks, and the handler fills before it
//! wakes, so one of them sees the other. A thread holds no lock while it sleeps, and any signal ends the
//! wait, so a handler that never answers harms only its own process.

mod control;

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::num::NonZeroU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;
use pagoda_core::sync::Lock;
use pagoda_core::{Space, WaitQueue};
use pagoda_hal::{PAGE_SIZE, PageFault, Rights, VirtAddr, VirtRange};
use pagoda_native::Unresolved;
use pagoda_vm::mechanisms::{WatchModes, WatchedFault};
use zerocopy::{Immutable, IntoBytes};

use crate::caller::{Caller, Killable};
use crate::errno::{Errno, Result};
use crate::fallible::try_arc;
use crate::flags::bits_if;
use crate::vfs::buffers::Buffers;
use crate::vfs::inode::Content;
use crate::vfs::open_file::{OpenFile, READY_TO_READ, Stream};
use crate::vfs::poll_waker::PollWaker;

/// Whose access has faulted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accessor {
    Program,
    /// The kernel, on the program's behalf.
    Kernel,
}

/// `struct uffd_msg`, for a page fault.
#[derive(Clone, Copy, Immutable, IntoBytes)]
#[repr(C)]
struct Message {
    /// A byte, and its padding.
    event: u64,
    flags: u64,
    address: u64,
    /// An `int`, and its padding.
    thread: u64,
}

/// A thread that waits for the handler.
struct Waiter {
    message: Message,
    is_read: bool,
}

#[derive(Default)]
struct State {
    /// What `UFFDIO_API` has agreed on. Nothing else works before that.
    features: Option<u32>,
    /// By ticket, and so oldest first. Waking a thread takes it out.
    waiters: BTreeMap<u64, Waiter>,
    last_ticket: u64,
}

/// The part of a userfaultfd that faults refer to.
struct Watcher {
    number: NonZeroU32,
    /// The address space that made it, whoever holds the file now.
    space: Weak<Space>,
    /// If set, the kernel's own accesses fail, and do not wait.
    is_user_mode_only: bool,
    state: Lock<State>,
    /// Where handlers wait for messages.
    waker: PollWaker,
    /// Where faulting threads wait for answers.
    answers: WaitQueue,
}

/// Each watcher whose file is open, by the number that its mappings carry, and the last number given.
static WATCHERS: Lock<(BTreeMap<NonZeroU32, Arc<Watcher>>, u32)> = Lock::new((BTreeMap::new(), 0));

impl Watcher {
    /// Lets the threads that wait at these addresses try again.
    fn wake(&self, range: VirtRange) {
        let is_elsewhere = |it: &Waiter| !range.contains(VirtAddr(it.message.address as usize));
        self.state.lock().waiters.retain(|_, waiter| is_elsewhere(waiter));
        self.answers.wake_all();
    }

    /// Runs `action` on the address space, unless that has gone.
    fn with_space<T>(&self, action: impl FnOnce(&Space) -> T) -> Option<T> {
        let space = self.space.upgrade()?;
        let outcome = action(&space);
        space.release();
        Some(outcome)
    }

    /// Marks the oldest message that nobody has read as read, and returns it with its ticket.
    fn take_unread(&self) -> Option<(u64, Message)> {
        let mut state = self.state.lock();
        let (&ticket, waiter) = state.waiters.iter_mut().find(|(_, waiter)| !waiter.is_read)?;
        waiter.is_read = true;
        Some((ticket, waiter.message))
    }
}

/// Tells a watcher of a fault, and waits for its answer. On success the access is worth trying again.
/// The caller has made sure of the heap's headroom.
#[cold]
pub fn await_answer(
    task: &dyn Caller,
    fault: PageFault,
    watched: WatchedFault,
    accessor: Accessor,
) -> core::result::Result<(), Unresolved> {
    // Signals are checked first, or a handler that keeps waking the thread without filling the page
    // could keep it in a kernel copy for ever.
    if task.thread().is_interrupted() {
        return Err(Unresolved::Interrupted);
    }
    // A file that has been closed since the fault has ended its watches first.
    let Some(watcher) = WATCHERS.lock().0.get(&watched.watcher).cloned() else { return Ok(()) };
    let features = watcher.state.lock().features.unwrap_or(0);
    // Others may be waiting for a mutex, so its holder must not wait for a handler (D4).
    let may_not_wait = watcher.is_user_mode_only || task.held_mutexes().load(Relaxed) > 0;
    if features & UFFD_FEATURE_SIGBUS != 0 || accessor == Accessor::Kernel && may_not_wait {
        return Err(Unresolved::Bus);
    }
    let (page, write) = (fault.address.align_down(PAGE_SIZE), fault.access == Rights::WRITE);
    let address = if features & UFFD_FEATURE_EXACT_ADDRESS != 0 { fault.address } else { page };
    let flags = bits_if(write, UFFD_PAGEFAULT_FLAG_WRITE)
        | bits_if(watched.modes == WatchModes::WRITE_PROTECT, UFFD_PAGEFAULT_FLAG_WP);
    let message = Message {
        event: UFFD_EVENT_PAGEFAULT.into(),
        flags: flags.into(),
        address: address.0 as u64,
        thread: bits_if(features & UFFD_FEATURE_THREAD_ID != 0, task.tid()).into(),
    };
    let mut state = watcher.state.lock();
    state.last_ticket += 1;
    let ticket = state.last_ticket;
    state.waiters.insert(ticket, Waiter { message, is_read: false });
    drop(state);
    let mut outcome = Ok(());
    if task.space().is_still_watched(page, write, watched) {
        watcher.waker.wake(READY_TO_READ);
        let is_answered = || (!watcher.state.lock().waiters.contains_key(&ticket)).then_some(());
        outcome = watcher.answers.wait_until(None, is_answered).or(Err(Unresolved::Interrupted));
    }
    watcher.state.lock().waiters.remove(&ticket);
    outcome
}

/// The stream that a userfaultfd's file holds.
struct UserfaultFd(Arc<Watcher>);

impl Stream for UserfaultFd {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        let watcher = &self.0;
        if buffers.remaining() < size_of::<Message>() || watcher.state.lock().features.is_none() {
            return Err(Errno::EINVAL);
        }
        while buffers.remaining() >= size_of::<Message>() {
            let (ticket, message) =
                watcher.waker.wait(may_block && buffers.done() == 0, || watcher.take_unread())?;
            let copied = buffers.all_or_nothing(|it| it.copy_to_user(message.as_bytes()));
            if copied.is_err() {
                watcher.state.lock().waiters.entry(ticket).and_modify(|it| it.is_read = false);
                watcher.waker.wake(READY_TO_READ);
                return copied;
            }
            buffers.task.preempt_killable()?;
        }
        Ok(())
    }

    fn events(&self, _task: &dyn Caller) -> u32 {
        let state = self.0.state.lock();
        let has_news = state.waiters.values().any(|waiter| !waiter.is_read);
        if state.features.is_none() { POLLERR } else { bits_if(has_news, READY_TO_READ) }
    }

    fn waker(&self) -> Option<&PollWaker> {
        Some(&self.0.waker)
    }

    fn control(&self, task: &mut dyn Caller, request: u32, argument: usize) -> Result<()> {
        control::serve(&self.0, task, request, VirtAddr(argument))
    }
}

/// Closing the file makes its memory ordinary again, and lets every waiting thread go on.
impl Drop for UserfaultFd {
    fn drop(&mut self) {
        self.0.with_space(|space| space.end_watches(self.0.number));
        let mut watchers = WATCHERS.lock();
        watchers.0.remove(&self.0.number);
        if watchers.0.is_empty() {
            // An emptied map keeps a node, which would count as a leak.
            watchers.0.clear();
        }
        drop(watchers);
        self.0.wake(crate::memory::EVERYTHING);
    }
}

/// Makes a userfaultfd for `space`.
pub fn create(task: &dyn Caller, space: &Arc<Space>, flags: u32) -> Result<Arc<OpenFile>> {
    let number = loop {
        let (open, last) = &mut *WATCHERS.lock();
        *last = last.wrapping_add(1);
        if let Some(number) = NonZeroU32::new(*last).filter(|it| !open.contains_key(it)) {
            break number;
        }
    };
    let watcher = try_arc(Watcher {
        number,
        space: Arc::downgrade(space),
        is_user_mode_only: flags & UFFD_USER_MODE_ONLY != 0,
        state: Lock::default(),
        waker: PollWaker::default(),
        answers: WaitQueue::new(),
    })?;
    WATCHERS.lock().0.insert(number, watcher.clone());
    OpenFile::nameless(task, Content::Handle, O_RDONLY | flags & O_NONBLOCK, UserfaultFd(watcher))
}
