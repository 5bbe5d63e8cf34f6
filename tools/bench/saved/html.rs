//! A run as one page that needs no other file: a section for each paper.

use super::claims::{self, SECTIONS, Section};
use super::plot::{self, Bar, Scale};
use super::{Benchmark, Run, Side};
use crate::bench::results::CHECKSUM;
use crate::bench::text::{amount, digits};
use crate::markup::{STYLE, escape, table};

const HEAD: &str = r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Pagoda's benchmarks</title>
<style>
"#;
const INTRODUCTION: &str = r#".origin { font-size: 12px; padding: 0 .4em; border: 1px solid #888; border-radius: .6em; white-space: nowrap }
summary { cursor: pointer; color: #555 }
</style>
<h1>Pagoda's benchmarks</h1>
<p>Figures are medians, ± half the interquartile range, which the whiskers show.
<span class="origin">emulated</span> counts are exact, but such times weigh operations as the emulator does.
<span class="origin">modelled</span> figures come from a model of the hardware.
Only <span class="origin">hardware</span> ones timed a real CPU.</p>
"#;
const OURS: &str = "#1f6fb2";
const BASELINE: &str = "#a6b8c7";
const LINUX: &str = "#e39b2d";
/// For each benchmark. Its table has the rest.
const PLOTS: usize = 3;

fn origin(kind: &str) -> String {
    format!("<span class=\"origin\">{}</span>", escape(kind))
}

/// How many times faster than Linux, beside the targets. `None` if the run has no Linux.
pub fn headline(run: &Run) -> Option<String> {
    let races = claims::races(run);
    let caption = format!(
        "Pagoda against Linux ({}; logarithmic; | is the target)",
        races.first()?.benchmark.origin
    );
    let bars = races.iter().map(|race| Bar {
        label: race.name.clone(),
        value: race.ratio,
        whisker: (race.target, race.target),
        note: race.words(),
        colour: if race.ratio >= race.target { OURS } else { BASELINE },
    });
    Some(plot::bars(&caption, &Vec::from_iter(bars), Scale::Logarithmic))
}

fn against_linux(run: &Run) -> String {
    let Some(plot) = headline(run) else { return String::new() };
    let rows = claims::races(run).into_iter().map(|race| {
        let verdict = if race.ratio >= race.target { "met" } else { "missed" };
        let (target, kind) = (format!("{}×", digits(race.target)), origin(&race.benchmark.origin));
        vec![escape(&race.name), target, race.words(), verdict.into(), kind]
    });
    let header = ["", "target", "Pagoda", "", ""].map(String::from);
    format!("<h2>Against Linux</h2>\n{plot}{}", table(&header, rows))
}

fn bars(benchmark: &Benchmark, metric: &str) -> Vec<Bar> {
    let bar = |(at, side): (usize, &Side)| {
        let metric = side.metric(metric).filter(|metric| metric.unit != CHECKSUM)?;
        Some(Bar {
            label: side.label.clone(),
            value: metric.median(),
            whisker: metric.quartiles(),
            note: format!("{}, n={}", amount(metric), metric.samples.len()),
            colour: if side.label.starts_with("Linux") {
                LINUX
            } else {
                [OURS, BASELINE][at.min(1)]
            },
        })
    };
    benchmark.sides.iter().enumerate().filter_map(bar).collect()
}

fn benchmark(it: &Benchmark) -> String {
    let [name, title, machine] = [&it.name, &it.title, &it.machine].map(|text| escape(text));
    let mut html = format!("<h3>{name}</h3>\n<p>{title}<br>{} {machine}</p>\n", origin(&it.origin));
    let plots = it.metric_names().into_iter().map(|name| (name, bars(it, name)));
    let differing = plots.filter(|(_, bars)| bars.iter().any(|bar| bar.value != bars[0].value));
    let plots = Vec::from_iter(differing.take(PLOTS));
    html.extend(plots.iter().map(|(name, bars)| plot::bars(name, bars, Scale::Linear)));

    let labels = it.sides.iter().map(|side| escape(&side.label));
    let rows = it.metric_names().into_iter().map(|name| {
        let cells = it.sides.iter().map(|side| side.metric(name).map_or("-".into(), amount));
        [name.into()].into_iter().chain(cells).map(|cell: String| escape(&cell)).collect()
    });
    let figures = table(&Vec::from_iter([String::new()].into_iter().chain(labels)), rows);
    html += &match plots.is_empty() {
        true => figures,
        false => format!("<details><summary>every figure</summary>{figures}</details>\n"),
    };
    html + &String::from_iter(
        it.skipped.iter().map(|why| format!("<p>Skipped: {}</p>\n", escape(why))),
    )
}

fn section(section: &Section, run: &Run) -> String {
    let rows = section.claims.iter().filter_map(|claim| {
        let (ours, benchmark) = claim.answer(run)?;
        let [theirs, their_origin] = claim.theirs;
        Some(vec![
            format!("{}: {}", claim.benchmark, claim.metric),
            claim.sides[..if claim.sides[0] == claim.sides[1] { 1 } else { 2 }].join(" / "),
            format!("{ours} {}", origin(&benchmark.origin)),
            format!("{theirs} {}", origin(their_origin)),
        ])
    });
    let mut html = table(&["", "sides", "Pagoda", "the paper"].map(String::from), rows);
    html.extend(
        run.benchmarks.iter().filter(|it| section.groups.contains(&&*it.group)).map(benchmark),
    );
    if html.is_empty() { html } else { format!("<h2>{}</h2>\n{html}", section.title) }
}

pub fn page(run: &Run) -> String {
    let facts = run.facts.iter().map(|(key, value)| vec![escape(key), escape(value)]);
    let facts = table(&["this run".into(), String::new()], facts);
    let sections = String::from_iter(SECTIONS.iter().map(|it| section(it, run)));
    format!("{HEAD}{STYLE}{INTRODUCTION}{facts}{}{sections}</html>\n", against_linux(run))
}
