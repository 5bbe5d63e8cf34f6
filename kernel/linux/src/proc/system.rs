//! The files that describe the whole machine.

use alloc::string::String;
use core::fmt;

use pagoda_abi::counters::Counter;
use pagoda_abi::settings::Setting;
use pagoda_abi::settings::choice::Huge;
use pagoda_core::accounting::{CpuTime, CpuUsage, cpu_usage};
use pagoda_core::machine::cpu_count;
use pagoda_core::time::{SECOND, UPTIME_AT_BOOT, boot_time};
use pagoda_core::{Native, counters, interrupts, load, sched, settings, vm};
use pagoda_hal::{Interrupt, Ipi, LEAF_ENTRIES, PAGE_SIZE, Port};

use crate::errno::{Errno, Result};
use crate::process::table::TABLE;
use crate::time;
use crate::time::clock_ticks;
use crate::vfs::buffers::Buffers;
use crate::vfs::ram_file_pages;
use crate::vfs::seq_file::Text;

/// A length that no valid value of a setting reaches.
const MAX_VALUE_LEN: usize = 64;

/// The rows of `/proc/interrupts`. Those that Linux has on x86-64 keep its labels.
const INTERRUPTS: [(Interrupt, &str, &str); 6] = [
    (Interrupt::Console, "CON", "Console interrupts"),
    (Interrupt::Virtio, "VIO", "Virtio interrupts"),
    (Interrupt::Timer, "LOC", "Local timer interrupts"),
    (Interrupt::Spurious, "SPU", "Spurious interrupts"),
    (Interrupt::Ipi(Ipi::Reschedule), "RES", "Rescheduling interrupts"),
    (Interrupt::Ipi(Ipi::Shootdown), "TLB", "TLB shootdowns"),
];

pub fn kibibytes(pages: usize) -> usize {
    pages * (PAGE_SIZE / 1024)
}

pub fn meminfo(text: &mut Text) -> Result<()> {
    let gauges = vm().gauges();
    let available = (gauges.free + gauges.clean + gauges.held.reserved + gauges.held.quarantined)
        .min(gauges.total);
    // There is no disk to buffer. Linux counts its own RAM files as both cached and shared.
    let lines = [
        ("MemTotal:", gauges.total),
        ("MemFree:", gauges.free),
        ("MemAvailable:", available),
        ("Buffers:", 0),
        ("Cached:", ram_file_pages() + gauges.clean),
        ("SwapTotal:", gauges.swap_total),
        ("SwapFree:", gauges.swap_free),
        ("Shmem:", ram_file_pages()),
        ("PageTables:", gauges.page_tables),
        ("AnonHugePages:", gauges.huge),
    ];
    lines.iter().try_for_each(|(name, pages)| writeln!(text, "{name:16}{:8} kB", kibibytes(*pages)))
}

pub fn vmstat(text: &mut Text) -> Result<()> {
    for &counter in Counter::ALL {
        writeln!(text, "{} {}", counter.name(), counters().get(counter))?;
    }
    let mut outcome = Ok(());
    Native::counters(&mut |name, value| outcome = outcome.and(writeln!(text, "{name} {value}")));
    outcome?;
    // These are the KiB read from and written to disks, and the only disk is the swap device.
    for (name, pages) in
        [("pgpgin", Counter::PagesSwappedIn), ("pgpgout", Counter::PagesSwappedOut)]
    {
        writeln!(text, "{name} {}", counters().get(pages) * kibibytes(1) as u64)?;
    }
    let gauges = vm().gauges();
    let lines = [
        ("nr_free_pages", gauges.free),
        ("nr_page_table_pages", gauges.page_tables),
        ("nr_anon_transparent_hugepages", gauges.huge / LEAF_ENTRIES),
        ("nr_reserved_pages", gauges.held.reserved),
        ("nr_quarantined_pages", gauges.held.quarantined),
        ("nr_quarantined_pages_peak", gauges.held.quarantine_peak),
    ];
    lines.iter().try_for_each(|(name, pages)| writeln!(text, "{name} {pages}"))
}

pub fn unsupported(text: &mut Text) -> Result<()> {
    crate::unsupported::report(text).or(Err(Errno::ENOMEM))
}

pub fn interrupts(text: &mut Text) -> Result<()> {
    write!(text, "{:11}", "")?;
    (0..cpu_count()).try_for_each(|cpu| write!(text, "CPU{cpu:<8}"))?;
    for (kind, label, meaning) in INTERRUPTS {
        write!(text, "\n{label}:")?;
        (0..cpu_count())
            .try_for_each(|cpu| write!(text, " {:10}", interrupts::taken(cpu, kind)))?;
        write!(text, "   {meaning}")?;
    }
    text.push(b"\n")
}

