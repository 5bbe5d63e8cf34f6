//! Lends the user's terminal to the guest's shell, which then does the echoing and takes Ctrl-C.

use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, SpecialCodeIndex as Key};

/// Ctrl-], which takes Ctrl-C's place in ending the whole run.
const ESCAPE: u8 = 0x1d;
/// Like the guard of a `Scratch`, this outlives the command however that ends. Its stdout is the
/// terminal, and it prints a line on stderr once it has saved the modes.
const GUARD: &str = r#"trap '' HUP INT TERM TTOU; exec 3>&1; saved=$(stty -g <&3) || exit
echo >&2; read -r _; stty "$saved" <&3"#;

/// The rows and columns of the terminal, if the command has one to itself for all three streams.
pub fn size() -> Option<[u16; 2]> {
    let in_foreground = termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp());
    let usable = in_foreground && io::stdout().is_terminal() && io::stderr().is_terminal();
    let size = termios::tcgetwinsize(io::stdin()).ok().filter(|_| usable)?;
    Some([size.ws_row, size.ws_col])
}

/// Keys go to the guest as they are typed, until this is dropped or the command dies.
pub struct Loan(Child);

impl Loan {
    pub fn new() -> Result<Self> {
        let mut guard = Command::new("/bin/sh");
        guard.args(["-c", GUARD]).stdout(io::stdin().as_fd().try_clone_to_owned()?);
        let guard = guard.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut loan = Self(guard.context("cannot run /bin/sh")?);
        let mut word = [0];
        let saved = loan.0.stderr.take().is_some_and(|mut it| it.read_exact(&mut word).is_ok());
        ensure!(saved && word == *b"\n", "cannot save the terminal's modes with stty");

        let mut modes = termios::tcgetattr(io::stdin())?;
        modes.input_modes -= InputModes::ICRNL | InputModes::IXON;
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
        let keys = [
            (Key::VINTR, ESCAPE),
            (Key::VQUIT, 0),
            (Key::VSUSP, 0),
            (Key::VMIN, 1),
            (Key::VTIME, 0),
        ];
        keys.into_iter().for_each(|(key, value)| modes.special_codes[key] = value);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        eprintln!("Ctrl-D leaves the shell, and Ctrl-] stops the machine.");
        Ok(loan)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // This closes the guard's pipe first.
        let _ = self.0.wait();
    }
}
