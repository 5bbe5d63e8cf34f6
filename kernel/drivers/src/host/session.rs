//! The client's side of a 9P session: its buffers, its fids, and each operation as a series of requests.

use alloc::vec::Vec;

use pagoda_core::Frame;
use pagoda_hal::PAGE_SIZE;
use pagoda_vm::MAX_TRANSFER;

use super::channel::Channel;
use super::message::Field::{String, U16, U32, U64};
use super::message::{self, Field, HEADER, Kind, Reply};
use super::{Attributes, Error, Result, Version};

const PROTOCOL: &[u8] = b"9P2000.L";
/// The fid of the folder's top.
const TOP: u32 = 0;
const NO_FID: u32 = u32::MAX;
/// So many of the longest names fit in one request.
const NAMES_PER_WALK: usize = 12;
/// A reply has room for the longest target of a link.
const REPLY_PAGES: usize = 2;
/// What precedes the data in the reply to a read: the header and a count. An error is just as long.
const READ_HEADER: usize = HEADER + size_of::<u32>();
/// What a server sets aside of each message for the header of a read or a write.
const IO_HEADER: usize = 24;
/// How many files stay open from one read to the next.
const OPEN_FILES: usize = 16;

pub struct Session {
    request: Frame,
    reply: [Frame; REPLY_PAGES],
    /// A copy of the last reply.
    received: Vec<u8>,
    is_attached: bool,
    /// The last fid that was used. None is used twice, since a request that timed out may yet take one.
    last_fid: u32,
    /// The identity and the fid of each open file, at the remainder of that identity.
    open: [Option<(u64, u32)>; OPEN_FILES],
}

impl Session {
    /// Returns a session that has not begun, or `None` if memory is short.
    pub fn new() -> Option<Self> {
        let page = || Frame::zeroed().ok();
        Some(Self {
            request: page()?,
            reply: [page()?, page()?],
            received: alloc::vec![0; REPLY_PAGES * PAGE_SIZE],
            is_attached: false,
            last_fid: TOP,
            open: [None; _],
        })
    }

