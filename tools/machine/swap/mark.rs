//! Marks a file or an export as swap, unless it holds something else, and empties it afterwards.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use pagoda_wire::swap::{SIGNATURE, SIGNATURE_PAGE};

use crate::options::SWAP_SIZES;

const CHUNK: usize = 1 << 20;

pub trait Store {
    fn size(&self) -> Result<u64>;
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<()>;
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()>;
    /// Makes a range zero without transferring it. Not every store can.
    fn zero(&mut self, range: Range<u64>) -> Result<()>;
}

impl Store for File {
    fn size(&self) -> Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        Ok(self.read_exact_at(bytes, offset)?)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.write_all_at(bytes, offset)?)
    }

    #[cfg(target_os = "linux")]
    fn zero(&mut self, range: Range<u64>) -> Result<()> {
        use rustix::fs::{FallocateFlags, fallocate};
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(fallocate(&*self, hole, range.start, range.end - range.start)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn zero(&mut self, _range: Range<u64>) -> Result<()> {
        anyhow::bail!("punching a hole needs a Linux host")
    }
}

/// Writes nothing unless every byte is zero or was marked before, or `overwrite` is set.
pub fn claim(store: &mut impl Store, overwrite: bool) -> Result<()> {
    let size = store.size()?;
    ensure!(SWAP_SIZES.contains(&size), "it has {size} bytes, and swap takes 1M to 64G");
    if !overwrite {
        let (mut chunk, zeros) = (vec![0; CHUNK], vec![0; CHUNK]);
        store.read(0, &mut chunk[..SIGNATURE_PAGE])?;
        let marked = marked_size(&chunk[..SIGNATURE_PAGE]).unwrap_or(0);
        for offset in (marked..size).step_by(CHUNK) {
            let part = &mut chunk[..(size - offset).min(CHUNK as u64) as usize];
            store.read(offset, part)?;
            ensure!(zeros.starts_with(part), "it holds other data; --swap-overwrite destroys that");
        }
    }
    store.write(0, &signature_page(size))
}

/// Makes all that was marked zero, but for the signature. A store that has lost its signature may
/// be another's by now, and is left alone.
pub fn discard(store: &mut impl Store) -> Result<()> {
    let (mut chunk, zeros) = (vec![0; CHUNK], vec![0; CHUNK]);
    store.read(0, &mut chunk[..SIGNATURE_PAGE])?;
    let marked = marked_size(&chunk[..SIGNATURE_PAGE]).context("the swap signature is gone")?;
    let (start, end) = (SIGNATURE_PAGE as u64, marked.min(store.size()?));
    if start >= end || store.zero(start..end).is_ok() {
        return Ok(());
    }
    for offset in (start..end).step_by(CHUNK) {
        let part = &mut chunk[..(end - offset).min(CHUNK as u64) as usize];
        store.read(offset, part)?;
        // Writing over a hole would take up space.
        if !zeros.starts_with(part) {
            store.write(offset, &zeros[..part.len()])?;
        }
    }
    Ok(())
}

fn signature_page(size: u64) -> Vec<u8> {
    let mut page = format!("{SIGNATURE}{size}\n").into_bytes();
    page.resize(SIGNATURE_PAGE, 0);
    page
}

/// A format that leaves the first sector alone still spoils the rest of the page.
fn marked_size(page: &[u8]) -> Option<u64> {
    let size = str::from_utf8(page).ok()?.strip_prefix(SIGNATURE)?.lines().next()?.parse().ok()?;
    (page == signature_page(size)).then_some(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature page of a file of 1 MiB in format 1. Later versions must still accept it.
    const FORMAT_1: &[u8] = include_bytes!("format-1.signature");

    /// A store that has no quick way to zero a range.
    impl Store for Vec<u8> {
        fn size(&self) -> Result<u64> {
            Ok(self.len() as u64)
        }

        fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<()> {
            bytes.copy_from_slice(&self[offset as usize..][..bytes.len()]);
            Ok(())
        }

        fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
            self[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        }

        fn zero(&mut self, _range: Range<u64>) -> Result<()> {
            anyhow::bail!("not supported")
        }
    }

    fn used_in_format_1() -> Vec<u8> {
        let mut store = FORMAT_1.to_vec();
        store.resize(CHUNK, 7);
        store
    }

    #[test]
    fn a_store_of_format_1_is_accepted_with_its_old_pages() {
        claim(&mut used_in_format_1(), false).unwrap();
    }

    #[test]
    fn only_what_is_marked_is_discarded() {
        let mut store = [used_in_format_1(), vec![9]].concat();
        discard(&mut store).unwrap();
        assert!(store == [FORMAT_1, &vec![0; CHUNK - SIGNATURE_PAGE], &[9]].concat());
        let mut foreign = vec![9; CHUNK];
        assert!(discard(&mut foreign).is_err() && foreign == vec![9; CHUNK]);
    }
}
