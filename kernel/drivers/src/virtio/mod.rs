//! What the virtio drivers share: opening a device, the memory that it can reach, and waiting for it.
#![allow(unsafe_code)]

pub mod block;
pub mod ring;

use core::mem::{self, ManuallyDrop};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicUsize, fence};

use pagoda_abi::settings::Setting;
use pagoda_core::time::{self, MILLISECOND};
use pagoda_core::{Frame, Kernel, Native, WaitQueue, settings};
use pagoda_hal::{Mmu, PciFunction, PhysAddr, VirtioDevice};
use pagoda_vm::Block;
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::pci::PciTransport;
use virtio_drivers::transport::pci::bus::{ConfigurationAccess, DeviceFunction, PciRoot};
use virtio_drivers::transport::{SomeTransport, Transport};
use virtio_drivers::{BufferDirection, Hal};

/// How often a waiting thread polls its device itself. The CPU that gets the interrupt may be busy in
/// the kernel, where interrupts are masked.
const POLL_INTERVAL: u64 = 10 * MILLISECOND;

/// A device's registers. They are never dropped. That would reset the device, and QEMU's reset waits
/// for requests to end, even those to a frozen server.
pub type Device = ManuallyDrop<SomeTransport<'static>>;

/// Returns the registers of a device that has yet to be initialised. Returns `None` if they are not a
/// virtio device's, or if memory is short.
///
/// # Safety
/// `device` is the port's, and is opened once.
pub unsafe fn open(device: VirtioDevice) -> Option<Device> {
    let any = Frame::zeroed().ok()?.pfn().address();
    DIRECT_MAP_OFFSET.store((Native::direct_map(any) as usize).wrapping_sub(any.0), Relaxed);
    Some(ManuallyDrop::new(match device {
        VirtioDevice::Mmio { registers, len } => {
            // SAFETY: the caller's promise.
            let mmio = unsafe { MmioTransport::new(NonNull::new(registers as *mut _)?, len) };
            SomeTransport::Mmio(mmio.ok()?)
        }
        VirtioDevice::Pci(function) => {
            let mut root = PciRoot::new(OneFunction(function));
            let only = DeviceFunction { bus: 0, device: 0, function: 0 };
            SomeTransport::Pci(PciTransport::new::<DirectMap, _>(&mut root, only).ok()?)
        }
    }))
}

/// Lowers the device's interrupt line, and returns true if it was raised. Look at the device's queues
/// afterwards, so that no request that ends in between is missed.
pub fn acknowledge(device: &mut Device) -> bool {
    !device.ack_interrupt().is_empty()
}

/// Tells the device of the requests that have been added to its queue `number`, if it wants to know.
fn notify<const SIZE: usize>(device: &mut Device, number: u16, queue: &VirtQueue<DirectMap, SIZE>) {
    // A device that goes idle asks to be notified, and then reads the ring once more. The driver has
    // written the ring, and now reads that flag. With the fence, one sees the other's write.
    fence(SeqCst);
    if queue.should_notify() {
        device.notify(number);
    }
}

/// Returns when a request that starts now times out.
pub fn deadline() -> u64 {
    time::now() + u64::from(settings().get(Setting::SwapTimeoutMillis)) * MILLISECOND
}

/// Sleeps on `progress` until `ready` gives a value, whatever signals come. Returns `None` at `deadline`.
pub fn wait<T>(
    progress: &WaitQueue,
    deadline: u64,
    mut ready: impl FnMut() -> Option<T>,
) -> Option<T> {
    loop {
        let until = deadline.min(time::now() + POLL_INTERVAL);
        let value = progress.wait_through_interrupts(until, &mut ready);
        if value.is_some() || until == deadline {
            return value;
        }
    }
}

/// The difference between an address in the direct map and the physical address behind it.
static DIRECT_MAP_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// How `virtio-drivers` gets memory that the device can reach. The device sees physical memory,
/// coherently, and frames and the heap are in the direct map, so sharing a buffer is a subtraction.
struct DirectMap;

fn physical(pointer: *mut u8) -> u64 {
    (pointer as usize).wrapping_sub(DIRECT_MAP_OFFSET.load(Relaxed)) as u64
}

// SAFETY: rings are zeroed blocks that are never freed, and the port has mapped the BARs.
unsafe impl Hal for DirectMap {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (u64, NonNull<u8>) {
        let Ok(block) = Block::<Kernel>::allocate(pages.next_power_of_two().ilog2()) else {
            return (0, NonNull::dangling());
        };
        let start = block.as_ptr();
        // SAFETY: the block is ours alone.
        unsafe { start.write_bytes(0, block.len()) };
        mem::forget(block);
        (physical(start), NonNull::new(start).expect("the direct map is not at zero"))
    }

    unsafe fn dma_dealloc(_: u64, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(address: u64, _: usize) -> NonNull<u8> {
        let registers = Native::direct_map(PhysAddr(address as usize));
        NonNull::new(registers).expect("the direct map is not at zero")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> u64 {
        physical(buffer.as_ptr().cast())
    }

    unsafe fn unshare(_: u64, _: NonNull<[u8]>, _: BufferDirection) {}
}

/// Presents the one PCI function that the port found as a whole bus, which is what `virtio-drivers`
/// expects. Every address on that bus reaches this function.
struct OneFunction(&'static dyn PciFunction);

impl ConfigurationAccess for OneFunction {
    fn read_word(&self, _: DeviceFunction, offset: u8) -> u32 {
        self.0.read(offset)
    }

    fn write_word(&mut self, _: DeviceFunction, offset: u8, value: u32) {
        // SAFETY: the transport only sizes BARs, and puts them back.
        unsafe { self.0.write(offset, value) }
    }

    unsafe fn unsafe_clone(&self) -> Self {
        Self(self.0)
    }
}
