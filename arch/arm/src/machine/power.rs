//! PSCI, which starts CPUs and turns the machine off or resets it.

use core::fmt::Display;

use pagoda_hal::{Halt, PhysAddr};
use pagoda_support::options::{self, Ending};
use pagoda_support::{SetAtBoot, refusal};
use smccc::{Call, Hvc, Smc, psci};

use super::{console, smp};
use crate::Conduit;

pub(super) static CONDUIT: SetAtBoot<Option<Conduit>> = SetAtBoot::new(None);

pub(super) fn cpu_on(affinity: u64, entry: PhysAddr, argument: usize) -> Result<(), psci::Error> {
    fn call<C: Call>(affinity: u64, entry: usize, argument: usize) -> Result<(), psci::Error> {
        match usize::BITS {
            32 => psci::cpu_on_32::<C>(affinity as u32, entry as u32, argument as u32),
            _ => psci::cpu_on::<C>(affinity, entry as u64, argument as u64),
        }
    }
    match *CONDUIT {
        Some(Conduit::Hvc) => call::<Hvc>(affinity, entry.0, argument),
        Some(Conduit::Smc) => call::<Smc>(affinity, entry.0, argument),
        None => Err(psci::Error::NotSupported),
    }
}

/// PSCI carries no status: the console has said why. A machine without it stays halted.
pub fn halt(reason: Halt) -> ! {
    console::drain();
    let ending = options::ending(reason);
    _ = CONDUIT.map(|conduit| match (ending, conduit) {
        (Ending::PowerOff, Conduit::Hvc) => psci::system_off::<Hvc>(),
        (Ending::PowerOff, Conduit::Smc) => psci::system_off::<Smc>(),
        (Ending::Reboot, Conduit::Hvc) => psci::system_reset::<Hvc>(),
        (Ending::Reboot, Conduit::Smc) => psci::system_reset::<Smc>(),
        (Ending::Halt, _) => Ok(()),
    });
    smp::park()
}

pub fn cannot_start(reason: impl Display) -> ! {
    refusal::print(console::write, &reason);
    halt(Halt::Panic)
}
