//! What memory ought to hold: a map from each page to one word. It has no tables and no TLB.
//!
//! Every write stores a value that has not been used before, so a value tells whose data it is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use pagoda_hal::{CpuSet, Rights};
use pagoda_vm::OnFork;
use pagoda_vm::mechanisms::WatchModes;

/// Page numbers.
pub type Pages = Range<usize>;

/// A page of a file, or a frame of a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub object: usize,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    Private(Slot),
    Shared(Slot),
    /// A page of a region, with the last frame inserted there. Eviction may drop it unannounced.
    Translated {
        region: usize,
        inserted: Option<(Slot, Rights)>,
    },
}

#[derive(Clone, Debug)]
pub struct Page {
    pub backing: Backing,
    pub rights: Rights,
    pub on_fork: OnFork,
    /// What has been written to a private page. After a fork, several pages hold it.
    pub written: Option<Rc<u64>>,
    pub watch: Option<Watched>,
}

/// What a userfaultfd has asked to hear of a page.
#[derive(Clone, Copy, Debug)]
pub struct Watched {
    pub modes: WatchModes,
    /// True if the page is known to be missing. The reference does not follow reads, so it knows
    /// that only of a page that has been discarded while it was watched.
    pub is_missing: bool,
    pub is_protected: bool,
}

impl Page {
    pub fn new(backing: Backing, rights: Rights) -> Self {
        Self { backing, rights, on_fork: OnFork::Inherit, written: None, watch: None }
    }

    /// An untouched page of the same mapping, `distance` pages on.
    pub fn following(&self, distance: usize) -> Self {
        let watch = self.watch.map(|it| Watched { is_protected: false, ..it });
        let mut page = Self { written: None, watch, ..*self };
        if let Backing::Private(slot) | Backing::Shared(slot) = &mut page.backing {
            slot.index += distance;
        }
        page
    }

    /// The same page, in a process or at an address where nothing watches it.
    pub fn unwatched(self) -> Self {
        Self { watch: None, ..self }
    }

    pub fn is_protected(&self) -> bool {
        self.watch.is_some_and(|watch| watch.is_protected)
    }

    pub fn is_missing(&self) -> bool {
        self.watch.is_some_and(|watch| watch.is_missing)
    }

    pub fn file_slot(&self) -> Option<Slot> {
        match self.backing {
            Backing::Private(slot) | Backing::Shared(slot) => Some(slot),
            _ => None,
        }
    }

    pub fn allows(&self, needed: Rights) -> bool {
        let rights = match self.backing {
            Backing::Translated { inserted, .. } => inserted.map_or(Rights::empty(), |it| it.1),
            _ => self.rights,
        };
        !rights.is_empty() && (rights | Rights::READ).contains(needed)
    }

    /// Whether a write must first go to the kernel for a frame of its own.
    pub fn is_copy_on_write(&self) -> bool {
        matches!(self.backing, Backing::Anonymous | Backing::Private(_))
            && self.written.as_ref().is_none_or(|value| Rc::strong_count(value) > 1)
    }

    /// Stores through a stale entry must not be seen by anyone else (L7, D3), and a watcher must hear
    /// of them (U1).
    fn may_linger(&self) -> bool {
        match self.backing {
            Backing::Shared(_) => !self.rights.contains(Rights::WRITE),
            Backing::Translated { .. } => false,
            _ => self.watch.is_none(),
        }
    }
}

/// A page that was dropped lazily, and that some CPUs may still reach.
pub struct Ghost {
    pub number: usize,
    pub page: Page,
    pub cpus: CpuSet,
}

#[derive(Default)]
pub struct Process {
    pub pages: BTreeMap<usize, Page>,
    pub ghosts: Vec<Ghost>,
    pub heap_pages: usize,
}

impl Process {
    pub fn covers(&self, range: &Pages) -> bool {
        self.pages.range(range.clone()).count() == range.len()
    }

    /// Stale entries in `range` must be gone (L2, L3).
    pub fn settle(&mut self, range: &Pages) {
        self.ghosts.retain(|ghost| !range.contains(&ghost.number));
    }

    pub fn take(&mut self, range: &Pages) -> Vec<(usize, Page)> {
        self.pages.extract_if(range.clone(), |_, _| true).collect()
    }

    pub fn map(&mut self, range: &Pages, first: &Page) {
        self.settle(range);
        self.pages.extend(range.clone().map(|at| (at, first.following(at - range.start))));
    }

