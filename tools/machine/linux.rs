//! The parameters that make Linux a fair baseline, in an emulator and in an image alike.

use pagoda_abi::settings::Choice;
use pagoda_abi::settings::choice::Huge;

use crate::options::{Kernel, Options};

/// When a busy host keeps QEMU waiting, Linux's check of the timer panics, and its check of the
/// time-stamp counter changes to a far slower clock. Pagoda makes neither check.
const TRUSTING_CLOCKS: &str = "no_timer_check tsc=reliable";

/// Turns off the hardening and the accounting that Debian turns on, and that Pagoda does not have.
/// Random addresses would also make QEMU translate a program's code anew at each start.
const AT_ITS_BEST: &str = "mitigations=off init_on_alloc=0 randomize_kstack_offset=off \
    hardened_usercopy=off norandmaps lsm=capability cgroup_disable=memory psi=0 audit=0 nowatchdog";

/// Leaves out self-tests and preparations for tracing, which are most of a boot's instructions.
/// The self-tests of the ciphers would still be running beside the program.
const QUICK_BOOT: &str = "cryptomgr.notests \
    initcall_blacklist=trace_eval_init,ftrace_check_for_weak_functions,jent_mod_init";

/// The first hides FSRS, by Linux's number for it. With that feature `memset` is a `rep stosb`, which
/// QEMU runs a byte at a time. `-cpu` cannot hide it, since QEMU before 8.0 refuses the name.
///
/// The others boot on one CPU, and have our init start the rest. Linux patches its own code as it
/// boots, and another CPU in QEMU 7.2 can go on running a half-patched instruction, which is fatal.
/// Without `noreplace-smp`, Linux would spend time taking its lock prefixes out and putting them back.
pub const LINUX_EMULATED: &str = "clearcpuid=395 maxcpus=1 noreplace-smp pagoda.start_cpus";

/// Pagoda leaves the CPU at the frequency that the firmware chose, and idles with `hlt`. These make
/// Linux do the same, where it would ask for turbo frequencies and sleep deeply. `intel_pstate`
/// ignores its own switch if the firmware has turned HWP on, hence `cpufreq.off` as well.
pub const LINUX_ON_HARDWARE: &str =
    "intel_pstate=disable amd_pstate=disable cpufreq.off=1 idle=halt";

/// What `--kernel linux` or `--kernel linux-stock` puts on Linux's command line on any machine.
pub fn linux_parameters(options: &Options) -> String {
    if options.kernel == Kernel::LinuxStock {
        return TRUSTING_CLOCKS.into();
    }
    let given = super::settings(options);
    // Linux has no `promote`.
    let huge_pages = match [Huge::Madvise, Huge::Never].map(|choice| choice.is_on_line(&given)) {
        [true, _] => "madvise",
        [_, true] => "never",
        _ => "always",
    };
    format!("{TRUSTING_CLOCKS} {AT_ITS_BEST} {QUICK_BOOT} transparent_hugepage={huge_pages}")
}
