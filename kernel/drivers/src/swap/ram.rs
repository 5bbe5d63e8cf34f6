//! Swap to RAM that is kept from the frame allocator, for machines with no other device.
//!
//! A transfer is a copy, and never fails. It takes at least `swap_delay_us`, which stands in for a
//! network or a disk, and other threads run meanwhile.
#![allow(unsafe_code)]

use pagoda_abi::settings::Setting;
use pagoda_base::Settings;
use pagoda_core::machine::{LEAST_MEMORY_MIB, PAGES_PER_MIB, Ranges};
use pagoda_core::time::{self, MICROSECOND};
use pagoda_core::{Frame, Kernel, Native, sched, settings};
use pagoda_hal::{Mmu, PAGE_SIZE, SwapSlot};
use pagoda_vm::{IoError, SwapDevice};

/// The RAM that has been set aside. Its frames, range by range, are the slots.
pub struct RamSwap(Ranges);

impl RamSwap {
    /// Takes the RAM that `swap_ram_mib` asks for off the top of `free`, before the frame allocator
    /// gets the rest. Returns `None` if the setting is 0. The error is a message for the user.
    ///
    /// # Safety
    /// `free` is RAM that nothing uses.
    pub unsafe fn set_aside(
        free: &mut Ranges,
        settings: &Settings,
    ) -> Result<Option<Self>, &'static str> {
        let mut pages = settings.get(Setting::SwapRamMib) as usize * PAGES_PER_MIB;
        if pages == 0 {
            return Ok(None);
        }
        let total: usize = free.iter().map(|range| range.end - range.start).sum();
        if total.saturating_sub(pages) < LEAST_MEMORY_MIB * PAGES_PER_MIB {
            return Err("swap_ram_mib leaves too little memory");
        }
        let mut taken = Ranges::new();
        for range in free.iter_mut().rev() {
            let part = pages.min(range.end - range.start);
            taken.extend([range.end - part..range.end]);
            (range.end, pages) = (range.end - part, pages - part);
        }
        free.retain(|range| !range.is_empty());
        Ok(Some(Self(taken)))
    }

    /// Returns the address of a slot in the direct map.
    fn page(&self, mut slot: usize) -> *mut [u8; PAGE_SIZE] {
        for range in &self.0 {
            match slot.checked_sub(range.end - range.start) {
                Some(rest) => slot = rest,
                None => return Native::direct_map((range.start + slot).address()).cast(),
            }
        }
        unreachable!("a slot past the end of the device")
    }

    /// Calls `copy` on each frame and its slot, and then yields until the delay has passed.
    fn transfer(
        &self,
        first: SwapSlot,
        frames: &[Frame],
        copy: impl Fn(*mut [u8; PAGE_SIZE], &Frame),
    ) -> Result<(), IoError> {
        let done = time::now() + u64::from(settings().get(Setting::SwapDelayMicros)) * MICROSECOND;
        for (slot, frame) in (first.0 as usize..).zip(frames) {
            copy(self.page(slot), frame);
        }
        while time::now() < done {
            sched::yield_now();
            sched::preempt();
        }
        Ok(())
    }
}

impl SwapDevice<Kernel> for RamSwap {
    fn slots(&self) -> usize {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    fn read(&self, first: SwapSlot, frames: &[Frame]) -> Result<(), IoError> {
        // SAFETY: the page was set aside, so nothing maps it, and a slot in use is never written.
        self.transfer(first, frames, |slot, frame| frame.write(0, unsafe { &*slot }))
    }

    fn write(&self, first: SwapSlot, frames: &[Frame]) -> Result<(), IoError> {
        // SAFETY: the page was set aside, and only the caller has claimed its slot.
        self.transfer(first, frames, |slot, frame| frame.read(0, unsafe { &mut *slot }))
    }
}
