//! Pseudo-terminals. Opening `/dev/ptmx` makes one: that file is its keyboard and its screen, and
//! `/dev/pts/N` is what programs see. One lock covers a terminal; signals are sent outside it.

mod control;
mod discipline;
mod screen;
mod termios;

use alloc::sync::Arc;

use linux_raw_sys::general::{O_NOCTTY, POLLHUP};
use pagoda_core::sync::Lock;
use pagoda_core::time::MILLISECOND;
use pagoda_core::{WaitError, time};

use self::discipline::{LineDiscipline, STEP, Timing};
use crate::caller::{Caller, Killable};
use crate::credentials::Pid;
use crate::errno::{Errno, Result};
use crate::fallible::{try_arc, zeroed};
use crate::flags::bits_if;
use crate::mutex::Mutex;
use crate::process::table::signal_group;
use crate::signal::Signal;
use crate::vfs::buffers::Buffers;
use crate::vfs::inode::{Content, FileSystem, Inode, TerminalDevice};
use crate::vfs::mount;
use crate::vfs::open_file::{ANY_EVENT, OpenFile, READY_TO_READ, READY_TO_WRITE, Stream};
use crate::vfs::poll_waker::PollWaker;

const MAX_TERMINALS: u32 = 256;

/// A bit for each number that a terminal has. This lock is held to change `/dev/pts`: the tree's
/// lock would not do, since a file can close under that.
static NUMBERS: Lock<[u32; MAX_TERMINALS as usize / 32]> = Lock::new([0; _]);

/// A pseudo-terminal, which its master and slave sides share.
pub struct Terminal {
    pub number: u32,
    state: Lock<State>,
    /// Held while a reader copies out what it is about to take: of the input, and of the output.
    reading_input: Mutex,
    reading_output: Mutex,
    waker: PollWaker,
}

#[derive(Default)]
struct State {
    discipline: LineDiscipline,
    /// `struct winsize`.
    size: [u16; 4],
    /// The session that the terminal controls, and the process group that its keys signal. 0 means
    /// none.
    session: Pid,
    foreground: Pid,
    unlocked: bool,
    hung_up: bool,
    /// How many open files the slave side has. `None` until it has first been opened.
    users: Option<usize>,
}

/// The master side of a terminal, and the directory that lists the slave side.
struct Master(Arc<Terminal>, Arc<Inode>);
struct Slave(Arc<Terminal>);

fn name_of(number: u32) -> heapless::String<10> {
    heapless::format!("{number}").expect("ten digits are enough")
}

/// Makes a terminal, lists it in `/dev/pts`, and opens its master side.
pub fn open_master(task: &dyn Caller, inode: Arc<Inode>, flags: u32) -> Result<Arc<OpenFile>> {
    let directory = mount::terminals()?;
    pagoda_core::headroom()?;
    let mut numbers = NUMBERS.lock();
    let word = numbers.iter().position(|&word| word != u32::MAX).ok_or(Errno::ENOSPC)?;
    let number = word as u32 * 32 + numbers[word].trailing_ones();
    let terminal = try_arc(Terminal {
        number,
        state: Lock::default(),
        reading_input: Mutex::new(),
        reading_output: Mutex::new(),
        waker: PollWaker::default(),
    })?;
    let slave = Inode::new(FileSystem::Kernel, 0o620, Content::Terminal(terminal.clone()))?;
    slave.set_owner(&task.credentials());
    directory.attach(name_of(number).as_bytes(), &slave)?;
    numbers[word] |= 1 << (number % 32);
    drop(numbers);
    OpenFile::for_stream(inode, flags, Master(terminal, directory))
}

/// The terminal that controls `session`.
pub fn of_session(session: Pid) -> Option<Arc<dyn TerminalDevice>> {
    mount::terminals().ok()?.children().find_map(|inode| match &inode.content {
        Content::Terminal(it) if it.session() == session => Some(it.clone()),
        _ => None,
    })
}

impl TerminalDevice for Terminal {
    fn number(&self) -> u32 {
        self.number
    }

    fn session(&self) -> Pid {
        self.state.lock().session
    }

    fn foreground(&self) -> Pid {
        self.state.lock().foreground
    }

