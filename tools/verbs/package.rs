//! `pagoda package`: the command with finished builds, for a host that has QEMU but no Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::build::setup::{self, Need};
use crate::build::source_copy::source_files;
use crate::build::{cargo, guest};
use crate::host::home::{MANUAL, PREBUILT};
use crate::host::scratch::Scratch;
use crate::options::Arch;
use crate::verbs::simulate;
use crate::{output_of, root};

#[derive(Args)]
pub struct Arguments {
    /// A name that ends in .tar.gz or .deb
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Only this architecture's kernel
    #[arg(long, value_enum)]
    arch: Option<Arch>,
}

pub fn run(Arguments { output, arch }: &Arguments) -> Result<()> {
    let pack = match output.to_string_lossy() {
        name if name.ends_with(".tar.gz") => tarball,
        name if name.ends_with(".deb") => debian_package,
        _ => bail!("a package's name must end in .tar.gz or .deb"),
    };
    let cannot_write = || format!("cannot write {output:?}");
    let folder = std::path::absolute(output)?.with_file_name("");
    // An earlier package stays until this one is whole.
    let partial = Scratch::within(&folder).with_context(cannot_write)?;
    let archs = arch.map_or(Arch::ALL.into(), |arch| vec![arch]);
    setup::ensure(&Vec::from_iter(archs.iter().copied().map(Need::Target)))?;

    let mut files = Vec::from_iter(contents(&archs)?);
    let (scratch, package) = (Scratch::new()?, partial.path().join("package"));
    files.extend(manual(&scratch.path().join("manual"))?);
    pack(&files, &archs, scratch.path(), &package)?;
    fs::rename(package, output).with_context(cannot_write)
}

/// A path under the package's prefix, and the file that goes there.
type Entry = (PathBuf, PathBuf);

fn contents(archs: &[Arch]) -> Result<Vec<Entry>> {
    let mut build = cargo::command("build");
    build.args(["--profile", "packaged", "-p", "pagoda", "--bin", "pagoda"]);
    let command = cargo::build(&mut build, "the command")?.pop().context("cargo built nothing")?;
    let mut files = vec![("bin/pagoda".into(), command.path)];
    for &(package, name) in cargo::HOST_PROGRAMS {
        files.push((Path::new(PREBUILT).join(name), cargo::host_program(package, name)?));
    }
    files.extend(simulate::parts()?.map(|(name, path)| (Path::new(PREBUILT).join(name), path)));
    for &arch in archs {
        let kernel = guest::kernel(arch, false)?.clone();
        files.push((Path::new(PREBUILT).join(guest::packaged_kernel(arch)), kernel));
        let folder = Path::new(PREBUILT).join(guest::packaged_programs(arch));
        let programs = guest::programs(arch, false)?.iter();
        files.extend(programs.map(|(name, path)| (folder.join(name), path.clone())));
    }
    Ok(files)
}

/// The README, the licences, the manual and the labs' texts, laid out as in the source tree so
/// that their links hold. The copies, made in `folder`, call the command by its installed name.
fn manual(folder: &Path) -> Result<Vec<Entry>> {
    let is_page = |file: &Path| file.extension().is_some_and(|it| it == "md");
    let is_licence = |file: &Path| file.to_string_lossy().starts_with("LICENSE-");
    let mut files = source_files()?;
    files.retain(|file| is_page(file) || is_licence(file) || file.starts_with("docs"));
    let entry = |file: PathBuf| {
        let mut source = root().join(&file);
        if is_page(&file) {
            let text = fs::read_to_string(&source)?.replace("./pagoda ", "pagoda ");
            source = folder.join(&file);
            source.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&source, text)?;
        }
        Ok((Path::new(MANUAL).join(file), source))
    };
    files.into_iter().map(entry).collect()
}

fn lay_out(files: &[Entry], prefix: &Path) -> Result<()> {
    for (name, source) in files {
        let path = prefix.join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::copy(source, path).with_context(|| format!("cannot copy {source:?}"))?;
    }
    Ok(())
}

fn tarball(files: &[Entry], _: &[Arch], folder: &Path, package: &Path) -> Result<()> {
    let name = concat!("pagoda-", env!("CARGO_PKG_VERSION"));
    lay_out(files, &folder.join(name))?;
    output_of(Command::new("tar").arg("-czf").arg(package).arg(name).current_dir(folder)).map(drop)
}

fn debian_package(files: &[Entry], archs: &[Arch], folder: &Path, package: &Path) -> Result<()> {
    let tree = folder.join("tree");
    lay_out(files, &tree.join("usr"))?;
    let mut emulators = Vec::from_iter(archs.iter().map(|arch| arch.facts().qemu.0));
    emulators.dedup();
    let control = format!(
        "Package: pagoda\nVersion: {}\nArchitecture: {}\nMaintainer: The Pagoda authors\n\
         Depends: libc6, libgcc-s1, {}\nDescription: {}\n",
        env!("CARGO_PKG_VERSION"),
        output_of(Command::new("dpkg").arg("--print-architecture"))?.trim(),
        emulators.join(", "),
        env!("CARGO_PKG_DESCRIPTION"),
    );
    fs::create_dir(tree.join("DEBIAN"))?;
    fs::write(tree.join("DEBIAN/control"), control)?;
    let mut build = Command::new("dpkg-deb");
    output_of(build.args(["--root-owner-group", "-Zgzip", "-b"]).arg(tree).arg(package)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_is_whole_and_names_the_installed_command() {
        let (copies, prefix) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        lay_out(&manual(copies.path()).unwrap(), prefix.path()).unwrap();
        let top = prefix.path().join(MANUAL);
        for page in ["README.md", "docs/tour.md", "docs/command.md", "labs/zygote/README.md"] {
            let text = fs::read_to_string(top.join(page)).unwrap();
            assert!(text.contains("pagoda run") && !text.contains("./pagoda "), "{page}");
            let links = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
            for link in links.filter(|link| !link.is_empty() && !link.contains("://")) {
                assert!(top.join(page).with_file_name(link).exists(), "{page} lacks {link}");
            }
        }
    }
}
