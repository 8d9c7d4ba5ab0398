//! A shrink or a crash comes while the resizer is backing frames for a grow on demand.

use elasticbuf_harness::{Load, Sql, audit_bank, signal};
use nix::sys::signal::Signal;

use super::{Rig, SMALL};
use crate::on_demand::sizes;

const PHASES: [&str; 3] = ["allocating", "barrier", "rehashing"];

/// Returns the pid of the resizer, which has paused in `phase`.
fn pause_backing(rig: &mut Rig, phase: &str) -> u32 {
    rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{SMALL}')"));
    // A grow on demand has no allocating phase of its own.
    let after = if phase == "allocating" { "" } else { "allocating" };
    rig.admin.run(&format!("SELECT fault_set('{after}', '{phase}', 0)"));
    rig.admin.run("SELECT pg_resize_shared_buffers('1GB')");
    rig.admin.run("UPDATE ballast SET touched = touched + 1 WHERE id < 1000");
    rig.wait_for_pause()
}

#[test]
fn a_shrink_takes_over_from_the_backing_at_any_phase() {
    let mut rig = Rig::new(&["buffer_allocation=on_demand"]);
    let load = Load::start(&rig.server, 2);
    for phase in PHASES {
        pause_backing(&mut rig, phase);
        load.advance();
        rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{SMALL}')"));
        rig.resume();
        assert_eq!(sizes(&mut rig.admin), [2, 2]);
        assert_eq!(rig.settle().1, SMALL);
    }
    assert_eq!(load.finish(), audit_bank(&mut rig.admin));
}

#[test]
fn a_crash_while_frames_are_being_backed_keeps_the_size_and_every_commit() {
    let mut rig = Rig::new(&["buffer_allocation=on_demand"]);
    for (round, phase) in (1..).zip(PHASES) {
        let resizer = pause_backing(&mut rig, phase);
        signal(resizer, Signal::SIGKILL);
        while rig.admin.simple_query("SELECT pg_sleep(60)").is_ok() {}
        rig.admin = rig.server.connect();
        assert_eq!(rig.admin.value("SHOW shared_buffers"), "1GB");
        assert_eq!(rig.admin.number("SELECT sum(touched) FROM ballast"), 999 * round);
    }
}
