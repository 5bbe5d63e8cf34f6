//! Sets of semaphores.
//!
//! A list of operations takes effect whole or not at all. If it must wait, it joins its set's
//! sleepers, and whoever later changes the set carries it out on the sleeper's behalf, as on Linux.
//! Merely waking the sleeper would not do: one that waits for zero would miss a zero that is gone
//! by the time that it runs.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_core::sync::Lock;
use pagoda_core::time::unix_now;
use pagoda_core::wait::block_until;
use pagoda_core::{Kernel, Thread, WaitError, headroom, sched};
use pagoda_vm::{Charge, Quota};
use zerocopy::{FromBytes, IntoBytes};

use super::registry::Registry;
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::fallible::zeroed;
use crate::process::Process;
use crate::task::Task;

/// Linux's `SEMMNI`, `SEMMSL` and `SEMVMX`.
const MAX_SETS: usize = 32_000;
pub const MAX_SEMAPHORES: usize = 32_000;
pub const MAX_VALUE: u16 = 32_767;

const IPC_NOWAIT: u16 = 0o4000;
const SEM_UNDO: u16 = 0x1000;

/// Limits the memory of all sets together, since it outlives their creators.
static QUOTA: Quota = Quota::new();

/// A change can finish a set's sleepers one by one, and replay all the others' operations each time,
/// under the set's lock. This bounds that work, and still lets 4,096 threads wait for one operation.
const MAX_REPLAY_STEPS: usize = 1 << 24;
/// Each byte is charged this many times over, which makes the limit a thirty-second of RAM.
const WEIGHT: usize = 16;
/// About what an array takes of the heap beside its items, with the records that lead to it.
const ARRAY_COST: usize = 256;

pub static SETS: Registry<SemaphoreSet> = Registry::new(MAX_SETS);

/// `struct sembuf`.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Operation {
    pub index: u16,
    /// What to add to the semaphore. 0 waits for it to be zero.
    pub change: i16,
    flags: u16,
}

impl Operation {
    /// What this operation takes from the amount that is added back when its process ends.
    fn undone(&self) -> i16 {
        if self.flags & SEM_UNDO != 0 { self.change } else { 0 }
    }
}

/// One semaphore.
#[derive(Clone, Copy, FromBytes)]
pub struct Semaphore {
    pub value: u16,
    /// The process that last operated on it or set it.
    pub last_user: Pid,
}

/// An array of zeros at first, which counts against the quota.
struct Charged<T> {
    items: Vec<T>,
    _charge: Charge,
}

impl<T: FromBytes> Charged<T> {
    /// Makes `count` items. The error is `refusal` if the quota is used up.
    fn new(count: usize, refusal: Errno) -> Result<Self> {
        let cost = WEIGHT * (count * size_of::<T>() + ARRAY_COST);
        if cost > QUOTA.left::<Kernel>() {
            return Err(refusal);
        }
        Ok(Self { items: zeroed(count)?, _charge: QUOTA.charge(cost) })
    }
}

/// How an attempt at a list of operations ended.
#[derive(Clone, Copy)]
enum Progress {
    Finished(Result<()>),
    /// Nothing has changed, because this operation must wait.
    Blocked(Operation),
}

/// A thread that waits in `semop`. Only the thread itself takes its record away.
struct Sleeper {
    thread: Arc<Thread>,
    process: Pid,
    operations: Vec<Operation>,
    progress: Progress,
}

/// The numbers that operations change.
struct Values {
    semaphores: Charged<Semaphore>,
    /// For each process that has used `SEM_UNDO`, what to add to each semaphore when it ends.
    adjustments: BTreeMap<Pid, Charged<i16>>,
    /// When an operation last took effect, in nanoseconds since 1970.
    operated: u64,
}

struct State {
    values: Values,
    /// The sleepers, by order of arrival.
    sleepers: BTreeMap<u64, Sleeper>,
    is_removed: bool,
}

