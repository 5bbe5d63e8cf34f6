//! What a saved run's views must show, and what its reader must keep or refuse.

use serde_json::{Value, json};

use super::*;
use crate::verbs::bench::text;

/// Written by the first release. It must open whole for ever.
const FIRST_RELEASE: &str = include_str!("samples/0.1.0.json");
/// Written since samples have been kept by boot. It must too.
const BY_BOOT: &str = include_str!("samples/by-boot.json");

/// A side with one sample in each boot. A negative time is that of a starved boot.
fn side(label: &str, time: &str, times: &[f64]) -> Value {
    let samples = Vec::from_iter(times.iter().map(|time| time.abs()));
    let waits = Vec::from_iter(times.iter().map(|&time| if time < 0.0 { 0.6 } else { 0.02 }));
    let metric = |name, unit| json!({ "name": name, "unit": unit, "samples": samples, "samples_by_boot": vec![1; times.len()] });
    let metrics = [metric(time, "ns"), metric("interrupts per call", "")];
    json!({ "label": label, "settings": { "fork": "share" }, "host_wait": waits, "metrics": metrics })
}

fn document(name: &str, title: &str, sides: &[Value]) -> Value {
    let benchmark = json!({
        "name": name, "group": name, "title": title, "origin": "emulated",
        "machine": "QEMU", "skipped": [], "sides": sides,
    });
    json!({ "format_version": 1, "commit": null, "benchmarks": [benchmark] })
}

/// `munmap`, with times for `lazy` as given, against 4 for `sync`, 12 for Linux and 1 with huge pages.
fn munmap(lazy: &[f64]) -> Run {
    let others = [("shootdown=sync", 4.0), ("Linux", 12.0), ("Linux, huge pages", 1.0)];
    let others = others.map(|(label, time)| side(label, "time per call", &vec![time; lazy.len()]));
    let sides = [&[side("shootdown=lazy", "time per call", lazy)], &others[..]].concat();
    read::run(&document("munmap", "a page", &sides)).unwrap()
}

/// Everything that can be made of a run but CSV.
fn views(run: &Run) -> [String; 5] {
    let chart = chart::against_linux(run).unwrap_or_default();
    [
        text::groups(&run.benchmarks),
        summary::text(run),
        html::page(run),
        markdown::digest(run),
        chart,
    ]
}

#[test]
fn every_figure_of_an_earlier_file_is_kept() {
    for json in [FIRST_RELEASE, BY_BOOT] {
        let (run, raw) = (Run::parse(json).unwrap(), serde_json::from_str::<Value>(json).unwrap());
        let list = |value: &Value| value.as_array().unwrap().clone();
        let sides = list(&raw["benchmarks"]).into_iter().flat_map(|it| list(&it["sides"]));
        let saved = Vec::from_iter(sides.flat_map(|side| list(&side["metrics"])));
        let read = run.benchmarks.iter().flat_map(|it| &it.sides).flat_map(|side| &side.metrics);
        assert_eq!(read.clone().count(), saved.len());
        assert_eq!(csv::table(&run).lines().count(), 1 + saved.len());
        let [tables, _, page, ..] = views(&run);
        for (metric, saved) in read.zip(&saved) {
            assert_eq!(json!(metric.samples()), saved["samples"]);
            let amount = words::amount(metric);
            assert!(tables.contains(&amount) && page.contains(&amount), "{}", metric.name);
        }
    }
    let [tables, _, page, _, chart] = views(&Run::parse(FIRST_RELEASE).unwrap());
    assert!(tables.contains("4.1× slower\n") && chart.contains("4.1× faster"));
    assert!(page.contains("skipped: Linux, which cannot run it") && page.contains("QEMU emulator"));
}

