//! Runs what was parsed.

use alloc::ffi::CString;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::ffi::CStr;

use pagoda_runtime::io::{self, Fd, OwnedFd, STDIN, STDOUT};
use pagoda_runtime::linux::O_RDONLY;
use pagoda_runtime::process::{self, Pid};
use pagoda_runtime::{Errno, Result, environment, eprintln, fs};

use super::jobs::{self, Jobs};
use super::keys;
use super::parse::{self, Command, Part, Pipeline, Source, When, Word};
use crate::MISUSE;

const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;
/// Above every descriptor that a redirection can name.
const FIRST_PRIVATE_FD: i32 = 10;

pub struct Shell {
    pub status: u8,
    /// A child that expands `$$` means the shell too.
    id: Pid,
    jobs: Jobs,
}

type Builtin = fn(&mut Shell, &[CString]) -> u8;

impl Shell {
    pub fn new() -> Self {
        Self { status: 0, id: process::id(), jobs: Jobs::default() }
    }

    pub fn run(&mut self, script: parse::Result<Vec<Pipeline>>) {
        let script = script.unwrap_or_else(|error| {
            eprintln!("sh: {error}");
            self.status = MISUSE;
            Vec::new()
        });
        for Pipeline { when, commands, in_background } in script {
            if keys::interrupted() {
                break;
            }
            self.jobs.collect_ended();
            let succeeded = self.status == 0;
            if when == When::Always || (when == When::AfterSuccess) == succeeded {
                self.status = match &commands[..] {
                    commands if in_background => self.run_in_background(commands),
                    [command] if self.builtin(command).is_some() => self.run_in_shell(command),
                    commands => self.run_pipeline(commands),
                };
            }
        }
    }

    fn expand(&self, word: &Word) -> CString {
        let mut bytes = Vec::new();
        for part in word {
            match part {
                Part::Byte(byte) => bytes.push(*byte),
                Part::LastStatus => bytes.extend(self.status.to_string().bytes()),
                Part::LatestJob => {
                    bytes
                        .extend(self.jobs.latest.iter().flat_map(|it| it.to_string().into_bytes()));
                }
                Part::ShellId => bytes.extend(self.id.to_string().bytes()),
            }
        }
        CString::new(bytes).expect("the parser refuses zero bytes")
    }

    fn builtin(&self, command: &Command) -> Option<Builtin> {
        match self.expand(command.words.first()?).to_bytes() {
            b"cd" => Some(Self::cd),
            b"exit" => Some(Self::exit),
            b"wait" => Some(Self::wait),
            _ => None,
        }
    }

    /// Runs a built-in command, and undoes its redirections.
    fn run_in_shell(&mut self, command: &Command) -> u8 {
        let save = |&(fd, _): &(Fd, _)| (fd, fd.duplicate(FIRST_PRIVATE_FD));
        let saved = Vec::from_iter(command.redirections.iter().map(save));
        let status = self.execute(command);
        for (fd, copy) in saved {
            let _ = copy.map_or_else(|_| fd.close(), |copy| copy.duplicate_to(fd));
        }
        status
    }

    fn run_pipeline(&mut self, commands: &[Command]) -> u8 {
        let mut children = Vec::new();
        let started = self.start(commands, None, keys::release, &mut children);
        let last = children.into_iter().map(jobs::wait).fold(0, |_, status| status);
        started.map_or_else(|error| fail(c"cannot start a process", error), |()| last)
    }

    /// A job reads nothing, so that it takes no input from the shell.
    fn run_in_background(&mut self, commands: &[Command]) -> u8 {
        let mut children = Vec::new();
        let started = fs::open(c"/dev/null", O_RDONLY)
            .and_then(|input| self.start(commands, Some(input), keys::ignore, &mut children));
        self.jobs.add(children);
        started.map_or_else(|error| fail(c"cannot start a process", error), |()| 0)
    }

