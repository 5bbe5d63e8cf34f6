//! The part of QEMU's plugin interface that this plugin uses, from version 1 to 7.
//!
//! Only the callbacks for translation and for a reset have changed. Up to version 6 they get the
//! plugin's ID first. From 7 they get, last, a word that was given when they were registered. Both
//! functions are declared here with that further word, which an older QEMU does not look at.
//! The function that gives an instruction's bytes has changed too: see [`instruction_bytes`].

use std::env;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

pub type Id = u64;
pub type Block = *mut c_void;
pub type Instruction = *mut c_void;
pub type AccessInfo = u32;

pub const NO_REGISTERS: c_int = 0;
pub const LOADS_AND_STORES: c_int = 3;

unsafe extern "C" {
    /// See [`translated_instructions`] for the callback's arguments.
    pub fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: Id,
        callback: extern "C" fn(*mut c_void, *mut c_void),
        data: usize,
    );
    /// Soon drops all translated code and every callback, and then calls `callback`. Pass the ID as
    /// `data` too, so that the callback gets it in every version.
    pub fn qemu_plugin_reset(id: Id, callback: extern "C" fn(Id), data: Id);
    fn qemu_plugin_tb_n_insns(block: Block) -> usize;
    fn qemu_plugin_tb_get_insn(block: Block, index: usize) -> Instruction;
    fn qemu_plugin_insn_vaddr(instruction: Instruction) -> u64;
    fn qemu_plugin_insn_size(instruction: Instruction) -> usize;
    fn qemu_plugin_insn_data(instruction: Instruction, to: *mut u8, len: usize) -> *const u8;
    pub fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Instruction,
        callback: extern "C" fn(cpu: c_uint, data: usize),
        flags: c_int,
        data: usize,
    );
    pub fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Instruction,
        callback: extern "C" fn(cpu: c_uint, AccessInfo, address: u64, data: usize),
        flags: c_int,
        kinds: c_int,
        data: usize,
    );
    pub fn qemu_plugin_mem_is_store(info: AccessInfo) -> bool;
    pub fn qemu_plugin_hwaddr_is_io(hardware: *const c_void) -> bool;
    pub fn qemu_plugin_get_hwaddr(info: AccessInfo, address: u64) -> *const c_void;
    pub fn qemu_plugin_hwaddr_phys_addr(hardware: *const c_void) -> u64;
}

/// Returns the instructions of the block that is being translated, each with its address.
///
/// # Safety
/// These are the two arguments of a translation callback, and the result is used only within it.
pub unsafe fn translated_instructions(
    first: *mut c_void,
    second: *mut c_void,
) -> Vec<(Instruction, u64)> {
    let block = if VERSION.load(Relaxed) >= 7 { first } else { second };
    // SAFETY: the caller's promise.
    unsafe {
        let all = (0..qemu_plugin_tb_n_insns(block)).map(|nth| qemu_plugin_tb_get_insn(block, nth));
        all.map(|instruction| (instruction, qemu_plugin_insn_vaddr(instruction))).collect()
    }
}

/// Returns an instruction's bytes as a little-endian number, unless it has more than eight.
///
/// Before version 3 QEMU returns a pointer to them, and looks at no further argument. Since then it
/// copies them, and returns how many there are.
///
/// # Safety
/// The instruction is being translated.
pub unsafe fn instruction_bytes(instruction: Instruction) -> Option<u64> {
    let mut bytes = [0; 8];
    // SAFETY: the caller's promise. Either way, `len` bytes are copied.
    unsafe {
        let len = Some(qemu_plugin_insn_size(instruction)).filter(|&len| len <= bytes.len())?;
        let returned = qemu_plugin_insn_data(instruction, bytes.as_mut_ptr(), len);
        if VERSION.load(Relaxed) < 3 {
            bytes.as_mut_ptr().copy_from_nonoverlapping(returned, len);
        }
    }
    Some(u64::from_le_bytes(bytes))
}

/// The version of the interface that the plugin claims. Each QEMU takes only a range of them.
#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: AtomicI32 = AtomicI32::new(1);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = choose_version;

/// QEMU checks the version before it passes the plugin its arguments, and no symbol tells QEMU 11.0
/// from 11.1. So this runs as the library is loaded, and finds `interface` on QEMU's command line.
extern "C" fn choose_version() {
    let mut words = env::args_os().skip_while(|word| word != "-plugin");
    let version = words.find_map(|word| word.to_str()?.rsplit_once(",interface=")?.1.parse().ok());
    VERSION.store(version.unwrap_or(1), Relaxed);
}
