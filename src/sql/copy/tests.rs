use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::error::Result;
use crate::sql::types::{FixedContext, Type, Value};

type TextRows = Vec<Vec<Option<String>>>;

const FORMATS: &[&str] = &[
    "",
    "delimiter=| null= header",
    "encoding=win1252",
    "format=csv",
    "format=csv header escape=\\",
    "format=csv delimiter=; quote=' null=N encoding=latin1",
];

fn columns() -> Vec<String> {
    vec!["a".into(), "b".into()]
}

/// Options written as `name` or `name=value`.
fn options(list: &str, direction: Direction) -> Result<Options> {
    let option = |word: &str| match word.split_once('=') {
        None => (word.to_owned(), Argument::None),
        Some((name, "*")) => (name.into(), Argument::Star),
        Some((name, column)) if name.starts_with("force") => {
            (name.into(), Argument::List(vec![column.into()]))
        }
        Some((name, value)) => (name.into(), Argument::Word(value.into())),
    };
    Options::parse(&list.split_whitespace().map(option).collect::<Vec<_>>(), direction, &columns())
}

fn read(list: &str, data: &[u8], piece: usize) -> Result<TextRows> {
    let mut reader = Reader::new(options(list, Direction::From)?, "t", columns());
    let mut rows = Vec::new();
    for piece in data.chunks(piece).map(Some).chain([None]) {
        match piece {
            Some(piece) => reader.feed(piece),
            None => reader.finish(),
        }
        while reader.next_row()? {
            rows.push(vec![reader.field(0).map(Into::into), reader.field(1).map(Into::into)]);
        }
    }
    Ok(rows)
}

fn write(list: &str, rows: &TextRows) -> Result<Vec<u8>> {
    let mut writer = Writer::new(options(list, Direction::To)?, columns(), vec![Type::Text; 2]);
    let mut data = Vec::new();
    writer.header(&mut data)?;
    for row in rows {
        let values: Vec<Value> = row.iter().cloned().map(Into::into).collect();
        writer.row(&values, &FixedContext::UTC, &mut data)?;
    }
    Ok(data)
}

fn outcome(list: &str, data: &[u8]) -> String {
    match read(list, data, 4096) {
        Ok(rows) => {
            let field = |field: &Option<String>| field.clone().unwrap_or("NULL".into());
            let rows = rows.iter().map(|row| format!("[{}|{}]", field(&row[0]), field(&row[1])));
            rows.collect()
        }
        Err(e) => format!("{} {e} @ {}", e.code.as_str(), e.context.as_deref().unwrap_or("start")),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(crate::test_rounds(2000)))]

    #[test]
    fn what_is_written_reads_back(
        format in select(FORMATS),
        rows in vec(vec(proptest::option::of("[aéN.,;|'\"\\\\\t\r\n]{1,5}"), 2), 0..4),
        piece in 1..20usize,
    ) {
        prop_assert_eq!(read(format, &write(format, &rows)?, piece)?, rows);
    }

    #[test]
    fn the_outcome_does_not_depend_on_how_data_is_cut(
        format in select(FORMATS),
        data in vec(select(&b"a7x.N,,\t\t\"\\\r\n\n\xc3\xa9\0"[..]), 0..16),
        piece in 1..4usize,
    ) {
        prop_assert_eq!(read(format, &data, piece), read(format, &data, 64));
    }
}

#[test]
fn files_read_as_in_postgresql() {
    let cases: &[(&str, &[u8], &str)] = &[
        ("", b"1\t\\N\r\n\\101\\x42\\q\t\\\\N", "[1|NULL][ABq|\\N]"),
        ("", b"1\t2\r3\t4\r", "[1|2][3|4]"),
        ("", b"1\ta\\\nb\n\\.\nignored", "[1|a\nb]"),
        ("format=csv", b",\"\"\n\"a\"\"b\",x\"y,\"z\n\\.,", "[NULL|][a\"b|xy,z][\\.|NULL]"),
        ("format=csv force_not_null=a force_null=*", b",\"\"\n", "[|NULL]"),
        ("format=csv header=match", b"a,\"b\"\r\n1,\"x\ny\"\r\n", "[1|x\ny]"),
        ("format=csv encoding=WIN1252", b"\x80,\xe9", "[€|é]"),
    ];
    for (list, data, rows) in cases {
        assert_eq!(outcome(list, data), *rows);
    }
}

#[test]
fn errors_name_the_line() {
    let cases: &[(&str, &[u8], &str)] = &[
        ("", b"1\t2\n3\n", "22P04 missing data for column \"b\" @ COPY t, line 2: \"3\""),
        ("", b"1\t2\n3\t4\r\n", "22P04 literal carriage return found in data @ COPY t, line 2"),
        ("", b"1\t\\.\n", "22P04 end-of-copy marker is not alone on its line @ COPY t, line 1"),
        (
            "",
            b"1\t\xff",
            "22021 invalid byte sequence for encoding \"UTF8\": 0xff @ COPY t, line 1",
        ),
        (
            "format=csv",
            b"1,2\n3,\"\n\"\n,,\n",
            "22P04 extra data after last expected column @ COPY t, line 4: \",,\"",
        ),
        ("format=csv", b"1,\"2", "22P04 unterminated CSV quoted field @ COPY t, line 1: \"1,\"2\""),
        ("quote='", b"", "0A000 COPY QUOTE requires CSV mode @ start"),
        ("header header", b"", "42601 conflicting or redundant options @ start"),
        ("delimiter=a", b"", "22023 COPY delimiter cannot be \"a\" @ start"),
    ];
    for (list, data, error) in cases {
        assert_eq!(outcome(list, data), *error);
    }
}

#[test]
fn hints_name_the_usual_causes() {
    for (list, data, cause) in [
        ("format=csv header=match", "\u{feff}a,b\n", "byte-order mark"),
        ("format=csv", "1,2\n\n", "blank line"),
        ("format=csv", "1;2\n", "';'"),
        ("", "1,2\n", "','"),
    ] {
        let hint = read(list, data.as_bytes(), 64).unwrap_err().hint.clone().unwrap();
        assert!(hint.contains(cause), "{hint}");
    }
}

#[test]
fn an_unclosed_quote_does_not_buffer_without_limit() {
    let mut data = vec![b'x'; 17 << 20];
    data[0] = b'"';
    let error = read("format=csv", &data, 1 << 16).unwrap_err();
    assert_eq!(error.code, SqlState::PROGRAM_LIMIT_EXCEEDED);
}
