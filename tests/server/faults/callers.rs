//! The caller gives up or goes away. The pool stays whole, and no other session notices.

use std::process::Stdio;
use std::thread;

use elasticbuf_harness::{Load, RawClient, Sql, audit_bank, rounds, signal, stdout_of};
use nix::sys::signal::Signal;
use postgres::NoTls;

use super::{POINTS, Point, Rig, ended};

/// Runs `fault` at every point under load. It returns once it has struck, and `outcome` is then due.
fn at_every_point(outcome: fn(Point) -> (String, String), fault: impl Fn(&mut Rig, Point)) {
    let mut rig = Rig::new(&[]);
    let load = Load::start(&rig.server, 2);
    for point in (0..rounds(1, 10)).flat_map(|_| POINTS) {
        rig.arm(point);
        fault(&mut rig, point);
        assert_eq!(rig.settle(), outcome(point));
        load.advance();
    }
    assert_eq!(load.finish(), audit_bank(&mut rig.admin));
}

fn stopped_if_possible(point: Point) -> (String, String) {
    if point.tentative { ended("cancelled", point.from) } else { ended("done", point.to) }
}

#[test]
fn the_caller_cancels() {
    at_every_point(stopped_if_possible, |rig, point| {
        let mut caller = rig.server.connect();
        let token = caller.cancel_token();
        let call = thread::spawn(move || caller.batch_execute(&point.request()));
        rig.wait_for_pause();
        token.cancel_query(NoTls).unwrap();
        let detail = call
            .join()
            .unwrap()
            .err()
            .map(|error| error.as_db_error()?.detail().map(str::to_owned));
        let stands = format!("shared_buffers stands at {}.", point.from);
        assert_eq!(detail, point.tentative.then_some(Some(stands)));
    });
}

#[test]
fn the_caller_times_out() {
    at_every_point(stopped_if_possible, |rig, point| {
        // On a busy machine the time may be up too soon for the due outcome. Then try longer.
        for millis in (0..).map(|doublings| 150 << doublings) {
            let mut caller = rig.server.connect();
            let result = caller
                .batch_execute(&format!("SET statement_timeout = {millis}; {}", point.request()));
            match result {
                Ok(()) => return assert!(!point.tentative),
                Err(error) => assert_eq!(error.code().unwrap().code(), "57014"),
            }
            if point.tentative && rig.settle().0 == "cancelled" {
                return rig.resume();
            }
        }
    });
}

#[test]
fn the_caller_is_terminated() {
    at_every_point(stopped_if_possible, |rig, point| {
        let mut caller = RawClient::connect(&rig.server);
        caller.query(&point.request());
        rig.wait_for_pause();
        rig.admin.run("SELECT pg_terminate_backend(requested_by) FROM pg_stat_progress_resize");
        let answer = format!("{} {}", caller.until_ready(), caller.until_ready());
        assert!(answer.contains("E:57P01 closed"), "{answer}");
    });
}

#[test]
fn the_callers_connection_is_lost() {
    let done = |point: Point| ended("done", point.to);
    at_every_point(done, |rig, point| {
        let mut caller = RawClient::connect(&rig.server);
        caller.query(&point.request());
        rig.wait_for_pause();
        drop(caller);
        rig.resume();
    });
}

#[test]
fn the_resize_command_gets_ctrl_c_or_is_cancelled_by_another() {
    at_every_point(stopped_if_possible, |rig, point| {
        let [mut resize, mut cancel] = [point.to, "--cancel"].map(|argument| {
            let mut command = rig.server.client(env!("CARGO_BIN_EXE_elasticbuf"));
            command.args(["resize", argument]).stdout(Stdio::piped()).stderr(Stdio::piped());
            command
        });
        let resize = resize.spawn().unwrap();
        rig.wait_for_pause();
        if rig.random.u64(..2) == 0 {
            signal(resize.id(), Signal::SIGINT);
        } else if point.tentative {
            stdout_of(cancel.output().unwrap());
        } else {
            cancel.output().unwrap();
        }
        let output = resize.wait_with_output().unwrap();
        let stands = format!("stands at {}", point.from);
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains(&stands), point.tentative);
        assert_eq!(output.status.success(), !point.tentative, "{output:?}");
    });
}
