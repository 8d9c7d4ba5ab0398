//! The bodies of the targets in `fuzz/`. Each panics if its input reveals a bug.

mod sql;

use std::fs;
use std::io::{self, Read, Write};

use tempfile::TempDir;

pub use self::sql::sql;
use crate::error::Result;
use crate::server::settings::{AUTO_FILE, MAIN_FILE, Settings};
use crate::sizing::{BareNumber, format_size, parse_size};
use crate::sql::copy::{Argument, Direction, Options, Reader, Writer};
use crate::sql::types::{FixedContext, Type, Value, utf8};
pub use crate::storage::fuzzing::storage;
use crate::wire::{Connection, DecoySecret, Frontend, RawMessage, Severity};

/// A client that sends fixed bytes and ignores the answers.
struct Peer<'a>(&'a [u8]);

impl Read for Peer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Peer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A byte that says whether a password is asked for, then all that a client sends.
pub fn protocol(data: &[u8]) {
    let [mode, stream @ ..] = data else { return };
    let mut connection = Connection::new(Peer(stream));
    let Ok(Some(_)) = connection.open(None) else { return };
    if mode % 2 == 1 {
        let admitted = connection.check_password("nobody", None, &DecoySecret::new().unwrap());
        assert_ne!(admitted, Ok(true));
        return;
    }
    let mut raw = RawMessage::default();
    while let Ok(true) = connection.receive(&mut raw) {
        match raw.decode() {
            Ok(Frontend::Bind(bind)) => {
                let parameters = bind.parameters().count();
                if let Ok(formats) = bind.result_formats.for_columns(parameters) {
                    assert_eq!(formats.count(), parameters);
                }
            }
            Ok(_) => {}
            Err(error) => connection.send().report(Severity::Error, &error),
        }
    }
}

/// A text or binary parameter of every type. What is accepted must survive every other form.
pub fn values(data: &[u8]) {
    let cx = &FixedContext::UTC;
    for ty in Type::ALL.into_iter().chain([Type::TEXT_ARRAY]) {
        let parsed = utf8(data).and_then(|text| ty.parse(text, cx));
        for value in [parsed, ty.parse_binary(data, cx)].into_iter().flatten() {
            assert_eq!(ty.parse(&ty.to_text(&value, cx), cx).as_ref(), Ok(&value), "{ty}");
            let (mut binary, mut field) = (Vec::new(), Vec::new());
            ty.write_binary(&value, &mut binary);
            assert_eq!(ty.parse_binary(&binary, cx).as_ref(), Ok(&value), "{ty}");
            if ty.is_storable() {
                ty.encode(&value, &mut field).unwrap();
                assert_eq!(ty.decode(&field), Ok(value), "{ty}");
            }
        }
    }
}

/// A byte of options, a byte for the size of the pieces, then COPY data of two columns. The rows
/// must not depend on that size, and must read back after being written.
pub fn copy(data: &[u8]) {
    const CHOICES: [(&str, &str); 7] = [
        ("format", "csv"),
        ("header", "on"),
        ("delimiter", ";"),
        ("null", "N"),
        ("quote", "'"),
        ("escape", "\\"),
        ("encoding", "win1252"),
    ];
    let [chosen, piece, data @ ..] = data else { return };
    let options = CHOICES.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1);
    let options: Vec<_> =
        options.map(|(_, &(name, word))| (name.into(), Argument::Word(word.into()))).collect();
    let columns = vec!["a".to_owned(), "b".to_owned()];
    let Ok(options) = Options::parse(&options, Direction::From, &columns) else { return };

    let read = |data: &[u8], piece: usize| -> Result<Vec<[Value; 2]>> {
        let (mut reader, mut rows) = (Reader::new(options.clone(), "t", columns.clone()), vec![]);
        for piece in data.chunks(piece).chain([&[][..]]) {
            if piece.is_empty() {
                reader.finish()
            } else {
                reader.feed(piece)
            }
            while reader.next_row()? {
                rows.push([0, 1].map(|column| reader.field(column).into()));
            }
        }
        Ok(rows)
    };
    let rows = read(data, usize::MAX);
    assert_eq!(read(data, usize::from(*piece) + 1), rows);

    let Ok(rows) = rows else { return };
    let mut writer = Writer::new(options.clone(), columns.clone(), vec![Type::Text; 2]);
    let mut written = Vec::new();
    writer.header(&mut written).unwrap();
    // An escape can spell a character that the encoding lacks, or the text that stands for NULL.
    let spells_null = rows.iter().flatten().any(|value| value.as_str() == Some("N"));
    if rows.iter().all(|row| writer.row(row, &FixedContext::UTC, &mut written).is_ok()) {
        assert!(spells_null || read(&written, usize::MAX) == Ok(rows));
    }
}

/// A `postgresql.conf`, and as text a size, a duration and a value for ALTER SYSTEM.
pub fn settings(data: &[u8]) {
    thread_local!(static DIR: TempDir = TempDir::new().unwrap());
    let text = String::from_utf8_lossy(data);
    elasticbuf_core::duration::parse_duration(&text);
    if let Ok(bytes) = parse_size(&text, BareNumber::Blocks) {
        assert_eq!(parse_size(&format_size(bytes), BareNumber::Refused).ok(), Some(bytes));
    }
    // An include directive would have the fuzzer open whatever path it makes up.
    if text.to_ascii_lowercase().contains("include") {
        return;
    }
    DIR.with(|dir| {
        let dir = dir.path();
        fs::write(dir.join(MAIN_FILE), data).unwrap();
        fs::write(dir.join(AUTO_FILE), "").unwrap();
        if let Ok((settings, _)) = Settings::load(dir, &[]) {
            settings.describe();
        }

        // No value may spoil the file that it is written to, or forge another line of it.
        fs::write(dir.join(MAIN_FILE), "").unwrap();
        let (mut settings, _) = Settings::load(dir, &[]).unwrap();
        if settings.alter_system("ssl_key_file", Some(&text), &|| Ok(())).is_ok() {
            let (written, _) = Settings::load(dir, &[]).unwrap();
            assert_eq!(written.show("ssl_key_file").unwrap().1, text);
            assert!(settings.reload().unwrap().changed.iter().all(|c| c.0 == "ssl_key_file"));
        }
    });
}
