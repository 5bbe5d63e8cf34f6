//! Endpoints.
#![allow(unsafe_code)]

use alloc::{sync::Arc, vec::Vec};
use core::time::Duration;

use pagoda_abi::calls::{IPC_CALL, IPC_CALL_SHORT, IPC_RECEIVE};
use pagoda_runtime::io::{self, STDOUT};
use pagoda_runtime::ipc::{self, Endpoint, FROM_KERNEL, Message};
use pagoda_runtime::linux::SIGKILL;
use pagoda_runtime::process::{self, Status};
use pagoda_runtime::thread::{self, Thread};
use pagoda_runtime::{Errno, Result, signal, syscall, time};

use crate::support::{reap, start_child};

cases! {
    a_thread_answers,
    a_process_answers_and_learns_the_sender,
    every_caller_gets_its_own_reply,
    a_call_times_out_and_is_withdrawn,
    a_late_reply_reaches_no_later_call,
    a_receiver_that_dies_fails_the_call,
    a_caller_that_dies_leaves_the_receiver_working,
    a_waiting_receiver_can_be_killed,
    misuse_is_refused,
    short_and_long_messages_meet,
    short_callers_get_their_own_replies,
    a_short_call_fails_as_a_long_one_does,
}

fn question(first: u64) -> Message {
    // A caller cannot choose its sender.
    Message { sender: FROM_KERNEL, words: core::array::from_fn(|at| first + at as u64) }
}

/// Answers `calls` calls with the complement of each word.
fn answer(endpoint: &Endpoint, calls: usize) -> Result<()> {
    let mut message = Message::default();
    endpoint.receive(&mut message)?;
    for _ in 1..calls {
        message.words = message.words.map(|word| !word);
        endpoint.reply_and_receive(&mut message)?;
    }
    message.words = message.words.map(|word| !word);
    ipc::reply(&message)
}

fn ask(endpoint: &Endpoint, first: u64) -> Result<()> {
    let mut message = question(first);
    endpoint.call(&mut message, 0)?;
    assert_eq!(message.words, question(first).words.map(|word| !word));
    Ok(())
}

fn a_thread_answers() -> Result<()> {
    let endpoint = Arc::new(Endpoint::new()?);
    let served = endpoint.clone();
    let server = thread::spawn(move || answer(&served, 100).unwrap())?;
    (0..100).try_for_each(|call| ask(&endpoint, call))?;
    server.join();
    Ok(())
}

fn a_process_answers_and_learns_the_sender() -> Result<()> {
    let (endpoint, caller) = (Endpoint::new()?, process::id());
    let server = start_child(|| {
        let mut message = Message::default();
        endpoint.receive(&mut message)?;
        assert_eq!(message.sender, caller as u64);
        ipc::reply(&message)?;
        answer(&endpoint, 1)
    })?;
    endpoint.call(&mut question(1), 0)?;
    ask(&endpoint, 2)?;
    reap(server)
}

fn every_caller_gets_its_own_reply() -> Result<()> {
    const CALLS: u64 = 200;
    let endpoint = Arc::new(Endpoint::new()?);
    let server = |_| start_child(|| answer(&endpoint, 2 * CALLS as usize));
    let servers = Result::<Vec<_>>::from_iter((0..2).map(server))?;
    let caller = |id: u64| {
        let endpoint = endpoint.clone();
        thread::spawn(move || (0..CALLS).for_each(|call| ask(&endpoint, id << 32 | call).unwrap()))
    };
    Result::<Vec<_>>::from_iter((0..4).map(caller))?.into_iter().for_each(Thread::join);
    servers.into_iter().try_for_each(reap)
}

fn a_call_times_out_and_is_withdrawn() -> Result<()> {
    let (endpoint, start) = (Endpoint::new()?, time::now());
    assert_eq!(endpoint.call(&mut question(1), 20), Err(Errno::ETIMEDOUT));
    assert!(time::now() - start >= Duration::from_millis(20));
    let server = start_child(|| answer(&endpoint, 1))?;
    ask(&endpoint, 2)?;
    reap(server)
}

fn a_late_reply_reaches_no_later_call() -> Result<()> {
    let (endpoint, (received, announce), (given_up, give_up)) =
        (Endpoint::new()?, io::pipe()?, io::pipe()?);
    let server = start_child(|| {
        let mut message = Message::default();
        endpoint.receive(&mut message)?;
        announce.write_all(&[0])?;
        given_up.read_exact(&mut [0])?;
        endpoint.reply_and_receive(&mut message)?;
        message.words = message.words.map(|word| !word);
        ipc::reply(&message)
    })?;
    // A call can time out before the server has taken it.
    while io::poll(&mut [io::Poll::readable(*received)], Some(Duration::ZERO))? == 0 {
        assert_eq!(endpoint.call(&mut question(1), 20), Err(Errno::ETIMEDOUT));
    }
    give_up.write_all(&[0])?;
    ask(&endpoint, 2)?;
    reap(server)
}

fn a_receiver_that_dies_fails_the_call() -> Result<()> {
    let endpoint = Endpoint::new()?;
    let server = start_child(|| endpoint.receive(&mut Message::default()))?;
    assert_eq!(endpoint.call(&mut question(1), 0), Err(Errno::EPIPE));
    reap(server)
}

