//! Forked workers that all use the same memory: a pool that they write, or swapped data that they read.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_runtime::linux::MADV_PAGEOUT;
use pagoda_runtime::memory::{Memory, PAGE_SIZE};
use pagoda_runtime::vm::{Counter, Counters};
use pagoda_runtime::{Errno, Result, io, process};

use crate::measure::*;

/// Starts so many children, and measures from before the first until each has done its `work` and is
/// still alive. Returns that interval, and by how many KiB the page tables have grown.
fn with_workers(count: usize, metric: &str, work: impl Fn()) -> Result<(Interval, f64)> {
    let kibibytes =
        || Counters::meminfo()?.named("PageTables").map(|it| it as f64).ok_or(Errno::ENOENT);
    let ((finished, announce), (released, release)) = (io::pipe()?, io::pipe()?);
    let start = |_| {
        process::fork(|| {
            work();
            announce.write_all(&[0]).and_then(|()| released.read_exact(&mut [0])).is_err().into()
        })
    };
    let before = kibibytes()?;
    let (interval, children) = Interval::of(|| {
        once(metric, 1, || {
            let children = Result::<Vec<_>>::from_iter((0..count).map(start))?;
            (0..count).try_for_each(|_| finished.read_exact(&mut [0])).and(Ok(children))
        })
    })?;
    let growth = kibibytes()? - before;
    (0..count).try_for_each(|_| release.write_all(&[0]))?;
    children.into_iter().try_for_each(reap).and(Ok((interval, growth)))
}

/// Twenty workers each write to every page of a pool of 128 MiB, unless told, that nobody has touched.
/// Their parent reads it all, which gives it tables for the pool, and then starts twenty more.
pub fn shared_pool(mebibytes: &str) -> Result<()> {
    const WORKERS: usize = 20;
    let pool = Memory::shared(number(mebibytes, 128)?.saturating_mul(MIB))?;
    let write = || (0..pool.pages()).for_each(|page| _ = pool.page(page).fetch_add(1, Relaxed));
    let (interval, tables) = with_workers(WORKERS, "time for all workers", write)?;
    report("tables per worker", "KiB", tables / WORKERS as f64);
    interval.report("faults per worker", Counter::Faults, WORKERS);
    assert!((0..pool.pages()).all(|page| pool.page(page).load(Relaxed) == WORKERS));
    let (_, tables) = with_workers(WORKERS, "time for twenty more", write)?;
    report("tables for each of those", "KiB", tables / WORKERS as f64);
    Ok(())
}

/// Eight workers read 4 MiB of their parent's that is in swap. Each first writes to every leaf table,
/// so that none is shared.
pub fn swap_readers(_: &str) -> Result<()> {
    const BYTES: usize = 4 * MIB;
    let data = Memory::anonymous(BYTES)?;
    stamp(&data, 1);
    data.advise(0..BYTES, MADV_PAGEOUT)?;
    let read = || {
        (0..data.pages())
            .step_by(MIB / PAGE_SIZE)
            .for_each(|page| data.page(page).store(1 + page, Relaxed));
        assert_stamped(&data, 1);
    };
    let (interval, _) = with_workers(8, "time for all workers", read)?;
    interval.report("times that each page is read", Counter::PagesSwappedIn, data.pages());
    Ok(())
}