    fn open(
        self: Arc<Self>,
        task: &dyn Caller,
        inode: Arc<Inode>,
        flags: u32,
    ) -> Result<Arc<OpenFile>> {
        let mut state = self.state.lock();
        if !state.unlocked || state.hung_up {
            return Err(Errno::EIO);
        }
        *state.users.get_or_insert(0) += 1;
        drop(state);
        let file = OpenFile::for_stream(inode, flags, Slave(self.clone()))?;
        if flags & O_NOCTTY == 0 && file.readable() {
            let _only_for_a_leader = self.take_control(task);
        }
        Ok(file)
    }
}

impl Terminal {
    /// Waits until a read of `wanted` bytes may return, as `VMIN` and `VTIME` have it. Returns
    /// true if it may return with none.
    fn await_input(&self, task: &mut dyn Caller, wanted: usize, may_block: bool) -> Result<bool> {
        let look = || {
            let state = self.state.lock();
            (state.discipline.finished(), state.discipline.timing(), state.hung_up)
        };
        loop {
            let seen @ (ready, Timing { least, tenths }, hung_up) = look();
            if hung_up || ready >= least.clamp(1, wanted) || least == 0 && tenths == 0 {
                return Ok(hung_up || least == 0);
            }
            if !may_block {
                return if ready > 0 { Ok(false) } else { Err(Errno::EAGAIN) };
            }
            // With a minimum, the time runs from the latest byte, and not at all before the first.
            let patience = tenths * 100 * MILLISECOND;
            let deadline = match least {
                0 => Some(task.deadline_after(patience)),
                _ => (ready > 0 && tenths > 0).then(|| time::now() + patience),
            };
            match self.waker.queue.wait_until(deadline, || (look() != seen).then_some(())) {
                Ok(()) => {}
                Err(error @ WaitError::Interrupted) if ready == 0 => return Err(error.into()),
                Err(_) => return Ok(least == 0),
            }
        }
    }

    /// Moves a write in steps: waits until `has_room`, and gives each step's bytes to `accept`.
    fn write(
        &self,
        buffers: &mut Buffers,
        may_block: bool,
        has_room: fn(&State) -> bool,
        mut accept: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut bytes = zeroed(buffers.remaining().min(STEP))?;
        while buffers.remaining() > 0 {
            self.waker.wait(may_block, || has_room(&self.state.lock()).then_some(()))?;
            bytes.truncate(buffers.remaining());
            buffers.all_or_nothing(|buffers| {
                buffers.copy_from_user(&mut bytes).and_then(|()| accept(&bytes))
            })?;
            self.waker.wake(READY_TO_READ);
            buffers.task.preempt_killable()?;
        }
        Ok(())
    }
}

impl State {
    fn takes_keys(&self) -> bool {
        self.discipline.finished() < STEP
    }

    /// True if the input is full, and nobody is left to read it.
    fn is_deserted(&self) -> bool {
        !self.takes_keys() && self.users == Some(0)
    }

    fn takes_output(&self) -> bool {
        !self.discipline.stopped && self.discipline.screen.output.len() < STEP || self.hung_up
    }
}

