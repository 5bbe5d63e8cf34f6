//! Physical memory by owner: a row for each MiB, and one for a longer stretch with one owner.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pagoda_abi::trace::Owner;

use super::colours::Colours;
use super::{Event, Trace};
use crate::output::markup::{escape, table};

const FRAMES_IN_ROW: u64 = 256;
const FRAME: u64 = 4;
const ROW: u64 = 12;
const LEFT: u64 = 80;
/// The legend leaves out the owners with least memory beyond these.
const LEGEND: usize = 40;

fn owner(run: &Event) -> Option<Owner> {
    Owner::ALL.iter().copied().find(|owner| owner.name() == run.word("owner"))
}

fn colour(colours: &Colours, run: &Event) -> String {
    colours.of_owner(owner(run).unwrap_or(Owner::Absent), run.space)
}

fn label(trace: &Trace, run: &Event) -> String {
    let meaning = owner(run).map_or(run.word("owner"), |owner| owner.meaning());
    let process = if run.space == 0 { String::new() } else { trace.name(run.space) + ": " };
    escape(&(process + meaning))
}

fn picture(trace: &Trace, colours: &Colours) -> String {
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
                colour(colours, run),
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

fn legend(trace: &Trace, colours: &Colours) -> String {
    let mut totals = BTreeMap::<_, u64>::new();
    for run in &trace.memory {
        let total = totals.entry((label(trace, run), colour(colours, run))).or_default();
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

pub fn render(trace: &Trace, colours: &Colours) -> String {
    let Some(first) = trace.memory.first() else { return String::new() };
    format!(
        "<h2>Physical memory</h2>\n<p>At {:.3} ms, when about the most was in use. A row is 1 MiB, \
         or as many alike as it says. A process has the colour that it has on the timeline: \
         darker for its page tables, and paler for what it has reserved.</p>\n{}{}",
        first.time as f64 / 1e6,
        picture(trace, colours),
        legend(trace, colours)
    )
}
