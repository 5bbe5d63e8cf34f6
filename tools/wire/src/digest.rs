//! The digest by which init and the command tell whether a file's contents have changed.
//!
//! It is SipHash with 128 bits. A CRC would not do: all files that end in their own CRC have the
//! same one. The key is no secret, since a guest that forged a match would only hide its own work.

use core::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

pub type Digest = u128;

/// Digests bytes that come in parts. The result does not depend on where they are divided.
#[derive(Default)]
pub struct Digester(SipHasher13);

impl Digester {
    /// Never inlined, so that the command, which is built without optimisation, runs this crate's code.
    #[inline(never)]
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    pub fn finish(&self) -> Digest {
        self.0.finish128().as_u128()
    }
}
