//! Asking for a resize: the forms of the functions, their errors, and who may call them.

use elasticbuf_harness::{MB, Pool, Sql, wait_until};

use crate::subject::{GROW, assert_refused, last_resize, on_each_host, size_mb};

#[test]
fn a_size_is_absolute_relative_or_a_share() {
    on_each_host(|host| {
        let subject = host.start();
        subject.write("cgroup/memory.max", 800 * MB + 12_345);
        let (mut admin, mut other) = (subject.connect(), subject.connect());
        for (size, expected_mb) in [
            (" 0.125g ", 128),
            ("+8MB", 136),
            ("- 100MB", 36),
            ("6144", 48),
            ("57345kB", 56),
            ("25%", 200),
            ("-12.5%", 100),
            ("100MB", 100),
        ] {
            assert_eq!(admin.resize(size), format!("{expected_mb}MB"), "{size}");
            assert_eq!(size_mb(&mut other), expected_mb);
        }
    });
}

#[test]
fn the_size_is_saved_and_neither_a_rollback_nor_a_reload_undoes_it() {
    on_each_host(|host| {
        let mut subject = host.start();
        let mut admin = subject.connect();
        admin.run("BEGIN");
        assert_eq!(admin.value("SELECT pg_resize_shared_buffers('40MB', false)"), "40MB");
        admin.run("ROLLBACK");
        assert_eq!(last_resize(&mut admin), "request|done|40");
        subject.configure(&["resize_timeout = 7s"]);
        admin.run("SELECT pg_reload_conf()");
        let timeout = format!("SHOW {}", subject.setting("resize_timeout"));
        wait_until("the reload", || admin.value(&timeout) == "7s");
        assert_eq!(admin.value("SELECT pg_resize_shared_buffers()"), "t");
        assert_eq!(
            admin.number("SELECT count(*) FROM pg_resize_history WHERE new_size <> 41943040"),
            0
        );
        assert_eq!(admin.value("SHOW shared_buffers"), "40MB");
        let source = "SELECT source, sourcefile FROM pg_settings WHERE name = 'shared_buffers'";
        let source = admin.value(source);
        assert!(
            source.starts_with("configuration file|") && source.ends_with("auto.conf"),
            "{source}"
        );

        subject.restart();
        assert_eq!(size_mb(&mut subject.connect()), 40);
    });
}

#[test]
fn alter_system_a_reload_and_the_function_without_a_size_resize() {
    on_each_host(|host| {
        let subject = host.start();
        let (mut admin, mut other) = (subject.connect(), subject.connect());
        for (before_mb, after_mb) in [(64, 160), (160, 48), (48, 64)] {
            admin.run(&format!("ALTER SYSTEM SET shared_buffers = '{after_mb}MB'"));
            assert_eq!(admin.value("SHOW shared_buffers"), format!("{before_mb}MB"));
            admin.run("SELECT pg_reload_conf()");
            assert_eq!(admin.value("SELECT pg_resize_shared_buffers()"), "t");
            assert_eq!(size_mb(&mut other), after_mb);
            assert_eq!(other.number("SELECT count(*) FROM pg_settings WHERE pending_restart"), 0);
        }

        // This form fails with a warning.
        subject.write("cgroup/memory.max", 100 * MB);
        admin.run("ALTER SYSTEM SET shared_buffers = '256MB'");
        admin.run("SELECT pg_reload_conf()");
        let (mut listener, notices) = subject.connect_listening();
        assert_eq!(listener.value("SELECT pg_resize_shared_buffers()"), "f");
        let warning = notices.try_recv().unwrap();
        assert_eq!((warning.severity(), warning.code().code()), ("WARNING", "53200"));
        assert_eq!(size_mb(&mut other), 64);
    });
}

#[test]
fn the_command_line_overrides_the_saved_size_with_a_warning() {
    on_each_host(|host| {
        let mut subject = host.prepare(&["max_shared_buffers = 256MB"]);
        let strongest = format!("{}=48MB", subject.size_setting());
        subject.settings.push(strongest);
        subject.launch();
        let (mut admin, notices) = subject.connect_listening();
        assert_eq!(admin.value(GROW), "128MB");
        let warning = notices.try_recv().unwrap();
        assert_eq!((warning.severity(), warning.code().code()), ("WARNING", "01000"));
        assert!(warning.message().ends_with("command line overrides the saved size"), "{warning}");
        admin.run("SELECT pg_reload_conf()");
        assert_eq!(admin.resize("+0MB"), "128MB");
        subject.restart();
        assert_eq!(size_mb(&mut subject.connect()), 48);
    });
}

