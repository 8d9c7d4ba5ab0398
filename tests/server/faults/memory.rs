//! Memory runs out while a grow is under way.

use std::{fs, thread};

use super::{Rig, SMALL, ended, grow};
use crate::common::{Load, Sql, audit_bank};

#[test]
fn a_grow_that_loses_its_headroom_says_how_much_it_lacks_and_keeps_nothing() {
    const LIMIT: u64 = 1 << 30;
    let cgroup = tempfile::tempdir().unwrap();
    let write = |name, bytes: u64| fs::write(cgroup.path().join(name), bytes.to_string()).unwrap();
    write("memory.max", LIMIT);
    write("memory.current", 0);
    let mut rig = Rig::new(&[&format!("cgroup_directory={}", cgroup.path().display())]);
    let load = Load::start(&rig.server, 2);
    // The last report comes when there is nothing left to allocate.
    let point = grow("allocating", 3);
    for _ in 0..3 {
        rig.arm(point);
        let mut caller = rig.server.connect();
        let call = thread::spawn(move || caller.error(&point.request()));
        rig.wait_for_pause();
        write("memory.current", LIMIT);
        rig.resume();
        let error = call.join().unwrap();
        assert_eq!(error.code().code(), "53200");
        assert!(
            error.message().contains("needed, ") && error.message().ends_with("available"),
            "{error}"
        );
        assert_eq!(rig.settle(), ended("failed", SMALL));
        load.advance();
        write("memory.current", 0);
    }
    assert_eq!(rig.admin.value(&point.request()), point.to);
    assert_eq!(load.finish(), audit_bank(&mut rig.admin));
}
