//! What a guest starts with: its files, and the job that tells init what to run.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use pagoda_wire::channel::job;

use crate::build::{guest, setup};
use crate::files::archive::Archive;
use crate::files::{elf, program};
use crate::options::{Spec, Swap};

const INIT: &str = "/init";
/// The bundled `bench`, where a user's program of that name does not replace it.
const MEASURER: &str = "/bin/pagoda-bench";
/// init's serial line on Linux. Linux's log has the second, since it could cut a frame in two.
const LINUX_TERMINAL: &str = "/dev/ttyS0";
/// What the C library looks names up in.
const SYSTEM_FILES: [(&str, &str); 3] = [
    ("/etc/passwd", "root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
    ("/etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    ("/etc/hosts", "127.0.0.1 localhost\n"),
];

impl Spec {
    /// The guest starts in the host's working directory, so a relative path means the same there.
    pub(crate) fn archive(&self, one_output: bool) -> Result<Archive> {
        let directory = env::current_dir().context("cannot find the working directory")?;
        let is_kernels = |path: &Path| path.starts_with("/proc") || path.starts_with("/dev");
        let directory = if is_kernels(&directory) { "/".into() } else { directory };
        let mut archive = Archive::new(&directory)?;

        let arch = self.options.arch;
        let mut bundled = guest::programs(arch, self.options.checked)?.clone();
        let init = bundled.remove("init").context("init was not built")?;
        let stripped = |path: &Path| elf::strip(fs::read(path)?, arch);
        for (name, path) in &bundled {
            let (usual, own) = (Path::new("/bin").join(name), self.name_of_bundled(name));
            archive.add_bytes(&usual.with_file_name(&own), stripped(path)?)?;
            if own != *name {
                archive.add_link(&usual, own)?;
            }
        }
        for (name, binary) in guest::tools() {
            archive.add_link(&Path::new("/bin").join(name), self.name_of_bundled(binary))?;
        }
        for (path, text) in SYSTEM_FILES {
            archive.add_bytes(Path::new(path), text.as_bytes().into())?;
        }
        for module in self.linux_modules() {
            archive.add_copy(&module, &module)?;
        }
        for addition in &self.options.additions {
            let added = archive.add_copy(&addition.host, &addition.guest);
            added.with_context(|| format!("cannot add {:?}", addition.host))?;
        }
        let name = self.command.first().context("no program to run")?;
        let names = bundled.keys().map(String::as_str).chain(guest::tools().map(|tool| tool.0));
        let (names, mut library_path) = (names.collect(), Vec::new());
        for other in &self.options.other_programs {
            library_path.extend(program::add_other(&mut archive, arch, other, &names)?);
        }
        let mut program = program::add(&mut archive, arch, name, &names)?;
        program.library_path.extend(library_path);
        program::let_users_programs_win(&mut archive, &names)?;

        let job_path = Path::new(OsStr::from_bytes(job::PATH.to_bytes()));
        for reserved in [Path::new(INIT), job_path, Path::new("/dev"), Path::new("/proc")] {
            if let Some(path) = archive.first_within(reserved) {
                bail!("cannot copy to {path:?}, which the guest provides; see --add HOST:GUEST");
            }
        }
        for folder in ["/dev", "/proc", "/sys", "/tmp"] {
            archive.add_folder(Path::new(folder))?;
        }
        archive.add_bytes(Path::new(INIT), stripped(&init)?)?;
        if self.options.measurement.is_some() {
            let bench = bundled.get("bench").context("bench was not built")?;
            archive.add_bytes(Path::new(MEASURER), stripped(bench)?)?;
        }
        archive.add_bytes(job_path, self.job(&program, &directory, one_output)?)?;
        Ok(archive)
    }

    /// The name in `/bin` of a bundled binary. One that holds several tools steps aside if the user
    /// brings a program of its name, since that would take the place of them all.
    fn name_of_bundled(&self, binary: &str) -> String {
        let paths = self.options.other_programs.iter().chain(self.command.first()).map(Path::new);
        let mut paths = paths.chain(self.options.additions.iter().map(|it| &*it.guest));
        let is_taken = paths.any(|path| path.ends_with(binary));
        match is_taken && guest::tools().any(|tool| tool.1 == binary) {
            true => format!("pagoda-{binary}"),
            false => binary.into(),
        }
    }

    fn job(
        &self,
        program: &program::Program,
        directory: &Path,
        one_output: bool,
    ) -> Result<Vec<u8>> {
        let mut job = Vec::new();
        let mut put = |tag, value: &OsStr| job.extend([&[tag], value.as_bytes(), &[0]].concat());
        if let Some(mode) = self.options.measurement {
            put(job::PROGRAM, MEASURER.as_ref());
            ["bench", "--program", mode].iter().for_each(|word| put(job::ARGUMENT, word.as_ref()));
            put(job::ARGUMENT, program.path.as_ref());
        } else {
            put(job::PROGRAM, program.path.as_ref());
        }
        put(job::DIRECTORY, directory.as_ref());
        self.command.iter().for_each(|argument| put(job::ARGUMENT, argument));
        put(job::VARIABLE, "PATH=/bin:/usr/bin".as_ref());
        put(job::VARIABLE, "HOME=/tmp".as_ref());
        if !program.library_path.is_empty() {
            let mut variable = OsString::from("LD_LIBRARY_PATH=");
            variable.push(env::join_paths(&program.library_path)?);
            put(job::VARIABLE, &variable);
        }
        if self.options.stats {
            put(job::COUNTERS, "".as_ref());
        }
        if !self.options.trace.is_empty() {
            put(job::TRACE, "".as_ref());
        }
        if let Some([rows, columns]) = self.options.terminal {
            put(job::PSEUDO_TERMINAL, format!("{rows} {columns}").as_ref());
        }
        if one_output {
            put(job::ONE_OUTPUT, "".as_ref());
        }
        if self.options.kernel.is_linux() {
            put(job::LINUX_TERMINAL, LINUX_TERMINAL.as_ref());
            self.linux_modules().iter().for_each(|path| put(job::LINUX_MODULE, path.as_ref()));
            if let Some(Swap::Temporary(bytes)) = self.options.swap {
                put(job::LINUX_SWAP_PAGES, (bytes / 4096).to_string().as_ref());
            }
        }
        self.options.copy_out.iter().for_each(|it| put(job::COPY_OUT, it.guest.as_ref()));
        Ok(job)
    }

    fn linux_modules(&self) -> Vec<PathBuf> {
        let has_disk = self.options.kernel.is_linux() && self.options.swaps_to_disk();
        if has_disk { setup::linux::disk_modules() } else { Vec::new() }
    }
}