    /// Makes one request. If `data` is not empty, the request is a read, which goes straight to it.
    fn call_into(
        &mut self,
        channel: &Channel,
        kind: Kind,
        fields: &[Field],
        data: &[Frame],
    ) -> Result<Reply<'_>> {
        channel.check_idle()?;
        let request = (self.request.clone(), message::encode(&self.request, kind, fields));
        let (own, own_len) = match data {
            [] => (&self.reply[..], PAGE_SIZE),
            _ => (&self.reply[..1], READ_HEADER),
        };
        let buffers = own.iter().map(|page| (page.clone(), own_len));
        let buffers = buffers.chain(data.iter().map(|page| (page.clone(), PAGE_SIZE)));
        let len = channel.exchange(request, buffers)?.min(own.len() * own_len);
        let received = &mut self.received[..len];
        own.iter().zip(received.chunks_mut(PAGE_SIZE)).for_each(|(page, to)| page.read(0, to));
        Reply::open(received, kind)
    }

    fn call(&mut self, channel: &Channel, kind: Kind, fields: &[Field]) -> Result<Reply<'_>> {
        self.call_into(channel, kind, fields, &[])
    }

    /// Begins the session at its first use, so that a folder that no program looks at costs no request.
    fn attach(&mut self, channel: &Channel) -> Result<()> {
        if !self.is_attached {
            let longest = (MAX_TRANSFER * PAGE_SIZE + IO_HEADER) as u32;
            let mut reply = self.call(channel, Kind::Version, &[U32(longest), String(PROTOCOL)])?;
            if reply.u32()? != longest || reply.string()? != PROTOCOL {
                return Err(Error::Io);
            }
            let (user, export) = (String(b""), String(b""));
            self.call(channel, Kind::Attach, &[U32(TOP), U32(NO_FID), user, export, U32(0)])?;
            self.is_attached = true;
        }
        Ok(())
    }

    /// Returns a new fid for the file at `path`. The server follows no link on the way.
    fn walk(&mut self, channel: &Channel, path: &[u8]) -> Result<u32> {
        self.attach(channel)?;
        self.last_fid = self.last_fid % (NO_FID - 1) + 1;
        let (mut from, fid) = (TOP, self.last_fid);
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
        while from == TOP || names.peek().is_some() {
            let count = names.clone().take(NAMES_PER_WALK).count();
            let head = [U32(from), U32(fid), U16(count as u16)];
            let fields = head.into_iter().chain(names.by_ref().take(count).map(String));
            let fields = heapless::Vec::<_, { NAMES_PER_WALK + 3 }>::from_iter(fields);
            let walked = self.call(channel, Kind::Walk, &fields).and_then(|mut reply| reply.u16());
            if walked != Ok(count as u16) {
                if from == fid {
                    self.clunk(channel, fid);
                }
                return Err(walked.err().unwrap_or(Error::NotFound));
            }
            from = fid;
        }
        Ok(fid)
    }

    /// Frees a fid. That fails only if the server has stopped, which the next request finds out.
    fn clunk(&mut self, channel: &Channel, fid: u32) {
        _ = self.call(channel, Kind::Clunk, &[U32(fid)]);
    }

    /// Runs `operation` on a fid for the file at `path`.
    fn with_fid<T>(
        &mut self,
        channel: &Channel,
        path: &[u8],
        operation: impl FnOnce(&mut Self, u32) -> Result<T>,
    ) -> Result<T> {
        let fid = self.walk(channel, path)?;
        let outcome = operation(self, fid);
        self.clunk(channel, fid);
        outcome
    }

    /// Opens the file of `fid` for reading, and returns its identity.
    fn open(&mut self, channel: &Channel, fid: u32) -> Result<u64> {
        self.call(channel, Kind::Open, &[U32(fid), U32(0)])?.identity()
    }

    fn attributes_of(&mut self, channel: &Channel, fid: u32) -> Result<Attributes> {
        const BASIC: u64 = 0x7ff;
        let mut reply = self.call(channel, Kind::GetAttributes, &[U32(fid), U64(BASIC)])?;
        let (_valid, identity) = (reply.u64()?, reply.identity()?);
        let (mode, user, group) = (reply.u32()?, reply.u32()?, reply.u32()?);
        let (_links, _device, len) = (reply.u64()?, reply.u64()?, reply.u64()?);
        let (_block_size, _blocks) = (reply.u64()?, reply.u64()?);
        let mut time = || Ok((reply.u64()? as i64, reply.u64()? as u32));
        let (accessed, modified, changed) = (time()?, time()?, time()?);
        let version = Version { identity, len, modified };
        Ok(Attributes { version, mode, user, group, accessed, changed })
    }

    /// See [`super::Folder::attributes`].
    pub fn attributes(&mut self, channel: &Channel, path: &[u8]) -> Result<Attributes> {
        self.with_fid(channel, path, |this, fid| this.attributes_of(channel, fid))
    }

    /// See [`super::Folder::read_link`].
    pub fn read_link(&mut self, channel: &Channel, path: &[u8]) -> Result<Vec<u8>> {
        self.with_fid(channel, path, |this, fid| {
            joined(&[this.call(channel, Kind::ReadLink, &[U32(fid)])?.string()?])
        })
    }

    /// See [`super::Folder::list`].
    pub fn list(
        &mut self,
        channel: &Channel,
        path: &[u8],
        visit: &mut dyn FnMut(&[u8], u32) -> Result<()>,
    ) -> Result<()> {
        /// How far an entry's type is shifted in a mode.
        const TYPE_SHIFT: u32 = 12;
        const ROOM: u32 = (REPLY_PAGES * PAGE_SIZE - IO_HEADER) as u32;
        self.with_fid(channel, path, |this, fid| {
            this.open(channel, fid)?;
            let mut offset = 0;
            loop {
                let fields = [U32(fid), U64(offset), U32(ROOM)];
                let mut reply = this.call(channel, Kind::ReadDirectory, &fields)?;
                let len = reply.u32()?;
                if len == 0 {
                    return Ok(());
                }
                let batch = joined(&[reply.bytes(len as usize)?])?;
                let mut entries = Reply(&batch);
                while !entries.0.is_empty() {
                    (_, offset) = (entries.identity()?, entries.u64()?);
                    let ([kind], name) = (entries.array()?, entries.string()?);
                    let kind = match (name, kind) {
                        (b"." | b"..", _) => continue,
                        // Some of the host's file systems do not say.
                        (_, 0) => match this.attributes(channel, &joined(&[path, b"/", name])?) {
                            Err(Error::NotFound) => continue,
                            attributes => attributes?.mode >> TYPE_SHIFT,
                        },
                        _ => kind.into(),
                    };
                    visit(name, kind << TYPE_SHIFT)?;
                }
            }
        })
    }

    /// Returns an open fid for the file at `path`, which must still be the one with that identity.
    fn keep_open(&mut self, channel: &Channel, path: &[u8], identity: u64) -> Result<u32> {
        let place = (identity % OPEN_FILES as u64) as usize;
        match self.open[place] {
            Some((open, fid)) if open == identity => return Ok(fid),
            Some((_, fid)) => self.clunk(channel, fid),
            None => {}
        }
        self.open[place] = None;
        let fid = self.walk(channel, path)?;
        if self.open(channel, fid) != Ok(identity) {
            self.clunk(channel, fid);
            return Err(Error::Io);
        }
        self.open[place] = Some((identity, fid));
        Ok(fid)
    }

    /// See [`super::Folder::read`].
    pub fn read(
        &mut self,
        channel: &Channel,
        path: &[u8],
        version: &Version,
        first: u64,
        pages: &[Frame],
    ) -> Result<()> {
        // A fid that is open already may be for another name of the file, which has gone since.
        let was_open = self.open.iter().flatten().any(|&(open, _)| open == version.identity);
        match self.try_read(channel, path, version, first, pages) {
            Err(_) if was_open => self.try_read(channel, path, version, first, pages),
            outcome => outcome,
        }
    }

    /// Reads through the file's fid, and closes that if anything is wrong.
    fn try_read(
        &mut self,
        channel: &Channel,
        path: &[u8],
        version: &Version,
        first: u64,
        pages: &[Frame],
    ) -> Result<()> {
        let (fid, offset) =
            (self.keep_open(channel, path, version.identity)?, first * PAGE_SIZE as u64);
        let wanted =
            version.len.saturating_sub(offset).min((pages.len() * PAGE_SIZE) as u64) as u32;
        let fields = [U32(fid), U64(offset), U32(wanted)];
        let outcome =
            self.call_into(channel, Kind::Read, &fields, pages).and_then(|mut it| it.u32());
        // The attributes come second, so that they show a change that was made during the read.
        if outcome == Ok(wanted)
            && self.attributes_of(channel, fid).is_ok_and(|it| it.version == *version)
        {
            return Ok(());
        }
        self.open[(version.identity % OPEN_FILES as u64) as usize] = None;
        self.clunk(channel, fid);
        Err(Error::Io)
    }
}

/// The parts, one after another.
fn joined(parts: &[&[u8]]) -> Result<Vec<u8>> {
    let mut all = Vec::new();
    all.try_reserve_exact(parts.iter().map(|part| part.len()).sum()).or(Err(Error::OutOfMemory))?;
    parts.iter().for_each(|part| all.extend_from_slice(part));
    Ok(all)
}
