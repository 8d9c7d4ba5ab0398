//! The names and types that monitoring relies on, and what the rows say.

use elasticbuf_harness::{MB, Pool, Sql, field, wait_until};

use crate::subject::on_each_host;

/// Written out here, so that a change to the core's own list is noticed.
pub const COLUMNS: [(&str, &str); 11] = [
    (
        "pg_get_buffer_resize_status()",
        "active_nbuffers int4, current_nbuffers int4, target_nbuffers int4, resizer_pid int4",
    ),
    (
        "pg_stat_progress_resize",
        "id int8, pid int4, requested_by int4, cause text, phase text, old_size int8, \
         target_size int8, bytes_done int8, bytes_total int8, waiting_for_pid int4, \
         started_at timestamptz",
    ),
    (
        "pg_resize_history",
        "id int8, started_at timestamptz, requested_by int4, cause text, outcome text, \
         old_size int8, target_size int8, new_size int8, duration_ms float8, pages_moved int8, \
         pages_written int8, pages_evicted int8, message text, reason text",
    ),
    (
        "pg_shmem_segments",
        "name text, size int8, reserved_size int8, resident_size int8, page_size int8, \
         swapped_size int8",
    ),
    (
        "pg_buffer_map",
        "first_bufferid int8, buffers int8, hot int8, cold int8, dirty int8, free int8",
    ),
    ("pg_buffer_advice", "size_bytes int8, miss_ratio float8"),
    (
        "pg_memory_advice",
        "period text, measured_at timestamptz, is_present bool, memory_limit int8, pool_size int8, \
         reads_per_second float8, disk_reads_per_second float8, writes_per_second float8, \
         miss_ms_per_second float8, miss_time_share float8",
    ),
    ("(SELECT pg_buffer_advice_samples()) AS samples", "pg_buffer_advice_samples int8"),
    (
        "pg_stat_autosize",
        "state text, size int8, memory_limit int8, limit_source text, wanted_size int8, \
         hit_ratio_gain float8, reads_saved_per_second float8, wanted_limit int8, \
         cached_read_ms float8, disk_read_ms float8",
    ),
    (
        "pg_autosize_group",
        "member text, is_self bool, state text, size int8, min_size int8, share int8, \
         wanted_size int8, reads_saved_per_second float8, budget int8",
    ),
    (
        "pg_stat_memory",
        "pid int4, backend_type text, rss_anon int8, rss_file int8, rss_shmem int8, \
         pss_anon int8, page_tables int8, hugetlb int8, overhead int8",
    ),
];

const RESULTS: [(&str, &str); 11] = [
    ("pg_resize_shared_buffers()", "bool"),
    ("pg_resize_shared_buffers('1GB')", "text"),
    ("pg_resize_shared_buffers('1GB', true)", "text"),
    ("pg_start_resize('1GB')", "int8"),
    ("pg_start_resize('1GB', 1)", "int8"),
    ("pg_start_resize_on_demand('1GB')", "int8"),
    ("pg_start_resize_on_demand('1GB', 1)", "int8"),
    ("pg_wait_for_resize(1)", "bool"),
    ("pg_wait_for_resize(1, 1)", "bool"),
    ("pg_cancel_resize(1)", "bool"),
    ("pg_check_buffers()", "bool"),
];

#[test]
fn views_and_functions_have_their_columns_and_types() {
    on_each_host(|host| {
        let subject = host.start();
        let mut client = subject.connect();
        let mut columns_of = |query: String| {
            let statement = client.prepare(&query).unwrap();
            let columns = statement.columns().iter();
            Vec::from_iter(columns.map(|column| format!("{} {}", column.name(), column.type_())))
                .join(", ")
        };
        for (view, columns) in COLUMNS {
            assert_eq!(columns_of(format!("SELECT * FROM {view}")), columns);
        }
        for (call, result) in RESULTS {
            assert_eq!(
                columns_of(format!("SELECT {call} AS it")),
                format!("it {result}"),
                "{call}"
            );
        }
    });
}