/// One set, like Linux's `sem_array`.
pub struct SemaphoreSet {
    pub len: usize,
    state: Lock<State>,
}

impl Values {
    /// Carries out all of `operations` for `process`, or none of them.
    fn attempt(&mut self, operations: &[Operation], process: Pid) -> Progress {
        let semaphores = &mut self.semaphores.items;
        let mut adjustments = self.adjustments.get_mut(&process).map(|it| &mut it.items);
        let mut done = 0;
        let refusal = operations.iter().find_map(|operation| {
            let index = usize::from(operation.index);
            let old = semaphores[index].value;
            let new = i32::from(old) + i32::from(operation.change);
            if new < 0 || operation.change == 0 && old != 0 {
                return Some(match operation.flags & IPC_NOWAIT {
                    0 => Progress::Blocked(*operation),
                    _ => Progress::Finished(Err(Errno::EAGAIN)),
                });
            }
            let owed =
                adjustments.as_ref().map_or(0, |it| it[index]).checked_sub(operation.undone());
            let Some(owed) = owed.filter(|_| new <= MAX_VALUE.into()) else {
                return Some(Progress::Finished(Err(Errno::ERANGE)));
            };
            adjustments.iter_mut().for_each(|it| it[index] = owed);
            semaphores[index].value = new as u16;
            done += 1;
            None
        });
        let Some(refusal) = refusal else {
            operations.iter().for_each(|it| semaphores[usize::from(it.index)].last_user = process);
            self.operated = unix_now();
            return Progress::Finished(Ok(()));
        };
        for operation in operations[..done].iter().rev() {
            let index = usize::from(operation.index);
            semaphores[index].value = semaphores[index].value.wrapping_sub_signed(operation.change);
            adjustments.iter_mut().for_each(|it| it[index] += operation.undone());
        }
        refusal
    }
}

impl State {
    /// Carries out the operations of the sleepers that need wait no longer, and wakes them. Those
    /// that wait for zero go first, before the others can end a zero.
    fn serve_sleepers(&mut self) {
        while self.serve(|blocker| blocker.change == 0) | self.serve(|blocker| blocker.change != 0)
        {
        }
    }

    /// Tries once each sleeper that is blocked by a `chosen` operation. Returns true if any
    /// finished, which may have unblocked others.
    fn serve(&mut self, chosen: fn(Operation) -> bool) -> bool {
        let mut any = false;
        for sleeper in self.sleepers.values_mut() {
            if matches!(sleeper.progress, Progress::Blocked(blocker) if chosen(blocker)) {
                sleeper.progress = self.values.attempt(&sleeper.operations, sleeper.process);
                if let Progress::Finished(_) = sleeper.progress {
                    sleeper.thread.wake();
                    any = true;
                }
            }
        }
        any
    }
}

impl SemaphoreSet {
    /// Makes `len` semaphores that are zero.
    pub fn new(len: usize) -> Result<Self> {
        let semaphores = Charged::new(len, Errno::ENOSPC)?;
        let values = Values { semaphores, adjustments: BTreeMap::new(), operated: 0 };
        let state = State { values, sleepers: BTreeMap::new(), is_removed: false };
        Ok(Self { len, state: Lock::new(state) })
    }

