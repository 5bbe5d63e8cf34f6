//! Runs the program as an ordinary user.

use core::ffi::CStr;

use pagoda_runtime::io::{STDERR, STDIN, STDOUT};
use pagoda_runtime::{Errno, Result, process};

/// Takes on the IDs in `ids`, which is `USER GROUP`, for good.
pub fn assume(ids: &CStr) -> Result<()> {
    let parse = |(user, group): (&str, &str)| user.parse().ok().zip(group.parse().ok());
    let (user, group) =
        ids.to_str().ok().and_then(|it| parse(it.split_once(' ')?)).ok_or(Errno::EINVAL)?;
    // A program can open `/dev/stdout` and its like only if they are its user's.
    [STDIN, STDOUT, STDERR].into_iter().try_for_each(|stream| stream.set_owner(user, group))?;
    process::set_ids(user, group)
}
