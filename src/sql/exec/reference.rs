//! One foreign key between two open tables: finding a row's parent, and a key's children.

use std::iter::zip;
use std::ops::Bound::Unbounded;

use crate::error::{Error, Result, SqlState};
use crate::sql::Session;
use crate::sql::relation::{ForeignKey, Relation};
use crate::sql::types::{Cast, Coercion, Type, Value};
use crate::storage::{Cursor, Index, KeyRange, ModifyResult, Row, ScanDirection, Snapshot};

/// A key is a list of values in the order of the constraint's columns, in the parent's types.
pub struct Reference<'a> {
    session: &'a Session,
    pub child: &'a Relation,
    pub key: &'a ForeignKey,
    parent: &'a Relation,
    /// For each column, from the child's type to the parent's. `None` if their values are alike.
    casts: Vec<Option<Cast>>,
}

/// The index fields for `values`, or `None` if one is beyond its column's range.
fn encode_fields<'v>(values: impl Iterator<Item = (Type, &'v Value)>) -> Option<Vec<Vec<u8>>> {
    let encode = |(ty, value): (Type, &Value)| {
        let mut field = Vec::new();
        ty.encode(value, &mut field).ok().map(|()| field)
    };
    values.map(encode).collect()
}

impl<'a> Reference<'a> {
    pub fn new(
        session: &'a Session,
        child: &'a Relation,
        key: &'a ForeignKey,
        parent: &'a Relation,
    ) -> Result<Self> {
        let cast = |(&from, &to): (&usize, &usize)| {
            let (from, to) = (&child.columns[from], &parent.columns[to]);
            let (own, wanted) = (from.ty.base(), to.ty.base());
            match Cast::find(own, wanted, Coercion::Implicit) {
                _ if own.is_integer() && wanted.is_integer() => Ok(None),
                // A cascade needs the way back.
                Some(cast)
                    if cast.is_immutable()
                        && Cast::find(wanted, own, Coercion::Assignment).is_some() =>
                {
                    Ok(Some(cast).filter(|cast| !cast.is_noop()))
                }
                _ => {
                    let message =
                        format!("foreign key constraint \"{}\" cannot be implemented", key.name);
                    Err(Error::new(SqlState::DATATYPE_MISMATCH, message).with_detail(format!(
                        "Key columns \"{}\" and \"{}\" are of incompatible types: {own} and {wanted}.",
                        from.name, to.name
                    )))
                }
            }
        };
        let casts = zip(&key.columns, &key.parent_columns).map(cast).collect::<Result<_>>()?;
        Ok(Self { session, child, key, parent, casts })
    }

    pub fn parent_types(&self) -> impl Iterator<Item = Type> {
        self.key.parent_columns.iter().map(|&at| self.parent.columns[at].ty)
    }

    /// A child row's values in the constraint's columns.
    pub fn child_values(&self, row: &Row) -> Result<Vec<Value>> {
        let value = |&at: &usize| {
            row.field(at).map_or(Ok(Value::Null), |field| self.child.columns[at].ty.decode(field))
        };
        self.key.columns.iter().map(value).collect()
    }

    fn to_key(&self, values: &[Value]) -> Result<Vec<Value>> {
        let convert = |(value, cast): (&Value, &Option<Cast>)| match cast {
            Some(cast) => cast.apply(value.clone(), self.session),
            None => Ok(value.clone()),
        };
        zip(values, &self.casts).map(convert).collect()
    }

    /// The key to which a child with `values` refers. With a NULL it refers to none.
    pub fn key_of(&self, values: &[Value]) -> Result<Option<Vec<Value>>> {
        match values.iter().filter(|value| value.is_null()).count() {
            0 => self.to_key(values).map(Some),
            nulls if self.key.match_full && nulls < values.len() => Err(self
                .violation_by_child()
                .with_detail("MATCH FULL does not allow mixing of null and nonnull key values.")),
            _ => Ok(None),
        }
    }

    /// The parent's unique index, and the fields to look for in it.
    fn parent_entry(&self, key: &[Value]) -> Option<(&Index, Vec<Vec<u8>>)> {
        let index =
            self.parent.table.indexes.iter().find(|index| index.id == self.key.parent_index);
        let index = index.expect("an index that a foreign key needs cannot be dropped");
        let value_for = |column: usize| {
            let at = self.key.parent_columns.iter().position(|&at| at == column);
            (self.parent.columns[column].ty, &key[at.expect("the index has the key's columns")])
        };
        Some((index, encode_fields(index.columns.iter().map(|c| value_for(c.column.into())))?))
    }

