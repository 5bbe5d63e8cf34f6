//! A process's threads and its signals, which change together under one lock.
//!
//! Nobody acts on another thread directly. A sender changes this state and interrupts the threads
//! concerned; each then clears its interrupt and reads the state, in `Task::next_signal`.
//!
//! ```text
//!             a stop signal is taken             the last thread halts
//!   Running -------------------------> Stopping -----------------------> Stopped
//!      ^------------------ SIGCONT is sent ---'------------------------------'
//! ```

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use pagoda_core::Thread;

use super::usage::Usage;
use super::{Name, State, Status};
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::signal::{Action, Actions, Disposition, Pending, SigInfo, SigSet, Signal, Watchers};
use crate::time::uptime;

/// What other threads may know of one thread, and change.
pub struct Member {
    pub thread: Arc<Thread>,
    pub name: Name,
    /// What the monotonic clock read when the thread was created.
    pub started: u64,
    pub blocked: SigSet,
    /// The signals that the thread is waiting for in `sigtimedwait`.
    pub awaited: SigSet,
    pub pending: Pending,
    /// True if the thread must end instead of returning to user mode.
    pub killed: bool,
    /// True once the thread has noticed that the process is stopping.
    halted: bool,
}

impl Member {
    pub fn new(thread: Arc<Thread>, name: Name, blocked: SigSet) -> Self {
        let (awaited, pending) = Default::default();
        let started = uptime();
        Self { thread, name, started, blocked, awaited, pending, killed: false, halted: false }
    }

    /// Tells the thread to end. It does so itself, before it next returns to user mode.
    pub fn kill(&mut self) {
        self.killed = true;
        self.thread.interrupt();
    }

    fn wanted(&self) -> SigSet {
        if self.killed { SigSet::EMPTY } else { !self.blocked | self.awaited }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Stopping(Signal),
    Stopped,
}

/// The threads of one process, and their signals.
pub struct ThreadGroup {
    pub members: BTreeMap<Pid, Member>,
    /// The process's name. It is the first thread's, and outlives that thread.
    pub name: Name,
    /// The CPU on which the last thread to leave had run.
    pub last_cpu: usize,
    pub actions: Actions,
    /// Signals that any thread may take.
    pub pending: Pending,
    /// Those who hear of each signal that becomes pending, for the process or for a thread.
    pub watchers: Watchers,
    /// The thread that was last picked for such a signal, and so is likely to want the next.
    last_recipient: Pid,
    phase: Phase,
    /// How many members have halted.
    halted: usize,
    /// A stop or a continuation that has yet to be entered in the table for the parent.
    pub report: Option<Status>,
    /// How the process is to end. It is set when all its threads have been told to.
    pub exit_status: Option<Status>,
    /// True while an `exec` is waiting for the other threads to end.
    pub in_exec: bool,
    /// The code of the latest thread to call `exit`.
    pub exit_code: u8,
    /// What threads and images that are gone have used.
    pub past_usage: Usage,
    /// True for init, which a signal reaches only if it has a handler for it.
    pub protected: bool,
}

impl ThreadGroup {
    pub fn new(tid: Pid, first: Member, actions: Actions) -> Self {
        Self {
            name: first.name,
            last_cpu: first.thread.last_cpu(),
            members: BTreeMap::from([(tid, first)]),
            actions,
            pending: Pending::default(),
            watchers: Watchers::default(),
            last_recipient: tid,
            phase: Phase::Running,
            halted: 0,
            report: None,
            exit_status: None,
            in_exec: false,
            exit_code: 0,
            past_usage: Usage::default(),
            protected: tid == super::INIT,
        }
    }

    /// The entry of thread `tid`, which must be the caller: only then is it sure to be a member.
    pub fn member(&mut self, tid: Pid) -> &mut Member {
        self.members.get_mut(&tid).expect("a running thread is in its process")
    }

    /// Takes out a thread that is leaving.
    pub fn remove(&mut self, tid: Pid) -> Member {
        let member = self.members.remove(&tid).expect("a thread leaves once");
        self.last_cpu = member.thread.last_cpu();
        self.halted -= usize::from(member.halted);
        member
    }

    /// Names thread `tid`, and with it process `pid` if that is its ID too.
    pub fn rename(&mut self, pid: Pid, tid: Pid, name: Name) {
        self.member(tid).name = name;
        if tid == pid {
            self.name = name;
        }
    }

    /// The state of one thread. The first thread is a zombie from its end until the process is
    /// collected, even if others run on.
    pub fn state(&self, tid: Pid) -> State {
        match self.members.get(&tid) {
            None => State::Zombie,
            Some(member) if member.halted && !member.killed => State::Stopped,
            Some(member) if member.thread.is_blocked() => State::Sleeping,
            Some(_) => State::Running,
        }
    }

    /// Tells every thread to end. Returns false if the process was ending already, and then
    /// `status` is ignored.
    pub fn end(&mut self, status: Status) -> bool {
        let first = self.exit_status.is_none() && !self.members.is_empty();
        if first {
            self.exit_status = Some(status);
            self.members.values_mut().for_each(Member::kill);
        }
        first
    }

    /// What `signal` would do to this process now.
    pub fn disposition(&self, signal: Signal) -> Disposition {
        match self.actions[signal].disposition(signal) {
            Disposition::Terminate | Disposition::Stop if self.protected => Disposition::Ignore,
            disposition => disposition,
        }
    }

    /// Installs `action`. If that ignores the signal, any that are pending are discarded.
    pub fn set_action(&mut self, signal: Signal, action: Action) {
        self.actions[signal] = action;
        if self.disposition(signal) == Disposition::Ignore {
            self.discard(signal.into());
        }
    }

