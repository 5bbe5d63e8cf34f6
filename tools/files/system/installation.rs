//! Which folders make up a program's own installation, when that is outside `/usr`.
//!
//! A folder that holds the user's home or the working directory is never taken for one, and nor is
//! `~/.local`, where every application keeps the user's data.

use std::env;
use std::path::{Path, PathBuf};

/// What an installation has beside its `bin`. Whatever else is there may be the user's own. The last
/// is the file that makes a folder one of Python's virtual environments.
const PARTS: [&str; 8] =
    ["bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// The host's paths of the installation's parts, for both the program and the file that it links to.
pub fn of(program: &Path) -> Vec<PathBuf> {
    let real = |path: &Path| path.canonicalize().ok();
    let private = [env::current_dir().ok(), env::home_dir().as_deref().and_then(real)];
    let private = Vec::from_iter(private.into_iter().flatten());
    let own_folder = std::path::absolute(program).ok().and_then(|it| real(it.parent()?));
    let folders = own_folder.into_iter().chain(real(program).map(|it| it.with_file_name("")));
    folders.flat_map(|folder| around(&folder, &private)).collect()
}

/// [`of`] for a program in `folder`. No installation holds any of the `private` folders.
fn around(folder: &Path, private: &[PathBuf]) -> Vec<PathBuf> {
    let is_apart =
        |top: &&Path| !private.iter().any(|it| it.starts_with(top)) && !top.ends_with(".local");
    // Each folder in `/opt` is one package's.
    if let Some(top) =
        folder.ancestors().filter(is_apart).find(|it| it.parent() == Some(Path::new("/opt")))
    {
        return vec![top.into()];
    }
    let is_for_programs = folder.ends_with("bin") || folder.ends_with("sbin");
    let top =
        folder.parent().filter(is_apart).filter(|top| is_for_programs && top.join("lib").is_dir());
    top.into_iter()
        .flat_map(|top| PARTS.map(|part| top.join(part)))
        .filter(|it| it.exists())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_folder_is_no_installation() {
        let temporary = tempfile::tempdir().unwrap();
        let at = |path: &str| temporary.path().join(path);
        for top in ["home", "home/.local", "home/work", "home/work/venv"] {
            for part in ["bin", "lib", "secrets"] {
                std::fs::create_dir_all(at(top).join(part)).unwrap();
            }
        }
        let found = |folder| around(&at(folder), &[at("home"), at("home/work/secrets")]);
        for folder in ["home/bin", "home/.local/bin", "home/work/bin", "home/work/venv/secrets"] {
            assert_eq!(found(folder), [""; 0].map(at), "{folder}");
        }
        assert_eq!(
            found("home/work/venv/bin"),
            ["home/work/venv/bin", "home/work/venv/lib"].map(at)
        );
        let in_opt = |private: &str| around(Path::new("/opt/it/tools"), &[private.into()]);
        assert_eq!((in_opt("/home"), in_opt("/opt/it/work")), (vec!["/opt/it".into()], vec![]));
    }
}
