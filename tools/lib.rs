//! The `pagoda` command: it builds a guest, boots it and speaks with its init.
//!
//! The code is in groups, one for each job. A group uses only those below it in this table, and a
//! test keeps it so.
//!
//! | group | job |
//! |---|---|
//! | [`verbs`] | what the user asks for: `run`, `bench`, `test`, `image` and the rest |
//! | [`boot`] | one boot, from the emulator's start to power-off |
//! | [`machine`] | emulators, boot loaders and swap disks |
//! | [`output`] | the kernel's log, its traces and an appliance's records, made readable |
//! | [`files`] | the files that a guest starts with, and those that come back from it |
//! | [`build`] | installing tools, and building the kernel and the bundled programs |
//! | [`options`] | the description of a boot, as the command line gives it |
//! | [`host`] | the host's files, processes and terminal |
//!
//! [`options::Spec`] describes one boot, and [`options::Spec::run`] performs it. Everything that
//! the command starts or writes for a boot belongs to a [`host::scratch::Scratch`], which removes
//! it however the command ends.
//!
//! The other two folders here are crates of their own: `wire` has the formats that the command
//! shares with the guest, and `simulator` is the cost simulator.

pub mod boot;
pub mod build;
pub mod files;
pub mod host;
pub mod machine;
pub mod options;
pub mod output;
pub mod verbs;

pub use host::home::root;
pub use host::process::{output_of, quote};

#[cfg(test)]
mod tests {
    use std::fs;

    use regex_lite::Regex;
    use walkdir::WalkDir;

    /// The groups in the order of this file's table, from the top down.
    fn groups() -> Vec<&'static str> {
        let rows = include_str!("lib.rs").lines().filter_map(|line| line.strip_prefix("//! | [`"));
        rows.filter_map(|row| row.split('`').next()).collect()
    }

    /// The names that `code` takes from the crate's root, if its module is `depth` levels below.
    fn names_from_root(code: &str, depth: usize) -> Vec<&str> {
        let to_root = Regex::new(&format!(r"\bcrate::|\b(super::){{{depth},}}")).unwrap();
        let token = Regex::new(r"\w+|[{},]").unwrap();
        let mut names = Vec::new();
        for prefix in to_root.find_iter(code) {
            // What follows is one name, or a list in braces whose items may have lists too.
            let (mut braces, mut starts_item) = (0, true);
            for token in token.find_iter(&code[prefix.end()..]).map(|it| it.as_str()) {
                match token {
                    "{" => braces += 1,
                    "}" => braces -= 1,
                    "," => starts_item = braces == 1,
                    name if starts_item => {
                        names.push(name);
                        starts_item = false;
                    }
                    _ => {}
                }
                if braces <= 0 {
                    break;
                }
            }
        }
        names
    }

    #[test]
    fn every_form_of_import_is_seen() {
        let code = "use crate::{a::{x, y}, b}; crate::c::f(z); use super::x; use super::super::d;";
        assert_eq!(names_from_root(code, 2), ["a", "b", "c", "d"]);
    }

    #[test]
    fn every_module_is_a_group_in_the_table() {
        let lines = include_str!("lib.rs").lines().map(|line| line.trim_start_matches("pub "));
        let modules = lines.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
        let mut groups = groups();
        groups.sort_unstable();
        assert_eq!(Vec::from_iter(modules), groups);
    }

    #[test]
    fn no_group_uses_one_above_it() {
        let groups = groups();
        for (rank, group) in groups.iter().enumerate() {
            for file in WalkDir::new(crate::root().join("tools").join(group)) {
                let file = file.unwrap();
                if file.path().extension().is_none_or(|it| it != "rs") {
                    continue;
                }
                let depth = file.depth() + usize::from(file.file_name() != "mod.rs");
                let text = fs::read_to_string(file.path()).unwrap();
                // A comment may point the reader upwards.
                let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
                for name in names_from_root(&Vec::from_iter(code).join("\n"), depth) {
                    assert!(
                        !groups[..rank].contains(&name),
                        "{:?} uses `{name}`, which is above `{group}`; move what they share down",
                        file.path()
                    );
                }
            }
        }
    }
}
