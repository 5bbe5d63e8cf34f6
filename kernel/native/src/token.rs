//! The calls on tokens.

use pagoda_abi::calls::FrameName;
use pagoda_core::handle::{Handle, Token};
use pagoda_core::{reclaim, time};
use pagoda_hal::{Rights, VirtAddr};
use pagoda_vm::MAX_TRANSFER;
use pagoda_vm::mechanisms::FrameMarks;
use zerocopy::IntoBytes;

use crate::calling_thread::{Arguments, CallingThread};
use crate::deadline_after_ms;
use crate::errno::{Errno, Result};

/// Frames that are inspected between one shootdown and the next.
const INSPECTED_AT_ONCE: usize = 512;

fn rights_or_none(bits: u64) -> Result<Rights> {
    u8::try_from(bits).ok().and_then(Rights::from_bits).ok_or(Errno::EINVAL)
}

/// Decodes the rights that a program gave. `EINVAL` if there are none, or unknown ones.
pub fn rights(bits: u64) -> Result<Rights> {
    Some(rights_or_none(bits)?).filter(|rights| !rights.is_empty()).ok_or(Errno::EINVAL)
}

/// Serves `TOKEN_CREATE`: makes an empty pool of frames, and the token that owns it.
pub fn create(task: &impl CallingThread, bits: u64) -> Result<usize> {
    task.insert_handle(Handle::Token(Token::new(rights(bits)?)?))
}

/// Serves `TOKEN_DERIVE`: makes another token for the same pool.
pub fn derive(task: &impl CallingThread, token: usize, bits: u64) -> Result<usize> {
    task.insert_handle(Handle::Token(task.token(token)?.derive(rights(bits)?)?))
}

/// Serves `TOKEN_NARROW`: takes rights away from a token.
pub fn narrow(task: &impl CallingThread, token: usize, bits: u64) -> Result<usize> {
    task.token(token)?.narrow(rights_or_none(bits)?);
    Ok(0)
}

/// Serves `TOKEN_GRANT`: adds frames to the pool, and stores the name of the first.
pub fn grant(
    task: &mut impl CallingThread,
    token: usize,
    pages: usize,
    name: VirtAddr,
) -> Result<usize> {
    let token = task.token(token)?;
    let first = token.grant(pages, || task.preempt_killable().is_ok())?;
    reclaim::check_watermark();
    task.write(name, &first).inspect_err(|_| _ = token.revoke(first, pages)).map(|()| 0)
}

/// Serves `TOKEN_REVOKE`: takes frames out of the pool.
pub fn revoke(
    task: &mut impl CallingThread,
    token: usize,
    name: VirtAddr,
    pages: usize,
) -> Result<usize> {
    let token = task.token(token)?;
    token.revoke(task.read(name)?, pages)?;
    Ok(0)
}

/// Serves `TOKEN_LOAD`: reads one word of a frame.
pub fn load(
    task: &mut impl CallingThread,
    [token, name, offset, word]: [usize; 4],
) -> Result<usize> {
    let token = task.token(token)?;
    let value = token.load(task.read(VirtAddr(name))?, offset)?;
    task.write(VirtAddr(word), &value).map(|()| 0)
}

/// Serves `TOKEN_INSPECT`: stores each frame's marks, and clears those in `clear`.
pub fn inspect(
    task: &mut impl CallingThread,
    [token, name, pages, to, clear]: [usize; 5],
) -> Result<usize> {
    let token = task.token(token)?;
    let clear = u8::try_from(clear).ok().and_then(FrameMarks::from_bits);
    let clear = clear.filter(|it| !it.contains(FrameMarks::SWAPPED)).ok_or(Errno::EINVAL)?;
    let first: FrameName = task.read(VirtAddr(name))?;
    for done in (0..pages).step_by(INSPECTED_AT_ONCE) {
        let (len, to) = (INSPECTED_AT_ONCE.min(pages - done), VirtAddr(to.saturating_add(done)));
        // A bad buffer must be found before any bit is cleared.
        task.write_bytes(to, &[0; INSPECTED_AT_ONCE][..len])?;
        let mut found = [FrameMarks::empty(); INSPECTED_AT_ONCE];
        token.inspect(first.offset(done as u64), &mut found[..len], clear)?;
        task.write_bytes(to, &found.map(|marks| marks.bits())[..len])?;
        task.preempt_killable()?;
    }
    Ok(0)
}

/// Serves `TOKEN_AWAIT_NOTICE`: waits until the kernel asks the pool's owner for memory.
pub fn await_notice(task: &impl CallingThread, token: usize, timeout_ms: u64) -> Result<usize> {
    let token = task.token(token)?;
    let notice = || token.notice(time::now()).transpose();
    let waited = reclaim::NOTICES.wait_until(deadline_after_ms(timeout_ms), notice);
    Ok(waited.map_err(|error| Errno::from(error).without_restart())??)
}

/// Swaps out the named frames, and returns how many. As with `write`, an error is reported only if
/// nothing has been done.
pub fn evict(
    task: &mut impl CallingThread,
    token: usize,
    names: VirtAddr,
    count: usize,
) -> Result<usize> {
    let token = task.token(token)?;
    let mut evicted = 0;
    let outcome = (0..count).step_by(MAX_TRANSFER).try_for_each(|done| {
        let batch = &mut [FrameName::default(); MAX_TRANSFER][..MAX_TRANSFER.min(count - done)];
        let from = names.0.saturating_add(done.saturating_mul(size_of::<FrameName>()));
        task.read_bytes(VirtAddr(from), batch.as_mut_bytes())?;
        evicted += token.evict(batch)?;
        task.preempt_killable()
    });
    if evicted > 0 { Ok(evicted) } else { outcome.and(Ok(0)) }
}
