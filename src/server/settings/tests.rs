//! Settings as a whole: files, precedence, reloads, sessions and ALTER SYSTEM.

use std::time::Duration;
use std::{fs, thread};

use tempfile::TempDir;

use super::*;

fn directory(main: impl AsRef<[u8]>) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join(MAIN_FILE), main).unwrap();
    dir
}

fn load(dir: &TempDir) -> Settings {
    Settings::load(dir.path(), &[]).unwrap().0
}

fn show(settings: &Settings, name: &str) -> String {
    settings.show(name).unwrap().1
}

#[test]
fn values_read_and_show_with_their_units() {
    let cases = [
        ("shared_buffers", "1.5 GB", Some("1536MB")),
        ("shared_buffers", "16", Some("128kB")),
        ("shared_buffers", "2g", Some("2GB")),
        ("shared_buffers", "120kB", None),
        ("shared_buffers", "-1", None),
        ("shared_buffers", "1e400", None),
        ("work_mem", "1024", Some("1MB")),
        ("statement_timeout", "120000", Some("2min")),
        ("statement_timeout", "1.5s", Some("1500ms")),
        ("statement_timeout", "1us", Some("0")),
        ("statement_timeout", "0s", Some("0")),
        ("statement_timeout", "5MB", None),
        ("port", "0x10", Some("16")),
        ("port", "65536", None),
        ("fsync", "No", Some("off")),
        ("fsync", "o", None),
        ("synchronous_commit", "true", Some("on")),
        ("huge_pages", "TRY", Some("try")),
        ("client_encoding", "'utf-8'", Some("UTF8")),
        ("client_encoding", "LATIN1", None),
        ("datestyle", "iso, dmy", Some("ISO, DMY")),
        ("datestyle", "German", None),
        ("timezone", "Mars/Olympus", None),
        ("extra_float_digits", "-16", None),
        ("autosize_max", "1kB", Some("8kB")),
        ("standard_conforming_strings", "off", None),
        ("default_transaction_isolation", "serializable", None),
        ("application_name", "a\nb", Some("a\\x0ab")),
        ("server_version", "19", None),
    ];
    for (name, text, expected) in cases {
        let shown =
            assignable(name, text).map(|(index, value)| DEFINITIONS[index].kind.show(&value));
        assert_eq!(shown.ok().as_deref(), expected, "{name} = {text}");
    }
}

#[test]
fn later_sources_win() {
    let dir = directory("port = 1\nwork_mem = 1MB\nmax_wal_size = 8\ninclude_dir 'conf.d'");
    fs::create_dir(dir.path().join("conf.d")).unwrap();
    fs::write(dir.path().join("conf.d/a.conf"), "max_wal_size = 16").unwrap();
    fs::write(dir.path().join(AUTO_FILE), "port = 2\nwork_mem = 2MB").unwrap();
    let (mut settings, _) = Settings::load(dir.path(), &[("Port".into(), "3".into())]).unwrap();
    assert_eq!((settings.port(), settings.work_mem()), (3, 2 << 20));
    assert_eq!(settings.max_wal_size(), 16 << 20);

    settings.set_from_client("work_mem", "3MB").unwrap();
    settings.set("work_mem", Some("4MB"), SetScope::Session).unwrap();
    settings.reload().unwrap();
    assert_eq!(show(&settings, "work_mem"), "4MB");
    settings.reset_all();
    assert_eq!(show(&settings, "work_mem"), "3MB");
}

#[test]
fn files_read_as_editors_save_them() {
    let dir =
        directory(b"\xef\xbb\xbfPORT 7\r\n# caf\xe9\r\n\r\nShared_Buffers='1 mb'\r\nwal_level=x");
    let (settings, warnings) = Settings::load(dir.path(), &[]).unwrap();
    assert_eq!((settings.port(), settings.shared_buffers().get()), (7, 128));
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(warning.message.contains("line 5: PostgreSQL's parameter \"wal_level\""), "{warning}");
}

