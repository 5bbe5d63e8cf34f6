//! The saved form of a trace: the JSON Trace Event Format, with a thread for each CPU.
//!
//! The instant events and the object `pagoda` hold everything. The rest is made from them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Event, Span, Trace};
use crate::host::saved_file::{self, field};

const FORMAT_VERSION: u64 = 1;
/// More than any kernel has.
const MAX_CPUS: u64 = 4096;
/// More than a process's name and PID take. The page repeats a name for each of its events.
const LONGEST_NAME: usize = 80;

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

/// Thread 0 is the idle task to Perfetto, so CPUs count from 1.
fn entry(phase: &str, name: &str, cpu: u64, time: u64) -> Value {
    json!({ "ph": phase, "name": name, "pid": 1, "tid": cpu + 1, "ts": microseconds(time) })
}

fn with(mut entry: Value, key: &str, value: impl Into<Value>) -> Value {
    entry[key] = value.into();
    entry
}

fn instant(event: &Event) -> Value {
    let arguments = with(event.fields.clone().into(), "space", event.space);
    with(with(entry("i", &event.name, event.cpu, event.time), "s", "t"), "args", arguments)
}

fn event(instant: &Value, cpus: u64) -> Result<Event> {
    let mut fields = field(instant, "args", Value::as_object)?.clone();
    fields.remove("space");
    let microseconds = field(instant, "ts", |it| it.as_f64().filter(|&time| time >= 0.0))?;
    Ok(Event {
        time: (microseconds * 1e3).round() as u64,
        cpu: field(instant, "tid", |it| it.as_u64()?.checked_sub(1).filter(|&cpu| cpu < cpus))?,
        space: field(&instant["args"], "space", Value::as_u64)?,
        name: field(instant, "name", Value::as_str)?.into(),
        fields,
    })
}

/// The instants of the list that `object` has under `name`.
fn events(object: &Value, name: &str, cpus: u64) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for (at, entry) in field(object, name, Value::as_array)?.iter().enumerate() {
        let mut read = || -> Result<()> {
            if field(entry, "ph", Value::as_str)? == "i" {
                events.push(event(entry, cpus)?);
            }
            Ok(())
        };
        read().with_context(|| format!("in {name}[{at}]"))?;
    }
    Ok(events)
}

/// A list of pairs of a number and something that `convert` accepts.
fn pairs<T>(list: &Value, convert: fn(&Value) -> Option<T>) -> Option<BTreeMap<u64, T>> {
    let pair = |pair: &Value| match &pair.as_array()?[..] {
        [key, value] => Some((key.as_u64()?, convert(value)?)),
        _ => None,
    };
    list.as_array()?.iter().map(pair).collect()
}

/// The most memory that a byte of a saved trace leads to, as JSON values, as events and as a page.
fn cost(byte: u8) -> usize {
    match byte {
        b'{' => 1000,
        b'[' | b':' => 200,
        b',' => 100,
        // The page spells these out.
        b'&' | b'<' | b'>' | b'\\' => 60,
        _ => 12,
    }
}

pub fn text(trace: &Trace) -> String {
    let label = |what, cpu, name| with(entry("M", what, cpu, 0), "args", json!({ "name": name }));
    let mut entries = vec![label("process_name", 0, "Pagoda".into())];
    entries.extend((0..trace.cpus).map(|cpu| label("thread_name", cpu, format!("CPU {cpu}"))));
    entries.extend(trace.stays().iter().map(|Span { from, until }| {
        let stay = entry("X", &trace.name(from.space), from.cpu, from.time);
        with(stay, "dur", microseconds(until - from.time))
    }));
    for (id, Span { from, until }) in trace.epochs().into_iter().enumerate() {
        entries.extend([("b", from.time), ("e", until)].map(|(phase, time)| {
            with(with(entry(phase, "quarantine", from.cpu, time), "cat", "epoch"), "id", id)
        }));
    }
    entries.extend(trace.events.iter().map(instant));
    let own = json!({
        "format_version": FORMAT_VERSION,
        "command": trace.command,
        "cpus": trace.cpus,
        "settings": trace.settings,
        "names": Vec::from_iter(&trace.names),
        "dropped": Vec::from_iter(&trace.dropped),
        "memory": Vec::from_iter(trace.memory.iter().map(instant)),
    });
    let entries = Vec::from_iter(entries.iter().map(Value::to_string)).join(",\n");
    format!("{{\"traceEvents\":[\n{entries}\n],\n\"displayTimeUnit\":\"ns\",\n\"pagoda\":{own}}}\n")
}

pub fn parse(text: &str) -> Result<Trace> {
    saved_file::ensure_room_to_parse(text.as_bytes(), cost)?;
    let file: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    let own = &file["pagoda"];
    let version =
        field(own, "format_version", Value::as_u64).context("it is not one of Pagoda's traces")?;
    ensure!(version == FORMAT_VERSION, "its format is {version}; this reads {FORMAT_VERSION}");
    let read_own = || -> Result<Trace> {
        let name = |it: &Value| it.as_str().filter(|it| it.len() <= LONGEST_NAME).map(String::from);
        Ok(Trace {
            command: field(own, "command", Value::as_str)?.into(),
            cpus: field(own, "cpus", |it| it.as_u64().filter(|&cpus| cpus <= MAX_CPUS))?,
            // Older files have none.
            settings: serde_json::from_value::<Option<_>>(own["settings"].clone())
                .context("the field \"settings\" is damaged")?
                .unwrap_or_default(),
            events: Vec::new(),
            memory: events(own, "memory", MAX_CPUS)?,
            names: field(own, "names", |list| pairs(list, name))?,
            dropped: field(own, "dropped", |list| pairs(list, Value::as_u64))?,
        })
    };
    let mut trace = read_own().context("in \"pagoda\"")?;
    trace.events = events(&file, "traceEvents", trace.cpus)?;
    trace.events.sort_by_key(|event| event.time);
    Ok(trace)
}
