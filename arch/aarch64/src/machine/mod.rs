//! The hardware: hal's traits, each method handed to the module that owns the device or the path.
#![allow(unsafe_code)]

mod boot;
mod cpu;
mod events;
mod failure;
mod kernel_tables;
mod limine;
mod mmu;
mod switch;
mod trap;
mod user_copy;

use pagoda_arm::machine::{clock, console, counters, instructions, interrupts, power, smp};
use pagoda_hal::{Events, Halt, Interrupt, MmuOptions, Port, Stopped, UserCounter, VirtAddr};

use crate::UserContext;

pub struct Aarch64;

impl Aarch64 {
    /// Code that any program may run and read, which makes the `rt_sigreturn` call.
    pub const SIGNAL_RETURN: VirtAddr = VirtAddr(kernel_tables::SIGNAL_RETURN_PAGE + 4);

    /// Linux's `AT_HWCAP`.
    pub fn hardware_capabilities() -> usize {
        cpu::hardware_capabilities()
    }
}

// SAFETY: the kernel's pages are closed to EL0, and `trap` returns to no other level.
unsafe impl Port for Aarch64 {
    type UserContext = UserContext;

    fn configure_mmu(options: MmuOptions) -> Result<(), &'static str> {
        if options.kpti {
            return Err("kpti=on is for x86-64 only");
        }
        // SAFETY: hal allows this call only before another CPU starts.
        unsafe { mmu::configure(options.tags) };
        Ok(())
    }

    fn start_cpus(entry: fn() -> !) {
        // SAFETY: the kernel starts its CPUs once.
        unsafe { smp::start_cpus(entry) }
    }

    #[inline]
    fn now() -> u64 {
        clock::now()
    }

    fn user_counter() -> Option<UserCounter> {
        Some(clock::user_counter())
    }

    #[inline]
    fn set_timer(deadline: Option<u64>) {
        clock::set_timer(deadline);
    }

    fn wait_for_interrupt() -> Interrupt {
        interrupts::wait()
    }

    fn console_write(bytes: &[u8], meanwhile: &mut dyn FnMut()) {
        console::write_while(bytes, meanwhile);
    }

    fn console_read() -> Option<u8> {
        console::read()
    }

    #[inline(always)]
    fn frame_pointer() -> usize {
        instructions::frame_pointer()
    }

    fn peek(address: usize) -> Option<usize> {
        failure::peek(address)
    }

    fn stop_other_cpus() {
        smp::stop_other_cpus();
    }

    fn stopped_at(cpu: usize) -> Option<Stopped> {
        smp::stopped_at(cpu)
    }

    fn halt(reason: Halt) -> ! {
        power::halt(reason)
    }

    fn counters(visit: &mut dyn FnMut(&'static str, u64)) {
        counters::visit_totals(visit);
    }

    fn events() -> Option<Events> {
        events::read()
    }
}
