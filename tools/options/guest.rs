//! Who the program runs as, and with which variables.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Addition, Options};

/// How the names start of the variables that cargo gives a test, and of those that Rust's test harness
/// reads. Cargo's others configure cargo itself, and may hold a registry's token.
const CARGO_VARIABLES: [&str; 7] = [
    "CARGO_BIN_",
    "CARGO_CRATE_",
    "CARGO_MANIFEST_",
    "CARGO_PKG_",
    "OUT_DIR",
    "RUST_BACKTRACE",
    "RUST_TEST_",
];

/// One variable of the program's environment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub key: OsString,
    pub value: OsString,
}

impl Variable {
    /// The first `=` divides the key from the value.
    pub(super) fn parse(text: OsString) -> Result<Self, &'static str> {
        let bytes = text.as_bytes();
        let at = bytes.iter().position(|&byte| byte == b'=').filter(|&at| at > 0);
        let (at, part) = (at.ok_or("expected KEY=VALUE")?, |it| OsStr::from_bytes(it).into());
        Ok(Self { key: part(&bytes[..at]), value: part(&bytes[at + 1..]) })
    }
}

/// A user of the guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub id: u32,
    pub group: u32,
}

impl User {
    /// The ID of `nobody`, and of its group.
    pub const NOBODY: u32 = 65534;
    /// The ID that most systems give their first ordinary user.
    const FIRST: u32 = 1000;

    /// Any name but `root` and `nobody` is a new user. That has the IDs of whoever runs the command, and
    /// so owns their shared files, unless those IDs are taken.
    pub(super) fn parse(name: &str) -> Result<Self, &'static str> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-.".contains(it);
        let starts_well = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
        if !starts_well || !name.chars().all(is_plain) || name.len() > 32 {
            return Err("expected a name such as nobody, of up to 32 letters, digits, _, - and .");
        }
        let own = [rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw()];
        let [id, group] = match name {
            "root" => [0; 2],
            "nobody" => [Self::NOBODY; 2],
            _ => own.map(|id| if id == 0 || id == Self::NOBODY { Self::FIRST } else { id }),
        };
        Ok(Self { name: name.into(), id, group })
    }

    /// True unless every guest has this user.
    pub fn is_new(&self) -> bool {
        self.id != 0 && self.id != Self::NOBODY
    }
}

impl Options {
    /// Does what `--cargo` asks: passes on the variables that cargo has set, and shares the package, the
    /// build script's output and the package's programs. What the user gave comes later, and so wins.
    pub fn add_cargos(&mut self) -> Result<()> {
        env::var_os("CARGO_MANIFEST_DIR")
            .context("--cargo is for cargo's runner, and CARGO_MANIFEST_DIR is not set")?;
        let starts = |key: &OsStr, starts: &[&str]| {
            starts.iter().any(|it| key.as_bytes().starts_with(it.as_bytes()))
        };
        for (key, value) in env::vars_os().filter(|it| starts(&it.0, &CARGO_VARIABLES)) {
            let path = PathBuf::from(&value);
            if starts(&key, &["CARGO_MANIFEST_DIR", "OUT_DIR", "CARGO_BIN_EXE_"]) && path.exists() {
                self.shares.insert(0, Addition { host: path.clone(), guest: path });
            }
            self.variables.insert(0, Variable { key, value });
        }
        Ok(())
    }
}
