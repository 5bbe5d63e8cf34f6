//! Starting, ending and scheduling processes.

use std::sync::Arc;

use pagoda_vm::{Machine, Space};

use super::{Driver, World, address};
use crate::hardware::{Access, Privilege};
use crate::machine::Model;
use crate::op::HEAP;
use crate::ports::Processor;
use crate::reference::Process;

const MAX_PROCESSES: usize = 6;

impl<P: Processor> Driver<P> {
    fn adopt(&mut self, space: Arc<Space<Model<P>>>, process: Process) {
        self.processes_started += 1;
        self.handles.spaces.insert(self.processes_started, space);
        self.checker().reference.processes.insert(self.processes_started, process);
    }

    pub(super) fn start_first_process(&mut self) {
        let space = Space::new().expect("too little RAM");
        space.set_break_base(address(HEAP));
        self.adopt(space, Process::default());
    }

    pub(super) fn nth_process(&self, n: usize) -> usize {
        *self.handles.spaces.keys().rev().cycle().nth(n).expect("a process")
    }

    /// The stepping CPU's process.
    pub(super) fn current(&mut self) -> (usize, Arc<Space<Model<P>>>) {
        if !self.checker().running.contains_key(&self.cpu) {
            self.switch(self.nth_process(0));
        }
        let id = self.checker().running[&self.cpu];
        (id, self.handles.spaces[&id].clone())
    }

    pub(super) fn switch(&mut self, process: usize) {
        self.call(|| self.handles.spaces[&process].activate());
        self.checker().switched(self.cpu, Some(process));
    }

    pub(super) fn crowd(&mut self) {
        let (process, space) = self.current();
        for cpu in 0..self.config.cpus {
            if self.checker().running.get(&cpu) != Some(&process) {
                Model::<P>::on(cpu, || space.activate());
                self.checker().switched(cpu, Some(process));
            }
            Model::<P>::board().enter(cpu, Privilege::User);
            Model::<P>::board().prefetch(cpu);
        }
    }

    pub(super) fn sleep(&mut self, cpu: usize) {
        Model::<P>::on(cpu, || {
            Model::<P>::vm().leave();
            Model::<P>::vm().tick();
        });
        self.checker().switched(cpu, None);
    }

    pub(super) fn tick(&mut self) {
        self.call(|| Model::<P>::vm().tick());
        self.checker().reference.catch_up(self.cpu);
    }

    pub(super) fn tick_all(&mut self) {
        let busy: Vec<_> = self.checker().running.keys().rev().copied().collect();
        for cpu in busy {
            self.cpu = cpu;
            self.tick();
        }
    }

    pub(super) fn fork(&mut self, stack: usize) {
        let (id, space) = self.current();
        if self.handles.spaces.len() < MAX_PROCESSES
            && let Some(child) = self.expect(None, self.call(|| space.fork(address(stack))))
        {
            let process = self.checker().process(id).fork();
            self.adopt(child, process);
        }
    }

    /// The last process stays, so that there is always one to run.
    pub(super) fn exit(&mut self) {
        let (id, _) = self.current();
        if self.handles.spaces.len() > 1 {
            self.end_process(id);
        }
    }

    /// The running count of a process's pages must agree with a walk of its tables. It also has
    /// the tables that are quarantined, so it can be compared only while there are none.
    fn check_resident_set(&self, id: usize) {
        let space = &self.handles.spaces[&id];
        let usage = self.call(|| space.usage());
        let (counted, found) =
            (space.resident_pages(), usage.resident_anonymous + usage.resident_file);
        if counted != found && self.gauges().held.quarantined == 0 {
            self.fail(format_args!("counts {counted} resident pages, and its tables map {found}"));
        }
    }

    /// First reads back all that it wrote, since the checker sees only what is mapped.
    pub(super) fn end_process(&mut self, id: usize) {
        self.switch(id);
        let pages = self.checker().process(id).pages.clone();
        let written = pages.into_iter().filter_map(|(number, page)| page.written.map(|_| number));
        for page in written.collect::<Vec<_>>() {
            self.touch(page, Access::Read, Privilege::User);
        }
        let cpus = self.checker().cpus_of(id);
        cpus.iter().for_each(|cpu| self.sleep(cpu));
        self.check_resident_set(id);
        let space = self.handles.spaces.remove(&id);
        self.checker().reference.processes.remove(&id);
        self.call(|| drop(space));
    }
}
