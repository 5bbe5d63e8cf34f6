//! ARMv7-A's short descriptors, after the VMSA chapter of its architecture reference manual.
//!
//! `TTBCR.N` is 1, so TTBR0 translates the lower 2 GiB; TTBR1 is left out. `SCTLR.AFE` is set, and
//! software manages the access flag. There are no supersections or large pages. Each operation takes
//! effect at once, as if its barriers followed it.

use super::{Access, Core, Entry, Fault, Paging, Privilege, Ram, Scope, Tlb};

const TTBR0_END: u64 = 1 << 31;
const ROOT_BYTES: u64 = 8192;

fn field(word: u64, low: u32, width: u32) -> u64 {
    (word >> low) & ((1 << width) - 1)
}

fn bit(word: u64, number: u32) -> bool {
    field(word, number, 1) == 1
}

const PAGING: Paging =
    Paging { span_bits: &[31, 20, 12], word_bytes: 4, decode, mark: |word, _| word };

fn decode(word: u64, entry: Entry) -> Option<Entry> {
    match (entry.is_page(), field(word, 0, 2)) {
        (_, 0b00) => None,
        (false, 0b01) => Some(Entry {
            target: field(word, 10, 22) << 10,
            domain: field(word, 5, 4) as u8,
            ..entry
        }),
        (false, 0b10 | 0b11) if !bit(word, 18) => bit(word, 10).then_some(Entry {
            target: field(word, 20, 12) << 20,
            block: true,
            domain: field(word, 5, 4) as u8,
            scope: if bit(word, 17) { entry.scope } else { Scope::Global },
            user: bit(word, 11),
            write: !bit(word, 15),
            execute: !bit(word, 4),
            ..entry
        }),
        // AP[0] is the access flag. Without it the page faults, and is not cached.
        (true, 0b10 | 0b11) => bit(word, 4).then_some(Entry {
            target: field(word, 12, 20) << 12,
            scope: if bit(word, 11) { entry.scope } else { Scope::Global },
            user: bit(word, 5),
            write: !bit(word, 9),
            execute: !bit(word, 0),
            ..entry
        }),
        _ => panic!("a walk met a supersection or a large page: {word:#x}"),
    }
}

/// A domain's two bits in DACR.
pub const CLIENT: u32 = 0b01;
pub const MANAGER: u32 = 0b11;

/// Writing a register invalidates nothing, and a walk may happen between two writes.
pub struct Cpu {
    pub ttbr0: u64,
    /// The low byte of CONTEXTIDR.
    pub asid: u8,
    dacr: u32,
    tlb: Tlb,
}

impl Cpu {
    pub fn new(ttbr0: u64, dacr: u32) -> Self {
        let mut cpu = Self { ttbr0, asid: 0, dacr, tlb: Tlb::new(&PAGING) };
        cpu.write_dacr(dacr);
        cpu
    }

    pub fn write_dacr(&mut self, value: u32) {
        let closed = (0..16).filter(|domain| value >> (2 * domain) & CLIENT == 0);
        self.tlb.closed_domains = closed.fold(0, |mask, domain| mask | 1 << domain);
        self.dacr = value;
    }

    pub fn tlbiall(&mut self) {
        self.tlb.invalidate(|_| true);
    }

    /// Spares global entries.
    pub fn tlbiasid(&mut self, asid: u8) {
        self.tlb.invalidate(|entry| entry.scope == Scope::Tag(asid.into()));
    }

    /// Drops what translates `va`, at either level, globally and under `asid`.
    pub fn tlbimva(&mut self, va: u64, asid: u8) {
        let scopes = [Scope::Global, Scope::Tag(asid.into())];
        self.tlb.invalidate(|entry| scopes.contains(&entry.scope) && entry.covers(va));
    }

    /// The same under every ASID.
    pub fn tlbimvaa(&mut self, va: u64) {
        self.tlb.invalidate(|entry| entry.covers(va));
    }
}

impl Core for Cpu {
    fn root(&self) -> Entry {
        Entry::root(&PAGING, self.ttbr0 & !(ROOT_BYTES - 1), self.asid.into())
    }

    fn tlb(&self) -> &Tlb {
        &self.tlb
    }

    fn tlb_mut(&mut self) -> &mut Tlb {
        &mut self.tlb
    }

    /// A fault drops nothing: an entry that denies an access does so until it is invalidated.
    fn access(&mut self, ram: &Ram, va: u64, access: Access, by: Privilege) -> Result<u64, Fault> {
        if va >= TTBR0_END {
            return Err(Fault::Translation);
        }
        let root = self.root();
        let entry = self.tlb.only_hit_or_walk(ram, root, va)?;
        // The entry holds only the domain's number. DACR is read at each access.
        match (self.dacr >> (2 * entry.domain)) & 0b11 {
            CLIENT if !entry.allows(access, by) => Err(Fault::Permission),
            CLIENT | MANAGER => Ok(entry.translate(va)),
            _ => Err(Fault::Domain),
        }
    }
}
