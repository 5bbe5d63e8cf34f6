//! Two runs, side by side.

use super::{Benchmark, Run};
use crate::verbs::bench::statistics::Ratio;
use crate::verbs::bench::text::aligned;
use crate::verbs::bench::words::{amount, cell, printable};

const CAUTION: &str = "\
A ratio says how new compares with old, with a 95% confidence interval if both have several boots.
~ marks a difference within noise. Counts and instructions compare across runs. Times do only if the
host was as fast in both, which no interval can tell.
";

fn is_same(one: &Benchmark, other: &Benchmark) -> bool {
    (&one.name, &one.title) == (&other.name, &other.title)
}

fn table(old: &Benchmark, new: &Benchmark) -> String {
    let mut rows = vec![["", "", "old", "new"].map(String::from).into()];
    let mut names = Vec::from_iter(old.rows().into_iter().map(|row| &*row.name));
    for row in new.rows() {
        names.extend((!names.contains(&&*row.name)).then_some(&*row.name));
    }
    for name in names {
        for (side, before) in old.sides.iter().filter_map(|it| Some((it, it.metric(name)?))) {
            let after = new.side(&side.label).and_then(|side| side.metric(name));
            let after = after.filter(|after| after.unit == before.unit);
            let ratio = after.map(|after| cell(Ratio::unpaired(after, before), &after.unit));
            let (after, ratio) = (after.map_or("-".into(), amount), ratio.unwrap_or_default());
            rows.push(vec![name.into(), side.label.clone(), amount(before), after, ratio]);
        }
    }
    let machine = |it: &Benchmark| format!("  [{}: {}]\n", it.origin, it.machine);
    let mut machines = vec![machine(old), machine(new)];
    machines.dedup();
    format!("{}: {}\n{}{}\n", old.name, old.title, machines.concat(), aligned(&rows))
}

pub fn text(old: &Run, new: &Run) -> String {
    let mut text = String::new();
    for (label, run) in [("old", old), ("new", new)] {
        let facts = run.facts.iter().map(|(key, value)| format!("{key} {value}"));
        text += &format!("{label}: {}\n", Vec::from_iter(facts).join("; "));
        text.extend(run.warnings().iter().map(|warning| format!("     {warning}\n")));
    }
    text += "\n";
    let mut unmatched = Vec::from_iter(&new.benchmarks);
    for before in &old.benchmarks {
        // A sweep can repeat a title on other machines.
        let is_twin = |it: &&Benchmark| is_same(before, it) && it.machine == before.machine;
        let twin = unmatched.iter().position(is_twin);
        text += &match twin.or_else(|| unmatched.iter().position(|it| is_same(before, it))) {
            Some(at) => table(before, unmatched.remove(at)),
            None => format!("{}: {}\n  only in the old run\n\n", before.name, before.title),
        };
    }
    for it in unmatched {
        text += &format!("{}: {}\n  only in the new run\n\n", it.name, it.title);
    }
    printable(&text) + CAUTION
}