    /// Keeps the parent row with `key` from being deleted, or changing its key, until the
    /// transaction ends. Returns false if there is none.
    pub fn lock_parent(&self, key: &[Value]) -> Result<bool> {
        let Some((index, fields)) = self.parent_entry(key) else { return Ok(false) };
        let fields: Vec<_> = fields.iter().map(Vec::as_slice).collect();
        self.session.storage.table(&self.parent.table).lock_key_share(index, &fields)
    }

    /// Fails unless `snapshot` sees the parent of a child with `values`.
    pub fn validate(&self, values: &[Value], snapshot: &Snapshot) -> Result<()> {
        let Some(key) = self.key_of(values)? else { return Ok(()) };
        let Some((index, fields)) = self.parent_entry(&key) else {
            return Err(self.missing_parent(values));
        };
        let mut cursor = self.scan_index(self.parent, index, &fields, snapshot);
        let found = cursor.next(self.session.storage.transaction())?;
        found.map(drop).ok_or_else(|| self.missing_parent(values))
    }

    fn scan_index(
        &self,
        relation: &Relation,
        index: &Index,
        fields: &[Vec<u8>],
        snapshot: &Snapshot,
    ) -> Cursor {
        let equal: Vec<_> = fields.iter().map(Vec::as_slice).collect();
        let range = KeyRange { equal: &equal, lower: Unbounded, upper: Unbounded };
        self.session.storage.table(&relation.table).index_scan(
            index,
            &range,
            ScanDirection::Forward,
            snapshot,
        )
    }

    /// The child's rows that may refer to `key`, through the index that begins with most of its
    /// columns. `None` if no row can.
    fn candidates(&self, key: &[Value], snapshot: &Snapshot) -> Option<Cursor> {
        let value_for = |column: usize| {
            let at = self.key.columns.iter().position(|&at| at == column)?;
            self.casts[at].is_none().then(|| (self.child.columns[column].ty, &key[at]))
        };
        let prefix =
            |index: &'a Index| index.columns.iter().map_while(move |c| value_for(c.column.into()));
        let best = self.child.table.indexes.iter().max_by_key(|index| prefix(index).count());
        Some(match best.filter(|index| prefix(index).next().is_some()) {
            Some(index) => {
                self.scan_index(self.child, index, &encode_fields(prefix(index))?, snapshot)
            }
            None => self.session.storage.table(&self.child.table).scan(snapshot),
        })
    }

    /// Applies `claim`, which updates, deletes or locks, to the newest version of each row that
    /// refers to `key`. That includes rows which a REPEATABLE READ snapshot does not see.
    pub fn claim_children(
        &self,
        key: &[Value],
        mut claim: impl FnMut(&Row) -> Result<ModifyResult>,
    ) -> Result<()> {
        let transaction = self.session.storage.transaction();
        let Some(mut cursor) = self.candidates(key, &transaction.current_snapshot()) else {
            return Ok(());
        };
        while let Some(mut row) = cursor.next(transaction)? {
            while self.to_key(&self.child_values(&row)?)? == key {
                let ModifyResult::Changed(newest) = claim(&row)? else { break };
                row = newest;
            }
        }
        Ok(())
    }

    /// As in `Key (a, b)=(1, 2)`.
    fn describe(&self, relation: &Relation, columns: &[usize], values: &[Value]) -> String {
        let names: Vec<_> = columns.iter().map(|&at| &*relation.columns[at].name).collect();
        let text =
            |(&at, value): (&usize, &Value)| relation.columns[at].ty.to_text(value, self.session);
        let values: Vec<_> = zip(columns, values).map(text).collect();
        format!("Key ({})=({})", names.join(", "), values.join(", "))
    }

    fn violation_by_child(&self) -> Error {
        let (child, name) = (self.child.name(), &self.key.name);
        let message = format!(
            "insert or update on table \"{child}\" violates foreign key constraint \"{name}\""
        );
        Error::new(SqlState::FOREIGN_KEY_VIOLATION, message)
    }

    pub fn missing_parent(&self, values: &[Value]) -> Error {
        let (key, parent) =
            (self.describe(self.child, &self.key.columns, values), self.parent.name());
        self.violation_by_child()
            .with_detail(format!("{key} is not present in table \"{parent}\"."))
    }

    pub fn still_referenced(&self, key: &[Value], is_restrict: bool) -> Error {
        let (code, setting, still) = match is_restrict {
            true => (SqlState::RESTRICT_VIOLATION, "RESTRICT setting of ", ""),
            false => (SqlState::FOREIGN_KEY_VIOLATION, "", "still "),
        };
        let (parent, child, name) = (self.parent.name(), self.child.name(), &self.key.name);
        let message = format!(
            "update or delete on table \"{parent}\" violates {setting}foreign key constraint \"{name}\" on table \"{child}\""
        );
        let key = self.describe(self.parent, &self.key.parent_columns, key);
        Error::new(code, message)
            .with_detail(format!("{key} is {still}referenced from table \"{child}\"."))
    }
}
