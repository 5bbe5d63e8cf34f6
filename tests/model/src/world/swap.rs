//! A swap device that can fail, and during whose transfers the other CPUs carry on.

use std::marker::PhantomData;
use std::sync::Mutex;

use pagoda_abi::settings::Setting;
use pagoda_base::Platform;
use pagoda_hal::SwapSlot;
use pagoda_vm::{Error, Evictor, Frame, IoError, Machine, SwapDevice};

use super::{Driver, addresses};
use crate::machine::Model;
use crate::ports::Processor;
use crate::reference::Pages;

/// For each `swap_ram_mib`. Few, so that the device fills up.
const SLOTS: usize = 24;
/// What a slot holds after a write that failed.
const TORN: u64 = 0xbad;

/// Keeps the first word of each page, which is all that the reference knows.
struct Device<P>(Mutex<Vec<u64>>, PhantomData<fn() -> P>);

impl<P: Processor> Device<P> {
    fn transfer(
        &self,
        first: SwapSlot,
        frames: &[Frame<Model<P>>],
        copy: impl Fn(&mut u64, &Frame<Model<P>>, bool),
    ) -> Result<(), IoError> {
        let board = Model::<P>::board();
        let failed = board.chance(board.failures.get());
        for (slot, frame) in (first.0 as usize..).zip(frames) {
            board.offer_turn(u8::MAX);
            copy(&mut self.0.lock().unwrap()[slot], frame, failed);
            board.offer_turn(u8::MAX);
        }
        if failed { Err(IoError) } else { Ok(()) }
    }
}

impl<P: Processor> SwapDevice<Model<P>> for Device<P> {
    fn slots(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    fn read(&self, first: SwapSlot, frames: &[Frame<Model<P>>]) -> Result<(), IoError> {
        self.transfer(first, frames, |slot, frame, failed| {
            frame.write(0, &if failed { TORN } else { *slot }.to_le_bytes())
        })
    }

    fn write(&self, first: SwapSlot, frames: &[Frame<Model<P>>]) -> Result<(), IoError> {
        self.transfer(first, frames, |slot, frame, failed| {
            let mut word = [0; 8];
            frame.read(0, &mut word);
            *slot = if failed { TORN } else { u64::from_le_bytes(word) };
        })
    }
}

/// Attaches a device if the settings ask for one. A machine that `has_source` for a file gets one with
/// no slots otherwise, as the kernel does.
pub(crate) fn attach_swap<P: Processor>(has_source: bool) -> Option<Evictor<Model<P>>> {
    let vm = Model::<P>::vm();
    let slots = SLOTS * Model::<P>::settings().get(Setting::SwapRamMib) as usize;
    let device = || Box::new(Device::<P>(Mutex::new(vec![0; slots]), PhantomData));
    (slots > 0 || has_source).then(|| vm.attach_swap(device()).expect("too little RAM"))
}

impl<P: Processor> Driver<P> {
    pub(super) fn evict(&mut self, urgent: bool) {
        if let Some(mut evictor) = self.evictor.take() {
            self.call(|| evictor.evict_mapped(urgent));
            self.evictor = Some(evictor);
        }
    }

    pub(super) fn evict_files(&mut self) {
        if let Some(mut evictor) = self.evictor.take() {
            self.files_are_open = true;
            self.call(|| evictor.evict_from_objects());
            (self.evictor, self.files_are_open) = (Some(evictor), false);
        }
    }

    pub(super) fn page_out(&mut self, range: Pages) {
        let ((_, space), mut rest) = (self.current(), addresses(&range));
        if let Some(mut evictor) = self.evictor.take() {
            while !rest.is_empty() {
                rest.start = self.call(|| evictor.page_out(&space, rest));
            }
            self.evictor = Some(evictor);
        }
    }

    /// [`Driver::expect`] for a call on a file, which may have to read a page from swap.
    pub(super) fn expect_of_file<T>(&self, result: Result<T, Error>) -> Option<T> {
        let device_failed = self.swap_is_failing() && matches!(result, Err(Error::Io));
        self.expect(device_failed.then_some(Error::Io), result)
    }

    pub(super) fn age(&mut self, range: Pages) {
        let (id, space) = self.current();
        let hole = (!self.checker().process(id).covers(&range)).then_some(Error::Unmapped);
        self.expect(hole, self.call(|| space.age(addresses(&range))));
    }

    /// Whether a read from the device may have failed.
    pub(super) fn swap_is_failing(&self) -> bool {
        self.evictor.is_some() && Model::<P>::board().failures.get() > 0
    }
}
