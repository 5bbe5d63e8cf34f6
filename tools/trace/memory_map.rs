//! Physical memory by owner: a row for each MiB, and one for a longer stretch with one owner.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pagoda_abi::trace::Owner;

use super::page::colour_of_space;
use super::{Event, Trace};
use crate::markup::{escape, table};

const FRAMES_IN_ROW: u64 = 256;
const FRAME: u64 = 4;
const ROW: u64 = 12;
const LEFT: u64 = 80;
/// The legend leaves out the owners with least memory beyond these.
const LEGEND: usize = 40;

fn owner(run: &Event) -> Option<Owner> {
    Owner::ALL.iter().copied().find(|owner| owner.name() == run.word("owner"))
}

fn colour(run: &Event) -> String {
    let colour = match owner(run) {
        Some(Owner::Anonymous) => return colour_of_space(run.space),
        Some(Owner::Absent) | None => "white",
        Some(Owner::Free) => "#f0f0f0",
        Some(Owner::Kernel) => "#a9a9a9",
        Some(Owner::File) => "#8c7a5b",
        Some(Owner::CopyOnWrite) => "#5b2c8f",
        Some(Owner::Table) => "black",
        Some(Owner::SharedTable) => "#0033ff",
        Some(Owner::Reserved) => "#ffe066",
        Some(Owner::Quarantined) => "red",
        Some(Owner::Granted) => "#006b54",
    };
    colour.into()
}

fn label(trace: &Trace, run: &Event) -> String {
    let meaning = owner(run).map_or(run.word("owner"), |owner| owner.meaning());
    let process = if run.space == 0 { String::new() } else { trace.name(run.space) + ": " };
    escape(&(process + meaning))
}

fn picture(trace: &Trace) -> String {
    let (mut svg, mut rows, mut last_row) = (String::new(), 0, None);
    for run in &trace.memory {
        let (first, count) = (run.number("first"), run.number("count"));
        let (mut frame, end) = (first, first.saturating_add(count));
        while frame < end {
            let (row, column) = (frame / FRAMES_IN_ROW, frame % FRAMES_IN_ROW);
            if last_row.replace(row) != Some(row) {
                rows += 1;
                let (x, y) = (LEFT - 6, rows * ROW - 2);
                svg += &format!("<text x=\"{x}\" y=\"{y}\" text-anchor=\"end\">{row} MiB</text>");
            }
            let (y, frames) = ((rows - 1) * ROW, (end - frame).min(FRAMES_IN_ROW - column));
            svg += &format!(
                "<rect x=\"{}\" y=\"{y}\" width=\"{}\" height=\"{}\" fill=\"{}\"><title>{}; {count} frames from {first:#x}</title></rect>\n",
                LEFT + column * FRAME,
                frames * FRAME,
                ROW - 1,
                colour(run),
                label(trace, run),
            );
            let whole_rows = if column == 0 { (end - frame) / FRAMES_IN_ROW } else { 0 };
            if whole_rows > 1 {
                let (x, y) = (LEFT + FRAMES_IN_ROW * FRAME + 6, y + ROW - 2);
                svg += &format!("<text x=\"{x}\" y=\"{y}\">× {whole_rows}</text>");
            }
            frame += frames.max(whole_rows * FRAMES_IN_ROW);
        }
    }
    let width = 2 * LEFT + FRAMES_IN_ROW * FRAME;
    format!("<svg viewBox=\"0 0 {width} {}\" width=\"{width}\">\n{svg}</svg>\n", rows * ROW)
}

fn legend(trace: &Trace) -> String {
    let mut totals = BTreeMap::<_, u64>::new();
    for run in &trace.memory {
        let total = totals.entry((label(trace, run), colour(run))).or_default();
        *total = total.saturating_add(run.number("count"));
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, frames)| Reverse(frames));
    let more = (totals.len() > LEGEND).then(|| vec![format!("and {} more", totals.len() - LEGEND)]);
    let rows = totals.into_iter().take(LEGEND).map(|((label, colour), frames)| {
        vec![format!("<i style=\"background:{colour}\"></i> {label}"), frames.to_string()]
    });
    table(&["owner", "frames"].map(String::from), rows.chain(more))
}

pub fn render(trace: &Trace) -> String {
    let Some(first) = trace.memory.first() else { return String::new() };
    format!(
        "<h2>Physical memory</h2>\n<p>At {:.3} ms, when about the most was in use. A row is 1 MiB, \
         or as many alike as it says.</p>\n{}{}",
        first.time as f64 / 1e6,
        picture(trace),
        legend(trace)
    )
}
