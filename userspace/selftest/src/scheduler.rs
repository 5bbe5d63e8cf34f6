//! Who runs when a thread wakes.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use pagoda_runtime::{Result, io, thread};

cases! {
    a_greedy_thread_gives_way_to_one_that_it_wakes,
}

fn a_greedy_thread_gives_way_to_one_that_it_wakes() -> Result<()> {
    // Fewer than fill a pipe, so the writer never blocks.
    const WRITES: usize = 60_000;
    static READ: AtomicUsize = AtomicUsize::new(0);
    thread::run_on(&thread::cpus()?[..1])?;
    let (output, input) = io::pipe()?;
    thread::spawn(move || {
        while let Ok(count @ 1..) = output.read(&mut [0; 4096]) {
            READ.fetch_add(count, SeqCst);
        }
    })?;
    let mut read_at_once = 0;
    for written in 1..WRITES {
        input.write_all(&[0])?;
        read_at_once = if READ.load(SeqCst) == written { read_at_once + 1 } else { 0 };
        if read_at_once == 8 {
            return Ok(());
        }
    }
    panic!("the reader waited for the end of each slice")
}