#[test]
fn a_bad_size_gets_its_cause_and_a_remedy_and_changes_nothing() {
    on_each_host(|host| {
        let subject = host.start();
        let mut admin = subject.connect();
        let maximum = subject.setting("max_shared_buffers");
        let above = format!("above {maximum}, 256MB");
        for (size, cause, remedy) in [
            ("257MB", above.as_str(), maximum.as_str()),
            ("+16777215TB", &above, "at most 256MB"),
            ("99999999TB", "too large", "512MB"),
            ("120kB", "below the minimum", "to 256MB"),
            ("-1TB", "below the minimum", "to 256MB"),
            ("0%", "below the minimum", "to 256MB"),
            ("101%", "not a percentage", "25%"),
            ("NaN%", "not a percentage", "25%"),
            ("lots", "not a size", "512MB"),
            ("+-1MB", "not a size", "512MB"),
            ("", "not a size", "512MB"),
        ] {
            for function in
                ["pg_resize_shared_buffers", "pg_start_resize", "pg_start_resize_on_demand"]
            {
                let call = format!("SELECT {function}('{size}')");
                assert_refused(&mut admin, &call, "22023", cause, remedy);
            }
        }
        for (call, code) in [
            ("pg_wait_for_resize(99)", "55000"),
            ("pg_wait_for_resize(-1)", "22023"),
            ("pg_wait_for_resize(1, -1)", "22023"),
            ("pg_cancel_resize(-1)", "22023"),
            ("pg_start_resize('80MB', 0)", "22023"),
            ("pg_start_resize_on_demand('80MB', -1)", "22023"),
        ] {
            assert_eq!(admin.error(&format!("SELECT {call}")).code().code(), code, "{call}");
        }
        assert_eq!(admin.value("SELECT pg_resize_shared_buffers(NULL::text)"), "NULL");
        assert_eq!(admin.number("SELECT count(*) FROM pg_resize_history"), 0);
        assert_eq!(size_mb(&mut admin), 64);
    });
}

/// The cgroup is a mock. It shows what is asked of the limits, and not what a kernel does.
#[test]
fn a_grow_that_a_limit_has_no_room_for_names_it() {
    on_each_host(|host| {
        let subject = host.start_with(&["memory_limit_file = '../wanted'"]);
        let mut admin = subject.connect();
        let grow = "SELECT pg_resize_shared_buffers('250MB')";
        assert_refused(&mut admin, grow, "58030", "No such file", "Remove the cause");
        subject.write("wanted", "300m");
        assert_refused(&mut admin, grow, "58030", "\"300m\" is not", "Remove the cause");
        subject.write("wanted", "900Mi # prod");
        for (file, limit) in [("cgroup/memory.max", "memory.max"), ("wanted", "wanted")] {
            subject.write(file, 150 * MB);
            for call in [
                "pg_resize_shared_buffers('250MB')",
                "pg_wait_for_resize(pg_start_resize_on_demand('250MB'))",
            ] {
                assert_refused(
                    &mut admin,
                    &format!("SELECT {call}"),
                    "53200",
                    limit,
                    "smaller size",
                );
                assert_eq!(last_resize(&mut admin), "request|failed|64");
            }
            subject.write(file, 900 * MB);
        }
        assert_eq!(admin.resize("250MB"), "250MB");
    });
}

#[test]
fn a_grow_on_demand_sets_the_size_and_takes_no_memory() {
    on_each_host(|host| {
        let subject = host.start();
        let mut admin = subject.connect();
        let id = admin.number("SELECT pg_start_resize_on_demand('256MB', 60000)");
        assert_eq!(admin.value(&format!("SELECT pg_wait_for_resize({id})")), "t");
        assert_eq!(admin.value("SHOW shared_buffers"), "256MB");
        assert!(admin.resident() < 128 * MB, "{}MB", admin.resident() / MB);
    });
}

#[test]
fn an_ordinary_role_may_watch_but_not_act() {
    on_each_host(|host| {
        let subject = host.start();
        subject.connect().run("CREATE ROLE ann LOGIN");
        let mut ann = subject.connect_as("ann");
        for call in [
            "pg_resize_shared_buffers()",
            "pg_resize_shared_buffers('80MB')",
            "pg_resize_shared_buffers('80MB', false)",
            "pg_start_resize('80MB')",
            "pg_start_resize('80MB', 100)",
            "pg_start_resize_on_demand('80MB')",
            "pg_start_resize_on_demand('80MB', 100)",
            "pg_wait_for_resize(1)",
            "pg_wait_for_resize(1, 100)",
            "pg_cancel_resize(1)",
            "pg_check_buffers()",
        ] {
            assert_refused(&mut ann, &format!("SELECT {call}"), "42501", "denied", "superuser");
        }
        for (view, _) in crate::views::COLUMNS {
            ann.run(&format!("SELECT * FROM {view}"));
        }
        assert_eq!(ann.number("SELECT count(*) FROM pg_resize_history"), 0);
    });
}
