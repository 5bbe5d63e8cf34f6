//! `--copy-out`: receives the files that init sends after the program has ended.
//!
//! The guest's program can write to the line too, so no name is trusted to stay inside its folder.
//! This module turns frames into whole files. `baseline` records what the guest was given, and
//! `merge` decides what becomes of each file on the host.

mod baseline;
mod merge;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use pagoda_wire::channel::{Entry, Kind, job};
use pagoda_wire::digest::Digester;

use crate::files::archive::{Archive, FOLDER_MODE};
use crate::host::destination::{Drafts, cannot_write};
use crate::host::progress::Progress;
use crate::options::CopyOut;
use crate::say;
use baseline::{Content, PERMISSIONS};
use merge::{Merge, shown};

/// Linux's `PATH_MAX`.
const LONGEST_TARGET: usize = 4096;
/// The mode of a folder in which anyone may make files.
const SCRATCH_MODE: u16 = 0o1777;

/// A file or a link whose contents have not all come.
struct Arriving {
    request: usize,
    below: PathBuf,
    mode: u32,
    body: Body,
}

enum Body {
    /// It is being written to `draft`, and belongs at `path`.
    File {
        file: File,
        digester: Digester,
        draft: PathBuf,
        path: PathBuf,
    },
    Link(Vec<u8>),
}

/// When dropped, it prints its notes, and the problems that [`Receiver::finish`] has not taken.
pub struct Receiver {
    /// Each request's path in the guest, and its destination.
    requests: Vec<(PathBuf, Merge)>,
    arriving: Option<Arriving>,
    drafts: Drafts,
    /// One file's trouble does not stop the others.
    problems: Vec<String>,
    /// What the user should hear of, though it is no failure.
    notes: Vec<String>,
    progress: Progress,
}

impl Receiver {
    /// Notes what the destinations hold, and which of it is in `archive`, before the guest starts.
    pub fn new(requests: &[CopyOut], archive: &Archive) -> Result<Self> {
        let prepare = |it: &CopyOut| Ok((it.guest.clone(), Merge::new(it, archive)?));
        let requests = requests.iter().map(prepare).collect::<Result<_>>()?;
        let (arriving, drafts, problems, notes) = Default::default();
        Ok(Self {
            requests,
            arriving,
            drafts,
            problems,
            notes,
            progress: Progress::new("copying out"),
        })
    }

    /// The part of the job that lets init leave out the files that have not changed.
    pub fn known_files(&self) -> Vec<u8> {
        let mut strings = Vec::new();
        for (request, (_, merge)) in self.requests.iter().enumerate() {
            for (below, original) in &merge.baseline.originals {
                if let Content::File(digest) = original.content {
                    strings.push(job::KNOWN_FILE);
                    strings.extend(format!("{request} {digest} ").bytes());
                    strings.extend(below.as_os_str().as_bytes().iter().chain(b"\0"));
                }
            }
        }
        strings
    }

    /// Takes a frame that announces a file, folder or link, or holds a part of one.
    pub fn take(&mut self, kind: Kind, payload: &[u8]) {
        self.progress.add(payload.len());
        // A new announcement means that the last file was cut short.
        let result = match (kind, self.arriving.take()) {
            (Kind::Content, None) => Ok(()),
            (Kind::Content, Some(arriving)) => {
                let (_, merge) = &self.requests[arriving.request];
                let place = merge.usual_place(&arriving.below, false);
                match payload {
                    [] => self.complete(arriving),
                    part => self.extend(arriving, part),
                }
                .with_context(|| cannot_write(shown(&place)))
            }
            _ => self.begin(kind, payload),
        };
        self.problems.extend(result.err().map(|error| format!("{error:#}")));
    }

