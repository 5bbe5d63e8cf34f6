//! The columns that Linux adds to a table.

use pagoda_abi::settings::choice::Huge;
use pagoda_abi::settings::{Choice, Setting};

use super::{Benchmark, Side};
use crate::options::{Assignment, Kernel, Options};

/// A side, and how Linux is booted for it.
#[derive(Clone, Copy, Debug)]
pub struct LinuxSide {
    pub side: Side,
    /// The value of `--kernel` that adds this side.
    pub kernel: Kernel,
    /// Whether it has huge pages everywhere. If not, it follows the setting `huge`, but stock Linux
    /// keeps its own default.
    pub huge_pages: bool,
}

const fn new(kernel: Kernel, label: &'static str, argument: &'static str) -> LinuxSide {
    LinuxSide { side: Side { label, settings: "", argument }, kernel, huge_pages: false }
}

const BEST: LinuxSide = new(Kernel::Linux, "Linux", "");
const HUGE: LinuxSide =
    LinuxSide { huge_pages: true, ..new(Kernel::Linux, "Linux, huge pages", "") };
const STOCK: LinuxSide = new(Kernel::LinuxStock, "Linux, stock", "");

/// For a workload that has no memory which a huge page could back.
pub const SMALL_PAGES: &[LinuxSide] = &[BEST, STOCK];
/// For any other: huge pages can decide such a comparison either way.
pub const BOTH_PAGE_SIZES: &[LinuxSide] = &[BEST, HUGE, STOCK];
/// Linux's two ways to have user code serve a fault.
pub const MISSES: &[LinuxSide] = &[
    new(Kernel::Linux, "Linux SIGSEGV", ":signal"),
    new(Kernel::Linux, "Linux userfaultfd", ":userfaultfd"),
    new(Kernel::LinuxStock, "Linux SIGSEGV, stock", ":signal"),
    new(Kernel::LinuxStock, "Linux userfaultfd, stock", ":userfaultfd"),
];

/// Each side that Linux has in any table, once.
pub fn every_side() -> impl Iterator<Item = &'static LinuxSide> {
    BOTH_PAGE_SIZES.iter().chain(MISSES)
}

impl Benchmark {
    /// The sides that `--kernel KERNEL` adds, each with the options that boot it on `machine`.
    pub fn on_linux(&self, kernel: Kernel, machine: &Options) -> Vec<(Side, Options)> {
        let boot = |it: &LinuxSide| {
            let given = machine.settings.iter().copied().filter(|it| it.0 == Setting::Huge);
            let own = it.huge_pages.then(|| Assignment(Setting::Huge, Huge::Always.value()));
            let settings = given.filter(|_| kernel == Kernel::Linux).chain(own).collect();
            (it.side, Options { kernel, settings, ..machine.clone() })
        };
        self.linux_sides.iter().filter(|it| it.kernel == kernel).map(boot).collect()
    }
}