#[test]
fn errors_name_the_file_the_line_and_the_remedy() {
    let cases = [
        ("shared_bufers = 1GB", "\"shared_buffers\""),
        ("shared_buffers = 1 GB", "single quotes"),
        ("shared_buffers = lots", "128MB"),
        ("shared_buffers = 2GB\nmax_shared_buffers = 1GB", "raise max_shared_buffers"),
        ("include 'postgresql.conf'", "includes itself"),
    ];
    for (line, remedy) in cases {
        let error = Settings::load(directory(format!("\n{line}")).path(), &[]).err().unwrap();
        assert!(error.message.contains("postgresql.conf\" line 2: "), "{error}");
        assert!(error.hint.as_ref().unwrap().contains(remedy), "{error:?}");
    }
}

#[test]
fn a_reload_is_all_or_nothing() {
    let dir = directory("work_mem = 1MB\nfsync = off");
    let mut settings = load(&dir);
    settings.record("max_shared_buffers", "256MB").unwrap();
    fs::write(dir.path().join(MAIN_FILE), "work_mem = 2MB\nport = many").unwrap();
    assert!(settings.reload().is_err());
    assert_eq!(show(&settings, "work_mem"), "1MB");

    fs::write(dir.path().join(MAIN_FILE), "work_mem = 2MB\nport = 9").unwrap();
    let Reloaded { changed, warnings } = settings.reload().unwrap();
    assert_eq!(changed, [("work_mem", Some("2MB".into())), ("fsync", Some("on".into()))]);
    assert_eq!((warnings.len(), settings.port()), (1, 5544));
    let pending = settings.describe().into_iter().filter(|row| row.pending_restart);
    assert_eq!(pending.map(|row| row.name).collect::<Vec<_>>(), ["port"]);
}

#[test]
fn set_follows_its_transaction() {
    let mut settings = load(&directory(""));
    let seconds = |count| Some(Duration::from_secs(count));
    for (committed, expected) in [(false, None), (true, seconds(2))] {
        settings.set("statement_timeout", Some("1s"), SetScope::Session).unwrap();
        settings.set("statement_timeout", Some("2s"), SetScope::Session).unwrap();
        settings.set("statement_timeout", Some("3s"), SetScope::Local).unwrap();
        assert_eq!(settings.statement_timeout(), seconds(3));
        settings.end_transaction(committed);
        assert_eq!(settings.statement_timeout(), expected);
    }
    let error = settings.set("shared_buffers", Some("1GB"), SetScope::Session).unwrap_err();
    assert_eq!(error.code, SqlState::CANT_CHANGE_RUNTIME_PARAM);
}

#[test]
fn the_client_hears_of_each_change_once() {
    let mut settings = load(&directory(""));
    let reports = |settings: &mut Settings| {
        let mut reports = Vec::new();
        settings.report_changes(|name, value| reports.push(format!("{name}={value}")));
        reports
    };
    assert!(reports(&mut settings).contains(&"DateStyle=ISO, MDY".to_owned()));
    settings.set("application_name", Some("x"), SetScope::Session).unwrap();
    assert_eq!(reports(&mut settings), ["application_name=x"]);
    assert!(reports(&mut settings).is_empty());
    settings.end_transaction(false);
    assert_eq!(reports(&mut settings), ["application_name="]);
}

#[test]
fn the_initial_file_loads_with_every_line_enabled() {
    let dir = TempDir::new().unwrap();
    write_initial_files(dir.path()).unwrap();
    let text = fs::read_to_string(dir.path().join(MAIN_FILE)).unwrap();
    let lines = text.lines().filter(|line| !line.starts_with("# "));
    let enabled: Vec<_> = lines.map(|line| line.trim_start_matches('#')).collect();
    let rows = load(&directory(enabled.join("\n"))).describe();
    assert!(rows.iter().all(|row| (row.context == "internal") == (row.source == "default")));
}

