//! Synchronous IPC: a caller blocks until a receiver has taken its message and replied.
//!
//! An endpoint queues callers or receivers, whichever came first. Messages travel through each
//! thread's mailbox, and a thread that blocks for its partner hands it the CPU directly.
//!
//! Each side has a *fast path* for the usual case, in which the partner is waiting already, gets the
//! CPU, and has answered by the time that the CPU comes back. It takes the same steps as the plain
//! path, without the loop, the deadline and the checks around them. Whatever else happens, it joins the
//! plain path at the step that it has reached.
//!
//! Lock order: endpoint, then mailbox. A thread is taken off an endpoint and its mailbox is read
//! or filled in one hold of the endpoint's lock. So a thread that gives up leaves the endpoint
//! first and then looks in its mailbox, where it finds whatever raced with it. A [`Reply`] names
//! one call by its serial number, and does nothing once that call has been given up.

use alloc::sync::Arc;
use core::ptr;

use intrusive_collections::{LinkedList, LinkedListAtomicLink, intrusive_adapter};
use pagoda_abi::calls::Message;
use pagoda_abi::counters::Counter;

use crate::handle::Handle;
use crate::sync::Lock;
use crate::wait::hand_off_until;
use crate::{Thread, WaitError, counters, sched, thread};

/// Why a call got no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallError {
    /// A signal reached the caller.
    Interrupted,
    /// The caller's deadline passed.
    TimedOut,
    /// The receiver dropped its [`Reply`].
    Abandoned,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    /// Counts this thread's calls.
    serial: u64,
    /// The state of the thread's latest call.
    call: Call,
    /// A call that was handed to the thread while it waited to receive.
    received: Option<Reply>,
    message: Message,
    /// `Some` while the thread's call is a fetch. The inner value is the handle, once the receiver
    /// has given one.
    fetched_handle: Option<Option<Handle>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Call {
    #[default]
    GivenUp,
    Open,
    Answered,
    Abandoned,
}

impl Mailbox {
    #[inline]
    fn answer(&self, to: &mut Message) -> Option<Result<(), CallError>> {
        match self.call {
            Call::Answered => *to = self.message,
            Call::Abandoned => return Some(Err(CallError::Abandoned)),
            Call::Open | Call::GivenUp => return None,
        }
        Some(Ok(()))
    }

    #[inline]
    fn take_call(&mut self, to: &mut Message) -> Option<Reply> {
        self.received.take().inspect(|_| *to = self.message)
    }
}

/// The duty to answer one call. Dropping it fails the call.
pub struct Reply {
    caller: Option<Arc<Thread>>,
    serial: u64,
}

impl Reply {
    /// Answers the call with `message`, and wakes the caller if it still waits.
    pub fn send(mut self, message: &Message) {
        if let Some(caller) = self.post(Some(message)) {
            caller.wake();
        }
    }

    /// The caller, while it still waits for this reply.
    pub fn caller(&self) -> Option<&Thread> {
        self.caller.as_deref().filter(|caller| {
            let mailbox = caller.mailbox.lock();
            mailbox.serial == self.serial && mailbox.call == Call::Open
        })
    }

    /// Leaves a handle for the caller. Returns false, and leaves nothing, unless the caller is
    /// waiting for one.
    pub fn give(&self, handle: &Handle) -> bool {
        let Some(caller) = &self.caller else { return false };
        let mut mailbox = caller.mailbox.lock();
        let is_wanted = mailbox.serial == self.serial
            && mailbox.call == Call::Open
            && matches!(mailbox.fetched_handle, Some(None));
        if is_wanted {
            mailbox.fetched_handle = Some(Some(handle.clone()));
        }
        is_wanted
    }

    /// Ends the call, and returns the caller if it is still waiting and so must be woken.
    #[inline(always)]
    fn post(&mut self, answer: Option<&Message>) -> Option<Arc<Thread>> {
        let caller = self.caller.take()?;
        let mut mailbox = caller.mailbox.lock();
        if mailbox.serial != self.serial || mailbox.call != Call::Open {
            return None;
        }
        match answer {
            Some(message) => (mailbox.call, mailbox.message) = (Call::Answered, *message),
            None => mailbox.call = Call::Abandoned,
        }
        drop(mailbox);
        Some(caller)
    }

