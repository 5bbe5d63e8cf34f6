//! Every process and thread by ID, and how they are related. One lock covers it all.
//!
//! A process is listed from its creation until its parent has collected its status.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::SI_USER;
use pagoda_core::frames;
use pagoda_core::sync::Lock;

use super::usage::Usage;
use super::{INIT, Process, Status};
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::signal::{SigInfo, Signal};

/// The highest ID that a process or a thread can have.
pub const LAST_PID: Pid = (1 << 22) - 1;

pub static TABLE: Lock<ProcessTable> = Lock::new(ProcessTable::EMPTY);

/// A process's parent, process group and session.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    pub parent: Pid,
    pub process_group: Pid,
    pub session: Pid,
}

/// A process as its relatives see it. The table's indexes depend on `family`, `exit_signal` and
/// `report`, so those change only through [`ProcessTable::change`].
#[derive(Clone)]
pub struct Entry {
    pub process: Arc<Process>,
    pub family: Family,
    /// The signal that the parent is sent when the process ends.
    pub exit_signal: Option<Signal>,
    /// The signal that the process is sent when its parent ends.
    pub parent_death_signal: Option<Signal>,
    pub has_run_exec: bool,
    /// How the process ended. It is set once all that the process held has been freed.
    pub ended: Option<Status>,
    /// What `wait` would report: the process's end, or else its latest stop or continuation that
    /// has not been collected.
    pub report: Option<Status>,
    /// What the descendants that the process has waited for have used.
    pub children_usage: Usage,
}

/// A set of one parent's children that the options of `wait` select together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaitClass {
    pub parent: Pid,
    /// True for children that end with a signal other than `SIGCHLD`, or with none.
    pub is_clone: bool,
    /// The option of `waitid` that asks for their report, or 0 if they have none.
    pub option: u32,
}

impl Entry {
    /// Which of its parent's `wait` calls select this process.
    pub fn class(&self) -> WaitClass {
        WaitClass {
            parent: self.family.parent,
            is_clone: self.exit_signal != Some(Signal::CHLD),
            option: self.report.map_or(0, Status::option),
        }
    }

    fn keys(&self) -> Keys {
        let (Family { process_group, session, .. }, pid) = (self.family, self.process.pid);
        Keys { child: (self.class(), process_group, pid), member: (process_group, pid), session }
    }
}

/// A process's place in each of the table's indexes.
#[derive(Clone, Copy)]
struct Keys {
    child: (WaitClass, Pid, Pid),
    member: (Pid, Pid),
    session: Pid,
}

/// Every process and thread, with indexes for finding a process's relatives.
pub struct ProcessTable {
    pub processes: BTreeMap<Pid, Entry>,
    /// The threads whose ID is not their process's.
    pub threads: BTreeMap<Pid, Arc<Process>>,
    /// Each process's class, process group and ID, so that no `wait` has to search.
    children: BTreeSet<(WaitClass, Pid, Pid)>,
    /// Each process's process group and ID.
    members: BTreeSet<(Pid, Pid)>,
    /// How many processes each session has.
    sessions: BTreeMap<Pid, usize>,
    last_pid: Pid,
    /// How many processes and threads have been created since boot.
    pub created: u64,
    /// True once IDs have wrapped around. From then on, a free ID may still name a process group or
    /// a session.
    wrapped: bool,
}

/// The most processes and threads there may be: their kernel stacks fill a quarter of memory.
pub fn task_limit() -> usize {
    (frames().total() / 32).min(32_768)
}

/// The process that has ID `pid`, or a thread with that ID.
pub fn find(pid: Pid) -> Option<Arc<Process>> {
    TABLE.lock().find(pid).cloned()
}

/// Every process, by ascending ID.
pub fn all() -> Result<Vec<Arc<Process>>> {
    let table = TABLE.lock();
    let mut all = Vec::new();
    all.try_reserve_exact(table.processes.len())?;
    all.extend(table.processes.values().map(|entry| entry.process.clone()));
    Ok(all)
}

impl ProcessTable {
    pub const EMPTY: Self = Self {
        processes: BTreeMap::new(),
        threads: BTreeMap::new(),
        children: BTreeSet::new(),
        members: BTreeSet::new(),
        sessions: BTreeMap::new(),
        last_pid: 0,
        created: 0,
        wrapped: false,
    };

