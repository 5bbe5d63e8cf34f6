//! What has been sent to a socket and not yet read.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use pagoda_core::Kernel;
use pagoda_vm::{Charge, Quota};

use super::passing::Files;
use crate::errno::{Errno, Result};
use crate::fallible::try_arc;

pub const CAPACITY: usize = 256 << 10;
/// About what a chunk takes of the heap beside its bytes.
pub const CHUNK_COST: usize = 128;

/// About how much of the heap a descriptor in flight keeps alive.
const FILE_COST: usize = 512;

/// Limits the queued data of all sockets together, since it outlives its senders.
static QUOTA: Quota = Quota::new();
/// Each byte is charged this many times over, which makes the limit an eighth of RAM.
const WEIGHT: usize = 4;

/// Up to a page of one write. A reader takes a chunk out of the queue and only then copies it, with
/// no lock held.
pub struct Chunk {
    data: Arc<(Vec<u8>, Charge)>,
    unread: Range<usize>,
    pub files: Files,
}

impl Chunk {
    /// Charges `bytes` to the quota and takes `files`. `ENOBUFS` if the quota is used up.
    pub fn new(bytes: Vec<u8>, files: &mut Files) -> Result<Self> {
        let cost = WEIGHT * (bytes.len() + CHUNK_COST + files.len() * FILE_COST);
        if cost > QUOTA.left::<Kernel>() {
            return Err(Errno::ENOBUFS);
        }
        let (unread, data) = (0..bytes.len(), try_arc((bytes, QUOTA.charge(cost)))?);
        Ok(Self { unread, data, files: core::mem::take(files) })
    }

    /// The part of the chunk that has not been read.
    pub fn bytes(&self) -> &[u8] {
        &self.data.0[self.unread.clone()]
    }

    fn part(&self, skip: usize, most: usize) -> Self {
        let start = self.unread.start + skip;
        let unread = start..start + most.min(self.unread.end - start);
        Self { data: self.data.clone(), unread, files: Files::new() }
    }
}

/// The chunks that wait to be read, oldest first.
#[derive(Default)]
pub struct ReceiveQueue {
    chunks: VecDeque<Chunk>,
    unread: usize,
}

impl ReceiveQueue {
    /// How many bytes are waiting.
    pub fn unread(&self) -> usize {
        self.unread
    }

    /// True if a sender may add a chunk. So each sender can exceed the capacity by one chunk.
    pub fn has_room(&self) -> bool {
        self.unread + self.chunks.len() * CHUNK_COST < CAPACITY
    }

    /// Adds a chunk at the end, or gives one back to the front. If that fails, the chunk keeps its
    /// files.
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

    /// Removes up to `most` bytes of the first chunk, with its descriptors.
    pub fn take(&mut self, most: usize) -> Option<Chunk> {
        let first = self.chunks.front_mut()?;
        let chunk = Chunk { files: core::mem::take(&mut first.files), ..first.part(0, most) };
        first.unread.start = chunk.unread.end;
        self.chunks.pop_front_if(|first| first.unread.is_empty());
        self.unread -= chunk.unread.len();
        Some(chunk)
    }

    /// Up to `most` bytes of the chunk that holds byte `skip`, with copies of its descriptors.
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
