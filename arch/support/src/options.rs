//! The settings that a port acts on before the kernel runs. The kernel refuses bad ones later.
#![allow(unsafe_code)]

use pagoda_abi::serial::SerialLine;
use pagoda_abi::settings::choice::{OnPanic, Smt};
use pagoda_abi::settings::{Choice, Setting};
use pagoda_hal::{Halt, MAX_CPUS};

use crate::{SetAtBoot, deadline};

/// What a port prints on its first serial port, for want of the chosen one.
pub const NO_SUCH_CONSOLE: &[u8] = b"pagoda: the port that console= names is missing\r\n";

pub type CommandLine = heapless::String<4096>;

/// Takes the line out of the loader's memory. `None` is one that is not text.
pub fn copy_line(to: &mut CommandLine, line: Option<&str>) -> Result<(), &'static str> {
    let line = line.ok_or("the command line is not UTF-8")?.trim_end_matches('\0');
    to.push_str(line).or(Err("the command line is over 4096 bytes"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    PowerOff,
    Reboot,
    Halt,
}

pub struct Options {
    pub console: SerialLine,
    pub max_cpus: usize,
    pub smt: bool,
    on_panic: Ending,
}

pub static OPTIONS: SetAtBoot<Options> = SetAtBoot::new(Options {
    console: SerialLine::FIRST,
    max_cpus: MAX_CPUS,
    smt: true,
    on_panic: Ending::PowerOff,
});

/// # Safety
/// No other CPU has started.
pub unsafe fn read(command_line: &str) {
    let value = |setting: Setting| setting.on_line(command_line);
    let endings = [(OnPanic::Reboot, Ending::Reboot), (OnPanic::Halt, Ending::Halt)];
    let chosen = endings.into_iter().find(|(choice, _)| choice.is_on_line(command_line));
    let options = Options {
        console: SerialLine::unpack(value(Setting::Console)),
        max_cpus: value(Setting::MaxCpus) as usize,
        smt: Smt::On.is_on_line(command_line),
        on_panic: chosen.map_or(Ending::PowerOff, |(_, ending)| ending),
    };
    // SAFETY: the caller's promise.
    unsafe { OPTIONS.set(options) };
    deadline::set(value(Setting::Deadline));
}

/// Also lifts the deadline: on a machine that stays on, another CPU would panic when it passed.
pub fn ending(reason: Halt) -> Ending {
    deadline::clear();
    match reason {
        Halt::PowerOff => Ending::PowerOff,
        Halt::Panic => OPTIONS.on_panic,
    }
}
