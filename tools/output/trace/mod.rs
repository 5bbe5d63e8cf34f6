//! `--trace`: the kernel's records as a file for Perfetto, and as a page.

mod colours;
mod memory_map;
mod page;
mod perfetto;
mod story;
mod timeline;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use pagoda_abi::settings::Setting;
use pagoda_abi::trace::{self, Record};
use serde_json::{Map, Value};
use zerocopy::FromBytes;

use crate::host::saved_file;
use crate::options::{Assignment, MIB, Options};
use crate::say;

/// For each CPU, unless that would take over a sixteenth of memory.
const EVENTS: u64 = 16_384;
/// About two million events: twice what 64 CPUs keep unless they are told to keep more.
const LARGEST_FILE: u64 = 256 * MIB;

/// Reads a trace that was saved for Perfetto, and writes its page to `output`.
pub fn write_page(saved: &Path, output: &Path) -> Result<()> {
    let read = || perfetto::parse(&saved_file::read_text(saved, LARGEST_FILE)?);
    write(output, page::render(&read().with_context(|| format!("cannot read {saved:?}"))?))
}

fn write(path: &Path, text: String) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {path:?}"))
}

/// The setting that turns tracing on, if `options` ask for a trace.
pub(crate) fn setting(options: &Options) -> Option<Assignment> {
    let affordable = options.mem / 16 / u64::from(options.smp) / size_of::<Record>() as u64;
    let events = Assignment(Setting::TraceEvents, EVENTS.min(affordable) as u32);
    (!options.trace.is_empty()).then_some(events)
}

/// The settings that the machine booted with: the mechanisms', and any other that was given.
fn settings(options: &Options) -> Vec<(String, String)> {
    use Setting::*;
    const ALWAYS: [Setting; 7] = [Shootdown, Swapout, Fork, TlbShare, Reserve, Dvmt, EpochMicros];
    let shown = |&setting: &Setting| {
        let given = options.settings.iter().rfind(|it| it.0 == setting).map(|it| it.1);
        let value = given.or(ALWAYS.contains(&setting).then(|| setting.default_value()))?;
        Some((setting.key().into(), setting.display(value).to_string()))
    };
    Setting::ALL.iter().filter_map(shown).collect()
}

/// Writes each file of `--trace`: a page if its name says so.
pub(crate) fn save(options: &Options, command: String, records: &[u8]) -> Result<()> {
    let trace = Trace::decode(command, options.smp.into(), records)?;
    let trace = Trace { settings: settings(options), ..trace };
    if let dropped @ 1.. = trace.dropped.values().sum::<u64>() {
        say!("the trace lacks its {dropped} oldest events; see --set trace_events=N");
    }
    options.trace.iter().try_for_each(|path| {
        let is_page = ["html", "htm"].map(|it| path.extension()?.eq_ignore_ascii_case(it).into());
        let is_page = is_page.contains(&Some(true));
        write(path, if is_page { page::render(&trace) } else { perfetto::text(&trace) })
    })
}

#[derive(Clone, Debug, PartialEq)]
struct Event {
    /// Nanoseconds since boot.
    time: u64,
    cpu: u64,
    space: u64,
    name: String,
    fields: Map<String, Value>,
}

impl Event {
    fn number(&self, field: &str) -> u64 {
        self.fields.get(field).and_then(Value::as_u64).unwrap_or_default()
    }

    fn word(&self, field: &str) -> &str {
        self.fields.get(field).and_then(Value::as_str).unwrap_or_default()
    }
}

/// From one event to another.
struct Span<'a> {
    from: &'a Event,
    until: u64,
}

#[derive(Debug, Default, PartialEq)]
struct Trace {
    command: String,
    cpus: u64,
    /// Keys and values, at boot. A trace that the first release saved has none.
    settings: Vec<(String, String)>,
    /// In order of time.
    events: Vec<Event>,
    /// The `frames` events, in order of address.
    memory: Vec<Event>,
    /// Of address spaces.
    names: BTreeMap<u64, String>,
    /// By CPU.
    dropped: BTreeMap<u64, u64>,
}

impl Trace {
    fn decode(command: String, cpus: u64, records: &[u8]) -> Result<Self> {
        let mut trace = Self { command, cpus, ..Self::default() };
        let mut names = Vec::new();
        for bytes in records.chunks(size_of::<Record>()) {
            let record = Record::read_from_bytes(bytes).ok();
            let decoded = record.and_then(|record| Some((record, record.event()?)));
            let (record, event) = decoded.context("the guest sent a malformed trace")?;
            let mut fields = Map::new();
            event.for_each_field(|name, value| _ = fields.insert(name.into(), shown(name, value)));
            let (cpu, space) = (record.cpu.into(), record.space.into());
            let event = Event { time: record.time, cpu, space, name: event.name().into(), fields };
            match &*event.name {
                "frames" => trace.memory.push(event),
                "dropped" => *trace.dropped.entry(cpu).or_default() += event.number("events"),
                "name" => names.push(event),
                _ => trace.events.push(event),
            }
        }
        trace.events.sort_by_key(|event| event.time);
        // The child of a `vfork` names its parent's address space too, but earlier.
        names.sort_by_key(|event| event.time);
        trace.names.extend(names.iter().map(|it| {
            (it.space, format!("{} {}", it.word("name"), it.number("pid")).trim_start().into())
        }));
        Ok(trace)
    }

