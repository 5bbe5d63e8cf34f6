//! `run`: the host's files, which the guest fetches as it needs them, and what stays out of its sight.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use pagoda::root;
use tempfile::TempDir;

use crate::c::{self, Libc};
use crate::harness::{Ran, Suite, pagoda, run, sh};
use crate::streams::awkward_bytes;

/// A folder with these files, each of which holds its own path and a newline.
fn folder_with(files: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in files {
        let path = folder.path().join(file);
        fs::create_dir_all(path.with_file_name("")).unwrap();
        fs::write(path, format!("{file}\n")).unwrap();
    }
    folder
}

fn fetcher() -> PathBuf {
    c::build(&root().join("tests/booted/fetcher.c"), Libc::Glibc)
}

/// Installs `it/bin/main` in `folder`. It prints the files that its arguments name, and then exits with
/// what a module of its installation returns, which is 42 with the help of the system's `libm`.
fn install_program(folder: &Path) {
    let main = r#"#include <dlfcn.h>
        #include <stdio.h>
        int main(int count, char **words) {
            for (int at = 1; at < count; at++) {
                char line[99] = "absent\n";
                FILE *file = fopen(words[at], "r");
                fputs(file ? fgets(line, sizeof line, file) : line, stdout);
            }
            void *module = dlopen("module.so", RTLD_NOW);
            return module ? ((int (*)(double))dlsym(module, "answer"))(74088.1) : puts(dlerror());
        }"#;
    fs::write(folder.join("main.c"), main).unwrap();
    fs::write(
        folder.join("module.c"),
        "#include <math.h>\nint answer(double x) { return cbrt(x); }",
    )
    .unwrap();
    ["it/bin", "it/lib"].iter().for_each(|part| fs::create_dir_all(folder.join(part)).unwrap());
    for words in [
        "-shared -fPIC module.c -lm -o it/lib/module.so",
        "main.c -Wl,-rpath,$ORIGIN/../lib -o it/bin/main",
    ] {
        c::compile(Libc::Glibc.compiler().args(words.split(' ')).current_dir(folder));
    }
}

/// The program of [`install_program`] must find its installation's files, and none of the others.
fn finds_only_its_installation(options: &str) {
    let files = ["it/share/data", "it/private", "beside", "/etc/shadow"];
    let folder = folder_with(&files[..3]);
    install_program(folder.path());
    symlink("../private", folder.path().join("it/share/link")).unwrap();
    let run = run(options, "it/bin/main").args(files).args(["it/share/link"]).within(&folder);
    run.exits(42).prints(format!("it/share/data\n{}", "absent\n".repeat(4))).complains("");
}

fn writes_stay_and_nothing_else_shows(options: &str) {
    let folder =
        folder_with(&["a,b/one", "a,b/deep/two", "a,b/gone", "lone/file", "lone/secret", "secret"]);
    let at = |path: &str| folder.path().join(path);
    symlink("../secret", at("a,b/relative")).unwrap();
    symlink(at("secret"), at("a,b/absolute")).unwrap();
    symlink(folder.path(), at("a,b/up")).unwrap();
    symlink("deep/two", at("a,b/inner")).unwrap();
    let options = format!(
        "{options} --share a,b --share a,b/deep:/data --share lone/file --add secret:a,b/deep/added"
    );
    let script = "cd a,b; cat one inner /data/two ../lone/file deep/added; \
        echo more >>one; echo new >deep/two; echo made >made; rm gone; echo own >>../lone/file; \
        cat one deep/two /data/two made ../lone/file; ls . ; ls ..; ls ../lone; \
        cat relative absolute up/secret ../secret /data/../secret deep/../../secret ../lone/secret";
    let ran = sh(&options, script).within(&folder).exits(1);
    assert_eq!(ran.errors().matches("no such file").count(), 7);
    ran.prints(
        "a,b/one\na,b/deep/two\na,b/deep/two\nlone/file\nsecret\n\
         a,b/one\nmore\nnew\na,b/deep/two\nmade\nlone/file\nown\n\
         absolute\ndeep\ninner\nmade\none\nrelative\nup\na,b\nlone\nfile\n",
    );
    for file in ["a,b/one", "a,b/deep/two", "a,b/gone", "lone/file"] {
        assert_eq!(fs::read_to_string(at(file)).unwrap(), format!("{file}\n"));
    }
    assert!(!at("a,b/made").exists());
}

