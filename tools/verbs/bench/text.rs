//! A run's full tables, for a terminal.

use super::saved::{Benchmark, Run};
use super::words::{amount, printable};

const LEGEND: &str = "\
Medians, ± half the interquartile range, of n samples; - is what that side does not count.
Under a figure is how it compares with the first column, with a 95% confidence interval if there
were several boots. ~ marks a difference within noise.
";
/// The sides that fit on a wide terminal beside the first.
const SIDES_IN_A_BLOCK: usize = 4;

/// The rows for the first side and `others`. A row of ratios follows the figures that it compares.
fn rows(benchmark: &Benchmark, others: &[usize]) -> Vec<Vec<String>> {
    let sides = Vec::from_iter([0].iter().chain(others).map(|&at| &benchmark.sides[at]));
    let labels = sides.iter().map(|side| side.label.clone());
    let mut rows = vec![Vec::from_iter([String::new()].into_iter().chain(labels))];
    for row in benchmark.rows() {
        let metrics = Vec::from_iter(sides.iter().map(|side| side.metric(&row.name)));
        let name = format!("{}{}", if row.is_part { "  " } else { "" }, row.name);
        let cells = metrics.iter().map(|metric| metric.map_or("-".into(), amount));
        let count = metrics.iter().flatten().map(|it| it.usable_samples().len()).min().unwrap_or(0);
        rows.push([name].into_iter().chain(cells).chain([format!("n={count}")]).collect());
        let ratios = Vec::from_iter(others.iter().map(|&at| benchmark.comparison(at, &row.name)));
        if ratios.iter().any(|ratio| !ratio.is_empty()) {
            rows.push([vec![String::new(); 2], ratios].concat());
        }
    }
    rows
}

/// Lines of `rows`, with each column padded to its widest cell.
pub fn aligned(rows: &[Vec<String>]) -> String {
    let width = |at: usize| {
        let widest = rows.iter().filter_map(|row| row.get(at)).map(|it| it.chars().count()).max();
        widest.unwrap_or(0).clamp(if at == 0 { 26 } else { 12 }, 200)
    };
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths = Vec::from_iter((0..columns).map(width));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(it, &width)| format!("  {it:width$}"));
        format!("{}\n", String::from_iter(cells).trim_end())
    };
    rows.iter().map(line).collect()
}

fn table(benchmark: &Benchmark) -> String {
    let mut text = format!("{}: {}\n", benchmark.name, benchmark.title);
    if benchmark.has_figures() {
        text += &format!("  [{}: {}]\n", benchmark.origin, benchmark.machine);
        let others = Vec::from_iter(1..benchmark.sides.len());
        let blocks = others.chunks(SIDES_IN_A_BLOCK).chain(others.is_empty().then_some(&[][..]));
        text += &Vec::from_iter(blocks.map(|block| aligned(&rows(benchmark, block)))).join("\n");
    }
    text + &String::from_iter(benchmark.remarks().iter().map(|remark| format!("  {remark}\n")))
}

/// The tables of `benchmarks`, under the names of their groups.
pub fn groups(benchmarks: &[Benchmark]) -> String {
    let group = |members: &[Benchmark]| {
        let tables = Vec::from_iter(members.iter().map(table));
        format!("== {} ==\n\n{}\n", members[0].group, tables.join("\n"))
    };
    printable(&String::from_iter(
        benchmarks.chunk_by(|one, next| one.group == next.group).map(group),
    ))
}

/// What follows the last table: how to read them, and what is wrong with the run as a whole.
pub fn legend(run: &Run) -> String {
    run.warnings().iter().fold(LEGEND.into(), |text, warning| text + warning + "\n")
}

#[cfg(test)]
mod tests {
    use super::super::results::tests::table as measured;
    use super::*;

    #[test]
    fn cells_give_median_spread_and_ratio() {
        let on =
            "# it\nt\tns\t1000\nt\tns\t1500\nt\tns\t2000\nall\t\t0\n a\t\t0\n b\t\t0\nc\t\t1\n";
        let off = "# it\nt\tns\t6000\nt\tns\t6000\nt\tns\t6000\nall\t\t0.00125\n a\t\t0\n b\t\t2\n";
        let expected: [&[&str]; _] = [
            &["", "on", "off"],
            &["t", "1.50 µs ±17%", "6 µs", "n=3"],
            &["", "", "4.0× slower"],
            &["all", "0", "0.00125", "n=1"],
            &["  b", "0", "2", "n=1"],
            &["c", "1", "-", "n=1"],
        ];
        let run = Run::of(&[measured(&[on, off]).unwrap()]);
        assert_eq!(rows(&run.benchmarks[0], &[1]), expected);
    }
}
