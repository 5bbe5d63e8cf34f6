//! What some well-known programs open at run time, which their ELF headers do not tell.

use std::fs;
use std::path::{Path, PathBuf};

use crate::options::Arch;

/// A program, a library, a file, or a folder of those.
pub struct Companion {
    pub path: PathBuf,
    /// Names within a folder that start with one of these are left out.
    pub without: &'static [&'static str],
}

const UNUSED_BY_PYTHON: &[&str] = &["config-", "ensurepip", "idlelib", "lib2to3", "test", "turtle"];
const UNUSED_BY_C: &[&str] = &[
    "cc1plus",
    "f951",
    "libasan",
    "libgfortran",
    "libhwasan",
    "liblsan",
    "libstdc++",
    "libtsan",
    "libubsan",
    "lto1",
    "plugin",
];
/// The C library's folders of headers. The other folders there are other libraries'.
const HEADER_FOLDERS: &[&str] =
    &["arpa", "asm", "asm-generic", "bits", "gnu", "linux", "net", "netinet", "sys"];
const LINKED_WITH: &[&str] = &[
    "Scrt1.o",
    "crt1.o",
    "crti.o",
    "crtn.o",
    "libc.so",
    "libc_nonshared.a",
    "libdl.a",
    "libm.so",
    "libpthread.a",
    "librt.a",
    "libgcc_s.so.1",
];

fn whole(path: impl Into<PathBuf>) -> Companion {
    Companion { path: path.into(), without: &[] }
}

/// The companions of a host's program. Some may not exist.
pub fn of(program: &Path, arch: Arch) -> Vec<Companion> {
    let Ok(real) = fs::canonicalize(program) else { return Vec::new() };
    let (Some(name), Some(prefix)) = (real.file_name(), real.ancestors().nth(2)) else {
        return Vec::new();
    };
    let (name, triple) = (name.to_string_lossy(), arch.facts().gnu_triple);
    if name.starts_with("python3.") {
        let library = prefix.join("lib").join(&*name);
        // The C library opens that one when a thread is ended.
        let unwinder = whole(format!("/lib/{triple}/libgcc_s.so.1"));
        vec![Companion { path: library, without: UNUSED_BY_PYTHON }, unwinder]
    } else if let Some(version) = name.strip_prefix(&format!("{triple}-gcc-")) {
        c_compiler(triple, version)
    } else if name == "make" {
        vec![whole("/bin/sh")]
    } else if name == "apache2" {
        let module = |name| whole(format!("/usr/lib/apache2/modules/mod_{name}.so"));
        let modules = ["mpm_event", "authz_core", "dir", "mime"].map(module);
        modules.into_iter().chain([whole(format!("/lib/{triple}/libgcc_s.so.1"))]).collect()
    } else {
        Vec::new()
    }
}

fn c_compiler(triple: &str, version: &str) -> Vec<Companion> {
    let own = ["lib", "libexec"].map(|folder| Companion {
        path: format!("/usr/{folder}/gcc/{triple}/{version}").into(),
        without: UNUSED_BY_C,
    });
    let tools = ["ar", "as", "cc", "ld"].map(|name| whole(format!("/usr/bin/{name}")));
    let objects = LINKED_WITH.iter().map(|name| whole(format!("/usr/lib/{triple}/{name}")));
    // The linker scripts name these by their full paths.
    let shared = ["libm.so.6", "libmvec.so.1"].map(|name| whole(format!("/lib/{triple}/{name}")));
    let folders = ["/usr/include".into(), format!("/usr/include/{triple}")];
    let headers = folders.into_iter().flat_map(fs::read_dir).flatten().flatten().filter(|entry| {
        entry.path().is_file() || HEADER_FOLDERS.iter().any(|name| entry.file_name() == *name)
    });
    let headers = headers.map(|entry| whole(entry.path()));
    own.into_iter().chain(tools).chain(objects).chain(shared).chain(headers).collect()
}
