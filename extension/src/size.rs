//! A number of buffers.

use std::fmt;

use elasticbuf::sizing::format_size;

pub const BUFFER_BYTES: u64 = 8192;
const _: () = assert!(pgrx::pg_sys::BLCKSZ as u64 == BUFFER_BYTES, "blocks must be 8 kB");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u32);

impl Size {
    /// Rounds to the nearest buffer, as `postgresql.conf` does. No pool reaches the size at which
    /// this saturates.
    pub fn from_bytes(bytes: u64) -> Self {
        let buffers = bytes.saturating_add(BUFFER_BYTES / 2) / BUFFER_BYTES;
        Self(buffers.try_into().unwrap_or(u32::MAX))
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.0) * BUFFER_BYTES
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_size(self.bytes()))
    }
}
