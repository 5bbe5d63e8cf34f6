//! What each mechanism does, what its paper reports, and the figure of ours that answers that.

use super::{Benchmark, Run};
use crate::verbs::bench::results::NANOSECONDS;
use crate::verbs::bench::statistics::{NoRatio, Ratio};
use crate::verbs::bench::words::{self, STARVED, quantity};

/// How two sides make one figure.
#[derive(Clone, Copy)]
enum Form {
    /// So many times faster or slower.
    Times,
    /// So many percent more or less.
    Percent,
    /// The two values themselves.
    Values,
    /// The first side's value is a speed-up already.
    SpeedUp,
}

/// One figure that says what a mechanism gives.
pub struct Claim {
    /// What is compared, for someone who has not read the manual.
    pub what: &'static str,
    pub benchmark: &'static str,
    metric: &'static str,
    /// With the mechanism, then without.
    pub sides: [&'static str; 2],
    form: Form,
    /// The paper's figure, or nothing.
    pub theirs: &'static str,
    /// It is on the summary's one screen, and not only on the page and in Markdown.
    pub is_headline: bool,
}

const fn claim(
    what: &'static str,
    [benchmark, metric]: [&'static str; 2],
    sides: [&'static str; 2],
    form: Form,
    theirs: &'static str,
) -> Claim {
    Claim { what, benchmark, metric, sides, form, theirs, is_headline: false }
}

impl Claim {
    const fn headline(self) -> Self {
        Self { is_headline: true, ..self }
    }
}

const SHOOTDOWN: [&str; 2] = ["shootdown=lazy", "shootdown=sync"];
const SWAPOUT: [&str; 2] = ["swapout=lazy", "swapout=sync"];
const FORK: [&str; 2] = ["fork=share", "fork=stock"];
const BESIDE: [&str; 2] = ["share, beside", "stock, beside"];
const APART: [&str; 2] = ["share, apart", "stock, apart"];
const TLB_SHARE: [&str; 2] = ["tlb_share=on", "tlb_share=off"];
const RESERVE: [&str; 2] = ["reserve=on", "reserve=off"];
const ALL: [&str; 2] = ["all on", "all off"];
const MEAN: [&str; 2] = ["mean"; 2];
const DVMT: &str = "1.2 to 2.0 times faster, modelled";
const ECOTLB: &str = "ECOTLB: Eventually Consistent TLBs";
const SHARED_TRANSLATION: &str = "Shared Address Translation Revisited";

/// One mechanism.
pub struct Section {
    pub title: &'static str,
    /// What it does, in a line.
    pub does: &'static str,
    /// What a reader must know before trusting its figures, or nothing.
    pub caveat: &'static str,
    pub paper: &'static str,
    /// Its groups, and single benchmarks of another section's group.
    members: &'static [&'static str],
    pub claims: &'static [Claim],
}

#[rustfmt::skip]
pub const SECTIONS: &[Section] = &[
    Section {
        title: "Lazy TLB shootdown",
        does: "munmap interrupts no other CPU; each drops the stale entry at its next tick.",
        caveat: "",
        paper: ECOTLB,
        members: &["shootdown"],
        claims: &[
            claim("munmap beside a reader", ["munmap", "time per call"], SHOOTDOWN, Form::Times, "1.98 times faster, on 16 cores").headline(),
            claim("interrupts for each munmap", ["munmap", "interrupts per call"], SHOOTDOWN, Form::Values, "").headline(),
            claim("broadcasts for each munmap", ["munmap", "broadcasts per call"], SHOOTDOWN, Form::Values, "").headline(),
            claim("interrupts on 128 CPUs", ["munmap-model", "interrupts, 128 CPUs"], SHOOTDOWN, Form::Values, ""),
            claim("a server that maps a file for each request", ["file-server", "time per request"], SHOOTDOWN, Form::Times, ""),
            claim("Apache, with every mechanism", ["apache", "time per request"], ALL, Form::Times, "1.137 times faster"),
        ],
    },
    Section {
        title: "Lazy swap",
        does: "eviction interrupts no CPU, and writes a page out once all have ticked.",
        caveat: "",
        paper: ECOTLB,
        members: &["swap"],
        claims: &[
            claim("a swapping store's throughput", ["key-value", "requests per second"], SWAPOUT, Form::Percent, "13.5% more, at best").headline(),
            claim("its 99th percentile of latency", ["key-value", "p99 latency"], SWAPOUT, Form::Percent, "70.8% less, at best"),
            claim("its interrupts for eviction", ["key-value", "for swap"], SWAPOUT, Form::Values, "").headline(),
        ],
    },
    Section {
        title: "Shared page tables",
        does: "fork shares its parent's tables, and copies one only when it is written under.",
        caveat: "The zygote is generated, and the paper's counts of pages and tables were its inputs.",
        paper: SHARED_TRANSLATION,
        members: &["zygote"],
        claims: &[
            claim("fork of 256 MiB", ["large-fork", "fork, exit and wait"], FORK, Form::Times, "").headline(),
            claim("entries that it copies", ["large-fork", "PTEs copied per fork"], FORK, Form::Values, "").headline(),
            claim("tables for each child of it", ["large-fork", "tables per child"], FORK, Form::Values, ""),
            claim("fork of an Android-like zygote", ["zygote-fork", "fork"], FORK, Form::Times, "2.1 times faster").headline(),
            claim("a warm launch from it", ["launch", "warm: time"], BESIDE, Form::Times, ""),
            claim("file faults in a launch", ["launch", "warm: file faults"], BESIDE, Form::Percent, "94% less").headline(),
            claim("leaf tables in a launch", ["launch", "warm: leaf tables"], BESIDE, Form::Percent, "68% less"),
            claim("file faults, with data 2 MiB from code", ["launch", "warm: file faults"], APART, Form::Percent, "95% less"),
            claim("leaf tables, that against data beside code", ["launch", "warm: leaf tables"], [APART[0], BESIDE[1]], Form::Percent, "61% less"),
        ],
    },
    Section {
        title: "Shared TLB entries",
        does: "a zygote's children keep their libraries' entries across a switch.",
        caveat: "No emulator keeps TLB entries across a switch, so only the model shows a gain.",
        paper: SHARED_TRANSLATION,
        members: &["library-ipc", "ipc-tlb"],
        claims: &[
            claim("a client's stalls on the TLB", ["ipc-tlb", "client: instruction stall cycles a call"], TLB_SHARE, Form::Percent, "36% less").headline(),
            claim("its server's", ["ipc-tlb", "server: instruction stall cycles a call"], TLB_SHARE, Form::Percent, "19% less"),
        ],
    },
    Section {
        title: "User-level translation",
        does: "a program's own code serves its TLB misses, and the kernel checks each frame.",
        caveat: "No CPU has hardware for user-level translation, so here each miss costs a fault.",
        paper: "Do-It-Yourself Virtual Memory Translation",
        members: &["dvmt"],
        claims: &[
            claim("random updates, against paging", ["gups", "time per update"], ["flat", "plain paging"], Form::Times, "").headline(),
            claim("a miss, against SIGSEGV", ["miss", "time per miss"], ["upcall", "SIGSEGV"], Form::Times, "").headline(),
            claim("in a VM, with that hardware", ["walks", "segment/segment: speed-up"], MEAN, Form::SpeedUp, DVMT).headline(),
            claim("the same with flat tables", ["walks", "flat/flat: speed-up"], MEAN, Form::SpeedUp, DVMT),
            claim("the same with hash tables", ["walks", "hash/hash: speed-up"], MEAN, Form::SpeedUp, DVMT),
        ],
    },
    Section {
        title: "Reservations",
        does: "neighbouring pages get neighbouring frames, so a hypervisor's walks read less.",
        caveat: "",
        paper: "PTEMagnet: Fine-Grained Physical Memory Reservation",
        members: &["reserve"],
        claims: &[
            claim("host cache lines for 8 pages", ["host-ptes", "cache lines per group"], RESERVE, Form::Values, "1.2 against 3.4").headline(),
            claim("cycles of a nested walk in PageRank", ["co-runners", "pagerank: cycles a walk"], RESERVE, Form::Percent, "17% less"),
            claim("percent of a dense program left unused", ["dense", "the same, in percent of the footprint"], RESERVE, Form::Values, "under 0.2"),
            claim("memory that a sparse program can use", ["sparse", "memory touched"], RESERVE, Form::Percent, ""),
        ],
    },
];

/// The mechanism that `benchmark` measures, if it measures one alone.
pub fn section_of(benchmark: &Benchmark) -> Option<&'static Section> {
    let with = |name: &str| SECTIONS.iter().find(|section| section.members.contains(&name));
    with(&benchmark.name).or_else(|| with(&benchmark.group))
}

/// Our figure for a claim.
pub struct Answer<'a> {
    /// The claim's subject, with its point of a sweep.
    pub what: String,
    pub words: String,
    pub benchmark: &'a Benchmark,
}

