//! What the server's processes cost, and the views that say so.

use std::time::{Duration, Instant};
use std::{fs, thread};

use elasticbuf_harness::{
    RawClient, Server, Sql, children_of, create_bank, free_address, wait_until,
};

fn context_switches(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
    counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum()
}

#[test]
fn an_idle_server_does_not_wake_up() {
    let metrics = format!("metrics_address={}", free_address());
    let server = Server::start_with(&["archive_mode=on", "archive_command=true", &metrics]);
    let (mut client, mut in_transaction) = (server.connect(), server.connect());
    create_bank(&mut client);
    client.run("SELECT pg_resize_shared_buffers('16MB')");
    client.run("SELECT pg_switch_wal()");
    client.run("CHECKPOINT");
    in_transaction.run("BEGIN; SELECT count(*) FROM pgbench_tellers");
    let switches = || {
        let processes = children_of(server.pid()).into_iter().chain([server.pid()]);
        processes.map(context_switches).sum::<u64>()
    };
    let (mut count, mut since) = (switches(), Instant::now());
    wait_until("three seconds of silence", || {
        thread::sleep(Duration::from_millis(100));
        let now = switches();
        if now != count {
            (count, since) = (now, Instant::now());
        }
        since.elapsed() > Duration::from_secs(3)
    });
}

#[test]
fn hundreds_of_sessions_are_cheap_and_do_not_hold_up_a_resize() {
    const SESSIONS: i64 = 300;
    let server = Server::start_with(&["max_connections=1000"]);
    let mut admin = server.connect();
    admin.run("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (7)");
    let mut clients: Vec<_> = (0..SESSIONS).map(|_| RawClient::connect(&server)).collect();
    for size in ["4MB", "64MB"] {
        admin.run(&format!("SELECT pg_resize_shared_buffers('{size}')"));
        for client in &mut clients {
            assert_eq!(
                client.query("SELECT n FROM t WHERE n = 7").until_ready(),
                "T D:7 C:SELECT 1 Z:I"
            );
        }
    }
    assert_eq!(admin.number("SELECT numbackends FROM pg_stat_database"), SESSIONS + 1);
    let backends = "FROM pg_stat_memory WHERE backend_type = 'client backend'";
    assert_eq!(admin.number(&format!("SELECT count(*) {backends}")), SESSIONS + 1);
    let each = admin.number(&format!("SELECT sum(overhead) {backends}")) / SESSIONS;
    assert!((16 << 10..512 << 10).contains(&each), "{each} bytes for each backend");
    let shared = admin.number("SELECT rss_shmem + hugetlb FROM pg_stat_memory WHERE pid IS NULL");
    assert!((64 << 20..128 << 20).contains(&shared), "{shared} bytes of shared memory");
}
