//! The definitions of tables and indexes, and their form as rows of the catalog.

use crate::storage::bytes::{ByteReader, push_counted};
use crate::storage::files::{CATALOG_FILE, CATALOG_SIDE_FILE};
use crate::storage::{FileId, Row, RowId};

/// A table's or index's id is the number of its first file. So it is unique, and serves as its oid.
pub type TableId = u32;
pub type IndexId = u32;

pub const FILES_FIELD: usize = 0;
pub const NAME_FIELD: usize = 1;

/// How a field becomes a key: without the part that comparisons ignore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyForm {
    Whole,
    DropSuffix(u8),
    TrimSpaces,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexColumn {
    pub column: u16,
    pub form: KeyForm,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexDefinition {
    pub name: String,
    pub unique: bool,
    pub primary: bool,
    pub columns: Vec<IndexColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    pub id: IndexId,
    pub name: String,
    pub unique: bool,
    pub primary: bool,
    pub columns: Vec<IndexColumn>,
    pub(in crate::storage) file: FileId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub id: TableId,
    pub name: String,
    /// Whatever the layer above keeps about the table.
    pub meta: Vec<u8>,
    pub indexes: Vec<Index>,
    pub(in crate::storage) file: FileId,
    /// Holds the sequences and the free space map.
    pub(in crate::storage) side_file: FileId,
    /// Its row in the catalog.
    pub(in crate::storage) row: RowId,
}

impl Index {
    pub fn file(&self) -> FileId {
        self.file
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = [self.id, self.file.0].map(u32::to_le_bytes).concat();
        out.push(u8::from(self.unique) | u8::from(self.primary) << 1);
        push_counted(&mut out, self.name.as_bytes());
        for IndexColumn { column, form } in &self.columns {
            out.extend(column.to_le_bytes());
            out.extend(match *form {
                KeyForm::Whole => [0, 0],
                KeyForm::DropSuffix(count) => [1, count],
                KeyForm::TrimSpaces => [2, 0],
            });
        }
        out
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = ByteReader(bytes);
        let (id, file, flags) = (reader.u32()?, FileId(reader.u32()?), reader.u8()?);
        let name = str::from_utf8(reader.counted()?).ok()?.to_owned();
        let mut columns = Vec::new();
        while !reader.is_empty() {
            let column = reader.u16()?;
            let form = match (reader.u8()?, reader.u8()?) {
                (0, _) => KeyForm::Whole,
                (1, count) => KeyForm::DropSuffix(count),
                (2, _) => KeyForm::TrimSpaces,
                _ => return None,
            };
            columns.push(IndexColumn { column, form });
        }
        Some(Self { id, name, unique: flags & 1 != 0, primary: flags & 2 != 0, columns, file })
    }
}

impl Table {
    pub(in crate::storage) fn catalog() -> Self {
        Self::new(String::from("catalog"), Vec::new(), CATALOG_FILE, CATALOG_SIDE_FILE)
    }

    pub(super) fn new(name: String, meta: Vec<u8>, file: FileId, side_file: FileId) -> Self {
        Self { id: file.0, name, meta, indexes: Vec::new(), file, side_file, row: RowId::default() }
    }

    /// The file that holds its rows.
    pub fn file(&self) -> FileId {
        self.file
    }

    /// All its files, each with the id of the table or index that it belongs to.
    pub fn files(&self) -> impl Iterator<Item = (FileId, u32)> {
        let indexes = self.indexes.iter().map(|index| (index.file, index.id));
        [(self.file, self.id), (self.side_file, self.id)].into_iter().chain(indexes)
    }

    /// The fields of its row in the catalog.
    pub(super) fn encode(&self) -> Vec<Vec<u8>> {
        let files = [self.id, self.file.0, self.side_file.0].map(u32::to_le_bytes).concat();
        let fixed = [files, self.name.clone().into_bytes(), self.meta.clone()];
        fixed.into_iter().chain(self.indexes.iter().map(Index::encode)).collect()
    }

    pub(super) fn decode(row: &Row) -> Option<Self> {
        let mut fields = row.fields();
        let mut files = ByteReader(fields.next()??);
        Some(Self {
            id: files.u32()?,
            file: FileId(files.u32()?),
            side_file: FileId(files.u32()?),
            name: str::from_utf8(fields.next()??).ok()?.to_owned(),
            meta: fields.next()??.to_vec(),
            indexes: fields.map(|field| Index::decode(field?)).collect::<Option<_>>()?,
            row: row.id(),
        })
    }
}
