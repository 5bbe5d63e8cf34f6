//! Checks that the modules of `kernel/linux` depend on each other in one direction.
//!
//! The order is the table in that crate's `lib.rs`: a module may use only the rows below its own.
//! These tests read source files, and build nothing of the kernel.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernel/linux/src");

/// Each file that may name something above it, and the one path that it may name.
const EXCEPTIONS: [(&str, &str); 1] = [("vfs/open_file.rs", "crate::net::Socket;")];

struct File {
    /// From the crate's `src`.
    path: String,
    /// The top-level module that it belongs to.
    module: String,
    /// Its text without comments.
    code: String,
}

/// Each module's row in the table. The top row is 0.
fn rows() -> BTreeMap<String, usize> {
    let text = fs::read_to_string(format!("{SOURCE}/lib.rs")).unwrap();
    let cells = text.lines().filter_map(|line| line.strip_prefix("//! | `")?.split_once("` |"));
    let names = |(row, (cell, _)): (usize, (&str, &str))| {
        Vec::from_iter(cell.split("`, `").map(|name| (name.to_owned(), row)))
    };
    cells.enumerate().flat_map(names).collect()
}

/// Every source file at or below `path`, except the crate's root.
fn files(path: &Path) -> Vec<File> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flat_map(|entry| files(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = Vec::from_iter(text.lines().filter_map(|line| line.split("//").next())).join("\n");
    let path = path.strip_prefix(SOURCE).unwrap().to_str().unwrap().to_owned();
    let module = match first_word(&path) {
        "lib" => return Vec::new(),
        // An architecture's tables of calls are compiled as part of `calls`.
        "arch" if path.ends_with("/calls.rs") || path.ends_with("/legacy.rs") => "calls",
        module => module,
    };
    vec![File { module: module.to_owned(), path, code }]
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap()
}

/// The modules that `path` starts with: one in `a::B`, and two in `{a::{B, C}, d}`.
fn first_segments(path: &str) -> Vec<&str> {
    let (mut depth, mut segments) = (0, Vec::new());
    if !path.starts_with('{') {
        return vec![first_word(path)];
    }
    for (at, character) in path.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => segments.push(first_word(&path[at + 1..])),
            _ => {}
        }
    }
    segments.retain(|segment| !segment.is_empty());
    segments
}

#[test]
fn no_module_imports_one_above_it() {
    let (rows, mut faults) = (rows(), Vec::new());
    let row = |module: &str| *rows.get(module).unwrap_or_else(|| panic!("lib.rs omits `{module}`"));
    for File { path, module, mut code } in files(Path::new(SOURCE)) {
        let own_row = row(&module);
        for (_, allowed) in EXCEPTIONS.iter().filter(|exception| exception.0 == path) {
            assert!(code.contains(allowed), "{path} no longer needs its exception");
            code = code.replace(allowed, "");
        }
        // Enough `super`s lead to the crate's root too.
        let depth = path.trim_end_matches("/mod.rs").split('/').count();
        let code = code.replace(&"super::".repeat(depth), "crate::");
        for used in code.split("crate::").skip(1).flat_map(first_segments) {
            if used != module && row(used) <= own_row {
                faults.push(format!("{path} imports `{used}`, which is not below `{module}`"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// A method needs no import, so one that a higher module adds to `Task` could hide a circle.
#[test]
fn no_module_calls_a_method_of_task_that_is_defined_above_it() {
    let (rows, files) = (rows(), files(Path::new(SOURCE)));
    for upper in &files {
        let blocks = upper.code.split("\nimpl Task {").skip(1);
        let blocks = blocks.filter_map(|rest| rest.split("\n}").next());
        for method in blocks.flat_map(|block| block.split("pub fn ").skip(1)).map(first_word) {
            for lower in files.iter().filter(|it| rows[&it.module] > rows[&upper.module]) {
                let receivers =
                    if lower.code.contains(" Task {") { &["task", "self"][..] } else { &["task"] };
                let calls =
                    receivers.iter().any(|it| lower.code.contains(&format!("{it}.{method}(")));
                assert!(!calls, "{} calls `Task::{method}`, from {}", lower.path, upper.path);
            }
        }
    }
}
