//! The tests that are one run of a tool: the linters, and what cargo must build apart.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use walkdir::WalkDir;

use super::cases::{Case, Group};
use crate::build::{cargo, guest};
use crate::options::{Arch, word};
use crate::root;

const SCRIPTS: [&str; 2] = ["pagoda", ".ci/run"];
/// The crates of arch/ that a kernel of any architecture has, besides its port.
const ARCH_LIBRARIES: [&str; 3] = ["current", "hal", "support"];

fn case(name: &str, command: impl Fn() -> Result<Command> + Send + Sync + 'static) -> Case {
    Case { name: name.into(), group: Group::Cargo, is_whole_tool: true, command: Box::new(command) }
}

pub fn all() -> Vec<Case> {
    let mut cases = vec![
        case("lint::rustfmt", rustfmt),
        case("lint::shellcheck", shellcheck),
        case("lint::flake8", flake8),
        case("lint::mypy", mypy),
        case("lint::clippy::host", clippy_on_host),
        case("lint::clippy::loom", clippy_with_loom),
        case("model::interleavings", interleavings),
        case("doc::examples", doc_examples),
    ];
    for arch in Arch::ALL {
        cases.push(case(&format!("lint::clippy::{}", word(arch)), move || {
            clippy_on_bare_metal(arch)
        }));
    }
    for (items, flag) in [("public", None), ("private", Some("--document-private-items"))] {
        for arch in [None].into_iter().chain(Arch::ALL.map(Some)) {
            let name =
                format!("lint::long::rustdoc::{}::{items}", arch.map_or("host".into(), word));
            cases.push(case(&name, move || rustdoc(arch, flag)));
        }
    }
    cases
}

fn tool(program: &str, arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(root());
    Ok(command)
}

fn rustfmt() -> Result<Command> {
    tool("cargo", &["fmt", "--all", "--check"])
}

/// A linter, on every file of tests/ and tools/ that has this extension.
fn lint(extension: &str, program: &str, arguments: &[&str]) -> Result<Command> {
    let files = ["tests", "tools"].into_iter().flat_map(|top| WalkDir::new(root().join(top)));
    let files = files.flatten().map(|file| file.into_path());
    let mut command = tool(program, arguments)?;
    command.args(files.filter(|path| path.extension().is_some_and(|it| it == extension)));
    Ok(command)
}

fn shellcheck() -> Result<Command> {
    lint("sh", "shellcheck", &SCRIPTS)
}

/// The system's own copy comes first, since a Python version manager's stand-in may lack the tool.
fn python_linter(name: &str) -> String {
    Some(format!("/usr/bin/{name}")).filter(|path| Path::new(path).exists()).unwrap_or(name.into())
}

fn flake8() -> Result<Command> {
    lint("py", &python_linter("flake8"), &["--max-line-length=100"])
}

fn mypy() -> Result<Command> {
    lint("py", &python_linter("mypy"), &["--strict", "--cache-dir=target/mypy"])
}

fn clippy_on_host() -> Result<Command> {
    let mut command = cargo::command("clippy");
    command.args(["--all-targets", "--", "-D", "warnings"]);
    Ok(command)
}

/// The workspace's crates that these depend on are linted with them.
fn clippy_on_bare_metal(arch: Arch) -> Result<Command> {
    let mut command = guest::cargo("clippy", arch)?;
    // That profile has the macros built already.
    command.args(["--profile", "guest-checked", "--", "-D", "warnings"]);
    Ok(command)
}

/// For bare metal, or with `None` for the host.
fn rustdoc(arch: Option<Arch>, flag: Option<&str>) -> Result<Command> {
    let (mut command, table) = match arch {
        None => (cargo::command("doc"), "build".into()),
        Some(arch) => {
            let mut command = guest::cargo("doc", arch)?;
            let (port, shared) = (word(arch), (arch != Arch::X86_64).then_some("arm"));
            let libraries = ARCH_LIBRARIES.into_iter().chain(shared).chain([&*port]);
            command.args(libraries.map(|name| format!("--package=pagoda-{name}")));
            command.args(guest::packages_in("kernel")?.iter().flat_map(|name| ["-p", name]));
            command.args(["--profile", "guest-checked"]);
            (command, format!("target.{}", arch.facts().rust_target))
        }
    };
    // The variable would replace the flags that find a target built from source.
    command.env_remove("RUSTDOCFLAGS").arg(format!("--config={table}.rustdocflags=['-Dwarnings']"));
    command.args(["--no-deps", "--keep-going"]).args(flag);
    Ok(command)
}

/// loom replaces `vm`'s atomics and locks, so its tests are a build of their own.
fn with_loom(verb: &str, arguments: &[&str]) -> Result<Command> {
    let mut command = cargo::command(verb);
    command.args(["-p", "pagoda-model", "--features", "loom"]).args(arguments);
    Ok(command)
}

fn clippy_with_loom() -> Result<Command> {
    with_loom("clippy", &["--tests", "--", "-D", "warnings"])
}

fn interleavings() -> Result<Command> {
    with_loom("test", &["--lib"])
}

fn doc_examples() -> Result<Command> {
    let mut command = cargo::command("test");
    command.arg("--doc");
    Ok(command)
}
