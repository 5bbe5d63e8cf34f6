//! Sets up one CPU. Every CPU does the same.

use core::sync::atomic::Ordering::Release;

use x86_64::VirtAddr;
use x86_64::registers::control::{Cr0, Cr0Flags, Cr4, Cr4Flags};
use x86_64::registers::model_specific::{GsBase, KernelGsBase, Msr};
use x86_64::registers::xcontrol::{XCr0, XCr0Flags};

use super::features::FEATURES;
use super::{apic, descriptors, fpu, kernel_tables, mmu, per_cpu, switch};
use crate::FpuState;

/// `IA32_TSC_AUX`, which holds the CPU's number for the vDSO.
const TSC_AUX_MSR: u32 = 0xc000_0103;
const MEMORY_TYPES_MSR: u32 = 0x277;
/// The types after reset, but with write-combining as the second.
const MEMORY_TYPES: u64 = 0x0007_0406_0007_0106;

/// # Safety
/// The calling CPU is on the kernel's root, and is the only one to take this number.
pub unsafe fn init(number: usize) {
    let area = per_cpu::area(number);
    let mut cr4 = Cr4::read()
        | Cr4Flags::OSFXSR
        | Cr4Flags::OSXMMEXCPT_ENABLE
        | Cr4Flags::MACHINE_CHECK_EXCEPTION;
    cr4.set(Cr4Flags::SUPERVISOR_MODE_EXECUTION_PROTECTION, FEATURES.smep);
    cr4.set(Cr4Flags::SUPERVISOR_MODE_ACCESS_PREVENTION, FEATURES.smap);
    cr4.set(Cr4Flags::OSXSAVE, FEATURES.avx);
    // SAFETY: the area is this CPU's, and CPUID reported each optional feature.
    unsafe {
        (*area).number = number;
        (*area).entry.fallback_cr3 = kernel_tables::root().address().0 as u64;
        GsBase::write(VirtAddr::from_ptr(area));
        KernelGsBase::write(VirtAddr::zero());
        descriptors::init_cpu();
        if FEATURES.rdtscp {
            Msr::new(TSC_AUX_MSR).write(number as u64);
        }
        if FEATURES.memory_types {
            Msr::new(MEMORY_TYPES_MSR).write(MEMORY_TYPES);
        }

        Cr0::write(
            Cr0Flags::PROTECTED_MODE_ENABLE
                | Cr0Flags::MONITOR_COPROCESSOR
                | Cr0Flags::EXTENSION_TYPE
                | Cr0Flags::NUMERIC_ERROR
                | Cr0Flags::WRITE_PROTECT
                | Cr0Flags::ALIGNMENT_MASK
                | Cr0Flags::PAGING,
        );
        Cr4::write(cr4);
        if FEATURES.avx {
            XCr0::write(XCr0Flags::from_bits_retain(FpuState::XSAVE_COMPONENTS.into()));
        }
        fpu::restore(&FpuState::default());
    }
    switch::load_fs_base(pagoda_hal::VirtAddr(0));
    mmu::init_cpu();
    apic::init_cpu();
    per_cpu::shared(number).started.store(true, Release);
}