    /// What `range` holds is about to be dropped. `cpus` may go on seeing it, if it is harmless.
    pub fn haunt(&mut self, range: &Pages, cpus: Option<CpuSet>) {
        let pages = self.pages.range(range.clone());
        let Some(cpus) = cpus.filter(|_| pages.clone().all(|(_, page)| page.may_linger())) else {
            return self.settle(range);
        };
        self.ghosts.extend(pages.filter(|_| !cpus.is_empty()).map(|(&number, page)| {
            let written = page.written.as_deref().copied().map(Rc::new);
            Ghost { number, page: Page { written, ..*page }, cpus }
        }));
    }

    pub fn discard(&mut self, range: &Pages) {
        for (_, page) in self.pages.range_mut(range.clone()) {
            page.written = None;
            if let Some(watch) = &mut page.watch {
                (watch.is_missing, watch.is_protected) =
                    (watch.modes.contains(WatchModes::MISSING), false);
            }
            if let Backing::Translated { inserted, .. } = &mut page.backing {
                *inserted = None;
            }
        }
    }

    pub fn fork(&mut self) -> Self {
        self.ghosts.clear();
        let inherit = |(&number, page): (&usize, &Page)| match page.on_fork {
            OnFork::Inherit => Some((number, page.clone().unwatched())),
            OnFork::Wipe => Some((number, page.following(0).unwatched())),
            OnFork::Omit => None,
        };
        let pages = self.pages.iter().filter_map(inherit).collect();
        Self { pages, ghosts: Vec::new(), heap_pages: self.heap_pages }
    }
}

/// Memory that outlives any mapping of it.
#[derive(Default)]
pub struct Objects {
    pub files: Vec<Vec<u64>>,
    /// A revoked frame is `None`.
    pub grants: Vec<Vec<Option<u64>>>,
    writes: u64,
}

impl Objects {
    pub fn fresh_value(&mut self) -> u64 {
        self.writes += 1;
        self.writes
    }

    /// `None` if there is nothing to read: past the end of a file, or until a translator or a watcher
    /// has supplied the page.
    pub fn read(&self, page: &Page) -> Option<u64> {
        let beneath = match page.backing {
            Backing::Anonymous => (!page.is_missing()).then_some(0)?,
            Backing::Private(at) | Backing::Shared(at) => *self.files[at.object].get(at.index)?,
            Backing::Translated { inserted, .. } => self.granted(inserted?.0)?,
        };
        Some(page.written.as_deref().copied().unwrap_or(beneath))
    }

    pub fn granted(&self, at: Slot) -> Option<u64> {
        *self.grants[at.object].get(at.index)?
    }

    pub fn store(&mut self, page: &mut Page, value: u64) {
        match page.backing {
            Backing::Shared(at) => self.files[at.object][at.index] = value,
            Backing::Translated { inserted: Some((at, _)), .. } => {
                self.grants[at.object][at.index] = Some(value);
            }
            _ => page.written = Some(Rc::new(value)),
        }
    }
}

#[derive(Default)]
pub struct Reference {
    pub processes: BTreeMap<usize, Process>,
    pub objects: Objects,
}

impl Reference {
    /// Private copies of the pages that are cut off go too.
    pub fn truncate(&mut self, file: usize, len: usize) {
        let cut = len..self.objects.files[file].len();
        let is_cut = |page: &Page| {
            page.file_slot().is_some_and(|slot| slot.object == file && cut.contains(&slot.index))
        };
        for process in self.processes.values_mut() {
            process.ghosts.retain(|ghost| !is_cut(&ghost.page));
            process.pages.values_mut().filter(|it| is_cut(it)).for_each(|it| it.written = None);
        }
        self.objects.files[file].resize(len, 0);
    }

    /// Private copies of the page stay.
    pub fn punch(&mut self, hole: Slot) {
        let shows_it = |page: &Page| page.file_slot() == Some(hole) && page.written.is_none();
        for process in self.processes.values_mut() {
            process.ghosts.retain(|ghost| !shows_it(&ghost.page));
        }
        if let Some(value) = self.objects.files[hole.object].get_mut(hole.index) {
            *value = 0;
        }
    }

    /// `cpu` has ticked or switched, which ends its right to anything stale.
    pub fn catch_up(&mut self, cpu: usize) {
        for process in self.processes.values_mut() {
            process.ghosts.retain_mut(|ghost| {
                ghost.cpus.remove(cpu);
                !ghost.cpus.is_empty()
            });
        }
    }
}
