//! What a terminal does to the bytes that pass through it: editing, echo, signals and newlines.

use alloc::collections::VecDeque;

use linux_raw_sys::general::*;

use super::screen::OutputQueue;
use super::termios::Termios;
use crate::errno::Result;
use crate::signal::Signal;

/// The longest line, and the most that either side writes in one step.
pub const STEP: usize = 4096;
/// With this much output unread, the terminal adds none of its own.
const MAX_ECHO: usize = 4 * STEP;

#[derive(Clone, Copy)]
enum Typed {
    Byte(u8),
    /// A byte that ends a line and is part of it, such as a newline.
    Last(u8),
    /// The end-of-file key, which ends a line without being part of it.
    EndOfFile,
}

/// A terminal's settings, its input and its output.
#[derive(Default)]
pub struct LineDiscipline {
    modes: Termios,
    input: VecDeque<Typed>,
    /// How much of the input can be read. The rest is the line that is being edited.
    finished: usize,
    /// Counts the times that the input was discarded. It wraps around.
    discards: usize,
    /// True if the last key was `VLNEXT`, so that the next one is taken literally.
    quoting: bool,
    /// Whether programs' output is held up, by `VSTOP` or `tcflow`.
    pub stopped: bool,
    pub screen: OutputQueue,
}

/// When a read returns: `VMIN` and `VTIME`, or what stands for them when lines are edited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Timing {
    pub least: usize,
    pub tenths: u64,
}

/// The input that one read gets.
#[derive(Clone, Copy)]
pub struct Portion {
    pub len: usize,
    /// Whether an end-of-file key follows the bytes, and goes with them.
    ends_file: bool,
    discards: usize,
}

impl LineDiscipline {
    pub fn modes(&self) -> Termios {
        self.modes
    }

    /// Changes the settings, and adapts the input that is waiting to them.
    pub fn set_modes(&mut self, modes: Termios) {
        if (self.modes.local ^ modes.local) & ICANON != 0 {
            self.input.retain(|typed| !matches!(typed, Typed::EndOfFile));
            (self.finished, self.quoting) = (self.input.len(), false);
        }
        // No key could restart the output once `IXON` is off.
        self.stopped &= self.modes.input & !modes.input & IXON == 0;
        self.modes = modes.in_force();
    }

    fn has(&self, local: u32) -> bool {
        self.modes.local & local == local
    }

    /// How many keys a read could take. An end-of-file key counts, although it is no byte.
    pub fn finished(&self) -> usize {
        self.finished
    }

    /// How many bytes reads could get.
    pub fn unread(&self) -> usize {
        self.input.range(..self.finished).filter(|it| !matches!(it, Typed::EndOfFile)).count()
    }

    /// Whether `poll` reports input.
    pub fn is_readable(&self) -> bool {
        let Timing { least, tenths } = self.timing();
        self.finished >= if tenths == 0 { least.max(1) } else { 1 }
    }

    /// When a read returns under the present settings.
    pub fn timing(&self) -> Timing {
        let [least, tenths] = [VMIN, VTIME].map(|name| self.modes.keys[name as usize]);
        let (least, tenths) = if self.has(ICANON) { (1, 0) } else { (least, tenths) };
        Timing { least: least.into(), tenths: tenths.into() }
    }

    /// Drops all input, including the line that is being edited.
    pub fn discard_input(&mut self) {
        self.input.clear();
        (self.finished, self.discards) = (0, self.discards.wrapping_add(1));
    }

    /// Copies what one read gets to `to`, and leaves it in the input.
    pub fn peek(&self, to: &mut [u8]) -> Option<Portion> {
        let mut portion = Portion { len: 0, ends_file: false, discards: self.discards };
        for &typed in self.input.range(..self.finished) {
            match (typed, to.get_mut(portion.len)) {
                (Typed::EndOfFile, _) => portion.ends_file = true,
                (_, None) => break,
                (Typed::Byte(byte) | Typed::Last(byte), Some(to)) => {
                    *to = byte;
                    portion.len += 1;
                }
            }
            if self.has(ICANON) && !matches!(typed, Typed::Byte(_)) {
                break;
            }
        }
        (self.finished > 0).then_some(portion)
    }

    /// Removes what the latest [`LineDiscipline::peek`] gave, unless it has been discarded since.
    pub fn consume(&mut self, portion: Portion) {
        if portion.discards == self.discards {
            // A change of mode may have removed the end-of-file key.
            let ends_file =
                portion.ends_file && matches!(self.input.get(portion.len), Some(Typed::EndOfFile));
            let keys = portion.len + usize::from(ends_file);
            self.input.drain(..keys);
            self.finished -= keys;
        }
    }

    /// Adds what a program wrote to the output.
    pub fn show(&mut self, bytes: &[u8]) -> Result<()> {
        self.screen.show(bytes, self.modes.output)
    }

    /// The bytes that echo a key, and how many there are: `^C` for Ctrl-C.
    fn picture(&self, byte: u8) -> ([u8; 2], usize) {
        let spelled = self.has(ECHOCTL) && byte.is_ascii_control() && !b"\t\n".contains(&byte);
        if spelled { ([b'^', byte ^ 0x40], 2) } else { ([byte, 0], 1) }
    }

