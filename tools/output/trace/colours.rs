//! The page's colours. A process has one hue throughout, and no two owners of memory look alike.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pagoda_abi::trace::Owner;

use super::Trace;

/// Far from each other, and from the red, violet and brown of memory that no one process owns.
const HUES: [f64; 6] = [212.0, 128.0, 42.0, 322.0, 178.0, 78.0];
/// Steps of this many degrees never return to a hue, and keep neighbours apart.
const GOLDEN_ANGLE: f64 = 137.507_764;

/// The rank of each address space in a trace, which decides its hue.
pub struct Colours(BTreeMap<u64, usize>);

impl Colours {
    /// The processes with the most memory, and then the most events, get the clearest hues.
    pub fn new(trace: &Trace) -> Self {
        let mut weights = BTreeMap::<u64, (u64, u64)>::new();
        for run in &trace.memory {
            let (frames, _) = weights.entry(run.space).or_default();
            *frames = frames.saturating_add(run.number("count"));
        }
        trace.events.iter().for_each(|event| weights.entry(event.space).or_default().1 += 1);
        weights.remove(&0);
        let mut spaces = Vec::from_iter(weights);
        spaces.sort_by_key(|&(_, weight)| Reverse(weight));
        Self(spaces.iter().enumerate().map(|(rank, &(space, _))| (space, rank)).collect())
    }

    /// Hues beyond the clearest are muted, so that none is mistaken for one of those.
    fn shade(&self, space: u64, saturation: u8, lightness: u8) -> String {
        let rank = self.0.get(&space).copied().unwrap_or_default();
        let (hue, saturation) = match HUES.get(rank) {
            Some(&hue) => (hue, saturation),
            None => (rank as f64 * GOLDEN_ANGLE % 360.0, saturation / 2),
        };
        format!("hsl({hue:.2} {saturation}% {lightness}%)")
    }

    /// The colour of a process on the timeline, which is also that of its private pages.
    pub fn of_space(&self, space: u64) -> String {
        self.shade(space, 65, 60)
    }

    /// The colour of frames on the map. `space` is the address space that holds them, or 0.
    pub fn of_owner(&self, owner: Owner, space: u64) -> String {
        let colour = match owner {
            Owner::Anonymous => return self.of_space(space),
            Owner::Huge => return self.shade(space, 95, 43),
            Owner::Table => return self.shade(space, 90, 27),
            Owner::Reserved => return self.shade(space, 85, 85),
            Owner::Absent => "white",
            Owner::Free => "#f0f0f0",
            Owner::Kernel => "#a9a9a9",
            Owner::File => "#8c7a5b",
            Owner::CopyOnWrite => "#8e44d0",
            Owner::SharedTable => "black",
            Owner::Quarantined => "red",
            Owner::Granted => "#4a5a66",
        };
        colour.into()
    }
}
