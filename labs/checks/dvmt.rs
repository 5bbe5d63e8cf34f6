//! The memory references that the hash scheme makes for a translation.

use std::collections::BTreeSet;

use pagoda_dvmt::{FrameName, FrameSource, Hash, Reference, Scheme};

use crate::{Goal, goal};

const ENTRIES: usize = 1024;

/// Stands in for the kernel's grants.
#[derive(Default)]
struct Pool {
    granted: u64,
    reads: usize,
}

impl FrameSource for Pool {
    fn grant(&mut self, pages: usize) -> Option<FrameName> {
        let first = FrameName(1 + self.granted);
        self.granted += pages as u64;
        Some(first)
    }

    fn observe(&mut self, reference: Reference) {
        self.reads += usize::from(!reference.write);
    }
}

struct SecondPass {
    is_right: bool,
    /// One read for each translation.
    always_hits: bool,
}

fn visit_twice(pages: usize, stride: usize) -> SecondPass {
    let (mut scheme, mut pool) = (Hash::new(ENTRIES), Pool::default());
    let mut pass = |pool: &mut Pool| {
        pool.reads = 0;
        Vec::from_iter((0..pages).map(|page| scheme.translate(page * stride, pool)))
    };
    let (first, second) = (pass(&mut pool), pass(&mut pool));
    println!("{pages:5} {stride:7} {:24.2}", pool.reads as f64 / pages as f64);
    let frames = BTreeSet::from_iter(second.iter().flatten().map(|frame| frame.0));
    SecondPass {
        is_right: first == second && frames.len() == pages,
        always_hits: pool.reads == pages,
    }
}

pub fn goals() -> Vec<Goal> {
    println!("A table of {ENTRIES} entries translates some pages, and then the same ones again.\n");
    println!("pages  stride  reads each, second time");
    let [dense, mebibytes, leaves, too_many] =
        [(ENTRIES, 1), (ENTRIES, 256), (ENTRIES / 2, 512), (4 * ENTRIES, 1)]
            .map(|(pages, stride)| visit_twice(pages, stride));
    vec![
        goal(
            [&dense, &mebibytes, &leaves, &too_many].iter().all(|pass| pass.is_right),
            "each page keeps one frame of its own",
        ),
        goal(dense.always_hits, "neighbouring pages that fit take one read each"),
        goal(mebibytes.always_hits && leaves.always_hits, "so do pages 256 and 512 apart"),
    ]
}
