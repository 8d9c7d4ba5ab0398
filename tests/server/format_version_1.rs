//! A data directory that a released version wrote must open for ever.
//!
//! If this fails, mend the program or give it a new format version and a way to read this one.
//! Never make the fixture again.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::sys::signal::Signal;
use postgres::NoTls;

use crate::common::{Server, Sql, elasticbuf, stdout_of};

/// A line `file PATH SIZE` makes a file of zeroes, and each `OFFSET HEX` after it fills in a part.
fn unpack(listing: &str, dir: &Path) {
    let mut file = None;
    for line in listing.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["file", name, size] => {
                let path = dir.join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                file.insert(File::create(path).unwrap()).set_len(size.parse().unwrap()).unwrap();
            }
            [offset, hex] => {
                let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
                let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
                file.as_ref().unwrap().write_all_at(&bytes, offset.parse().unwrap()).unwrap();
            }
            _ => panic!("bad line {line:?}"),
        }
    }
}

#[test]
fn a_crashed_directory_recovers_answers_and_checks_clean() {
    let mut server = Server::stopped(&[]);
    unpack(include_str!("../fixtures/format_version_1.txt"), &server.data_dir());
    server.launch();
    assert!(server.log().contains("WAL records from"), "there was nothing to replay");
    let mut client = server.connect();
    assert_eq!(
        client.value("SELECT * FROM kinds WHERE code = 'ab' AND exact = -1234.5"),
        "1|t|-7|5000000000|1.5|-2.25|-1234.50|Zoë|ab |\\x0001ff|2024-02-29|1999-12-31 23:59:59.5|\
         2029-12-31 22:00:00+00|"
            .to_owned()
            + &".".repeat(200)
    );
    assert_eq!(client.value("SELECT small, name, note FROM kinds WHERE id > 1"), "2|nobody|NULL");
    assert_eq!(client.rows("SELECT n FROM later ORDER BY n").concat(), ["2", "4", "30"]);
    assert_eq!(client.value("INSERT INTO kinds DEFAULT VALUES RETURNING id, name"), "4|nobody");
    for (statement, code) in [
        ("INSERT INTO later VALUES (30)", "23505"),
        ("INSERT INTO kinds (code, exact) VALUES ('ab', -1234.5)", "23505"),
        ("INSERT INTO kinds (name) VALUES (NULL)", "23502"),
        ("INSERT INTO kinds (name) VALUES ('far too long')", "22001"),
        ("SELECT * FROM dropped", "42P01"),
    ] {
        assert_eq!(client.error(statement).code().code(), code, "{statement}");
    }
    assert!(server.stop(Signal::SIGINT).success());
    stdout_of(elasticbuf().arg("check").arg("-D").arg(server.data_dir()).output().unwrap());

    server.settings.retain(|setting| !setting.starts_with("auth_method"));
    server.launch();
    let mut reader = server.config().user("reader").password("open sesame").connect(NoTls).unwrap();
    assert_eq!(reader.error("SELECT * FROM kinds").code().code(), "42501");
}
