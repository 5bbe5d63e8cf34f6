//! Random bytes: ChaCha20, keyed at boot with the best that the machine offers.

use pagoda_core::sync::Lock;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

static GENERATOR: Lock<Option<ChaCha20Rng>> = Lock::new(None);

/// Keys the generator. It is called once, before init starts.
pub fn seed(seed: [u8; 32]) {
    *GENERATOR.lock() = Some(ChaCha20Rng::from_seed(seed));
}

/// Fills `bytes` with random ones.
pub fn fill(bytes: &mut [u8]) {
    GENERATOR.lock().as_mut().expect("seeded at boot").fill_bytes(bytes);
}
