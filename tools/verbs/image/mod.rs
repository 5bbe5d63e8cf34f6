//! `pagoda image`: one file that boots from USB or CD, under UEFI and BIOS, and a folder for PXE.

mod menu;
mod output;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use pagoda_wire::channel::job;

use crate::build::guest;
use crate::build::setup::{self, Need};
use crate::host::destination::{self, Drafts};
use crate::host::home;
use crate::host::scratch::Scratch;
use crate::machine::loader::{Contents, Loader};
use crate::options::{Arch, Kernel, Options, Spec, word};
use crate::verbs::bench::sweep::Sweep;
use crate::{machine, quote, say};

/// Ends the name of the file that holds an image's kernel with its symbols.
pub const SYMBOLS: &str = "symbols";

#[derive(Args)]
pub struct Arguments {
    /// The image to write
    #[arg(short, long, value_name = "FILE", required_unless_present = "pxe")]
    output: Option<PathBuf>,
    /// Writes the files for a TFTP server into this folder
    #[arg(long, value_name = "DIR")]
    pxe: Option<PathBuf>,
    /// Runs these benchmarks or groups, or else all that are quick
    #[arg(long, value_name = "NAME", num_args = 0.., conflicts_with = "command")]
    bench: Option<Vec<String>>,
    /// Includes the slow benchmarks
    #[arg(long, requires = "bench")]
    all: bool,
    /// How many times to run each side of each benchmark [default: 3]
    #[arg(long, value_name = "N", requires = "bench", value_parser = clap::value_parser!(u16).range(1..=1000))]
    rounds: Option<u16>,
    #[command(flatten)]
    options: Options,
    /// The program to boot into, then its arguments. With none, a shell on the serial line
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut options = for_hardware(&arguments.options)?;
    let file = arguments.output.as_deref().map(output::resolve).transpose()?;
    file.as_deref().map(destination::check_replaceable).transpose()?;
    arguments.pxe.as_deref().map(output::check_folder).transpose()?;
    let rounds = arguments.rounds.unwrap_or(3).into();
    let plan = |names: &Vec<_>| Sweep::plan(names, arguments.all, rounds, &mut options);
    let sweep = arguments.bench.as_ref().map(plan).transpose()?;
    let entries = menu::entries(&options, sweep.as_ref())?;
    let loader = Loader::choose(&options)?;
    let linux = options.kernel.is_linux().then_some(Need::Linux);
    setup::ensure(&Vec::from_iter(
        linux.into_iter().chain(guest::need(options.arch, options.checked)),
    ))?;

    let is_shell = sweep.is_none() && arguments.command.is_empty();
    let spec = match &sweep {
        Some(_) => Spec::new(options.clone(), ["bench"]),
        None if is_shell => Spec::new(options.clone(), ["sh"]),
        None => Spec::new(options.clone(), &arguments.command),
    };
    let mut archive = spec.archive(is_shell)?;
    let mut used = BTreeSet::new();
    // Nobody knows what will be typed at a shell.
    if archive.has_system_folders() && !is_shell {
        say!("rehearsing in QEMU, to find which of the host's files to carry");
        used = match &sweep {
            Some(sweep) => Spec::new(
                options.clone(),
                ["bench"].into_iter().chain(sweep.apps.iter().map(String::as_str)),
            ),
            None => spec.clone(),
        }
        .rehearse()?;
    }
    archive.carry(&used)?;
    if let Some(input) = file.as_ref().filter(|file| archive.copies(file)) {
        bail!("{input:?} goes into the image, so the image cannot replace it");
    }
    let job_path = Path::new(OsStr::from_bytes(job::PATH.to_bytes()));
    archive.prepend(job_path, job(&options, sweep.as_ref(), is_shell).as_bytes())?;
    let (scratch, kernel) = (Scratch::new()?, spec.kernel()?);
    let archive_path = scratch.path().join(machine::ARCHIVE);
    archive.save(&archive_path)?;
    let contents =
        Contents { options: &options, kernel: &kernel, archive: &archive_path, entries: &entries };

