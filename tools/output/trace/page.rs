//! A trace as one page that needs no other file.

use super::colours::Colours;
use super::story::Story;
use super::{Event, Trace, memory_map, timeline};
use crate::output::markup::{STYLE, escape};

const OWN_STYLE: &str = "body { max-width: 72rem } svg { font: 11px sans-serif }
.strip { display: flex } .strip svg { max-width: none; flex: none; margin: 0 }
.strip div { overflow-x: scroll; position: relative } .strip a[id] { position: absolute; top: 0; scroll-margin: 30vh 40vw }
svg a rect:hover { fill: #0002 } i { display: inline-block; width: 1em; height: 1em; vertical-align: middle; outline: 1px solid #0003 }";

/// What an event's tooltip says.
pub fn details(trace: &Trace, event: &Event) -> String {
    let fields = event.fields.iter().map(|(name, value)| match value.as_str() {
        Some(text) => format!("{name} {text}"),
        None => format!("{name} {value}"),
    });
    let process = (event.space != 0).then(|| format!("in {}", trace.name(event.space)));
    escape(&Vec::from_iter(fields.chain(process)).join(", "))
}

fn settings(trace: &Trace) -> String {
    let shown =
        |(key, value): &(String, String)| format!("<code>{}={}</code>", escape(key), escape(value));
    match Vec::from_iter(trace.settings.iter().map(shown)).join(", ") {
        none if none.is_empty() => "This trace does not record its settings.".into(),
        settings => format!("Settings at boot: {settings}."),
    }
}

pub fn render(trace: &Trace) -> String {
    const NO_STORY: &str = "<p>No epoch ended in this trace. One begins when a process unmaps \
        memory while another CPU runs it, under <code>shootdown=lazy</code>.</p>\n";
    let (story, colours) = (Story::find(trace), Colours::new(trace));
    let dropped = trace.dropped.iter().map(|(cpu, events)| {
        format!(" CPU {cpu} overwrote its {events} oldest, so its row starts late.")
    });
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>Pagoda's trace</title>\n\
         <style>\n{STYLE}{OWN_STYLE}\n</style>\n<h1>A trace of <code>{}</code></h1>\n\
         <p>{} events, on the guest's clock.{}</p>\n<p>{}</p>\n{}{}{}</html>\n",
        escape(&trace.command),
        trace.events.len(),
        String::from_iter(dropped),
        settings(trace),
        story.as_ref().map_or(NO_STORY.into(), Story::render),
        timeline::render(trace, &colours, story.as_ref().map(Story::times)),
        memory_map::render(trace, &colours),
    )
}
