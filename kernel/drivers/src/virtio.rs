//! A virtio block device's request queue.
//!
//! The device moves a batch of frames in one request, straight to or from the frames. A request
//! holds a reference to each of them until the device has answered, even if its submitter has given
//! up, so the device never touches a frame that has been freed. Nothing here waits or locks.
//!
//! ```text
//!         submit              reap_completed          finish
//!   Free --------> InFlight ----------------> Done ----------> Free
//!                     | abandon             reap_completed
//!                     +---------> Abandoned ----------------> Free
//! ```
//!
//! `virtio-drivers` has a block driver too, but it takes only one contiguous buffer a request.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::mem::{self, ManuallyDrop};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicUsize, fence};
use core::{iter, slice};

use pagoda_core::{Frame, Kernel, Native};
use pagoda_hal::{Disk, Mmu, PAGE_SIZE, PciFunction, PhysAddr};
use pagoda_vm::{Block, IoError, MAX_TRANSFER};
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::pci::PciTransport;
use virtio_drivers::transport::pci::bus::{ConfigurationAccess, DeviceFunction, PciRoot};
use virtio_drivers::transport::{SomeTransport, Transport};
use virtio_drivers::{BufferDirection, Hal};

/// The size of the ring. A request takes a descriptor for each frame, one for its header and one
/// for its status.
const DESCRIPTORS: usize = 128;
/// How many requests can be under way at once.
const REQUESTS: usize = 16;
/// The number of the device's only queue.
const QUEUE: u16 = 0;
const SECTORS_PER_PAGE: u64 = PAGE_SIZE as u64 / 512;
const STATUS_OK: u8 = 0;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    struct Features: u64 {
        /// The driver never flushes. But unless it accepts this feature, the device makes each
        /// write durable, which swap does not need.
        const FLUSH = 1 << 9;
        const VERSION_1 = 1 << 32;
    }
}

/// Which way a request moves data. The numbers are those of virtio's request types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the disk to the frames.
    Read = 0,
    /// From the frames to the disk.
    Write = 1,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Free,
    InFlight,
    /// The device still has the request, but nobody waits for it any more.
    Abandoned,
    /// The device has answered, and the submitter has not looked yet.
    Done,
}

struct Request {
    state: State,
    direction: Direction,
    /// The ring's name for the request while the device has it.
    token: u16,
    /// What the device reads first: the request's type, and its first sector.
    header: [u8; 16],
    /// Where the device writes whether the request succeeded.
    status: [u8; 1],
    /// The frames to transfer, which are held for as long as the device may touch them.
    frames: heapless::Vec<Frame, MAX_TRANSFER>,
}

type Buffers<T> = heapless::Vec<T, { MAX_TRANSFER + 1 }>;

impl Request {
    /// Returns the buffers that the device reads, and those that it writes.
    fn buffers(&mut self) -> (Buffers<&[u8]>, Buffers<&mut [u8]>) {
        let mut inputs = Buffers::from_iter([&self.header[..]]);
        let mut outputs = Buffers::new();
        for frame in &self.frames {
            let page = Native::direct_map(frame.pfn().address());
            // SAFETY: the handle keeps the frame alive, and the queue takes only its address.
            unsafe {
                match self.direction {
                    Direction::Read => outputs.extend([slice::from_raw_parts_mut(page, PAGE_SIZE)]),
                    Direction::Write => inputs.extend([slice::from_raw_parts(page, PAGE_SIZE)]),
                }
            }
        }
        outputs.extend([&mut self.status[..]]);
        (inputs, outputs)
    }
}

/// Names a request, which its submitter must [`Queue::finish`] or [`Queue::abandon`].
#[derive(Clone, Copy)]
pub struct RequestId(usize);

/// One block device, and the requests that are under way on it.
pub struct Queue {
    /// The transport is never dropped. That would reset the device, and QEMU's reset waits for
    /// requests to end, even those to a frozen server.
    transport: ManuallyDrop<SomeTransport<'static>>,
    ring: VirtQueue<DirectMap, DESCRIPTORS>,
    /// The device reads their headers and writes their status, so they are on the heap, where it
    /// can reach them, and are never moved.
    requests: Vec<Request>,
}

