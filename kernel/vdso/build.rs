//! Compiles this crate a second time, as the shared library that programs are given.

use std::env;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rustc-check-cfg=cfg(library)");
    for input in ["src", "library.ld", "linux-2.6.map", "linux-2.6.39.map"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let versions = if arch == "aarch64" { "linux-2.6.39.map" } else { "linux-2.6.map" };
    let linker_arguments = [
        "--script=library.ld",
        &format!("--version-script={versions}"),
        "--soname=linux-vdso.so.1",
        "--shared",
        "--no-pie",
        "--no-undefined",
        // musl looks symbols up only in the older kind of table.
        "--hash-style=both",
        "--eh-frame-hdr",
        "--strip-all",
        "-zmax-page-size=4096",
    ];
    // Cargo's flags may say where the target's `core` is. Of two flags, the later one holds.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    let status = Command::new(env::var("RUSTC")?)
        .args(flags.split('\x1f').filter(|flag| !flag.is_empty()))
        .args(["src/lib.rs", "--edition=2024", "--crate-type=bin", "--cfg=library"])
        .args(["-Copt-level=2", "-Clto", "-Cpanic=abort", "-Crelocation-model=pic"])
        // A table of addresses would have to be relocated.
        .args(["-Cjump-tables=no", "--target", &env::var("TARGET")?])
        // Profilers unwind from here. ARMv7's kind of table would need a routine of libgcc's.
        .args((arch != "arm").then_some("-Cforce-unwind-tables"))
        .args(linker_arguments.map(|argument| format!("-Clink-arg={argument}")))
        .args(["-o", &format!("{}/vdso.so", env::var("OUT_DIR")?)])
        .status()?;
    if status.success() { Ok(()) } else { Err("cannot build the vDSO".into()) }
}
