//! Each kind of fault, at each phase of a grow and of a shrink, under load.
#![cfg(feature = "faults")]

mod bystanders;
mod callers;
mod crashes;
mod memory;
mod on_demand;

use elasticbuf_harness::{Rng, Server, Sql, create_bank, seeded_rng, wait_for, wait_until};
use postgres::Client;

/// Three of the resizer's slices apart.
const SMALL: &str = "2MB";
const LARGE: &str = "20MB";

/// A place in a resize.
#[derive(Clone, Copy, Debug)]
struct Point {
    from: &'static str,
    to: &'static str,
    /// A phase that must have begun first, if not empty.
    after: &'static str,
    phase: &'static str,
    /// How often the phase is sure to report progress.
    reports: u64,
    /// Whether the resize can still be undone.
    tentative: bool,
}

const fn grow(phase: &'static str, reports: u64) -> Point {
    Point { from: SMALL, to: LARGE, after: "", phase, reports, tentative: true }
}

const fn shrink(phase: &'static str, reports: u64) -> Point {
    Point { from: LARGE, to: SMALL, ..grow(phase, reports) }
}

const POINTS: [Point; 10] = [
    grow("allocating", 4),
    grow("barrier", 1),
    Point { tentative: false, ..grow("rehashing", 1) },
    shrink("barrier", 1),
    shrink("ranking", 1),
    shrink("writing", 1),
    shrink("moving", 4),
    shrink("rehashing", 1),
    Point { after: "moving", ..shrink("barrier", 1) },
    Point { tentative: false, ..shrink("releasing", 4) },
];

impl Point {
    fn request(self) -> String {
        format!("SELECT pg_resize_shared_buffers('{}')", self.to)
    }
}

/// A server with the bank's tables, and ballast enough to fill the pool.
struct Rig {
    server: Server,
    admin: Client,
    random: Rng,
}

impl Rig {
    fn new(settings: &[&str]) -> Self {
        let server = Server::start_with(settings);
        let mut admin = server.connect();
        create_bank(&mut admin);
        admin.run("CREATE TABLE ballast (id int PRIMARY KEY, touched int, filler char(3000))");
        admin.run("INSERT INTO ballast SELECT n, 0, '' FROM generate_series(1, 4000) n");
        Self { server, admin, random: seeded_rng() }
    }

    /// Gives the pool the size that `point` starts from, full and partly dirty.
    fn fill(&mut self, point: Point) {
        self.admin.run(&format!("SELECT pg_resize_shared_buffers('{}')", point.from));
        if point.from == LARGE {
            self.admin.run("SELECT pg_prewarm('ballast')");
        }
        let first = self.random.u64(..3800);
        self.admin.run(&format!(
            "UPDATE ballast SET touched = touched + 1 WHERE id BETWEEN {first} AND {first} + 100"
        ));
    }

    /// Makes the next resize pause at `point`.
    fn arm(&mut self, point: Point) {
        self.fill(point);
        let passes = self.random.u64(..point.reports);
        println!(
            "{} to {}: {} after {:?}, report {passes}",
            point.from, point.to, point.phase, point.after
        );
        self.admin
            .run(&format!("SELECT fault_set('{}', '{}', {passes})", point.after, point.phase));
    }

    /// The pid of the process in the trap.
    fn wait_for_pause(&mut self) -> u32 {
        wait_for("the trap to spring", || {
            self.admin.value("SELECT fault_trapped_pid()").parse().ok()
        })
    }

    fn resume(&mut self) {
        self.admin.run("SELECT fault_clear()");
    }

    /// Waits for the resize to end, checks that the pool is whole, and returns outcome and size.
    #[track_caller]
    fn settle(&mut self) -> (String, String) {
        let admin = &mut self.admin;
        wait_until("the resize to end", || {
            admin.rows("SELECT id FROM pg_stat_progress_resize").is_empty()
        });
        assert_eq!(admin.value("SELECT pg_check_buffers()"), "t");
        let last = "FROM pg_resize_history ORDER BY id DESC LIMIT 1";
        let bytes = admin.number(&format!("SELECT new_size {last}"));
        assert_eq!(admin.number("SELECT size FROM pg_shmem_segments WHERE name = 'pages'"), bytes);
        let size = admin.value("SHOW shared_buffers");
        assert_eq!(size, format!("{}MB", bytes >> 20));
        (admin.value(&format!("SELECT outcome {last}")), size)
    }
}

fn ended(outcome: &str, size: &str) -> (String, String) {
    (outcome.to_owned(), size.to_owned())
}
