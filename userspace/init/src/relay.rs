//! Moves bytes between the program's pipes and the line.
//!
//! Input is asked for only once the last has gone into the pipe, so the line never backs up and a
//! word from the command is always heard.
//!
//! Waking the program on another CPU costs an emulator more than copying a frame does. So once a stream
//! has filled one of a port's frames, its pipe is enlarged, and it moves in batches of frames.

use alloc::vec::Vec;
use core::time::Duration;

use pagoda_runtime::io::{self, Fd, OwnedFd, Poll};
use pagoda_runtime::linux::SIGKILL;
use pagoda_runtime::process::{Pid, Status};
use pagoda_runtime::{Errno, Result, signal};
use pagoda_wire::channel::{Kind, MAX_PORT_PAYLOAD};

use crate::{children::Children, line::Line};

const EVERY_OTHER_PROCESS: Pid = -1;
const OUTPUTS: [Kind; 2] = [Kind::Stdout, Kind::Stderr];
/// How many frames make a batch.
const BATCH: usize = 8;

pub struct Relay<'a> {
    line: &'a mut Line,
    stdin: Option<OwnedFd>,
    /// The input that has arrived, and has not gone into the pipe yet.
    input: Vec<u8>,
    /// True once the command has said that there is no more of it.
    input_has_ended: bool,
    /// How many frames of input to ask for at a time, and how many of those are still to come.
    window: usize,
    awaited: usize,
    /// Room for a frame or a batch of output.
    buffer: Vec<u8>,
    /// In the order of [`OUTPUTS`].
    outputs: [Option<OwnedFd>; 2],
}

/// A closed pipe becomes a descriptor that `poll` ignores.
fn fd(pipe: Option<&OwnedFd>) -> Fd {
    pipe.map_or(Fd(-1), |pipe| **pipe)
}

/// Lets a pipe hold a batch. If it is a terminal, or if memory is short, its batches are only smaller.
fn enlarge(pipe: Fd) {
    let _ = pipe.set_pipe_size(BATCH * MAX_PORT_PAYLOAD);
}

fn poll(polls: &mut [Poll], timeout: Option<Duration>) -> Result<usize> {
    loop {
        match io::poll(polls, timeout) {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

impl<'a> Relay<'a> {
    pub fn new(line: &'a mut Line, stdin: OwnedFd, stdout: OwnedFd, stderr: OwnedFd) -> Self {
        let stdin = line.can_speak().then_some(stdin);
        let buffer = alloc::vec![0; line.max_payload];
        Self {
            line,
            stdin,
            input: Vec::new(),
            input_has_ended: false,
            window: 1,
            awaited: 0,
            buffer,
            outputs: [Some(stdout), Some(stderr)],
        }
    }

    pub fn until_end_of(mut self, program: Pid, children: &Children) -> Result<Status> {
        // A write must take only what fits, since the program may be waiting to write too.
        self.stdin.iter().try_for_each(|stdin| stdin.set_nonblocking())?;
        loop {
            self.ask_for_input()?;
            let [stdout, stderr] = self.output_polls();
            let stdin = Poll::writable(fd(self.stdin.as_ref().filter(|_| !self.input.is_empty())));
            let mut polls = [stdout, stderr, stdin, self.line.has_input(), children.ended()];
            poll(&mut polls, None)?;
            let [stdout, stderr, stdin, line, ended] = polls;
            self.send_output([stdout, stderr])?;
            if line.is_ready() {
                self.listen()?;
            } else if stdin.is_ready() {
                self.feed_input()?;
            }
            if ended.is_ready()
                && let Some(status) = children.reap(program)?
            {
                return self.send_the_rest().map(|()| status);
            }
        }
    }

    fn output_polls(&self) -> [Poll; 2] {
        self.outputs.each_ref().map(|pipe| Poll::readable(fd(pipe.as_ref())))
    }

    fn send_output(&mut self, polls: [Poll; 2]) -> Result<()> {
        for (at, poll) in polls.iter().enumerate().filter(|(_, poll)| poll.is_ready()) {
            match poll.fd.read(&mut self.buffer) {
                // A terminal is one file for both directions, so its reads do not wait either.
                Err(Errno::EAGAIN) => {}
                // The error is how a terminal says that the last program has closed it.
                Ok(0) | Err(Errno::EIO) => self.outputs[at] = None,
                count => {
                    self.line.send_all(OUTPUTS[at], &self.buffer[..count?])?;
                    if count? == MAX_PORT_PAYLOAD && self.buffer.len() == MAX_PORT_PAYLOAD {
                        enlarge(poll.fd);
                        self.buffer = alloc::vec![0; BATCH * MAX_PORT_PAYLOAD];
                    }
                }
            }
        }
        Ok(())
    }

    /// Once the last input has gone into the pipe, asks for more, or closes the pipe if there is none.
    fn ask_for_input(&mut self) -> Result<()> {
        if self.input.is_empty() && self.input_has_ended {
            self.stdin = None;
        }
        while self.input.is_empty() && self.stdin.is_some() && self.awaited < self.window {
            self.line.send(Kind::Stdin, &[])?;
            self.awaited += 1;
        }
        Ok(())
    }

    fn feed_input(&mut self) -> Result<()> {
        match fd(self.stdin.as_ref()).write(&self.input) {
            Err(Errno::EAGAIN) => {}
            // Nobody reads any more, so ask for no more.
            Err(Errno::EPIPE | Errno::EIO) => self.stdin = None,
            count => drop(self.input.drain(..count?)),
        }
        Ok(())
    }

    fn listen(&mut self) -> Result<()> {
        self.line.receive(|kind, payload| match kind {
            Kind::Stdin => {
                self.input.extend(payload);
                self.input_has_ended |= payload.is_empty();
                self.awaited = self.awaited.saturating_sub(1);
                if payload.len() == MAX_PORT_PAYLOAD && self.window < BATCH {
                    enlarge(fd(self.stdin.as_ref()));
                    self.window = BATCH;
                }
            }
            Kind::Stdout => self.outputs[0] = None,
            Kind::Stderr => self.outputs[1] = None,
            _ => {}
        })
    }

    /// Empties the pipes, after stopping whatever the program left that could refill them.
    fn send_the_rest(&mut self) -> Result<()> {
        match signal::kill(EVERY_OTHER_PROCESS, SIGKILL) {
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(error) => return Err(error),
        }
        loop {
            let mut polls = self.output_polls();
            if poll(&mut polls, Some(Duration::ZERO))? == 0 {
                return Ok(());
            }
            self.send_output(polls)?;
        }
    }
}
