//! What has been sent to a socket and not yet read.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use pagoda_core::Kernel;
use pagoda_vm::{Charge, Quota};

use crate::errno::{Errno, Result};
use crate::fallible::try_arc;
use crate::vfs::open_file::OpenFile;

pub const CAPACITY: usize = 256 << 10;
/// About what a piece takes of the heap beside its bytes.
const PIECE_COST: usize = 128;

/// And what a descriptor in flight keeps alive.
const FILE_COST: usize = 512;

/// All sockets' data together, which outlives its senders.
static QUOTA: Quota = Quota::new();
/// Makes that an eighth of RAM.
const WEIGHT: usize = 4;

/// Descriptors on their way to another process.
pub type Files = Vec<Arc<OpenFile>>;

/// A reader takes a piece out and only then copies it, with no lock held.
pub struct Piece {
    data: Arc<(Vec<u8>, Charge)>,
    unread: Range<usize>,
    pub files: Files,
}

impl Piece {
    pub fn new(bytes: Vec<u8>, files: &mut Files) -> Result<Self> {
        let cost = WEIGHT * (bytes.len() + PIECE_COST + files.len() * FILE_COST);
        if cost > QUOTA.left::<Kernel>() {
            return Err(Errno::ENOBUFS);
        }
        let (unread, data) = (0..bytes.len(), try_arc((bytes, QUOTA.charge(cost)))?);
        Ok(Self { unread, data, files: core::mem::take(files) })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.data.0[self.unread.clone()]
    }

    fn part(&self, skip: usize, most: usize) -> Self {
        let start = self.unread.start + skip;
        let unread = start..start + most.min(self.unread.end - start);
        Self { data: self.data.clone(), unread, files: Files::new() }
    }
}

#[derive(Default)]
pub struct Inbox {
    pieces: VecDeque<Piece>,
    unread: usize,
}

impl Inbox {
    pub fn unread(&self) -> usize {
        self.unread
    }

    /// Each sender may go past the capacity by one piece.
    pub fn has_room(&self) -> bool {
        self.unread + self.pieces.len() * PIECE_COST < CAPACITY
    }

    /// Adds a piece at the end, or gives one back to the front. Its files go only if it does.
    pub fn put(&mut self, piece: &mut Piece, at_front: bool) -> Result<()> {
        self.pieces.try_reserve(1)?;
        let piece = Piece { files: core::mem::take(&mut piece.files), ..piece.part(0, usize::MAX) };
        self.unread += piece.unread.len();
        if at_front {
            self.pieces.push_front(piece)
        } else {
            self.pieces.push_back(piece)
        }
        Ok(())
    }

    pub fn take(&mut self, most: usize) -> Option<Piece> {
        let first = self.pieces.front_mut()?;
        let piece = Piece { files: core::mem::take(&mut first.files), ..first.part(0, most) };
        first.unread.start = piece.unread.end;
        self.pieces.pop_front_if(|first| first.unread.is_empty());
        self.unread -= piece.unread.len();
        Some(piece)
    }

    /// Up to `most` bytes of the piece that holds byte `skip`, with copies of its descriptors.
    pub fn peek(&self, mut skip: usize, most: usize) -> Result<Option<Piece>> {
        for piece in &self.pieces {
            if skip < piece.unread.len() {
                let mut part = piece.part(skip, most);
                part.files.try_reserve_exact(piece.files.len())?;
                part.files.extend_from_slice(&piece.files);
                return Ok(Some(part));
            }
            skip -= piece.unread.len();
        }
        Ok(None)
    }
}