impl Stream for Master {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        let mut bytes = zeroed(buffers.remaining().min(STEP))?;
        while buffers.remaining() > 0 && buffers.done() == 0 {
            self.0.waker.wait(may_block, || match &*self.0.state.lock() {
                state if !state.discipline.screen.output.is_empty() => Some(Ok(())),
                state => (state.users == Some(0)).then_some(Err(Errno::EIO)),
            })??;
            let _guard = self.0.reading_output.lock(buffers.task)?;
            let state = self.0.state.lock();
            let output = &state.discipline.screen.output;
            bytes.iter_mut().zip(output).for_each(|(to, byte)| *to = *byte);
            let count = bytes.len().min(output.len());
            drop(state);
            let outcome = buffers.copy_to_user(&bytes[..count]);
            self.0.state.lock().discipline.screen.output.drain(..buffers.done());
            self.0.waker.wake(READY_TO_WRITE);
            outcome?;
        }
        Ok(())
    }

    fn write(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        let need_not_wait = |state: &State| state.takes_keys() || state.is_deserted();
        self.0.write(buffers, may_block, need_not_wait, |keys| {
            if self.0.state.lock().is_deserted() {
                return Err(Errno::EIO);
            }
            for &key in keys {
                let mut state = self.0.state.lock();
                state.discipline.make_room_for_keys(1)?;
                let was_stopped = state.discipline.stopped;
                let (signal, group) = (state.discipline.press(key), state.foreground);
                let restarted = was_stopped && !state.discipline.stopped;
                drop(state);
                if restarted {
                    self.0.waker.wake(READY_TO_WRITE);
                }
                signal.inspect(|&signal| signal_group(group, signal));
            }
            Ok(())
        })
    }

    fn events(&self, _task: &dyn Caller) -> u32 {
        let state = self.0.state.lock();
        bits_if(!state.discipline.screen.output.is_empty(), READY_TO_READ)
            | bits_if(state.takes_keys(), READY_TO_WRITE)
            | bits_if(state.users == Some(0), POLLHUP)
    }

    fn waker(&self) -> Option<&PollWaker> {
        Some(&self.0.waker)
    }

    fn unread(&self) -> Option<usize> {
        Some(self.0.state.lock().discipline.screen.output.len())
    }

    fn control(&self, task: &mut dyn Caller, request: u32, argument: usize) -> Result<()> {
        self.0.control(task, true, request, argument)
    }
}

impl Stream for Slave {
    fn read(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        self.0.check_foreground(buffers.task)?;
        let mut bytes = zeroed(buffers.remaining().min(STEP))?;
        while buffers.remaining() > 0 {
            let wanted = buffers.remaining();
            let may_be_empty = self.0.await_input(buffers.task, wanted, may_block)?;
            let _guard = self.0.reading_input.lock(buffers.task)?;
            let state = self.0.state.lock();
            let portion = state.discipline.peek(&mut bytes).filter(|_| !state.hung_up);
            drop(state);
            // If there is no input after all, another reader got there first.
            if let Some(portion) = portion {
                buffers.all_or_nothing(|buffers| buffers.copy_to_user(&bytes[..portion.len]))?;
                self.0.state.lock().discipline.consume(portion);
                self.0.waker.wake(READY_TO_WRITE);
                break;
            } else if may_be_empty {
                break;
            }
        }
        Ok(())
    }

    fn write(&self, buffers: &mut Buffers, may_block: bool) -> Result<()> {
        self.0.write(buffers, may_block, State::takes_output, |bytes| {
            let mut state = self.0.state.lock();
            if state.hung_up { Err(Errno::EIO) } else { state.discipline.show(bytes) }
        })
    }

    fn events(&self, _task: &dyn Caller) -> u32 {
        let state = self.0.state.lock();
        bits_if(state.discipline.is_readable(), READY_TO_READ)
            | bits_if(state.takes_output(), READY_TO_WRITE)
            | bits_if(state.hung_up, READY_TO_READ | POLLHUP)
    }

    fn waker(&self) -> Option<&PollWaker> {
        Some(&self.0.waker)
    }

    fn unread(&self) -> Option<usize> {
        Some(self.0.state.lock().discipline.unread())
    }

    fn control(&self, task: &mut dyn Caller, request: u32, argument: usize) -> Result<()> {
        self.0.control(task, false, request, argument)
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        let Self(terminal, directory) = self;
        let mut numbers = NUMBERS.lock();
        numbers[terminal.number as usize / 32] &= !(1 << (terminal.number % 32));
        let slave = directory.detach(name_of(terminal.number).as_bytes());
        drop((numbers, slave));

        let mut state = terminal.state.lock();
        state.hung_up = true;
        let groups = [core::mem::take(&mut state.session), core::mem::take(&mut state.foreground)];
        drop(state);
        // A session's leader leads a group of the same number.
        for group in &groups[usize::from(groups[0] == groups[1])..] {
            signal_group(*group, Signal::HUP);
            signal_group(*group, Signal::CONT);
        }
        terminal.waker.wake(ANY_EVENT);
    }
}

impl Drop for Slave {
    fn drop(&mut self) {
        self.0.state.lock().users.iter_mut().for_each(|users| *users -= 1);
        self.0.waker.wake(ANY_EVENT);
    }
}
