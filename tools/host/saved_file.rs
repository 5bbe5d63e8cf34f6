//! Reads files that an earlier run saved, without trusting their size or their contents.
//!
//! Each kind of file has a limit. A regular file over it is refused before a byte is read. A pipe
//! or a device has no size to ask for, so it is refused when it passes the limit. A kind that can
//! be too large to parse in 1 GB of memory also goes through [`ensure_room_to_parse`].

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::MIB;

/// The limit for JSON that becomes one [`Value`], which can take a hundred times the text's size.
pub const JSON_LIMIT: u64 = 4 * MIB;

/// A reader that fails, where [`Read::take`] would end quietly, once it has given `limit` bytes.
pub struct Bounded<R> {
    input: io::Take<R>,
    limit: u64,
}

impl<R: Read> Bounded<R> {
    /// `limit` is a whole number of mebibytes, in bytes.
    pub fn new(input: R, limit: u64) -> Self {
        Self { input: input.take(limit + 1), limit }
    }

    /// Reads all that is left.
    pub fn bytes(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map(|_| bytes)
    }
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        if self.input.limit() == 0 { Err(too_large(self.limit)) } else { Ok(count) }
    }
}

fn too_large(limit: u64) -> io::Error {
    let reason = format!("it is too large: the limit for such a file is {} MiB", limit / MIB);
    io::Error::new(io::ErrorKind::FileTooLarge, reason)
}

/// Opens a file of at most `limit` bytes. The caller adds the path to any error.
pub fn open(path: &Path, limit: u64) -> io::Result<Bounded<File>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(too_large(limit));
    }
    Ok(Bounded::new(file, limit))
}

/// Reads a whole text file of at most `limit` bytes. The caller adds the path to any error.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    io::read_to_string(open(path, limit)?)
}

/// Refuses a file whose parsing could run out of memory, which would abort the command.
///
/// `cost` gives the most memory that each byte of the file can lead to. The total is reserved and
/// given back untouched, which fails if a limit on the process, or the host's size, forbids it.
pub fn ensure_room_to_parse(bytes: &[u8], cost: fn(u8) -> usize) -> Result<()> {
    let probe = |needed: usize| {
        let mut room = Vec::<u8>::new();
        ensure!(room.try_reserve_exact(needed).is_ok(), "it is too large for the memory at hand");
        std::hint::black_box(room);
        Ok(())
    };
    // The cheapest byte gives a first answer without a look at the file.
    let costs: [usize; 256] = std::array::from_fn(|byte| cost(byte as u8));
    probe(bytes.len().saturating_mul(costs.into_iter().min().unwrap_or(0)))?;
    let mut needed = 0usize;
    bytes.chunks(MIB as usize).try_for_each(|chunk| {
        needed = needed.saturating_add(chunk.iter().map(|&byte| costs[usize::from(byte)]).sum());
        probe(needed)
    })
}

/// Converts one field of a JSON object, as in `field(run, "cpus", Value::as_u64)`. The error names
/// the field.
pub fn field<'a, T>(
    object: &'a Value,
    name: &str,
    convert: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T> {
    let value = object.get(name).with_context(|| format!("the field {name:?} is missing"))?;
    convert(value).with_context(|| format!("the field {name:?} is damaged"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_exact_for_files_and_streams() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MIB).unwrap();
        assert_eq!(read_text(file.path(), MIB).unwrap().len() as u64, MIB);
        file.as_file().set_len(MIB + 1).unwrap();
        assert!(open(file.path(), MIB).is_err(), "a regular file is refused unread");
        let error = read_text(Path::new("/dev/zero"), MIB).unwrap_err();
        assert_eq!(error.to_string(), "it is too large: the limit for such a file is 1 MiB");
    }

    #[test]
    fn a_bad_field_is_named() {
        let object = serde_json::json!({ "cpus": "two" });
        let error = |name| field(&object, name, Value::as_u64).unwrap_err().to_string();
        assert_eq!(error("cpus"), "the field \"cpus\" is damaged");
        assert_eq!(error("mem"), "the field \"mem\" is missing");
    }
}