#[test]
fn settings_have_their_defaults_units_and_bounds() {
    on_each_host(|host| {
        let subject = host.start();
        let mut client = subject.connect();
        for (name, expected) in [
            ("resize_timeout", "user|60000|ms|1|2147483647"),
            ("autosize", "sighup|off|NULL|NULL|NULL"),
            ("autosize_min", "sighup|2048|8kB|0|1073741824"),
            ("autosize_max", "sighup|0|8kB|0|1073741824"),
            ("autosize_max_percent", "sighup|0|NULL|0|100"),
            ("autosize_group", "sighup||NULL|NULL|NULL"),
            ("autosize_group_memory", "sighup|0|8kB|0|2147483647"),
            ("memory_limit_file", "sighup||NULL|NULL|NULL"),
            ("cgroup_directory", "postmaster||NULL|NULL|NULL"),
        ] {
            let columns = "context, boot_val, unit, min_val, max_val";
            let query = format!(
                "SELECT {columns} FROM pg_settings WHERE name = '{}'",
                subject.setting(name)
            );
            assert_eq!(client.value(&query), expected, "{name}");
        }
        assert_eq!(
            client.value(&format!("SHOW {}", subject.setting("max_shared_buffers"))),
            "256MB"
        );
        assert_eq!(
            client.value(&format!("SHOW {}", subject.setting("autosize_shrink_delay"))),
            "5min"
        );
        let size = "SELECT context, setting, source FROM pg_settings WHERE name = 'shared_buffers'";
        assert_eq!(client.value(size), "sighup|8192|configuration file");
    });
}

#[test]
fn the_history_says_who_asked_and_what_became_of_the_pages() {
    on_each_host(|host| {
        let subject = host.start();
        subject.create_pages(6000);
        let mut admin = subject.connect();
        admin.resize("32MB");
        let record =
            "SELECT id, requested_by = pg_backend_pid(), cause, outcome, old_size / 1048576,
                 target_size / 1048576, new_size / 1048576, message, reason,
                 started_at BETWEEN pg_postmaster_start_time() AND now(), duration_ms > 0,
                 pages_evicted BETWEEN 1000 AND 8192
             FROM pg_resize_history";
        assert_eq!(admin.value(record), "1|t|request|done|64|32|32|NULL|NULL|t|t|t");
        subject.wait_for_log("resized shared_buffers from 64MB to 32MB in ");
    });
}

#[test]
fn segments_the_map_and_the_advice_follow_the_size() {
    on_each_host(|host| {
        let subject = host.start();
        subject.create_pages(3000);
        let mut admin = subject.connect();
        for size_mb in [200, 40] {
            admin.resize(&format!("{size_mb}MB"));
            let pages = "SELECT size / 1048576, reserved_size / 1048576, swapped_size,
                     resident_size BETWEEN 1000 * 8192 AND size
                 FROM pg_shmem_segments WHERE name = 'pages'";
            assert_eq!(admin.value(pages), format!("{size_mb}|256|0|t"));
            let map = "SELECT count(*), min(first_bufferid), sum(buffers), sum(hot + cold + dirty + free),
                     sum(hot + cold + dirty) > 1000
                 FROM pg_buffer_map";
            assert_eq!(admin.value(map), format!("1024|1|{0}|{0}|t", size_mb * 128));
            let sizes = admin.rows("SELECT size_bytes FROM pg_buffer_advice ORDER BY 1").concat();
            assert!(sizes.contains(&(size_mb * MB).to_string()), "{sizes:?}");
            assert_eq!(sizes.last(), Some(&(256 * MB).to_string()));
        }
        wait_until("the advice to have samples", || {
            (1..=3000)
                .step_by(7)
                .for_each(|id| admin.run(&format!("SELECT n FROM pages WHERE id = {id}")));
            admin.number("SELECT pg_buffer_advice_samples()") > 0
        });
        let odd = "SELECT count(*) FROM pg_buffer_advice WHERE miss_ratio NOT BETWEEN 0 AND 1";
        assert_eq!(admin.number(odd), 0);
    });
}

#[test]
fn memory_is_given_for_each_process_and_in_total() {
    on_each_host(|host| {
        let subject = host.start();
        let mut admin = subject.connect();
        let own = admin.number("SELECT pg_backend_pid()") as u32;
        for (pid, kind) in [(subject.pid(), "postmaster"), (own, "client backend")] {
            let row = "SELECT backend_type, overhead = pss_anon + page_tables AND overhead > 0";
            assert_eq!(
                admin.value(&format!("{row} FROM pg_stat_memory WHERE pid = {pid}")),
                format!("{kind}|t")
            );
        }
        let rows = admin.rows("SELECT overhead, backend_type FROM pg_stat_memory ORDER BY pid");
        let (total, processes) = rows.split_last().unwrap();
        let sum: i64 = processes.iter().map(|row| row[0].parse::<i64>().unwrap()).sum();
        assert_eq!(*total, [sum.to_string(), "total".to_owned()]);
        let resident = admin.resident();
        assert!(admin.number("SELECT rss_shmem FROM pg_stat_memory WHERE pid IS NULL") > resident);
    });
}

/// Every child inherits the pages that the postmaster's stack has ever reached.
#[test]
fn the_postmaster_builds_nothing_large_on_its_stack() {
    on_each_host(|host| {
        let subject = host.start();
        let kilobytes = field(&format!("/proc/{}/status", subject.pid()), "VmStk:");
        println!("{kilobytes}kB");
        assert!(kilobytes < 400, "{kilobytes}kB");
    });
}
