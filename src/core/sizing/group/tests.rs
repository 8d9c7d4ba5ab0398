//! Policies that share a budget, in a closed loop with models of their pools; and the protocol, on
//! a real directory.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use tempfile::TempDir;

use super::bid::Bid;
use super::{GroupMember, GroupView, Membership};
use crate::sizing::headroom::Headroom;
use crate::sizing::model::{IDLE, Load, MB, ModelPool, uniform};
use crate::sizing::observation::{Circumstances, Observation};
use crate::sizing::policy::Policy;
use crate::sizing::pressure::Pressure;
use crate::sizing::prices::{Prices, ReadTimes};
use crate::sizing::supply::Supply;
use crate::sizing::{AUTOSIZE_INTERVAL, AutosizeConfig, AutosizeState, GroupConfig};

fn config() -> AutosizeConfig {
    AutosizeConfig::new(16 * MB, 2048 * MB, Duration::from_secs(3600))
}

struct Peer {
    policy: Policy,
    config: AutosizeConfig,
    pool: ModelPool,
    /// As last published, which has its size.
    bid: Bid,
    state: AutosizeState,
    pressure: Pressure,
    prices: Prices,
    resizes_fail: bool,
    pinned_bytes: u64,
    awaits_room_for_pins: bool,
}

/// Its members are under one limit, beside 50MB of other memory.
struct Simulation {
    peers: Vec<Peer>,
    budget_mb: Option<u64>,
    limit_mb: u64,
}

impl Simulation {
    fn new(members: u64, budget_mb: u64) -> Self {
        let peer = |seed| Peer {
            policy: Policy::default(),
            config: config(),
            pool: ModelPool::new(seed),
            bid: Bid::fixed(16 * MB),
            state: AutosizeState::Steady,
            pressure: Pressure::default(),
            prices: Prices::default(),
            resizes_fail: false,
            pinned_bytes: 0,
            awaits_room_for_pins: false,
        };
        let peers = (1..=members).map(peer).collect();
        Self { peers, budget_mb: Some(budget_mb), limit_mb: 16_384 }
    }

    fn sizes_mb(&self) -> Vec<u64> {
        self.peers.iter().map(|peer| peer.bid.size / MB).collect()
    }

    fn total(&self) -> u64 {
        self.peers.iter().map(|peer| peer.bid.size).sum()
    }

    /// Returns the number of resizes.
    fn run(&mut self, seconds: u32, loads: &[Load]) -> usize {
        let turns = (0..2 * seconds).flat_map(|_| loads.iter().enumerate());
        turns.filter(|&(place, &load)| self.step(place, load)).count()
    }

    fn step(&mut self, place: usize, load: Load) -> bool {
        let mut others: Vec<_> = self.peers.iter().map(|peer| peer.bid.clone()).collect();
        let size = others.remove(place).size;
        let headroom = Headroom::of(self.limit_mb * MB, 50 * MB + self.total());
        let group = GroupView {
            others,
            place,
            held_by_others: self.total() - size,
            unbacked_by_others: 0,
            agreed_budget: self.budget_mb.map(|megabytes| megabytes * MB),
            max_percent: self.peers.iter().map(|peer| peer.config.max_percent).min(),
            shared_headroom: headroom,
            own_headroom: Headroom::default(),
        };
        let peer = &mut self.peers[place];
        let (workload, is_full) = peer.pool.serve(size, load);
        let (elapsed, pressure, group) = (AUTOSIZE_INTERVAL, peer.pressure, Some(group));
        let seen = Observation {
            elapsed,
            size,
            workload,
            circumstances: Circumstances {
                prices: peer.prices,
                pinned_bytes: peer.pinned_bytes,
                ..Circumstances::default()
            },
            is_full,
            pressure,
            headroom,
            group,
            ..Observation::default()
        };
        let plan = peer.policy.step(&peer.config, &seen);
        peer.awaits_room_for_pins = plan.awaits_room_for_pins;
        (peer.bid, peer.state) = (plan.allotment.unwrap().bid, plan.state);
        let Some(decision) = plan.decision.filter(|_| !peer.resizes_fail) else { return false };
        peer.bid.size = decision.target_bytes;
        assert!(decision.target_bytes >= peer.config.min.min(size));
        let budget = self.budget_mb.map_or(u64::MAX, |megabytes| megabytes * MB);
        assert!(decision.target_bytes < size || self.total() <= budget);
        true
    }
}

