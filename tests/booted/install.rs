//! The command away from its checkout: from a package, and from `cargo install`.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use pagoda::build::setup::which;
use pagoda::machine::ACCEL_VARIABLE;
use pagoda::root;

use crate::harness::{Run, Suite, pagoda};

fn tool(name: impl AsRef<Path>, words: &str, folder: &Path) -> Run {
    Run::new(Command::new(name.as_ref())).args(words.split_whitespace()).within(folder)
}

fn runs_and_measures(installed: impl Fn(&str) -> Run) {
    installed("run --timeout 60 -- echo hi").succeeds().prints("hi\n");
    assert!(installed("bench null-call --boots 1").succeeds().output().contains("getpid, counted"));
}

pub fn add(suite: &mut Suite) {
    suite.on_x86("lengthy::side_by_side::install::a_package_needs_no_rust", || {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        pagoda("package --arch x86_64 -o it.tar.gz").within(folder).succeeds();
        tool("tar", "-xzf it.tar.gz --strip-components=1", folder).succeeds();
        let path = folder.join("path");
        fs::create_dir(&path).unwrap();
        for name in ["qemu-system-x86_64", "rm"] {
            symlink(which(name).unwrap(), path.join(name)).unwrap();
        }
        let installed = |words: &str| {
            let mut run = tool(folder.join("bin/pagoda"), words, folder);
            let accel = env::var_os(ACCEL_VARIABLE).map(|value| (ACCEL_VARIABLE, value));
            run.command.env_clear().envs(accel);
            run.env("PATH", &path).env("HOME", folder)
        };
        runs_and_measures(installed);

        assert!(installed("--help").succeeds().output().contains("share/doc/pagoda/README.md"));
        assert!(folder.join("share/doc/pagoda/docs/tour.md").is_file());
        let soak = installed("soak --release --timeout 0.01").exits(1);
        soak.complains_of("repeat it with: pagoda soak");
    });

    let obstacle = || (!root().join(".git").exists()).then_some("this is not a git checkout");
    if suite.arch == pagoda::options::Arch::X86_64 {
        suite.unless(
            obstacle,
            "lengthy::side_by_side::install::cargo_install_outlives_its_source",
            || {
                let folder = tempfile::tempdir().unwrap();
                let folder = folder.path();
                tool("git", "clone -q", folder).args([root(), Path::new("source")]).succeeds();
                let url = format!("file://{}/source", folder.display());
                let install = tool("cargo", "install --locked --root . pagoda --git", folder);
                install.args([url]).env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").succeeds();
                fs::remove_dir_all(folder.join("source")).unwrap();
                runs_and_measures(|words| {
                    let mut run = tool(folder.join("bin/pagoda"), words, folder);
                    // These would lead it to the checkout's builds.
                    run.command.env_remove("PAGODA_BUILT_x86_64_false");
                    run.env("XDG_CACHE_HOME", folder)
                });
            },
        );
    }
}
