//! Starts the processes of a scene, which stay until they are killed.

use alloc::string::ToString;
use core::convert::Infallible;
use core::ffi::CStr;
use core::time::Duration;

use pagoda_runtime::io::{self, OwnedFd, STDERR, STDIN, STDOUT};
use pagoda_runtime::linux::{SIGINT, SIGQUIT};
use pagoda_runtime::{Errno, process, signal, thread, time};

use crate::{Failure, Outcome};

/// Tells the starter of a process that it is set up, or why it is not.
pub struct Cue(OwnedFd);

const READY: &[u8] = b"\n";

impl Cue {
    /// Also lets go of the streams, so that a pipeline can end.
    pub fn give(&self) -> Outcome {
        [STDIN, STDOUT, STDERR].into_iter().for_each(|stream| _ = stream.close());
        Ok(self.0.write_all(READY)?)
    }

    pub fn give_and_stay(&self) -> Outcome<Infallible> {
        self.give()?;
        loop {
            time::sleep(Duration::from_secs(3600));
        }
    }
}

/// Runs `part` in a new process, and returns at its cue.
pub fn start(name: &CStr, part: impl FnOnce(&Cue) -> Outcome<Infallible>) -> Outcome {
    let (listener, cue) = io::pipe()?;
    let cue = Cue(cue);
    process::fork(move || {
        // Ctrl-C is meant for a later command.
        [SIGINT, SIGQUIT].into_iter().for_each(|key| _ = signal::ignore(key));
        let named = process::set_name(name).map_err(Failure::from);
        if let Err(Failure::Failed(why)) = named.and_then(|()| part(&cue)) {
            let _ = cue.0.write_all(why.as_bytes());
        }
        1
    })?;
    let mut answer = [0; 256];
    match listener.read(&mut answer).map(|len| &answer[..len])? {
        READY => Ok(()),
        [] => Err(Errno::ESRCH.into()),
        why => Err(Failure::Failed(why.escape_ascii().to_string())),
    }
}

/// The first two that this process may use.
pub fn two_cpus() -> Outcome<[usize; 2]> {
    let cpus = thread::cpus()?.first_chunk().copied();
    cpus.ok_or_else(|| Failure::Failed("this scene needs two CPUs: pagoda run --smp 2".into()))
}
