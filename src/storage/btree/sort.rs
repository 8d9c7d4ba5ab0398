//! Sorting more byte strings than fit in memory: sorted runs in a scratch file, then one merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use crate::allowance;
use crate::error::Result;
use crate::storage::buffers::BufferManager;
use crate::storage::bytes::{ByteReader, push_counted};
use crate::storage::disk::{Dir, File, Open};

/// In bytes. Small in tests, so that they spill.
const SORT_MEMORY: usize = if cfg!(test) { 64 << 10 } else { 64 << 20 };
const IO_SIZE: usize = if cfg!(test) { 4 << 10 } else { 64 << 10 };
const INTERRUPT_INTERVAL: usize = 4096;
/// This many items are sorted in one go, which takes a few milliseconds.
const UNINTERRUPTED_SORT: usize = if cfg!(test) { 256 } else { 16 << 10 };
const PIVOT_SAMPLE: usize = 63;

/// The memory for one statement's sorts. A vector may have twice the capacity that it uses, and the
/// statement needs some room for other things.
pub fn sort_memory() -> usize {
    SORT_MEMORY.min(allowance::room() / 4)
}

#[derive(Clone, Copy)]
struct SortItem {
    /// The first bytes, which settle most comparisons without a visit to the rest.
    prefix: u64,
    start: u32,
    end: u32,
}

impl SortItem {
    fn within(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }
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

    /// Quicksort down to short slices, so that it can be cancelled.
    fn sort(&mut self) -> Result<()> {
        let bytes = &self.bytes;
        let compare = |a: &SortItem, b: &SortItem| {
            a.prefix.cmp(&b.prefix).then_with(|| a.within(bytes).cmp(b.within(bytes)))
        };
        if self.items.is_sorted_by(|a, b| compare(a, b).is_le()) {
            return Ok(());
        }
        let mut unsorted = vec![&mut self.items[..]];
        while let Some(items) = unsorted.pop() {
            self.buffers.check_interrupts()?;
            if items.len() <= UNINTERRUPTED_SORT {
                items.sort_unstable_by(compare);
                continue;
            }
            let mut sample: [_; PIVOT_SAMPLE] =
                std::array::from_fn(|n| items[n * items.len() / PIVOT_SAMPLE]);
            let pivot = *sample.select_nth_unstable_by(PIVOT_SAMPLE / 2, compare).1;
            let mut smaller = 0;
            for index in 0..items.len() {
                if index.is_multiple_of(UNINTERRUPTED_SORT) {
                    self.buffers.check_interrupts()?;
                }
                // `start` tells equal strings apart, so that both sides get some.
                let item = items[index];
                let is_smaller = compare(&item, &pivot).then(item.start.cmp(&pivot.start)).is_lt();
                items.swap(smaller, index);
                smaller += usize::from(is_smaller);
            }
            let (low, high) = items.split_at_mut(smaller);
            if low.is_empty() {
                high.sort_unstable_by(compare)
            } else {
                unsorted.extend([low, high])
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.sort()?;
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
        let mut strings = self.items.iter().map(|item| item.within(&self.bytes)).peekable();
        while let Some(string) = strings.next() {
            push_counted(&mut buffer, string);
            if buffer.len() >= IO_SIZE || strings.peek().is_none() {
                file.write(&[&buffer], end)?;
                end += buffer.len() as u64;
                buffer.clear();
                self.buffers.check_interrupts()?;
            }
        }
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
            self.sort()?;
            return self.items.iter().try_for_each(|item| visit(item.within(&self.bytes)));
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
