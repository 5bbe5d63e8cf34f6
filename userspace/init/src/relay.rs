//! Moves bytes between the program's pipes and the line.
//!
//! Input is asked for one frame at a time, and only once the last has gone into the pipe, so the
//! line never backs up and a word from the command is always heard.

use alloc::vec::Vec;
use core::time::Duration;

use pagoda_runtime::io::{self, Fd, OwnedFd, Poll};
use pagoda_runtime::linux::SIGKILL;
use pagoda_runtime::process::{Pid, Status};
use pagoda_runtime::{Errno, Result, signal};
use pagoda_wire::channel::Kind;

use crate::{children::Children, line::Line};

const EVERY_OTHER_PROCESS: Pid = -1;
const OUTPUTS: [Kind; 2] = [Kind::Stdout, Kind::Stderr];

pub struct Relay<'a> {
    line: &'a mut Line,
    stdin: Option<OwnedFd>,
    /// What is left of a frame of input.
    input: Vec<u8>,
    /// Room for a frame of output.
    buffer: Vec<u8>,
    /// In the order of [`OUTPUTS`].
    outputs: [Option<OwnedFd>; 2],
}

/// A closed pipe becomes a descriptor that `poll` ignores.
fn fd(pipe: Option<&OwnedFd>) -> Fd {
    pipe.map_or(Fd(-1), |pipe| **pipe)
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
        Self { line, stdin, input: Vec::new(), buffer, outputs: [Some(stdout), Some(stderr)] }
    }

    pub fn until_end_of(mut self, program: Pid, children: &Children) -> Result<Status> {
        // A write must take only what fits, since the program may be waiting to write too.
        self.stdin.iter().try_for_each(|stdin| stdin.set_nonblocking())?;
        self.line.send(Kind::Stdin, &[])?;
        loop {
            let [stdout, stderr] = self.output_polls();
            let stdin = Poll::writable(fd(self.stdin.as_ref().filter(|_| !self.input.is_empty())));
            let mut polls = [stdout, stderr, stdin, self.line.has_input(), children.ended()];
            poll(&mut polls, None)?;
            let [stdout, stderr, stdin, line, ended] = polls;
            self.send_output([stdout, stderr])?;
            if stdin.is_ready() {
                self.feed_input()?;
            }
            if line.is_ready() {
                self.listen()?;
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
                count => self.line.send(OUTPUTS[at], &self.buffer[..count?])?,
            }
        }
        Ok(())
    }

    fn feed_input(&mut self) -> Result<()> {
        match fd(self.stdin.as_ref()).write(&self.input) {
            Err(Errno::EAGAIN) => {}
            // Nobody reads any more, so ask for no more.
            Err(Errno::EPIPE | Errno::EIO) => self.input.clear(),
            count => {
                self.input.drain(..count?);
                if self.input.is_empty() {
                    self.line.send(Kind::Stdin, &[])?;
                }
            }
        }
        Ok(())
    }

    fn listen(&mut self) -> Result<()> {
        self.line.receive(|kind, payload| match kind {
            Kind::Stdin if payload.is_empty() => self.stdin = None,
            Kind::Stdin => self.input.extend(payload),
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
