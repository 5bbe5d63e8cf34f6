//! The longest epoch of a trace, told in sentences.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{Event, Span, Trace};
use crate::output::markup::escape;

/// The most steps that are told between an epoch's beginning and its end.
const STEPS: usize = 24;

/// An epoch that both begins and ends within the trace.
pub struct Story<'a> {
    trace: &'a Trace,
    /// The `epoch` event.
    epoch: &'a Event,
    /// The unmap that led to it. A lazy discard has none.
    unmap: Option<&'a Event>,
    /// When its frames were freed.
    end: u64,
    /// The length of each epoch that ended, shortest first.
    lengths: Vec<u64>,
}

fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn duration(nanoseconds: u64) -> String {
    match nanoseconds {
        ..1_000_000 => format!("{:.1} µs", nanoseconds as f64 / 1e3),
        _ => format!("{:.3} ms", nanoseconds as f64 / 1e6),
    }
}

impl<'a> Story<'a> {
    /// Finds the longest epoch, if any has ended.
    pub fn find(trace: &'a Trace) -> Option<Self> {
        let mut epochs = trace.epochs();
        epochs.retain(|epoch| epoch.until < trace.end());
        let length = |epoch: &Span| epoch.until - epoch.from.time;
        epochs.sort_by_key(length);
        let &Span { from: epoch, until: end } = epochs.last()?;
        // The unmapping CPU's own sweep lies between the two.
        let before = trace.events.iter().filter(|it| it.time < epoch.time && it.cpu == epoch.cpu);
        let unmap = before.rev().find(|it| it.name != "sweep").filter(|it| it.name == "unmap");
        Some(Self { trace, epoch, unmap, end, lengths: epochs.iter().map(length).collect() })
    }

    /// From the unmap to the freeing of its frames.
    pub fn times(&self) -> RangeInclusive<u64> {
        self.unmap.unwrap_or(self.epoch).time..=self.end
    }

    fn beginning(&self) -> String {
        let (cpu, process) = (self.epoch.cpu, escape(&self.trace.name(self.epoch.space)));
        let change = match self.unmap {
            Some(unmap) => {
                let pages = plural(unmap.number("pages"), "page");
                format!("unmapped {pages} at {}", escape(unmap.word("address")))
            }
            None => "gave some pages up".into(),
        };
        format!(
            "At <a href=\"#marked\">{:.3} ms</a>, <code>{process}</code> {change} on CPU {cpu}. \
             The kernel did not wait for the other CPUs, whose TLBs could still hold the old \
             translations. It put {} in quarantine instead, and began an epoch.",
            *self.times().start() as f64 / 1e6,
            plural(self.epoch.number("pages"), "frame"),
        )
    }

    /// Whether `event` is a sweep that took the epoch's change into a TLB.
    fn is_its_sweep(&self, event: &Event) -> bool {
        let version = self.epoch.number("version");
        (&*event.name, event.space) == ("sweep", self.epoch.space)
            && event.number("from") < version
            && version <= event.number("to")
    }

    /// What made a CPU sweep, as far as its previous event shows.
    fn occasion(&self, sweep: &Event) -> &'static str {
        let earlier =
            &self.trace.events[..self.trace.events.partition_point(|it| it.time < sweep.time)];
        match earlier.iter().rev().find(|it| it.cpu == sweep.cpu).map(|it| &*it.name) {
            Some("tick") => " at its timer tick",
            Some("interrupted") => " when the interrupt arrived",
            Some("switch") => " as it entered the address space",
            _ => "",
        }
    }

    /// What happened meanwhile: the time of each step, and its sentence.
    fn steps(&self) -> Vec<(u64, String)> {
        let (times, space) = (self.times(), self.epoch.space);
        let mut steps = Vec::new();
        // The CPUs that can no longer use the old translations.
        let mut safe = BTreeSet::from([self.epoch.cpu]);
        for event in self.trace.events.iter().filter(|event| times.contains(&event.time)) {
            let cpu = event.cpu;
            let sentence = match &*event.name {
                "sweep" if self.is_its_sweep(event) && safe.insert(cpu) => format!(
                    "CPU {cpu} swept its TLB{}, and could no longer reach the old frames.",
                    self.occasion(event)
                ),
                "interrupt" if event.space == space => format!(
                    "CPU {cpu} sent CPU {} a shootdown interrupt, counted in <code>{}</code>.",
                    event.number("target"),
                    escape(event.word("cause"))
                ),
                "broadcast" if event.space == space => {
                    format!("CPU {cpu} invalidated every CPU's TLB by a broadcast.")
                }
                "survey" => {
                    format!("CPU {cpu} was held up by the taking of this page's map of memory.")
                }
                _ => continue,
            };
            steps.push((event.time, sentence));
        }
        for Span { from, until } in self.trace.stays() {
            let was_there = from.space == space && from.time <= *times.start();
            if was_there && times.contains(&until) && safe.insert(from.cpu) {
                let cpu = from.cpu;
                steps.push((
                    until,
                    format!("CPU {cpu} left the address space, so it needed no sweep."),
                ));
            }
        }
        steps.sort_by_key(|step| step.0);
        steps
    }

    /// The page's section.
    pub fn render(&self) -> String {
        let start = *self.times().start();
        let item = |time: u64, sentence: &str| {
            format!("<li>After {}, {sentence}</li>\n", duration(time - start))
        };
        let steps = self.steps();
        let mut items = String::from_iter(steps.iter().take(STEPS).map(|it| item(it.0, &it.1)));
        if steps.len() > STEPS {
            items += &format!("<li>There were {} more such steps.</li>\n", steps.len() - STEPS);
        }
        let frames = plural(self.epoch.number("pages"), "frame");
        items += &item(
            self.end,
            &format!(
                "the kernel saw that every CPU had caught up. The epoch ended, and freed {frames}."
            ),
        );
        format!(
            "<h2>The longest epoch</h2>\n<ol><li>{}</li>\n{items}</ol>\n\
             <p>{} ended in this trace. The median length was {}, and this one's was {}.</p>\n",
            self.beginning(),
            plural(self.lengths.len() as u64, "epoch"),
            duration(self.lengths[self.lengths.len() / 2]),
            duration(self.end - self.epoch.time),
        )
    }
}
