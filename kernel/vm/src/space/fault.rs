//! Page faults.
//!
//! A fault makes the page table agree with the mapping, for one page. It shares the address space's
//! lock, so the mapping cannot change, and holds the lock of one leaf table, so two faults on one
//! page take turns and the second finds the work done. What it does depends on the entry:
//!
//! | the entry | the fault |
//! |---|---|
//! | allows the access already | drops this CPU's outdated TLB entry |
//! | is empty, in anonymous memory | maps the zero page for a read, and a zeroed frame for a write |
//! | is empty, in a file or shared memory | maps the object's page, or a copy for a private write |
//! | is read-only, in a writable mapping | copies the page, unless nobody else has it |
//! | names a swap slot, or its object's page is not in memory | drops both locks, and reads the page back |

use alloc::sync::Arc;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::Event;
use pagoda_hal::{LEAF_SPAN, PAGE_SIZE, PageFault, PageFlags, Pte, Rights, VirtAddr, VirtRange};

use super::{Intent, Layout, with_implied_read};
use crate::frames::Unfilled;
use crate::mechanisms::{self, Pager, WatchedFault};
use crate::object::PageToMap;
use crate::table::{LockedLeaf, Page, leaf_span};
use crate::tlb::Invalidation;
use crate::{Backing, Error, Frame, Machine, Mapping, Object, Result, Space, shortage};

/// Why a fault was not served.
pub enum FaultError<M: Machine> {
    /// Nothing is mapped at the address.
    Unmapped,
    /// The mapping does not allow the access.
    Denied,
    /// The page is past the end of its file or the file's quota, or it cannot be read.
    Bus,
    /// There is no frame for the page, or for a table above it.
    OutOfMemory,
    /// Only the mapping's pager knows what belongs there. Ask it, and then try the access again.
    Miss(Pager<M>),
    /// A program has asked to hear of this fault. Tell it, wait for it, and then try the access again.
    Watched(WatchedFault),
}

impl<M: Machine> core::fmt::Debug for FaultError<M> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(match self {
            Self::Unmapped => "Unmapped",
            Self::Denied => "Denied",
            Self::Bus => "Bus",
            Self::OutOfMemory => "OutOfMemory",
            Self::Miss(_) => "Miss",
            Self::Watched(_) => "Watched",
        })
    }
}

/// How far a fault got with its locks held.
pub(crate) enum Progress<M: Machine> {
    Served,
    Refused(FaultError<M>),
    /// The leaf table cannot be written to until an edit has readied it.
    NeedsEdit,
    /// The entry names a swap slot.
    NeedsSwapIn,
    /// This page of an object is in swap.
    NeedsObjectPage(Arc<Object<M>>, u64),
}

impl<M: Machine> Space<M> {
    /// Serves a page fault. On success the access is worth trying again. The caller holds no lock,
    /// since a read from swap sleeps.
    pub fn fault(&self, fault: PageFault) -> Result<(), FaultError<M>> {
        self.count(Counter::Faults, 1);
        self.trace(|| Event::Fault {
            address: fault.address.0,
            write: fault.access == Rights::WRITE,
        });
        let page = fault.address.align_down(PAGE_SIZE);
        match self.try_fault(page, fault.access) {
            Ok(Progress::Served) => Ok(()),
            first => self.finish_fault(page, fault.access, first),
        }
    }

    /// Does what the `first` attempt at a fault needs done with no lock held, and tries again, until
    /// there is a verdict.
    #[inline(never)]
    fn finish_fault(
        &self,
        page: VirtAddr,
        access: Rights,
        first: Result<Progress<M>>,
    ) -> Result<(), FaultError<M>> {
        let mut first = Some(first);
        let verdict = shortage::retry::<M, _>(|| {
            loop {
                match first.take().unwrap_or_else(|| self.try_fault(page, access))? {
                    Progress::Served => return Ok(Ok(())),
                    Progress::Refused(error) => return Ok(Err(error)),
                    Progress::NeedsEdit => self.ready_table_for_writing(page)?,
                    Progress::NeedsSwapIn => {
                        let read = self.swap_in(page, access == Rights::WRITE)?;
                        // The swap cache's pages come read-only, so a write may have more to do.
                        if read.is_err() || allows(self.entry(page), access) {
                            return Ok(read.map_err(|_| FaultError::Bus));
                        }
                    }
                    Progress::NeedsObjectPage(object, index) => {
                        match object.swap_in(index, |counter, events| self.count(counter, events)) {
                            Ok(has_read) => self.count(Counter::MajorFaults, has_read.into()),
                            Err(Error::Io) => return Ok(Err(FaultError::Bus)),
                            Err(error) => return Err(error),
                        }
                    }
                }
            }
        });
        verdict.unwrap_or_else(|error| {
            Err(if error == Error::Denied { FaultError::Bus } else { FaultError::OutOfMemory })
        })
    }

