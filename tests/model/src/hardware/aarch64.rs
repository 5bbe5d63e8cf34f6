//! ARMv8.0's stage 1 for EL1 and EL0, after the VMSAv8-64 chapter of its reference manual.
//!
//! The granule is 4 KiB, `TCR_EL1.T0SZ` is 16 and ASIDs have 16 bits, from TTBR0_EL1. TTBR1_EL1 is
//! left out, and so are blocks of 1 GiB. Hardware updates no descriptor. The kernel's accesses are
//! unprivileged ones, so they have the rights of EL0.

use super::{Access, Core, Entry, Fault, Paging, Privilege, Ram, Scope, Tlb};

const INPUT_BITS: u32 = 48;

fn field(word: u64, low: u32, width: u32) -> u64 {
    (word >> low) & ((1 << width) - 1)
}

fn bit(word: u64, number: u32) -> bool {
    field(word, number, 1) == 1
}

const PAGING: Paging = Paging {
    span_bits: &[INPUT_BITS, 39, 30, 21, 12],
    word_bytes: 8,
    decode,
    mark: |word, _| word,
};

fn decode(word: u64, entry: Entry) -> Option<Entry> {
    let target = field(word, 12, 36) << 12;
    match (entry.is_page(), field(word, 0, 2)) {
        (_, 0b00 | 0b10) | (true, 0b01) => None,
        (false, 0b01) if entry.span_bits == 21 => {
            assert_eq!(field(word, 12, 9), 0, "a block is not aligned");
            decode(word | 0b10, Entry { block: true, ..entry })
        }
        // APTable and UXNTable take rights from every level below.
        (false, 0b11) => Some(Entry {
            target,
            user: entry.user && !bit(word, 61),
            write: entry.write && !bit(word, 62),
            execute: entry.execute && !bit(word, 60),
            ..entry
        }),
        // Without the access flag the page faults, and is not cached.
        (true, 0b11) => bit(word, 10).then_some(Entry {
            target,
            scope: if bit(word, 11) { entry.scope } else { Scope::Global },
            user: entry.user && bit(word, 6),
            write: entry.write && !bit(word, 7),
            execute: entry.execute && !bit(word, 54),
            ..entry
        }),
        _ => panic!("a walk met a block of 1 GiB: {word:#x}"),
    }
}

/// A TLBI, with its register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tlbi {
    /// What translates one address, at any level, globally and under one ASID.
    Vae1(u64),
    /// Spares global entries.
    Aside1(u64),
    Vmalle1,
}

impl Tlbi {
    pub fn apply(self, tlb: &mut Tlb) {
        let asid = |register| Scope::Tag(field(register, 48, 16) as u16);
        tlb.invalidate(|entry| match self {
            Self::Vae1(register) => {
                [Scope::Global, asid(register)].contains(&entry.scope)
                    && entry.covers(field(register, 0, 44) << 12)
            }
            Self::Aside1(register) => entry.scope == asid(register),
            Self::Vmalle1 => true,
        });
    }
}

/// Writing the register invalidates nothing.
pub struct Cpu {
    pub ttbr0: u64,
    tlb: Tlb,
}

impl Cpu {
    pub fn new(ttbr0: u64) -> Self {
        Self { ttbr0, tlb: Tlb::new(&PAGING) }
    }
}

impl Core for Cpu {
    fn root(&self) -> Entry {
        Entry::root(&PAGING, field(self.ttbr0, 12, 36) << 12, field(self.ttbr0, 48, 16) as u16)
    }

    fn tlb(&self) -> &Tlb {
        &self.tlb
    }

    fn tlb_mut(&mut self) -> &mut Tlb {
        &mut self.tlb
    }

    /// A fault drops nothing: an entry that denies an access does so until it is invalidated.
    fn access(&mut self, ram: &Ram, va: u64, access: Access, _: Privilege) -> Result<u64, Fault> {
        if va >> INPUT_BITS != 0 {
            return Err(Fault::Translation);
        }
        let root = self.root();
        let entry = self.tlb.only_hit_or_walk(ram, root, va)?;
        let allowed = entry.allows(access, Privilege::User);
        allowed.then_some(entry.translate(va)).ok_or(Fault::Permission)
    }
}
