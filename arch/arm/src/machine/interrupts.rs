//! Turns the GIC's interrupt numbers into hal's [`Interrupt`], and back.

use pagoda_hal::{Interrupt, Ipi};
use pagoda_support::{SetAtBoot, deadline};

use super::virtio::PerDevice;
use super::{clock, console, gic, instructions, smp};
use crate::Line;

/// Firmware may keep software interrupts from 8 up for itself.
const SHOOTDOWN: Line = Line(0);
const RESCHEDULE: Line = Line(1);
static TIMER: SetAtBoot<Line> = SetAtBoot::new(Line(0));
static CONSOLE: SetAtBoot<Option<Line>> = SetAtBoot::new(None);
static VIRTIO: SetAtBoot<PerDevice<Line>> = SetAtBoot::new(PerDevice::new());

/// Lets the first CPU take its timer's interrupt, and those of other CPUs.
///
/// # Safety
/// No other CPU has started.
pub(super) unsafe fn init(timer: Line) {
    // SAFETY: the caller's promise.
    unsafe { TIMER.set(timer) };
    init_cpu();
}

/// Sends the devices' interrupts to the calling CPU.
///
/// # Safety
/// No other CPU has started.
pub(super) unsafe fn route_devices(console: Option<Line>, virtio: PerDevice<Line>) {
    // SAFETY: the caller's promise.
    unsafe {
        CONSOLE.set(console);
        VIRTIO.set(virtio);
    }
    console.into_iter().chain(VIRTIO.iter().copied()).for_each(gic::route_here);
    console::unmute();
}

pub(super) fn init_cpu() {
    clock::set_timer(None);
    gic::init_cpu(&[SHOOTDOWN, RESCHEDULE, *TIMER]);
}

#[inline]
pub fn send(cpu: usize, cause: Ipi) {
    // The receiver must see what it is being told about.
    instructions::dsb_ishst();
    match cause {
        Ipi::Shootdown => gic::send(cpu, SHOOTDOWN),
        Ipi::Reschedule => gic::send(cpu, RESCHEDULE),
    }
}

/// Takes the pending interrupt, if there is one.
pub fn acknowledge() -> Interrupt {
    let interrupt = gic::serve(|line| match line {
        SHOOTDOWN => Interrupt::Ipi(Ipi::Shootdown),
        RESCHEDULE => Interrupt::Ipi(Ipi::Reschedule),
        // The devices hold their lines up until they are quietened.
        _ if line == *TIMER => {
            deadline::check(clock::now);
            clock::set_timer(None);
            Interrupt::Timer
        }
        _ if Some(line) == *CONSOLE => {
            console::mute();
            Interrupt::Console
        }
        _ if VIRTIO.contains(&line) => Interrupt::Virtio,
        _ => Interrupt::Spurious,
    });
    smp::stop_if_told();
    interrupt.unwrap_or(Interrupt::Spurious)
}

/// Interrupts stay masked: a pending one ends the sleep without being taken.
pub fn wait() -> Interrupt {
    instructions::dsb_ish();
    instructions::wfi();
    acknowledge()
}
