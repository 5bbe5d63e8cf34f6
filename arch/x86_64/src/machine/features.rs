//! What CPUID says. Every CPU is taken to be like the first.

use pagoda_hal::Platform;
use pagoda_support::SetAtBoot;
use raw_cpuid::{CpuId, FeatureInfo, Hypervisor, TopologyType};
use x86_64::registers::model_specific::Msr;

use super::apic;
use super::power::cannot_start;
use crate::apic_mode::{ApicMode, Found};
use crate::tlb::{self, TlbFeatures};

pub struct Features {
    pub smep: bool,
    pub smap: bool,
    /// And XSAVE to hold its registers.
    pub avx: bool,
    pub xsaveopt: bool,
    /// The local APICs are to be in x2APIC mode. See [`apic_mode`].
    pub x2apic: bool,
    pub tsc_adjust: bool,
    /// And `IA32_TSC_AUX`, which that instruction reads.
    pub rdtscp: bool,
    pub gigabyte_pages: bool,
    /// The page attribute table.
    pub memory_types: bool,
}

pub static FEATURES: SetAtBoot<Features> = SetAtBoot::new(Features {
    smep: false,
    smap: false,
    avx: false,
    xsaveopt: false,
    x2apic: false,
    tsc_adjust: false,
    rdtscp: false,
    gigabyte_pages: false,
    memory_types: false,
});

fn basic() -> FeatureInfo {
    CpuId::new().get_feature_info().expect("a 64-bit CPU has CPUID leaf 1")
}

/// Refuses a CPU that lacks what the port needs. It is in 64-bit mode already.
pub fn detect() -> Features {
    let (cpuid, basic) = (CpuId::new(), basic());
    let extended = cpuid.get_extended_processor_and_feature_identifiers();
    let required = [
        (extended.as_ref().is_some_and(|leaf| leaf.has_execute_disable()), "the no-execute bit"),
        (basic.has_apic(), "a local APIC"),
        (basic.has_tsc(), "a time-stamp counter"),
        (basic.has_pge(), "global pages"),
        (basic.has_fxsave_fxstor(), "FXSAVE"),
        (basic.has_sse2(), "SSE2"),
    ];
    if let Some((_, name)) = required.iter().find(|(present, _)| !present) {
        cannot_start(format_args!("the CPU lacks {name}"));
    }
    let structured = cpuid.get_extended_feature_info();
    let avx = basic.has_xsave() && basic.has_avx();
    Features {
        smep: structured.as_ref().is_some_and(|leaf| leaf.has_smep()),
        smap: structured.as_ref().is_some_and(|leaf| leaf.has_smap()),
        avx,
        xsaveopt: avx && cpuid.get_extended_state_info().is_some_and(|leaf| leaf.has_xsaveopt()),
        x2apic: apic_mode() != ApicMode::Xapic,
        tsc_adjust: structured.as_ref().is_some_and(|leaf| leaf.has_tsc_adjust_msr()),
        rdtscp: extended.as_ref().is_some_and(|leaf| leaf.has_rdtscp()),
        gigabyte_pages: extended.is_some_and(|leaf| leaf.has_1gib_pages()),
        memory_types: basic.has_pat(),
    }
}

/// The hypervisor or emulator that CPUID names, if any.
pub fn hypervisor() -> Option<Hypervisor> {
    CpuId::new().get_hypervisor_info().map(|it| it.identify())
}

/// The mode that the local APICs must be in.
pub fn apic_mode() -> ApicMode {
    use Hypervisor::{ACRN, HyperV, KVM, QEMU, Xen};
    let needs_no_remapping = matches!(hypervisor(), Some(ACRN | HyperV | KVM | QEMU | Xen));
    let x2apic_id = apic::id_if_in_x2apic_mode();
    let found = Found {
        hypervisor_supports_x2apic: needs_no_remapping && basic().has_x2apic(),
        x2apic_id,
        is_locked: x2apic_id.is_some() && xapic_is_locked_out(),
    };
    found.choose()
}

fn xapic_is_locked_out() -> bool {
    const ARCH_CAPABILITIES: u32 = 0x10a;
    const XAPIC_DISABLE_STATUS: u32 = 0xbd;
    let has_capabilities =
        raw_cpuid::cpuid!(0).eax >= 7 && raw_cpuid::cpuid!(7, 0).edx & 1 << 29 != 0;
    // SAFETY: CPUID says whether the first register exists, and that one whether the second does.
    unsafe {
        has_capabilities
            && Msr::new(ARCH_CAPABILITIES).read() & 1 << 21 != 0
            && Msr::new(XAPIC_DISABLE_STATUS).read() & 1 != 0
    }
}

pub fn tlb() -> TlbFeatures {
    let (cpuid, basic) = (CpuId::new(), basic());
    TlbFeatures {
        pcid: basic.has_pcid(),
        invpcid: cpuid.get_extended_feature_info().is_some_and(|leaf| leaf.has_invpcid()),
        invlpg_misses_globals: is_intel()
            && basic.family_id() == 6
            && tlb::invlpg_misses_globals(basic.model_id(), intel_microcode_revision),
    }
}

/// How many of an APIC ID's low bits tell apart the threads of a core, and those of a package.
pub fn topology_bits() -> (u32, u32) {
    let cpuid = CpuId::new();
    let bits = |count: u8| u32::from(count).next_power_of_two().ilog2();
    let threads = cpuid.get_processor_topology_info().map_or(1, |leaf| leaf.threads_per_core());
    let (mut core, mut package) = (bits(threads), bits(basic().max_logical_processor_ids()));
    for level in cpuid.get_extended_topology_info().into_iter().flatten() {
        match level.level_type() {
            TopologyType::SMT => core = level.shift_right_for_next_apic_id(),
            _ => package = level.shift_right_for_next_apic_id(),
        }
    }
    (core, package)
}

/// Bochs does not own up in CPUID, so only its firmware gives it away.
pub fn platform(has_emulators_firmware: bool) -> Platform {
    match hypervisor() {
        Some(Hypervisor::QEMU) => Platform::Emulator,
        Some(_) => Platform::Hypervisor,
        None if has_emulators_firmware => Platform::Emulator,
        None => Platform::Hardware,
    }
}

pub fn is_intel() -> bool {
    CpuId::new().get_vendor_info().is_some_and(|vendor| vendor.as_str() == "GenuineIntel")
}

fn intel_microcode_revision() -> u32 {
    let mut signature = Msr::new(0x8b);
    // SAFETY: the models that are asked all have this register, which CPUID fills in once cleared.
    unsafe {
        signature.write(0);
        raw_cpuid::cpuid!(1);
        (signature.read() >> 32) as u32
    }
}

/// The CPU's random numbers where it has them, mixed with the time-stamp counter.
pub fn seed() -> [u8; 32] {
    let generator = x86_64::instructions::random::RdRand::new();
    let mut seed = [0; 32];
    for word in seed.chunks_exact_mut(8) {
        let random = generator.and_then(|generator| (0..10).find_map(|_| generator.get_u64()));
        word.copy_from_slice(&(random.unwrap_or(0) ^ super::clock::cycles()).to_le_bytes());
    }
    seed
}
