//! Speaking to the user, and running other programs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Prints one of the command's own lines on stderr. Unlike `eprintln!`, it survives a closed pipe.
#[macro_export]
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write;
        let _ = std::io::stderr().write_all(format!("pagoda: {}\n", format_args!($($text)*)).as_bytes());
    }};
}

/// Runs a tool for its output. If it fails, the error holds what it said.
pub fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", complaint.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// `word` as it would be typed to a shell. Bytes that are not printable take `$'..'`.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let bytes = word.as_ref().as_bytes();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./:=,+".contains(byte);
    match word.as_ref().to_str() {
        Some(text) if !text.is_empty() && bytes.iter().all(is_plain) => text.into(),
        Some(text) if !text.contains(char::is_control) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => format!("$'{}'", bytes.escape_ascii()),
    }
}
