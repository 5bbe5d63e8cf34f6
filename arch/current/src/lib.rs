//! Names the port of the architecture being built, so that `core` and `linux` need no type
//! parameter and can have plain statics. They use it only through the `hal` traits.
#![no_std]

#[cfg(target_arch = "aarch64")]
pub use pagoda_aarch64::Aarch64 as Native;
#[cfg(target_arch = "arm")]
pub use pagoda_armv7::Armv7 as Native;
#[cfg(target_arch = "x86_64")]
pub use pagoda_x86_64::X86_64 as Native;
