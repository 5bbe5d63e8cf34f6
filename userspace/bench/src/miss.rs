//! The cost of one fault that user code serves, by each means that Pagoda and Linux have.
//!
//! Each batch takes every page away, untimed, and then writes to each. The pages are in memory
//! already, so no fault allocates, zeroes or copies one.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::ffi::c_void;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_dvmt::Flat;
use pagoda_dvmt::server::{Placement, Translated};
use pagoda_runtime::linux::*;
use pagoda_runtime::memory::{Memory, PAGE_SIZE, READ_WRITE};
use pagoda_runtime::userfault::{self, Userfault};
use pagoda_runtime::vm::{self, Counter};
use pagoda_runtime::{Errno, Result, signal, syscall, thread};

use crate::measure::*;

/// They fit in the software TLB, as they do in Linux's tables.
const PAGES: usize = 1024;
const BYTES: usize = PAGES * PAGE_SIZE;

/// Faults that a handler of this file has served.
static SERVED: AtomicUsize = AtomicUsize::new(0);

pub fn miss(means: &str) -> Result<()> {
    stay_on_one_cpu()?;
    match means {
        "upcall" => by_translator(Placement::Upcall),
        "thread" => by_translator(Placement::Thread),
        "process" => by_translator(Placement::Process),
        "" | "signal" => by_signal(),
        "userfaultfd" => by_userfaultfd(),
        _ => Err(Errno::EINVAL),
    }
}

fn measure(memory: &Memory, mut take_away: impl FnMut() -> Result<()>) -> Result<()> {
    stamp(memory, 0);
    let mut round = 0;
    let (interval, writes) = Interval::of(|| {
        batches("time per miss", PAGES, |watch| {
            take_away()?;
            round += 1;
            watch.time(|| stamp(memory, round));
            assert_stamped(memory, round);
            Ok(())
        })
    })?;
    let translated = if vm::is_pagoda() { interval.count(Counter::DvmtMisses) } else { None };
    let served = SERVED.load(Relaxed) as u64 + translated.unwrap_or(0);
    assert_eq!(served, writes as u64, "not every write missed once");
    report_ratio("misses per write", served, writes);
    Ok(())
}

fn by_translator(placement: Placement) -> Result<()> {
    let translated = Translated::new(PAGES, placement, |_| Some(Flat::new(PAGES)))?;
    measure(translated.memory(), || translated.region().flush(translated.memory().address(), BYTES))
}

/// The pages are written in order, so each `mprotect` moves a boundary and splits no mapping.
fn by_signal() -> Result<()> {
    extern "C" fn allow(_: u32, info: &siginfo_t, _: *mut c_void) {
        SERVED.fetch_add(1, Relaxed);
        // SAFETY: `SIGSEGV` comes with an address, and its page only gains rights.
        let allowed = unsafe {
            let address = info.__bindgen_anon_1.__bindgen_anon_1._sifields._sigfault._addr.addr();
            syscall!(__NR_mprotect, address & !(PAGE_SIZE - 1), PAGE_SIZE, READ_WRITE)
        };
        allowed.expect("mprotect failed");
    }
    // SAFETY: the handler neither allocates nor locks.
    unsafe { signal::catch_with_info(SIGSEGV, allow) }?;
    let memory = Memory::anonymous(BYTES)?;
    measure(&memory, || memory.protect(0..BYTES, PROT_NONE))
}

/// Write protection is the mode of `userfaultfd` that has the least to do for a fault.
fn by_userfaultfd() -> Result<()> {
    let (memory, faults) = (Memory::anonymous(BYTES)?, &*Box::leak(Box::new(Userfault::new()?)));
    faults.register(&memory, userfault::WRITE_PROTECT)?;
    thread::spawn(move || {
        loop {
            let fault = faults.next().expect("cannot read a fault");
            SERVED.fetch_add(1, Relaxed);
            faults.protect(fault.address, PAGE_SIZE, false).expect("cannot allow a write");
        }
    })?;
    measure(&memory, || faults.protect(memory.address(), BYTES, true))
}
