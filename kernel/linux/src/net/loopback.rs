//! What programs are told of `lo`, the only network interface. The values are those of Linux's.

pub const NAME: &str = "lo";
pub const INDEX: u32 = 1;
pub const MTU: u32 = 65_536;
/// `ARPHRD_LOOPBACK`.
pub const HARDWARE_TYPE: u16 = 772;
