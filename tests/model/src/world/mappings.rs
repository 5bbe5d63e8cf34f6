//! The calls that change mappings, and what each promises about stale entries.

use pagoda_abi::settings::choice::Shootdown;
use pagoda_base::Platform;
use pagoda_hal::{CpuSet, PAGE_SIZE, Rights};
use pagoda_vm::mechanisms::{HugeAdvice, Policy};
use pagoda_vm::{Error, Mapping, OnFork, Placement, Relocation};

use super::{Driver, World, address, addresses};
use crate::machine::Model;
use crate::op::{HEAP, Move, Place, Source};
use crate::ports::Processor;
use crate::reference::{Backing, Page, Pages, Slot};

impl<P: Processor> Driver<P> {
    pub(super) fn any_page(&self, id: usize, range: &Pages, test: impl Fn(&Page) -> bool) -> bool {
        self.checker().process(id).pages.range(range.clone()).any(|(_, page)| test(page))
    }

    /// The CPUs that may stay stale after a call that the process lets be `lazy`.
    fn stragglers(&self, id: usize, lazy: bool) -> Option<CpuSet> {
        let mut cpus = self.checker().cpus_of(id);
        cpus.remove(self.cpu);
        (lazy && Model::<P>::settings().is(Shootdown::Lazy)).then_some(cpus)
    }

    /// Records a mapping, which must be on free addresses.
    pub(super) fn mapped(&mut self, id: usize, range: &Pages, first: &Page) {
        if self.any_page(id, range, |_| true) {
            self.fail(format_args!("mapped pages {range:x?} over others"));
        }
        self.checker().process(id).map(range, first);
    }

    fn unmapped(&mut self, id: usize, range: &Pages, lazy: bool) {
        let stragglers = self.stragglers(id, lazy);
        self.checker().process(id).haunt(range, stragglers);
        self.checker().process(id).take(range);
    }

    pub(super) fn map(&mut self, place: Place, pages: usize, source: Source, rights: Rights) {
        let (id, space) = self.current();
        let (mapping, backing) = match source {
            Source::Anonymous => (Mapping::anonymous(rights), Backing::Anonymous),
            Source::Private { file, first } => (
                Mapping::private(self.handles.files[file].clone(), first as u64, rights),
                Backing::Private(Slot { object: file, index: first }),
            ),
            Source::Shared { file, first } => (
                Mapping::shared(self.handles.files[file].clone(), first as u64, rights),
                Backing::Shared(Slot { object: file, index: first }),
            ),
        };
        let occupied = |at| self.any_page(id, &self.span(at, pages), |_| true);
        let (placement, refusal) = match place {
            Place::Anywhere => (Placement::Anywhere, None),
            Place::Hint(at) => (Placement::Hint(address(self.locate(at))), None),
            Place::Replace(at) => (Placement::Replace(address(self.locate(at))), None),
            Place::Exactly(at) => (
                Placement::Exactly(address(self.locate(at))),
                occupied(at).then_some(Error::Occupied),
            ),
        };
        let result = self.call(|| space.map(placement, pages * PAGE_SIZE, mapping));
        let Some(start) = self.expect(refusal, result) else { return };
        let range = start.page_number()..start.page_number() + pages;
        if let Place::Replace(at) = place {
            self.unmapped(id, &self.span(at, pages), false);
        }
        self.mapped(id, &range, &Page::new(backing, rights));
        self.latest_mapping = range.start;
    }

    pub(super) fn unmap(&mut self, range: Pages) {
        let (id, space) = self.current();
        if self.expect(None, self.call(|| space.unmap(addresses(&range)))).is_some() {
            self.unmapped(id, &range, !space.policy().contains(Policy::STRICT_UNMAP));
        }
    }

    pub(super) fn set_break(&mut self, pages: usize) {
        let (id, space) = self.current();
        let (old, new) = (HEAP + self.checker().process(id).heap_pages, HEAP + pages);
        let moved = self.call(|| space.set_break(address(new))) == address(new);
        if !moved {
            let blocked = new > old && self.any_page(id, &(old..new), |_| true);
            self.expect::<()>(blocked.then_some(Error::OutOfMemory), Err(Error::OutOfMemory));
            return;
        }
        if new < old {
            self.unmapped(id, &(new..old), !space.policy().contains(Policy::STRICT_UNMAP));
        } else {
            self.mapped(
                id,
                &(old..new),
                &Page::new(Backing::Anonymous, Rights::READ | Rights::WRITE),
            );
        }
        self.checker().process(id).heap_pages = pages;
    }