    fn discard(&mut self, signals: SigSet) {
        self.pending.discard(signals);
        self.members.values_mut().for_each(|member| member.pending.discard(signals));
    }

    /// Sends a signal to thread `target`, or to whichever will take it. Returns whether that
    /// continued the process, which the sender must then tell the parent.
    pub fn send(&mut self, info: SigInfo, target: Option<Pid>) -> Result<bool> {
        let signal = info.signal();
        if target.is_some_and(|tid| !self.members.contains_key(&tid)) {
            return Err(Errno::ESRCH);
        }
        if self.exit_status.is_some() || self.members.is_empty() {
            return Ok(false);
        }
        if SigSet::STOPS.contains(signal) {
            self.discard(Signal::CONT.into());
        }
        let continued = signal == Signal::CONT && self.resume();

        let (disposition, is_running) = (self.disposition(signal), self.is_running());
        let recipient = match target {
            Some(tid) => self.members.get(&tid).filter(|member| member.wanted().contains(signal)),
            None => self.choose_recipient(signal),
        };
        // A blocked signal is kept whatever its action, which may change before it is taken.
        let acts_now = recipient.is_some_and(|member| !member.blocked.contains(signal));
        if acts_now && disposition == Disposition::Ignore {
            return Ok(continued);
        }
        // Ending the process here, and not on delivery, also reaches threads in waits that signals
        // do not interrupt.
        let fatal = disposition == Disposition::Terminate;
        if fatal && (signal == Signal::KILL || acts_now && is_running) {
            self.end(Status::Killed(signal));
            return Ok(continued);
        }
        // The recipient can be interrupted before the signal is queued, since it cannot look until
        // this lock is released.
        if let Some(recipient) = recipient {
            recipient.thread.interrupt();
        }
        let pending = match target {
            Some(tid) => &mut self.member(tid).pending,
            None => &mut self.pending,
        };
        let is_news = signal.is_real_time() || !pending.signals().contains(signal);
        pending.push(info)?;
        if is_news {
            self.watchers.notify(signal);
        }
        Ok(continued)
    }

    /// A thread that will take `signal`: as on Linux, the first thread if it can. A profiler's
    /// signals go in turn to the threads that are using a CPU.
    fn choose_recipient(&mut self, signal: Signal) -> Option<&Member> {
        let running = [Signal::PROF, Signal::VTALRM].contains(&signal).then(|| {
            let (members, next) = (&self.members, self.last_recipient + 1);
            let in_turn = members.range(next..).chain(members.range(..next));
            in_turn.filter(|(_, member)| !member.thread.is_blocked())
        });
        let mut candidates = (running.into_iter().flatten())
            .chain(self.members.first_key_value())
            .chain(self.members.range(self.last_recipient..))
            .chain(self.members.range(..self.last_recipient));
        let (&tid, recipient) = candidates.find(|(_, member)| member.wanted().contains(signal))?;
        self.last_recipient = tid;
        Some(recipient)
    }

    /// Removes a pending signal in `wanted`. Those sent to the thread itself come first.
    pub fn take(&mut self, tid: Pid, wanted: SigSet) -> Option<SigInfo> {
        self.member(tid).pending.take(wanted).or_else(|| self.pending.take(wanted))
    }

    /// Sets the signals that thread `tid` blocks, and returns its old mask.
    pub fn set_mask(&mut self, tid: Pid, mask: SigSet) -> SigSet {
        let shared = self.pending.signals();
        let member = self.member(tid);
        let old = core::mem::replace(&mut member.blocked, mask & !SigSet::UNBLOCKABLE);
        if !((shared | member.pending.signals()) & !member.blocked).is_empty() {
            member.thread.interrupt();
        }
        self.retarget_pending(mask & !old);
        old
    }

    /// Finds other threads to take those of `signals` that are pending, because one has blocked
    /// them or left. It is Linux's `retarget_shared_pending`.
    pub fn retarget_pending(&self, signals: SigSet) {
        // While the threads are being killed, each would search all the others in vain.
        if self.exit_status.is_some() || self.in_exec {
            return;
        }
        let mut orphans = self.pending.signals() & signals;
        let mut members = self.members.values();
        while !orphans.is_empty()
            && let Some(member) = members.next()
        {
            if !(orphans & member.wanted()).is_empty() {
                member.thread.interrupt();
                orphans = orphans & !member.wanted();
            }
        }
    }

    /// False from when a stop begins until the process is continued.
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Tells every thread to stop because of `signal`.
    pub fn begin_stop(&mut self, signal: Signal) {
        self.phase = Phase::Stopping(signal);
        self.members.values().for_each(|member| member.thread.interrupt());
    }

    /// Notes that a thread has stopped. See [`ThreadGroup::complete_stop`] for the result.
    pub fn halt(&mut self, tid: Pid) -> bool {
        self.halted += usize::from(!core::mem::replace(&mut self.member(tid).halted, true));
        self.complete_stop()
    }

    /// Returns true if the last thread has just halted or left, which the caller must then tell
    /// the parent.
    pub fn complete_stop(&mut self) -> bool {
        let Phase::Stopping(signal) = self.phase else { return false };
        if self.members.is_empty() || self.halted < self.members.len() {
            return false;
        }
        self.phase = Phase::Stopped;
        self.report = Some(Status::Stopped(signal));
        true
    }

    fn resume(&mut self) -> bool {
        self.discard(SigSet::STOPS);
        if self.is_running() {
            return false;
        }
        self.phase = Phase::Running;
        self.report = Some(Status::Continued);
        self.halted = 0;
        for member in self.members.values_mut() {
            member.halted = false;
            member.thread.interrupt();
        }
        true
    }
}
