//! Tokens: the right to put a pool's frames into a region.
//!
//! The token that made a pool *owns* it, and alone can add frames, take them away or swap them out.
//! A derived token never has a right that its parent lacks, so narrowing one narrows its line (D8).

use alloc::sync::Arc;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_abi::calls::FrameName;
use pagoda_hal::{PAGE_SIZE, Rights};

use super::FrameMarks;
use super::pool::{Displaced, Pool};
use crate::space::with_implied_read;
use crate::{Error, Machine, Result, headroom};

/// The longest line of tokens. Each insert walks it.
const MAX_LINE: usize = 8;

/// A capability to map the frames of one pool, with certain rights.
pub struct Token<M: Machine> {
    pub(super) pool: Arc<Pool<M>>,
    parent: Option<Arc<Self>>,
    /// Changed under the pool's lock.
    rights: AtomicU8,
}

/// A token's pool, for `/proc`. The sizes are in pages.
#[derive(Clone, Copy, Debug)]
pub struct PoolFacts {
    /// A number that no other pool has had.
    pub id: u64,
    /// Its frames in memory.
    pub resident: usize,
    /// Its frames on the swap device.
    pub swapped: usize,
}

impl<M: Machine> Token<M> {
    /// Returns a token that owns a new, empty pool.
    pub fn new(rights: Rights) -> Result<Arc<Self>> {
        headroom::<M>()?;
        let rights = with_implied_read(rights).bits().into();
        Ok(Arc::new(Self { pool: Pool::new(), parent: None, rights }))
    }

    /// This token, its parent, and so on up to the owner.
    fn line(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |token| token.parent.as_deref())
    }

    /// The rights that it and every token that it derives from still have.
    #[inline]
    pub fn rights(&self) -> Rights {
        let own = |token: &Self| Rights::from_bits_truncate(token.rights.load(Relaxed));
        self.line().map(own).fold(Rights::all(), Rights::intersection)
    }

    /// A token for the same frames, which can be narrowed apart from this one.
    pub fn derive(self: &Arc<Self>, rights: Rights) -> Result<Arc<Self>> {
        if !self.rights().contains(rights) {
            return Err(Error::Denied);
        }
        if self.line().count() == MAX_LINE {
            return Err(Error::Invalid);
        }
        headroom::<M>()?;
        let rights = with_implied_read(rights).bits().into();
        Ok(Arc::new(Self { pool: self.pool.clone(), parent: Some(self.clone()), rights }))
    }

    /// Keeps only `rights`. No CPU can use another through this token when this returns.
    pub fn narrow(&self, rights: Rights) {
        let state = self.pool.state.lock();
        self.rights.fetch_and(with_implied_read(rights).bits(), Relaxed);
        drop(state);
        self.pool.drop_unjustified();
    }

    /// True if it made its pool, and was not derived from another token.
    pub fn is_owner(&self) -> bool {
        self.parent.is_none()
    }

    /// Describes its pool, for `/proc`.
    pub fn pool_facts(&self) -> PoolFacts {
        let state = self.pool.state.lock();
        PoolFacts { id: state.id, resident: state.resident, swapped: state.swapped }
    }

    /// Returns its pool, or [`Error::Denied`] if it is not the owner.
    pub(super) fn owned(&self) -> Result<&Pool<M>> {
        if self.is_owner() { Ok(&self.pool) } else { Err(Error::Denied) }
    }

    /// Takes zeroed, contiguous frames, and names the first. `carry_on` is called now and then with
    /// no lock held, and may sleep, or give the grant up.
    pub fn grant(&self, pages: usize, carry_on: impl FnMut() -> bool) -> Result<FrameName> {
        if pages == 0 { Err(Error::Invalid) } else { self.owned()?.grant(pages, carry_on) }
    }

    /// Takes back frames of one grant. No CPU can reach them when this returns.
    pub fn revoke(&self, first: FrameName, pages: usize) -> Result<()> {
        let pool = self.owned()?;
        pool.holds_all(first, pages).then(|| pool.withdraw(first, pages)).ok_or(Error::Denied)
    }

    /// The paper's `loadPA`: the aligned word at `offset` in a frame.
    pub fn load(&self, name: FrameName, offset: usize) -> Result<u64> {
        if offset >= PAGE_SIZE || !offset.is_multiple_of(size_of::<u64>()) {
            return Err(Error::Invalid);
        }
        self.pool.when_resident(name, || {
            let (state, mut word) = (self.pool.state.lock(), [0; size_of::<u64>()]);
            if self.rights().is_empty() {
                return Err(Error::Denied);
            }
            Ok(state.with_frame(name, |id| {
                id.marks |= FrameMarks::ACCESSED;
                id.frame.read(offset, &mut word);
                u64::from_le_bytes(word)
            }))
        })
    }

    /// Reads the marks of frames from `first` on, and then clears those in `clear`. An access that
    /// ends before this returns shows in this reading or in the next.
    pub fn inspect(
        &self,
        first: FrameName,
        found: &mut [FrameMarks],
        clear: FrameMarks,
    ) -> Result<()> {
        let pool = if clear.is_empty() { &self.pool } else { self.owned()? };
        if self.rights().is_empty() || !pool.holds_all(first, found.len()) {
            return Err(Error::Denied);
        }
        let take = |marks: &mut FrameMarks| core::mem::replace(marks, *marks - clear);
        for ((mut state, name), found) in pool.each_name(first, found.len()).zip(&mut *found) {
            *found = match state.displaced.get_mut(&name.0) {
                Some(Displaced::Swapped(_, marks)) => take(marks) | FrameMarks::SWAPPED,
                _ => state.with_frame(name, |id| take(&mut id.marks)).unwrap_or_default(),
            };
        }
        if !clear.is_empty() {
            pool.drop_unjustified();
        }
        Ok(())
    }

    /// The pages that this token keeps alive, swapped ones too; or 0 if its pool has already been
    /// counted in `census`, which is a number that no earlier census had.
    pub fn count_pages(&self, census: u64) -> usize {
        let mut state = self.pool.state.lock();
        let is_new = core::mem::replace(&mut state.census, census) != census;
        if is_new { state.resident + state.swapped } else { 0 }
    }
}
