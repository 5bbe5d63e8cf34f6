//! Counts the stores to cache lines that several CPUs contend for.
//!
//! A line is *contended* if one CPU stores to it and another uses it repeatedly. Each CPU's accesses
//! are kept apart, and compared only at the end, so the answer does not depend on how the emulator
//! took turns among the CPUs.
//!
//! A CPU's accesses are cut into *stretches* of equal length, and it uses a line *repeatedly* if the
//! line comes up in several. Filling a page once, and then storing to it, is not repeated use. So a
//! frame that changes hands once is not contended, and one that keeps moving between CPUs is.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde_json::{Value, json};

const LINE_BYTES: u64 = 64;
/// The accesses in a stretch.
const STRETCH: u64 = 256;
/// In how many stretches a CPU must use a line for that to be repeated use.
const REPEATED: u32 = 4;

/// One load or store.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub physical: u64,
    /// The address of its instruction, if it is a store.
    pub stored_by: Option<u64>,
}

/// How one CPU has used one line.
#[derive(Default)]
struct Use {
    stretches: u32,
    /// The number of the latest of them, from 1.
    latest: u64,
    /// The addresses of the instructions that stored to it, with how often each did.
    stores: Vec<(u64, u64)>,
}

/// What one CPU has done since counting began.
#[derive(Default)]
pub struct CpuLog {
    accesses: u64,
    lines: HashMap<u64, Use>,
    /// How many operations the program has said that it did on this CPU.
    pub operations: u64,
}

impl CpuLog {
    pub fn note(&mut self, access: Access) {
        let line = self.lines.entry(access.physical / LINE_BYTES).or_default();
        let stretch = 1 + self.accesses / STRETCH;
        self.accesses += 1;
        line.stretches = line.stretches.saturating_add(u32::from(line.latest != stretch));
        line.latest = stretch;
        let Some(instruction) = access.stored_by else { return };
        match line.stores.iter_mut().find(|(known, _)| *known == instruction) {
            Some((_, count)) => *count += 1,
            None => line.stores.push((instruction, 1)),
        }
    }
}

/// The contended lines that one instruction stores to more than any other does.
#[derive(Default)]
struct Site {
    lines: u64,
    /// All the stores to those lines, by any instruction.
    stores: u64,
    /// The most CPUs that used one of them.
    cpus: usize,
}

/// True if, of the CPUs that used a line in these ways, one stored and another used it repeatedly.
fn is_contended(uses: &[&Use]) -> bool {
    let repeats_beside = |storer| {
        uses.iter().enumerate().any(|(other, it)| other != storer && it.stretches >= REPEATED)
    };
    uses.iter().enumerate().any(|(storer, it)| !it.stores.is_empty() && repeats_beside(storer))
}

/// The results, with the worst lines first. docs/scaling.md describes them.
pub fn report<'a>(logs: impl Iterator<Item = &'a CpuLog> + Clone) -> Value {
    let mut lines = HashMap::<u64, Vec<&Use>>::new();
    for (&line, its_use) in logs.clone().flat_map(|log| &log.lines) {
        lines.entry(line).or_default().push(its_use);
    }
    let (mut sites, mut all_stores) = (HashMap::<u64, Site>::new(), 0);
    for uses in lines.values() {
        let stores = || uses.iter().flat_map(|it| &it.stores);
        let total = stores().map(|&(_, count)| count).sum::<u64>();
        all_stores += total;
        if !is_contended(uses) {
            continue;
        }
        let mut by_instruction = HashMap::<u64, u64>::new();
        stores().for_each(|&(at, count)| *by_instruction.entry(at).or_default() += count);
        let commonest = by_instruction.into_iter().max_by_key(|&(at, count)| (count, Reverse(at)));
        let site = sites.entry(commonest.expect("a contended line has a store").0).or_default();
        site.lines += 1;
        site.stores += total;
        site.cpus = site.cpus.max(uses.len());
    }
    let mut sites = Vec::from_iter(sites);
    sites.sort_by_key(|(at, site)| (Reverse(site.stores), *at));
    let describe = |(at, site): &(u64, Site)| json!({ "instruction": at, "lines": site.lines, "stores": site.stores, "cpus": site.cpus });
    json!({
        "format_version": 1,
        "cpus": logs.clone().count(),
        "operations": logs.clone().map(|log| log.operations).sum::<u64>(),
        "accesses": logs.map(|log| log.accesses).sum::<u64>(),
        "stores": all_stores,
        "contended_lines": sites.iter().map(|(_, site)| site.lines).sum::<u64>(),
        "contended_stores": sites.iter().map(|(_, site)| site.stores).sum::<u64>(),
        "worst": Vec::from_iter(sites.iter().map(describe)),
    })
}
