//! The commands that show the memory system. One binary holds them all, and its name picks one.
//! It is apart from the toolbox, whose size counts in the benchmark of `exec`.
#![no_std]
#![no_main]

extern crate alloc;

mod demo;
mod table;
mod views;

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use pagoda_runtime::io::STDOUT;
use pagoda_runtime::{Errno, args, eprintln};

use table::Table;
use views::{memory, processes, system};

pagoda_runtime::main!(main);

/// The status for a command line that makes no sense.
const MISUSE: u8 = 2;

struct Command {
    name: &'static str,
    arguments: &'static str,
    run: fn(&[&str]) -> Outcome,
    summary: &'static str,
}

macro_rules! commands {
    ($($name:literal $arguments:literal $run:path, $summary:literal;)*) => {
        &[$(Command { name: $name, arguments: $arguments, run: $run, summary: $summary }),*]
    };
}

const COMMANDS: &[Command] = commands! {
    "ps" "" processes::ps, "processes, and the memory that they use";
    "maps" "PROCESS" memory::maps, "a process's mappings";
    "walk" "PROCESS ADDRESS" memory::walk, "one address's entry at each level";
    "tables" "[PROCESS]" memory::tables, "shared leaf tables, or all of one process's";
    "epochs" "[PROCESS]" memory::epochs, "lazy unmaps whose frames are in quarantine";
    "reservations" "[PROCESS]" memory::reservations, "groups of frames that are partly claimed";
    "tokens" "[PROCESS]" memory::tokens, "tokens, and the regions that use them";
    "counters" "[WORD] [PROCESS]" system::counters, "counters with WORD in their names, or not 0";
    "set" "[KEY [VALUE]]" system::set, "shows the settings, or changes one";
    "demo" "[SCENE]" demo::main, "sets up something to look at";
    "kill" "[-SIGNAL] PROCESS..." processes::kill, "ends processes, or signals them";
    "help" "" help, "this list";
};

pub enum Failure {
    Usage,
    /// An argument that could never be right.
    Refused(String),
    Failed(String),
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl From<Errno> for Failure {
    fn from(error: Errno) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Command {
    fn synopsis(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().into()
    }

    fn run(&self, arguments: &[&str]) -> u8 {
        let outcome = match arguments {
            ["-h" | "--help"] => Err(Failure::Usage),
            _ => (self.run)(arguments),
        };
        let (status, speaker, text) = match outcome {
            Ok(()) => return 0,
            Err(Failure::Usage) => (MISUSE, "usage", self.synopsis()),
            Err(Failure::Refused(why)) => (MISUSE, self.name, why),
            Err(Failure::Failed(why)) => (1, self.name, why),
        };
        eprintln!("{speaker}: {text}");
        status
    }
}

fn help(arguments: &[&str]) -> Outcome {
    let [] = arguments else { return Err(Failure::Usage) };
    let mut table = Table::new(["COMMAND", "WHAT IT SHOWS OR DOES"]);
    COMMANDS.iter().for_each(|command| table.push([&*command.synopsis(), command.summary]));
    table.print()?;
    writeln!(STDOUT, "\nPROCESS is an ID or a name. The shell has cd, exit, wait and &.")?;
    Ok(writeln!(STDOUT, "`ls /bin` lists every program.")?)
}

fn main() -> u8 {
    let words = Vec::from_iter(args().map(|word| word.to_string_lossy()));
    let words = Vec::from_iter(words.iter().map(Cow::as_ref));
    // Under any other name, the first argument picks: `inspector ps`.
    for (at, path) in words.iter().enumerate().take(2) {
        if let Some(command) = COMMANDS.iter().find(|it| Some(it.name) == path.rsplit('/').next()) {
            return command.run(&words[at + 1..]);
        }
    }
    let names = Vec::from_iter(COMMANDS.iter().map(|command| command.name));
    eprintln!("usage: inspector {} [ARG...]", names.join("|"));
    MISUSE
}
