//! Keeps docs/calls.md equal to the kernel's source. `UPDATE_DOCS=1 cargo test -p pagoda-abi`
//! rewrites it.
//!
//! A call is served if a `match` arm names its number. A comment `// Gap in CALL, CALL: text.`
//! says what it lacks, and one must come shortly before each use of `unsupported` or `unknown`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/calls.md");
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../linux/src");
const INTRODUCTION: &str = "\
# System calls

This page is generated from `kernel/linux`: run `UPDATE_DOCS=1 cargo test -p pagoda-abi`.

These are the Linux calls that Pagoda serves. Any other returns `ENOSYS`. `--stats` lists those
that a program tried, and the missing flags that it asked for, under the names in the last column.
After `=` comes the value's name, or else its number. A missing file of `/proc` or `/sys` is listed by its path.
A call's older and narrower forms have its gaps too; ARMv7's 32-bit IDs, 64-bit offsets and 64-bit
times are served under the same names. [linux.md](linux.md) and [files.md](files.md) give the limits,
and the differences that belong to no one call.

| call | only on | gaps | counted as |
|---|---|---|---|
";

#[derive(Default)]
struct Call {
    ports: BTreeSet<&'static str>,
    gaps: Vec<String>,
    labels: BTreeSet<String>,
}

/// The ports that a file is built for.
fn ports(path: &Path) -> &'static [&'static str] {
    match path.strip_prefix(SOURCE).unwrap().to_str().unwrap() {
        path if path.contains("x86_64") => &["x86-64"],
        path if path.contains("aarch64") => &["AArch64"],
        path if path.contains("armv7") => &["ARMv7"],
        path if path.contains("legacy") => &["x86-64", "ARMv7"],
        _ => &["x86-64", "AArch64", "ARMv7"],
    }
}

fn read(path: &Path, calls: &mut BTreeMap<String, Call>) {
    if let Ok(entries) = fs::read_dir(path) {
        let paths: BTreeSet<_> = entries.map(|entry| entry.unwrap().path()).collect();
        return paths.iter().for_each(|path| read(path, calls));
    }
    let text = fs::read_to_string(path).unwrap();
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let mut gap = None;
    for (at, line) in lines.iter().enumerate() {
        let pattern = line.split_once("=>").map(|it| it.0).or(line.strip_prefix("(number =="));
        let words = pattern.unwrap_or_default().split([' ', ')']);
        for name in words.filter_map(|word| Some(word.split_once("_NR_")?.1)) {
            let wide_only = lines[at - 1].contains("target_pointer_width");
            let ports = &ports(path)[..if wide_only { 2 } else { ports(path).len() }];
            calls.entry(name.into()).or_default().ports.extend(ports);
        }
        if let Some((names, first)) =
            line.strip_prefix("// Gap in ").and_then(|it| it.split_once(": "))
        {
            let more = lines[at + 1..].iter().map_while(|line| line.strip_prefix("// "));
            let text = Vec::from_iter([first].into_iter().chain(more)).join(" ");
            let text = text[..1].to_uppercase() + &text[1..];
            names
                .split(", ")
                .for_each(|name| calls.entry(name.into()).or_default().gaps.push(text.clone()));
            gap = Some((at, names));
        }
        for (call, suffix) in [("unsupported(task, \"", ""), ("unknown(task, \"", "=…")] {
            let Some((_, rest)) = line.split_once(call) else { continue };
            let label = rest.split('"').next().unwrap().to_owned() + suffix;
            let Some((_, names)) = gap.filter(|gap| at - gap.0 < 12) else {
                panic!("{label} in {} has no `// Gap in` comment", path.display())
            };
            for name in names.split(", ") {
                calls.entry(name.into()).or_default().labels.insert(format!("`{label}`"));
            }
        }
    }
}

#[test]
fn the_page_of_calls_is_current() {
    let (mut calls, mut page) = (BTreeMap::new(), INTRODUCTION.to_owned());
    read(Path::new(SOURCE), &mut calls);
    for (name, Call { ports, gaps, labels }) in calls {
        assert!(!ports.is_empty(), "a gap names {name}, which nothing serves");
        let only = if ports.len() < 3 { Vec::from_iter(ports).join(", ") } else { String::new() };
        let (gaps, labels) = (gaps.join(" "), Vec::from_iter(labels).join(", "));
        page += &format!("| `{name}` | {only} | {gaps} | {labels} |\n");
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == page,
        "run UPDATE_DOCS=1 cargo test -p pagoda-abi"
    );
}