    fn begin(&mut self, kind: Kind, payload: &[u8]) -> Result<()> {
        let entry = Entry::decode(payload).context("init sent a malformed file")?;
        let below = Path::new(OsStr::from_bytes(entry.below));
        let is_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
        // A link at the top would lead the next run's files elsewhere.
        let is_asked = is_inside && !(kind == Kind::Link && entry.below.is_empty());
        let (request, below) = (usize::from(entry.request), PathBuf::from_iter(below));
        let found = self.requests.get_mut(request).filter(|_| is_asked);
        let (top, merge) = found.context("the guest sent a file that was not asked for")?;
        let guest = PathBuf::from_iter(top.iter().chain(&below));
        let (mode, original) = (u32::from(entry.detail) & PERMISSIONS, merge.survives(&below));
        let place = merge.usual_place(&below, kind == Kind::Folder);
        let body = match kind {
            // The kernel made it so, as it does `/tmp`. The host's folder must not be opened to all.
            Kind::Folder if entry.detail & 0o7777 == SCRATCH_MODE => {
                merge.folder(&below, FOLDER_MODE).map(|()| None)
            }
            Kind::Folder => merge.folder(&below, mode).map(|()| None),
            Kind::SameFile => {
                let original = original.filter(|it| matches!(it.content, Content::File(_)));
                let original = original.context("the guest withheld a file that the host lacks")?;
                merge.update_mode(&below, &original, mode).map(|()| None)
            }
            Kind::Link => Ok(Some(Body::Link(Vec::new()))),
            Kind::File => merge.make_way(&below).and_then(|path| {
                let draft = fresh_draft(&mut self.drafts, &path)?;
                let (file, digester) = (File::create_new(&draft)?, Digester::default());
                Ok(Some(Body::File { file, digester, draft, path }))
            }),
            _ if entry.detail != 0 => {
                bail!("{guest:?}: {}", io::Error::from_raw_os_error(entry.detail.into()))
            }
            _ if entry.below.is_empty() => {
                bail!("{guest:?} is neither a regular file nor a folder")
            }
            _ => {
                self.notes
                    .push(format!("left out {guest:?}, which is a socket, a FIFO or a device"));
                Ok(None)
            }
        };
        let body = body.with_context(|| cannot_write(shown(&place)))?;
        self.arriving = body.map(|body| Arriving { request, below, mode, body });
        Ok(())
    }

    fn extend(&mut self, mut arriving: Arriving, part: &[u8]) -> Result<()> {
        match &mut arriving.body {
            Body::File { file, digester, .. } => {
                file.write_all(part)?;
                digester.add(part);
            }
            Body::Link(target) => {
                target.extend(part);
                ensure!(target.len() <= LONGEST_TARGET, "the link's target is too long");
            }
        }
        self.arriving = Some(arriving);
        Ok(())
    }

    fn complete(&mut self, Arriving { request, below, mode, body }: Arriving) -> Result<()> {
        let (_, merge) = &mut self.requests[request];
        match body {
            Body::File { digester, draft, path, .. } => {
                merge.install(&below, (Content::File(digester.finish()), mode), &draft, &path)
            }
            Body::Link(target) => {
                let target = PathBuf::from(OsString::from_vec(target));
                let link = Content::Link(target.clone());
                if merge.survives(&below).is_some_and(|original| original.content == link) {
                    return Ok(());
                }
                let path = merge.make_way(&below)?;
                let draft = fresh_draft(&mut self.drafts, &path)?;
                symlink(target, &draft)?;
                merge.install(&below, (link, mode), &draft, &path)
            }
        }
    }

    /// Call it once init has sent everything. Says what is not where the user asked for it.
    pub fn finish(&mut self) -> Vec<String> {
        self.notes.extend(self.requests.iter().flat_map(|(_, merge)| merge.removals()));
        self.close()
    }

    /// Ends the writing, whether or not all has come, and gives the problems.
    fn close(&mut self) -> Vec<String> {
        self.progress.clear();
        (self.arriving, self.drafts) = Default::default();
        for (_, merge) in &mut self.requests {
            merge.settle_folders();
            self.problems.append(&mut merge.conflicts);
        }
        std::mem::take(&mut self.problems)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let problems = self.close();
        self.notes.iter().chain(&problems).for_each(|line| say!("--copy-out: {line}"));
    }
}

/// A path with nothing at it, which can be renamed to `target` or to a name beside that.
fn fresh_draft(drafts: &mut Drafts, target: &Path) -> Result<PathBuf> {
    let draft = drafts.within(&target.with_file_name(""))?;
    match fs::remove_file(&draft) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(draft),
    }
}
