//! What every port's table format must do alike.

use pagoda_hal::{Format, PageFlags, Pfn, Pte, Rights, SwapSlot};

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
