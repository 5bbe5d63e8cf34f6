//! `pagoda lab`, as a student uses it.

use std::fs;
use std::path::Path;

use crate::harness::{Run, Suite, pagoda};

/// Each lab, and what its check prints before the work and after.
const LABS: [(&str, &str, &str); 4] = [
    ("shootdown", "All 4681 sequences of up to 4 steps are safe.", "  4. CPU 0 maps a new page"),
    ("zygote", "NOT MET  fork shares every table", "met      fork shares every table"),
    ("dvmt", " 1024       1                     5.00", " 1024       1                     1.00"),
    ("reservations", "NOT MET  each group", "cache lines of host entries: 1"),
];

const EDITED: &str = "lab-dvmt/userspace/dvmt/src/hash.rs";

fn lab(folder: impl AsRef<Path>, words: &str) -> Run {
    pagoda(&format!("lab {words}")).within(folder)
}

pub fn add(suite: &mut Suite) {
    suite.on_x86("labs::no_edit_is_lost", no_edit_is_lost);
    suite.on_x86("labs::mistakes_are_explained", || {
        let home = tempfile::tempdir().unwrap();
        lab(&home, "start swap").is_refused(125, "shootdown, zygote, dvmt, reservations");
        fs::write(home.path().join("lab-dvmt"), "mine").unwrap();
        lab(&home, "start dvmt").is_refused(125, "is in the way");
        for action in ["check dvmt", "solve dvmt", "reset dvmt"] {
            lab(&home, action).is_refused(125, "run `pagoda lab start dvmt`");
        }
        assert_eq!(fs::read(home.path().join("lab-dvmt")).unwrap(), b"mine");
        assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
    });
    for (name, before, after) in LABS {
        suite.on_x86(format!("lengthy::labs::{name}_fails_until_it_is_solved"), move || {
            let home = tempfile::tempdir().unwrap();
            let lab = |action| lab(&home, &format!("{action} {name}"));
            lab("start").succeeds();
            let output = lab("check").exits(1).output();
            assert!(output.contains(before));
            lab("check").exits(1).prints(output);
            lab("solve").succeeds();
            assert!(lab("check").succeeds().output().contains(after));
        });
    }
}

fn no_edit_is_lost() {
    let home = tempfile::tempdir().unwrap();
    let read = |path: &str| fs::read_to_string(home.path().join(path)).unwrap();
    let write = |path: &str, text| fs::write(home.path().join(path), text).unwrap();
    assert!(lab(&home, "start dvmt").succeeds().output().contains(EDITED));
    assert_eq!(lab(&home, "").succeeds().output().matches("(started in ").count(), 1);
    let starter = read(EDITED);

    // With no edit there is nothing to save.
    lab(&home, "solve dvmt").succeeds().complains("");
    let solution = read(EDITED);
    assert_ne!(solution, starter);

    write(EDITED, "first try");
    write("lab-dvmt/kernel/vm/src/lib.rs", "elsewhere");
    write("lab-dvmt/kernel/notes", "notes");
    lab(&home, "start dvmt").is_refused(125, "`pagoda lab reset dvmt`");
    lab(&home, "reset dvmt").succeeds().complains_of("lab-dvmt/saved/1");
    assert_eq!(read(EDITED), starter);

    write(EDITED, "second try");
    lab(home.path().join("lab-dvmt/kernel"), "solve dvmt").succeeds().complains_of("saved/2");
    assert_eq!(read(EDITED), solution);
    assert_eq!(read("lab-dvmt/saved/1/userspace/dvmt/src/hash.rs"), "first try");
    assert_eq!(read("lab-dvmt/saved/1/kernel/vm/src/lib.rs"), "elsewhere");
    assert_eq!(read("lab-dvmt/saved/2/userspace/dvmt/src/hash.rs"), "second try");
    assert_eq!(read("lab-dvmt/kernel/notes"), "notes");
}
