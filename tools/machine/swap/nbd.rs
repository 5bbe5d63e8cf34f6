//! Enough of an NBD client to check, mark and empty an export: the fixed newstyle handshake, and one
//! simple request at a time. The guest's own transfers go through QEMU's client.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

use super::mark::Store;

pub const PATIENCE: Duration = Duration::from_secs(30);

const GREETING: &[u8; 16] = b"NBDMAGICIHAVEOPT";
const OPTION_MAGIC: &[u8] = b"IHAVEOPT";
const FIXED_NEWSTYLE: u32 = 1;
const OPTION_GO: u32 = 7;
const REPLY_DONE: u32 = 1;
const REPLY_INFORMATION: u32 = 3;
const LONGEST_REPLY: u32 = 1 << 16;
const READ_ONLY: u8 = 2;
const CAN_WRITE_ZEROES: u8 = 64;

const REQUEST_MAGIC: u32 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;
const READ: u32 = 0;
const WRITE: u32 = 1;
const DISCONNECT: u32 = 2;
const WRITE_ZEROES: u32 = 6;
/// The longest request that every server takes.
const LONGEST_REQUEST: u64 = 32 << 20;

const NOT_NBD: &str = "it does not speak NBD's newstyle protocol";

pub fn connect(server: impl ToSocketAddrs) -> Result<TcpStream> {
    let mut failure = anyhow!("it has no address");
    for address in server.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, PATIENCE) {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                return Ok(socket);
            }
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

pub struct Export {
    socket: TcpStream,
    size: u64,
    can_write_zeroes: bool,
}

impl Export {
    pub fn open(mut socket: TcpStream, name: &str) -> Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        ensure!(receive(&mut socket)? == *GREETING, NOT_NBD);
        let _server_flags: [u8; 2] = receive(&mut socket)?;
        let len = name.len() as u32;
        let option = [OPTION_GO, len + 6, len].map(u32::to_be_bytes).concat();
        let flags = FIXED_NEWSTYLE.to_be_bytes();
        let message = [&flags, OPTION_MAGIC, &option, name.as_bytes(), &[0, 0]].concat();
        socket.write_all(&message).map_err(explain)?;

        let (mut size, mut can_write_zeroes) = (None, false);
        loop {
            let _magic_and_option: [u8; 12] = receive(&mut socket)?;
            let (kind, len) = (word(&mut socket)?, word(&mut socket)?);
            ensure!(len <= LONGEST_REPLY, NOT_NBD);
            let mut reply = vec![0; len as usize];
            socket.read_exact(&mut reply).map_err(explain)?;
            match (kind, &reply[..]) {
                (REPLY_DONE, _) => {
                    return Ok(Self {
                        socket,
                        size: size.ok_or(anyhow!(NOT_NBD))?,
                        can_write_zeroes,
                    });
                }
                (REPLY_INFORMATION, [0, 0, bytes @ .., _, flags]) => {
                    ensure!(flags & READ_ONLY == 0, "the export is read-only");
                    can_write_zeroes = flags & CAN_WRITE_ZEROES != 0;
                    size = bytes.try_into().ok().map(u64::from_be_bytes);
                }
                (REPLY_INFORMATION, _) => {}
                _ => bail!("it does not offer the export {name:?}"),
            }
        }
    }

    fn send(&mut self, command: u32, offset: u64, len: usize, data: &[u8]) -> Result<()> {
        let start = [REQUEST_MAGIC, command, 0, 0].map(u32::to_be_bytes).concat();
        let request = [&start, &offset.to_be_bytes()[..], &(len as u32).to_be_bytes(), data];
        self.socket.write_all(&request.concat()).map_err(explain)
    }

    fn request(&mut self, command: u32, offset: u64, len: usize, data: &[u8]) -> Result<()> {
        self.send(command, offset, len, data)?;
        ensure!(word(&mut self.socket)? == REPLY_MAGIC, NOT_NBD);
        let error = word(&mut self.socket)?;
        let _cookie: [u8; 8] = receive(&mut self.socket)?;
        // NBD's error numbers are Linux's.
        ensure!(error == 0, io::Error::from_raw_os_error(error as i32));
        Ok(())
    }
}

impl Store for Export {
    fn size(&self) -> Result<u64> {
        Ok(self.size)
    }

    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.request(READ, offset, bytes.len(), &[])?;
        self.socket.read_exact(bytes).map_err(explain)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.request(WRITE, offset, bytes.len(), bytes)
    }

    fn zero(&mut self, range: Range<u64>) -> Result<()> {
        ensure!(self.can_write_zeroes, "the server cannot write zeros by itself");
        range.clone().step_by(LONGEST_REQUEST as usize).try_for_each(|offset| {
            let len = (range.end - offset).min(LONGEST_REQUEST);
            self.request(WRITE_ZEROES, offset, len as usize, &[])
        })
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        let _ = self.send(DISCONNECT, 0, 0, &[]);
    }
}

fn receive<const N: usize>(socket: &mut TcpStream) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map(|()| bytes).map_err(explain)
}

fn word(socket: &mut TcpStream) -> Result<u32> {
    receive(socket).map(u32::from_be_bytes)
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("it closed the connection"),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => anyhow!("it did not answer in {PATIENCE:?}"),
        _ => error.into(),
    }
}