    pub fn find(&self, id: Pid) -> Option<&Arc<Process>> {
        self.processes.get(&id).map(|entry| &entry.process).or_else(|| self.threads.get(&id))
    }

    /// The entry of process `pid`. It panics unless the process is listed, as any with a running
    /// thread is.
    pub fn entry(&mut self, pid: Pid) -> &mut Entry {
        self.processes.get_mut(&pid).expect("a running process is listed")
    }

    /// Iterates over process group `group`: returns the member whose ID follows `last`, and stores
    /// that ID in `last`. Start with 0.
    pub fn next_member(&self, group: Pid, last: &mut Pid) -> Option<Arc<Process>> {
        *last = self.members.range((group, *last + 1)..=(group, Pid::MAX)).next()?.1;
        self.find(*last).cloned()
    }

    /// Iterates over all processes: returns the one whose ID follows `last`, and stores that ID in
    /// `last`. Start with 0.
    pub fn next_process(&self, last: &mut Pid) -> Option<Arc<Process>> {
        *last = *self.processes.range(*last + 1..).next()?.0;
        self.find(*last).cloned()
    }

    /// The session of a process group, if the group exists.
    pub fn session_of(&self, group: Pid) -> Option<Pid> {
        self.next_member(group, &mut 0).map(|member| self.processes[&member.pid].family.session)
    }

    /// True if process group `group` exists in `session`.
    pub fn has_group(&self, session: Pid, group: Pid) -> bool {
        self.session_of(group) == Some(session)
    }

    /// The ID that was last given out.
    pub fn last_pid(&self) -> Pid {
        self.last_pid
    }

    /// How many processes and further threads are listed.
    pub fn task_count(&self) -> usize {
        self.processes.len() + self.threads.len()
    }

    /// Finds an unused ID, or gives `EAGAIN` if there are `limit` threads already. The caller must
    /// list the ID before it releases the table's lock.
    pub fn allocate_id(&mut self, limit: usize) -> Result<Pid> {
        if self.task_count() >= limit {
            return Err(Errno::EAGAIN);
        }
        loop {
            self.wrapped |= self.last_pid == LAST_PID;
            self.last_pid = self.last_pid % LAST_PID + 1;
            let id = self.last_pid;
            let taken = self.wrapped
                && (self.find(id).is_some()
                    || self.session_of(id).is_some()
                    || self.sessions.contains_key(&id));
            if !taken {
                self.created += 1;
                return Ok(id);
            }
        }
    }

    /// Lists a new process.
    pub fn insert(&mut self, process: Arc<Process>, family: Family, exit_signal: Option<Signal>) {
        let (ended, report, children_usage) = Default::default();
        let (parent_death_signal, has_run_exec) = (None, false);
        let entry = Entry {
            process,
            family,
            exit_signal,
            parent_death_signal,
            has_run_exec,
            ended,
            report,
            children_usage,
        };
        self.children.insert(entry.keys().child);
        self.join_group(entry.keys());
        self.processes.insert(entry.process.pid, entry);
    }

    /// Unlists a process whose status has been collected.
    pub fn remove(&mut self, pid: Pid) -> Entry {
        let entry = self.processes.remove(&pid).expect("only listed processes are removed");
        self.children.remove(&entry.keys().child);
        self.leave_group(entry.keys());
        entry
    }

    /// Edits the entry of a listed process, and brings the indexes up to date.
    pub fn change(&mut self, pid: Pid, edit: impl FnOnce(&mut Entry)) {
        let entry = self.entry(pid);
        let old = entry.keys();
        edit(entry);
        let new = entry.keys();
        if new.child != old.child {
            self.children.remove(&old.child);
            self.children.insert(new.child);
        }
        if (new.member, new.session) != (old.member, old.session) {
            self.leave_group(old);
            self.join_group(new);
        }
    }

    fn join_group(&mut self, Keys { member, session, .. }: Keys) {
        self.members.insert(member);
        *self.sessions.entry(session).or_default() += 1;
    }

    fn leave_group(&mut self, Keys { member, session, .. }: Keys) {
        self.members.remove(&member);
        let count = self.sessions.get_mut(&session).expect("every process is in a session");
        *count -= 1;
        if *count == 0 {
            self.sessions.remove(&session);
        }
    }

    /// A child of `class`, from process group `group` if one is given.
    pub fn child_of(&self, class: WaitClass, group: Option<Pid>) -> Option<Pid> {
        let (first, last) = group.map_or((0, Pid::MAX), |group| (group, group));
        self.children.range((class, first, 0)..=(class, last, Pid::MAX)).next().map(|key| key.2)
    }

