//! A statement's temporary file, handed out in blocks.
//!
//! All that a statement spills shares one file, so that many partitions cost one descriptor. The
//! file has no name. It is closed when its last block is dropped, and the kernel then frees it, as
//! it does if the process dies.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use crate::error::Result;
use crate::storage::{StorageHandle, TempFile};

pub const BLOCK_SIZE: usize = 8192;

#[derive(Default)]
pub struct SpillSpace {
    file: RefCell<Weak<SpillFile>>,
    blocks_read: Cell<u64>,
    blocks_written: Cell<u64>,
}

struct SpillFile {
    file: TempFile,
    /// The offsets of the blocks that can be used again.
    free: RefCell<Vec<u64>>,
    size: Cell<u64>,
}

/// Up to [`BLOCK_SIZE`] bytes in the file.
pub struct Block {
    file: Rc<SpillFile>,
    offset: u64,
    length: usize,
}

impl SpillSpace {
    /// Leaves the present file to the suspended portals that hold its blocks. If the next statement
    /// shared it, they would keep that statement's space from being freed.
    pub fn begin_statement(&self) {
        self.file.take();
    }

    pub fn write(&self, storage: &StorageHandle, bytes: &[u8]) -> Result<Block> {
        let file = self.open(storage)?;
        let extend = || file.size.replace(file.size.get() + BLOCK_SIZE as u64);
        let offset = file.free.borrow_mut().pop().unwrap_or_else(extend);
        let block = Block { file, offset, length: bytes.len() };
        block.file.file.write(&[bytes], offset)?;
        self.blocks_written.update(|count| count + 1);
        Ok(block)
    }

    /// Appends a block's bytes to `buffer`.
    pub fn read(&self, block: &Block, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        buffer.resize(start + block.length, 0);
        self.blocks_read.update(|count| count + 1);
        block.file.file.read_exact(&mut buffer[start..], block.offset)
    }

    pub fn blocks_read(&self) -> u64 {
        self.blocks_read.get()
    }

    pub fn blocks_written(&self) -> u64 {
        self.blocks_written.get()
    }

    fn open(&self, storage: &StorageHandle) -> Result<Rc<SpillFile>> {
        if let Some(file) = self.file.borrow().upgrade() {
            return Ok(file);
        }
        let (free, size) = Default::default();
        let file = Rc::new(SpillFile { file: storage.temp_file()?, free, size });
        self.file.replace(Rc::downgrade(&file));
        Ok(file)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.file.free.borrow_mut().push(self.offset);
    }
}