/// A file of that many pages, each of which starts with its own number.
fn numbered_pages(path: &Path, pages: u32) {
    let file = fs::File::create(path).unwrap();
    file.set_len(u64::from(pages) << 12).unwrap();
    (0..pages)
        .for_each(|page| file.write_all_at(&page.to_le_bytes(), u64::from(page) << 12).unwrap());
}

pub fn add(suite: &mut Suite) {
    suite.on_both_kernels(
        "share::a_program_finds_only_its_installation",
        finds_only_its_installation,
    );
    suite.on_both_kernels(
        "share::writes_stay_and_nothing_else_shows",
        writes_stay_and_nothing_else_shows,
    );
    suite.on_x86("share::a_counted_run_carries_the_same_files", || {
        finds_only_its_installation("--icount --smp 1");
        writes_stay_and_nothing_else_shows("--icount --smp 1");
    });
    suite.test("lengthy::bochs::share::a_rehearsal_finds_the_files", || {
        finds_only_its_installation("--machine bochs --smp 1")
    });
    suite.on_x86("lengthy::grub::share::an_image_carries_the_files", || {
        finds_only_its_installation("--boot bios --grub")
    });
    suite.on_x86("lengthy::share::a_benchmark_fetches_nothing", || {
        let words =
            "bench --checked --boots 1 --figure fetched=^host_pages_fetched.(.+)$ --json out.json";
        let (folder, script) =
            (folder_with(&[]), "import json; print(open('/proc/vmstat').read())");
        pagoda(words).args(["--", "/usr/bin/python3", "-c", script]).within(&folder).succeeds();
        let saved: serde_json::Value =
            serde_json::from_slice(&fs::read(folder.path().join("out.json")).unwrap()).unwrap();
        let metrics = saved["benchmarks"][0]["sides"][0]["metrics"].as_array().unwrap();
        let fetched = metrics.iter().find(|it| it["name"] == "fetched").unwrap();
        assert_eq!(fetched["samples"][0].as_f64(), Some(0.0));
    });
    suite.on_x86("share::the_working_directory_is_no_installation", || {
        let folder = folder_with(&["it/share/data"]);
        install_program(folder.path());
        let ran =
            run("--add lib", "bin/main").args(["share/data"]).within(folder.path().join("it"));
        ran.exits(42).prints("absent\n");
    });
    suite.on_x86("share::a_bundled_program_gets_no_folder", || {
        assert!(!sh("-v", "ls /usr").exits(1).errors().contains("virtio-9p"));
    });
    suite.on_both_kernels("share::fetched_files_are_ordinary", |kernel| {
        let folder = folder_with(&["data/full/file", "data/renamed/file", "data/program"]);
        fs::create_dir(folder.path().join("data/empty")).unwrap();
        (0..300).for_each(|it| {
            fs::write(folder.path().join(format!("data/full/{it:0200}")), "").unwrap()
        });
        for name in ["mapped", "cut", "punched"] {
            numbered_pages(&folder.path().join("data").join(name), 100);
        }
        run(&format!("{kernel} --share data:/data"), fetcher())
            .args(["ordinary"])
            .within(&folder)
            .succeeds()
            .passes_tap();
    });
    for (name, options) in [("share::", ""), ("lengthy::share::swapping::", "--swap 16M")] {
        suite.test(format!("{name}a_file_may_be_larger_than_ram"), move || {
            let folder = folder_with(&[]);
            numbered_pages(&folder.path().join("big"), 40 << 8);
            let run = run(&format!("--mem 24M --stats --share big:/big {options}"), fetcher());
            let ran = run.args(["large"]).within(&folder).succeeds().passes_tap();
            // Each of the two passes must fetch at least the 16 MiB that cannot have stayed.
            assert!(
                ran.counter("host_pages_fetched") >= (40 + 16) << 8
                    && ran.counter("host_pages_dropped") >= 32 << 8
            );
        });
    }
    suite.test("share::clean_pages_do_not_put_off_the_killer", || {
        let folder = folder_with(&[]);
        numbered_pages(&folder.path().join("big"), 4 << 8);
        let run = run("--mem 24M --share big:/big", fetcher()).args(["grow"]).within(&folder);
        run.exits(128 + 9).complains_of("out of memory");
    });
    suite.test("share::a_file_that_changes_on_the_host_gives_an_error", || {
        let folder = folder_with(&["data/unseen", "data/folder/file"]);
        let at = |name: &str| folder.path().join("data").join(name);
        ["removed", "cut", "replaced", "new", "first-name"]
            .iter()
            .for_each(|name| numbered_pages(&at(name), 100));
        fs::hard_link(at("first-name"), at("second-name")).unwrap();
        let mut child =
            run("--share data:/data", fetcher()).args(["changed"]).within(&folder).start();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        ["removed", "unseen", "first-name"]
            .iter()
            .for_each(|name| fs::remove_file(at(name)).unwrap());
        fs::remove_dir_all(at("folder")).unwrap();
        fs::File::options().write(true).open(at("cut")).unwrap().set_len(10).unwrap();
        fs::rename(at("new"), at("replaced")).unwrap();
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        Ran::of(child).exits(0).passes_tap();
    });
    suite.on_x86("share::a_large_input_is_not_fetched_in_advance", || {
        let folder = folder_with(&[]);
        fs::File::create(folder.path().join("big")).unwrap().set_len(5 << 30).unwrap();
        assert_eq!(
            sh("--share big --stats", "true <big")
                .within(&folder)
                .succeeds()
                .counter("host_pages_fetched"),
            0
        );
    });
    suite.on_x86("share::copy_out_brings_back_only_the_changes", || {
        let folder = folder_with(&["w/kept", "w/deep/changed", "w/gone"]);
        let at = |path: &str| folder.path().join(path);
        fs::set_permissions(at("w/deep"), fs::Permissions::from_mode(0o700)).unwrap();
        let facts = || {
            (
                fs::metadata(at("w/kept")).unwrap().modified().unwrap(),
                fs::metadata(at("w/deep")).unwrap().permissions(),
            )
        };
        let before = facts();
        let run =
            sh("--share w --copy-out w", "echo new >w/deep/changed; rm w/gone").within(&folder);
        run.succeeds().complains_of("gone");
        assert!(
            fs::read(at("w/deep/changed")).unwrap() == b"new\n"
                && at("w/gone").exists()
                && facts() == before
        );
    });
    suite.on_x86("share::a_full_file_system_still_finds_programs", || {
        let script = "cat /dev/zero >/tmp/full; rm /tmp/full && echo room";
        run("--mem 32M", "/bin/sh")
            .args(["-c", script])
            .succeeds()
            .prints("room\n")
            .complains_of("No space left");
    });
    suite.on_x86("share::bad_options_are_refused", || {
        for (options, reason) in [
            ("--share none", "cannot share \"none\""),
            ("--share /dev/null:/x", "neither a regular file nor a folder"),
            ("--share docs:/", "the guest provides \"/\""),
            ("--share docs:/proc/x", "the guest provides"),
            (&String::from_iter((0..25).map(|it| format!(" --share docs:/{it}"))), "can have 24"),
            ("--env KEY", "expected KEY=VALUE"),
            ("--user a:b", "expected a name"),
        ] {
            run(options, "true").within(root()).is_refused(125, reason);
        }
    });
    suite.test("lengthy::share::as_many_folders_as_are_allowed", || {
        let folder = folder_with(&["data/file"]);
        let options = String::from_iter((0..24).map(|it| format!(" --share data:/{it}")));
        let files = (0..24).map(|it| format!("/{it}/file"));
        run(&format!("--swap 16M {options}"), "cat")
            .args(files)
            .within(&folder)
            .succeeds()
            .prints("data/file\n".repeat(24));
    });
    suite.on_both_kernels("run::env_and_user", |kernel| {
        let folder = folder_with(&["own"]);
        fs::set_permissions(folder.path().join("own"), fs::Permissions::from_mode(0o600)).unwrap();
        let options = format!("{kernel} --user ada --env A=1 --env HOME=/a=b --env A= --add own");
        let ran = run(&options, fetcher()).args(["user"]).within(&folder).succeeds();
        ran.prints("ada ada\nPATH=/bin:/usr/bin\nUSER=ada\nLOGNAME=ada\nHOME=/a=b\nA=\n");
    });
    suite.on_both_kernels("run::megabytes_pass_in_each_direction", |kernel| {
        let (folder, bytes) = (folder_with(&[]), awkward_bytes(4 << 20));
        let run = sh(&format!("{kernel} --copy-out file"), "cat >file; cat file").input(&*bytes);
        run.within(&folder).succeeds().prints(&bytes);
        assert!(fs::read(folder.path().join("file")).unwrap() == bytes);
    });
}
