//! The `elasticbuf` commands: what they print, and their exit statuses.

use std::process::Output;

use elasticbuf_harness::{MB, Sql, signal, stdout_of, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::subject::{Subject, on_each_host, size_mb};

fn run(subject: &Subject, words: &str) -> Output {
    subject.command(words).output().unwrap()
}

#[track_caller]
fn text(subject: &Subject, words: &str) -> String {
    stdout_of(run(subject, words))
}

#[track_caller]
fn json(subject: &Subject, words: &str) -> Value {
    serde_json::from_str(&text(subject, &format!("{words} --json"))).unwrap()
}

#[track_caller]
fn assert_fails(output: &Output, reason: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && stderr.contains(reason), "{output:?}");
}

#[test]
fn resize_closes_with_one_line_or_json() {
    on_each_host(|host| {
        let subject = host.start();
        let output = run(&subject, "resize 40MB");
        assert!(output.stderr.is_empty(), "{output:?}");
        let line = stdout_of(output);
        assert!(line.starts_with("shared_buffers shrank from 64MB to 40MB in "), "{line}");
        assert!(line.ends_with(" written\n") && line.lines().count() == 1, "{line}");

        assert!(text(&subject, "resize +8MB").contains("grew from 40MB to 48MB"));
        assert_eq!(text(&subject, "resize 48MB"), "shared_buffers is already 48MB\n");
        let record = json(&subject, "resize -4MB --timeout 1min");
        assert!(record["outcome"] == "done" && record["new_size_bytes"] == 44 * MB, "{record}");
        assert_eq!(json(&subject, "resize 80MB --no-wait")["target_size_bytes"], 80 * MB);
        assert_eq!(size_mb(&mut subject.connect()), 80);
        assert_eq!(json(&subject, "resize 200MB --on-demand")["new_size_bytes"], 200 * MB);

        for (words, reason) in [
            ("resize 64kB", "below the minimum"),
            ("resize 1GB", "max_shared_buffers, 256MB"),
            ("resize --cancel", "no resize"),
        ] {
            assert_fails(&run(&subject, words), reason);
        }
    });
}

#[test]
fn a_resize_that_is_held_up_ends_by_timeout_ctrl_c_or_cancel() {
    on_each_host(|host| {
        let subject = host.start();
        let holder = subject.hold_up_resizes();
        assert_fails(&run(&subject, "resize 100MB --timeout 200ms"), &holder.pid.to_string());
        assert_eq!(json(&subject, "status")["last_resize"]["outcome"], "timed out");

        for by_signal in [true, false] {
            let resize = subject.command("resize 200MB --json").spawn().unwrap();
            let waiting = format!("waiting for pid {}", holder.pid);
            wait_until("status to name it", || text(&subject, "status").contains(&waiting));
            assert_eq!(json(&subject, "status")["resize"]["target_size_bytes"], 200 * MB);
            assert_fails(&run(&subject, "resize 48MB"), "already in progress");
            if by_signal {
                signal(resize.id(), Signal::SIGINT);
            } else {
                assert!(text(&subject, "resize --cancel").contains("cancelled"));
            }
            let output = resize.wait_with_output().unwrap();
            assert_fails(&output, "stands at 64MB");
            let record: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!(record["outcome"], "cancelled");
        }
    });
}

#[test]
fn status_accounts_for_the_pool_and_every_process() {
    on_each_host(|host| {
        let subject = host.start();
        subject.create_pages(2000);
        let status = json(&subject, "status");
        assert_eq!(status["shared_buffers_bytes"], 64 * MB);
        assert_eq!(status["max_shared_buffers_bytes"], 256 * MB);
        assert!(status["resident_bytes"].as_i64().unwrap() >= 2000 * 8192, "{status}");
        let processes = status["processes"].as_array().unwrap();
        let postmaster = processes.iter().find(|process| process["pid"] == subject.pid()).unwrap();
        assert!(postmaster["overhead_bytes"].as_u64().unwrap() > 0);

        let status = text(&subject, "status");
        assert!(
            status.contains("shared_buffers  64MB") && status.contains("checkpointer"),
            "{status}"
        );
    });
}

#[test]
fn status_says_where_the_size_comes_from() {
    on_each_host(|host| {
        let mut subject = host.start();
        // The source, the name of its file, and the size that the settings ask for in vain.
        let source = |subject: &Subject| {
            let found = &json(subject, "status")["size_source"];
            let file = found["file"].as_str().and_then(|path| path.rsplit('/').next());
            format!(
                "{} {} {}",
                found["source"],
                file.unwrap_or("-"),
                found["configured_size_bytes"]
            )
        };
        assert_eq!(source(&subject), r#""configuration file" postgresql.conf null"#);
        text(&subject, "resize 40MB");
        assert_eq!(source(&subject), r#""configuration file" postgresql.auto.conf null"#);
        assert!(text(&subject, "status").contains("postgresql.auto.conf, line "));
        let mut admin = subject.connect();
        admin.run("CREATE USER ann");
        assert!(text(&subject, "status -U ann").contains("shared_buffers in a configuration file"));

        subject.write("cgroup/memory.max", 100 * MB);
        admin.run("ALTER SYSTEM SET shared_buffers = '200MB'");
        admin.run("SELECT pg_reload_conf()");
        wait_until("the reload", || text(&subject, "status").contains("asks for 200MB"));
        let found = source(&subject);
        assert!(found.starts_with(r#""override""#) && found.ends_with(" 209715200"), "{found}");

        subject.write("cgroup/memory.max", "max");
        subject.shut_down();
        assert!(subject.try_launch(&["-c", "shared_buffers=48MB"]));
        assert_eq!(source(&subject), r#""command line" - null"#);
        text(&subject, "resize 40MB");
        assert!(!source(&subject).contains("command line"));

        subject.configure(&["autosize = on"]);
        subject.connect().run("SELECT pg_reload_conf()");
        wait_until("autosize", || text(&subject, "status").contains("size from       autosize\n"));
    });
}

#[test]
fn bench_resizes_under_its_load_and_top_and_advise_show_the_result() {
    on_each_host(|host| {
        let subject = host.start();
        let bench = text(&subject, "bench -s 1 -c 2 -T 2 --resize 0.5s:40MB");
        assert!(
            bench.contains(", 0 failed") && bench.contains("agree with every commit"),
            "{bench}"
        );
        assert_eq!(size_mb(&mut subject.connect()), 40);
        let screen = text(&subject, "top -n 100ms");
        assert!(screen.contains("40MB of 256MB") && screen.contains("checkpointer"), "{screen}");
        let advice = json(&subject, "advise");
        assert_eq!(advice["curve"].as_array().unwrap().last().unwrap()["size_bytes"], 256 * MB);
    });
}
