//! A run on one screen: what each mechanism does, its figure in words, and its paper's.

use super::claims::{Claim, SECTIONS};
use super::{Run, races};
use crate::verbs::bench::catalog::{self, Benchmark};
use crate::verbs::bench::text::aligned;
use crate::verbs::bench::words::{cell, printable};

const FOOTER: &str = "\
Brackets hold 95% confidence intervals. For the full tables, name a group:
  ./pagoda bench shootdown|swap|zygote|dvmt|reserve|basics|scale|apps
To measure a program of your own:  ./pagoda bench -- PROGRAM [ARG...]
";

fn headlines() -> impl Iterator<Item = &'static Claim> {
    SECTIONS.iter().flat_map(|section| section.claims).filter(|claim| claim.is_headline)
}

/// The quick benchmarks that the summary quotes, each with only the sides that it quotes.
pub fn benchmarks() -> Vec<Benchmark> {
    let trim = |benchmark: Benchmark| {
        let claims = headlines().filter(|claim| claim.benchmark == benchmark.name);
        let quoted = Vec::from_iter(claims.flat_map(|claim| claim.sides));
        let sides = benchmark.sides.iter().filter(|side| quoted.contains(&side.label));
        let sides = Vec::from_iter(sides.copied()).leak();
        (!sides.is_empty()).then_some(Benchmark { sides, ..benchmark })
    };
    catalog::all().into_iter().filter(|it| !it.is_slow).filter_map(trim).collect()
}

/// Whether `run` covers every mechanism, so that a summary of it is worth showing.
pub fn suits(run: &Run) -> bool {
    benchmarks().iter().all(|quoted| run.benchmarks.iter().any(|it| it.name == quoted.name))
}

/// A claim's rows: its figures, or else why the run has none. `origin` needs no mention.
fn rows(claim: &Claim, run: &Run, origin: &str) -> Vec<Vec<String>> {
    let row = |what: &str, ours: String| vec![what.into(), ours, claim.theirs.into()];
    let answers = claim.answers(run).into_iter().map(|it| match &it.benchmark.origin {
        its if its == origin => row(&it.what, it.words),
        its => row(&it.what, format!("{}, {its}", it.words)),
    });
    let rows = Vec::from_iter(answers);
    let excuse = match run.benchmarks.iter().find(|it| it.name == claim.benchmark) {
        _ if !rows.is_empty() => None,
        None => Some(format!("run: bench {}", claim.benchmark)),
        Some(it) if !it.failed.is_empty() => Some("FAILED".into()),
        Some(it) if !it.has_figures() => it.remarks().into_iter().next(),
        // This architecture does not count it.
        Some(_) => None,
    };
    rows.into_iter().chain(excuse.map(|excuse| row(claim.what, excuse))).collect()
}

/// The races of the summary's own benchmarks, in a line each.
fn against_linux(run: &Run) -> String {
    let mut races = races::races(run);
    races.retain(|race| headlines().any(|claim| claim.benchmark == race.benchmark.name));
    let Some(first) = races.first() else { return String::new() };
    let has_huge = races.iter().any(|race| race.together[1].is_some());
    let huge = if has_huge { "with huge pages" } else { "" };
    let header = vec![String::new(), format!("against {}", first.linux.label), huge.into()];
    let rows = races.iter().map(|race| {
        let cells = race.together.map(|lap| lap.map_or(String::new(), |it| cell(it, race.unit)));
        [race.name.clone()].into_iter().chain(cells).collect()
    });
    aligned(&Vec::from_iter([header].into_iter().chain(rows))) + "\n"
}

pub fn text(run: &Run) -> String {
    let booted = run.benchmarks.iter().find(|it| it.has_figures() && it.origin != "modelled");
    let (origin, machine) = booted.map_or(("", ""), |it| (&it.origin, &it.machine));
    let sections = SECTIONS.iter().map(|section| {
        let claims = section.claims.iter().filter(|claim| claim.is_headline);
        (section, Vec::from_iter(claims.flat_map(|claim| rows(claim, run, origin))))
    });
    let sections = Vec::from_iter(sections);

    // All rows are aligned as one table, which the sections' headings then interrupt.
    let header = ["", "here", "in the paper"].map(String::from).into();
    let all = sections.iter().flat_map(|(_, rows)| rows.iter().cloned());
    let table = aligned(&Vec::from_iter([header].into_iter().chain(all)));
    let mut lines = table.split_inclusive('\n');
    let mut text = format!("Each mechanism, on against off\n[{origin}: {machine}]\n\n");
    text.extend(lines.next());
    for (section, rows) in &sections {
        text += &format!("{}: {}\n", section.title, section.does);
        text.extend(lines.by_ref().take(rows.len()));
        text.extend((!section.caveat.is_empty()).then(|| format!("  ({})\n", section.caveat)));
        text += "\n";
    }
    text += &against_linux(run);
    text.extend(run.warnings().iter().map(|warning| format!("{warning}\n")));
    printable(&text) + FOOTER
}
