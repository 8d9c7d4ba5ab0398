//! Building a tree bottom-up from sorted entries, holding one page for each level.

use std::mem;

use super::{META, ROOT, inner_item, separator};
use crate::error::Result;
use crate::pool::Page;
use crate::storage::appender::Appender;
use crate::storage::files::FileId;
use crate::storage::page::{self, CAPACITY, LINE_POINTER_SIZE, PageLayout, PageType};
use crate::storage::txn::Transaction;

/// Left free in each node, so that the first later inserts do not split them all.
const SLACK: usize = CAPACITY / 10;

/// The rightmost node of one level, which is still being filled.
struct OpenNode {
    node: Box<Page>,
    /// Where the node's range starts.
    separator: Vec<u8>,
}

impl OpenNode {
    fn new(level: usize, separator: &[u8]) -> Self {
        let node = Box::new(page::formatted(PageType::BTree, level as u8));
        Self { node, separator: separator.to_vec() }
    }
}

/// Fills an empty file that this transaction created.
pub struct BTreeBuilder<'a> {
    txn: &'a Transaction,
    appender: Appender,
    /// From the leaves up.
    levels: Vec<OpenNode>,
}

impl<'a> BTreeBuilder<'a> {
    pub fn new(txn: &'a Transaction, file: FileId) -> Result<Self> {
        let mut appender = Appender::new(txn, file);
        for _ in [ROOT, META] {
            appender.push(txn, &Page::default())?;
        }
        Ok(Self { txn, appender, levels: vec![OpenNode::new(0, &[])] })
    }

    /// Entries come in strictly ascending order.
    pub fn push(&mut self, entry: &[u8]) -> Result<()> {
        self.add(0, entry, entry)
    }

    fn add(&mut self, level: usize, key: &[u8], item: &[u8]) -> Result<()> {
        if level == self.levels.len() {
            self.levels.push(OpenNode::new(level, &[]));
        }
        let node = &self.levels[level].node;
        if node.free_space() < item.len() + LINE_POINTER_SIZE + SLACK {
            let start =
                if level == 0 { separator(node.item(node.line_count() - 1), key) } else { key };
            self.close_node(level, start)?;
        }
        let node = &mut self.levels[level].node;
        node.insert_item(node.line_count(), item).expect("there is room");
        Ok(())
    }

    fn close_node(&mut self, level: usize, next_start: &[u8]) -> Result<()> {
        let full = mem::replace(&mut self.levels[level], OpenNode::new(level, next_start));
        let block = self.appender.push(self.txn, &full.node)?;
        self.add(level + 1, &full.separator, &inner_item(&full.separator, block))
    }

    pub fn finish(mut self) -> Result<()> {
        let mut level = 0;
        while level + 1 < self.levels.len() {
            self.close_node(level, &[])?;
            level += 1;
        }
        self.appender.flush(self.txn)?;
        self.appender.overwrite(self.txn, ROOT, &mut self.levels[level].node)
    }
}
