//! The everyday operations, on one CPU.

use pagoda_runtime::ipc::{self, Endpoint, Message};
use pagoda_runtime::memory::{Memory, PAGE_SIZE};
use pagoda_runtime::vm::Counter;
use pagoda_runtime::{Result, environment, io, process};

use crate::measure::*;

/// The pages that a batch of faults covers.
const PAGES: usize = 1024;

/// Times an operation on one CPU, and counts the faults that it takes.
fn measure(metric: &str, operations: usize, operation: impl FnMut() -> Result<()>) -> Result<()> {
    stay_on_one_cpu()?;
    let (interval, operations) = Interval::of(|| repeat(metric, operations, operation))?;
    interval.report("faults", Counter::Faults, operations);
    Ok(())
}

pub fn null_call(_: &str) -> Result<()> {
    let pid = process::id();
    stay_on_one_cpu()?;
    repeat("getpid", 10_000, || {
        assert_eq!(process::id(), pid);
        Ok(())
    })
    .map(drop)
}

pub fn first_touch(_: &str) -> Result<()> {
    stay_on_one_cpu()?;
    let (interval, pages) = Interval::of(|| {
        batches("time per page", PAGES, |watch| {
            let memory = Memory::anonymous(PAGES * PAGE_SIZE)?;
            watch.time(|| stamp(&memory, 1));
            assert_stamped(&memory, 1);
            Ok(())
        })
    })?;
    interval.report("faults", Counter::Faults, pages);
    Ok(())
}

/// The parent writes to every page while a child holds the old contents.
pub fn cow_fault(_: &str) -> Result<()> {
    stay_on_one_cpu()?;
    let memory = Memory::anonymous(PAGES * PAGE_SIZE)?;
    let mut version = 1;
    stamp(&memory, version);
    let (interval, pages) = Interval::of(|| {
        batches("time per page", PAGES, |watch| {
            let (written, announce) = io::pipe()?;
            let child = process::fork(|| {
                written.read_exact(&mut [0]).expect("the parent has gone");
                assert_stamped(&memory, version);
                0
            })?;
            version += 1;
            watch.time(|| stamp(&memory, version));
            announce.write_all(&[0])?;
            reap(child)
        })
    })?;
    assert_stamped(&memory, version);
    interval.report("faults", Counter::Faults, pages);
    Ok(())
}

pub fn map_touch_unmap(_: &str) -> Result<()> {
    measure("one page", 200, || {
        let memory = Memory::anonymous(PAGE_SIZE)?;
        touch_fresh(&memory);
        Ok(())
    })
}

pub fn small_fork(_: &str) -> Result<()> {
    measure("fork, exit and wait", 20, || reap(process::fork(|| 0)?))
}

pub fn exec(_: &str) -> Result<()> {
    measure("fork, exec, exit and wait", 10, || {
        reap(process::fork(|| {
            panic!(
                "cannot run /bin/true: {}",
                process::exec(c"/bin/true", [c"true"], environment())
            )
        })?)
    })
}

/// A byte goes to another process, which sends back its successor.
pub fn pipe(_: &str) -> Result<()> {
    stay_on_one_cpu()?;
    let ((questions, ask), (answers, answer)) = (io::pipe()?, io::pipe()?);
    let asking_end = *ask;
    let child = process::fork(move || {
        let mut byte = [0u8];
        asking_end.close().expect("cannot close a pipe");
        while questions.read_exact(&mut byte).is_ok() {
            answer.write_all(&[byte[0].wrapping_add(1)]).expect("the parent has gone");
        }
        0
    })?;
    let mut byte = [0u8];
    repeat("round trip", 200, || {
        let expected = [byte[0].wrapping_add(1)];
        ask.write_all(&byte)?;
        answers.read_exact(&mut byte).map(|()| assert_eq!(byte, expected))
    })?;
    drop(ask);
    reap(child)
}

/// A number goes to another process, which sends back its successor: first through memory, and then in
/// registers. Zero ends each.
pub fn ipc(_: &str) -> Result<()> {
    stay_on_one_cpu()?;
    let (endpoint, mut message) = (Endpoint::new()?, Message::default());
    let mut serve = || {
        endpoint.receive(&mut message)?;
        while message.words[0] != 0 {
            message.words[0] += 1;
            endpoint.reply_and_receive(&mut message)?;
        }
        let mut number = 0;
        while let next @ 1.. = endpoint.reply_and_receive_short([number, 0, 0, 0])?.words[0] {
            number = next as usize + 1;
        }
        ipc::reply(&message)
    };
    let child = process::fork(|| serve().is_err().into())?;
    message.words[0] = 1;
    repeat("call and reply", 500, || {
        let expected = message.words[0] + 1;
        endpoint.call(&mut message, 0).map(|()| assert_eq!(message.words[0], expected))
    })?;
    endpoint.call(&mut Message::default(), 0)?;
    let mut number = 0;
    repeat("short call and reply", 500, || {
        number += 1;
        let reply = endpoint.call_short([number, 0, 0, 0])?;
        assert!(reply.words[0] as usize == number + 1, "a wrong reply");
        Ok(())
    })?;
    endpoint.call(&mut Message::default(), 0)?;
    reap(child)
}