impl Queue {
    /// Initialises the device. Returns `None` if that fails, or if memory is short.
    ///
    /// # Safety
    /// `disk` is the port's, and is opened once.
    pub unsafe fn open(disk: Disk) -> Option<Self> {
        let any = Frame::zeroed().ok()?.pfn().address();
        DIRECT_MAP_OFFSET.store((Native::direct_map(any) as usize).wrapping_sub(any.0), Relaxed);
        let mut transport = ManuallyDrop::new(match disk {
            Disk::Mmio { registers, len } => {
                // SAFETY: the caller's promise.
                let mmio = unsafe { MmioTransport::new(NonNull::new(registers as *mut _)?, len) };
                SomeTransport::Mmio(mmio.ok()?)
            }
            Disk::Pci(function) => {
                let mut root = PciRoot::new(OneFunction(function));
                let only = DeviceFunction { bus: 0, device: 0, function: 0 };
                SomeTransport::Pci(PciTransport::new::<DirectMap, _>(&mut root, only).ok()?)
            }
        });
        transport.begin_init(Features::all());
        let ring = VirtQueue::new(&mut *transport, QUEUE, false, false).ok()?;
        transport.finish_init();
        let free = || Request {
            state: State::Free,
            direction: Direction::Read,
            token: 0,
            header: [0; _],
            status: [0],
            frames: heapless::Vec::new(),
        };
        Some(Self { transport, ring, requests: iter::repeat_with(free).take(REQUESTS).collect() })
    }

    /// Returns the size of the disk, in pages.
    pub fn pages(&self) -> u64 {
        let word = |offset| self.transport.read_config_space::<u32>(offset).map_or(0, u64::from);
        (word(4) << 32 | word(0)) / SECTORS_PER_PAGE
    }

    /// Starts a transfer between `frames` and the disk's pages from `page` on. Returns `None` if
    /// the queue has no room for it now.
    pub fn submit(
        &mut self,
        direction: Direction,
        page: u64,
        frames: &[Frame],
    ) -> Option<RequestId> {
        if self.ring.available_desc() < frames.len() + 2 {
            return None;
        }
        let index = self.requests.iter().position(|request| request.state == State::Free)?;
        let request = &mut self.requests[index];
        (request.state, request.direction) = (State::InFlight, direction);
        request.status = [!STATUS_OK];
        request.header[0] = direction as u8;
        request.header[8..].copy_from_slice(&(page * SECTORS_PER_PAGE).to_le_bytes());
        request.frames.extend(frames.iter().cloned());
        request.token = {
            let (inputs, mut outputs) = request.buffers();
            // SAFETY: the request stays as it is until `reap_completed` has popped it.
            unsafe { self.ring.add(&inputs, &mut outputs) }.expect("there is room")
        };
        // A device that goes idle asks to be notified, and then reads the ring once more. The
        // driver has written the ring, and now reads that flag. With the fence, one sees the
        // other's write.
        fence(SeqCst);
        if self.ring.should_notify() {
            self.transport.notify(QUEUE);
        }
        Some(RequestId(index))
    }

    /// Lowers the interrupt line. Call [`Queue::reap_completed`] afterwards, so that no request
    /// that ends in between is missed.
    pub fn acknowledge(&mut self) {
        self.transport.ack_interrupt();
    }

    /// Takes back the requests that the device has answered, and lets go of their frames. Returns
    /// whether there were any.
    pub fn reap_completed(&mut self) -> bool {
        let mut any = false;
        while let Some(token) = self.ring.peek_used() {
            let is_it = |request: &&mut Request| {
                request.token == token
                    && matches!(request.state, State::InFlight | State::Abandoned)
            };
            let Some(request) = self.requests.iter_mut().find(is_it) else { break };
            {
                let (inputs, outputs) = request.buffers();
                // `pop_used` borrows `outputs` for its whole lifetime, so no destructor may run.
                let mut outputs = ManuallyDrop::new(outputs);
                // SAFETY: these are the buffers that were added under this token.
                unsafe { self.ring.pop_used(token, &inputs, &mut outputs) }.expect("it is next");
            }
            request.frames.clear();
            request.state =
                if request.state == State::Abandoned { State::Free } else { State::Done };
            any = true;
        }
        any
    }

    /// Returns the request's result, after which `id` is no longer valid. Returns `None` if the
    /// request is still in flight.
    pub fn finish(&mut self, id: RequestId) -> Option<Result<(), IoError>> {
        let request = &mut self.requests[id.0];
        (request.state == State::Done).then(|| {
            request.state = State::Free;
            if request.status == [STATUS_OK] { Ok(()) } else { Err(IoError) }
        })
    }

    /// Gives up on a request. It keeps its frames and its place until the device answers.
    pub fn abandon(&mut self, id: RequestId) {
        if self.finish(id).is_none() {
            self.requests[id.0].state = State::Abandoned;
        }
    }

    /// Returns true if the device has yet to answer a request that was abandoned.
    pub fn has_abandoned(&self) -> bool {
        self.requests.iter().any(|request| request.state == State::Abandoned)
    }

    /// Lets go of every request's frames, although the device may still touch them.
    ///
    /// # Safety
    /// The queue is not used again, and no frame is allocated again.
    pub unsafe fn release_frames(&mut self) {
        self.requests.iter_mut().for_each(|request| request.frames.clear());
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
