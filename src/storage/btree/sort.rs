//! Sorting more byte strings than fit in memory: sorted runs in a scratch file, then one merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use crate::error::Result;
use crate::storage::buffers::BufferManager;
use crate::storage::bytes::{ByteReader, push_counted};
use crate::storage::disk::{Dir, File, Open};

/// In bytes. Small in tests, so that they spill.
pub const SORT_MEMORY: usize = if cfg!(test) { 64 << 10 } else { 64 << 20 };
const IO_SIZE: usize = if cfg!(test) { 4 << 10 } else { 64 << 10 };
const INTERRUPT_INTERVAL: usize = 4096;

#[derive(Clone, Copy)]
struct SortItem {
    /// The first bytes, which settle most comparisons without a visit to the rest.
    prefix: u64,
    start: u32,
    end: u32,
}

pub struct Sorter<'a> {
    /// Checks for interrupts.
    buffers: &'a BufferManager,
    dir: &'a Dir,
    /// Of the scratch file.
    name: String,
    /// A run is written when the strings in memory take this many bytes.
    memory: usize,
    bytes: Vec<u8>,
    items: Vec<SortItem>,
    scratch: Option<File>,
    runs: Vec<Range<u64>>,
}

impl<'a> Sorter<'a> {
    pub fn new(buffers: &'a BufferManager, dir: &'a Dir, name: String, memory: usize) -> Self {
        let (bytes, items, scratch, runs) = Default::default();
        Self { buffers, dir, name, memory, bytes, items, scratch, runs }
    }

    /// Whether the next string will make it write a run.
    pub fn is_full(&self) -> bool {
        self.bytes.len() + self.items.len() * size_of::<SortItem>() >= self.memory
    }

    pub fn push(&mut self, string: &[u8]) -> Result<()> {
        if self.is_full() {
            self.spill()?;
        }
        self.push_in_memory(string);
        Ok(())
    }

    /// Adds a string even if that takes it past its memory.
    pub fn push_in_memory(&mut self, string: &[u8]) {
        let mut prefix = [0; 8];
        let length = string.len().min(prefix.len());
        prefix[..length].copy_from_slice(&string[..length]);
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(string);
        let end = self.bytes.len() as u32;
        self.items.push(SortItem { prefix: u64::from_be_bytes(prefix), start, end });
    }

    fn sorted<'b>(items: &'b mut [SortItem], bytes: &'b [u8]) -> impl Iterator<Item = &'b [u8]> {
        let string = |item: &SortItem| &bytes[item.start as usize..item.end as usize];
        items.sort_unstable_by(|a, b| {
            a.prefix.cmp(&b.prefix).then_with(|| string(a).cmp(string(b)))
        });
        items.iter().map(string)
    }

    fn spill(&mut self) -> Result<()> {
        let file = match &mut self.scratch {
            Some(file) => file,
            none => {
                // The kernel frees an unlinked file on close, also after an error or a crash.
                let dir = self.dir;
                let file = dir.open(&self.name, Open::Empty)?;
                dir.remove(&self.name)?;
                none.insert(file)
            }
        };
        let start = self.runs.last().map_or(0, |run| run.end);
        let (mut end, mut buffer) = (start, Vec::new());
        let mut strings = Self::sorted(&mut self.items, &self.bytes).peekable();
        while let Some(string) = strings.next() {
            push_counted(&mut buffer, string);
            if buffer.len() >= IO_SIZE || strings.peek().is_none() {
                file.write(&[&buffer], end)?;
                end += buffer.len() as u64;
                buffer.clear();
            }
        }
        drop(strings);
        self.runs.push(start..end);
        self.items.clear();
        self.bytes.clear();
        Ok(())
    }

    /// Hands over all the strings in ascending order.
    pub fn drain(mut self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (buffers, mut count) = (self.buffers, 0usize);
        let mut visit = |string: &[u8]| {
            count += 1;
            if count.is_multiple_of(INTERRUPT_INTERVAL) {
                buffers.check_interrupts()?;
            }
            visit(string)
        };
        if self.runs.is_empty() {
            return Self::sorted(&mut self.items, &self.bytes).try_for_each(visit);
        }
        self.spill()?;
        drop((self.items, self.bytes));
        let file = self.scratch.expect("runs have been written");
        let open = |unread| SortedRun { unread, buffer: Vec::new(), consumed: 0 };
        let mut runs: Vec<_> = self.runs.into_iter().map(open).collect();
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            let mut head = Vec::new();
            if run.next(&file, &mut head)? {
                heads.push(Reverse((head, index)));
            }
        }
        while let Some(mut least) = heads.peek_mut() {
            let Reverse((head, index)) = &mut *least;
            visit(head)?;
            if !runs[*index].next(&file, head)? {
                PeekMut::pop(least);
            }
        }
        Ok(())
    }
}

struct SortedRun {
    unread: Range<u64>,
    buffer: Vec<u8>,
    consumed: usize,
}

impl SortedRun {
    /// Replaces `head` with the next string. False at the end of the run.
    fn next(&mut self, file: &File, head: &mut Vec<u8>) -> Result<bool> {
        loop {
            let mut reader = ByteReader(&self.buffer[self.consumed..]);
            if let Some(string) = reader.counted() {
                string.clone_into(head);
                self.consumed = self.buffer.len() - reader.0.len();
                return Ok(true);
            }
            if self.unread.is_empty() {
                return Ok(false);
            }
            self.buffer.drain(..self.consumed);
            self.consumed = 0;
            let kept = self.buffer.len();
            let length = (self.unread.end - self.unread.start).min(IO_SIZE as u64);
            self.buffer.resize(kept + length as usize, 0);
            file.read_exact(&mut self.buffer[kept..], self.unread.start)?;
            self.unread.start += length;
        }
    }
}
