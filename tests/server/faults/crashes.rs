//! Processes are killed, or the server is shut down, in mid-resize.

use elasticbuf_harness::{Load, Sql, children_of, is_running, rounds, signal, wait_until};
use nix::sys::signal::Signal::{self, SIGINT, SIGKILL, SIGQUIT, SIGTERM};

use super::{POINTS, Rig};

#[derive(Clone, Copy, Debug)]
enum Blow {
    KillBackend,
    KillResizer,
    KillCheckpointer,
    Postmaster(Signal),
}

/// Goes round the points `laps` times. Any `blows.len()` laps in a row try every blow at every point.
fn strike(blows: &[Blow], laps: u64) {
    // A small WAL keeps checkpoints and the reuse of segments in play.
    let mut rig = Rig::new(&["max_wal_size=32MB"]);
    let offset = rig.random.usize(..blows.len());
    let (mut strikes, mut commits) = (0, 0);
    for (lap, (index, point)) in
        (0..laps).flat_map(|lap| POINTS.into_iter().enumerate().map(move |point| (lap, point)))
    {
        let blow = blows[(offset + lap as usize + index) % blows.len()];
        let checkpointer = rig.server.background_process("checkpointer");
        let load = Load::start(&rig.server, 3);
        rig.arm(point);
        println!("{blow:?}");
        load.advance();
        rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{}', false)", point.to));
        let resizer = rig.wait_for_pause();
        let children = children_of(rig.server.pid());
        match blow {
            Blow::KillBackend => signal(load.backend(), SIGKILL),
            Blow::KillResizer => signal(resizer, SIGKILL),
            Blow::KillCheckpointer => signal(checkpointer, SIGKILL),
            Blow::Postmaster(how) => signal(rig.server.pid(), how),
        }
        let ledger = if let Blow::Postmaster(SIGTERM) = blow {
            rig.admin.close().unwrap();
            load.stop()
        } else {
            wait_until("every old process to go", || !children.iter().copied().any(is_running));
            load.stop()
        };
        if let Blow::Postmaster(how) = blow {
            assert_eq!(rig.server.wait_for_exit().success(), how != SIGKILL);
            rig.server.launch();
        }

        rig.admin = rig.server.connect();
        commits += ledger.verify(&mut rig.admin);
        let size = rig.admin.value("SHOW shared_buffers");
        assert!(size == point.from || size == point.to && !point.tentative, "{size}");
        assert_eq!(rig.admin.number("SELECT count(*) FROM ballast"), 4000);
        strikes += 1;
    }
    println!("{strikes} blows of {blows:?}; all {commits} acknowledged commits are present");
}

#[test]
fn a_kill_loses_no_commit_and_leaves_no_orphan() {
    use Blow::{KillBackend, KillCheckpointer, KillResizer, Postmaster};
    strike(&[KillBackend, KillResizer, KillCheckpointer, Postmaster(SIGKILL)], rounds(1, 32));
}

#[test]
fn a_shutdown_does_not_wait_for_the_resize() {
    strike(&[SIGTERM, SIGINT, SIGQUIT].map(Blow::Postmaster), rounds(1, 3));
}
