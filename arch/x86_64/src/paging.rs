//! Four-level page tables.
//!
//! ```text
//!  63  51      12  11      10      9     8   6   5   2   1   0
//! | NX | frame | swapped | parked | shared | G | D | A | U | W | P |
//! ```
//! Bits 9 to 11 are software's. A *parked* entry keeps the frame of a page that allows no access.
//! A *swapped* one holds a slot in place of the frame. Neither is present.

use pagoda_hal::{
    Field, Format, HugeEntry, LEAF_SPAN, Link, PageFlags, Pfn, Pte, Rights, SwapSlot, VirtAddr,
};

pub const PRESENT: u64 = 1 << 0;
pub const WRITABLE: u64 = 1 << 1;
pub const USER: u64 = 1 << 2;
/// Write-through and cache-disable, which together select the uncached memory type.
pub const UNCACHED: u64 = 0b11 << 3;
/// Write-through alone, to which the port gives this other type.
pub const WRITE_COMBINING: u64 = 1 << 3;
pub const ACCESSED: u64 = 1 << 5;
pub const DIRTY: u64 = 1 << 6;
/// In a directory entry: it maps memory itself. The manual calls it PS.
pub const LARGE: u64 = 1 << 7;
pub const GLOBAL: u64 = 1 << 8;
const SHARED: u64 = 1 << 9;
const PARKED: u64 = 1 << 10;
const SWAPPED: u64 = 1 << 11;
pub const NO_EXECUTE: u64 = 1 << 63;
pub const FRAME: u64 = 0x000f_ffff_ffff_f000;

const FLAG_BITS: [(PageFlags, u64); 4] = [
    (PageFlags::ACCESSED, ACCESSED),
    (PageFlags::DIRTY, DIRTY),
    (PageFlags::GLOBAL, GLOBAL),
    (PageFlags::SHARED, SHARED),
];

pub struct FourLevel;

#[inline]
fn bit_if(condition: bool, bit: u64) -> u64 {
    if condition { bit } else { 0 }
}

#[inline]
fn frame_of(word: u64) -> Pfn {
    Pfn(((word & FRAME) >> 12) as usize)
}

impl Format for FourLevel {
    const DIRECTORY_BITS: &'static [u32] = &[9, 9, 9];
    const WORD_BYTES: usize = 8;
    const WORDS_PER_LINK: usize = 1;
    const LINKS_PROTECT: bool = true;
    const CONFLICTS_ABORT: bool = false;
    // Short of the canonical boundary, so that SYSCALL never leaves a non-canonical return address.
    const USER_END: VirtAddr = VirtAddr((1 << 47) - LEAF_SPAN);
    const LEVELS: &'static [&'static str] = &["PML4", "PDPT", "PD", "PT"];
    const LINK_FIELDS: &'static [Field] =
        &[Field("P", PRESENT), Field("R/W", WRITABLE), Field("U/S", USER), Field("A", ACCESSED)];
    const HUGE_FIELDS: &'static [Field] = &[
        Field("P", PRESENT),
        Field("R/W", WRITABLE),
        Field("U/S", USER),
        Field("A", ACCESSED),
        Field("D", DIRTY),
        Field("PS", LARGE),
        Field("XD", NO_EXECUTE),
    ];

    fn pte_fields(_word: u64) -> &'static [Field] {
        &[
            Field("P", PRESENT),
            Field("R/W", WRITABLE),
            Field("U/S", USER),
            Field("A", ACCESSED),
            Field("D", DIRTY),
            Field("G", GLOBAL),
            Field("XD", NO_EXECUTE),
            Field("shared", SHARED),
            Field("parked", PARKED),
            Field("swapped", SWAPPED),
        ]
    }

    #[inline]
    fn encode_pte(pte: Pte) -> u64 {
        match pte {
            Pte::Empty => 0,
            Pte::Swapped(slot) => u64::from(slot.0) << 12 | SWAPPED,
            Pte::Page { frame, rights, flags } => {
                let word = (frame.0 as u64) << 12
                    | if rights.is_empty() { PARKED } else { PRESENT | USER }
                    | bit_if(rights.contains(Rights::WRITE), WRITABLE)
                    | bit_if(!rights.contains(Rights::EXECUTE), NO_EXECUTE);
                FLAG_BITS
                    .iter()
                    .fold(word, |word, &(flag, bit)| word | bit_if(flags.contains(flag), bit))
            }
        }
    }

    #[inline]
    fn decode_pte(word: u64) -> Pte {
        if word & (PRESENT | PARKED) == 0 {
            return match word & SWAPPED {
                0 => Pte::Empty,
                _ => Pte::Swapped(SwapSlot((word >> 12) as u32)),
            };
        }
        let mut rights = Rights::empty();
        rights.set(Rights::READ, word & PRESENT != 0);
        rights.set(Rights::WRITE, word & WRITABLE != 0);
        rights.set(Rights::EXECUTE, word & NO_EXECUTE == 0);
        let mut flags = PageFlags::empty();
        FLAG_BITS.iter().for_each(|&(flag, bit)| flags.set(flag, word & bit != 0));
        Pte::Page { frame: frame_of(word), rights, flags }
    }

    #[inline]
    fn copy_on_write(word: u64) -> u64 {
        word & !bit_if(word & SHARED == 0, WRITABLE)
    }

    #[inline]
    fn encode_link(link: Link, _part: usize) -> u64 {
        // Accessed from the start, so that the walker never writes to a directory.
        (link.table.0 as u64) << 12 | PRESENT | USER | ACCESSED | bit_if(link.writable, WRITABLE)
    }

    #[inline]
    fn decode_link(word: u64) -> Option<Link> {
        (word & (PRESENT | LARGE) == PRESENT).then(|| Link {
            table: frame_of(word),
            writable: word & WRITABLE != 0,
            domain: None,
        })
    }

    fn encode_huge(HugeEntry { first, rights }: HugeEntry, _part: usize) -> u64 {
        let flags = PageFlags::ACCESSED | PageFlags::DIRTY;
        Self::encode_pte(Pte::Page { frame: first, rights, flags }) | LARGE
    }

    fn decode_huge(word: u64) -> Option<HugeEntry> {
        let Pte::Page { frame: first, rights, .. } = Self::decode_pte(word) else { return None };
        (word & (PRESENT | LARGE) == PRESENT | LARGE).then_some(HugeEntry { first, rights })
    }
}
