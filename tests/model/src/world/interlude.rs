//! What other CPUs do in the middle of a call.
//!
//! They take no faults, so any access that succeeds comes before the call takes effect, and the
//! reference still describes it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use pagoda_hal::{Mmu, Rights};
use pagoda_vm::{Machine, Object, Space};

use super::Driver;
use crate::checker::Checker;
use crate::hardware::{Access, PAGE, Privilege};
use crate::machine::Model;
use crate::ports::Processor;
use crate::reference::{Page, Pages, Slot};

struct Interlude<P: Processor> {
    checker: Rc<RefCell<Checker<P>>>,
    caller: usize,
    process: Option<(usize, Arc<Space<Model<P>>>)>,
    in_flux: Pages,
    /// File pages that the call may copy, either before a store or after it.
    copying: Vec<Slot>,
    /// The files, if the call is one that others may write them during.
    files: Vec<Arc<Object<Model<P>>>>,
    /// True if file 0 has a source. A write to it may then fetch its page, as the call may be doing.
    has_source: bool,
}

impl<P: Processor> Driver<P> {
    /// Runs kernel code on the stepping CPU, while the others go about their business.
    pub(super) fn call<T>(&self, code: impl FnOnce() -> T) -> T {
        let process = self.checker().running.get(&self.cpu).copied();
        let slots = |id| {
            let mut checker = self.checker();
            let pages = checker.process(id).pages.range(self.in_flux.clone());
            pages.filter_map(|(_, page)| page.file_slot()).collect()
        };
        let interlude = Interlude {
            copying: process.map(slots).unwrap_or_default(),
            files: if self.files_are_open { self.handles.files.clone() } else { Vec::new() },
            has_source: self.config.has_source,
            checker: self.checker.clone(),
            caller: self.cpu,
            process: process.map(|id| (id, self.handles.spaces[&id].clone())),
            in_flux: self.in_flux.clone(),
        };
        Model::<P>::board().interlude.replace(Some(Rc::new(move || interlude.play())));
        let result = Model::<P>::on(self.cpu, code);
        Model::<P>::board().interlude.take();
        result
    }
}

impl<P: Processor> Interlude<P> {
    fn play(&self) {
        let board = Model::<P>::board();
        let mut dice = board.dice.borrow_mut().fork();
        // An interlude has none of its own.
        let Ok(mut checker) = self.checker.try_borrow_mut() else { return };
        let busy = checker.running.keys().copied();
        let others: Vec<_> = busy.chain([board.cpu_count() - 1]).collect();
        let cpu = others[dice.usize(..others.len())];
        if cpu == self.caller || cpu == Model::<P>::cpu() || board.verdict().is_err() {
            return;
        }
        match (checker.running.get(&cpu).copied(), dice.u8(..32)) {
            (_, 0) => {
                let Some((id, space)) = &self.process else { return };
                Model::<P>::on(cpu, || space.activate());
                checker.switched(cpu, Some(*id));
            }
            // As `write` would, which sets no accessed bit.
            (_, 24..) if !self.files.is_empty() => {
                // A fetch that runs short of memory ends every epoch, and locks the tables that huge
                // faults have filled. The caller is further up this very stack, and cannot let go.
                let might_wait_for_caller = board.is_in_tlb_code.get() || checker.may_fill_early;
                let objects = &mut checker.reference.objects;
                let file = dice.usize(..self.files.len());
                let Some(index) = dice.choice(0..objects.files[file].len()) else { return };
                let (object, at) = (&self.files[file], index as u64);
                let page = Model::<P>::on(cpu, || match self.has_source && file == 0 {
                    true if might_wait_for_caller => None,
                    true => object.page_or_zeroed(at).ok(),
                    false => object.resident_page(at),
                });
                if let Some(frame) = page {
                    objects.files[file][index] = objects.fresh_value();
                    frame.write(0, &objects.files[file][index].to_le_bytes());
                }
            }
            (None, _) => {}
            // As it would while it waits for a lock.
            (Some(_), 1) => Model::<P>::on(cpu, || Model::<P>::vm().sweep()),
            (Some(_), 2..12) => {
                board.enter(cpu, Privilege::User);
                checker.check_structure(cpu);
                board.prefetch(cpu);
            }
            (Some(id), _) => {
                board.enter(cpu, Privilege::User);
                let mut entries = checker.check_structure(cpu);
                entries.retain(|entry| entry.is_page());
                let Some(entry) = dice.choice(entries) else { return };
                let parts = entry.small_pages().collect::<Vec<_>>();
                let entry = parts[dice.usize(..parts.len())];
                let number = (entry.va / PAGE) as usize;
                let pages = &checker.process(id).pages;
                let is_steady = |page: &&Page| {
                    let is_copied =
                        page.file_slot().is_some_and(|slot| self.copying.contains(&slot));
                    !is_copied && !self.in_flux.contains(&number)
                };
                let access = match pages.get(&number).filter(is_steady) {
                    Some(page) if page.allows(Rights::WRITE) && entry.write => Access::Write,
                    Some(page) if page.allows(Rights::READ) => Access::Read,
                    _ => return,
                };
                // A fault would wait for the call, so the access just does not happen.
                checker.access(cpu, entry.va, access, Privilege::User).ok();
            }
        }
    }
}
