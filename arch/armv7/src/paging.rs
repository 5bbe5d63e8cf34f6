//! Short-descriptor page tables, with `TTBCR.N = 1`, `SCTLR.AFE = 1` and `SCTLR.TRE = 1`.
//!
//! A hardware second-level table is 1 KiB and maps 1 MiB. A leaf table is two of them, side by
//! side in one frame, and a link is the two first-level entries that point to them.
//!
//! ```text
//!  31   12  11   10     9        8       7      5      4        3  2   1   0
//! | frame | nG | S | read-only | shared | dirty | user | accessed | C B | 1 | XN |
//! ```
//! TEX remapping leaves bits 7 and 8 to software. Hardware sets neither accessed nor dirty: an
//! entry without the accessed bit faults, and a clean page is kept read-only.
//!
//! With bits 1 and 0 clear an entry is invalid. Bit 2 then marks a page that allows no access
//! but keeps its frame, and bit 3 a swap slot in bits 4 and up.
//!
//! A huge entry is two *sections* of 1 MiB, in the place of a link:
//!
//! ```text
//!  31   20  17  16     15       11       10      8   5    4   3  2   1    0
//! | frame | nG | S | read-only | user | accessed | domain | XN | C B | 1 | PXN |
//! ```

use pagoda_hal::{
    Domain, Field, Format, HugeEntry, LEAF_ENTRIES, Link, PageFlags, Pfn, Pte, Rights, SwapSlot,
    VirtAddr,
};

const EXECUTE_NEVER: u64 = 1 << 0;
const SMALL_PAGE: u64 = 1 << 1;
const BUFFERABLE: u64 = 1 << 2;
const CACHEABLE: u64 = 1 << 3;
const WRITE_BACK: u64 = BUFFERABLE | CACHEABLE;
const ACCESSED: u64 = 1 << 4;
const USER: u64 = 1 << 5;
const DIRTY: u64 = 1 << 7;
const SHARED: u64 = 1 << 8;
const READ_ONLY: u64 = 1 << 9;
const SHAREABLE: u64 = 1 << 10;
const NOT_GLOBAL: u64 = 1 << 11;

const PARKED: u64 = 1 << 2;
const SWAPPED: u64 = 1 << 3;

const TABLE: u64 = 0b01;
/// In a link: the kernel cannot run what is below it.
const PRIVILEGED_EXECUTE_NEVER: u64 = 1 << 2;
const DOMAIN: u64 = 0xf << 5;
const HARDWARE_TABLE_BYTES: u64 = 1024;

const SECTION_PRIVILEGED_EXECUTE_NEVER: u64 = 1 << 0;
const SECTION: u64 = 1 << 1;
const SECTION_EXECUTE_NEVER: u64 = 1 << 4;
const SECTION_ACCESSED: u64 = 1 << 10;
const SECTION_USER: u64 = 1 << 11;
const SECTION_READ_ONLY: u64 = 1 << 15;
const SECTION_SHAREABLE: u64 = 1 << 16;
const SECTION_NOT_GLOBAL: u64 = 1 << 17;
const SECTION_BYTES: u64 = 1 << 20;

pub const KERNEL_DOMAIN: u64 = 0;
/// The domain of ordinary user memory.
pub const USER_DOMAIN: u64 = 1;
/// The hardware's number for hal's `Domain(0)`.
pub const FIRST_ZYGOTE_DOMAIN: u64 = 2;

const FLAG_BITS: [(PageFlags, u64); 3] =
    [(PageFlags::ACCESSED, ACCESSED), (PageFlags::DIRTY, DIRTY), (PageFlags::SHARED, SHARED)];

pub struct ShortDescriptor;

/// The hardware's number for a link's domain.
#[inline]
pub const fn domain_number(domain: Option<Domain>) -> u64 {
    match domain {
        Some(Domain(number)) => FIRST_ZYGOTE_DOMAIN + number as u64,
        None => USER_DOMAIN,
    }
}

#[inline]
fn bit_if(condition: bool, bit: u64) -> u64 {
    if condition { bit } else { 0 }
}

