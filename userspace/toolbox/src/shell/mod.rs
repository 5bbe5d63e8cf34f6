//! `sh`: a small subset of the POSIX shell, which refuses the rest.
//!
//! `sh -c TEXT` runs the text and `sh FILE` the file. With neither, it prompts on standard error
//! and reads standard input, leaving line editing to the terminal.

mod jobs;
mod keys;
mod parse;
mod run;

use alloc::vec::Vec;
use core::ffi::CStr;

use pagoda_runtime::io::{STDERR, STDIN};
use pagoda_runtime::{eprintln, fs};

use crate::MISUSE;
use parse::{SyntaxError, parse};
pub use run::exec;
use run::{NOT_FOUND, Shell};

pub fn main(arguments: &[&CStr]) -> u8 {
    match arguments {
        [] => interact(),
        [option, text] if *option == c"-c" => run_script(text.to_bytes()),
        [path] if !path.to_bytes().starts_with(b"-") => match fs::read(path) {
            Ok(text) => run_script(&text),
            Err(error) => {
                eprintln!("sh: {}: {error}", path.to_string_lossy());
                NOT_FOUND
            }
        },
        _ => {
            eprintln!("usage: sh [-c TEXT | FILE]");
            MISUSE
        }
    }
}

fn run_script(text: &[u8]) -> u8 {
    let mut shell = Shell::new();
    shell.run(parse(text));
    shell.status
}

fn interact() -> u8 {
    let (mut shell, mut text) = (Shell::new(), Vec::new());
    keys::catch();
    loop {
        if keys::take_interrupt() {
            text.clear();
            eprintln!();
        }
        let _ = STDERR.write_all(if text.is_empty() { b"$ " } else { b"> " });
        let more = read_line(&mut text);
        match parse(&text) {
            _ if keys::interrupted() => continue,
            Err(SyntaxError::Unfinished) if more => continue,
            _ if more && continues(&text) => continue,
            parsed => shell.run(parsed),
        }
        if !more {
            return shell.status;
        }
        text.clear();
    }
}

/// Whether the last line ends in a backslash that is not itself escaped.
fn continues(text: &[u8]) -> bool {
    text.iter().rev().skip(1).take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// Appends a line; false at the end of input. Reading singly leaves the rest to the commands.
fn read_line(text: &mut Vec<u8>) -> bool {
    let mut byte = [0];
    while keys::await_input() && STDIN.read(&mut byte) == Ok(1) {
        text.extend(byte);
        if byte == *b"\n" {
            return true;
        }
    }
    false
}