fn light(table_mb: u64) -> Load {
    Load { per_second: 2000, ..uniform(table_mb) }
}

#[test]
fn the_memory_follows_the_load_within_seconds_whatever_the_shrink_delay() {
    for lull in [IDLE, light(150)] {
        let mut group = Simulation::new(3, 200);
        for busy in [0, 1, 2, 0] {
            let mut loads = [lull; 3];
            loads[busy] = uniform(150);
            group.run(12, &loads);
            assert!(group.sizes_mb()[busy] >= 144, "{lull:?}, {busy}: {:?}", group.sizes_mb());
            group.run(18, &loads);
        }
    }
}

#[test]
fn the_busier_member_takes_memory_from_the_first_comer_which_says_that_it_wants_more() {
    for budget_mb in [Some(214), None] {
        let mut group = Simulation::new(2, 0);
        (group.budget_mb, group.limit_mb) =
            (budget_mb, if budget_mb.is_some() { 4096 } else { 330 });
        group.run(30, &[light(150), IDLE]);
        assert!(group.sizes_mb()[0] >= 150, "{:?}", group.sizes_mb());
        group.run(15, &[light(150), uniform(150)]);
        assert!(matches!(group.sizes_mb()[..], [30..=70, 144..=180]), "{:?}", group.sizes_mb());
        assert_eq!(group.peers[0].state, AutosizeState::WantingMore);
    }
}

#[test]
fn a_slow_disk_outbids_a_fast_one_and_the_kernels_cache() {
    let disk = |micros| ReadTimes { cached: None, disk: Some(Duration::from_micros(micros)) };
    for cheap in [Prices::new(disk(50), true), Prices::new(disk(2000), false)] {
        let (mut group, loads) = (Simulation::new(2, 200), [uniform(150), light(150)]);
        (group.peers[0].prices, group.peers[1].prices) = (cheap, Prices::new(disk(2000), true));
        group.run(40, &loads);
        assert!(group.sizes_mb()[1] >= 144, "{:?}", group.sizes_mb());
    }
}

#[test]
fn without_a_budget_the_members_together_keep_to_the_least_share() {
    let mut group = Simulation::new(2, 0);
    (group.budget_mb, group.limit_mb, group.peers[1].config.max_percent) = (None, 800, 25);
    group.run(30, &[uniform(150); 2]);
    assert!((190..=200).contains(&(group.total() / MB)), "{:?}", group.sizes_mb());
}

#[test]
fn steady_loads_cause_no_resize() {
    let skewed = |per_second, skew| Load { per_second, table_mb: 200, skew };
    for loads in [
        [uniform(100); 3],
        [light(100); 3],
        [skewed(20_000, 5), skewed(10_000, 3), light(60)],
        [skewed(2000, 5), skewed(2000, 5), skewed(300, 2)],
    ] {
        let mut group = Simulation::new(3, 160);
        group.run(60, &loads);
        assert_eq!(group.run(300, &loads), 0, "{loads:?}");
        assert!(group.total() >= 150 * MB, "{loads:?}: {:?}", group.sizes_mb());
    }
}

#[test]
fn loads_that_take_turns_every_few_seconds_are_soon_left_alone() {
    let mut group = Simulation::new(2, 120);
    let mut cycle = || group.run(3, &[uniform(100), IDLE]) + group.run(3, &[IDLE, uniform(100)]);
    let resizes: usize = (0..50).map(|_| cycle()).sum();
    assert!(resizes <= 50, "{resizes} of 200");
}

#[test]
fn a_shortage_is_paid_by_whoever_loses_least_even_if_it_is_paused() {
    let (mut group, loads) = (Simulation::new(2, 1000), [uniform(100), light(100)]);
    group.run(40, &loads);
    group.peers[1].policy.pause();
    group.run(1, &loads);
    let before = group.sizes_mb();
    group.limit_mb = 260;
    group.run(1, &loads);
    assert!(group.total() <= 172 * MB, "{before:?} to {:?}", group.sizes_mb());
    assert!(group.sizes_mb()[0] >= 100, "{before:?} to {:?}", group.sizes_mb());
}

