//! A resize that waits, is cancelled or times out.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::thread;

use elasticbuf_harness::{MB, Sql, wait_for, wait_until};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::subject::{GROW, assert_refused, last_resize, on_each_host, size_mb};

const STANDS: Option<&str> = Some("shared_buffers stands at 64MB.");

#[test]
fn a_second_resize_is_refused_while_one_waits() {
    on_each_host(|host| {
        let subject = host.start();
        let (mut admin, resizer) = (subject.connect(), subject.stop_resizer());
        let call = subject.request(GROW);
        assert_eq!(
            admin.value("SELECT * FROM pg_get_buffer_resize_status()"),
            format!("8192|8192|16384|{}", resizer.pid)
        );
        let (second, running) = ("SELECT pg_start_resize('48MB')", "from 64MB to 128MB is already");
        assert_refused(&mut admin, second, "55006", running, "--cancel");
        drop(resizer);
        call.join().unwrap().unwrap();
        assert_eq!(last_resize(&mut admin), "request|done|128");
    });
}

#[test]
fn any_session_can_follow_and_cancel_a_resize_by_its_id() {
    on_each_host(|host| {
        let subject = host.start();
        let (mut starter, mut other) = (subject.connect(), subject.connect());
        let resizer = subject.stop_resizer();
        let id = starter.number("SELECT pg_start_resize('48MB')");
        assert_eq!(
            other.value("SELECT id, phase FROM pg_stat_progress_resize"),
            format!("{id}|starting")
        );
        assert_eq!(other.value(&format!("SELECT pg_wait_for_resize({id}, 0)")), "f");
        assert_eq!(other.value(&format!("SELECT pg_wait_for_resize({id}, 20)")), "f");
        assert_eq!(other.value(&format!("SELECT pg_cancel_resize({id} + 1)")), "f");

        // A bystander's timeout ends its own wait, and leaves the resize alone.
        let wait = format!("SELECT pg_wait_for_resize({id})");
        let error = other.error(&format!("SET statement_timeout = 100; {wait}"));
        assert_eq!((error.code().code(), error.detail()), ("57014", None));
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(other.value(&wait), "t"));
            let active = format!("SELECT 1 FROM pg_stat_activity WHERE query = '{wait}'");
            wait_until("the wait", || !starter.rows(&active).is_empty());
            drop(resizer);
        });
        assert_eq!(starter.value(&wait), "t");
        assert_eq!(starter.value(&format!("SELECT pg_cancel_resize({id})")), "f");

        // It takes no resizer to cancel a job that none has begun.
        let _resizer = subject.stop_resizer();
        let id = starter.number("SELECT pg_start_resize('128MB', 60000)");
        assert_eq!(other.value(&format!("SELECT pg_cancel_resize({id})")), "t");
        let error = starter.error(&format!("SELECT pg_wait_for_resize({id})"));
        assert_eq!(
            (error.code().code(), error.detail()),
            ("57014", Some("shared_buffers stands at 48MB."))
        );
    });
}

#[test]
fn a_request_that_no_resizer_takes_times_out_whether_or_not_anyone_waits() {
    on_each_host(|host| {
        let subject = host.start_with(&["resize_timeout = 200"]);
        let (mut admin, resizer) = (subject.connect(), subject.stop_resizer());
        let remedy = subject.setting("resize_timeout");
        assert_refused(&mut admin, GROW, "55P03", "no resizer took the job", &remedy);
        admin.run("SELECT pg_start_resize('48MB')");
        assert_eq!(last_resize(&mut admin), "request|timed out|64");
        drop(resizer);
        admin.run("SELECT pg_wait_for_resize(pg_start_resize('+8MB', 60000))");
        assert_eq!(size_mb(&mut admin), 72);
    });
}

#[test]
fn a_resize_that_is_held_up_names_the_process_and_can_be_given_up_in_every_way() {
    on_each_host(|host| {
        let subject = host.start();
        let (mut admin, mut impatient) = (subject.connect(), subject.connect());
        let holder = subject.hold_up_resizes();

        let timeout = subject.setting("resize_timeout");
        let (timed, process) =
            (format!("SET {timeout} = 200; {GROW}"), format!("process {}", holder.pid));
        assert_refused(&mut impatient, &timed, "55P03", &process, &timeout);
        assert_eq!(last_resize(&mut admin), "request|timed out|64");

        let error = impatient.error(&format!("SET statement_timeout = 200; {GROW}"));
        assert_eq!(error.message(), "canceling statement due to statement timeout");
        assert_eq!((error.code().code(), error.detail()), ("57014", STANDS));
        assert_eq!(last_resize(&mut admin), "request|cancelled|64");

        for stop in [
            "pg_cancel_resize(id)",
            "pg_cancel_backend(requested_by)",
            "pg_terminate_backend(requested_by)",
            "pg_cancel_backend(pid)",
            "pg_terminate_backend(pid)",
        ] {
            let call = subject.request(GROW);
            let waiting = "SELECT waiting_for_pid FROM pg_stat_progress_resize";
            wait_until("the process to be named", || {
                admin.value(waiting) == holder.pid.to_string()
            });
            assert_eq!(admin.value(&format!("SELECT {stop} FROM pg_stat_progress_resize")), "t");
            let error = call.join().unwrap().unwrap_err();
            let said = error.as_db_error().map(|error| (error.code().code(), error.detail()));
            if stop == "pg_terminate_backend(requested_by)" {
                // The driver drops a fatal error if it reads the end of the connection with it.
                assert!(said.is_none_or(|(code, _)| code == "57P01"), "{error:?}");
            } else {
                assert_eq!(said, Some(("57014", STANDS)), "{stop}");
            }
            assert_eq!(last_resize(&mut admin), "request|cancelled|64", "{stop}");
        }

        drop(holder);
        assert_eq!(admin.value(GROW), "128MB");
        assert_eq!(size_mb(&mut admin), 128);
    });
}

#[test]
fn a_cancel_that_comes_after_the_size_has_changed_is_too_late() {
    on_each_host(|host| {
        let subject = host.start();
        let (mut admin, resizer) = (subject.connect(), subject.stop_resizer());
        let call = subject.request(GROW);

        // The resizer reads this file to save the size, and a FIFO in its place holds it there.
        let saved = subject.data_dir().join("postgresql.auto.conf");
        let aside = subject.root().join("aside");
        fs::rename(&saved, &aside).unwrap();
        let make_fifo = || mkfifo(&saved, Mode::from_bits_truncate(0o644)).unwrap();
        let open = || File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&saved).ok();
        make_fifo();
        drop(resizer);
        let fifo = loop {
            let fifo = wait_for("the resizer to read the file", open);
            if admin.number("SELECT size FROM pg_stat_autosize") == 128 * MB {
                break fifo;
            }
            // It is reading before the resize. The next read must find a FIFO that nobody has open.
            fs::remove_file(&saved).unwrap();
            make_fifo();
        };
        fs::rename(aside, &saved).unwrap();

        let cancel = "SELECT pg_cancel_backend(requested_by) FROM pg_stat_progress_resize";
        assert_eq!(admin.value(cancel), "t");
        drop(fifo);
        call.join().unwrap().unwrap();
        assert_eq!(last_resize(&mut admin), "request|done|128");
        assert!(fs::read_to_string(saved).unwrap().contains("shared_buffers = '128MB'"));
    });
}
