//! What every port's table format must do alike.

use pagoda_hal::{Format, HugeEntry, PageFlags, Pfn, Pte, Rights, SwapSlot};

/// `copy_on_write` works on raw bits, and must agree with decoding, editing and encoding.
fn check_copy_on_write<F: Format>() {
    let pages = [0, 1, 3, 5, 7].map(Rights::from_bits_retain).into_iter().flat_map(|rights| {
        let flags = (0..16).map(PageFlags::from_bits_retain);
        flags.map(move |flags| Pte::Page { frame: Pfn(0xa_bcde), rights, flags })
    });
    let slots = (0..24).map(|bit| 1 << bit).chain([0, 0xff_ffff]);
    for pte in pages.chain(slots.map(SwapSlot).map(Pte::Swapped)).chain([Pte::Empty]) {
        let expected = match pte {
            Pte::Page { frame, rights, flags } if !flags.contains(PageFlags::SHARED) => {
                Pte::Page { frame, rights: rights - Rights::WRITE, flags }
            }
            unchanged => unchanged,
        };
        assert_eq!(F::copy_on_write(F::encode_pte(pte)), F::encode_pte(expected), "{pte:?}");
    }
}

#[test]
fn copy_on_write_takes_away_only_a_private_pages_right_to_write() {
    check_copy_on_write::<pagoda_x86_64::paging::FourLevel>();
    check_copy_on_write::<pagoda_aarch64::paging::FourLevel>();
    check_copy_on_write::<pagoda_armv7::paging::ShortDescriptor>();
}

/// Software tells a huge entry from a link and from an empty entry, even while hardware cannot see it.
fn check_huge_entries<F: Format>() {
    for rights in [0, 1, 3, 5, 7].map(Rights::from_bits_retain) {
        let entry = HugeEntry { first: Pfn(0xa_bc00), rights };
        for word in (0..F::WORDS_PER_LINK).map(|part| F::encode_huge(entry, part)) {
            assert!(word != 0 && F::decode_link(word).is_none(), "{word:#x}");
            assert_eq!(F::decode_huge(word), (!rights.is_empty()).then_some(entry));
        }
    }
}

#[test]
fn a_huge_entry_is_neither_a_link_nor_empty() {
    check_huge_entries::<pagoda_x86_64::paging::FourLevel>();
    check_huge_entries::<pagoda_aarch64::paging::FourLevel>();
    check_huge_entries::<pagoda_armv7::paging::ShortDescriptor>();
}