    fn any_child(&self, parent: Pid) -> Option<Pid> {
        let first = (WaitClass { parent, is_clone: false, option: 0 }, 0, 0);
        self.children.range(first..).next().filter(|key| key.0.parent == parent).map(|key| key.2)
    }

    /// Sends a signal to a process or one of its threads.
    pub fn send(&mut self, process: &Process, info: SigInfo, thread: Option<Pid>) -> Result<()> {
        let mut group = process.thread_group.lock();
        let continued = group.send(info, thread)?;
        let is_dying = group.exit_status.is_some() && !group.members.is_empty();
        drop(group);
        if continued {
            self.report_change(process);
        } else if is_dying {
            // A parent that has killed its stopped child must not be told of the stop any more.
            self.change(process.pid, |entry| entry.report = None);
        }
        Ok(())
    }

    /// Tells the parent of `child` that it has stopped or continued. Of a stop and a continuation
    /// that race to be told, the later one is.
    pub fn report_change(&mut self, child: &Process) {
        let Some(status) = child.thread_group.lock().report.take() else { return };
        self.change(child.pid, |entry| entry.report = Some(status));
        let Some(parent) = self.parent_of(child.pid) else { return };
        if parent.thread_group.lock().actions[Signal::CHLD].wants_child_stops() {
            self.signal_parent(&parent, child, Signal::CHLD, status);
        }
        parent.changed.wake_all();
    }

    /// The parent of process `pid`. Only init has none.
    fn parent_of(&self, pid: Pid) -> Option<Arc<Process>> {
        self.find(self.processes[&pid].family.parent).cloned()
    }

    /// Makes `pid` a zombie, and gives its children to init.
    pub fn report_end(&mut self, pid: Pid, status: Status) {
        while pid != INIT
            && let Some(orphan) = self.any_child(pid)
        {
            self.change(orphan, |entry| {
                (entry.family.parent, entry.exit_signal) = (INIT, Some(Signal::CHLD));
            });
            let Entry { ended, parent_death_signal, .. } = *self.entry(orphan);
            if let Some(status) = ended {
                self.announce_end(orphan, status);
            } else if let Some(signal) = parent_death_signal {
                self.signal_orphan(pid, orphan, signal);
            }
        }
        self.change(pid, |entry| (entry.ended, entry.report) = (Some(status), Some(status)));
        self.announce_end(pid, status);
    }

    fn signal_orphan(&mut self, parent: Pid, orphan: Pid, signal: Signal) {
        let sender = [parent, self.entry(parent).process.credentials.lock().user.real];
        let orphan = self.entry(orphan).process.clone();
        // Only a real-time signal can be refused.
        let _ = self.send(&orphan, SigInfo::sent_by(sender, signal, SI_USER as i32), None);
    }

    fn announce_end(&mut self, pid: Pid, status: Status) {
        let Some(parent) = self.parent_of(pid) else { return };
        let entry = self.entry(pid);
        let (child, exit_signal) = (entry.process.clone(), entry.exit_signal);
        let action = parent.thread_group.lock().actions[Signal::CHLD];
        let is_ordinary = exit_signal == Some(Signal::CHLD);
        // A parent that ignores `SIGCHLD` is not sent one, even while it blocks it.
        if let Some(signal) = exit_signal.filter(|_| !(is_ordinary && action.is_ignored())) {
            self.signal_parent(&parent, &child, signal, status);
        }
        parent.changed.wake_all();
        if is_ordinary && action.declines_zombies() {
            self.remove(pid);
        }
    }

    fn signal_parent(&mut self, parent: &Process, child: &Process, signal: Signal, status: Status) {
        // A parent whose queue is full still finds the status by waiting.
        let _ = self.send(parent, child.status_signal(signal, status), None);
    }
}

/// Sends a terminal's signal to every process of process group `group`.
pub fn signal_group(group: Pid, signal: Signal) {
    let (mut table, mut last) = (TABLE.lock(), 0);
    while let Some(process) = table.next_member(group, &mut last) {
        // Only a real-time signal can be refused.
        let _ = table.send(&process, SigInfo::from_kernel(signal), None);
    }
}

/// The parent, process group and session of a process that is running.
pub fn family(pid: Pid) -> Family {
    TABLE.lock().entry(pid).family
}