fn a_caller_that_dies_leaves_the_receiver_working() -> Result<()> {
    let (endpoint, mut message) = (Endpoint::new()?, Message::default());
    let doomed = start_child(|| ask(&endpoint, 1))?;
    endpoint.receive(&mut message)?;
    signal::kill(doomed, SIGKILL)?;
    assert_eq!(process::wait(doomed)?, Status::Killed(SIGKILL));
    let next = start_child(|| endpoint.call(&mut question(2), 0))?;
    endpoint.reply_and_receive(&mut message)?;
    assert_eq!(message.words, question(2).words);
    ipc::reply(&message)?;
    reap(next)
}

fn a_waiting_receiver_can_be_killed() -> Result<()> {
    let endpoint = Endpoint::new()?;
    let doomed = start_child(|| answer(&endpoint, 2))?;
    ask(&endpoint, 1)?;
    signal::kill(doomed, SIGKILL)?;
    assert_eq!(process::wait(doomed)?, Status::Killed(SIGKILL));
    let server = start_child(|| answer(&endpoint, 1))?;
    ask(&endpoint, 2)?;
    reap(server)
}

fn misuse_is_refused() -> Result<()> {
    let (endpoint, mut message) = (Endpoint::new()?, Message::default());
    assert_eq!(ipc::reply(&message), Err(Errno::EINVAL));
    assert!(endpoint.fd().read(&mut [0]).is_err());
    // SAFETY: each call fails, and may write only to `message`.
    unsafe {
        assert_eq!(syscall!(IPC_CALL, STDOUT.0, &raw mut message, 1), Err(Errno::EBADF));
        assert_eq!(syscall!(IPC_RECEIVE, 999, &raw mut message), Err(Errno::EBADF));
        for address in [0, usize::MAX - 7, usize::MAX << 31] {
            assert_eq!(syscall!(IPC_CALL, endpoint.fd().0, address, 1), Err(Errno::EFAULT));
        }
    }
    Ok(())
}

fn short_and_long_messages_meet() -> Result<()> {
    const WORDS: [usize; 4] = [1, 2, 3, usize::MAX];
    let (endpoint, caller) = (Endpoint::new()?, process::id() as u64);
    let server = start_child(|| {
        let mut message = Message::default();
        endpoint.receive(&mut message)?;
        assert_eq!((message.sender, message.words), (caller, [1, 2, 3, usize::MAX as u64, 0, 0]));
        message.words = [0, 0, 0, 0, 0, 6];
        endpoint.reply_and_receive(&mut message)?;
        let long = endpoint.reply_and_receive_short([7, 8, 9, 10])?;
        assert_eq!((long.sender, long.words), (caller, question(1).words));
        // On 32 bits this is short only in its number of words.
        let wide = endpoint.reply_and_receive_short(WORDS)?;
        assert_eq!((wide.sender, wide.words), (caller, [1 << 40, 0, 0, 0, 0, 0]));
        ipc::reply(&message)
    })?;
    assert_eq!(endpoint.call_short(WORDS)?.words, [0, 0, 0, 0, 0, 6]);
    let short = endpoint.call_short([0; 4])?;
    assert_eq!((short.sender, short.words), (server as u64, [7, 8, 9, 10, 0, 0]));
    let mut message = question(1);
    endpoint.call(&mut message, 0)?;
    assert_eq!(message.to_short(), Some(WORDS));
    endpoint.call(&mut Message { sender: 0, words: [1 << 40, 0, 0, 0, 0, 0] }, 0)?;
    reap(server)
}

/// With several callers, the server often finds one queued, and they often find no server.
fn short_callers_get_their_own_replies() -> Result<()> {
    const CALLERS: usize = 4;
    const CALLS: usize = 200;
    let endpoint = Arc::new(Endpoint::new()?);
    let start = |caller| {
        let endpoint = endpoint.clone();
        thread::spawn(move || {
            for words in (0..CALLS).map(|call| [caller, call, 5, 6]) {
                let reply = endpoint.call_short(words).unwrap();
                assert_eq!(reply.to_short(), Some(words.map(|word| !word)));
            }
        })
    };
    let callers = Result::<Vec<_>>::from_iter((0..CALLERS).map(start))?;
    let answer = |call: Message| call.to_short().unwrap().map(|word| !word);
    let mut call = Message::default();
    endpoint.receive(&mut call)?;
    for _ in 1..CALLERS * CALLS {
        call = endpoint.reply_and_receive_short(answer(call))?;
    }
    ipc::reply(&Message::from_short(0, answer(call)))?;
    callers.into_iter().for_each(Thread::join);
    Ok(())
}

fn a_short_call_fails_as_a_long_one_does() -> Result<()> {
    let endpoint = Endpoint::new()?;
    assert_eq!(endpoint.reply_and_receive_short([0; 4]).err(), Some(Errno::EINVAL));
    assert_eq!(endpoint.for_callers()?.reply_and_receive_short([0; 4]).err(), Some(Errno::EBADF));
    let server = start_child(|| {
        answer(&endpoint, 1)?;
        endpoint.receive(&mut Message::default())
    })?;
    // SAFETY: the reply is long and has nowhere to go, so no register changes but the result's.
    let unstored = unsafe { syscall!(IPC_CALL_SHORT, endpoint.fd().0, 0) };
    assert_eq!(unstored, Err(Errno::EFAULT));
    assert_eq!(endpoint.call_short([0; 4]).err(), Some(Errno::EPIPE));
    reap(server)
}