#[test]
fn stalls_that_only_the_busiest_member_sees_still_shrink_the_group() {
    let (mut group, loads) = (Simulation::new(2, 1000), [uniform(100), light(200)]);
    group.run(60, &loads);
    let before = group.sizes_mb();
    let stalled = Duration::from_millis(250);
    group.peers[0].pressure = Pressure { stalled, swap_ins: 50_000, file_cache_bytes: 0 };
    group.run(12, &loads);
    assert!(group.sizes_mb()[0] < 90, "{before:?} to {:?}", group.sizes_mb());
}

#[test]
fn no_memory_is_kept_for_a_member_whose_grows_fail() {
    let (mut group, loads) = (Simulation::new(2, 200), [uniform(150), light(150)]);
    group.peers[0].resizes_fail = true;
    group.run(70, &loads);
    assert!(group.sizes_mb()[1] >= 144, "{:?}", group.sizes_mb());

    (group.peers[0].resizes_fail, group.peers[0].bid.size) = (false, 40 * MB);
    group.budget_mb = Some(32);
    group.run(3, &loads);
    assert_eq!(group.sizes_mb(), [16, 16]);
}

#[test]
fn memory_promised_to_others_holds_back_a_grow_but_is_no_shortage() {
    let shared_headroom = Headroom::of(1000 * MB, 500 * MB);
    let others = vec![Bid::fixed(450 * MB)];
    let view =
        GroupView { others, unbacked_by_others: 450 * MB, shared_headroom, ..GroupView::default() };
    assert_eq!(view.budget(50 * MB, 0, None).bytes, 500 * MB);
}

#[test]
fn a_minimum_is_made_room_for_unless_it_can_never_fit() {
    let (mut group, loads) = (Simulation::new(2, 200), [uniform(300), IDLE]);
    group.run(20, &loads);
    (group.peers[1].config.min, group.peers[1].config.max) = (1000 * MB, 1000 * MB);
    assert_eq!(group.run(5, &loads), 0);
    group.peers[1].config.min = 100 * MB;
    group.run(3, &loads);
    assert_eq!(group.sizes_mb(), [100, 100]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(16))]

    /// The simulation itself checks each grow against the budget, and each shrink against the minimum.
    #[test]
    fn any_loads_and_budgets_leave_the_sum_within_the_budget(
        phases in prop::collection::vec(
            (2..8_u32, 48..400_u64, prop::array::uniform3((0..8000_u64, 1..200_u64, 1..6))),
            1..6,
        ),
    ) {
        let mut group = Simulation::new(3, 0);
        for (seconds, budget_mb, loads) in phases {
            group.budget_mb = Some(budget_mb);
            let load = |(per_second, table_mb, skew)| Load { per_second, table_mb, skew };
            group.run(seconds, &loads.map(load));
            prop_assert!(group.total() <= budget_mb * MB, "{:?}", group.sizes_mb());
        }
    }
}

/// One member's side of a group whose directory is in `root`.
struct Seat {
    config: AutosizeConfig,
    membership: Membership,
}

impl Seat {
    fn new(root: &TempDir, name: &str, budget_mb: u64) -> Self {
        let mut config = config();
        fs::create_dir_all(config.data_directory.insert(root.path().join(name))).unwrap();
        let (directory, budget_bytes) = (root.path().join("group"), Some(budget_mb * MB));
        config.group = Some(GroupConfig { directory, budget_bytes, name: name.to_owned() });
        config.cgroup = Some(root.path().to_owned());
        Self { membership: Membership::of(&config).unwrap(), config }
    }

    fn enter(&mut self, wanted_mb: u64) -> u64 {
        self.membership.enter(&self.config, &Supply::new(&self.config, None), wanted_mb * MB) / MB
    }

    fn view(&mut self) -> GroupView {
        self.membership.read_others();
        self.membership.view(&self.config, &Supply::new(&self.config, None).read(), [0, 0])
    }

    fn record_path(&self) -> std::path::PathBuf {
        let id = super::directory::member_id(self.config.data_directory.as_ref().unwrap()).unwrap();
        self.config.group.as_ref().unwrap().directory.join(format!("{id}.member"))
    }

