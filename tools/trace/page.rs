//! A trace as one page that needs no other file, and no script.

use super::{Event, Span, Trace, memory_map, timeline};
use crate::markup::{STYLE, escape, table};

const OWN_STYLE: &str = "body { max-width: 72rem } svg { font: 11px sans-serif }
.strip { display: flex } .strip svg { max-width: none; flex: none; margin: 0 }
.strip div { overflow-x: scroll; position: relative } .strip a[id] { position: absolute; top: 0; scroll-margin: 30vh 40vw }
svg a rect:hover { fill: #0002 } i { display: inline-block; width: 1em; height: 1em; vertical-align: middle }";
/// The most events that the story of an epoch shows.
const STORY: usize = 24;

/// What an event's tooltip and its row say.
pub fn details(trace: &Trace, event: &Event) -> String {
    let fields = event.fields.iter().map(|(name, value)| match value.as_str() {
        Some(text) => format!("{name} {text}"),
        None => format!("{name} {value}"),
    });
    let process = (event.space != 0).then(|| format!("in {}", trace.name(event.space)));
    escape(&Vec::from_iter(fields.chain(process)).join(", "))
}

/// When the longest epoch that ends within the trace began, and its events from the unmap on.
fn story(trace: &Trace) -> Option<(u64, String)> {
    let ended = trace.epochs().into_iter().filter(|epoch| epoch.until < trace.end());
    let Span { from, until } = ended.max_by_key(|epoch| epoch.until - epoch.from.time)?;
    let version = from.number("version");
    let before = trace.events.iter().filter(|it| it.time < from.time && it.cpu == from.cpu);
    // A lazy discard begins an epoch with no unmap.
    let first = before.rev().find(|it| it.name != "sweep").filter(|it| it.name == "unmap");
    let first = first.unwrap_or(from);
    let belongs = |event: &&Event| {
        let is_its = match &*event.name {
            "sweep" => event.number("from") < version && version <= event.number("to"),
            "epoch" | "reclaim" => event.number("version") == version,
            "interrupt" | "broadcast" | "leave" => true,
            "survey" => return (first.time..=until).contains(&event.time),
            _ => *event == first,
        };
        is_its && event.space == from.space && (first.time..=until).contains(&event.time)
    };
    let rows = trace.events.iter().filter(belongs).take(STORY).map(|event| {
        let time = format!("{:.1}", (event.time - first.time) as f64 / 1e3);
        vec![time, event.cpu.to_string(), escape(&event.name), details(trace, event)]
    });
    let html = format!(
        "<h2>The longest epoch</h2>\n<p>It began at <a href=\"#marked\">{:.3} ms</a>. Until its sweep, \
         a CPU could still use the old translation.</p>\n{}",
        first.time as f64 / 1e6,
        table(&["µs", "CPU", "event", ""].map(String::from), rows)
    );
    Some((first.time, html))
}

pub fn render(trace: &Trace) -> String {
    let (began, story) = story(trace).unzip();
    let dropped = trace.dropped.iter().map(|(cpu, events)| {
        format!(" CPU {cpu} overwrote its {events} oldest, so its row starts late.")
    });
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>Pagoda's trace</title>\n\
         <style>\n{STYLE}{OWN_STYLE}\n</style>\n<h1>A trace of <code>{}</code></h1>\n\
         <p>{} events, on the guest's clock.{}</p>\n{}{}{}</html>\n",
        escape(&trace.command),
        trace.events.len(),
        String::from_iter(dropped),
        timeline::render(trace, began),
        story.unwrap_or_default(),
        memory_map::render(trace),
    )
}

/// Each address space keeps its colour throughout the page.
pub fn colour_of_space(space: u64) -> String {
    format!("hsl({} 55% 62%)", (space % 360 * 137 + 73) % 360)
}
