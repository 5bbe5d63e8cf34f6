//! The messages of 9P2000.L, as far as reading files takes them.
//!
//! ```text
//! message:  size[4]  kind[1]  tag[2]  fields
//! ```
//! Numbers are little-endian, and a string follows its length, which has two bytes. A reply's kind is
//! one more than its request's, unless it is an error.

use pagoda_core::Frame;

use super::{Error, Result};

/// The bytes before the fields.
pub const HEADER: usize = 7;
/// The kind of a reply that holds one of Linux's error numbers.
const ERROR: u8 = 7;

/// The kinds of request. A *fid* is a number that the client chooses, and that stands for a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Open = 12,
    ReadLink = 22,
    GetAttributes = 24,
    ReadDirectory = 40,
    Version = 100,
    /// Makes a fid stand for the top of the folder.
    Attach = 104,
    /// Makes a fid stand for a file below that of another.
    Walk = 110,
    Read = 116,
    /// Frees a fid.
    Clunk = 120,
}

/// One field of a request.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    U16(u16),
    U32(u32),
    U64(u64),
    String(&'a [u8]),
}

/// Writes a request, which must fit, into `page`. Returns its length.
pub fn encode(page: &Frame, kind: Kind, fields: &[Field]) -> usize {
    let mut len = size_of::<u32>();
    let mut put = |bytes: &[u8]| {
        page.write(len, bytes);
        len += bytes.len();
    };
    put(&[kind as u8]);
    // One request is under way at a time, so any tag will do. Only this one may ask for the version.
    put(if kind == Kind::Version { &[0xff; 2] } else { &[0; 2] });
    for field in fields {
        match *field {
            Field::U16(number) => put(&number.to_le_bytes()),
            Field::U32(number) => put(&number.to_le_bytes()),
            Field::U64(number) => put(&number.to_le_bytes()),
            Field::String(bytes) => {
                put(&(bytes.len() as u16).to_le_bytes());
                put(bytes);
            }
        }
    }
    page.write(0, &(len as u32).to_le_bytes());
    len
}

/// The fields of a reply that have not been read yet. Reading past their end is [`Error::Io`].
pub struct Reply<'a>(pub &'a [u8]);

impl<'a> Reply<'a> {
    /// Returns the fields of the reply to a request of this kind, or the error that it reports.
    pub fn open(message: &'a [u8], kind: Kind) -> Result<Self> {
        let mut reply = Self(message);
        let [.., answer, _, _] = reply.array::<HEADER>()?;
        match answer {
            _ if answer == kind as u8 + 1 => Ok(reply),
            ERROR => Err(Error::from_number(reply.u32()?)),
            _ => Err(Error::Io),
        }
    }

    /// Reads `len` bytes.
    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or(Error::Io)
    }

    /// Reads `N` bytes.
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().or(Err(Error::Io))
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn string(&mut self) -> Result<&'a [u8]> {
        let len = self.u16()?;
        self.bytes(len.into())
    }

    /// Reads a *qid*, and returns the part of it that tells a file from every other of its folder.
    pub fn identity(&mut self) -> Result<u64> {
        let _type_and_version = self.array::<5>()?;
        self.u64()
    }
}
