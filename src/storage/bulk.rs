//! Loading many rows.

use super::appender::Appender;
use super::definition::Table;
use super::files::FileId;
use super::heap::{has_room, reserve_map, tuple};
use super::page::{self, PageLayout, PageType};
use super::txn::Transaction;
use crate::error::Result;
use crate::pool::Page;

/// Rows on their way into a table. They are all there after [`finish`](Self::finish).
pub struct Loader {
    side_file: FileId,
    tuple: Vec<u8>,
    /// If the load bypasses the pool: the page being filled, and where full ones go.
    direct: Option<(Box<Page>, Appender)>,
}

impl Loader {
    pub(super) fn new(txn: &Transaction, table: &Table, bypass_pool: bool) -> Self {
        let direct = bypass_pool.then(|| {
            (Box::new(page::formatted(PageType::Heap, 0)), Appender::new(txn, table.file))
        });
        Self { side_file: table.side_file, tuple: Vec::new(), direct }
    }

    /// Unless the load bypasses the pool, this only makes the tuple and passes it to `insert`.
    pub(super) fn push<'f>(
        &mut self,
        txn: &Transaction,
        fields: impl IntoIterator<Item = Option<&'f [u8]>>,
        insert: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<()> {
        tuple::build(txn.begin_write()?, fields, &mut self.tuple)?;
        let Some((page, appender)) = &mut self.direct else { return insert(&self.tuple) };
        if !has_room(page, self.tuple.len()) {
            appender.push(txn, page)?;
            page.format(PageType::Heap, 0);
        }
        page.put_item(page.line_count(), &self.tuple).expect("there is room");
        Ok(())
    }

    pub fn finish(self, txn: &Transaction) -> Result<()> {
        match self.direct {
            Some((page, mut appender)) if page.line_count() > 0 => {
                let last = appender.push(txn, &page)?;
                reserve_map(txn.buffers(), self.side_file, last + 1)?;
                appender.flush(txn)
            }
            _ => Ok(()),
        }
    }
}
