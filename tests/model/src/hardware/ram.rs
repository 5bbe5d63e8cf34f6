//! Physical memory, from address 0.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};

use super::PAGE;

pub const BLANK: &[u8] = &[0; 256];

pub struct Ram {
    base: *mut u8,
    layout: Layout,
}

impl Ram {
    /// Memory that holds `fill` in every byte.
    pub fn new(frames: usize, fill: u8) -> Self {
        assert!(frames > 0);
        let layout = Layout::from_size_align(frames * PAGE as usize, PAGE as usize).unwrap();
        // SAFETY: the layout is not empty.
        let base = unsafe { alloc(layout) };
        if base.is_null() {
            handle_alloc_error(layout);
        }
        // SAFETY: just allocated, with this size.
        unsafe { base.write_bytes(fill, layout.size()) };
        Self { base, layout }
    }

    /// Where `len` bytes at `address` lie on the host.
    pub fn pointer(&self, address: u64, len: usize) -> *mut u8 {
        assert!(address as usize + len <= self.layout.size(), "{address:#x} is outside RAM");
        self.base.wrapping_add(address as usize)
    }

    /// Reads a word of 4 or 8 bytes.
    #[inline]
    pub fn read(&self, address: u64, len: usize) -> u64 {
        let word = self.pointer(address, len);
        // SAFETY: `pointer` checks the bounds, and a `Ram` stays on one thread.
        unsafe {
            match len {
                4 => word.cast::<u32>().read_unaligned().into(),
                8 => word.cast::<u64>().read_unaligned(),
                _ => panic!("no word has {len} bytes"),
            }
        }
    }

    #[inline]
    pub fn write(&self, address: u64, len: usize, word: u64) {
        // SAFETY: as in `read`.
        unsafe { self.pointer(address, len).copy_from(word.to_le_bytes()[..len].as_ptr(), len) };
    }

    /// Whether `BLANK` is at `address`. Most of a table is.
    #[inline]
    pub fn is_blank(&self, address: u64) -> bool {
        // SAFETY: as in `read`.
        unsafe {
            std::slice::from_raw_parts(self.pointer(address, BLANK.len()), BLANK.len()) == BLANK
        }
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` with this layout.
        unsafe { dealloc(self.base, self.layout) };
    }
}
