//! Reports a panic and halts. It takes no lock and allocates nothing, since either may be at fault.

use core::fmt::Write;
use core::panic::PanicInfo;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_core::Native;
use pagoda_core::machine::cpu_count;
use pagoda_drivers::console::Unlocked;
use pagoda_hal::{Halt, Mmu, Port, Stopped};

const DEEPEST_BACKTRACE: usize = 48;
const NOBODY: usize = usize::MAX;

/// The CPU that panicked first, which alone prints a report.
static REPORTER: AtomicUsize = AtomicUsize::new(NOBODY);

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    match REPORTER.compare_exchange(NOBODY, Native::cpu(), Relaxed, Relaxed) {
        Ok(_) => {
            Native::stop_other_cpus();
            let _ = report(info);
        }
        // Another CPU is reporting, and is about to stop this one.
        Err(reporter) if reporter != Native::cpu() => loop {
            Native::relax();
        },
        Err(_) => {}
    }
    Native::halt(Halt::Panic)
}

fn report(info: &PanicInfo) -> core::fmt::Result {
    // A stopped CPU may have left a line unfinished.
    write!(Unlocked, "\npagoda: panic: {}", info.message())?;
    if let Some(location) = info.location() {
        write!(Unlocked, " at {}:{}", location.file(), location.line())?;
    }
    write!(Unlocked, "\npagoda: build {}", crate::banner::build_id())?;
    for cpu in (0..cpu_count()).filter(|&cpu| cpu != Native::cpu()) {
        match Native::stopped_at(cpu) {
            Some(Stopped { pc, frame }) => {
                write!(Unlocked, "\npagoda: CPU {cpu} was at: {pc:#x}")?;
                write_callers(frame)?;
            }
            None => write!(
                Unlocked,
                "\npagoda: CPU {cpu} has not started, or is stuck in a kernel loop"
            )?,
        }
    }
    // This line comes last, so whoever reads it has the whole report.
    write!(Unlocked, "\npagoda: CPU {} panicked\npagoda: backtrace:", Native::cpu())?;
    write_callers(Native::frame_pointer())?;
    writeln!(Unlocked)
}

/// Prints the return addresses in the chain of frame records from `frame`. The chain continues
/// through an exception in the kernel, and a damaged one only ends early.
fn write_callers(mut frame: usize) -> core::fmt::Result {
    for _ in 0..DEEPEST_BACKTRACE {
        let record = [0, size_of::<usize>()].map(|offset| Native::peek(frame.wrapping_add(offset)));
        let [Some(caller), Some(return_address)] = record else { break };
        write!(Unlocked, " {return_address:#x}")?;
        frame = caller;
    }
    Ok(())
}
