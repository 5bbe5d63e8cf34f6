//! A terminal's `ioctl` requests, and job control.

use linux_raw_sys::general::{
    TCIFLUSH, TCIOFF, TCIOFLUSH, TCION, TCOFLUSH, TCOOFF, TCOON, VSTART, VSTOP,
};
use linux_raw_sys::ioctl::*;
use pagoda_hal::VirtAddr;

use super::Terminal;
use crate::caller::Caller;
use crate::errno::{Errno, Result};
use crate::process;
use crate::process::Family;
use crate::process::table::{TABLE, signal_group};
use crate::signal::{Disposition, Signal};
use crate::unsupported::{is_terminal_request, unknown};
use crate::user::UserAccess;
use crate::vfs::open_file::ANY_EVENT;

impl Terminal {
    /// Makes this the controlling terminal of the session that the caller leads.
    pub fn take_control(&self, task: &dyn Caller) -> Result<()> {
        let Family { session, process_group, .. } = process::family(task.pid());
        let holder = self.state.lock().session;
        if holder == session {
            return Ok(());
        }
        let is_held = process::find(holder).is_some_and(|leader| !leader.has_ended());
        if is_held || session != task.pid() || super::of_session(session).is_some() {
            return Err(Errno::EPERM);
        }
        let mut state = self.state.lock();
        (state.session, state.foreground) = (session, process_group);
        Ok(())
    }

    /// Stops a background job that wants to read. Its call is made again when it is continued.
    pub fn check_foreground(&self, task: &dyn Caller) -> Result<()> {
        let Family { session, process_group, .. } = process::family(task.pid());
        let state = self.state.lock();
        if state.session != session || state.foreground == process_group {
            return Ok(());
        }
        drop(state);
        let caller = process::find(task.pid()).expect("a running process is listed");
        let mut group = caller.thread_group.lock();
        let is_blocked = group.member(task.tid()).blocked.contains(Signal::TTIN);
        if is_blocked || group.disposition(Signal::TTIN) == Disposition::Ignore {
            return Err(Errno::EIO);
        }
        drop(group);
        signal_group(process_group, Signal::TTIN);
        Err(Errno::ERESTARTSYS)
    }

    /// Serves an `ioctl` on the master side or the slave side.
    pub fn control(
        &self,
        task: &mut dyn Caller,
        is_master: bool,
        request: u32,
        argument: usize,
    ) -> Result<()> {
        let (at, own_session) = (VirtAddr(argument), process::family(task.pid()).session);
        let state = self.state.lock();
        let (modes, size) = (state.discipline.modes(), state.size);
        let (session, foreground, hung_up) = (state.session, state.foreground, state.hung_up);
        drop(state);
        match request {
            _ if hung_up => return Err(Errno::EIO),
            TCGETS => task.write(at, &modes)?,
            // Output is processed as it is written, so there is none to wait for.
            TCSETS | TCSETSW | TCSETSF => {
                let modes = task.read(at)?;
                let discipline = &mut self.state.lock().discipline;
                if request == TCSETSF {
                    discipline.discard_input();
                }
                discipline.set_modes(modes);
            }
            TCSBRK => {}
            TCFLSH => match argument as u32 {
                TCIFLUSH | TCIOFLUSH if !is_master => self.state.lock().discipline.discard_input(),
                TCIFLUSH | TCIOFLUSH => {
                    let _guard = self.reading_output.lock(task)?;
                    self.state.lock().discipline.screen.output.clear();
                }
                // What either side writes has reached the other by the time that the write returns.
                TCOFLUSH => {}
                _ => return Err(Errno::EINVAL),
            },
            TCXONC if !is_master => match argument as u32 {
                action @ (TCOOFF | TCOON) => {
                    self.state.lock().discipline.stopped = action == TCOOFF
                }
                action @ (TCIOFF | TCION) => {
                    let key = modes.keys[if action == TCIOFF { VSTOP } else { VSTART } as usize];
                    if key != 0 {
                        self.state.lock().discipline.send_flow_key(key);
                    }
                }
                _ => return Err(Errno::EINVAL),
            },
            TIOCGWINSZ => task.write(at, &size)?,
            TIOCSWINSZ => {
                let size = task.read(at)?;
                if core::mem::replace(&mut self.state.lock().size, size) != size {
                    signal_group(foreground, Signal::WINCH);
                }
            }
            TIOCGPTN if is_master => task.write(at, &self.number)?,
            TIOCSPTLCK if is_master => {
                let unlocked = task.read::<i32>(at)? == 0;
                self.state.lock().unlocked = unlocked;
            }
            TIOCSCTTY => self.take_control(task)?,
            TIOCGPGRP if is_master || session == own_session => task.write(at, &foreground)?,
            TIOCGSID if session == own_session || is_master && session != 0 => {
                task.write(at, &session)?
            }
            TIOCSPGRP if session == own_session => {
                let group = task.read::<i32>(at)?.try_into().or(Err(Errno::EINVAL))?;
                if !TABLE.lock().has_group(session, group) {
                    return Err(Errno::EPERM);
                }
                self.state.lock().foreground = group;
            }
            TIOCGPGRP | TIOCGSID | TIOCSPGRP => return Err(Errno::ENOTTY),
            // The caller counts what is not a terminal's to answer.
            _ if !is_terminal_request(request) => return Err(Errno::ENOTTY),
            // Gap in ioctl: a terminal has no `SIGTTOU` or `TIOCNOTTY`, and sends no `SIGHUP` when
            // its session's leader ends. `TOSTOP`, `ECHOPRT`, `EXTPROC`, `PARMRK`, `IUCLC` and
            // `OLCUC` stay off.
            _ => return Err(unknown(task, "ioctl:request", request, Errno::ENOTTY)),
        }
        self.waker.wake(ANY_EVENT);
        Ok(())
    }
}