    pub(super) fn discard(&mut self, range: Pages) {
        let (id, space) = self.current();
        let hole = (!self.checker().process(id).covers(&range)).then_some(Error::Unmapped);
        let result = self.call(|| space.discard(addresses(&range)));
        self.expect(hole, result);
        if result != Err(Error::OutOfMemory) {
            let stragglers = self.stragglers(id, space.policy().contains(Policy::LAZY_DISCARD));
            self.checker().process(id).haunt(&range, stragglers);
            self.checker().process(id).discard(&range);
        }
    }

    /// A call that changes attributes needs all of `range` mapped, and nothing `unsuited` in it.
    fn refusal(
        &self,
        id: usize,
        range: &Pages,
        unsuited: impl Fn(Backing) -> bool,
        error: Error,
    ) -> Option<Error> {
        if !self.checker().process(id).covers(range) {
            return Some(Error::Unmapped);
        }
        self.any_page(id, range, |page| unsuited(page.backing)).then_some(error)
    }

    pub(super) fn change(&self, id: usize, range: &Pages, change: impl Fn(&mut Page)) {
        self.checker()
            .process(id)
            .pages
            .range_mut(range.clone())
            .for_each(|(_, page)| change(page));
    }

    pub(super) fn protect(&mut self, range: Pages, rights: Rights) {
        let (id, space) = self.current();
        let translated = |backing| matches!(backing, Backing::Translated { .. });
        let refusal = self.refusal(id, &range, translated, Error::Denied);
        if self.expect(refusal, self.call(|| space.protect(addresses(&range), rights))).is_some() {
            self.checker().process(id).settle(&range);
            self.change(id, &range, |page| page.rights = rights);
        }
    }

    pub(super) fn advise(&mut self, range: Pages, advice: HugeAdvice) {
        let (id, space) = self.current();
        let hole = (!self.checker().process(id).covers(&range)).then_some(Error::Unmapped);
        self.expect(hole, self.call(|| space.advise_huge_pages(addresses(&range), advice)));
    }

    pub(super) fn set_on_fork(&mut self, range: Pages, on_fork: OnFork) {
        let (id, space) = self.current();
        let unsuited = |backing| match backing {
            Backing::Anonymous => false,
            Backing::Translated { .. } => true,
            _ => on_fork == OnFork::Wipe,
        };
        let refusal = self.refusal(id, &range, unsuited, Error::Invalid);
        let result = self.call(|| space.set_on_fork(addresses(&range), None, on_fork));
        if self.expect(refusal, result).is_some() {
            self.change(id, &range, |page| page.on_fork = on_fork);
        }
    }

    /// Whether a remap is refused depends on where mappings merge, which the reference ignores.
    pub(super) fn remap(&mut self, old: Pages, new_pages: usize, to: Move) {
        let (id, space) = self.current();
        let relocation = match to {
            Move::Never => Relocation::Never,
            Move::IfNeeded => Relocation::IfNeeded,
            Move::To(at) => {
                self.in_flux = self.span(at, new_pages);
                Relocation::To(address(self.in_flux.start))
            }
        };
        let result = self.call(|| space.remap(addresses(&old), new_pages * PAGE_SIZE, relocation));
        let Ok(start) = result.map(|start| start.page_number()) else { return };
        let kept = old.start..old.start + old.len().min(new_pages);
        if !self.checker().process(id).covers(&kept) {
            return self.fail(format_args!("remapped pages {kept:x?}, which have a hole"));
        }
        let mut contents = self.checker().process(id).take(&kept);
        if start != old.start {
            contents.iter_mut().for_each(|(_, page)| page.watch = None);
        }
        let first = &contents[0].1;
        self.unmapped(id, &self.in_flux.clone(), false);
        self.unmapped(id, &(kept.end..old.end), false);
        self.mapped(id, &(start + kept.len()..start + new_pages), &first.following(kept.len()));
        if start != old.start {
            self.checker().process(id).settle(&kept);
            self.mapped(id, &(start..start + kept.len()), first);
        }
        let moved = contents.into_iter().map(|(number, page)| (number - old.start + start, page));
        self.checker().process(id).pages.extend(moved);
        self.latest_mapping = start;
    }
}
