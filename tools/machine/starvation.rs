//! Measures how much of a run the guest spent waiting for a busy host.
//!
//! A guest CPU is a thread of QEMU's. While that thread is runnable but not running, the guest's
//! clock goes on, so a guest CPU that waits for another's answer times the host's scheduler. Linux
//! reports each thread's wait in `schedstat`, and, if the host is itself a guest, the time that its
//! hypervisor withheld as steal time. QEMU's other threads are left out: when the guest keeps every
//! core busy they wait long even on an idle host, and the guest runs on meanwhile.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::monitor::Monitor;
use crate::host::scratch::Scratch;

/// QEMU can exit as soon as the program does, so its threads are read as it runs.
const PERIOD: Duration = Duration::from_millis(50);
const CONNECT_PERIOD: Duration = Duration::from_millis(10);
/// Over less time than this, a single time slice or tick of steal time would count for too much.
const SHORTEST_WINDOW: Duration = Duration::from_millis(250);
/// The unit of `/proc/stat`, in seconds.
const TICK: f64 = 0.01;

/// Running totals, in seconds.
struct Reading {
    at: Instant,
    /// The time that each guest CPU's thread has spent on a run queue.
    waits: Vec<f64>,
    /// The time that all the host's CPUs have wanted to run, which includes `stolen`.
    wanted: f64,
    stolen: f64,
}

impl Reading {
    /// `None` once a thread has ended, or if the host keeps no such statistics.
    fn take(threads: &[i64]) -> Option<Self> {
        let wait = |thread| {
            let text = fs::read_to_string(format!("/proc/{thread}/task/{thread}/schedstat"));
            Some(text.ok()?.split(' ').nth(1)?.parse::<f64>().ok()? / 1e9)
        };
        let waits = threads.iter().map(wait).collect::<Option<_>>()?;
        let (wanted, stolen) = parse_stat(&fs::read_to_string("/proc/stat").ok()?)?;
        Some(Self { at: Instant::now(), waits, wanted, stolen })
    }
}

/// The wanted and the stolen seconds in the first line of `/proc/stat`.
fn parse_stat(text: &str) -> Option<(f64, f64)> {
    let ticks = text.lines().next()?.split_whitespace().skip(1).map(|it| it.parse().ok());
    let ticks: Vec<f64> = ticks.collect::<Option<_>>()?;
    let [user, nice, system, _idle, _iowait, irq, softirq, steal] = *ticks.first_chunk()?;
    Some((TICK * (user + nice + system + irq + softirq + steal), TICK * steal))
}

/// What the host's scheduler reported during one boot.
#[derive(Default)]
pub struct HostReadings(Vec<Reading>);

impl HostReadings {
    /// Takes readings of the QEMU in `scratch` for as long as `work` lasts.
    pub fn during<T>(scratch: &Scratch, work: impl FnOnce() -> T) -> (Self, T) {
        let (working, done) = mpsc::channel();
        thread::scope(|scope| {
            let reader = scope.spawn(move || Self::take_until(&done, scratch));
            let result = work();
            drop(working);
            (reader.join().expect("reading does not panic"), result)
        })
    }

    fn take_until(done: &Receiver<()>, scratch: &Scratch) -> Self {
        let goes_on = |period| done.recv_timeout(period) == Err(RecvTimeoutError::Timeout);
        let threads = loop {
            match Monitor::connect(scratch).and_then(|mut monitor| monitor.threads()) {
                Ok(threads) => break threads,
                Err(_) if goes_on(CONNECT_PERIOD) => {}
                Err(_) => return Self::default(),
            }
        };
        let mut readings = Vec::from_iter(Reading::take(&threads));
        while goes_on(PERIOD) {
            readings.extend(Reading::take(&threads));
        }
        readings.extend(Reading::take(&threads));
        Self(readings)
    }

    /// The share of the last `span` for which the worst-served guest CPU was ready to run but did
    /// not, from 0 to 1. `None` if the host does not tell, or the boot was too short to see.
    pub fn wait_in_last(&self, span: Duration) -> Option<f64> {
        let (last, earlier) = self.0.split_last()?;
        let covers = |it: &&Reading| last.at - it.at >= span.max(SHORTEST_WINDOW);
        let first = earlier.iter().rfind(covers).or(earlier.first())?;
        let elapsed = (last.at - first.at).as_secs_f64();
        let waits = last.waits.iter().zip(&first.waits).map(|(now, then)| now - then);
        let queued = waits.fold(0.0, f64::max) / elapsed;
        let stolen = (last.stolen - first.stolen) / (last.wanted - first.wanted).max(elapsed);
        (last.at - first.at >= PERIOD).then(|| (queued + stolen).clamp(0.0, 1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is the milliseconds elapsed, waited by two guest CPUs, wanted and stolen.
    fn wait(rows: &[[u32; 5]], span_ms: u64) -> Option<f64> {
        let start = Instant::now();
        let reading = |row: &[u32; 5]| {
            let [at, one, other, wanted, stolen] = row.map(|it| f64::from(it) / 1e3);
            let at = start + Duration::from_secs_f64(at);
            Reading { at, waits: vec![one, other], wanted, stolen }
        };
        let readings = HostReadings(rows.iter().map(reading).collect());
        readings.wait_in_last(Duration::from_millis(span_ms)).map(|it| (100.0 * it).round())
    }

    #[test]
    fn the_worst_served_cpu_counts_with_the_steal_time() {
        assert_eq!(wait(&[[0; 5], [1000, 10, 500, 2000, 0]], 1000), Some(50.0));
        assert_eq!(wait(&[[0; 5], [1000, 10, 20, 2000, 600]], 1000), Some(32.0));
        // A guest that sleeps loses little, even if all that it wanted was stolen.
        assert_eq!(wait(&[[0; 5], [1000, 0, 0, 20, 20]], 1000), Some(2.0));
    }

    #[test]
    fn a_long_boot_does_not_dilute_a_short_program() {
        let rows = [[0; 5], [3000, 0, 0, 3000, 0], [3400, 0, 200, 3800, 0]];
        assert_eq!(wait(&rows, 400), Some(50.0));
        assert_eq!(wait(&rows[..1], 400), None);
    }

    #[test]
    fn idle_time_is_not_wanted() {
        assert_eq!(parse_stat("cpu  100 0 50 9000 70 0 0 50 0 0\ncpu0 1\n"), Some((2.0, 0.5)));
        assert_eq!(parse_stat("cpu  100 0\n"), None);
    }
}
