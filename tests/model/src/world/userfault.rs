//! A watcher's calls. Every process has the same one.

use std::num::NonZeroU32;
use std::rc::Rc;

use pagoda_hal::Pte;
use pagoda_vm::mechanisms::WatchModes;
use pagoda_vm::{Error, Frame};

use super::{Driver, address, addresses};
use crate::ports::Processor;
use crate::reference::{Backing, Page, Pages, Watched};

const WATCHER: NonZeroU32 = NonZeroU32::MIN;

fn watches(page: &Page, modes: WatchModes) -> bool {
    page.watch.is_some_and(|watch| watch.modes.contains(modes))
}

impl<P: Processor> Driver<P> {
    pub(super) fn watch(&mut self, range: Pages, modes: WatchModes) {
        let (id, space) = self.current();
        let is_unsuited = !self.any_page(id, &range, |_| true)
            || self.any_page(id, &range, |page| page.backing != Backing::Anonymous);
        let result = self.call(|| space.watch(addresses(&range), WATCHER, modes));
        if self.expect(is_unsuited.then_some(Error::Invalid), result).is_some() {
            self.checker().process(id).settle(&range);
            self.change(id, &range, |page| {
                if !modes.is_empty() && watches(page, modes) {
                    return;
                }
                let is_missing = page.is_missing() && modes.contains(WatchModes::MISSING);
                let is_protected = page.is_protected() && modes.contains(WatchModes::WRITE_PROTECT);
                page.watch =
                    (!modes.is_empty()).then_some(Watched { modes, is_missing, is_protected });
            });
        }
    }

    pub(super) fn end_watches(&mut self) {
        let (id, space) = self.current();
        self.call(|| space.end_watches(WATCHER));
        self.change(id, &(0..usize::MAX), |page| page.watch = None);
    }

    pub(super) fn supply(&mut self, number: usize, zeros: bool, protect: bool) {
        let (id, space) = self.current();
        let value = (!zeros).then(|| self.checker().reference.objects.fresh_value());
        let frame = |value: u64| Frame::zeroed().inspect(|it| it.write(0, &value.to_le_bytes()));
        let Some(mut contents) = self.expect(None, self.call(|| value.map(frame).transpose()))
        else {
            return;
        };
        let page = self.checker().process(id).pages.get(&number).cloned();
        let has_entry = self.call(|| space.entry(address(number))) != Pte::Empty;
        let refusal = match page.filter(|page| page.watch.is_some()) {
            None => Some(Error::Unmapped),
            Some(page) if protect && !watches(&page, WatchModes::WRITE_PROTECT) => {
                Some(Error::Invalid)
            }
            Some(page) => (has_entry || page.written.is_some()).then_some(Error::Occupied),
        };
        self.in_flux = number..number + 1;
        let result = self.call(|| {
            let result = space.supply_page(WATCHER, address(number), &mut contents, protect);
            drop(contents);
            result
        });
        if self.expect(refusal, result).is_some() {
            self.change(id, &(number..number + 1), |page| {
                page.written = value.map(Rc::new);
                page.watch =
                    page.watch.map(|it| Watched { is_missing: false, is_protected: protect, ..it });
            });
        }
    }

    pub(super) fn protect_watched(&mut self, range: Pages, protect: bool) {
        let (id, space) = self.current();
        let is_unsuited = !self.checker().process(id).covers(&range)
            || self.any_page(id, &range, |page| !watches(page, WatchModes::WRITE_PROTECT));
        let result = self.call(|| space.protect_watched(WATCHER, addresses(&range), protect));
        self.has_run_short.update(|before| before || result == Err(Error::OutOfMemory));
        if self.expect(is_unsuited.then_some(Error::Unmapped), result).is_none() {
            return;
        }
        for number in range {
            let is_protected = protect && self.call(|| space.entry(address(number))) != Pte::Empty;
            self.change(id, &(number..number + 1), |page| {
                page.watch = page.watch.map(|watch| Watched { is_protected, ..watch });
            });
        }
    }
}