    /// Takes the fault now, if the access would cause one.
    pub fn populate(&self, access: PageFault) -> Result<(), FaultError<M>> {
        if allows(self.entry(access.address), access.access) { Ok(()) } else { self.fault(access) }
    }

    #[inline(never)]
    fn try_fault(&self, page: VirtAddr, access: Rights) -> Result<Progress<M>> {
        let layout = self.layout.read_at(page);
        let Some((range, mapping)) = layout.mappings.get(page) else {
            return Ok(Progress::Refused(FaultError::Unmapped));
        };
        if !with_implied_read(mapping.rights).contains(access) {
            return Ok(Progress::Refused(FaultError::Denied));
        }
        let (range, write) = (range.intersection(leaf_span(page)), access == Rights::WRITE);
        let fault = Fault { space: self, layout: &layout, mapping, range, page, write };
        mechanisms::before_fault(&fault);
        if range.len() == LEAF_SPAN && mechanisms::serve_whole_table(&fault)? {
            return Ok(Progress::Served);
        }

        let leaf = layout.tree.leaf_or_create(page)?;
        let mut table = leaf.table.lock();
        if !mechanisms::admit_fault(&fault, &leaf, &table) {
            return Ok(Progress::NeedsEdit);
        }
        if let Some(watched) = mechanisms::intercept_fault(&fault, &table) {
            return Ok(Progress::Refused(FaultError::Watched(watched)));
        }
        let progress = fault.serve(&mut table, access);
        if mapping.locked {
            table.set_locked(range, true);
        }
        drop(table);
        mechanisms::after_fault(&fault, &leaf);
        progress
    }

    /// An edit that changes nothing itself: its gates do the work.
    #[cold]
    fn ready_table_for_writing(&self, page: VirtAddr) -> Result<()> {
        let span = leaf_span(page);
        self.lock(span).edit(span, Intent::WriteTables)?.commit(|_| {});
        Ok(())
    }
}

fn allows(pte: Pte, access: Rights) -> bool {
    matches!(pte, Pte::Page { rights, .. } if rights.contains(access))
}

/// What a fault has put a new entry in the place of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filled {
    EmptyEntry,
    /// A read-only page, which it has copied.
    CopyOnWrite,
}

/// A faulting access that its mapping allows.
pub(crate) struct Fault<'a, M: Machine> {
    pub space: &'a Space<M>,
    pub layout: &'a Layout<M>,
    pub mapping: &'a Mapping<M>,
    /// The part of the mapping that lies under the page's leaf table.
    pub range: VirtRange,
    pub page: VirtAddr,
    pub write: bool,
}

