//! The table walker and what it caches, for any architecture.
//!
//! Each step of a walk turns one [`Entry`] into the next: from the root, each spans fewer
//! addresses. The TLB proper holds pages, and the walk caches hold the steps in between.
//! A walk also ends at a *block*, which is a page of the size of a whole step.
//! A walk may resume from any of those, whatever the tables above it have come to say.

use std::collections::BTreeSet;
use std::ops::Range;

use super::ram::BLANK;
use super::{Access, Fault, PAGE, Privilege, Ram};

/// When an entry matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Global,
    /// Under one PCID or ASID.
    Tag(u16),
}

/// The outcome of a walk so far. Its rights are those that every step allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub scope: Scope,
    /// It translates `1 << span_bits` bytes.
    pub span_bits: u32,
    /// The first address that it translates.
    pub va: u64,
    /// The physical address of the next table, or of the page.
    pub target: u64,
    pub user: bool,
    pub write: bool,
    pub execute: bool,
    pub dirty: bool,
    /// True if the walk has ended early, at a large page, block or section.
    pub block: bool,
    pub domain: u8,
    /// For the checker: the target has been freed since this was cached.
    pub dangling: bool,
}

impl Entry {
    pub fn root(paging: &Paging, target: u64, tag: u16) -> Self {
        let (scope, span_bits) = (Scope::Tag(tag), paging.span_bits[0]);
        let (user, write, execute, dirty, dangling) = (true, true, true, false, false);
        let (va, block, domain) = (0, false, 0);
        Self { scope, span_bits, va, target, user, write, execute, dirty, block, domain, dangling }
    }

    /// Whether it leads to data, of any size, and not to a table.
    pub fn is_page(&self) -> bool {
        self.block || 1 << self.span_bits == PAGE
    }

    /// The physical address that a page's entry gives `va`.
    pub fn translate(&self, va: u64) -> u64 {
        self.target + (va - self.va)
    }

    /// The frames that it leads into.
    pub fn frames(&self) -> Range<u64> {
        let count = if self.block { (1 << self.span_bits) / PAGE } else { 1 };
        self.target / PAGE..self.target / PAGE + count
    }

    /// What a page's entry says of each 4 KiB under it.
    pub fn small_pages(self) -> impl Iterator<Item = Self> {
        (0..).zip(self.frames()).map(move |(index, frame)| Self {
            span_bits: PAGE.ilog2(),
            va: self.va + index * PAGE,
            target: frame * PAGE,
            block: false,
            ..self
        })
    }

    pub fn covers(&self, va: u64) -> bool {
        (self.va ^ va) >> self.span_bits == 0
    }

    pub fn allows(&self, access: Access, by: Privilege) -> bool {
        (self.user || by == Privilege::Kernel)
            && match access {
                Access::Read => true,
                Access::Write => self.write,
                Access::Execute => self.execute,
            }
    }

    /// Whether two entries for one page may not be cached together.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.target, self.scope, self.block) != (other.target, other.scope, other.block)
    }
}

/// One architecture's tables.
pub struct Paging {
    /// The span of each step of a walk, from the root to a page.
    pub span_bits: &'static [u32],
    pub word_bytes: usize,
    /// Applies a descriptor to an entry that has its span and address already, and all else from
    /// the step above. `None` is a fault, which is never cached.
    pub decode: fn(word: u64, Entry) -> Option<Entry>,
    /// A descriptor as the walker leaves it.
    pub mark: fn(word: u64, dirty: bool) -> u64,
}

/// One CPU's TLB and walk caches.
pub struct Tlb {
    paging: &'static Paging,
    entries: BTreeSet<Entry>,
    /// A bit for each domain that allows no access.
    pub(super) closed_domains: u16,
}

impl Tlb {
    pub fn new(paging: &'static Paging) -> Self {
        Self { paging, entries: BTreeSet::new(), closed_domains: 0 }
    }

    /// Whether any access through this page's entry is a domain fault.
    pub fn is_barred(&self, entry: &Entry) -> bool {
        entry.is_page() && self.closed_domains >> entry.domain & 1 != 0
    }

    /// Whether a lookup of this page ends at a barred entry, so that no walk follows it.
    fn is_shadowed(&self, root: Entry, page: &Entry) -> bool {
        self.closed_domains != 0
            && page.is_page()
            && self.lookup(root, page.va).any(|hit| self.is_barred(&hit))
    }

    pub fn invalidate(&mut self, drop: impl Fn(&Entry) -> bool) {
        self.entries.retain(|entry| !drop(entry));
    }

    /// Marks the entries that lead into `frame`, under any tag.
    pub fn mark_dangling(&mut self, frame: u64) {
        let into = |entry: &Entry| entry.frames().contains(&frame);
        let found: Vec<_> = self.entries.extract_if(.., into).collect();
        self.entries.extend(found.into_iter().map(|entry| Entry { dangling: true, ..entry }));
    }

