//! Splitting nodes and freeing empty ones. The lock order is parent, child, meta page, free page.

use super::{BTree, META, ROOT, child_at, inner_item, key_at, route, separator};
use crate::error::Result;
use crate::pool::{Access, MAX_PINS, Page, WriteGuard};
use crate::storage::edit::{PageEdit, PageOp, compress};
use crate::storage::page::{self, CAPACITY, LINE_POINTER_SIZE, PageLayout, PageType, SPECIAL};

/// Ends the free list. The root is never on it.
const NO_PAGE: u32 = ROOT;

struct Halves {
    left: Vec<u8>,
    right: Vec<u8>,
    separator: Vec<u8>,
}

fn node_of<'a>(level: u8, items: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut node = page::formatted(PageType::BTree, level);
    for item in items {
        node.insert_item(node.line_count(), item).expect("part of a node fits in a node");
    }
    compress(&node)
}

/// Images of the two nodes that a full one becomes. If `key` belongs at the very end, keys are
/// probably ascending, and the left node is left nearly full.
fn halve(node: &Page, key: &[u8]) -> Halves {
    let count = node.line_count();
    let used = CAPACITY - node.free_space();
    let share = if key > key_at(node, count - 1) { used / 10 * 9 } else { used / 2 };
    let mut size = 0;
    let within_share = |&line: &u16| {
        size += node.item(line).len() + LINE_POINTER_SIZE;
        size <= share
    };
    let middle = ((0..count).take_while(within_share).count() as u16).clamp(1, count - 1);
    let first_right = key_at(node, middle);
    let separator = match node.level() {
        0 => separator(key_at(node, middle - 1), first_right),
        _ => first_right,
    };
    Halves {
        left: node_of(node.level(), (0..middle).map(|line| node.item(line))),
        right: node_of(node.level(), (middle..count).map(|line| node.item(line))),
        separator: separator.to_vec(),
    }
}

impl<'a> BTree<'a> {
    /// Splits the node at `level` on the way to `key`, unless it has `needed` bytes free by now.
    /// It may only split an ancestor instead, so the caller looks again.
    pub(super) fn make_room(self, key: &[u8], level: u8, needed: usize) -> Result<()> {
        let (mut parent, _) = self.descend_to_write(key, level + 1)?;
        if parent.level() == level {
            return if parent.free_space() < needed {
                self.split_root(parent, key)
            } else {
                Ok(())
            };
        }
        let line = route(&parent, key);
        let mut left = self.write_node(child_at(&parent, line), Some(level))?;
        if left.free_space() >= needed {
            return Ok(());
        }
        let halves = halve(&left, key);
        let needed_above = inner_item(&halves.separator, 0).len() + LINE_POINTER_SIZE;
        if parent.free_space() < needed_above {
            drop((left, parent));
            return self.make_room(key, level + 1, needed_above);
        }
        let mut meta = self.buffers.pool().write(self.id(META))?;
        let mut free_list = meta.next_free_page();
        let mut right = self.allocate(&mut free_list)?;
        let item = inner_item(&halves.separator, right.id().block);
        self.buffers.edit_together(
            self.xid,
            &mut [
                PageEdit {
                    page: &mut parent,
                    ops: &[PageOp::Insert { line: line + 1, item: &item }],
                },
                PageEdit { page: &mut left, ops: &[PageOp::Image(&halves.left)] },
                PageEdit { page: &mut right, ops: &[PageOp::Image(&halves.right)] },
                PageEdit {
                    page: &mut meta,
                    ops: &[PageOp::patch(SPECIAL, &free_list.to_le_bytes())],
                },
            ],
        );
        Ok(())
    }

    /// The root stays where it is and gets two new children.
    fn split_root(self, mut root: WriteGuard<'a>, key: &[u8]) -> Result<()> {
        let halves = halve(&root, key);
        let mut meta = self.buffers.pool().write(self.id(META))?;
        let mut free_list = meta.next_free_page();
        let mut left = self.allocate(&mut free_list)?;
        let mut right = self.allocate(&mut free_list)?;
        let items =
            [inner_item(&[], left.id().block), inner_item(&halves.separator, right.id().block)];
        let image = node_of(root.level() + 1, items.iter().map(Vec::as_slice));
        self.buffers.edit_together(
            self.xid,
            &mut [
                PageEdit { page: &mut root, ops: &[PageOp::Image(&image)] },
                PageEdit { page: &mut left, ops: &[PageOp::Image(&halves.left)] },
                PageEdit { page: &mut right, ops: &[PageOp::Image(&halves.right)] },
                PageEdit {
                    page: &mut meta,
                    ops: &[PageOp::patch(SPECIAL, &free_list.to_le_bytes())],
                },
            ],
        );
        Ok(())
    }

    /// The caller holds the meta page, and stores `free_list` there.
    fn allocate(self, free_list: &mut u32) -> Result<WriteGuard<'a>> {
        if *free_list == NO_PAGE {
            let block = self.buffers.files().blocks(self.file);
            return self.buffers.extend(self.xid, self.id(block), PageType::Plain, Access::Normal);
        }
        let page = self.buffers.pool().write(self.id(*free_list))?;
        *free_list = page.next_free_page();
        Ok(page)
    }

    /// Frees the leaf for `key` if it is still empty, with the ancestors that lead nowhere else.
    /// A neighbour takes over their range.
    pub(super) fn free_empty_leaf(self, key: &[u8]) -> Result<()> {
        // Besides the branch, this holds its parent and the meta page.
        for level in 1..=MAX_PINS as u8 - 2 {
            let (parent, _) = self.descend_to_write(key, level)?;
            if parent.level() < level {
                break;
            }
            if parent.line_count() > 1 {
                return self.free_branch(parent, key);
            }
        }
        Ok(())
    }

    fn free_branch(self, mut parent: WriteGuard<'a>, key: &[u8]) -> Result<()> {
        let line = route(&parent, key);
        let mut branch: Vec<WriteGuard<'a>> = Vec::new();
        for level in (0..parent.level()).rev() {
            let block = branch.last().map_or(child_at(&parent, line), |above| child_at(above, 0));
            let node = self.write_node(block, Some(level))?;
            if node.line_count() != u16::from(level > 0) {
                return Ok(());
            }
            branch.push(node);
        }
        let mut meta = self.buffers.pool().write(self.id(META))?;
        let blocks = branch.iter().map(|node| node.id().block);
        let links: Vec<_> =
            [meta.next_free_page()].into_iter().chain(blocks).map(u32::to_le_bytes).collect();
        let format = PageOp::Format { page_type: PageType::Plain, level: 0 };
        let ops: Vec<_> = links.iter().map(|link| [format, PageOp::patch(SPECIAL, link)]).collect();
        let unlink = [PageOp::Remove { line }];
        // Each page links to the one before it, and the meta page to the last.
        let pages = branch.iter_mut().chain([&mut meta]);
        let mut edits: Vec<_> = pages.zip(&ops).map(|(page, ops)| PageEdit { page, ops }).collect();
        edits.push(PageEdit { page: &mut parent, ops: &unlink });
        self.buffers.edit_together(self.xid, &mut edits);
        Ok(())
    }
}
