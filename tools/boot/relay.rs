//! The command's end of the serial line and of the virtio port.
//!
//! Each stream that can block has a thread, and they report to the caller through one queue. So a
//! reader that stalls holds up the guest, as it would a local program, but never the time-out.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use pagoda_wire::channel::{Decoder, Encoder, Kind, Piece};

use crate::machine::Line;

const LONGEST_LOG_LINE: usize = 64 << 10;

/// The program's standard streams.
pub struct Streams {
    pub stdin: Box<dyn Read + Send>,
    pub stdout: Box<dyn Write + Send>,
    /// `None` joins it to stdout, in the order that the program wrote.
    pub stderr: Option<Box<dyn Write + Send>>,
}

impl Streams {
    /// The command's own, unbuffered.
    pub fn inherited() -> io::Result<Self> {
        let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
        let (stdout, stderr) = (own(&io::stdout())?, own(&io::stderr())?);
        let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino()));
        let apart = identity(&stdout)? != identity(&stderr)?;
        Ok(Self {
            stdin: Box::new(Foreground(own(&io::stdin())?)),
            stdout: Box::new(stdout),
            stderr: if apart { Some(Box::new(stderr)) } else { None },
        })
    }
}

/// Leaves a terminal alone while the command is a background job. The command reads ahead of the
/// program, and would be stopped for input that the program may never ask for.
struct Foreground(File);

impl Read for Foreground {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let in_background = || {
            let owner = rustix::termios::tcgetpgrp(&self.0);
            self.0.is_terminal() && owner.is_ok_and(|owner| owner != rustix::process::getpgrp())
        };
        while in_background() {
            thread::sleep(Duration::from_millis(100));
        }
        self.0.read(buffer)
    }
}

/// A stream that collects bytes; its clones share them.
#[derive(Clone, Default)]
pub struct Collector(Arc<Mutex<Vec<u8>>>);

impl Collector {
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Write for Collector {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub enum Event {
    /// Any frame but those of the standard streams.
    Frame(Kind, Vec<u8>),
    Log(String),
    Failed(anyhow::Error),
}

/// Sends frames to init. A dead machine is noticed by the reading side, so errors are dropped.
#[derive(Clone)]
struct Sender(Arc<Mutex<(Encoder, Box<dyn Write + Send>)>>);

impl Sender {
    fn send(&self, kind: Kind, payload: &[u8]) {
        let (encoder, line) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = line.write_all(encoder.encode(kind, payload));
    }
}

/// Starts relaying. The queue closes once the machine has stopped and all its words are heard.
pub fn start(line: Line, streams: Streams) -> Receiver<Event> {
    let (events, queue) = mpsc::sync_channel(64);
    let sender = Sender(Arc::new(Mutex::new((Encoder::default(), line.input))));
    let (want_input, input_wanted) = mpsc::channel();

    let (input_sender, mut stdin) = (sender.clone(), streams.stdin);
    thread::spawn(move || {
        let mut buffer = vec![0; line.input_payload];
        for () in input_wanted {
            // Input that cannot be read has ended: `nohup` leaves it so.
            let count = stdin.read(&mut buffer).unwrap_or(0);
            input_sender.send(Kind::Stdin, &buffer[..count]);
            if count == 0 {
                break;
            }
        }
    });

    let messages = events.clone();
    thread::spawn(move || {
        for message in line.messages {
            let _ = messages.send(Event::Log(message));
        }
    });

    let (frames, decoder) = match line.port {
        None => (line.output, Decoder::default()),
        Some(port) => {
            let mut log = LogLines { start: Vec::new(), events: events.clone() };
            let mut serial = line.output;
            thread::spawn(move || {
                let _ = io::copy(&mut serial, &mut log);
                log.add(b"\n");
            });
            (port, Decoder::for_port())
        }
    };
    let mut listener = Listener {
        outputs: [Some(streams.stdout), streams.stderr],
        log: LogLines { start: Vec::new(), events: events.clone() },
        sender,
        want_input,
        events,
    };
    thread::spawn(move || {
        if let Err(error) = listener.listen(frames, decoder) {
            let _ = listener.events.send(Event::Failed(error));
        }
    });
    queue
}

struct Listener {
    /// Stdout and stderr, until nobody reads them.
    outputs: [Option<Box<dyn Write + Send>>; 2],
    log: LogLines,
    sender: Sender,
    want_input: mpsc::Sender<()>,
    events: SyncSender<Event>,
}

impl Listener {
    fn listen(&mut self, mut line: Box<dyn Read + Send>, mut decoder: Decoder) -> Result<()> {
        // An emulator that exits with input unread can give an error in place of the end.
        while decoder.fill(|room| line.read(room)).is_ok_and(|count| count > 0) {
            while let Some(piece) = decoder.next_piece()? {
                match piece {
                    Piece::Log(bytes) => self.log.add(bytes),
                    Piece::Frame(Kind::Stdin, _) => drop(self.want_input.send(())),
                    Piece::Frame(kind @ (Kind::Stdout | Kind::Stderr), bytes) => {
                        self.write(kind, bytes).context("cannot write the program's output")?;
                    }
                    Piece::Frame(kind, bytes) => {
                        drop(self.events.send(Event::Frame(kind, bytes.into())))
                    }
                }
            }
        }
        self.log.add(decoder.unfinished());
        self.log.add(b"\n");
        Ok(())
    }

    fn write(&mut self, kind: Kind, bytes: &[u8]) -> io::Result<()> {
        let output = &mut self.outputs[usize::from(kind == Kind::Stderr)];
        match output.as_mut().map_or(Ok(()), |output| output.write_all(bytes)) {
            // init closes its end too, so the program gets the same news.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                *output = None;
                self.sender.send(kind, &[]);
                Ok(())
            }
            result => result,
        }
    }
}

/// Cuts the kernel's log into lines.
struct LogLines {
    /// The start of a line.
    start: Vec<u8>,
    events: SyncSender<Event>,
}

impl LogLines {
    fn add(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.start.push(byte);
            if byte == b'\n' || self.start.len() == LONGEST_LOG_LINE {
                let line = crate::output::kernel_log::plain_text(&self.start);
                if !line.is_empty() {
                    let _ = self.events.send(Event::Log(line));
                }
                self.start.clear();
            }
        }
    }
}

impl Write for LogLines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