impl Format for ShortDescriptor {
    const DIRECTORY_BITS: &'static [u32] = &[10];
    const WORD_BYTES: usize = 4;
    const WORDS_PER_LINK: usize = 2;
    const LINKS_PROTECT: bool = false;
    const DOMAINS: u8 = 16 - FIRST_ZYGOTE_DOMAIN as u8;
    const USER_END: VirtAddr = VirtAddr(1 << 31);
    const LEVELS: &'static [&'static str] = &["L1", "L2"];
    const LINK_FIELDS: &'static [Field] =
        &[Field("Table", TABLE), Field("PXN", PRIVILEGED_EXECUTE_NEVER), Field("Domain", DOMAIN)];
    const HUGE_FIELDS: &'static [Field] = &[
        Field("PXN", SECTION_PRIVILEGED_EXECUTE_NEVER),
        Field("Section", SECTION),
        Field("B", BUFFERABLE),
        Field("C", CACHEABLE),
        Field("XN", SECTION_EXECUTE_NEVER),
        Field("Domain", DOMAIN),
        Field("AP[0]", SECTION_ACCESSED),
        Field("AP[1]", SECTION_USER),
        Field("AP[2]", SECTION_READ_ONLY),
        Field("S", SECTION_SHAREABLE),
        Field("nG", SECTION_NOT_GLOBAL),
    ];

    fn pte_fields(word: u64) -> &'static [Field] {
        match Self::decode_pte(word) {
            Pte::Swapped(_) => &[Field("swapped", SWAPPED)],
            _ if word & SMALL_PAGE == 0 => &[
                Field("parked", PARKED),
                Field("AP[0]", ACCESSED),
                Field("nG", NOT_GLOBAL),
                Field("dirty", DIRTY),
                Field("shared", SHARED),
            ],
            _ => &[
                Field("XN", EXECUTE_NEVER),
                Field("Page", SMALL_PAGE),
                Field("B", BUFFERABLE),
                Field("C", CACHEABLE),
                Field("AP[0]", ACCESSED),
                Field("AP[1]", USER),
                Field("AP[2]", READ_ONLY),
                Field("S", SHAREABLE),
                Field("nG", NOT_GLOBAL),
                Field("dirty", DIRTY),
                Field("shared", SHARED),
            ],
        }
    }

    #[inline]
    fn encode_pte(pte: Pte) -> u64 {
        match pte {
            Pte::Empty => 0,
            Pte::Swapped(slot) => u64::from(slot.0) << 4 | SWAPPED,
            Pte::Page { frame, rights, flags } => {
                let access = if rights.is_empty() {
                    PARKED
                } else {
                    (SMALL_PAGE | WRITE_BACK | USER | SHAREABLE)
                        | bit_if(!rights.contains(Rights::WRITE), READ_ONLY)
                        | bit_if(!rights.contains(Rights::EXECUTE), EXECUTE_NEVER)
                };
                let word = (frame.0 as u64) << 12
                    | access
                    | bit_if(!flags.contains(PageFlags::GLOBAL), NOT_GLOBAL);
                FLAG_BITS
                    .iter()
                    .fold(word, |word, &(flag, bit)| word | bit_if(flags.contains(flag), bit))
            }
        }
    }

    #[inline]
    fn decode_pte(word: u64) -> Pte {
        let mut rights = Rights::empty();
        if word & SMALL_PAGE != 0 {
            rights = Rights::READ;
            rights.set(Rights::WRITE, word & READ_ONLY == 0);
            rights.set(Rights::EXECUTE, word & EXECUTE_NEVER == 0);
        } else if word & SWAPPED != 0 {
            return Pte::Swapped(SwapSlot((word >> 4) as u32));
        } else if word & PARKED == 0 {
            return Pte::Empty;
        }
        let mut flags = PageFlags::empty();
        flags.set(PageFlags::GLOBAL, word & NOT_GLOBAL == 0);
        FLAG_BITS.iter().for_each(|&(flag, bit)| flags.set(flag, word & bit != 0));
        Pte::Page { frame: Pfn((word >> 12) as usize), rights, flags }
    }

    #[inline]
    fn copy_on_write(word: u64) -> u64 {
        word | bit_if(word & (SMALL_PAGE | SHARED) == SMALL_PAGE, READ_ONLY)
    }

    #[inline]
    fn encode_link(link: Link, part: usize) -> u64 {
        let table = ((link.table.0 as u64) << 12) + part as u64 * HARDWARE_TABLE_BYTES;
        table | domain_number(link.domain) << 5 | PRIVILEGED_EXECUTE_NEVER | TABLE
    }

    #[inline]
    fn decode_link(word: u64) -> Option<Link> {
        let domain =
            ((word & DOMAIN) >> 5).checked_sub(FIRST_ZYGOTE_DOMAIN).map(|it| Domain(it as u8));
        (word & 0b11 == TABLE).then_some(Link {
            table: Pfn((word >> 12) as usize),
            writable: true,
            domain,
        })
    }

    fn encode_huge(HugeEntry { first, rights }: HugeEntry, part: usize) -> u64 {
        (((first.0 as u64) << 12) + part as u64 * SECTION_BYTES)
            | (WRITE_BACK | SECTION_ACCESSED | SECTION_USER | SECTION_SHAREABLE)
            | (SECTION_NOT_GLOBAL | USER_DOMAIN << 5)
            | bit_if(!rights.is_empty(), SECTION | SECTION_PRIVILEGED_EXECUTE_NEVER)
            | bit_if(!rights.contains(Rights::WRITE), SECTION_READ_ONLY)
            | bit_if(!rights.contains(Rights::EXECUTE), SECTION_EXECUTE_NEVER)
    }

    fn decode_huge(word: u64) -> Option<HugeEntry> {
        let mut rights = Rights::READ;
        rights.set(Rights::WRITE, word & SECTION_READ_ONLY == 0);
        rights.set(Rights::EXECUTE, word & SECTION_EXECUTE_NEVER == 0);
        let first = Pfn((word >> 12) as usize / LEAF_ENTRIES * LEAF_ENTRIES);
        (word & SECTION != 0).then_some(HugeEntry { first, rights })
    }
}