    #[cold]
    fn abandon(&mut self) {
        if let Some(caller) = self.post(None) {
            caller.wake();
        }
    }
}

impl Drop for Reply {
    #[inline]
    fn drop(&mut self) {
        if self.caller.is_some() {
            self.abandon();
        }
    }
}

intrusive_adapter!(Queued = Arc<Thread>: Thread { endpoint_link => LinkedListAtomicLink });

#[derive(Default)]
struct Queues {
    callers: LinkedList<Queued>,
    receivers: LinkedList<Queued>,
}

/// A meeting point for callers and receivers. Each operation overwrites the message that it sends
/// with the one that arrives.
#[derive(Default)]
pub struct Endpoint {
    queues: Lock<Queues>,
}

impl Endpoint {
    /// Sends `message` as it is and waits for the reply.
    pub fn call(&self, message: &mut Message, deadline: Option<u64>) -> Result<(), CallError> {
        self.call_with_interrupt_handler(message, deadline, || false)
    }

    /// [`Endpoint::call`], except that an interruption first runs `keep_waiting`. If that clears
    /// the interrupt and returns true, the call stays open.
    pub fn call_with_interrupt_handler(
        &self,
        message: &mut Message,
        deadline: Option<u64>,
        keep_waiting: impl FnMut() -> bool,
    ) -> Result<(), CallError> {
        let current = thread::current();
        let receiver = self.send(&current, message);
        self.await_answer(&current, receiver, message, deadline, keep_waiting)
    }

    /// [`Endpoint::call`] with no deadline, by the fast path. `current` is the calling thread.
    #[inline(always)]
    pub fn call_fast(&self, current: &Arc<Thread>, message: Message) -> Result<Message, CallError> {
        let mut receiver = self.send(current, &message);
        if let Some(receiver) = receiver.take_if(|_| !current.is_interrupted()) {
            sched::hand_off(current, receiver);
            let mailbox = current.mailbox.lock();
            if mailbox.call == Call::Answered {
                return Ok(mailbox.message);
            }
        }
        let mut answer = Message::default();
        self.await_answer(current, receiver, &mut answer, None, || false).map(|()| answer)
    }

    /// Opens a call. Returns the receiver that has been given it, and must be woken, if one was
    /// waiting. Otherwise the caller has been queued.
    #[inline(always)]
    fn send(&self, current: &Arc<Thread>, message: &Message) -> Option<Arc<Thread>> {
        counters().add(Counter::IpcCalls, 1);
        let serial = {
            let mut mailbox = current.mailbox.lock();
            (mailbox.serial, mailbox.call) = (mailbox.serial + 1, Call::Open);
            mailbox.serial
        };
        let mut queues = self.queues.lock();
        // The receiver that came last has the warmest cache.
        let receiver = queues.receivers.pop_back();
        if let Some(receiver) = &receiver {
            let mut mailbox = receiver.mailbox.lock();
            mailbox.received = Some(Reply { caller: Some(current.clone()), serial });
            mailbox.message = *message;
        } else {
            current.mailbox.lock().message = *message;
            queues.callers.push_back(current.clone());
        }
        receiver
    }

    /// Wakes `receiver`, and waits until the open call has ended in any way.
    #[inline(never)]
    fn await_answer(
        &self,
        current: &Thread,
        mut receiver: Option<Arc<Thread>>,
        message: &mut Message,
        deadline: Option<u64>,
        mut keep_waiting: impl FnMut() -> bool,
    ) -> Result<(), CallError> {
        loop {
            let answer = || current.mailbox.lock().answer(message);
            match hand_off_until(current, receiver.take(), deadline, answer) {
                Ok(outcome) => return outcome,
                Err(WaitError::Interrupted) if keep_waiting() => {}
                Err(error) => return self.give_up_call(current, message, error),
            }
        }
    }

