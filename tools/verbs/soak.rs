//! `pagoda soak`: boots the load of userspace/soak, once or many times in a row.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use crate::boot::{Collector, End, Streams};
use crate::build::{guest, setup};
use crate::host::home;
use crate::options::{Kernel, Options, Spec, word};
use crate::{quote, say};

/// What a boot gets for starting and stopping, besides its seconds and its patience.
const SLACK: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(
    mut_arg("smp", |it| it.default_value("4")),
    mut_arg("mem", |it| it.default_value("48M")),
    mut_arg("swap", |it| it.default_value("256M")),
    mut_arg("checked", |it| it.hide(true)),
    mut_arg("settings", |it| it.help("Holds a kernel setting at one value; repeats")),
)]
pub struct Arguments {
    /// How long each boot runs the load, at least
    #[arg(long, value_name = "N", default_value = "60")]
    seconds: u32,
    /// How many boots in a row, each with the next seed
    #[arg(long, value_name = "N", default_value = "1")]
    boots: NonZeroU32,
    /// Decides what the load does, though not how its threads interleave
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// How long a worker may make no progress
    #[arg(long, value_name = "SECONDS", default_value = "120")]
    patience: NonZeroU32,
    /// Uses the build without assertions
    #[arg(long, conflicts_with = "checked")]
    release: bool,
    /// Makes a worker go wrong on purpose, to show that it is noticed
    #[arg(long, value_enum)]
    sabotage: Option<Sabotage>,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sabotage {
    LostPage,
    LostStore,
    StalePage,
    Stall,
    Idle,
}

/// Gives 1 if a boot failed. An error is the host's, and comes before the first.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let spec = arguments.spec(arguments.seed);
    ensure!(spec.options.kernel == Kernel::Pagoda, "soak needs --kernel pagoda");
    spec.options.check()?;
    setup::ensure(&spec.needs())?;
    guest::kernel(spec.options.arch, spec.options.checked)?;

    let boots = arguments.boots.get();
    for boot in 1..=boots {
        let seed = arguments.seed.wrapping_add((boot - 1).into());
        match soak(&arguments.spec(seed)) {
            Ok(time) => say!("boot {boot} of {boots} passed in {time:.0?}, and nothing leaked"),
            Err(failure) => {
                say!("boot {boot} of {boots} failed: {failure:#}");
                say!("repeat it with: {}", command_for(env::args_os().skip(1), seed));
                return Ok(1);
            }
        }
    }
    Ok(0)
}

impl Arguments {
    fn spec(&self, seed: u64) -> Spec {
        let [seconds, patience] = [self.seconds, self.patience.get()].map(u64::from);
        // The load may wait for its counters, and then for its last rounds.
        let limit = Duration::from_secs(seconds + 2 * patience) + SLACK;
        let options = Options {
            checked: !self.release,
            timeout: self.options.timeout.or(Some(limit)),
            ..self.options.clone()
        };
        let mut command = vec!["soak".to_owned()];
        command.extend([seconds, seed, patience].map(|number| number.to_string()));
        command.extend(options.settings.iter().map(|it| format!("hold={}", it.0.key())));
        command.extend(self.sabotage.map(|kind| format!("sabotage={}", word(kind))));
        Spec::new(options, command)
    }
}

/// A panic or a leak is an error of [`Spec::run`].
fn soak(spec: &Spec) -> Result<Duration> {
    let collector = Collector::default();
    let (stdin, stderr) = (Box::new(io::empty()), Box::new(collector.clone()));
    let outcome = spec.run(Streams { stdin, stderr: Some(stderr), ..Streams::inherited()? });
    let complaints = collector.take();
    let _ = io::stderr().write_all(&complaints);
    let outcome = outcome?;
    for (name, value) in &outcome.counters {
        let _ = writeln!(io::stderr(), "{name} {value}");
    }
    outcome.not_copied.iter().for_each(|problem| say!("--copy-out: {problem}"));
    match outcome.end {
        End::Exited(0) if complaints.is_empty() => Ok(outcome.elapsed),
        End::Exited(0) => bail!("a check failed in a process that was then killed"),
        End::TimedOut => bail!("it timed out\n{}", outcome.log.trim_end()),
        end => bail!("the load ended with status {}", end.status()),
    }
}

/// The words that were typed, but for one boot with `seed`.
fn command_for(mut typed: impl Iterator<Item = OsString>, seed: u64) -> String {
    let mut command = String::from(home::command_name());
    while let Some(word) = typed.next() {
        let text = word.to_string_lossy();
        if ["--seed", "--boots"].contains(&&*text) {
            typed.next();
        } else if !text.starts_with("--seed=") && !text.starts_with("--boots=") {
            command += &format!(" {}", quote(&word));
        }
    }
    format!("{command} --seed {seed}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_repeats_one_boot() {
        let typed = ["soak", "--boots", "200", "--swap", "a file", "--seed=5", "--smp", "2"];
        let command = command_for(typed.into_iter().map(OsString::from), 17);
        assert_eq!(command, "./pagoda soak --swap 'a file' --smp 2 --seed 17");
    }
}
