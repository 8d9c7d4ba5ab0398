//! A number of buffers.

use std::fmt;

use elasticbuf_core::settings::BLOCK_BYTES;
use elasticbuf_core::sizing::format_size;

const _: () = assert!(pgrx::pg_sys::BLCKSZ as u64 == BLOCK_BYTES, "blocks must be 8 kB");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u32);

impl Size {
    /// Rounds to the nearest buffer, as `postgresql.conf` does. No pool reaches the size at which
    /// this saturates.
    pub fn from_bytes(bytes: u64) -> Self {
        let buffers = bytes.saturating_add(BLOCK_BYTES / 2) / BLOCK_BYTES;
        Self(buffers.try_into().unwrap_or(u32::MAX))
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.0) * BLOCK_BYTES
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_size(self.bytes()))
    }
}