impl Claim {
    /// One for each benchmark of the run that has the figure.
    pub fn answers<'a>(&self, run: &'a Run) -> Vec<Answer<'a>> {
        let answer = |benchmark: &'a Benchmark| {
            let what = format!("{}{}", self.what, benchmark.point_of_sweep());
            Some(Answer { what, words: self.words(benchmark)?, benchmark })
        };
        run.benchmarks.iter().filter(|it| it.name == self.benchmark).filter_map(answer).collect()
    }

    fn words(&self, benchmark: &Benchmark) -> Option<String> {
        let [ours, baseline] = self.sides.map(|label| benchmark.side(label)?.metric(self.metric));
        let (ours, baseline) = (ours?, baseline?);
        Some(match (self.form, Ratio::paired(ours, baseline)) {
            (_, Err(NoRatio::Starved)) => STARVED.into(),
            (Form::Times, Ok(ratio)) => words::times(ratio, &ours.unit),
            (Form::Percent, Ok(ratio)) => words::percent(ratio),
            (Form::SpeedUp, _) => {
                let time = Ratio { value: 1.0 / ours.median(), interval: None, boots: 1 };
                words::times(time, NANOSECONDS)
            }
            (Form::Values, _) | (_, Err(NoRatio::Undefined)) => {
                let [ours, baseline] = [ours, baseline].map(|it| quantity(it.median(), &it.unit));
                format!("{ours} against {baseline}")
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::bench::catalog;

    #[test]
    fn claims_name_what_exists() {
        let all = catalog::all();
        for claim in SECTIONS.iter().flat_map(|section| section.claims) {
            let found = all.iter().find(|it| it.name == claim.benchmark).expect(claim.benchmark);
            let has = |label: &&str| found.sides.iter().any(|it| it.label == *label);
            assert!(claim.sides == MEAN || claim.sides.iter().all(has), "{}", claim.benchmark);
        }
        for member in SECTIONS.iter().flat_map(|section| section.members) {
            assert!(all.iter().any(|it| [it.name, it.group].contains(member)), "{member}");
        }
    }
}
