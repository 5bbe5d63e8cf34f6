//! `pagoda lab`: the exercises in labs/. Each is done in a copy of the source.

mod folder;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum};

use crate::build::cargo;
use crate::build::patch::{self, Changes};
use crate::host::scratch::Scratch;
use crate::options::word;
use crate::{quote, root, say};
use folder::Folder;

const NOT_YET: u8 = 1;
/// Far more than a check takes, unless the student's code loops.
const TIME_LIMIT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Names the labs, and says which are started
    List,
    /// Makes the folder lab-NAME: a copy of the source, with the lab's starter applied
    Start { name: Lab },
    /// Builds your copy, runs the lab's experiment, and says which goals are met
    Check { name: Lab },
    /// Saves your edits, applies the solution, and gives the answers
    Solve { name: Lab },
    /// Saves your edits, and goes back to the starter
    Reset { name: Lab },
}

#[derive(Clone, Copy, ValueEnum)]
enum Lab {
    Shootdown,
    Zygote,
    Dvmt,
    Reservations,
}

impl Lab {
    /// Within the source tree.
    fn text(self) -> PathBuf {
        format!("labs/{}/README.md", word(self)).into()
    }

    fn title(self) -> Result<String> {
        let path = root().join(self.text());
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
        Ok(text.lines().next().unwrap_or_default().trim_start_matches("# ").into())
    }

    fn solution(self) -> PathBuf {
        root().join(format!("labs/solutions/{}.patch", word(self)))
    }

    fn started(self) -> Result<Changes> {
        Changes::of(&root().join(self.text()).with_file_name("starter.patch"))
    }

    fn solved(self) -> Result<Changes> {
        self.started()?.then(&self.solution())
    }
}

fn print(text: impl AsRef<str>) -> Result<()> {
    writeln!(io::stdout(), "{}", text.as_ref()).context("cannot write the output")
}

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> Result<u8> {
    match *arguments.action.as_ref().unwrap_or(&Action::List) {
        Action::List => list()?,
        Action::Start { name } => start(name)?,
        Action::Check { name } => return check(name),
        Action::Solve { name } => {
            restore(name, Lab::solved)?;
            print(patch::description(&name.solution())?)?;
        }
        Action::Reset { name } => restore(name, Lab::started)?,
    }
    Ok(0)
}

fn list() -> Result<()> {
    Lab::value_variants().iter().try_for_each(|&lab| {
        let started = Folder::open(lab).map(|it| format!(" (started in {})", quote(it.path())));
        print(format!("{:13} {}{}", word(lab), lab.title()?, started.unwrap_or_default()))
    })
}

fn start(lab: Lab) -> Result<()> {
    let folder = Folder::create(lab)?;
    print(format!("read   {}", quote(folder.path().join(lab.text()))))?;
    for file in lab.started()?.0.keys() {
        print(format!("edit   {}", quote(folder.path().join(file))))?;
    }
    print(format!("check  pagoda lab check {}", word(lab)))
}

fn restore(lab: Lab, state: fn(Lab) -> Result<Changes>) -> Result<()> {
    if let Some(saved) = Folder::open(lab)?.restore(state)? {
        say!("your edits are in {}", quote(saved));
    }
    Ok(())
}

fn check(lab: Lab) -> Result<u8> {
    let mut build = Folder::open(lab)?.copy.cargo("build");
    let checker = match cargo::build(build.args(["-p", "pagoda-labs"]), "your copy") {
        Ok(mut built) => built.pop().context("cargo built no check")?.path,
        Err(error) if error.to_string().contains("could not compile") => {
            say!("{error}");
            return Ok(NOT_YET);
        }
        Err(error) => return Err(error),
    };
    let scratch = Scratch::new()?;
    let path = scratch.path().join("log");
    let (log, mut command) = (File::create(&path)?, Command::new(checker));
    command.arg(word(lab)).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let status = scratch.spawn(&mut command)?.wait_at_most(TIME_LIMIT)?;
    io::copy(&mut File::open(path)?, &mut io::stdout()).context("cannot write the output")?;
    match status {
        Some(status) if status.success() => return print("\nThe lab is done.").map(|()| 0),
        Some(status) if status.code() == Some(NOT_YET.into()) => print("\nNot yet.")?,
        Some(status) => say!("your code stopped the check ({status})"),
        None => say!("your code was still running after {TIME_LIMIT:?}"),
    }
    Ok(NOT_YET)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_starter_and_solution_applies() {
        for &lab in Lab::value_variants() {
            let (started, solved) = (lab.started().unwrap(), lab.solved().unwrap());
            assert!(started.0.keys().eq(solved.0.keys()), "`start` names the files to edit");
            assert!(
                started.0.keys().all(|file| root().join(file).exists()),
                "a starter only edits"
            );
        }
    }
}
