//! On a terminal, Ctrl-C and Ctrl-\ end the command that is running, and not the shell.
//! Ctrl-Z is ignored, since there is no way to continue a job.
#![allow(unsafe_code)]

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pagoda_runtime::io::{self, Poll, STDIN};
use pagoda_runtime::linux::{SIGINT, SIGQUIT, SIGTSTP};
use pagoda_runtime::signal;

const ENDING: [u32; 2] = [SIGINT, SIGQUIT];

static CAUGHT: AtomicBool = AtomicBool::new(false);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_signal: u32) {
    INTERRUPTED.store(true, Relaxed);
}

pub fn catch() {
    if STDIN.is_terminal() {
        CAUGHT.store(true, Relaxed);
        // SAFETY: the handler only stores a flag.
        ENDING.into_iter().for_each(|key| _ = unsafe { signal::catch(key, note) });
        let _ = signal::ignore(SIGTSTP);
    }
}

/// For a new child, which a key must end even before it has become its program.
pub fn release() {
    if CAUGHT.load(Relaxed) {
        ENDING.into_iter().for_each(|key| _ = signal::reset(key));
        if interrupted() {
            let _ = signal::kill(pagoda_runtime::process::id(), SIGINT);
        }
    }
}

/// For a new child in the background, which the keys are not meant for.
pub fn ignore() {
    ENDING.into_iter().for_each(|key| _ = signal::ignore(key));
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

pub fn take_interrupt() -> bool {
    INTERRUPTED.swap(false, Relaxed)
}

/// False if a key cut the wait short.
pub fn await_input() -> bool {
    !CAUGHT.load(Relaxed) || !interrupted() && io::poll(&mut [Poll::readable(STDIN)], None).is_ok()
}