#[test]
fn a_damaged_field_is_named() {
    let good = document("pipe", "a byte", &[side("all on", "round trip", &[1.0, 2.0])]);
    let metric = "/benchmarks/0/sides/0/metrics/1";
    for (pointer, value, why) in [
        ("/format_version".into(), json!("one"), "no format_version"),
        ("/format_version".into(), json!(99), "format 99"),
        ("/benchmarks".into(), json!({}), "benchmarks should be a list"),
        ("/benchmarks/0/sides/0/settings/fork".into(), json!(1), "sides[0].settings.fork"),
        ("/benchmarks/0/sides/0/host_wait/1".into(), json!("x"), "sides[0].host_wait[1]"),
        (format!("{metric}/unit"), Value::Null, "benchmarks[0].sides[0].metrics[1].unit"),
        (format!("{metric}/samples"), json!([]), "metrics[1].samples should"),
        (format!("{metric}/samples/1"), json!("x"), "metrics[1].samples[1]"),
        (format!("{metric}/samples_by_boot"), json!([u64::MAX, 3]), "metrics[1].samples_by_boot"),
    ] {
        let mut damaged = good.clone();
        *damaged.pointer_mut(&pointer).unwrap() = value;
        let error = Run::parse(&damaged.to_string()).err().expect(why).to_string();
        assert!(error.contains(why), "{error}");
    }
    assert!(
        Run::parse(&good.to_string()[..50]).is_err_and(|it| it.to_string() == "it is not JSON")
    );
}

#[test]
fn users_text_stays_text() {
    let text = "=<b>\"a\", |b\x1b";
    let sides = [side(text, text, &[2.0]), side("Linux", text, &[8.0])];
    let run = read::run(&document(program::NAME, text, &sides)).unwrap();
    let [tables, _, page, markdown, _] = views(&run);
    assert!(!tables.contains('\x1b'));
    assert!(page.contains("=&lt;b&gt;&quot;a&quot;, |b") && !page.contains("<b>\""));
    assert!(markdown.contains(r#"| =\<b\>"a", \|b  |"#) && !markdown.contains("<b>"));
    let quoted = "\"'=<b>\"\"a\"\", |b\x1b\"";
    let row = format!("program,program,{quoted},emulated,QEMU,{quoted},fork=share,{quoted},ns,");
    assert_eq!(csv::table(&run).lines().nth(1), Some(&*format!("{row}2,2,2,1,false,,,,")));
}

#[test]
fn every_view_gives_the_interval() {
    let run = munmap(&[1.9, 2.0, 2.1]);
    let [tables, summary, page, markdown, _] = views(&run);
    assert!(tables.contains("2.0× slower (1.8–2.3)"));
    for view in [summary, page, markdown] {
        assert!(view.contains("2.0 times faster (1.8–2.3)"), "{view}");
    }
    let csv = csv::table(&run);
    let last = csv.lines().nth(3).unwrap().rsplit(',').take(4).map(|it| it.parse::<f64>().unwrap());
    assert_eq!(Vec::from_iter(last.map(|it| (it * 10.0).round())), [30.0, 23.0, 18.0, 20.0]);
}

#[test]
fn a_gain_over_linux_is_split_and_a_loss_is_shown() {
    let run = munmap(&[2.0, 2.0]);
    let row = ["2.0× faster", "3.0× faster", "6.0× faster", "2.0× slower", "8: missed"];
    assert_eq!(races::table(&races::races(&run))[1][1..], row);
    let chart = chart::against_linux(&run).unwrap();
    assert!(row[..4].iter().chain(&["4.0× slower"]).all(|words| chart.contains(words)));
    assert_eq!(races::races(&munmap(&[1.0, 1.0]))[0].verdict(), "8: met");
    assert_eq!(races::races(&munmap(&[1.2, 1.6]))[0].verdict(), "8: met, within noise");
}

#[test]
fn a_starved_run_has_counts_but_no_headline_time() {
    let [tables, summary, page, markdown, chart] = views(&munmap(&[-0.04, 1.25, -0.04]));
    assert!(tables.contains("starved: 2 of 12 boots") && chart.contains("busy host"));
    for view in [summary, page, markdown] {
        assert!(view.contains(words::STARVED) && view.contains("0.0400 against 4"));
        assert!(!view.contains("3.2 times") && !view.contains("100 times"));
    }
    assert!(summary::text(&munmap(&[-0.04, 1.25, 1.25])).contains("3.2 times faster"));
}

#[test]
fn a_comparison_tells_change_from_noise() {
    let old = munmap(&[1.9, 2.0, 2.1]);
    let line = |new: &Run| {
        let text = compare::text(&old, new);
        let line = text.lines().find(|line| line.contains("shootdown=lazy")).unwrap();
        Vec::from_iter(line.split_whitespace().skip(10)).join(" ")
    };
    assert_eq!(line(&munmap(&[5.7, 6.0, 6.3])), "3.0× slower (2.7–3.4)");
    assert!(line(&munmap(&[1.8, 2.2, 2.3])).contains("~1.05× slower (0."));
    assert!(line(&munmap(&[-6.0; 3])).ends_with(words::STARVED));
}
