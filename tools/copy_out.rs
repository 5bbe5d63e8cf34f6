//! `--copy-out`: writes the files that init sends after the program has ended.
//!
//! The guest's program can write to the line too, so no name is trusted to stay inside its folder.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use pagoda_abi::channel::{Entry, Kind};

use crate::destination::{self, Drafts, cannot_write};

/// Relative paths start from the working directory, on both sides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub guest: PathBuf,
    pub host: PathBuf,
}

impl Request {
    /// The last colon divides the two paths. Alone, an absolute one comes to the working directory.
    pub fn parse(text: OsString) -> Result<Self, &'static str> {
        let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        let bytes = text.as_bytes();
        let (guest, host) = match bytes.iter().rposition(|&byte| byte == b':') {
            Some(at) => (path(&bytes[..at]), path(&bytes[at + 1..])),
            None if bytes.starts_with(b"/") => {
                (path(bytes), path(bytes).file_name().unwrap_or_default().into())
            }
            None => (path(bytes), path(bytes)),
        };
        let has_both = !guest.as_os_str().is_empty() && !host.as_os_str().is_empty();
        has_both.then_some(Self { guest, host }).ok_or("expected GUEST or GUEST:HOST")
    }

    /// Finds a bad destination before the run, and not after.
    pub fn check(&self) -> Result<()> {
        destination::check_replaceable(&self.host)
    }
}

struct Arriving {
    file: File,
    draft: PathBuf,
    path: PathBuf,
}

pub struct Receiver<'a> {
    requests: &'a [Request],
    arriving: Option<Arriving>,
    drafts: Drafts,
    /// One file's trouble does not stop the others.
    problems: Vec<String>,
}

impl<'a> Receiver<'a> {
    pub fn new(requests: &'a [Request]) -> Self {
        Self { requests, arriving: None, drafts: Drafts::default(), problems: Vec::new() }
    }

    pub fn take(&mut self, kind: Kind, payload: &[u8]) {
        let result = match (kind, &mut self.arriving) {
            (Kind::Content, None) => Ok(()),
            (Kind::Content, Some(Arriving { file, path, .. })) => {
                file.write_all(payload).with_context(|| cannot_write(path))
            }
            _ => {
                self.complete();
                self.begin(kind, payload)
            }
        };
        if let Err(error) = result {
            self.arriving = None;
            self.problems.push(format!("{error:#}"));
        }
    }

    fn begin(&mut self, kind: Kind, payload: &[u8]) -> Result<()> {
        let entry = Entry::decode(payload).context("init sent a malformed file")?;
        let below = Path::new(OsStr::from_bytes(entry.below));
        let is_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
        let request = self.requests.get(usize::from(entry.request)).filter(|_| is_inside);
        let request = request.context("the guest sent a file that was not asked for")?;
        let under = |top: &Path| PathBuf::from_iter(top.iter().chain(below));
        let (guest, mut host) = (under(&request.guest), under(&request.host));
        match kind {
            Kind::Folder => fs::create_dir_all(&host).map_err(Into::into),
            Kind::File => {
                if entry.below.is_empty() && host.is_dir() {
                    host.extend(guest.file_name());
                }
                self.drafts.beside(&host).and_then(|draft| {
                    let file = File::create(&draft)?;
                    let mode = if entry.detail & 0o111 == 0 { 0o644 } else { 0o755 };
                    file.set_permissions(Permissions::from_mode(mode))?;
                    self.arriving = Some(Arriving { file, draft, path: host.clone() });
                    Ok(())
                })
            }
            _ if entry.detail == 0 => bail!("{guest:?} is neither a regular file nor a folder"),
            _ => bail!("{guest:?}: {}", io::Error::from_raw_os_error(entry.detail.into())),
        }
        .with_context(|| cannot_write(&host))
    }

    fn complete(&mut self) {
        if let Some(Arriving { draft, path, .. }) = self.arriving.take()
            && let Err(error) = fs::rename(draft, &path)
        {
            self.problems.push(format!("{}: {error}", cannot_write(&path)));
        }
    }

    /// Call it once init has sent everything. Says what was not copied.
    pub fn finish(&mut self) -> Vec<String> {
        self.complete();
        std::mem::take(&mut self.problems)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forged_name_or_a_cut_transfer_writes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        fs::create_dir(at("out")).unwrap();
        fs::write(at("out/old"), "kept").unwrap();
        let requests = [Request { guest: "out".into(), host: at("out") }];
        let mut receiver = Receiver::new(&requests);
        let absolute = at("escaped");
        let names = [b"../escaped", absolute.as_os_str().as_bytes(), b"old"];
        for (request, below) in [(1, &b"other"[..])].into_iter().chain(names.map(|it| (0, it))) {
            receiver
                .take(Kind::File, &Vec::from_iter(Entry { request, detail: 0, below }.encode()));
            receiver.take(Kind::Content, b"new");
        }
        assert_eq!(receiver.problems.len(), 3);
        drop(receiver);
        assert_eq!(walkdir::WalkDir::new(folder.path()).into_iter().count(), 3);
        assert_eq!(fs::read(at("out/old")).unwrap(), b"kept");
    }
}
