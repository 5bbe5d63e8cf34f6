//! What the kernel knows about each frame.
//!
//! Descriptors start as whatever RAM held, so that start-up need not touch them all. One is valid
//! once its frame has headed a buddy block or has been handed out alone.

use core::ops::Index;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32};

use pagoda_hal::Pfn;

/// What a frame is being used for, as far as anything needs to tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// Heads a free block of this order in the buddy allocator.
    Free(u32),
    /// Heads a free piece of a huge page that has been earmarked.
    Earmarked,
    /// Allocated, and none of the following. An ordinary anonymous page is in this state.
    Taken,
    /// A page of an `Object`.
    FilePage,
    /// Anonymous, and never swapped: the zero page, or a frame that a pager holds.
    Pinned,
    /// Anonymous, read-only, and the same as a swap slot that it holds a reference to.
    SwapCopy,
    /// A leaf table on one of the evictor's lists.
    ActiveTable,
    InactiveTable,
}

/// One frame's record, like Linux's `struct page`.
pub(crate) struct Descriptor {
    /// Handles to the frame. For a heap page, the blocks that it has handed out. For a directory, the
    /// parts of it that have held a link.
    pub references: AtomicU32,
    state: AtomicU8,
    /// For a file's page: instruction caches have been told, and the kernel has not written since.
    pub code_published: AtomicBool,
    /// For a file's page: its object has handed it out since the evictor last looked.
    pub(super) used: AtomicBool,
    /// For a `SwapCopy`, which is on no list, its slot.
    pub(super) next: AtomicU32,
    previous: AtomicU32,
    /// A leaf table's `Leaf`, the number of a directory's deposit, or a heap page's first free block.
    pub owner: AtomicPtr<()>,
}

/// A count of references that gets this high is not changed again, and its frame is never freed.
pub(super) const SATURATED: u32 = 1 << 31;

impl Descriptor {
    /// Counts one more reference to a frame that has one.
    #[inline(always)]
    pub fn add_reference(&self) {
        let references = &self.references;
        if references.load(Relaxed) < SATURATED && references.fetch_add(1, Relaxed) >= SATURATED - 1
        {
            self.saturate();
        }
    }

    /// Counts one reference less, and returns true if it was the last.
    #[inline(always)]
    pub(super) fn remove_reference(&self) -> bool {
        self.references.load(Relaxed) < SATURATED && self.references.fetch_sub(1, AcqRel) == 1
    }

    /// Stops the counting, with room for the CPUs that have yet to notice.
    #[cold]
    pub(super) fn saturate(&self) {
        self.references.store(SATURATED + SATURATED / 2, Relaxed);
    }

    /// What the frame is being used for.
    #[inline]
    pub fn state(&self) -> State {
        match self.state.load(Relaxed) {
            0 => State::Taken,
            1 => State::FilePage,
            2 => State::Pinned,
            3 => State::SwapCopy,
            4 => State::ActiveTable,
            5 => State::InactiveTable,
            6 => State::Earmarked,
            free => State::Free(u32::from(free) - 7),
        }
    }

    /// Changes what the frame is being used for. Only its owner may.
    #[inline]
    pub fn set_state(&self, state: State) {
        let code = match state {
            State::Taken => 0,
            State::FilePage => 1,
            State::Pinned => 2,
            State::SwapCopy => 3,
            State::ActiveTable => 4,
            State::InactiveTable => 5,
            State::Earmarked => 6,
            State::Free(order) => order as u8 + 7,
        };
        self.state.store(code, Relaxed);
    }
}

/// The array of descriptors, indexed by frame number.
#[derive(Clone, Copy)]
pub(crate) struct Descriptors {
    pub first: Pfn,
    pub all: &'static [Descriptor],
}

impl Descriptors {
    /// Returns the descriptor of `frame`, unless that lies outside the array.
    #[inline]
    pub fn get(&self, frame: Pfn) -> Option<&Descriptor> {
        self.all.get(frame.0.wrapping_sub(self.first.0))
    }

    /// The descriptors of that many frames from `first` on.
    #[inline]
    pub fn run(&self, first: Pfn, frames: usize) -> &[Descriptor] {
        &self.all[first - self.first..][..frames]
    }
}

impl Index<Pfn> for Descriptors {
    type Output = Descriptor;
    #[inline]
    fn index(&self, frame: Pfn) -> &Descriptor {
        &self.all[frame - self.first]
    }
}

const NONE: u32 = u32::MAX;

/// A doubly linked list through descriptors. A frame is on at most one.
pub(crate) struct FrameList {
    first: u32,
    last: u32,
}

fn frame(link: u32) -> Option<Pfn> {
    (link != NONE).then_some(Pfn(link as usize))
}

impl FrameList {
    /// A list with no members.
    pub const EMPTY: Self = Self { first: NONE, last: NONE };

    /// The one pushed most recently.
    pub fn first(&self) -> Option<Pfn> {
        frame(self.first)
    }

    /// The one pushed longest ago.
    pub fn last(&self) -> Option<Pfn> {
        frame(self.last)
    }

    /// Yields the members, from the one pushed most recently.
    pub fn iter(&self, descriptors: &Descriptors) -> impl Iterator<Item = Pfn> {
        core::iter::successors(self.first(), |&it| frame(descriptors[it].next.load(Relaxed)))
    }

    /// Adds a frame that is on no list.
    pub fn push(&mut self, descriptors: &Descriptors, new: Pfn) {
        descriptors[new].previous.store(NONE, Relaxed);
        descriptors[new].next.store(self.first, Relaxed);
        match self.first() {
            Some(first) => descriptors[first].previous.store(new.0 as u32, Relaxed),
            None => self.last = new.0 as u32,
        }
        self.first = new.0 as u32;
    }

    /// Takes a member off the list.
    pub fn remove(&mut self, descriptors: &Descriptors, member: Pfn) {
        let next = descriptors[member].next.load(Relaxed);
        let previous = descriptors[member].previous.load(Relaxed);
        match frame(previous) {
            Some(previous) => descriptors[previous].next.store(next, Relaxed),
            None => self.first = next,
        }
        match frame(next) {
            Some(next) => descriptors[next].previous.store(previous, Relaxed),
            None => self.last = previous,
        }
    }
}
