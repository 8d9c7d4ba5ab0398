//! What other sessions do, or fail to do, while a resize is under way.

use std::io::Write;
use std::thread;

use elasticbuf_harness::{
    Load, RawClient, Sql, audit_bank, is_stopped, rounds, signal, wait_until,
};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use postgres::NoTls;

use super::{LARGE, POINTS, Point, Rig, SMALL, ended, grow, shrink};

#[test]
fn sessions_come_and_go_and_every_kind_of_statement_works_in_mid_resize() {
    let mut rig = Rig::new(&[]);
    let load = Load::start(&rig.server, 2);
    let rows: String = (0..300).map(|id| format!("{id}\t\n")).collect();
    for point in (0..rounds(1, 10)).flat_map(|_| POINTS) {
        let mut leaver = rig.server.connect();
        for table in ["dropped", "emptied"] {
            leaver.run(&format!("CREATE TABLE {table} (id int PRIMARY KEY, filler char(1000))"));
        }
        rig.arm(point);
        leaver.run("INSERT INTO dropped SELECT n, '' FROM generate_series(1, 300) n");
        leaver.run("INSERT INTO emptied SELECT * FROM dropped");
        rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{}', false)", point.to));
        rig.wait_for_pause();

        drop(leaver);
        let mut joiner = rig.server.connect();
        joiner.run("DROP TABLE dropped");
        joiner.run("TRUNCATE emptied");
        let mut copy = joiner.copy_in("COPY emptied FROM STDIN").unwrap();
        copy.write_all(rows.as_bytes()).unwrap();
        copy.finish().unwrap();
        joiner.run("CHECKPOINT");
        let frames = joiner.number("SELECT current_nbuffers FROM pg_get_buffer_resize_status()");
        assert_eq!(joiner.number("SELECT count(*) FROM pg_buffercache"), frames);
        assert_eq!(joiner.value("SELECT pg_check_buffers()"), "t");
        assert_eq!(joiner.error(&point.request()).code().code(), "55006");
        load.advance();

        rig.resume();
        assert_eq!(rig.settle(), ended("done", point.to));
        assert_eq!(joiner.value("SELECT count(*), sum(id) FROM emptied"), "300|44850");
        joiner.run("DROP TABLE emptied");
    }
    assert_eq!(load.finish(), audit_bank(&mut rig.admin));
}

#[test]
fn a_stopped_idle_backend_and_a_client_that_stops_reading_cause_no_delay() {
    let mut rig = Rig::new(&[]);
    let load = Load::start(&rig.server, 2);
    let mut idle = rig.server.connect();
    let pid = idle.number("SELECT pg_backend_pid()") as u32;
    for point in POINTS {
        rig.arm(point);
        rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{}', false)", point.to));
        rig.wait_for_pause();
        idle.run("BEGIN; UPDATE ballast SET touched = -1 WHERE id = 4000");
        signal(pid, SIGSTOP);
        // 12 MB, which is more than the sockets hold.
        let mut deaf = RawClient::connect(&rig.server);
        assert_eq!(deaf.query("SELECT * FROM ballast").next(), "T");
        rig.resume();
        assert_eq!(rig.settle(), ended("done", point.to));
        signal(pid, SIGCONT);
        assert_eq!(idle.value("SELECT touched FROM ballast WHERE id = 4000"), "-1");
        idle.run("ROLLBACK");
    }
    assert_eq!(load.finish(), audit_bank(&mut rig.admin));
}

#[test]
fn a_backend_that_holds_a_pin_or_is_stopped_with_one_is_named_and_a_retry_works() {
    // A shrink to a pool too small for every session's pins at once waits for pins at a barrier.
    let mut rig = Rig::new(&["max_connections=10"]);
    let gentle = Point { to: "8MB", ..shrink("moving", 1) };
    let load = Load::start(&rig.server, 2);
    // A pin is in the way only of the move of its page. A stopped holder also holds up barriers.
    for (point, stopped) in
        [(gentle, false), (shrink("barrier", 1), true), (grow("barrier", 1), true)]
    {
        rig.fill(point);
        let mut holder = rig.server.connect();
        let (token, pid) = (holder.cancel_token(), holder.number("SELECT pg_backend_pid()") as u32);
        let file = holder.number("SELECT relfilenode FROM pg_class WHERE relname = 'ballast'");
        let hold = if stopped {
            format!("SELECT fault_hold_page({file}, 0)")
        } else {
            let tail = format!("relfilenode = {file} AND bufferid > 1024");
            format!(
                "SELECT fault_hold_page(relfilenode, relblocknumber) FROM pg_buffercache WHERE {tail}"
            )
        };
        let holding = thread::spawn(move || holder.error(&hold));
        let state = format!("SELECT fault_trapped_pid() = {pid}");
        wait_until("the pin", || rig.admin.value(&state) == "t");
        if stopped {
            signal(pid, SIGSTOP);
            wait_until("the holder to stop", || is_stopped(pid));
        }

        rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{}', false)", point.to));
        let progress = "SELECT phase, waiting_for_pid FROM pg_stat_progress_resize";
        let waiting = format!("{}|{pid}", point.phase);
        wait_until("progress to name it", || rig.admin.value(progress) == waiting);
        load.advance();
        rig.admin.run("SELECT pg_cancel_backend(pid) FROM pg_stat_progress_resize");
        assert_eq!(rig.settle(), ended("cancelled", point.from));

        // On a busy machine a session of the load may be the one that is late.
        wait_until("a timeout to name it", || {
            let error =
                rig.admin.error(&format!("SET resize_timeout = '300ms'; {}", point.request()));
            assert_eq!(error.code().code(), "55P03");
            error.message().ends_with(&format!("process {pid}"))
        });
        assert_eq!(rig.settle(), ended("timed out", point.from));

        signal(pid, SIGCONT);
        token.cancel_query(NoTls).unwrap();
        holding.join().unwrap();
        assert_eq!(rig.admin.value(&point.request()), point.to);
    }
    assert_eq!(load.finish(), audit_bank(&mut rig.admin));
}

#[test]
fn dirty_pages_that_move_in_mid_checkpoint_survive_a_crash() {
    let mut rig = Rig::new(&["autoprewarm=off"]);
    rig.admin.run("CREATE TABLE hot (id int, version int, filler char(1000))");
    rig.admin.run("INSERT INTO hot SELECT n, 0, '' FROM generate_series(1, 300) n");
    for version in 1..=rounds(3, 30) {
        // Frames are used from the front, so the hot table lands in the tail, behind the ballast.
        rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{LARGE}')"));
        rig.server.restart();
        rig.admin = rig.server.connect();
        let passes = rig.random.u64(..30);
        rig.admin.run("SELECT pg_prewarm('ballast')");
        rig.admin.run(&format!("UPDATE hot SET version = {version}"));
        rig.admin.run(&format!("SELECT fault_set('', 'checkpoint', {passes})"));
        let mut session = rig.server.connect();
        let checkpoint = thread::spawn(move || session.run("CHECKPOINT"));
        rig.wait_for_pause();
        rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{SMALL}')"));
        assert!(rig.admin.number("SELECT sum(pages_moved) FROM pg_resize_history") >= 40);
        rig.resume();
        checkpoint.join().unwrap();

        // Recovery starts from that checkpoint, so a page that it missed is lost.
        rig.server.kill();
        rig.server.launch();
        rig.admin = rig.server.connect();
        assert_eq!(
            rig.admin.number(&format!("SELECT count(*) FROM hot WHERE version = {version}")),
            300
        );
    }
}
