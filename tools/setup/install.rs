//! Installs what is missing.
//!
//! It says what it installs, and asks first on a terminal. Only Debian's packages are installed;
//! on other systems it names them. What needs no root goes under target/setup.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::{Need, folder, has_apt, is_offline, linux, target, which};
use crate::{output_of, say};

pub fn ensure(needs: &[Need]) -> Result<()> {
    let missing = || each_once(needs.iter().flat_map(|need| need.missing())).join(", ");
    if missing().is_empty() {
        return Ok(());
    }
    ensure!(!is_offline(), "--offline installs nothing, and this is missing: {}", missing());

    // Of several commands at once, one installs and the rest find it done.
    fs::create_dir_all(folder())?;
    let lock = File::create(folder().join("lock"))?;
    lock.lock()?;
    let list = missing();
    if list.is_empty() {
        return Ok(());
    }
    let packages = each_once(needs.iter().flat_map(|need| need.missing_packages()));
    let root_prefix = if packages.is_empty() { &[] } else { way_to_install(&packages)? };
    announce(&list)?;
    if !packages.is_empty() {
        install_packages(root_prefix, &packages)?;
    }
    for need in needs.iter().filter(|need| !need.missing().is_empty()) {
        match need {
            Need::Target(arch) => target::install(*arch)?,
            Need::Linux => linux::install()?,
            Need::Unpacked(program) => program.install()?,
            Need::Linters => drop(target::rustup(&["component", "add", "clippy", "rustfmt"])?),
            _ => {}
        }
    }
    let list = missing();
    ensure!(list.is_empty(), "still missing after set-up: {list}");
    Ok(())
}

fn on_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

fn announce(list: &str) -> Result<()> {
    if !on_terminal() {
        say!("installing {list}");
        return Ok(());
    }
    write!(io::stderr(), "pagoda: install {list}? [Y/n] ")?;
    let mut answer = String::new();
    let answered = io::stdin().read_line(&mut answer)? > 0;
    let agreed = ["", "y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    ensure!(answered && agreed, "nothing was installed");
    Ok(())
}

/// What goes before a command to run it as root. The error tells the user what to do instead.
fn way_to_install(packages: &[&str]) -> Result<&'static [&'static str]> {
    let packages = packages.join(" ");
    let hint = if which("brew").is_some() && packages.contains("qemu") {
        " (brew install qemu)"
    } else {
        ""
    };
    ensure!(
        has_apt(),
        "install your system's equivalents of these Debian packages: {packages}{hint}"
    );
    if rustix::process::geteuid().is_root() {
        Ok(&[])
    } else if on_terminal() && which("sudo").is_some() {
        Ok(&["sudo"])
    } else if output_of(Command::new("sudo").args(["-n", "true"])).is_ok() {
        Ok(&["sudo", "-n"])
    } else {
        bail!("packages are missing; as root, run: apt-get install {packages}")
    }
}

fn install_packages(root_prefix: &[&str], packages: &[&str]) -> Result<()> {
    let apt = |arguments: &[&str]| {
        let apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"];
        let words = [root_prefix, &apt, &["-o", "DPkg::Lock::Timeout=300"], arguments].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::null()).status()
    };
    // One unreachable source fails this, and need not matter.
    apt(&["update"]).context("cannot run apt-get")?;
    let status = apt(&[&["install", "-y", "--no-install-recommends"], packages].concat())?;
    ensure!(status.success(), "apt-get could not install {}", packages.join(" "));
    Ok(())
}

/// Architectures share some packages.
fn each_once<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}
