//! The kernel's heap, on modelled RAM. Everywhere else on the host, `vm` uses the host's heap.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};

use pagoda_vm::{Heap, Machine};

use crate::machine::Model;
use crate::ports::X86;
use crate::{Chip, Config};

type M = Model<X86>;

#[test]
fn blocks_never_overlap_and_all_come_back_whichever_cpu_frees_them() {
    // SAFETY: the machine is dropped last.
    let _machine = unsafe { M::boot(&Config { frames: 256, ..Config::new(Chip::Invpcid, 3) }) };
    let (heap, free_at_boot) = (Box::new(Heap::<M>::new()), M::frames().free());
    let (mut dice, mut live, mut refusals) = (fastrand::Rng::with_seed(0), Vec::new(), 0);
    let free = |(block, layout, mark): (*mut u8, Layout, u8)| {
        // SAFETY: a live block of this heap.
        unsafe {
            assert!(std::slice::from_raw_parts(block, layout.size()).iter().all(|&it| it == mark));
            heap.dealloc(block, layout);
        }
    };
    for round in 0..20_000 {
        let cpu = dice.usize(..3);
        if !live.is_empty() && dice.u8(..5) < 2 {
            M::on(cpu, || free(live.swap_remove(dice.usize(..live.len()))));
            continue;
        }
        let limit = 8 << dice.u32(..12);
        let layout = Layout::from_size_align(dice.usize(1..limit), 1 << dice.u32(..8)).unwrap();
        // SAFETY: the layout is not empty.
        let block = M::on(cpu, || unsafe { heap.alloc(layout) });
        if block.is_null() {
            refusals += 1;
            continue;
        }
        assert!(block.addr().is_multiple_of(layout.align()));
        // SAFETY: just allocated.
        unsafe { block.write_bytes(round as u8, layout.size()) };
        live.push((block, layout, round as u8));
    }
    assert!(refusals > 0, "memory never ran out");
    assert_eq!(heap.live_blocks(), live.len());
    live.into_iter().for_each(free);
    heap.trim();
    assert_eq!((heap.live_blocks(), M::frames().free()), (0, free_at_boot));
}
