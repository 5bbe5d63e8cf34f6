//! What `/proc/cpuinfo` says of an x86-64 CPU, all of which comes from CPUID.

use core::arch::x86_64::{__cpuid_count, CpuidResult};
use core::fmt;

use zerocopy::IntoBytes;

const EXTENDED: u32 = 0x8000_0000;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;
/// The bit of leaf 1's ECX which says that the kernel saves the AVX registers.
const OSXSAVE: u32 = 1 << 27;

/// The flags that are shown: a leaf, a register, and the names of its bits.
type Flags = (u32, usize, &'static [(u32, &'static str)]);

/// The instruction sets that programs ask about, and that need nothing of the kernel.
const FLAGS: [Flags; 4] = [
    (1, EDX, &[(0, "fpu"), (4, "tsc"), (15, "cmov"), (23, "mmx"), (25, "sse"), (26, "sse2")]),
    (EXTENDED + 1, EDX, &[(11, "syscall"), (20, "nx"), (27, "rdtscp"), (29, "lm")]),
    (1, ECX, &[(0, "pni"), (9, "ssse3"), (19, "sse4_1"), (20, "sse4_2"), (23, "popcnt")]),
    (7, EBX, &[(3, "bmi1"), (8, "bmi2"), (9, "erms")]),
];
/// Those that programs can use only with [`OSXSAVE`].
const AVX_FLAGS: [Flags; 2] = [(1, ECX, &[(12, "fma"), (28, "avx")]), (7, EBX, &[(5, "avx2")])];

/// The four registers of a leaf, which are zero if the CPU lacks it.
fn leaf(number: u32) -> [u32; 4] {
    let CpuidResult { eax, ebx, ecx, edx } = __cpuid_count(number, 0);
    if number <= __cpuid_count(number & EXTENDED, 0).eax { [eax, ebx, ecx, edx] } else { [0; 4] }
}

/// The text that some registers hold, without its padding.
fn text_of(words: &[u32]) -> impl fmt::Display {
    let bytes = words.as_bytes().split(|&byte| byte == 0).next().unwrap_or_default();
    bytes.trim_ascii().escape_ascii()
}

/// Writes the lines that follow `processor`.
pub fn describe_cpu(out: &mut dyn fmt::Write) -> fmt::Result {
    let (vendor, name) = (leaf(0), [2, 3, 4].map(|number| leaf(EXTENDED + number)));
    writeln!(out, "vendor_id\t: {}", text_of(&[vendor[EBX], vendor[EDX], vendor[ECX]]))?;
    write!(out, "model name\t: {}\nflags\t\t:", text_of(name.as_flattened()))?;
    let has_avx = leaf(1)[ECX] & OSXSAVE != 0;
    for &(number, register, names) in FLAGS.iter().chain(AVX_FLAGS.iter().filter(|_| has_avx)) {
        let bits = leaf(number)[register];
        let mut present = names.iter().filter(|(bit, _)| bits >> bit & 1 != 0);
        present.try_for_each(|(_, name)| write!(out, " {name}"))?;
    }
    writeln!(out)
}
