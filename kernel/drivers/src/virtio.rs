//! A virtio block device's request queue. The device moves a batch of frames in one request,
//! straight to or from the frames. Nothing here waits.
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

/// A request takes one for each frame, and two more.
const DESCRIPTORS: usize = 128;
const REQUESTS: usize = 16;
const QUEUE: u16 = 0;
const SECTORS_PER_PAGE: u64 = PAGE_SIZE as u64 / 512;
const STATUS_OK: u8 = 0;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    struct Features: u64 {
        /// Never used, but without it the device makes each write durable, which swap does not need.
        const FLUSH = 1 << 9;
        const VERSION_1 = 1 << 32;
    }
}

/// Numbered as in a request's header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read = 0,
    Write = 1,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Free,
    InFlight,
    /// In flight, but nobody waits for it any more.
    Abandoned,
    Done,
}

struct Request {
    state: State,
    direction: Direction,
    token: u16,
    header: [u8; 16],
    status: [u8; 1],
    /// Held for as long as the device may touch them.
    frames: heapless::Vec<Frame, MAX_TRANSFER>,
}

type Buffers<T> = heapless::Vec<T, { MAX_TRANSFER + 1 }>;

impl Request {
    /// What the device reads, and what it writes.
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

/// A request that its submitter must [`Queue::finish`] or [`Queue::abandon`].
#[derive(Clone, Copy)]
pub struct Ticket(usize);

pub struct Queue {
    /// Dropping it would reset the device, and QEMU's reset waits for even a frozen server.
    transport: ManuallyDrop<SomeTransport<'static>>,
    ring: VirtQueue<DirectMap, DESCRIPTORS>,
    /// On the heap, where the device can reach them, and never moved.
    requests: Vec<Request>,
}

impl Queue {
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

    pub fn pages(&self) -> u64 {
        let word = |offset| self.transport.read_config_space::<u32>(offset).map_or(0, u64::from);
        (word(4) << 32 | word(0)) / SECTORS_PER_PAGE
    }

    /// `None` if there is no room now.
    pub fn submit(&mut self, direction: Direction, page: u64, frames: &[Frame]) -> Option<Ticket> {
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
            // SAFETY: the request stays as it is until `collect` has popped it.
            unsafe { self.ring.add(&inputs, &mut outputs) }.expect("there is room")
        };
        // The device sets its flag and then reads the ring; this is the other half.
        fence(SeqCst);
        if self.ring.should_notify() {
            self.transport.notify(QUEUE);
        }
        Some(Ticket(index))
    }

    /// Lowers the interrupt line. Follow it with [`Queue::collect`].
    pub fn acknowledge(&mut self) {
        self.transport.ack_interrupt();
    }

    /// Takes back what the device has done with, and says whether there was any.
    pub fn collect(&mut self) -> bool {
        let mut any = false;
        while let Some(token) = self.ring.peek_used() {
            let is_it = |request: &&mut Request| {
                request.token == token
                    && matches!(request.state, State::InFlight | State::Abandoned)
            };
            let Some(request) = self.requests.iter_mut().find(is_it) else { break };
            {
                let (inputs, outputs) = request.buffers();
                // `pop_used` borrows it for all its life, which rules out a destructor.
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

    /// `None` while it is in flight.
    pub fn finish(&mut self, ticket: Ticket) -> Option<Result<(), IoError>> {
        let request = &mut self.requests[ticket.0];
        (request.state == State::Done).then(|| {
            request.state = State::Free;
            if request.status == [STATUS_OK] { Ok(()) } else { Err(IoError) }
        })
    }

    pub fn abandon(&mut self, ticket: Ticket) {
        if self.finish(ticket).is_none() {
            self.requests[ticket.0].state = State::Abandoned;
        }
    }

    pub fn has_abandoned(&self) -> bool {
        self.requests.iter().any(|request| request.state == State::Abandoned)
    }

    /// # Safety
    /// The queue is not used again, and no frame is allocated again.
    pub unsafe fn release_frames(&mut self) {
        self.requests.iter_mut().for_each(|request| request.frames.clear());
    }
}

/// A kernel address in the direct map, less the physical one.
static DIRECT_MAP_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// The device sees physical memory, coherently. Frames and the heap are in the direct map.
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

/// A bus on which every address is the one function.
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