    say!("{}", loader.describe(&options));
    let symbols = (options.kernel == Kernel::Pagoda).then_some(&kernel);
    if let Some(file) = file {
        let image = scratch.path().join(loader.write_image(&contents, &scratch)?);
        if let Some(warning) = loader.shortcoming(options.arch) {
            say!("{warning}");
        }
        let mut drafts = Drafts::default();
        output::install(&image, &file, &mut drafts)?;
        let beside = file.with_added_extension(SYMBOLS);
        symbols.map(|kernel| output::install(kernel, &beside, &mut drafts)).transpose()?;
        say!("wrote {}", quote(&file));
    }
    if let Some(folder) = &arguments.pxe {
        let (tree, boot_files) = loader.write_pxe(&contents, &scratch)?;
        symbols
            .map(|kernel| std::fs::copy(kernel, tree.join(format!("pagoda.{SYMBOLS}"))))
            .transpose()?;
        output::install_tree(&tree, folder)?;
        say!("wrote {}; have DHCP name {boot_files}", quote(folder));
    }
    if entries.len() > 1 {
        say!(
            "the first menu entry runs by itself. Boot the others too, for what needs their settings:"
        );
        entries.iter().for_each(|entry| say!("  {}", entry.title));
    }
    Ok(())
}

/// Refuses the options that describe an emulator, and turns `--timeout` into the kernel's deadline.
fn for_hardware(given: &Options) -> Result<Options> {
    let Options { arch, kernel, checked, stats, verbose, timeout, .. } = *given;
    let Options {
        settings, additions, shares, other_programs, variables, user, swap, loader, ..
    } = given.clone();
    let mut options = Options {
        arch,
        kernel,
        checked,
        stats,
        verbose,
        timeout,
        settings,
        additions,
        shares,
        other_programs,
        variables,
        user,
        swap,
        loader,
        ..Options::default()
    };
    ensure!(
        options == *given,
        "image takes only --arch, --kernel, --set, --add, --share, --with, --env, --user, \
         --swap ram:SIZE, --timeout, --checked, --stats, --limine and --grub; to use less of a machine, --set maxcpus or maxmem_mib"
    );
    ensure!(!options.swaps_to_disk(), "image takes only --swap ram:SIZE");
    ensure!(arch != Arch::Armv7, "image needs --arch x86_64 or aarch64: Limine has no ARMv7 port");
    let settings = if kernel.is_linux() { Vec::new() } else { options.settings.clone() };
    Options { settings, loader: Default::default(), ..options.clone() }.check()?;
    if let Some(limit) = timeout {
        let assignment = format!("deadline={}", limit.as_secs_f64().ceil()).parse();
        options
            .settings
            .insert(0, assignment.map_err(|why: String| anyhow::anyhow!("--timeout: {why}"))?);
    }
    options.mem = Options::UNKNOWN_MEMORY;
    Ok(options)
}

/// What comes before `run`'s job, and so overrides it.
fn job(options: &Options, sweep: Option<&Sweep>, is_shell: bool) -> String {
    let item = |tag: u8, value: &str| format!("{}{value}\0", char::from(tag));
    let build = if options.checked { "checked" } else { "release" };
    let (kernel, arch) = (word(options.kernel), word(options.arch));
    let commit = String::from_iter(home::commit().map(|it| format!(" commit={it}")));
    let mut job = match is_shell {
        true => item(job::INTERACTIVE, "") + &item(job::PSEUDO_TERMINAL, "24 80"),
        false => {
            item(job::APPLIANCE, &format!("kernel={kernel} arch={arch} build={build}{commit}"))
        }
    };
    if options.kernel.is_linux() {
        job += &item(job::LINUX_TERMINAL, &format!("/dev/ttyS{}", machine::console(options).port));
    }
    job.extend(sweep.iter().flat_map(|it| &it.steps).map(|step| item(job::STEP, step)));
    job
}
