//! A [`Board`] as `vm`'s [`Machine`]. Each host thread has its own, so tests run in parallel.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::marker::PhantomData;

use pagoda_base::{Base, Platform};
use pagoda_hal::{Domain, Format, Ipi, Mmu, Pfn, PhysAddr, Tag, VirtRange};
use pagoda_vm::{Frames, Machine, Vm};

use crate::Config;
use crate::board::Board;
use crate::hardware::Privilege;
use crate::ports::{Bus, FIRST_FREE_FRAME, Processor};

/// Rounds of a busy wait in which no other CPU had anything to do, before it counts as endless.
#[cfg(not(feature = "loom"))]
const PATIENCE: usize = 1000;

struct Installed<P: Processor> {
    vm: OnceCell<Vm<Model<P>>>,
    frames: OnceCell<Frames<Model<P>>>,
    base: Base<Model<P>>,
    board: Board<P>,
}

thread_local! {
    static INSTALLED: Cell<Option<&'static dyn Any>> = const { Cell::new(None) };
    static IDLE_ROUNDS: Cell<usize> = const { Cell::new(0) };
}

#[cfg(not(feature = "loom"))]
thread_local!(static RUNNING: Cell<usize> = const { Cell::new(0) });
#[cfg(feature = "loom")]
loom::thread_local!(static RUNNING: Cell<usize> = Cell::new(0));

/// This thread's machine, which exists for as long as the value does.
pub struct Model<P: Processor>(PhantomData<fn() -> P>);

impl<P: Processor> Model<P> {
    /// # Safety
    /// The result stays on this thread, and outlives all that is borrowed from the machine.
    pub unsafe fn boot(config: &Config) -> Self {
        assert!(INSTALLED.get().is_none(), "this thread has a machine already");
        let (vm, frames, board) = (OnceCell::new(), OnceCell::new(), Board::new(config));
        let base = Base::new(config.cpus, config.settings()).expect("the host has memory");
        let installed = &*Box::leak(Box::new(Installed::<P> { vm, frames, base, board }));
        INSTALLED.set(Some(installed));
        let machine = Self(PhantomData);
        let (free, settings) = (FIRST_FREE_FRAME..Pfn(config.frames), Self::settings());
        // SAFETY: nothing else uses that RAM.
        installed.frames.get_or_init(|| unsafe { Frames::new(&[free], config.cpus, settings) });
        installed.vm.get_or_init(|| Vm::new(config.cpus).expect("too little RAM"));
        machine
    }

    fn installed() -> &'static Installed<P> {
        INSTALLED.get().and_then(|any| any.downcast_ref()).expect("no machine on this thread")
    }

    pub fn board() -> &'static Board<P> {
        &Self::installed().board
    }

    /// Runs kernel code on `cpu`, which then stays in the kernel.
    pub fn on<T>(cpu: usize, code: impl FnOnce() -> T) -> T {
        Self::board().enter(cpu, Privilege::Kernel);
        let before = RUNNING.with(|running| running.replace(cpu));
        IDLE_ROUNDS.set(0);
        let result = code();
        RUNNING.with(|running| running.set(before));
        result
    }

    /// Takes a shootdown interrupt on `cpu`.
    #[cfg(not(feature = "loom"))]
    fn serve_interrupt(cpu: usize) {
        let before = Self::board().enter(cpu, Privilege::Kernel);
        Self::on(cpu, || Self::vm().sweep());
        Self::board().enter(cpu, before);
    }

    fn execute(code: impl FnOnce(&mut P, Bus)) {
        let was = Self::board().is_in_tlb_code.replace(true);
        Self::board().offer_turn(u8::MAX);
        Self::board().is_in_tlb_code.set(was);
        Self::board().execute(Self::cpu(), code);
    }
}

impl<P: Processor> Drop for Model<P> {
    fn drop(&mut self) {
        let installed = std::ptr::from_ref(Self::installed()).cast_mut();
        // After a violation the memory system's own state is not to be trusted.
        let sound = !std::thread::panicking() && Self::board().verdict().is_ok();
        Self::board().interlude.take();
        // SAFETY: `boot`'s caller has no borrow left. `Vm`'s destructor uses only the other fields.
        unsafe {
            let vm = (*installed).vm.take();
            if sound {
                drop(vm)
            } else {
                std::mem::forget(vm)
            }
            INSTALLED.set(None);
            drop(Box::from_raw(installed));
        }
        RUNNING.with(|running| running.set(0));
    }
}

impl<P: Processor> Platform for Model<P> {
    type Mmu = Self;

    /// Even the model's small calls are preempted, but for loom's, whose schedules would multiply.
    const PREEMPTION_INTERVAL: usize = if cfg!(feature = "loom") { usize::MAX } else { 1 };

