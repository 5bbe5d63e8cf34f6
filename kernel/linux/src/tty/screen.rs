//! A terminal's output, and what the output flags do to it.

use alloc::collections::VecDeque;

use linux_raw_sys::general::{OCRNL, ONLCR, ONLRET, ONOCR, OPOST, TABDLY, XTABS};

use crate::errno::Result;

const TAB_STOP: usize = 8;

/// The output of a terminal that the master side has yet to read.
#[derive(Default)]
pub struct OutputQueue {
    /// What the master has yet to read.
    pub output: VecDeque<u8>,
    /// Where the cursor is, as far as the bytes tell.
    column: usize,
}

impl OutputQueue {
    /// Adds all of `bytes` to the output, translated as `flags` say, or fails and adds none.
    pub fn show(&mut self, bytes: &[u8], flags: u32) -> Result<()> {
        let expands_tabs = flags & TABDLY == XTABS;
        self.output.try_reserve(bytes.len() * if expands_tabs { TAB_STOP } else { 2 })?;
        if flags & OPOST == 0 {
            self.output.extend(bytes);
            return Ok(());
        }
        let (has, column) = (|flag| flags & flag != 0, &mut self.column);
        for byte in bytes {
            let (same, to_tab) = (core::slice::from_ref(byte), TAB_STOP - *column % TAB_STOP);
            let after_newline = if has(ONLRET) { 0 } else { *column };
            let (shown, next): (&[u8], _) = match byte {
                b'\n' if has(ONLCR) => (b"\r\n", 0),
                b'\n' => (same, after_newline),
                b'\r' if has(ONOCR) && *column == 0 => (b"", 0),
                b'\r' if has(OCRNL) => (b"\n", after_newline),
                b'\r' => (same, 0),
                b'\t' if expands_tabs => (&[b' '; TAB_STOP][..to_tab], column.wrapping_add(to_tab)),
                b'\t' => (same, column.wrapping_add(to_tab)),
                b'\x08' => (same, column.saturating_sub(1)),
                // Control characters take no room, nor do the later bytes of one in UTF-8.
                ..0x20 | 0x7f..0xc0 => (same, *column),
                _ => (same, column.wrapping_add(1)),
            };
            self.output.extend(shown);
            *column = next;
        }
        Ok(())
    }
}