    fn backdate(&self, seconds: u64) {
        let time = SystemTime::now() - Duration::from_secs(seconds);
        File::open(self.record_path()).unwrap().set_modified(time).unwrap();
    }
}

#[test]
fn members_that_claim_at_once_never_pass_the_budget() {
    for _ in 0..20 {
        let root = tempfile::tempdir().unwrap();
        let mut seats = ["a", "b", "c", "d"].map(|name| Seat::new(&root, name, 100));
        let granted: u64 = std::thread::scope(|scope| {
            let claims = seats.each_mut().map(|seat| {
                scope.spawn(move || u64::from(seat.membership.claim(40 * MB, 100 * MB)))
            });
            claims.into_iter().map(|claim| claim.join().unwrap()).sum()
        });
        assert!(granted <= 2);
    }
}

#[test]
fn a_silent_member_keeps_its_memory_and_a_dead_one_does_not() {
    let root = tempfile::tempdir().unwrap();
    let [mut a, mut b] = ["a", "b"].map(|name| Seat::new(&root, name, 100));
    assert_eq!((a.enter(64), b.enter(64)), (64, 36));
    a.backdate(10);
    assert_eq!(b.view().others, [Bid::fixed(64 * MB)]);
    let states = |seat: &Seat| -> Vec<_> {
        GroupMember::list(&seat.config).unwrap().iter().map(GroupMember::state_name).collect()
    };
    assert_eq!(states(&b), ["silent", "steady"]);

    let record = a.record_path();
    a.backdate(4000);
    drop(a);
    // A process that another test is starting may have the lock's descriptor for a moment.
    while b.view().held_by_others > 0 {
        std::thread::yield_now();
    }
    assert!(!record.exists());
    assert_eq!(Seat::new(&root, "a", 100).enter(128), 64);
}

#[test]
fn rubbish_leaves_a_member_with_what_it_last_held() {
    let root = tempfile::tempdir().unwrap();
    let [mut a, mut b] = ["a", "b"].map(|name| Seat::new(&root, name, 100));
    a.enter(64);
    b.enter(16);
    let good = fs::read_to_string(a.record_path()).unwrap();
    let huge = good.replace(&(64 * MB).to_string(), &(1_u64 << 49).to_string());
    for rubbish in [&b""[..], b"\xff\0", &good.as_bytes()[..99], huge.as_bytes(), &[b'x'; 99_999]] {
        fs::write(a.record_path(), rubbish).unwrap();
        assert_eq!(b.view().others, [Bid::fixed(64 * MB)]);
    }
    fs::remove_file(a.record_path()).unwrap();
    nix::unistd::mkfifo(&a.record_path(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(b.view().held_by_others, 64 * MB);

    fs::remove_dir_all(root.path().join("group")).unwrap();
    assert_eq!(b.view().held_by_others, 64 * MB);
    a.membership.resized(32 * MB, 0);
    a.backdate(10);
    assert_eq!(b.view().held_by_others, 32 * MB);
}

#[test]
fn the_budget_is_that_of_most_members_or_else_the_oldest() {
    let root = tempfile::tempdir().unwrap();
    let mut a = Seat::new(&root, "a", 100);
    a.enter(16);
    let older = fs::read_to_string(a.record_path()).unwrap().replace("since 1", "since ");
    fs::write(a.record_path(), older).unwrap();
    for budget_mb in [20, 5000] {
        assert_eq!(Seat::new(&root, "b", budget_mb).enter(1000), 84);
    }
    let mut restarted = Seat::new(&root, "a", 100);
    assert_eq!(restarted.view().agreed_budget, Some(100 * MB));
    let mut c = Seat::new(&root, "c", 5000);
    assert_eq!(c.view().agreed_budget, Some(5000 * MB));
}

#[test]
fn a_member_takes_what_it_can_for_its_pins_and_waits_for_no_more() {
    let mut group = Simulation::new(2, 60);
    group.peers[0].pinned_bytes = 100 * MB;
    group.run(5, &[IDLE, IDLE]);
    assert_eq!(group.sizes_mb(), [44, 16]);
    assert!(!group.peers[0].awaits_room_for_pins);
}
