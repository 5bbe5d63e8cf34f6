//! Regions. Any CPU may act as a translator, and any process may use any token.

use std::sync::Arc;

use pagoda_abi::settings::choice;
use pagoda_base::Platform;
use pagoda_hal::{Format, PAGE_SIZE, PageFlags, Pte, Rights};
use pagoda_vm::mechanisms::Region;
use pagoda_vm::{Error, OnFork};

use super::tokens::{Grant, Held, first_tokens};
use super::{Driver, address, addresses};
use crate::machine::Model;
use crate::ports::Processor;
use crate::reference::{Backing, Page, Pages, Slot};

struct Mapped<P: Processor> {
    region: Arc<Region<Model<P>>>,
    process: usize,
    pages: Pages,
    token: usize,
}

pub(super) struct Handles<P: Processor> {
    pub tokens: Vec<Held<P>>,
    pub grants: Vec<Grant>,
    regions: Vec<Mapped<P>>,
}

impl<P: Processor> Handles<P> {
    pub fn new() -> Self {
        Self { tokens: first_tokens(), grants: Vec::new(), regions: Vec::new() }
    }

    pub fn latest_start(&self) -> Option<usize> {
        self.regions.last().map(|mapped| mapped.pages.start)
    }
}

pub(super) fn from_latest<T>(all: &[T], n: usize) -> Option<usize> {
    (0..all.len()).rev().cycle().nth(n)
}

impl<P: Processor> Driver<P> {
    pub(super) fn create_region(&mut self, token: usize, pages: usize) {
        let (process, space) = self.current();
        let token = token % self.handles.dvmt.tokens.len();
        let refusal = Model::<P>::settings().is(choice::Dvmt::Off).then_some(Error::Denied);
        let handle = self.token(token).handle.clone();
        let result = self.call(|| Region::create(&space, handle, (), pages * PAGE_SIZE));
        let Some((region, start)) = self.expect(refusal, result) else { return };
        let pages = start.page_number()..start.page_number() + pages;
        let backing =
            Backing::Translated { region: self.handles.dvmt.regions.len(), inserted: None };
        let first = Page { on_fork: OnFork::Omit, ..Page::new(backing, self.token(token).rights) };
        self.mapped(process, &pages, &first);
        self.handles.dvmt.regions.push(Mapped { region, process, pages, token });
    }

    /// Runs `action` on the translation of a page, if the page still belongs to the region.
    fn with_translation(
        &self,
        region: usize,
        page: usize,
        action: impl FnOnce(&mut Option<(Slot, Rights)>),
    ) -> Option<()> {
        let mut checker = self.checker();
        let process =
            checker.reference.processes.get_mut(&self.handles.dvmt.regions[region].process)?;
        match &mut process.pages.get_mut(&page)?.backing {
            Backing::Translated { region: owner, inserted } if *owner == region => action(inserted),
            _ => return None,
        }
        Some(())
    }

    /// After a narrowing: no translation may have a right that its region's token lacks.
    pub(super) fn forget_excess_rights(&self) {
        for (region, mapped) in self.handles.dvmt.regions.iter().enumerate() {
            let allowed = self.token(mapped.token).rights;
            for page in mapped.pages.clone() {
                self.with_translation(region, page, |inserted| {
                    inserted.take_if(|(_, rights)| !allowed.contains(*rights));
                });
            }
        }
    }

    pub(super) fn insert(
        &mut self,
        region: usize,
        page: usize,
        grant: usize,
        frame: usize,
        rights: Rights,
    ) {
        let region = from_latest(&self.handles.dvmt.regions, region);
        let Some((region, name)) = region.zip(self.name(grant, frame)) else { return };
        let page = self.handles.dvmt.regions[region].pages.start + page;
        self.in_flux = page..page + 1;
        let mapped = &self.handles.dvmt.regions[region];
        let slot = self.resolve(mapped.token, name);
        let permitted = slot.is_some()
            && !rights.is_empty()
            && self.token(mapped.token).rights.contains(rights);
        let refusal = match self.with_translation(region, page, |_| ()) {
            None => Some(Error::Unmapped),
            Some(()) => (!permitted).then_some(Error::Denied),
        };
        let result = self.call(|| mapped.region.insert(address(page), name, rights, None));
        if self.expect_io(refusal, result).is_some() {
            self.with_translation(region, page, |inserted| *inserted = slot.zip(Some(rights)));
        }
    }

    /// The reference does not change, so the checker sees any page that a hint makes reachable.
    pub(super) fn insert_hint(&mut self, page: usize, level: usize, grant: usize, frame: usize) {
        let region = from_latest(&self.handles.dvmt.regions, 0);
        let Some((region, name)) = region.zip(self.name(grant, frame)) else { return };
        let mapped = &self.handles.dvmt.regions[region];
        let page = mapped.pages.start + page;
        let is_valid = self.with_translation(region, page, |_| ()).is_some()
            && self.resolve(mapped.token, name).is_some();
        let accepted =
            self.call(|| mapped.region.insert_hint(address(page), level, name, None)).is_ok();
        let found = self.call(|| mapped.region.look_up_hint(address(page)));
        let is_found = found.is_some_and(|it| it.0 < level || it == (level, name));
        let is_stale = found.is_some_and(|it| self.resolve(mapped.token, it.1).is_none());
        if accepted != is_valid || accepted && !is_found || is_stale {
            self.fail(format_args!(
                "finds {found:?} after a hint of {name:?}, accepted: {accepted}"
            ));
        }
    }

    pub(super) fn disguise(&mut self, page: usize) {
        let Pte::Page { frame, .. } = self.current().1.entry(address(page)) else { return };
        let (rights, flags) = (Rights::READ, PageFlags::ACCESSED);
        let (entry, bytes) =
            (P::Format::encode_pte(Pte::Page { frame, rights, flags }), P::Format::WORD_BYTES);
        for offset in (size_of::<u64>()..PAGE_SIZE).step_by(bytes) {
            Model::<P>::board().ram.write((frame.address().0 + offset) as u64, bytes, entry);
        }
    }

    pub(super) fn flush(&mut self, region: usize, pages: Pages) {
        let Some(region) = from_latest(&self.handles.dvmt.regions, region) else { return };
        let mapped = &self.handles.dvmt.regions[region];
        let pages = mapped.pages.start + pages.start..mapped.pages.start + pages.end;
        self.call(|| mapped.region.flush(addresses(&pages), None));
        for page in pages {
            self.with_translation(region, page, |inserted| *inserted = None);
        }
    }
}