    /// [`Endpoint::call`] that also returns the handle which the receiver gives, if it gives one.
    pub fn fetch(
        &self,
        message: &mut Message,
        deadline: Option<u64>,
    ) -> Result<Option<Handle>, CallError> {
        let current = thread::current();
        current.mailbox.lock().fetched_handle = Some(None);
        let outcome = self.call(message, deadline);
        let fetched_handle = current.mailbox.lock().fetched_handle.take();
        outcome.map(|()| fetched_handle.flatten())
    }

    #[cold]
    fn give_up_call(
        &self,
        current: &Thread,
        message: &mut Message,
        error: WaitError,
    ) -> Result<(), CallError> {
        leave(&mut self.queues.lock().callers, current);
        let mut mailbox = current.mailbox.lock();
        let answer = mailbox.answer(message);
        mailbox.call = Call::GivenUp;
        answer.unwrap_or(Err(match error {
            WaitError::Interrupted => CallError::Interrupted,
            WaitError::TimedOut => CallError::TimedOut,
        }))
    }

    /// Waits for a call.
    pub fn receive(&self, message: &mut Message) -> Result<Reply, WaitError> {
        self.receive_after(None, message)
    }

    /// [`Reply::send`], then [`Endpoint::receive`]. The reply is sent even if the wait fails.
    #[inline]
    pub fn reply_and_receive(
        &self,
        mut reply: Reply,
        message: &mut Message,
    ) -> Result<Reply, WaitError> {
        self.receive_after(reply.post(Some(message)), message)
    }

    /// [`Endpoint::reply_and_receive`] by the fast path. `current` is the calling thread.
    #[inline(always)]
    pub fn reply_and_receive_fast(
        &self,
        current: &Arc<Thread>,
        mut reply: Reply,
        message: Message,
    ) -> Result<(Reply, Message), WaitError> {
        let mut answered = reply.post(Some(&message));
        if let Some(call) = self.take_caller_or_queue(current) {
            answered.inspect(Thread::wake);
            return Ok(call);
        }
        if let Some(answered) = answered.take_if(|_| !current.is_interrupted()) {
            sched::hand_off(current, answered);
            let mut mailbox = current.mailbox.lock();
            if let Some(reply) = mailbox.received.take() {
                return Ok((reply, mailbox.message));
            }
        }
        let mut call = Message::default();
        self.await_call(current, answered, &mut call).map(|reply| (reply, call))
    }

    fn receive_after(
        &self,
        answered: Option<Arc<Thread>>,
        message: &mut Message,
    ) -> Result<Reply, WaitError> {
        let current = thread::current();
        let Some((reply, call)) = self.take_caller_or_queue(&current) else {
            return self.await_call(&current, answered, message);
        };
        answered.inspect(Thread::wake);
        *message = call;
        Ok(reply)
    }

    /// Takes the call that has waited longest. If there is none, it queues `current` as a receiver.
    #[inline(always)]
    fn take_caller_or_queue(&self, current: &Arc<Thread>) -> Option<(Reply, Message)> {
        let mut queues = self.queues.lock();
        let Some(caller) = queues.callers.pop_front() else {
            queues.receivers.push_back(current.clone());
            return None;
        };
        let Mailbox { serial, message, .. } = *caller.mailbox.lock();
        Some((Reply { caller: Some(caller), serial }, message))
    }

    /// Wakes `answered`, and waits as a queued receiver until a call has been handed over.
    #[inline(never)]
    fn await_call(
        &self,
        current: &Thread,
        answered: Option<Arc<Thread>>,
        message: &mut Message,
    ) -> Result<Reply, WaitError> {
        let mut take_call = || current.mailbox.lock().take_call(message);
        hand_off_until(current, answered, None, &mut take_call).or_else(|error| {
            leave(&mut self.queues.lock().receivers, current);
            take_call().ok_or(error)
        })
    }
}

/// Takes `thread` off `queue`, unless a partner already has.
fn leave(queue: &mut LinkedList<Queued>, thread: &Thread) {
    let mut cursor = queue.front_mut();
    while cursor.get().is_some_and(|queued| !ptr::eq(queued, thread)) {
        cursor.move_next();
    }
    cursor.remove();
}