    fn start(
        &mut self,
        commands: &[Command],
        mut input: Option<OwnedFd>,
        set_keys: fn(),
        children: &mut Vec<Pid>,
    ) -> Result<()> {
        for (at, command) in commands.iter().enumerate() {
            let (next, output) = (at + 1 < commands.len()).then(io::pipe).transpose()?.unzip();
            let shell = &mut *self;
            children.push(process::fork(move || {
                set_keys();
                for (end, fd) in [(input, STDIN), (output, STDOUT)] {
                    if let Some(Err(error)) = end.map(|end| install(end, fd)) {
                        return fail(c"cannot make a pipeline", error);
                    }
                }
                shell.execute(command)
            })?);
            input = next;
        }
        Ok(())
    }

    /// Applies the redirections to this process, then runs a built-in or becomes the program.
    fn execute(&mut self, command: &Command) -> u8 {
        for &(target, ref source) in &command.redirections {
            let (name, result) = match source {
                Source::Descriptor(fd) => (c"cannot redirect".into(), fd.duplicate_to(target)),
                Source::File { path, flags } => {
                    let path = self.expand(path);
                    let result = fs::open(&path, *flags).and_then(|file| install(file, target));
                    (path, result)
                }
            };
            if let Err(error) = result {
                return fail(&name, error);
            }
        }
        let words = Vec::from_iter(command.words.iter().map(|word| self.expand(word)));
        match self.builtin(command) {
            Some(builtin) => builtin(self, &words[1..]),
            None if words.is_empty() => 0,
            None => exec("sh", &words),
        }
    }

    fn cd(&mut self, arguments: &[CString]) -> u8 {
        let path = match arguments {
            [] => c"/",
            [path] => path,
            _ => return fail(c"cd", Errno::E2BIG),
        };
        fs::change_directory(path).map_or_else(|error| fail(path, error), |()| 0)
    }

    fn wait(&mut self, arguments: &[CString]) -> u8 {
        match arguments {
            [] => self.jobs.wait_for_all(),
            [text] if let Ok(pid) = text.to_string_lossy().parse() => {
                self.jobs.wait_for(pid).unwrap_or_else(|| {
                    eprintln!("sh: {pid} is not a job of this shell");
                    NOT_FOUND
                })
            }
            _ => {
                eprintln!("usage: wait [PID]");
                MISUSE
            }
        }
    }

    fn exit(&mut self, arguments: &[CString]) -> u8 {
        process::exit(match arguments {
            [] => self.status,
            [text] if let Ok(status) = text.to_string_lossy().parse::<u32>() => status as u8,
            _ => {
                eprintln!("usage: exit [STATUS]");
                MISUSE
            }
        })
    }
}

fn fail(what: &CStr, error: Errno) -> u8 {
    eprintln!("sh: {}: {error}", what.to_string_lossy());
    1
}

/// Moves `file` to the descriptor `target`, which it may have already.
fn install(file: OwnedFd, target: Fd) -> Result<()> {
    file.duplicate_to(target)?;
    if *file == target {
        core::mem::forget(file);
    }
    Ok(())
}

/// Becomes the program, which is looked up in `PATH`. Otherwise complains in the name of `caller`.
pub fn exec(caller: &str, words: &[impl AsRef<CStr>]) -> u8 {
    let name = words[0].as_ref().to_bytes();
    let run = |path: Vec<u8>| match fs::path(path) {
        Ok(path) => process::exec(&path, words, environment()),
        Err(error) => error,
    };
    let error = if name.contains(&b'/') || name.is_empty() {
        run(name.into())
    } else {
        let search = environment().find_map(|entry| entry.to_bytes().strip_prefix(b"PATH="));
        let folders = search.unwrap_or(b"/bin").split(|&byte| byte == b':');
        let mut errors = folders.map(|folder| run([folder, b"/", name].concat()));
        errors
            .find(|error| !matches!(*error, Errno::ENOENT | Errno::ENOTDIR))
            .unwrap_or(Errno::ENOENT)
    };
    eprintln!("{caller}: {}: {error}", words[0].as_ref().to_string_lossy());
    if error == Errno::ENOENT { NOT_FOUND } else { NOT_EXECUTABLE }
}
