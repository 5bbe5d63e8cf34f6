//! The receiver against a guest that sends whatever a test likes. The booted tests use a real one.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use tempfile::TempDir;

use super::*;

/// A folder with `w`, which the guest is given and sends back, and `outside`.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        ["w/sub", "outside"].iter().for_each(|it| fs::create_dir_all(host.at(it)).unwrap());
        ["w/a", "w/b", "w/sub/c", "outside/x"].iter().for_each(|it| host.write(it, "old"));
        host
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.at(path), text).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.at(path)).unwrap()
    }

    fn mode(&self, path: &str) -> u32 {
        self.at(path).metadata().unwrap().mode() & 0o7777
    }

    fn set_mode(&self, path: &str, mode: u32) {
        fs::set_permissions(self.at(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn names(&self, folder: &str) -> Vec<OsString> {
        let mut names =
            Vec::from_iter(self.at(folder).read_dir().unwrap().map(|it| it.unwrap().file_name()));
        names.sort();
        names
    }

    /// Starts a run that adds `w`, and copies it out to `destination`.
    fn start(&self, destination: &str) -> Receiver {
        let mut archive = Archive::new(Path::new("/")).unwrap();
        archive.add_copy(&self.at("w"), Path::new("/w")).unwrap();
        let request = CopyOut { guest: "/w".into(), host: self.at(destination) };
        let mut receiver = Receiver::new(&[request], &archive).unwrap();
        announce(&mut receiver, Kind::Folder, "", 0o755);
        receiver
    }
}

fn announce(receiver: &mut Receiver, kind: Kind, below: &str, detail: u16) {
    let entry = Entry { request: 0, detail, below: below.as_bytes() };
    receiver.take(kind, &Vec::from_iter(entry.encode()));
}

fn send(receiver: &mut Receiver, kind: Kind, below: &str, mode: u16, content: &str) {
    announce(receiver, kind, below, mode);
    receiver.take(Kind::Content, content.as_bytes());
    receiver.take(Kind::Content, b"");
}

#[test]
fn no_name_or_link_leads_outside() {
    let host = Host::new();
    symlink("../outside", host.at("w/exit")).unwrap();
    symlink("../outside/x", host.at("w/alias")).unwrap();
    let (mode, outside) = (host.mode("outside/x"), host.at("outside").display().to_string());
    let mut receiver = host.start("w");
    send(&mut receiver, Kind::Link, "planted", 0o777, &outside);
    let absolute = format!("{outside}/x");
    for name in ["../outside/x", "sub/../../outside/x", &absolute, "exit/x", "planted/x", "alias"] {
        send(&mut receiver, Kind::File, name, 0o644, "new");
    }
    announce(&mut receiver, Kind::SameFile, "exit/x", 0o777);
    announce(&mut receiver, Kind::Folder, "planted/deeper", 0o777);
    send(&mut receiver, Kind::Link, "", 0o777, &outside);
    assert_eq!(receiver.finish().len(), 8);
    assert_eq!((host.names("outside"), host.read("outside/x")), (vec!["x".into()], "old".into()));
    assert_eq!((host.mode("outside/x"), host.names("").len()), (mode, 2));
    let spares = ["w/exit.guest/x", "w/planted.guest/x", "w/alias.guest"];
    assert_eq!(spares.map(|it| host.read(it)), ["new"; 3]);
    assert!(["w/exit", "w/alias", "w/planted"].iter().all(|it| host.at(it).is_symlink()));
}

#[test]
fn a_cut_or_failed_transfer_replaces_nothing() {
    let host = Host::new();
    let mut receiver = host.start("w");
    announce(&mut receiver, Kind::File, "a", 0o644);
    receiver.take(Kind::Content, b"part");
    announce(&mut receiver, Kind::NotCopied, "a", 5);
    announce(&mut receiver, Kind::File, "b", 0o644);
    receiver.take(Kind::Content, b"part");
    drop(receiver);
    assert_eq!(host.names("w"), ["a", "b", "sub"]);
    assert_eq!([host.read("w/a"), host.read("w/b")], ["old"; 2]);
}

#[test]
fn both_sides_changes_are_kept() {
    let host = Host::new();
    host.write("w/a.guest", "an earlier run's");
    let mut receiver = host.start("w");
    host.write("w/a", "host");
    fs::remove_file(host.at("w/b")).unwrap();
    // A file system's clock moves in ticks.
    std::thread::sleep(std::time::Duration::from_millis(30));
    host.write("w/new", "host");
    for name in ["a", "b", "new", "sub"] {
        send(&mut receiver, Kind::File, name, 0o644, "guest");
    }
    assert_eq!(receiver.finish().len(), 4);
    let kept = ["w/a", "w/new", "w/a.guest", "w/sub/c"].map(|it| host.read(it));
    assert_eq!(kept, ["host", "host", "an earlier run's", "old"]);
    let spares = ["w/a.guest.2", "w/b.guest", "w/new.guest", "w/sub.guest"];
    assert_eq!(spares.map(|it| host.read(it)), ["guest"; 4]);
    assert!(!host.at("w/b").exists());
}

#[test]
fn each_side_keeps_the_modes_that_it_changed() {
    let host = Host::new();
    ["w/a", "w/b", "w/sub/c"].iter().for_each(|it| host.set_mode(it, 0o640));
    host.set_mode("w/sub", 0o700);
    let mut receiver = host.start("w");
    host.set_mode("w/a", 0o600);
    send(&mut receiver, Kind::File, "a", 0o640, "guest");
    announce(&mut receiver, Kind::SameFile, "b", 0o750);
    // As if it had been added at the guest's `/tmp`.
    announce(&mut receiver, Kind::Folder, "sub", 0o1777);
    announce(&mut receiver, Kind::Folder, "shut", 0o500);
    send(&mut receiver, Kind::File, "shut/program", 0o4711, "guest");
    assert_eq!(receiver.finish(), [""; 0]);
    let modes = ["w/a", "w/b", "w/sub", "w/shut", "w/shut/program"].map(|it| host.mode(it));
    assert_eq!(modes, [0o600, 0o750, 0o700, 0o500, 0o711]);
    assert!(matches!(&receiver.notes[..], [note] if note.contains("w/sub/c\", which stays")));
    host.set_mode("w/shut", 0o700);
}

#[test]
fn another_destination_gets_everything_and_stays_private() {
    let host = Host::new();
    host.set_mode("w/sub", 0o700);
    host.set_mode("outside/x", 0o600);
    let mut receiver = host.start("outside");
    assert_eq!(receiver.known_files(), b"");
    announce(&mut receiver, Kind::Folder, "sub", 0o755);
    send(&mut receiver, Kind::File, "x", 0o755, "guest");
    assert_eq!(receiver.finish(), [""; 0]);
    assert_eq!([host.mode("outside/sub"), host.mode("outside/x")], [0o700; 2]);
    assert_eq!(host.read("outside/x"), "guest");
}
