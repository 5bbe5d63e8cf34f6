//! Page-table geometry and encodings.
//!
//! A tree has *directories*, whose entries are [`Link`]s, above *leaf tables*, whose entries are
//! [`Pte`]s. In every format a leaf table is one frame that maps 2 MiB. A [`HugeEntry`] can stand
//! in the place of a link to a leaf table, and maps those 2 MiB by itself.

use core::fmt;

use crate::{PAGE_SIZE, Pfn, VirtAddr};

pub const LEAF_ENTRIES: usize = 512;
pub const LEAF_SPAN: usize = LEAF_ENTRIES * PAGE_SIZE;

bitflags::bitflags! {
    /// What a mapping allows, or what an access needs. The values are Linux's `PROT_*`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Rights: u8 {
        const READ = 1;
        const WRITE = 2;
        const EXECUTE = 4;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PageFlags: u8 {
        const ACCESSED = 1;
        const DIRTY = 2;
        /// Matches in the TLB under every tag.
        const GLOBAL = 4;
        /// Part of a `MAP_SHARED` mapping, so never copied on write. Hardware ignores it.
        const SHARED = 8;
    }
}

/// A page's place on a swap device. Every format holds at least 24 bits of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwapSlot(pub u32);

/// A leaf entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pte {
    /// Encoded as zero.
    Empty,
    /// With no rights it keeps its frame, but hardware sees no entry. Any right includes `READ`.
    Page {
        frame: Pfn,
        rights: Rights,
        flags: PageFlags,
    },
    Swapped(SwapSlot),
}

/// One of the protection domains that guard zygotes' global entries, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Domain(pub u8);

/// A directory entry that points to a lower table. An absent link is encoded as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub table: Pfn,
    /// Always true in a format without [`Format::LINKS_PROTECT`].
    pub writable: bool,
    /// `None` is ordinary user memory. Always so in a format without [`Format::DOMAINS`].
    pub domain: Option<Domain>,
}

/// An entry of the lowest directory that maps [`LEAF_ENTRIES`] consecutive frames. It is always
/// marked accessed and dirty, so hardware never writes to it, and it is never global.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HugeEntry {
    /// A multiple of [`LEAF_ENTRIES`].
    pub first: Pfn,
    /// With no rights, hardware sees no entry, and yet the word is not zero.
    pub rights: Rights,
}

/// A name for adjacent bits of an entry: the manual's, or in lower case if they are software's.
#[derive(Clone, Copy, Debug)]
pub struct Field(pub &'static str, pub u64);

impl Field {
    /// `NAME` for one bit that is set, `NAME=VALUE` for several, and nothing if all are clear.
    pub fn in_word(self, word: u64) -> Option<impl fmt::Display> {
        let Self(name, mask) = self;
        let value = (word & mask) >> mask.trailing_zeros();
        (value != 0).then_some(fmt::from_fn(move |f| {
            if mask.is_power_of_two() { f.write_str(name) } else { write!(f, "{name}={value}") }
        }))
    }
}

/// One architecture's page tables. Words narrower than 64 bits use the low bits.
pub trait Format: 'static {
    /// Address bits resolved by each level of directories, from the root down.
    const DIRECTORY_BITS: &'static [u32];
    /// Width of a hardware entry: 4 or 8.
    const WORD_BYTES: usize;
    /// Consecutive hardware entries that make up one link.
    const WORDS_PER_LINK: usize;
    /// Whether a link can write-protect everything below it.
    const LINKS_PROTECT: bool;
    /// Whether a TLB that holds two frames for one page may abort, and not just use either.
    const CONFLICTS_ABORT: bool = true;
    /// How many [`Domain`]s a link can name.
    const DOMAINS: u8 = 0;
    /// The end of the addresses that user mappings may use: a multiple of [`LEAF_SPAN`].
    const USER_END: VirtAddr;
    /// What the manual calls each level, from the root to the leaf table.
    const LEVELS: &'static [&'static str];
    /// The bits of a link, besides its address.
    const LINK_FIELDS: &'static [Field];
    /// The bits of a huge entry, besides its address.
    const HUGE_FIELDS: &'static [Field];

    /// The bits of this leaf entry, besides its frame or slot.
    fn pte_fields(word: u64) -> &'static [Field];
    fn encode_pte(pte: Pte) -> u64;
    fn decode_pte(word: u64) -> Pte;
    /// A leaf entry without the right to write, unless it is [`PageFlags::SHARED`]. Any other word
    /// comes back as it is. `fork` does this to every entry, so it works on the bits directly.
    fn copy_on_write(word: u64) -> u64;
    /// The link's hardware entry number `part`, below [`Self::WORDS_PER_LINK`].
    fn encode_link(link: Link, part: usize) -> u64;
    /// Decodes a link's first hardware entry. A huge entry is no link.
    fn decode_link(word: u64) -> Option<Link>;
    /// The huge entry's hardware entry number `part`, below [`Self::WORDS_PER_LINK`].
    fn encode_huge(entry: HugeEntry, part: usize) -> u64;
    /// Decodes any hardware entry of a huge entry that has some right.
    fn decode_huge(word: u64) -> Option<HugeEntry>;
}
