//! Logs every load and store of every CPU, for `pagoda_simulator::contention`.
//!
//! It asks nothing of the guest's kernel, so that Linux can be measured too. The program says what
//! counts with markers, which are instructions that do nothing: see `pagoda_abi::calls::MARKER_BASE`.
//! Each CPU may have a thread of its own in QEMU, so each has its own log.

use std::ffi::{c_uint, c_void};
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

use anyhow::{Context, Result};
use pagoda_abi::calls::{MARKER_BASE, MARKER_OPERATION, PHASE_COUNT};
use pagoda_simulator::contention::{Access, CpuLog, report};
use pagoda_simulator::paging::Arch;

use crate::qemu::*;
use crate::{Arguments, abort};

/// Aligned, so that QEMU's threads do not contend themselves.
#[derive(Default)]
#[repr(align(128))]
struct Cpu(Mutex<CpuLog>);

struct Plugin {
    arch: Arch,
    results: String,
    cpus: Vec<Cpu>,
}

static PLUGIN: OnceLock<Plugin> = OnceLock::new();
static IS_COUNTING: AtomicBool = AtomicBool::new(false);

fn plugin() -> &'static Plugin {
    PLUGIN.get().expect("it is set before any callback is registered")
}

impl Cpu {
    fn log(&self) -> MutexGuard<'_, CpuLog> {
        self.0.lock().expect("a panic in a callback ends QEMU")
    }
}

/// Starts to watch for markers. The counts go to the file `results`.
pub fn install(id: Id, results: &str, arguments: &Arguments) -> Result<()> {
    let cpus = (0..arguments.number("cpus")?).map(|_| Cpu::default()).collect();
    let plugin = Plugin { arch: arguments.arch()?, results: results.into(), cpus };
    PLUGIN.get_or_init(|| plugin);
    // SAFETY: the ID is this plugin's.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, 0) };
    Ok(())
}

/// The bytes of the marker that says `signal`.
fn marker(arch: Arch, signal: usize) -> u64 {
    let operand = (MARKER_BASE + signal) as u64;
    match arch {
        Arch::X86_64 => operand << 24 | 0x80_1f_0f, // nopl OPERAND(%rax)
        Arch::Aarch64 => 0xd280_001f | operand << 5, // movz xzr, #OPERAND
        Arch::Armv7 => 0xf5df_f000 | operand,       // pld [pc, #OPERAND]
    }
}

extern "C" fn on_translation(first: *mut c_void, second: *mut c_void) {
    let arch = plugin().arch;
    // SAFETY: these are the callback's own arguments, and the instructions are being translated.
    unsafe {
        for (it, address) in translated_instructions(first, second) {
            let bytes = instruction_bytes(it);
            match (0..=MARKER_OPERATION).find(|&signal| bytes == Some(marker(arch, signal))) {
                Some(signal) => {
                    qemu_plugin_register_vcpu_insn_exec_cb(it, on_marker, NO_REGISTERS, signal)
                }
                None => {
                    let data = address as usize;
                    qemu_plugin_register_vcpu_mem_cb(
                        it,
                        on_access,
                        NO_REGISTERS,
                        LOADS_AND_STORES,
                        data,
                    )
                }
            }
        }
    }
}

extern "C" fn on_access(cpu: c_uint, info: AccessInfo, address: u64, instruction: usize) {
    if !IS_COUNTING.load(Relaxed) {
        return;
    }
    // SAFETY: the handle is that of the access which this callback is told of, and is used at once.
    let access = unsafe {
        let hardware = qemu_plugin_get_hwaddr(info, address);
        if hardware.is_null() || qemu_plugin_hwaddr_is_io(hardware) {
            return;
        }
        Access {
            physical: qemu_plugin_hwaddr_phys_addr(hardware),
            stored_by: qemu_plugin_mem_is_store(info).then_some(instruction as u64),
        }
    };
    plugin().cpus[cpu as usize].log().note(access);
}

extern "C" fn on_marker(cpu: c_uint, signal: usize) {
    let plugin = plugin();
    if signal == MARKER_OPERATION {
        plugin.cpus[cpu as usize].log().operations += 1;
        return;
    }
    let was_counting = IS_COUNTING.swap(false, Relaxed);
    let mut logs = Vec::from_iter(plugin.cpus.iter().map(Cpu::log));
    if signal == PHASE_COUNT {
        logs.iter_mut().for_each(|log| **log = CpuLog::default());
        IS_COUNTING.store(true, Relaxed);
    } else if was_counting {
        // The command kills QEMU without warning, so this cannot wait until the end.
        let results = report(logs.iter().map(|log| &**log)).to_string();
        let written = fs::write(&plugin.results, results).context("cannot write the results");
        written.unwrap_or_else(|error| abort(&error));
    }
}