#[test]
fn alter_system_cannot_forge_a_line_or_keep_the_server_from_starting() {
    let dir = directory("max_shared_buffers = 1GB");
    let settings = load(&dir);
    let forgery = "x'\nauth_method = trust\r#\\";
    settings.alter_system("ssl_key_file", Some(forgery), &|| Ok(())).unwrap();
    assert!(settings.alter_system("a\nauth_method", Some("trust"), &|| Ok(())).is_err());
    assert!(settings.alter_system("shared_buffers", Some("2GB"), &|| Ok(())).is_err());
    assert!(settings.alter_system("max_shared_buffers", Some("64kB"), &|| Ok(())).is_err());
    let next = load(&dir);
    assert_eq!((next.ssl_key_file(), next.auth_method()), (forgery, "scram-sha-256"));

    settings.alter_system("SSL_KEY_FILE", None, &|| Ok(())).unwrap();
    assert_eq!(load(&dir).ssl_key_file(), "server.key");
}

#[test]
fn concurrent_writers_lose_nothing() {
    let dir = directory("");
    let names = ["port", "work_mem", "max_wal_size", "resize_timeout", "statement_timeout"];
    thread::scope(|scope| {
        for name in names {
            let settings = load(&dir);
            scope.spawn(move || {
                for value in 100..=110 {
                    settings.alter_system(name, Some(&value.to_string()), &|| Ok(())).unwrap();
                }
            });
        }
    });
    let rows = load(&dir).describe();
    assert_eq!(rows.iter().filter(|row| row.setting == "110").count(), names.len());
}

#[test]
fn the_manual_names_every_setting() {
    let manual = include_str!("../../../docs/server/settings.md");
    for definition in DEFINITIONS {
        assert!(manual.contains(&format!("`{}`", definition.name)), "{}", definition.name);
    }
}

#[test]
fn a_date_style_keeps_what_it_does_not_mention_and_a_zone_gets_its_usual_spelling() {
    let mut settings = load(&directory(""));
    for (name, text, shown) in [
        ("DateStyle", "ISO, DMY", "ISO, DMY"),
        ("DateStyle", "iso", "ISO, DMY"),
        ("DateStyle", "", "ISO, DMY"),
        ("DateStyle", "ymd", "ISO, YMD"),
        ("TimeZone", "utc", "UTC"),
        ("TimeZone", "utc+3", "UTC+3"),
    ] {
        settings.set(name, Some(text), SetScope::Session).unwrap();
        assert_eq!(show(&settings, name), shown, "{text}");
    }
}

#[test]
fn a_value_of_postgresql_that_has_a_safe_substitute_is_a_warning() {
    let dir = directory("password_encryption = MD5\nshared_memory_type = sysv\ndatestyle = German");
    let (mut settings, warnings) = Settings::load(dir.path(), &[]).unwrap();
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    assert_eq!(show(&settings, "password_encryption"), "scram-sha-256");
    assert_eq!(show(&settings, "DateStyle"), "ISO, DMY");
    assert!(settings.set("password_encryption", Some("md5"), SetScope::Session).is_err());
    assert!(Settings::load(directory("standard_conforming_strings = no").path(), &[]).is_err());
}

#[test]
fn the_command_line_can_name_another_main_file() {
    let (dir, elsewhere) = (directory("port = 1"), directory("port = 2\nwork_mem = 1MB"));
    let file = elsewhere.path().join(MAIN_FILE);
    let overrides = [("config-file".to_owned(), file.display().to_string())];
    let mut settings = Settings::load(dir.path(), &overrides).unwrap().0;
    assert_eq!((settings.port(), show(&settings, "config_file")), (2, overrides[0].1.clone()));
    fs::write(&file, "port = 2\nwork_mem = 2MB").unwrap();
    settings.reload().unwrap();
    assert_eq!(show(&settings, "work_mem"), "2MB");
    assert!(settings.alter_system("config_file", Some("x"), &|| Ok(())).is_err());
    fs::remove_file(&file).unwrap();
    assert!(Settings::load(dir.path(), &overrides).err().unwrap().message.contains("config_file"));
}
