//! The vDSO: a shared library of one page, which the kernel maps into every process so that
//! programs can read the clocks without a system call.
//!
//! A function here returns exactly what its system call would at that moment, since both apply the
//! same arithmetic to the same counter. For a clock that is not made from the counter, and on a
//! machine whose CPUs' counters differ, it makes the call. Nothing sets or adjusts the time, so the
//! [`Parameters`] never change after boot. They need no lock, and no page of their own.
//!
//! The crate is compiled twice. `build.rs` makes the library from it, with `cfg(library)`. The
//! kernel then links it as usual, and uses only [`LIBRARY`] and [`Parameters`].
#![no_std]
#![cfg_attr(library, no_main)]
#![warn(missing_docs)]

pub mod functions;
#[cfg_attr(target_arch = "aarch64", path = "port/aarch64.rs")]
#[cfg_attr(target_arch = "arm", path = "port/armv7.rs")]
#[cfg_attr(target_arch = "x86_64", path = "port/x86_64.rs")]
mod port;

/// The library's ELF file, whose offsets are its addresses.
#[cfg(not(library))]
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/vdso.so"));

/// Where the kernel writes the [`Parameters`] into its copy of the library. See `library.ld`.
pub const PARAMETERS_OFFSET: usize = 0x100;

/// What the kernel tells the library. With all zeros, every function makes its system call.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Parameters {
    /// What the counter read at boot.
    pub boot_ticks: u64,
    /// A tick's nanoseconds, with 32 bits after the point. 0 if programs cannot use the counter.
    pub nanos_per_tick: u64,
    /// What the monotonic clocks read at boot, in nanoseconds.
    pub monotonic_at_boot: u64,
    /// What the real-time clocks read at boot, in nanoseconds.
    pub realtime_at_boot: u64,
    /// 1 if a program can read the number of its CPU from a register, and otherwise 0.
    pub shows_cpu: u64,
}

impl Parameters {
    /// The fields in the order of memory.
    pub fn to_words(self) -> [u64; size_of::<Self>() / size_of::<u64>()] {
        [
            self.boot_ticks,
            self.nanos_per_tick,
            self.monotonic_at_boot,
            self.realtime_at_boot,
            self.shows_cpu,
        ]
    }
}

#[cfg(library)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