impl<M: Machine> Fault<'_, M> {
    #[inline(always)]
    fn serve(&self, table: &mut LockedLeaf<M>, access: Rights) -> Result<Progress<M>> {
        match (table.get(self.page), &self.mapping.backing) {
            (pte, _) if allows(pte, access) => {
                // Where hardware sets no accessed bit, this is the fault that asks for it (L9).
                let was_accessed = table.mark_accessed(self.page);
                let counter =
                    if was_accessed { Counter::SpuriousFaults } else { Counter::AccessFaults };
                self.space.count(counter, 1);
                M::vm().tlbs.refresh(&self.space.context, self.page);
            }
            (_, Backing::Pager(pager)) => {
                if !mechanisms::serve_paged_fault(pager, self, table) {
                    return Ok(Progress::Refused(FaultError::Miss(pager.clone())));
                }
            }
            (Pte::Page { .. }, _) => self.write_to_protected(table)?,
            (Pte::Swapped(_), _) => return Ok(Progress::NeedsSwapIn),
            (Pte::Empty, _) => {
                match self.mapping.object_page(self.page) {
                    None => self.fill_anonymous(table)?,
                    Some((object, index)) => match self.fill_from(table, object, index)? {
                        Progress::Served => self.space.count(Counter::FileFaults, 1),
                        unserved => return Ok(unserved),
                    },
                }
                mechanisms::after_fill(self, table, Filled::EmptyEntry);
            }
        }
        Ok(Progress::Served)
    }

    /// The rights that the mapping gives an entry.
    pub fn rights(&self) -> Rights {
        with_implied_read(self.mapping.rights)
    }

    #[inline]
    fn fill_anonymous(&self, table: &mut LockedLeaf<M>) -> Result<()> {
        let contents = if self.write {
            self.space.count(Counter::AnonymousFaults, 1);
            Page::new(self.first_touch_frame(table)?.zero(), self.rights())
        } else {
            Page::new(M::vm().zero_page.clone(), self.rights() - Rights::WRITE)
        };
        table.fill(self.page, contents);
        Ok(())
    }

    /// Allocates the frame for the first write to an anonymous page.
    #[inline]
    fn first_touch_frame(&self, table: &LockedLeaf<M>) -> Result<Unfilled<M>> {
        mechanisms::choose_frame(self, table).map_or_else(Frame::allocate, Ok)
    }

    /// Fills the empty entry from page `index` of an object. A read also fills the empty entries
    /// around it whose pages are in memory.
    pub fn fill_from(
        &self,
        table: &mut LockedLeaf<M>,
        object: &Arc<Object<M>>,
        index: u64,
    ) -> Result<Progress<M>> {
        let index_of = |address: VirtAddr| index - ((self.page - address) / PAGE_SIZE) as u64;
        table.open_window(object, index_of(self.range.start), self.range)?;
        let frame = match object.page_to_map(index)? {
            PageToMap::Resident(frame) => frame,
            PageToMap::Swapped => return Ok(Progress::NeedsObjectPage(object.clone(), index)),
            PageToMap::None => return Ok(Progress::Refused(FaultError::Bus)),
        };
        if self.write && !self.mapping.is_shared() {
            let copy = Page::new(Frame::allocate()?.copy(&frame), self.rights());
            self.space.count(Counter::CowCopies, 1);
            table.fill(self.page, copy);
            return Ok(Progress::Served);
        }
        let (rights, flags) = self.file_entry_bits(table);
        let entry_for = |frame| {
            let mut contents = Page::new(frame, rights);
            contents.flags |= flags;
            contents
        };
        if self.write {
            object.prepare_store(index)?;
            object.note_store();
        }
        table.fill(self.page, entry_for(frame));
        if !self.write {
            let bytes = M::settings().get(Setting::FaultAround) as usize * PAGE_SIZE;
            let around = VirtRange::around(self.page, bytes).intersection(self.range);
            let has_swap = M::vm().swap.is_completed();
            object.visit_pages(index_of(around.start), around.page_count(), |offset, frame| {
                let page = around.start + offset * PAGE_SIZE;
                if table.get(page) == Pte::Empty {
                    if has_swap {
                        frame.note_used();
                    }
                    table.fill(page, entry_for(frame.clone()));
                }
            });
        }
        Ok(Progress::Served)
    }

    /// The rights and the flags of an entry that maps one of the object's own pages.
    fn file_entry_bits(&self, table: &LockedLeaf<M>) -> (Rights, PageFlags) {
        // A page of a file that keeps a modification time becomes writable only by a write fault,
        // as a private page does, so that the time can be noted.
        let shared = self.mapping.is_shared() && self.mapping.timed_object().is_none();
        let writable = self.write || shared && mechanisms::may_fill_writable(self, table);
        let rights = if writable { self.rights() } else { self.rights() - Rights::WRITE };
        let mut flags = mechanisms::file_entry_flags(self.mapping);
        flags.set(PageFlags::SHARED, shared);
        (rights, flags)
    }

    /// Serves a write to a read-only entry in a writable mapping: copy-on-write.
    fn write_to_protected(&self, table: &mut LockedLeaf<M>) -> Result<()> {
        debug_assert!(self.write, "an entry lacks a right that its mapping has");
        let copy = table.with_frame(self.page, |old| {
            if let Some(object) = self.mapping.timed_object() {
                let (_, index) = self.mapping.object_page(self.page).expect("it has an object");
                object.prepare_store(index)?;
                object.note_store();
                self.space.count(Counter::FileFaults, 1);
                Ok(None)
            } else if self.mapping.is_shared() || old.claim_for_writing() {
                self.space.count(Counter::CowReuses, 1);
                Ok(None)
            } else if old.is_zero_page() {
                self.space.count(Counter::AnonymousFaults, 1);
                self.first_touch_frame(table).map(|new| Some(new.zero()))
            } else {
                self.space.count(Counter::CowCopies, 1);
                Frame::allocate().map(|new| Some(new.copy(old)))
            }
        });
        let Some(copy) = copy.transpose()?.flatten() else {
            table.allow_write(self.page);
            return Ok(());
        };
        // No CPU may still read the old frame once another can write the new one (L0).
        let mut invalidation = Invalidation::new(&self.space.context, Counter::IpiCow);
        table.remove(self.page, &mut invalidation);
        invalidation.finish();
        table.fill(self.page, Page::new(copy, self.rights()));
        mechanisms::after_fill(self, table, Filled::CopyOnWrite);
        Ok(())
    }
}