    /// Carries out `operations`, and waits until `deadline` if it must. Their indexes must be in
    /// the set.
    pub fn operate(
        &self,
        task: &Task,
        operations: Vec<Operation>,
        deadline: Option<u64>,
    ) -> Result<()> {
        let process = task.process.pid;
        let mut state = self.state.lock();
        if state.is_removed {
            return Err(Errno::EIDRM);
        }
        let adjustments = &mut state.values.adjustments;
        if operations.iter().any(|it| it.undone() != 0) && !adjustments.contains_key(&process) {
            headroom()?;
            adjustments.insert(process, Charged::new(self.len, Errno::ENOMEM)?);
            task.process.has_semaphore_undo.store(true, Relaxed);
        }
        let progress = state.values.attempt(&operations, process);
        if let Progress::Finished(outcome) = progress {
            return outcome.map(|()| state.serve_sleepers());
        }
        let queued: usize = state.sleepers.values().map(|it| it.operations.len()).sum();
        if (queued + operations.len()).saturating_mul(state.sleepers.len() + 1) > MAX_REPLAY_STEPS {
            return Err(Errno::ENOMEM);
        }
        headroom()?;
        let ticket = state.sleepers.last_key_value().map_or(0, |(last, _)| last + 1);
        let thread = task.thread.clone();
        state.sleepers.insert(ticket, Sleeper { thread, process, operations, progress });
        drop(state);

        let waited = block_until(deadline, || {
            matches!(self.state.lock().sleepers[&ticket].progress, Progress::Finished(_))
                .then_some(())
        });
        // The operations may have been carried out just after the wait failed, and then they count.
        let sleeper = self.state.lock().sleepers.remove(&ticket);
        match sleeper.map(|sleeper| sleeper.progress) {
            Some(Progress::Finished(outcome)) => outcome,
            _ if waited == Err(WaitError::TimedOut) => Err(Errno::EAGAIN),
            _ => Err(Errno::ERESTARTNOHAND),
        }
    }

    /// Returns what `look` makes of the semaphores at one moment. It must not block.
    pub fn inspect<T>(&self, look: impl FnOnce(&[Semaphore]) -> T) -> T {
        look(&self.state.lock().values.semaphores.items)
    }

    /// When an operation last took effect, in nanoseconds since 1970, or 0 if none has.
    pub fn operated(&self) -> u64 {
        self.state.lock().values.operated
    }

    /// How many threads wait for semaphore `index` to be zero, or else for it to rise.
    pub fn count_sleepers(&self, index: usize, for_zero: bool) -> usize {
        let counts = |it: Operation| usize::from(it.index) == index && (it.change == 0) == for_zero;
        let state = self.state.lock();
        let progress = state.sleepers.values().map(|sleeper| sleeper.progress);
        progress.filter(|it| matches!(*it, Progress::Blocked(blocker) if counts(blocker))).count()
    }

    /// Sets the semaphores from `first` on, which must be in the set, and forgets their
    /// adjustments.
    pub fn set(&self, first: usize, values: &[u16], last_user: Pid) {
        let mut state = self.state.lock();
        for (semaphore, &value) in state.values.semaphores.items[first..].iter_mut().zip(values) {
            *semaphore = Semaphore { value, last_user };
        }
        for adjustments in state.values.adjustments.values_mut() {
            adjustments.items[first..][..values.len()].fill(0);
        }
        state.serve_sleepers();
    }

    /// Fails every operation that waits, and every later one, with `EIDRM`.
    pub fn mark_removed(&self) {
        let mut state = self.state.lock();
        state.is_removed = true;
        for sleeper in state.sleepers.values_mut() {
            if let Progress::Blocked(_) = sleeper.progress {
                sleeper.progress = Progress::Finished(Err(Errno::EIDRM));
                sleeper.thread.wake();
            }
        }
    }

    /// Adds the adjustments of `process` to the semaphores, as far as their range allows.
    fn undo(&self, process: Pid) {
        let mut state = self.state.lock();
        let Some(adjustments) = state.values.adjustments.remove(&process) else { return };
        let pairs = state.values.semaphores.items.iter_mut().zip(&adjustments.items);
        for (semaphore, &adjustment) in pairs.filter(|(_, adjustment)| **adjustment != 0) {
            let value = semaphore.value.saturating_add_signed(adjustment).min(MAX_VALUE);
            *semaphore = Semaphore { value, last_user: process };
        }
        state.serve_sleepers();
    }
}

/// Undoes what a process that has ended did with `SEM_UNDO`. This is a preemption point.
#[inline]
pub fn undo_all(process: &Process) {
    if process.has_semaphore_undo.load(Relaxed) {
        for entry in SETS.entries() {
            entry.body.undo(process.pid);
            sched::preempt();
        }
    }
}
