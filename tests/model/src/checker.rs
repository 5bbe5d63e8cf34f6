//! Compares what each CPU can reach with what the reference says that it may.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use pagoda_hal::{CpuSet, Rights};

use crate::hardware::{Access, Entry, Fault, PAGE, Privilege};
use crate::machine::Model;
use crate::ports::Processor;
use crate::reference::{Backing, Objects, Page, Process, Reference};

pub struct Checker<P> {
    pub reference: Reference,
    /// The process on each CPU that is not idle.
    pub running: BTreeMap<usize, usize>,
    /// Set if a written page may get a copy of its own before any write asks for one, as it does when
    /// it comes back from swap. The reference cannot know of that, so the right to write is not
    /// questioned then. The values that are read still are.
    pub may_copy_early: bool,
    /// Set once a fault has mapped a huge page, whose parts have frames of their own before they are
    /// written.
    pub may_fill_early: bool,
    processor: PhantomData<P>,
}

pub fn right_for(access: Access) -> Rights {
    match access {
        Access::Read => Rights::READ,
        Access::Write => Rights::WRITE,
        Access::Execute => Rights::EXECUTE,
    }
}

/// All that page `number` may be to `cpu`: what is mapped there, then what lingers.
fn candidates(process: &mut Process, cpu: usize, number: usize) -> impl Iterator<Item = &mut Page> {
    let ghosts = process.ghosts.iter_mut();
    let ghosts = ghosts.filter(move |ghost| ghost.number == number && ghost.cpus.contains(cpu));
    process.pages.get_mut(&number).into_iter().chain(ghosts.map(|ghost| &mut ghost.page))
}

impl<P: Processor> Checker<P> {
    pub fn new() -> Self {
        Self {
            reference: Reference::default(),
            running: BTreeMap::new(),
            may_copy_early: false,
            may_fill_early: false,
            processor: PhantomData,
        }
    }

    pub fn process(&mut self, id: usize) -> &mut Process {
        self.reference.processes.get_mut(&id).expect("a live process")
    }

    pub fn cpus_of(&self, process: usize) -> CpuSet {
        self.running.iter().filter(|&(_, &id)| id == process).map(|(&cpu, _)| cpu).collect()
    }

    pub fn switched(&mut self, cpu: usize, to: Option<usize>) {
        match to {
            Some(process) => self.running.insert(cpu, process),
            None => self.running.remove(&cpu),
        };
        self.reference.catch_up(cpu);
    }

    /// What must hold even in the middle of a call: nothing freed, and no conflict.
    pub fn check_structure(&mut self, cpu: usize) -> Vec<Entry> {
        let mut entries = Model::<P>::board().reachable(cpu);
        entries.sort_unstable_by_key(|entry| (entry.span_bits, entry.va));
        for [one, other] in entries.array_windows() {
            let same_addresses = (one.span_bits, one.va) == (other.span_bits, other.va);
            if same_addresses && one.conflicts_with(other) && !self.may_be_ambiguous(cpu, one) {
                let what = format_args!("can hold conflicting entries for {:#x}", one.va);
                Model::<P>::board().fail(cpu, what);
            }
        }
        for block in entries.iter().filter(|entry| entry.block) {
            if entries.iter().any(|it| it.span_bits < block.span_bits && block.covers(it.va)) {
                let what = format_args!("can hold entries of two sizes for {:#x}", block.va);
                Model::<P>::board().fail(cpu, what);
            }
        }
        entries
    }

    /// A process that opted in to lazy discards accepts either page, if the hardware does.
    fn may_be_ambiguous(&mut self, cpu: usize, entry: &Entry) -> bool {
        let Some(&id) = self.running.get(&cpu) else { return false };
        let pages = candidates(self.process(id), cpu, (entry.va / PAGE) as usize).count();
        !P::CONFLICTS_ABORT && entry.is_page() && !entry.block && pages > 1
    }

    /// What must hold between calls: each page that `cpu` can reach is one that it may.
    pub fn check(&mut self, cpu: usize) {
        let pages = self.check_structure(cpu).into_iter().filter(Entry::is_page);
        for entry in pages.flat_map(Entry::small_pages) {
            let mut rights = Rights::READ;
            rights.set(Rights::WRITE, entry.write);
            rights.set(Rights::EXECUTE, entry.execute);
            let (may_copy_early, may_fill_early) = (self.may_copy_early, self.may_fill_early);
            self.judge(cpu, entry.va, entry.target, rights, |page, _| {
                let may_have_own_frame = match page.written {
                    Some(_) => may_copy_early,
                    None => may_fill_early && page.backing == Backing::Anonymous,
                };
                if entry.write && page.is_protected() {
                    let what = format_args!("can write {:#x}, which is protected", entry.va);
                    Model::<P>::board().fail(cpu, what);
                }
                if entry.write && page.is_copy_on_write() && !may_have_own_frame {
                    let what = format_args!("can write {:#x} without copying it", entry.va);
                    Model::<P>::board().fail(cpu, what);
                }
            });
        }
    }

    /// Makes one access without the kernel's help, on the machine and on the reference.
    pub fn access(
        &mut self,
        cpu: usize,
        va: u64,
        access: Access,
        by: Privilege,
    ) -> Result<(), Fault> {
        let board = Model::<P>::board();
        let reached = board.access(cpu, va, access, by)?;
        self.judge(cpu, va, reached, right_for(access), |page, objects| {
            if access == Access::Write {
                if page.is_protected() {
                    board.fail(cpu, format_args!("writes {va:#x}, which is protected"));
                }
                let value = objects.fresh_value();
                objects.store(page, value);
                board.ram.write(reached, 8, value);
            }
        });
        Ok(())
    }

    /// Finds the page that entitles `cpu` to reach `frame` at `va`, and hands it to `then`.
    fn judge(
        &mut self,
        cpu: usize,
        va: u64,
        frame: u64,
        rights: Rights,
        then: impl FnOnce(&mut Page, &mut Objects),
    ) {
        let (board, number) = (Model::<P>::board(), (va / PAGE) as usize);
        let Reference { processes, objects } = &mut self.reference;
        let Some(process) = self.running.get(&cpu).and_then(|id| processes.get_mut(id)) else {
            return board.fail(cpu, format_args!("is idle, but can reach {va:#x}"));
        };
        let found = board.ram.read(frame, 8);
        let entitles = |page: &&mut Page| objects.read(page) == Some(found) && page.allows(rights);
        if let Some(page) = candidates(process, cpu, number).find(entitles) {
            return then(page, objects);
        }
        let complaint = match candidates(process, cpu, number).next().map(|page| objects.read(page))
        {
            None => format!("can reach {va:#x}, which is not mapped"),
            Some(None) => format!("can reach {va:#x}, whose page was taken away"),
            Some(Some(value)) if value == found => {
                format!("has a right too many at {va:#x}: {rights:?}")
            }
            Some(Some(value)) => format!("reads {found:#x} at {va:#x} in place of {value:#x}"),
        };
        board.fail(cpu, complaint);
    }
}