    /// The cached entries that match under `root`'s tag.
    pub fn matching(&self, root: Entry) -> impl Iterator<Item = Entry> {
        let matches = move |entry: &Entry| [Scope::Global, root.scope].contains(&entry.scope);
        self.entries.iter().copied().filter(matches)
    }

    /// The cached translations of `va`. Of those for one frame, the least permissive comes first.
    pub fn lookup(&self, root: Entry, va: u64) -> impl Iterator<Item = Entry> {
        self.matching(root).filter(move |hit| hit.is_page() && hit.covers(va))
    }

    /// Walks to `va` from the deepest cached step, and caches each further one.
    pub fn walk(&mut self, ram: &Ram, root: Entry, va: u64, write: bool) -> Result<Entry, Fault> {
        let steps = self.matching(root).filter(|step| !step.is_page() && step.covers(va));
        let mut entry = steps.min_by_key(|step| step.span_bits).unwrap_or(root);
        while !entry.is_page() {
            let slot;
            (slot, entry) = self.step(ram, entry, va).ok_or(Fault::Translation)?;
            let dirties = write && entry.write && entry.is_page();
            entry.dirty |= dirties;
            self.fill(ram, slot, entry, dirties);
        }
        Ok(entry)
    }

    /// Translates as ARM does, where entries that disagree abort the access.
    pub fn only_hit_or_walk(&mut self, ram: &Ram, root: Entry, va: u64) -> Result<Entry, Fault> {
        let Some(hit) = self.lookup(root, va).next() else {
            return self.walk(ram, root, va, false);
        };
        let conflicts = self.lookup(root, va).any(|other| other.conflicts_with(&hit));
        if conflicts { Err(Fault::Conflict) } else { Ok(hit) }
    }

    pub fn speculate(&mut self, ram: &Ram, root: Entry, va: Option<u64>) {
        let mut found = Vec::new();
        self.explore(ram, root, va, |slot, entry| {
            found.extend(slot.map(|slot| (slot, entry)));
            !entry.dangling
        });
        found.into_iter().for_each(|(slot, entry)| self.fill(ram, slot, entry, false));
    }

    /// Visits all that this CPU could use for `va`, or for any address: the root, what is cached,
    /// and what a walk from either would find. `visit` gets the address of the descriptor, if one
    /// was read, and says whether to go on below the entry. Nothing changes.
    pub fn explore(
        &self,
        ram: &Ram,
        root: Entry,
        va: Option<u64>,
        mut visit: impl FnMut(Option<u64>, Entry) -> bool,
    ) {
        let cached = self.matching(root).filter(|entry| va.is_none_or(|va| entry.covers(va)));
        let mut pending: Vec<_> = cached.chain([root]).map(|entry| (None, entry)).collect();
        while let Some((slot, entry)) = pending.pop() {
            if !visit(slot, entry) || entry.is_page() {
                continue;
            }
            let mut follow = |va| match self.step(ram, entry, va) {
                Some((slot, next))
                    if !self.entries.contains(&next) && !self.is_shadowed(root, &next) =>
                {
                    pending.push((Some(slot), next))
                }
                _ => {}
            };
            match va {
                Some(va) => follow(va),
                None => self.populated(ram, entry, follow),
            }
        }
    }

    /// An address under each descriptor of `table` that is not zero.
    fn populated(&self, ram: &Ram, table: Entry, mut visit: impl FnMut(u64)) {
        let (word_bytes, below) = (self.paging.word_bytes, self.span_below(table));
        let slot = |index: usize| table.target + (index * word_bytes) as u64;
        let run = BLANK.len() / word_bytes;
        for first in (0..1 << (table.span_bits - below)).step_by(run) {
            if !ram.is_blank(slot(first)) {
                let used =
                    (first..first + run).filter(|&index| ram.read(slot(index), word_bytes) != 0);
                used.for_each(|index| visit(table.va + ((index as u64) << below)));
            }
        }
    }

    /// Reads `va`'s descriptor in `table`. Returns its address too.
    fn step(&self, ram: &Ram, table: Entry, va: u64) -> Option<(u64, Entry)> {
        let span_bits = self.span_below(table);
        let index = (va - table.va) >> span_bits;
        let slot = table.target + index * self.paging.word_bytes as u64;
        let next = Entry { span_bits, va: table.va + (index << span_bits), ..table };
        Some((slot, (self.paging.decode)(ram.read(slot, self.paging.word_bytes), next)?))
    }

    fn span_below(&self, table: Entry) -> u32 {
        *self.paging.span_bits.iter().find(|&&span| span < table.span_bits).expect("not a page")
    }

    fn fill(&mut self, ram: &Ram, slot: u64, entry: Entry, dirty: bool) {
        let marked = (self.paging.mark)(ram.read(slot, self.paging.word_bytes), dirty);
        ram.write(slot, self.paging.word_bytes, marked);
        self.entries.insert(entry);
    }
}
