//! The files of `/proc/PID` that show the mechanisms: a heading, then rows of tab-separated fields.
//!
//! Each row is one moment's. No lock is held from one to the next, or while it is written.

use core::fmt;
use core::fmt::Display;

use pagoda_core::machine::cpu_count;
use pagoda_core::{Kernel, Native, Space};
use pagoda_hal::{Field, Format, HugeEntry, Link, Mmu, Pte, VirtAddr};
use pagoda_vm::mechanisms::{Pager, Token};
use pagoda_vm::{Backing, LOWEST_ADDRESS};

use super::memory::letters;
use crate::errno::Result;
use crate::process::Process;
use crate::vfs::MAX_DESCRIPTORS;
use crate::vfs::seq_file::Text;

type Paging = <Native as Mmu>::Format;

/// Where the next rows start, or `None` after the last. Only the first rows start at 0.
type Next = Result<Option<usize>>;

/// A file that is a heading followed by rows.
pub struct Listing {
    heading: &'static str,
    rows: fn(&Process, &Space, &mut Text, usize) -> Next,
}

pub const TABLES: Listing = Listing { heading: "ADDRESS\tTABLE\tENTRIES\tSHARERS", rows: table };
pub const EPOCHS: Listing =
    Listing { heading: "RING\tVERSION\tADDRESS\tHELD\tFRAMES\tWAITS FOR", rows: epochs };
pub const RESERVATIONS: Listing = Listing { heading: "ADDRESS\tFRAME\tPAGES", rows: reservation };
pub const TOKENS: Listing =
    Listing { heading: "HELD BY\tPOOL\tKIND\tRIGHTS\tFRAMES\tSWAPPED\tTLB", rows: token };

impl Listing {
    /// Writes the rows that start at `from`. A process that has exited has only the heading.
    pub fn piece(&self, process: &Process, text: &mut Text, from: usize) -> Next {
        if from == 0 {
            writeln!(text, "{}", self.heading)?;
        }
        process.image().map_or(Ok(None), |image| (self.rows)(process, &image.space, text, from))
    }
}

/// Writes `items` with spaces between them, or `-` if there are none.
fn write_all(text: &mut Text, items: impl IntoIterator<Item: Display>) -> Result<()> {
    let mut separator = "";
    for item in items {
        write!(text, "{}{item}", core::mem::replace(&mut separator, " "))?;
    }
    if separator.is_empty() { text.push(b"-") } else { Ok(()) }
}

fn hex(number: usize) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{number:#x}"))
}

/// Writes the page-table entry for `address` at each level.
pub fn walk(process: &Process, text: &mut Text, address: VirtAddr) -> Result<()> {
    writeln!(text, "LEVEL\tTABLE\tINDEX\tENTRY\tMEANING\tBITS")?;
    let Some(image) = process.image() else { return Ok(()) };
    for (level, step) in image.space.walk(address).into_iter().enumerate() {
        let (name, word, width) = (Paging::LEVELS[level], step.word, 2 + 2 * Paging::WORD_BYTES);
        write!(text, "{name}\t{:#x}\t{}\t{word:#0width$x}\t", step.table.0, step.index)?;
        let is_directory = level < Paging::DIRECTORY_BITS.len();
        let huge = Paging::decode_huge(word).filter(|_| is_directory);
        let fields: &[Field] = if let Some(HugeEntry { first, rights }) = huge {
            write!(text, "huge page, from frame {:#x} {}", first.0, letters(rights))?;
            Paging::HUGE_FIELDS
        } else if is_directory {
            match Paging::decode_link(word) {
                Some(Link { writable: true, .. }) => write!(text, "table"),
                Some(_) => write!(text, "table, read-only"),
                None => write!(text, "nothing"),
            }?;
            Paging::LINK_FIELDS
        } else {
            match Paging::decode_pte(word) {
                Pte::Page { frame, rights, .. } => {
                    write!(text, "frame {:#x} {}", frame.0, letters(rights))
                }
                Pte::Swapped(slot) => write!(text, "swap slot {}", slot.0),
                Pte::Empty => write!(text, "nothing"),
            }?;
            Paging::pte_fields(word)
        };
        text.push(b"\t")?;
        write_all(text, fields.iter().filter_map(|field| field.in_word(word)))?;
        text.push(b"\n")?;
    }
    Ok(())
}

fn table(_: &Process, space: &Space, text: &mut Text, from: usize) -> Next {
    let Some(it) = space.table_from(VirtAddr(from)) else { return Ok(None) };
    writeln!(text, "{:#x}\t{:#x}\t{}\t{}", it.span.start.0, it.frame.0, it.entries, it.sharers)?;
    Ok(Some(it.span.end.0))
}

fn epochs(_: &Process, space: &Space, text: &mut Text, cpu: usize) -> Next {
    for epoch in space.epochs_on(cpu) {
        write!(text, "{cpu}\t{}\t", epoch.version)?;
        write_all(text, epoch.address.map(|address| hex(address.0)))?;
        write!(text, "\t{}\t", epoch.pages)?;
        write_all(text, epoch.first_frames.iter().map(|frame| hex(frame.0)))?;
        text.push(b"\t")?;
        write_all(
            text,
            epoch.lagging.iter().map(|cpu| fmt::from_fn(move |f| write!(f, "cpu{cpu}"))),
        )?;
        text.push(b"\n")?;
    }
    Ok(Some(cpu + 1).filter(|&next| next < cpu_count()))
}

fn reservation(_: &Process, space: &Space, text: &mut Text, from: usize) -> Next {
    let Some(it) = space.reservation_from(VirtAddr(from)) else { return Ok(None) };
    write!(text, "{:#x}\t{:#x}\t", it.pages.start.0, it.first_frame.0)?;
    for slot in 0..it.pages.page_count() {
        text.push(match [it.in_use, it.unclaimed].map(|slots| slots >> slot & 1 == 1) {
            [_, true] => b".",
            [true, _] => b"#",
            _ => b"x",
        })?;
    }
    text.push(b"\n").and(Ok(Some(it.pages.end.0)))
}

/// Writes one row of `tokens`. Descriptors come first, since their numbers are below every address,
/// and then regions.
fn token(process: &Process, space: &Space, text: &mut Text, from: usize) -> Next {
    const { assert!(MAX_DESCRIPTORS <= LOWEST_ADDRESS.0) };
    let describe = |text: &mut Text, token: &Token<Kernel>| {
        let (pool, rights) = (token.pool_facts(), letters(token.rights()));
        let kind = if token.is_owner() { "owner" } else { "derived" };
        write!(text, "\t{}\t{kind}\t{rights}\t{}\t{}\t", pool.id, pool.resident, pool.swapped)
    };
    if from < LOWEST_ADDRESS.0 {
        let files = process.files.lock().upgrade();
        let Some(files) = files.filter(|files| files.used().contains(&from)) else {
            return Ok(Some(LOWEST_ADDRESS.0));
        };
        if let Ok(token) = files.pick_handle(from, |handle| handle.token().cloned()) {
            write!(text, "fd {from}")?;
            describe(text, &token)?;
            text.push(b"-\n")?;
        }
        return Ok(Some(from + 1));
    }
    let Some((range, mapping)) = space.mapping_from(VirtAddr(from)) else { return Ok(None) };
    if let Backing::Pager(Pager::Region(region)) = &mapping.backing {
        write!(text, "region {:#x}", range.start.0)?;
        describe(text, region.token())?;
        let (used, capacity) = region.translations();
        writeln!(text, "{used}/{capacity}")?;
    }
    Ok(Some(range.end.0))
}
