//! The room that is kept for sessions: for their memory, their pins and a promotion.

use std::time::Duration;

use super::World;
use crate::sizing::model::{IDLE, MB, uniform};

#[test]
fn what_sessions_have_taken_is_left_to_them_for_the_shrink_delay() {
    let mut world = World::server(true);
    world.run(30.0, uniform(450));
    world.others_mb = 300;
    world.run(1.0, uniform(450));
    world.others_mb = 20;
    assert_eq!((world.run(290.0, uniform(450)), world.size_mb()), (0, 124));
    world.run(30.0, uniform(450));
    assert_eq!(world.size_mb(), 380);
}

#[test]
fn the_pool_grows_for_pins_as_far_as_a_quarter_and_gives_that_up_only_in_a_shortage() {
    let mut world = World::server(false);
    world.size = 16 * MB;
    for (pinned_mb, size_mb) in [(6, 16), (20, 50), (400, 124)] {
        world.circumstances.pinned_bytes = pinned_mb * MB;
        world.run(0.5, IDLE);
        assert_eq!(world.size_mb(), size_mb);
    }
    assert_eq!(world.run(600.0, uniform(450)), 0);
    assert!(!world.plan.as_ref().unwrap().awaits_room_for_pins);
    world.others_mb = 420;
    assert_eq!((world.run(10.0, IDLE), world.size_mb()), (1, 16));
}

#[test]
fn a_standby_has_the_usual_size_until_the_delay_has_passed_after_its_promotion() {
    let mut world = World::server(false);
    (world.size, world.config.shrink_delay) = (16 * MB, Duration::from_secs(20));
    world.circumstances.is_standby = true;
    assert_eq!((world.run(60.0, IDLE), world.size_mb()), (1, 124));
    assert_eq!(world.plan.as_ref().unwrap().wanted_limit, Some(500 * MB));
    world.run(60.0, uniform(450));
    assert!(world.size_mb() <= 20 && world.run(120.0, uniform(450)) == 0);
    world.run(90.0, IDLE);
    world.circumstances.is_standby = false;
    assert_eq!((world.run(19.0, IDLE), world.size_mb()), (0, 124));
    assert_eq!((world.run(2.0, IDLE), world.size_mb()), (1, 16));
}

#[test]
fn a_failed_grow_does_not_delay_relief() {
    let mut world = World::server(true);
    (world.size, world.resizes_fail) = (200 * MB, true);
    while world.run(0.5, uniform(450)) == 0 {}
    (world.others_mb, world.resizes_fail) = (400, false);
    assert_eq!(world.run(0.5, uniform(450)), 1);
    assert!(world.size_mb() < 100);
}

#[test]
fn a_failed_shrink_does_not_delay_room_for_pins() {
    let mut world = World::server(false);
    (world.size, world.resizes_fail) = (32 * MB, true);
    while world.run(0.5, IDLE) == 0 {}
    (world.circumstances.pinned_bytes, world.resizes_fail) = (20 * MB, false);
    assert_eq!((world.run(0.5, IDLE), world.size_mb()), (1, 50));
}

#[test]
fn a_shortage_in_a_surge_frees_a_seconds_worth_up_to_half_the_pool() {
    let relieved_mb = [0, 120, 1000].map(|surge_mb| {
        let mut world = World::server(true);
        (world.size, world.others_mb) = (380 * MB, 80);
        world.surge_per_second = surge_mb * MB;
        world.run(0.5, IDLE);
        world.size_mb()
    });
    assert_eq!(relieved_mb, [344, 260, 190]);
}
