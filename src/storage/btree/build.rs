//! Building a tree bottom-up from sorted entries, holding one page for each level.

use std::mem;

use super::{META, ROOT, inner_item, separator};
use crate::error::Result;
use crate::pool::Page;
use crate::storage::Session;
use crate::storage::bulk::Appender;
use crate::storage::page::{self, CAPACITY, Kind, SLOT_SIZE, Slotted};

/// Left free in each node, so that the first later inserts do not split them all.
const SLACK: usize = CAPACITY / 10;

struct Level {
    node: Box<Page>,
    /// Where the node's range starts.
    separator: Vec<u8>,
}

impl Level {
    fn new(level: usize, separator: &[u8]) -> Self {
        let node = Box::new(page::formatted(Kind::Node, level as u8));
        Self { node, separator: separator.to_vec() }
    }
}

/// Fills an empty file that this transaction created.
pub struct Builder<'a> {
    session: &'a Session,
    appender: Appender,
    /// From the leaves up.
    levels: Vec<Level>,
}

impl<'a> Builder<'a> {
    pub fn new(session: &'a Session, file: u32) -> Result<Self> {
        let mut appender = Appender::new(session, file);
        for _ in [ROOT, META] {
            appender.push(session, &Page::default())?;
        }
        Ok(Self { session, appender, levels: vec![Level::new(0, &[])] })
    }

    /// Entries come in strictly ascending order.
    pub fn push(&mut self, entry: &[u8]) -> Result<()> {
        self.add(0, entry, entry)
    }

    fn add(&mut self, level: usize, key: &[u8], item: &[u8]) -> Result<()> {
        if level == self.levels.len() {
            self.levels.push(Level::new(level, &[]));
        }
        let node = &self.levels[level].node;
        if node.free_space() < item.len() + SLOT_SIZE + SLACK {
            let start =
                if level == 0 { separator(node.item(node.slot_count() - 1), key) } else { key };
            self.close_node(level, start)?;
        }
        let node = &mut self.levels[level].node;
        node.insert_item(node.slot_count(), item).expect("there is room");
        Ok(())
    }

    fn close_node(&mut self, level: usize, next_start: &[u8]) -> Result<()> {
        let full = mem::replace(&mut self.levels[level], Level::new(level, next_start));
        let block = self.appender.push(self.session, &full.node)?;
        self.add(level + 1, &full.separator, &inner_item(&full.separator, block))
    }

    pub fn finish(mut self) -> Result<()> {
        let mut level = 0;
        while level + 1 < self.levels.len() {
            self.close_node(level, &[])?;
            level += 1;
        }
        self.appender.flush(self.session)?;
        self.appender.overwrite(self.session, ROOT, &mut self.levels[level].node)
    }
}
