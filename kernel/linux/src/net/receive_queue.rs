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
const CHUNK_COST: usize = 128;

/// And what a descriptor in flight keeps alive.
const FILE_COST: usize = 512;

/// All sockets' data together, which outlives its senders.
static QUOTA: Quota = Quota::new();
/// Makes that an eighth of RAM.
const WEIGHT: usize = 4;

/// Descriptors on their way to another process.
pub type Files = Vec<Arc<OpenFile>>;

/// A reader takes a piece out and only then copies it, with no lock held.
pub struct Chunk {
    data: Arc<(Vec<u8>, Charge)>,
    unread: Range<usize>,
    pub files: Files,
}

impl Chunk {
    pub fn new(bytes: Vec<u8>, files: &mut Files) -> Result<Self> {
        let cost = WEIGHT * (bytes.len() + CHUNK_COST + files.len() * FILE_COST);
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
pub struct ReceiveQueue {
    chunks: VecDeque<Chunk>,
    unread: usize,
}

impl ReceiveQueue {
    pub fn unread(&self) -> usize {
        self.unread
    }

    /// Each sender may go past the capacity by one piece.
    pub fn has_room(&self) -> bool {
        self.unread + self.chunks.len() * CHUNK_COST < CAPACITY
    }

    /// Adds a piece at the end, or gives one back to the front. Its files go only if it does.
    pub fn put(&mut self, chunk: &mut Chunk, at_front: bool) -> Result<()> {
        self.chunks.try_reserve(1)?;
        let chunk = Chunk { files: core::mem::take(&mut chunk.files), ..chunk.part(0, usize::MAX) };
        self.unread += chunk.unread.len();
        if at_front {
            self.chunks.push_front(chunk)
        } else {
            self.chunks.push_back(chunk)
        }
        Ok(())
    }

    pub fn take(&mut self, most: usize) -> Option<Chunk> {
        let first = self.chunks.front_mut()?;
        let chunk = Chunk { files: core::mem::take(&mut first.files), ..first.part(0, most) };
        first.unread.start = chunk.unread.end;
        self.chunks.pop_front_if(|first| first.unread.is_empty());
        self.unread -= chunk.unread.len();
        Some(chunk)
    }

    /// Up to `most` bytes of the piece that holds byte `skip`, with copies of its descriptors.
    pub fn peek(&self, mut skip: usize, most: usize) -> Result<Option<Chunk>> {
        for chunk in &self.chunks {
            if skip < chunk.unread.len() {
                let mut part = chunk.part(skip, most);
                part.files.try_reserve_exact(chunk.files.len())?;
                part.files.extend_from_slice(&chunk.files);
                return Ok(Some(part));
            }
            skip -= chunk.unread.len();
        }
        Ok(None)
    }
}
