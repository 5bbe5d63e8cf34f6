//! Results as JSON, in the format that docs/benchmarks.md describes.

use std::process::Command;
use std::{fs, thread};

use serde_json::{Value, json};

use super::results::{Column, Metric, Table};
use super::statistics::Ratio;
use crate::build::setup;
use crate::host::home;
use crate::options::{Options, word};
use crate::output_of;

/// Raised whenever a reader of the old format would misread the new.
pub const FORMAT_VERSION: u32 = 1;

/// The host's processor and system, and the emulator's version.
pub fn host(options: &Options) -> Value {
    let first_line = |program, argument| {
        let text = output_of(Command::new(program).arg(argument)).ok()?;
        text.lines().next().map(String::from)
    };
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    json!({
        "processor": model.map(|(_, name)| name),
        "cores": thread::available_parallelism().ok().map(|count| count.to_string()),
        "system": first_line("uname", "-sm"),
        "Linux": options.kernel.is_linux().then(setup::linux::release).flatten(),
        "emulator": first_line(options.arch.facts().qemu.1, "--version"),
    })
}

pub fn document(tables: &[Table]) -> Value {
    json!({
        "format_version": FORMAT_VERSION,
        "commit": home::commit(),
        "benchmarks": Vec::from_iter(tables.iter().map(table)),
    })
}

fn table(table: &Table) -> Value {
    let side = |(at, it)| column(it, table.columns.first().filter(|_| at > 0));
    json!({
        "name": table.benchmark.name,
        "group": table.benchmark.group,
        "title": table.benchmark.title,
        "origin": table.origin.kind,
        "machine": table.origin.machine,
        "skipped": table.skipped,
        "failed": table.failed,
        "sides": Vec::from_iter(table.columns.iter().enumerate().map(side)),
    })
}

/// `reference` is the side that ratios are to.
fn column(column: &Column, reference: Option<&Column>) -> Value {
    let metrics = column.metrics.iter();
    let metrics = metrics.map(|it| metric(it, reference.and_then(|first| first.metric(&it.name))));
    let settings = column.options.settings.iter();
    let settings = settings.map(|it| (it.0.key(), it.0.display(it.1).to_string()));
    json!({
        "label": column.label,
        "kernel": word(column.options.kernel),
        "cpus": column.options.smp,
        "settings": Value::from_iter(settings),
        "workload": column.request,
        "host_wait": column.host_waits,
        "metrics": Vec::from_iter(metrics),
    })
}

fn metric(metric: &Metric, reference: Option<&Metric>) -> Value {
    let ratio = reference.and_then(|reference| Ratio::paired(metric, reference).ok());
    json!({
        "name": metric.name,
        "unit": metric.unit,
        "part": metric.is_part,
        "median": metric.median(),
        "quartiles": metric.quartiles(),
        "starved": metric.is_starved(),
        "ratio": ratio.map(|it| json!({ "value": it.value, "interval": it.interval, "pairs": it.boots })),
        "samples": metric.samples(),
        "samples_by_boot": Vec::from_iter(metric.boots.iter().map(|boot| boot.values.len())),
    })
}
