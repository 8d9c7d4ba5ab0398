//! Starts, the state that is shown, and `memory_limit_file`.

use std::fs;
use std::sync::{Arc, Mutex};

use elasticbuf_harness::{Server, Sql, is_stopped, limited, signal, wait_until};
use nix::sys::signal::Signal;
use postgres::NoTls;

use super::{MB, ROWS, Subject};

#[test]
fn a_saved_size_that_no_longer_fits_is_lowered_at_a_start_and_after_a_crash() {
    let mut pool = Subject::start(&["autosize=on", "autosize_max=4MB", "autosize_max_percent=100"]);
    pool.client.run("ALTER SYSTEM SET shared_buffers = '512MB'");
    pool.server.settings.retain(|setting| !setting.starts_with("autosize_max="));
    pool.set("memory.max", 100 * MB);
    pool.server.restart();
    assert_eq!(pool.server.connect().value("SHOW shared_buffers"), "58MB");
    assert!(pool.server.log().contains("starts the pool at 58MB instead of 512MB"));

    // The resizer must not see the lower limit before the crash.
    let resizer = pool.server.background_process("resizer");
    signal(resizer, Signal::SIGSTOP);
    wait_until("the resizer to stop", || is_stopped(resizer));
    pool.set("memory.max", 50 * MB);
    signal(resizer, Signal::SIGKILL);
    pool.server.wait_for_log("with shared_buffers = 12MB");
}

#[test]
fn no_other_limit_keeps_it_from_starting() {
    let mut server = Server::stopped(&["autosize=on", "shared_buffers=512MB", "huge_pages=off"]);
    // 48MB, in the shell's blocks of 512 bytes.
    server.launch_as(|serve| limited("-f 98304", &serve));
    assert_eq!(server.connect().value("SHOW shared_buffers"), "48MB");
    server.settings.push("max_shared_buffers=40MB".to_owned());
    server.restart();
    assert_eq!(server.connect().value("SHOW shared_buffers"), "40MB");

    let mut server = Server::stopped(&["autosize=on", "shared_buffers=2GB", "autosize_min=2GB"]);
    server.launch_as(|serve| limited("-v 800000", &serve));
    assert!(server.connect().number("SELECT size FROM pg_stat_autosize") < 400 << 20);
}

#[test]
fn a_pool_that_is_held_back_says_what_it_wants() {
    let mut pool = Subject::start(&["shared_buffers=6MB", "autosize_max=6MB"]);
    pool.set("memory.max", 300 * MB);
    pool.create_table();
    pool.configure("autosize = on");
    wait_until("the want to show", || {
        pool.look_up(500, ROWS);
        let want = "state = 'wanting more' AND wanted_size > 15000000 AND hit_ratio_gain > 0.1";
        pool.client.number(&format!("SELECT count(*) FROM pg_stat_autosize WHERE {want}")) == 1
    });
    let status = pool.command("status");
    for part in ["300MB from memory.max", "wanting more", "points more hits"] {
        assert!(status.contains(part), "{status}");
    }
    let json: serde_json::Value = serde_json::from_str(&pool.command("status --json")).unwrap();
    assert_eq!(json["autosize"]["memory_limit_bytes"], 300 * MB);
}

#[test]
fn saving_a_setting_that_the_command_line_overrides_gives_a_warning() {
    let server = Server::start_with(&["autosize=on"]);
    let notices = Arc::new(Mutex::new(Vec::new()));
    let (mut config, heard) = (server.config(), Arc::clone(&notices));
    config.notice_callback(move |notice| heard.lock().unwrap().push(notice.message().to_owned()));
    let mut client = config.connect(NoTls).unwrap();
    client.run("ALTER SYSTEM SET autosize_min = '8MB'");
    client.run("ALTER SYSTEM SET autosize = off");
    assert_eq!(
        *notices.lock().unwrap(),
        ["-c autosize on the server's command line overrides the saved value"]
    );
}

#[test]
fn the_limit_in_a_file_counts_and_outlasts_a_bad_file() {
    let settings = ["shared_buffers=96MB", "autosize=on", "log_min_messages=debug2"];
    let mut pool = Subject::start(&settings);
    pool.set("wanted", "60Mi\n");
    pool.configure(&format!("memory_limit_file = '{}'", pool.cgroup.join("wanted").display()));
    assert!(pool.wait_for_size(0, |size| size <= 52).contains("from memory_limit_file"));

    for bad in [Some(""), Some("sixty"), None] {
        match bad {
            Some(text) => pool.set("wanted", text),
            None => fs::remove_file(pool.cgroup.join("wanted")).unwrap(),
        }
        pool.let_it_look();
        let limit = pool.client.value("SELECT memory_limit, limit_source FROM pg_stat_autosize");
        assert_eq!(limit, format!("{}|memory_limit_file", 60 * MB));
    }
    assert_eq!(pool.server.log().matches("could not read memory_limit_file").count(), 1);
}