    fn base() -> &'static Base<Self> {
        &Self::installed().base
    }

    fn serve_shootdowns() {
        Self::vm().sweep();
    }

    /// The other CPUs may act in the middle of the call, and this one may take a tick.
    fn preempt() {
        let board = Self::board();
        board.offer_turn(u8::MAX);
        if board.chance(board.mischief / 4) {
            Self::vm().tick();
        }
    }
}

impl<P: Processor> Machine for Model<P> {
    /// The model answers misses itself, so it needs nothing to deliver them with.
    type UserPager = ();

    fn frames() -> &'static Frames<Self> {
        Self::installed().frames.get().expect("still booting")
    }

    fn vm() -> &'static Vm<Self> {
        Self::installed().vm.get().expect("still booting")
    }

    fn allocation_fails() -> bool {
        Self::board().chance(Self::board().failures.get())
    }

    fn frame_freed(frame: Pfn) {
        Self::board().frame_freed(frame);
    }
}

// SAFETY: `Ram` is contiguous, and whether enough is invalidated is what the checker checks.
unsafe impl<P: Processor> Mmu for Model<P> {
    type Format = P::Format;
    const BROADCASTS: bool = P::BROADCASTS;

    fn cpu() -> usize {
        RUNNING.with(Cell::get)
    }

    fn direct_map(address: PhysAddr) -> *mut u8 {
        Self::board().ram.pointer(address.0 as u64, 1)
    }

    fn tag_limit() -> usize {
        Self::board().spare.tag_limit()
    }

    fn root_order() -> u32 {
        Self::board().spare.root_order()
    }

    unsafe fn init_root(root: Pfn) {
        // SAFETY: the caller's promise.
        unsafe { Self::board().spare.init_root::<Self>(root) }
    }

    unsafe fn root_link_changed(root: Pfn, index: usize) {
        // SAFETY: the caller's promise.
        unsafe { Self::board().spare.root_link_changed::<Self>(root, index) }
    }

    unsafe fn activate(root: Pfn, tag: Tag, keep: bool) {
        Self::execute(|processor, bus| processor.activate(bus, root, tag, keep));
    }

    fn activate_kernel() {
        Self::execute(P::activate_kernel);
    }

    fn invalidate_pages(range: VirtRange) {
        Self::execute(|processor, bus| processor.invalidate_pages(bus, range));
    }

    fn invalidate_space() {
        Self::execute(P::invalidate_space);
    }

    fn invalidate_all() {
        Self::execute(P::invalidate_all);
    }

    fn broadcast_invalidate(tag: Tag, pages: Option<VirtRange>) {
        Self::execute(|processor, bus| processor.broadcast_invalidate(bus, tag, pages));
    }

    fn broadcast_invalidate_all() {
        Self::execute(P::broadcast_invalidate_all);
    }

    fn open_domain(domain: Option<Domain>) {
        Self::execute(|processor, bus| processor.open_domain(bus, domain));
    }

    fn interrupt(cpu: usize, _: Ipi) {
        Self::board().interrupted(cpu).set(true);
    }

    /// One interrupted CPU gets to sweep, so a waiter that gives up early leaves the rest stale.
    #[cfg(not(feature = "loom"))]
    fn relax() {
        let board = Self::board();
        board.offer_turn(u8::MAX);
        match (0..board.cpu_count()).find(|&cpu| board.interrupted(cpu).take()) {
            Some(cpu) => Self::serve_interrupt(cpu),
            None => IDLE_ROUNDS.set(IDLE_ROUNDS.get() + 1),
        }
        assert!(IDLE_ROUNDS.get() < PATIENCE, "CPU {} waits for ever", Self::cpu());
    }

    /// The other CPUs are threads, and sweep or leave of their own accord.
    #[cfg(feature = "loom")]
    fn relax() {
        loom::thread::yield_now();
    }

    unsafe fn load_entry(entry: PhysAddr) -> u64 {
        Self::board().offer_turn(if cfg!(feature = "loom") { 0 } else { 2 });
        Self::board().ram.read(entry.0 as u64, P::Format::WORD_BYTES)
    }

    unsafe fn store_entry(entry: PhysAddr, new: u64) {
        Self::board().offer_turn(u8::MAX);
        Self::board().ram.write(entry.0 as u64, P::Format::WORD_BYTES, new);
    }

    unsafe fn exchange_entry(entry: PhysAddr, old: u64, new: u64) -> bool {
        let (board, entry) = (Self::board(), entry.0 as u64);
        board.offer_turn(u8::MAX);
        let unchanged = board.ram.read(entry, P::Format::WORD_BYTES) == old;
        if unchanged {
            board.ram.write(entry, P::Format::WORD_BYTES, new);
        }
        unchanged
    }
}
