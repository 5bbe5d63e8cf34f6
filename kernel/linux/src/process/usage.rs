//! What processes have used: CPU time, faults, switches and their peak of memory.

use core::ops::AddAssign;

use pagoda_core::accounting::ThreadUsage;

use super::Process;

/// What a process has used, or several together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The sum over all the threads that they have had.
    pub threads: ThreadUsage,
    /// The most pages that any one of their address spaces had resident.
    pub peak_resident: usize,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.threads += other.threads;
        self.peak_resident = self.peak_resident.max(other.peak_resident);
    }
}

impl Process {
    /// What all the process's threads have used, including those that have ended. The caller may
    /// hold the process table's lock.
    pub fn thread_usage(&self) -> ThreadUsage {
        let group = self.thread_group.lock();
        let mut usage = group.past_usage.threads;
        group.members.values().for_each(|member| usage += member.thread.usage());
        usage
    }

    /// The most pages that it has had resident, in this program or an earlier one.
    pub fn peak_resident(&self) -> usize {
        let present = self.image().map_or(0, |image| image.space.peaks().resident);
        present.max(self.thread_group.lock().past_usage.peak_resident)
    }

    /// All that the process has used. This looks at the address space, so the caller may hold the
    /// process table's lock only if the process has ended.
    pub fn usage(&self) -> Usage {
        Usage { threads: self.thread_usage(), peak_resident: self.peak_resident() }
    }
}
