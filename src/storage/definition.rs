//! The definitions of tables and indexes, and their form as rows of the catalog.

use super::bytes::{ByteReader, push_counted};
use super::files::{CATALOG_FILE, CATALOG_SIDE_FILE, FileId};
use super::row::{Row, RowFields, RowId};

/// A table's or index's id is the number of its first file. So it is unique, and serves as its oid.
pub type TableId = u32;
pub type IndexId = u32;

/// A row of the catalog takes this many bytes of `meta` and indexes, which leaves room for a name.
const PART_BYTES: usize = 7680;

/// What a table can be looked up by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CatalogKey<'a> {
    /// The name of the table or of one of its indexes.
    Name(&'a str),
    /// The id of the table or of one of its indexes, or the number of its heap's file.
    Number(u32),
}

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
    pub(super) file: FileId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub id: TableId,
    pub name: String,
    /// Whatever the layer above keeps about the table.
    pub meta: Vec<u8>,
    pub indexes: Vec<Index>,
    pub(super) file: FileId,
    /// Holds the sequences and the free space map.
    pub(super) side_file: FileId,
    /// Its rows in the catalog.
    pub(super) rows: Vec<RowId>,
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
    pub(super) fn catalog() -> Self {
        Self::new(String::from("catalog"), Vec::new(), CATALOG_FILE, CATALOG_SIDE_FILE)
    }

    pub(super) fn new(name: String, meta: Vec<u8>, file: FileId, side_file: FileId) -> Self {
        Self { id: file.0, name, meta, indexes: Vec::new(), file, side_file, rows: Vec::new() }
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

    /// The fields of each of its rows in the catalog.
    pub(super) fn encode(&self) -> Vec<Vec<Vec<u8>>> {
        let files = [self.id, self.file.0, self.side_file.0].map(u32::to_le_bytes).concat();
        let row_with = |meta: &[u8]| vec![files.clone(), self.name.clone().into(), meta.to_vec()];
        let mut rows: Vec<_> = self.meta.chunks(PART_BYTES).map(row_with).collect();
        if rows.is_empty() {
            rows.push(row_with(&[]));
        }
        for index in self.indexes.iter().map(Index::encode) {
            let last = rows.last_mut().expect("there is a row");
            let used: usize = last[2..].iter().map(|field| field.len() + 2).sum();
            if used + index.len() <= PART_BYTES {
                last.push(index);
            } else {
                rows.push([row_with(&[]), vec![index]].concat());
            }
        }
        if let count @ 2.. = rows.len() as u32 {
            for (number, row) in (0..count).zip(&mut rows) {
                row[0].extend([number, count].map(u32::to_le_bytes).concat());
            }
        }
        rows
    }
}

/// One row of the catalog: a whole definition, or a piece of one that is larger than a page.
pub struct DefinitionPart {
    /// With this row's share of `meta` and of the indexes.
    pub table: Table,
    pub number: u32,
    pub count: u32,
}

impl DefinitionPart {
    pub fn decode(row: &Row) -> Option<Self> {
        let mut fields = row.fields();
        let mut numbers = ByteReader(fields.next()??);
        let table = Table {
            id: numbers.u32()?,
            file: FileId(numbers.u32()?),
            side_file: FileId(numbers.u32()?),
            name: str::from_utf8(fields.next()??).ok()?.to_owned(),
            meta: fields.next()??.to_vec(),
            indexes: fields.map(|field| Index::decode(field?)).collect::<Option<_>>()?,
            rows: vec![row.id()],
        };
        let (number, count) = numbers.u32().zip(numbers.u32()).unwrap_or((0, 1));
        Some(Self { table, number, count })
    }

    /// `None` unless this part and `rest` are all the parts of one definition, in order.
    pub fn join(self, rest: impl Iterator<Item = Self>) -> Option<Table> {
        let mut table = Some(self.table).filter(|_| self.number == 0)?;
        for part in rest {
            if part.number as usize != table.rows.len() {
                return None;
            }
            table.meta.extend(part.table.meta);
            table.indexes.extend(part.table.indexes);
            table.rows.extend(part.table.rows);
        }
        (table.rows.len() == self.count as usize).then_some(table)
    }
}

/// What a row of the catalog can be found by. This reads no more of it than it must.
pub fn keys(data: &[u8]) -> impl Iterator<Item = CatalogKey<'_>> {
    let name = |bytes| str::from_utf8(bytes).ok().map(CatalogKey::Name);
    let mut fields = RowFields(data).map(Option::unwrap_or_default);
    let mut numbers = ByteReader(fields.next().unwrap_or_default());
    let [id, heap] = [(); 2].map(|()| numbers.u32().map(CatalogKey::Number));
    let own = [id, heap, fields.next().and_then(name)];
    let of_index = move |field| {
        let mut reader = ByteReader(field);
        let (id, _file, _flags) = (reader.u32(), reader.u32(), reader.u8());
        [id.map(CatalogKey::Number), reader.counted().and_then(name)]
    };
    own.into_iter().chain(fields.skip(1).flat_map(of_index)).flatten()
}
