//! One process's cache of table definitions.

use std::collections::HashMap;
use std::rc::Rc;

use crate::storage::definition::{CatalogKey, Table, TableId};

#[derive(Default)]
pub struct CatalogCache {
    /// The catalog version at which it last received invalidations.
    pub(super) version: u64,
    by_id: HashMap<TableId, Rc<Table>>,
    by_name: HashMap<String, Rc<Table>>,
}

impl CatalogCache {
    /// Finds a table only by its own name or id.
    pub(super) fn get(&self, key: CatalogKey<'_>) -> Option<Rc<Table>> {
        match key {
            CatalogKey::Name(name) => self.by_name.get(name).cloned(),
            CatalogKey::Number(id) => self.by_id.get(&id).cloned(),
        }
    }

    /// Returns the cached definition, which is `table` unless there was one.
    pub(super) fn insert(&mut self, table: Table) -> Rc<Table> {
        let table = self.by_id.entry(table.id).or_insert_with(|| Rc::new(table));
        self.by_name.insert(table.name.clone(), Rc::clone(table));
        Rc::clone(table)
    }

    pub(super) fn remove(&mut self, id: TableId) {
        if let Some(table) = self.by_id.remove(&id) {
            self.by_name.remove(&table.name);
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self { version: self.version, ..Self::default() };
    }
}
