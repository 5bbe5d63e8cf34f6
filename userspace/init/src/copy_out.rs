//! Sends the files, folders and links that the job asks to have back.
//!
//! The job lists the digest of each file that the host has already. Such a file crosses the line
//! only if its contents have changed.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ffi::CStr;

use pagoda_runtime::linux::{AT_SYMLINK_NOFOLLOW, O_RDONLY, S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};
use pagoda_runtime::{Errno, Result, fs};
use pagoda_wire::channel::{Entry, Kind, job};
use pagoda_wire::digest::{Digest, Digester};

use crate::line::Line;

/// While it digests a file, init shows that it is alive after this many reads.
const READS_PER_SIGN_OF_LIFE: u32 = 1024;

/// One of the job's paths, on its way out.
struct Request<'a> {
    top: &'a CStr,
    /// The digests of the files that the host has, by their path below `top`.
    known: BTreeMap<&'a [u8], Digest>,
    /// The paths below `top` that have yet to be sent.
    pending: Vec<Vec<u8>>,
}

/// Fails only if the line does. A file that cannot be read is reported in its place.
pub fn send_all(job: &[u8], line: &mut Line) -> Result<()> {
    for (number, top) in (0..).zip(job::values(job, job::COPY_OUT)) {
        let known = job::known_files(job).filter(|file| file.request == number);
        let known = known.map(|file| (file.below, file.digest)).collect();
        let mut request = Request { top, known, pending: Vec::from([Vec::new()]) };
        while let Some(below) = request.pending.pop() {
            let entry = Entry { request: number, detail: 0, below: &below };
            if let Err(error) = request.send(line, entry) {
                let below = &below[..below.len().min(Entry::LONGEST_NAME)];
                let entry = Entry { detail: error.0 as u16, below, ..entry };
                line.send(Kind::NotCopied, &Vec::from_iter(entry.encode()))?;
            }
        }
    }
    Ok(())
}

impl Request<'_> {
    fn send(&mut self, line: &mut Line, entry: Entry) -> Result<()> {
        let below = entry.below;
        if below.len() > Entry::LONGEST_NAME {
            return Err(Errno::ENAMETOOLONG);
        }
        let slash: &[u8] = if below.is_empty() { b"" } else { b"/" };
        let path = fs::path([self.top.to_bytes(), slash, below].concat())?;
        // The user named the top, so a link there is followed.
        let mode = fs::mode(&path, if below.is_empty() { 0 } else { AT_SYMLINK_NOFOLLOW })?;
        let announce = |line: &mut Line, kind, detail| {
            line.send(kind, &Vec::from_iter(Entry { detail, ..entry }.encode()))
        };
        match mode & S_IFMT {
            S_IFDIR => {
                let names = fs::list(&path)?;
                let paths = names.iter().map(|name| [below, slash, name.to_bytes()].concat());
                self.pending.extend(paths);
                announce(line, Kind::Folder, mode as u16)
            }
            S_IFLNK => {
                let target = fs::read_link(&path)?;
                announce(line, Kind::Link, mode as u16)?;
                line.send_all(Kind::Content, &target)?;
                line.send(Kind::Content, &[])
            }
            S_IFREG => {
                if let Some(&known) = self.known.get(below)
                    && digest(&path, line)? == known
                {
                    return announce(line, Kind::SameFile, mode as u16);
                }
                announce(line, Kind::File, mode as u16)?;
                for_each_part(&path, line.max_payload, |part| line.send(Kind::Content, part))?;
                line.send(Kind::Content, &[])
            }
            _ => announce(line, Kind::NotCopied, 0),
        }
    }
}

fn digest(path: &CStr, line: &mut Line) -> Result<Digest> {
    let (mut digester, mut reads) = (Digester::default(), 0);
    for_each_part(path, line.max_payload, |part| {
        digester.add(part);
        reads = (reads + 1) % READS_PER_SIGN_OF_LIFE;
        if reads == 0 { line.send(Kind::Reporting, &[]) } else { Ok(()) }
    })?;
    Ok(digester.finish())
}

/// Reads a file in parts of up to `len` bytes. No part is empty.
fn for_each_part(
    path: &CStr,
    len: usize,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (file, mut buffer) = (fs::open(path, O_RDONLY)?, alloc::vec![0; len]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(()),
            count => visit(&buffer[..count])?,
        }
    }
}