    fn name(&self, space: u64) -> String {
        self.names.get(&space).cloned().unwrap_or_else(|| format!("space {space}"))
    }

    fn end(&self) -> u64 {
        self.events.last().map_or(0, |event| event.time)
    }

    /// Each stay of a CPU in an address space.
    fn stays(&self) -> Vec<Span<'_>> {
        self.spans("switch", &["switch", "leave"], |event| (event.cpu, 0))
    }

    fn epochs(&self) -> Vec<Span<'_>> {
        let first_kept = |cpu: &u64| self.events.iter().find(|event| event.cpu == *cpu);
        let whole_from = self.dropped.keys().filter_map(first_kept).map(|event| event.time).max();
        let mut epochs = self.spans("epoch", &["reclaim"], |it| (it.space, it.number("version")));
        // Another CPU may have ended one, and overwritten the news.
        epochs.retain(|it| it.until < self.end() || Some(it.from.time) >= whole_from);
        epochs
    }

    /// From each `start` to the next of `ends` with the same key, or else to the end of the trace.
    fn spans(&self, start: &str, ends: &[&str], key: fn(&Event) -> (u64, u64)) -> Vec<Span<'_>> {
        let (mut spans, mut open) = (Vec::<Span>::new(), BTreeMap::<_, usize>::new());
        for event in &self.events {
            if ends.contains(&&*event.name)
                && let Some(at) = open.remove(&key(event))
            {
                spans[at].until = event.time;
            }
            if event.name == start {
                open.insert(key(event), spans.len());
                spans.push(Span { from: event, until: self.end() });
            }
        }
        spans
    }
}

/// An address is text, since JSON's numbers have too few bits and no hexadecimal.
fn shown(field: &str, value: trace::Value) -> Value {
    match value {
        trace::Value::Number(address) if field == "address" => format!("{address:#x}").into(),
        trace::Value::Number(number) => number.into(),
        trace::Value::Flag(flag) => flag.into(),
        trace::Value::Word(word) => word.into(),
        trace::Value::Text(text) => String::from_utf8_lossy(&text).trim_end_matches('\0').into(),
    }
}

#[cfg(test)]
mod tests {
    use pagoda_abi::trace::{Event as Typed, Owner};
    use zerocopy::IntoBytes;

    use super::*;

    /// What [`example`] was saved as in format 1. Later versions must still read it.
    const FORMAT_1: &str = include_str!("format-1.json");

    fn example() -> Trace {
        let records = [
            (0, 0, 0, Typed::Dropped { events: 3 }),
            (1000, 0, 7, Typed::Switch { kept: false }),
            (2001, 0, 7, Typed::Unmap { address: 0x7fff_ffff_f000, pages: 1 }),
            (2500, 0, 7, Typed::Defer { version: 4, pages: 1 }),
            (9000, 0, 7, Typed::Reclaim { version: 4, pages: 1 }),
            (9500, 0, 7, Typed::Leave {}),
            (9600, 0, 7, Typed::Name { pid: 2, name: *b"<b>\"x\"\0\0\0\0\0\0\0\0\0\0" }),
            (7000, 1, 7, Typed::Name { pid: 3, name: *b"vforked\0\0\0\0\0\0\0\0\0" }),
            (8000, 1, 7, Typed::Sweep { from: 3, to: 4 }),
            (9900, 1, 0, Typed::Tick {}),
            (5000, 0, 0, Typed::Frames { first: 256, count: 1000, owner: Owner::Free }),
            (5000, 0, 7, Typed::Frames { first: 1256, count: 8, owner: Owner::Anonymous }),
        ];
        let records = records.map(|(time, cpu, space, event)| Record::new(time, cpu, space, event));
        Trace::decode("a '<script>'".into(), 2, records.as_bytes()).unwrap()
    }

    #[test]
    fn spans_pair_their_events() {
        let times =
            |spans: Vec<Span>| Vec::from_iter(spans.iter().map(|it| (it.from.time, it.until)));
        assert_eq!(times(example().stays()), [(1000, 9500)]);
        assert_eq!(times(example().epochs()), [(2500, 9000)]);
    }

    #[test]
    fn a_saved_trace_opens_whole() {
        assert_eq!(perfetto::parse(&perfetto::text(&example())).unwrap(), example());
        assert_eq!(perfetto::parse(FORMAT_1).unwrap(), example());
    }

    #[test]
    fn other_files_are_refused() {
        let newer = FORMAT_1.replace("\"format_version\":1", "\"format_version\":2");
        let huge = FORMAT_1.replace("\"cpus\":2", "\"cpus\":4000000000");
        let stray = FORMAT_1.replace("\"tid\":2", "\"tid\":18446744073709551615");
        for text in ["", "{}", "[1]", &FORMAT_1[..200], &newer, &huge, &stray] {
            assert!(perfetto::parse(text).is_err(), "{text}");
        }
        assert!(Trace::decode(String::new(), 1, &[0xff; 40]).is_err());
        assert!(Trace::decode(String::new(), 1, &[0; 39]).is_err());
    }

