//! What the personality adds to `pagoda_vm`: walking over mappings, and the answer to a shortage.

pub mod shortage;

use pagoda_core::{Kernel, Native, Space};
use pagoda_hal::{Format, Mmu, VirtAddr, VirtRange};
use pagoda_vm::Mapping;

/// Every address that a program could map.
pub const EVERYTHING: VirtRange =
    VirtRange { start: VirtAddr(0), end: <Native as Mmu>::Format::USER_END };

/// The mapping that covers `address`, if there is one.
pub fn mapping_at(space: &Space, address: VirtAddr) -> Option<Mapping<Kernel>> {
    space.mapping_from(address).filter(|(range, _)| range.contains(address)).map(|it| it.1)
}

/// The mappings in `range`, cut to fit it. No lock is held between two of them.
pub fn mappings(
    space: &Space,
    mut range: VirtRange,
) -> impl Iterator<Item = (VirtRange, Mapping<Kernel>)> {
    core::iter::from_fn(move || {
        let (whole, mapping) = space.mapping_from(range.start)?;
        let part = whole.intersection(range);
        range.start = whole.end;
        (!part.is_empty()).then_some((part, mapping))
    })
}
