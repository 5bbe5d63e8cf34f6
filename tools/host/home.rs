//! Where the command's source and builds are.
//!
//! In a checkout, that is the checkout. An installed command carries the source (see build.rs) and
//! unpacks it into the user's cache. A package also has finished builds beside the command.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use crate::host::scratch::Scratch;
use crate::output_of;

/// A package's builds, from the folder above the command's.
pub const PREBUILT: &str = "lib/pagoda";
/// A package's README and manual, from the same folder.
pub const MANUAL: &str = "share/doc/pagoda";

struct Bundle {
    digest: u64,
    commit: Option<&'static str>,
    /// A path, whether it is executable, and its content.
    files: &'static [(&'static str, bool, &'static [u8])],
}

static BUNDLE: Option<Bundle> = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

fn cache() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))
}

/// The top of the source tree.
pub fn root() -> &'static Path {
    static ROOT: OnceLock<PathBuf> = OnceLock::new();
    ROOT.get_or_init(|| match &BUNDLE {
        None => env!("CARGO_MANIFEST_DIR").into(),
        Some(bundle) => {
            let name = format!("pagoda/{}-{:016x}", env!("CARGO_PKG_VERSION"), bundle.digest);
            cache().unwrap_or_default().join(name)
        }
    })
}

/// What the user types to run this command, for texts that suggest a command line.
pub fn command_name() -> &'static str {
    if BUNDLE.is_some() { "pagoda" } else { "./pagoda" }
}

/// Makes sure that [`root`] exists.
pub fn settle() -> Result<()> {
    let Some(bundle) = &BUNDLE else {
        ensure!(root().is_dir(), "this debug build needs its checkout, {:?}", root());
        return Ok(());
    };
    ensure!(cache().is_some(), "set HOME or XDG_CACHE_HOME to a folder for builds");
    bundle.unpack(root()).with_context(|| format!("cannot write {:?}; see XDG_CACHE_HOME", root()))
}

impl Bundle {
    /// The tree appears whole or not at all, so several commands can start at once.
    fn unpack(&self, tree: &Path) -> Result<()> {
        let Some(parent) = tree.parent().filter(|_| !tree.is_dir()) else { return Ok(()) };
        fs::create_dir_all(parent)?;
        let scratch = Scratch::within(parent)?;
        let partial = scratch.path().join("tree");
        for &(name, executable, content) in self.files {
            let path = partial.join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&path, content)?;
            if executable {
                fs::set_permissions(path, Permissions::from_mode(0o755))?;
            }
        }
        fs::rename(&partial, tree)
            .or_else(|error| if tree.is_dir() { Ok(()) } else { Err(error.into()) })
    }
}

/// A file or folder of the package that this command came in, if it did and has that.
pub fn prebuilt(path: impl AsRef<Path>) -> Option<PathBuf> {
    packaged(&Path::new(PREBUILT).join(path))
}

fn packaged(path: &Path) -> Option<PathBuf> {
    let command = fs::canonicalize(env::current_exe().ok()?).ok()?;
    Some(command.parent()?.parent()?.join(path)).filter(|path| path.exists())
}

/// The manual's first page: the package's copy, or else the source tree's.
pub fn manual() -> PathBuf {
    packaged(&Path::new(MANUAL).join("README.md")).unwrap_or_else(|| root().join("README.md"))
}

pub fn commit() -> Option<String> {
    if let Some(bundle) = &BUNDLE {
        return bundle.commit.map(String::from);
    }
    let describe = ["describe", "--always", "--dirty"];
    let commit = output_of(Command::new("git").current_dir(root()).args(describe));
    commit.ok().map(|commit| commit.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_is_unpacked_once_and_leaves_nothing_else() {
        let files: &[(_, _, &[u8])] = &[("a/b", false, b"1"), ("run", true, b"2")];
        let (bundle, cache) = (Bundle { digest: 0, commit: None, files }, tempfile::tempdir());
        let tree = cache.as_ref().unwrap().path().join("pagoda/1");
        bundle.unpack(&tree).unwrap();
        let mode = |name| fs::metadata(tree.join(name)).unwrap().permissions().mode() & 0o100;
        assert_eq!((mode("a/b"), mode("run")), (0, 0o100));
        fs::write(tree.join("run"), "edited").unwrap();
        bundle.unpack(&tree).unwrap();
        assert_eq!(fs::read(tree.join("a/b")).unwrap(), b"1");
        assert_eq!(fs::read(tree.join("run")).unwrap(), b"edited");
        assert_eq!(fs::read_dir(tree.parent().unwrap()).unwrap().count(), 1);
    }
}