    /// Echoes `bytes`, if the settings ask for that. An echo is dropped if too much output is
    /// unread.
    fn echo(&mut self, bytes: &[u8]) {
        let wanted = self.has(ECHO) || bytes == b"\n" && self.has(ECHONL | ICANON);
        if wanted && self.screen.output.len() < MAX_ECHO {
            let _ = self.show(bytes);
        }
    }

    /// Asks the other side to stop or start sending. Like an echo, it is dropped if nobody reads.
    pub fn send_flow_key(&mut self, key: u8) {
        if self.screen.output.len() < MAX_ECHO {
            let _ = self.screen.show(&[key], 0);
        }
    }

    /// Takes characters off the line that is being edited, for as long as `wanted` says so.
    /// If `visibly`, they are rubbed out on the screen too.
    fn erase(&mut self, visibly: bool, mut wanted: impl FnMut(u8) -> bool) {
        while self.input.len() > self.finished
            && let Some(&Typed::Byte(byte)) = self.input.back()
        {
            let continues_character = self.modes.input & IUTF8 != 0 && byte & 0xc0 == 0x80;
            if !continues_character {
                if !wanted(byte) {
                    return;
                }
                let width = if visibly { self.picture(byte).1 } else { 0 };
                (0..width).for_each(|_| self.echo(b"\x08 \x08"));
            }
            self.input.pop_back();
        }
    }

    /// Reserves memory, so that `count` calls of [`Self::press`] cannot fail.
    pub fn make_room_for_keys(&mut self, count: usize) -> Result<()> {
        Ok(self.input.try_reserve(count)?)
    }

    /// Handles one key, and returns the signal that it stands for.
    pub fn press(&mut self, key: u8) -> Option<Signal> {
        let modes = self.modes;
        let has_input = |flags| modes.input & flags == flags;
        let key = if has_input(ISTRIP) { key & 0x7f } else { key };
        if core::mem::take(&mut self.quoting) {
            self.add_to_line(key);
            return None;
        }
        let is = |name: u32| key != 0 && modes.keys[name as usize] == key;
        if has_input(IXON) && (is(VSTART) || is(VSTOP)) {
            self.stopped = !is(VSTART);
            return None;
        }
        let signals = [(VINTR, Signal::INT), (VQUIT, Signal::QUIT), (VSUSP, Signal::TSTP)];
        let signal = signals.into_iter().find(|it| self.has(ISIG) && is(it.0)).map(|it| it.1);
        self.stopped &= !(has_input(IXON | IXANY) || has_input(IXON) && signal.is_some());
        match key {
            _ if signal.is_some() => {
                if !self.has(NOFLSH) {
                    self.discard_input();
                }
                self.echo_key(key);
            }
            b'\r' if has_input(IGNCR) => {}
            b'\r' if has_input(ICRNL) => self.edit(b'\n'),
            b'\n' if has_input(INLCR) => self.edit(b'\r'),
            _ => self.edit(key),
        }
        signal
    }

    /// Adds a key to the input, or acts on it if it is one of those that edit a line.
    fn edit(&mut self, key: u8) {
        let (keys, extended, mut begun) = (self.modes.keys, self.has(IEXTEN), false);
        let is = |name: u32| key != 0 && keys[name as usize] == key;
        let has_line = self.input.len() > self.finished;
        match key {
            _ if !self.has(ICANON) => self.add(Typed::Byte(key)),
            _ if is(VERASE) || is(VKILL) => {
                let visibly = self.has(if is(VERASE) { ECHOE } else { ECHOE | ECHOK | ECHOKE });
                self.erase(visibly, |_| !is(VERASE) || !core::mem::replace(&mut begun, true));
                if has_line && !visibly {
                    self.echo_key(key);
                    if !is(VERASE) && self.has(ECHO | ECHOK) {
                        self.echo(b"\n");
                    }
                }
            }
            _ if is(VWERASE) && extended => self.erase(true, |byte| {
                let in_word = byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii();
                begun |= in_word;
                !begun || in_word
            }),
            _ if is(VLNEXT) && extended => {
                self.quoting = true;
                if self.has(ECHOCTL) {
                    self.echo(b"^\x08");
                }
            }
            _ if is(VREPRINT) && self.has(IEXTEN | ECHO) => {
                self.echo_key(key);
                self.echo(b"\n");
                for at in self.finished..self.input.len() {
                    if self.screen.output.len() >= MAX_ECHO {
                        break;
                    } else if let Typed::Byte(byte) = self.input[at] {
                        self.echo_key(byte);
                    }
                }
            }
            _ if is(VEOF) => self.add(Typed::EndOfFile),
            _ if key == b'\n' || is(VEOL) || is(VEOL2) && extended => self.add(Typed::Last(key)),
            _ => self.add_to_line(key),
        }
    }

    /// Adds a key to the line that is being edited, or drops it if the line has room only for its
    /// end.
    fn add_to_line(&mut self, key: u8) {
        if self.input.len() - self.finished < STEP - 1 {
            self.add(Typed::Byte(key));
        }
    }

    fn echo_key(&mut self, key: u8) {
        let (picture, width) = self.picture(key);
        self.echo(&picture[..width]);
    }

    fn add(&mut self, typed: Typed) {
        self.input.push_back(typed);
        if !self.has(ICANON) || !matches!(typed, Typed::Byte(_)) {
            self.finished = self.input.len();
        }
        if let Typed::Byte(key) | Typed::Last(key) = typed {
            self.echo_key(key);
        }
    }
}