    #[test]
    fn a_damaged_field_is_named() {
        let damages = [
            ("\"cpus\":2", "\"cpus\":-2", "in \"pagoda\": the field \"cpus\" is damaged"),
            ("\"command\"", "\"order\"", "the field \"command\" is missing"),
            ("[[0,3]]", "[[0]]", "the field \"dropped\" is damaged"),
            ("\"ts\":9.9", "\"ts\":-9.9", "traceEvents[12]: the field \"ts\" is damaged"),
            ("\"tid\":2,\"ts\":8", "\"tid\":3,\"ts\":8", "traceEvents[9]: the field \"tid\""),
            ("\"free\",\"space\":0", "\"free\"", "memory[0]: the field \"space\" is missing"),
        ];
        for (good, bad, reason) in damages {
            let error = format!("{:#}", perfetto::parse(&FORMAT_1.replace(good, bad)).unwrap_err());
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn names_stay_text_on_the_page() {
        let page = page::render(&example());
        assert!(page.contains("&lt;b&gt;&quot;x&quot; 2") && page.contains("&lt;script&gt;"));
        // The one script is the page's own.
        assert!(!page.contains("<b>") && page.matches("<script").count() == 1);
    }

    #[test]
    fn settings_are_saved_and_shown() {
        let given = ["fork=copy", "ring_size=4", "fork=stock"].map(|it| it.parse().unwrap());
        let mut settings = settings(&Options { settings: given.into(), ..Options::default() });
        settings.push(("<b>".into(), "<b>".into()));
        let trace = Trace { settings, ..example() };
        assert_eq!(perfetto::parse(&perfetto::text(&trace)).unwrap(), trace);
        let page = page::render(&trace);
        assert!(["shootdown=lazy", "fork=stock", "ring_size=4"].iter().all(|it| page.contains(it)));
        assert!(["fork=copy", "tag_pool", "<b>"].iter().all(|it| !page.contains(it)));
    }

    #[test]
    fn the_story_says_what_each_cpu_did() {
        let records = [
            (100, 1, 7, Typed::Switch { kept: false }),
            (200, 2, 7, Typed::Switch { kept: false }),
            (300, 0, 7, Typed::Defer { version: 3, pages: 9 }),
            (400, 0, 7, Typed::Reclaim { version: 3, pages: 9 }),
            (1000, 0, 7, Typed::Unmap { address: 0x5000, pages: 2 }),
            (1100, 0, 7, Typed::Sweep { from: 3, to: 4 }),
            (1200, 0, 7, Typed::Defer { version: 4, pages: 1 }),
            (3000, 2, 8, Typed::Switch { kept: false }),
            (4900, 1, 0, Typed::Tick {}),
            (5000, 1, 7, Typed::Sweep { from: 3, to: 4 }),
            (6000, 1, 7, Typed::Leave {}),
            (2_001_000, 0, 7, Typed::Reclaim { version: 4, pages: 1 }),
            (3_000_000, 0, 0, Typed::Tick {}),
        ];
        let records = records.map(|(time, cpu, space, event)| Record::new(time, cpu, space, event));
        let page = page::render(&Trace::decode(String::new(), 3, records.as_bytes()).unwrap());
        let items = Vec::from_iter(page.split("<li>").skip(1));
        assert_eq!(items.len(), 4);
        assert!(items[0].contains("unmapped 2 pages at 0x5000 on CPU 0"));
        assert!(items[1].starts_with("After 2.0 µs, CPU 2 left the address space"));
        assert!(items[2].starts_with("After 4.0 µs, CPU 1 swept its TLB at its timer tick"));
        assert!(items[3].starts_with("After 2.000 ms, the kernel saw that every CPU"));
    }

    #[test]
    fn no_two_owners_share_a_colour() {
        let run = |space| Event { space, ..example().memory.remove(0) };
        let colours =
            colours::Colours::new(&Trace { memory: (1..100).map(run).collect(), ..example() });
        let mut seen = std::collections::BTreeSet::new();
        for &owner in Owner::ALL {
            let is_private =
                [Owner::Anonymous, Owner::Huge, Owner::Table, Owner::Reserved].contains(&owner);
            for space in if is_private { 1..100 } else { 0..1 } {
                assert!(seen.insert(colours.of_owner(owner, space)), "{owner:?} of {space}");
            }
        }
    }

    #[test]
    fn the_manual_lists_every_event() {
        let manual = fs::read_to_string(crate::root().join("docs/tracing.md")).unwrap();
        for (name, fields, meaning) in Typed::REFERENCE {
            let row = format!("| `{name}` | {} | {meaning} |", fields.join(", "));
            assert!(manual.contains(&row), "docs/tracing.md lacks: {row}");
        }
    }
}
