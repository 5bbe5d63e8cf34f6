//! A timeline for each CPU: the whole trace at a glance, and a long strip that scrolls.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::colours::Colours;
use super::page::details;
use super::{Span, Trace};
use crate::output::markup::escape;

/// Below the row of address spaces: a label, a colour and the events. The last takes the rest.
const ROWS: [(&str, &str, &[&str]); 6] = [
    ("unmaps", "#c0392b", &["unmap", "epoch"]),
    ("sweeps", "#1f6fb2", &["sweep"]),
    ("ticks", "#7d3c98", &["tick"]),
    ("shootdowns", "#d68000", &["interrupt", "interrupted", "broadcast"]),
    ("reclaims", "#1e8449", &["reclaim", "evict", "release"]),
    ("faults, other", "#777", &[]),
];
const ROW: u64 = 14;
const CPU: u64 = ROW * (ROWS.len() as u64 + 1) + 10;
const AXIS: u64 = 20;
const OVERVIEW: f64 = 1000.0;
/// The strip's pixels for each millisecond, unless it is zoomed to fit the marked times.
const STRIP_PER_MILLISECOND: f64 = 300.0;
/// The pixels that the marked times take in the strip, so that both their ends are in view.
const MARKED_WIDTH: f64 = 750.0;
/// Well within what browsers can draw.
const LONGEST_STRIP: f64 = 500_000.0;
const ANCHORS: u64 = 500;
/// Scrolls the strip, and not the page, until the marked time is a little in from its left edge.
const OPEN_AT_THE_MARK: &str = "<script>const mark = document.getElementById('marked'); \
    mark.parentNode.scrollLeft = mark.offsetLeft - 120</script>\n";

struct Scale {
    start: u64,
    length: u64,
    width: f64,
}

impl Scale {
    fn new(trace: &Trace, width: f64) -> Self {
        let start = trace.events.first().map_or(0, |event| event.time);
        Self { start, length: (trace.end() - start).max(1), width }
    }

    fn place(&self, time: u64) -> f64 {
        (time - self.start) as f64 / self.length as f64 * self.width
    }
}

fn top(cpu: u64, row: usize) -> u64 {
    AXIS + cpu * CPU + row as u64 * ROW
}

fn svg(trace: &Trace, width: f64, body: &str) -> String {
    format!("<svg width=\"{width:.0}\" height=\"{}\">\n{body}</svg>", top(trace.cpus, 0))
}

fn labels(trace: &Trace) -> String {
    let text = |cpu, row, text: &str, look: &str| {
        format!("<text x=\"0\" y=\"{}\" {look}>{text}</text>", top(cpu, row) + ROW - 3)
    };
    let labels = (0..trace.cpus).flat_map(|cpu| {
        let rows = ROWS.iter().enumerate().map(move |(row, (label, colour, _))| {
            text(cpu, row + 1, label, &format!("fill=\"{colour}\""))
        });
        rows.chain([text(cpu, 0, &format!("CPU {cpu}"), "font-weight=\"bold\"")])
    });
    svg(trace, 80.0, &String::from_iter(labels))
}

/// A line every 100 to 250 pixels, at round times.
fn axis(trace: &Trace, scale: &Scale) -> String {
    let least = scale.length as f64 / scale.width * 100.0;
    let steps = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
    let step = steps.into_iter().find(|&step| step as f64 >= least).unwrap_or(u64::MAX);
    let times = (scale.start.div_ceil(step)..=trace.end() / step).map(|count| count * step);
    String::from_iter(times.map(|time| {
        let (x, milliseconds) = (scale.place(time), time as f64 / 1e6);
        format!(
            "<path d=\"M{x:.0} 0V{}\" stroke=\"#e5e5e5\"/><text x=\"{:.0}\" y=\"12\">{milliseconds} ms</text>\n",
            top(trace.cpus, 0),
            x + 3.0
        )
    }))
}

