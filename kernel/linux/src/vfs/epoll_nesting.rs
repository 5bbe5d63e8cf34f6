//! Which epoll instances watch which others.
//!
//! A wake-up and a look at an instance both recurse along such links, and the wake-up holds locks
//! as it goes. So the links must form no loop, and no long chain. A link is recorded here before its
//! interest is added, and stays until that has been removed.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use pagoda_core::sync::Lock;

use super::open_file::OpenFile;
use crate::errno::{Errno, Result};

/// The most links that one chain may have, as Linux's `EP_MAX_NESTS`.
pub const MAX_DEPTH: usize = 4;
/// How many links there may be in all. It bounds the time that adding one takes.
const MAX_LINKS: usize = 4096;

/// The closed flags of the instance that watches, and of the one that is watched. Their addresses
/// tell instances apart.
type Link = [Arc<AtomicBool>; 2];
const OUTER: usize = 0;
const INNER: usize = 1;

static LINKS: Lock<Vec<Link>> = Lock::new(Vec::new());

/// Counts the links of the longest chain that leads on from the `end` of `link`, away from its
/// other end. It stops counting at [`MAX_DEPTH`].
fn chain_beyond(links: &[Link], link: &Link, end: usize) -> Result<usize> {
    let (mut reached, mut next) = (Vec::new(), Vec::new());
    reached.try_reserve_exact(links.len())?;
    next.try_reserve_exact(links.len())?;
    reached.push(Arc::as_ptr(&link[end]));
    for length in 0..MAX_DEPTH {
        let onward =
            links.iter().filter(|it| reached.binary_search(&Arc::as_ptr(&it[1 - end])).is_ok());
        next.clear();
        next.extend(onward.map(|it| Arc::as_ptr(&it[end])));
        if next.is_empty() {
            return Ok(length);
        }
        next.sort_unstable();
        core::mem::swap(&mut reached, &mut next);
    }
    Ok(MAX_DEPTH)
}

/// Records that `outer` is about to watch `inner`. `ELOOP` if that would make a chain too long,
/// which a loop always does.
pub fn add(outer: &OpenFile, inner: &OpenFile) -> Result<()> {
    let link = [outer.closed_flag()?, inner.closed_flag()?];
    let mut links = LINKS.lock();
    links.retain(|link| !link.iter().any(|closed| closed.load(Relaxed)));
    if links.len() == MAX_LINKS {
        return Err(Errno::ENOSPC);
    }
    links.try_reserve(1)?;
    links.push(link.clone());
    let outcome = chain_beyond(&links, &link, OUTER).and_then(|above| {
        let length = above + 1 + chain_beyond(&links, &link, INNER)?;
        if length > MAX_DEPTH { Err(Errno::ELOOP) } else { Ok(()) }
    });
    outcome.inspect_err(|_| drop(links.pop()))
}

/// Takes back one [`add`].
pub fn remove(outer: &OpenFile, inner: &OpenFile) {
    let flags = [outer, inner].map(|file| file.closed.get().map(Arc::as_ptr));
    let mut links = LINKS.lock();
    let is_same = |link: &Link| link.each_ref().map(|flag| Some(Arc::as_ptr(flag))) == flags;
    if let Some(at) = links.iter().position(is_same) {
        links.swap_remove(at);
    }
}

/// Frees the links of instances that have been closed, as all have been at power-off.
pub fn clear() {
    *LINKS.lock() = Vec::new();
}
