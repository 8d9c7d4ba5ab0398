//! The columns of a table, or of anything else in FROM.

use std::cell::OnceCell;
use std::ops::Deref;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::ColumnDef;

/// Clones share the list. It is stored as a plain sequence.
#[derive(Clone, Debug, Default)]
pub struct Columns(Rc<Indexed>);

#[derive(Clone, Debug, Default)]
struct Indexed {
    list: Vec<ColumnDef>,
    /// The positions, in the order of [`sort_key`].
    by_name: OnceCell<Vec<usize>>,
}

/// Most comparisons end at the length.
fn sort_key(name: &str) -> (usize, &str) {
    (name.len(), name)
}

impl Columns {
    /// The positions of those with this name, in order. Only a table's names are unique.
    pub fn named(&self, name: &str) -> impl Iterator<Item = usize> {
        let key = |position: &usize| sort_key(&self[*position].name);
        let by_name = self.0.by_name.get_or_init(|| {
            let mut positions: Vec<_> = (0..self.len()).collect();
            positions.sort_by_key(key);
            positions
        });
        let first = by_name.partition_point(|position| key(position) < sort_key(name));
        by_name[first..].iter().copied().take_while(move |&position| self[position].name == name)
    }

    pub fn column_mut(&mut self, position: usize) -> &mut ColumnDef {
        let own = Rc::make_mut(&mut self.0);
        own.by_name.take();
        &mut own.list[position]
    }
}

impl Deref for Columns {
    type Target = [ColumnDef];

    fn deref(&self) -> &[ColumnDef] {
        &self.0.list
    }
}

impl<List: Into<Vec<ColumnDef>>> From<List> for Columns {
    fn from(list: List) -> Self {
        Self(Rc::new(Indexed { list: list.into(), by_name: OnceCell::new() }))
    }
}

impl FromIterator<ColumnDef> for Columns {
    fn from_iter<I: IntoIterator<Item = ColumnDef>>(columns: I) -> Self {
        Vec::from_iter(columns).into()
    }
}

impl PartialEq for Columns {
    fn eq(&self, other: &Self) -> bool {
        self.0.list == other.0.list
    }
}

impl Eq for Columns {}

impl Serialize for Columns {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.list.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<ColumnDef>::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::types::Type;

    #[test]
    fn a_name_finds_each_of_its_columns_also_after_a_renaming() {
        let names = ["b", "ab", "b", "a"];
        let table: Columns = names.iter().map(|name| ColumnDef::plain(name, Type::Int4)).collect();
        let found = |columns: &Columns| {
            ["a", "ab", "b", "c"].map(|name| columns.named(name).collect::<Vec<_>>())
        };
        assert_eq!(found(&table), [vec![3], vec![1], vec![0, 2], vec![]]);
        let mut aliased = table.clone();
        aliased.column_mut(0).name = "c".to_owned();
        assert_eq!(found(&aliased), [vec![3], vec![1], vec![2], vec![0]]);
        assert_eq!(found(&table)[2], [0, 2]);
    }
}