/// Without `tips`, marks that fall on one pixel are drawn once.
fn marks(trace: &Trace, colours: &Colours, scale: &Scale, tips: bool) -> String {
    let (mut svg, mut drawn) = (axis(trace, scale), BTreeSet::new());
    let mut mark = |(from, until), y: u64, height: u64, colour: &str, tip: &dyn Fn() -> String| {
        let (x, end) = (scale.place(from), scale.place(until));
        let width = (end - x).max(if tips { 2.0 } else { 1.0 });
        if tips || drawn.insert((x as u64, width as u64, y, height)) {
            let tip = if tips { tip() } else { String::new() };
            svg += &format!(
                "<rect x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"{height}\" fill=\"{colour}\"><title>{tip}</title></rect>\n"
            );
        }
    };
    let mut names = String::new();
    for Span { from, until } in trace.stays() {
        let (name, y) = (escape(&trace.name(from.space)), top(from.cpu, 0));
        mark((from.time, until), y, ROW - 1, &colours.of_space(from.space), &|| name.clone());
        let x = scale.place(from.time);
        if scale.place(until) - x > 7.0 * name.len() as f64 {
            names += &format!("<text x=\"{:.0}\" y=\"{}\">{name}</text>", x + 2.0, y + ROW - 4);
        }
    }
    for Span { from, until } in trace.epochs() {
        let tip = || format!("quarantine: {}", details(trace, from));
        mark((from.time, until), top(from.cpu, 1) + 4, ROW - 9, "#f0b4ad", &tip);
    }
    for event in trace.events.iter().filter(|it| !["switch", "leave"].contains(&&*it.name)) {
        let row = ROWS.iter().position(|(_, _, names)| names.contains(&&*event.name));
        let row = row.unwrap_or(ROWS.len() - 1);
        let tip = || format!("{} {}", escape(&event.name), details(trace, event));
        mark((event.time, event.time), top(event.cpu, row + 1), ROW - 2, ROWS[row].1, &tip);
    }
    svg + &names
}

/// A band behind every row.
fn highlight(scale: &Scale, times: &RangeInclusive<u64>) -> String {
    let (x, end) = (scale.place(*times.start()), scale.place(*times.end()));
    let width = (end - x).max(3.0);
    format!("<rect x=\"{x:.1}\" width=\"{width:.1}\" height=\"100%\" fill=\"#fff3bf\"/>\n")
}

/// The `marked` times are highlighted. The strip opens at them, and a link to `#marked` returns there.
pub fn render(trace: &Trace, colours: &Colours, marked: Option<RangeInclusive<u64>>) -> String {
    let overview = Scale::new(trace, OVERVIEW);
    let per_nanosecond = match &marked {
        Some(times) => MARKED_WIDTH / (times.end() - times.start()).max(1) as f64,
        None => STRIP_PER_MILLISECOND / 1e6,
    };
    let width = overview.length as f64 * per_nanosecond;
    let strip = Scale::new(trace, width.clamp(OVERVIEW, LONGEST_STRIP));
    let at = |anchor: u64, width: f64| anchor as f64 * width / ANCHORS as f64;
    let links = (0..ANCHORS).map(|anchor| {
        let (x, width) = (at(anchor, OVERVIEW), at(1, OVERVIEW));
        format!("<a href=\"#t{anchor}\"><rect x=\"{x}\" width=\"{width}\" height=\"100%\" fill=\"transparent\"/></a>")
    });
    let anchors = (0..ANCHORS).map(|it| (format!("t{it}"), at(it, strip.width)));
    let mark = marked.as_ref().map(|times| ("marked".into(), strip.place(*times.start())));
    let anchors = anchors.chain(mark);
    let anchors = anchors.map(|(id, x)| format!("<a id=\"{id}\" style=\"left:{x:.0}px\"></a>"));
    let draw = |scale, tips| {
        let band = marked.as_ref().map(|times| highlight(scale, times));
        band.unwrap_or_default() + &marks(trace, colours, scale, tips)
    };
    let (opening, script) = match marked {
        Some(_) => (" It opens at the longest epoch, which is shaded yellow.", OPEN_AT_THE_MARK),
        None => ("", ""),
    };
    format!(
        "<h2>Timeline</h2>\n<p>A CPU's first row is the process that it runs, and a pale red bar is \
         an epoch. Shootdowns are interrupts sent or received, and ARM's broadcasts. Click a moment \
         to see it in the strip below.</p>\n<div class=\"strip\">{labels}{}</div>\n\
         <p>This strip scrolls.{opening} Point at a mark for its details.</p>\n\
         <div class=\"strip\">{labels}<div>{}{}</div></div>\n{script}",
        svg(trace, OVERVIEW, &(draw(&overview, false) + &String::from_iter(links))),
        String::from_iter(anchors),
        svg(trace, strip.width + 2.0, &draw(&strip, true)),
        labels = labels(trace),
    )
}