pub fn mounts(text: &mut Text) -> Result<()> {
    let mounts = [("tmpfs", "/"), ("proc", "/proc"), ("sysfs", "/sys"), ("devpts", "/dev/pts")];
    mounts.iter().try_for_each(|(kind, path)| writeln!(text, "{kind} {path} {kind} rw,nosuid 0 0"))
}

pub fn version(text: &mut Text) -> Result<()> {
    writeln!(text, "Linux version {} ({})", crate::version::RELEASE, crate::version::VERSION)
}

/// Shows `amount / unit` to two decimal places, rounded down.
fn decimal(amount: u64, unit: u64) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{}.{:02}", amount / unit, amount % unit * 100 / unit))
}

/// Each CPU's times. They add up to the uptime, whose head start counts as idle.
fn cpu_times() -> impl Iterator<Item = CpuUsage> {
    (0..cpu_count()).map(cpu_usage).map(|it| CpuUsage { idle: it.idle + UPTIME_AT_BOOT, ..it })
}

fn runnable_threads() -> usize {
    (0..cpu_count()).map(sched::runnable_on).sum()
}

pub fn uptime(text: &mut Text) -> Result<()> {
    let idle = cpu_times().map(|it| it.idle).sum();
    writeln!(text, "{} {}", decimal(time::uptime(), SECOND), decimal(idle, SECOND))
}

pub fn loadavg(text: &mut Text) -> Result<()> {
    for average in load::averages() {
        write!(text, "{} ", decimal(average + load::ONE / 200, load::ONE))?;
    }
    let table = TABLE.lock();
    let (tasks, last_pid) = (table.task_count(), table.last_pid());
    drop(table);
    writeln!(text, "{}/{tasks} {last_pid}", runnable_threads())
}

/// A niced thread's time is ordinary user time, and no CPU runs a guest. Time in interrupts is system
/// time, as on a Linux that does not count it apart, and a CPU that waits for swap is idle.
pub fn stat(text: &mut Text) -> Result<()> {
    let times = |text: &mut Text, CpuUsage { busy, idle }| {
        let [user, system, idle] = [busy.user, busy.system, idle].map(clock_ticks);
        writeln!(text, " {user} 0 {system} {idle} 0 0 0 0 0 0")
    };
    let mut all = CpuUsage { busy: CpuTime::default(), idle: 0 };
    for CpuUsage { busy, idle } in cpu_times() {
        all.busy += busy;
        all.idle += idle;
    }
    text.push(b"cpu ")?;
    times(text, all)?;
    for (cpu, usage) in cpu_times().enumerate() {
        write!(text, "cpu{cpu}")?;
        times(text, usage)?;
    }
    let created = TABLE.lock().created;
    let taken = |cpu| INTERRUPTS.map(|(kind, ..)| interrupts::taken(cpu, kind));
    writeln!(text, "intr {}", (0..cpu_count()).flat_map(taken).sum::<u64>())?;
    writeln!(text, "ctxt {}", counters().get(Counter::ContextSwitches))?;
    writeln!(text, "btime {}", (boot_time() - UPTIME_AT_BOOT) / SECOND)?;
    writeln!(text, "processes {created}\nprocs_running {}", runnable_threads())
}

pub fn show_setting(setting: Setting, text: &mut Text) -> Result<()> {
    writeln!(text, "{}", setting.display(settings().get(setting)))
}

/// Shows `huge` as Linux shows its own setting: every choice, with brackets round the current one.
/// `promote` is not Linux's, so it appears only while it is chosen.
pub fn show_huge_choices(text: &mut Text) -> Result<()> {
    let line = [
        (Huge::Always, "[always] madvise never"),
        (Huge::Madvise, "always [madvise] never"),
        (Huge::Never, "always madvise [never]"),
    ]
    .into_iter()
    .find_map(|(choice, line)| settings().is(choice).then_some(line));
    writeln!(text, "{}", line.unwrap_or("always madvise never [promote]"))
}

pub fn change_setting(setting: Setting, buffers: &mut Buffers) -> Result<()> {
    let mut bytes = [0; MAX_VALUE_LEN];
    buffers.copy_from_user(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes[..buffers.done()]);
    // An overlong write is refused whole, or trimming could turn its first bytes into a valid
    // value.
    let value = setting.parse(if buffers.remaining() == 0 { text.trim_ascii() } else { "..." });
    let value = value.inspect_err(|error| log::warn!("{error}")).or(Err(Errno::EINVAL))?;
    settings().set(setting, value);
    Ok(())
}
