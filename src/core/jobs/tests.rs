//! What only the extension's host brings about. `tests/conformance` has the rest.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::*;
use crate::error::{Error, NoticeLevel, Result, SqlState};
use crate::resize::{Phase, PhaseStatus};
use crate::settings::{Minimum, PoolSettings};
use crate::shmem::Arena;
use crate::sizing::{AutosizeState, CacheState, ResizeOutcome, Workload};

const MB: u64 = 1 << 20;

/// Every process at once. Its resizer takes a step whenever a session sleeps.
struct FakeHost {
    mailbox: Mailbox,
    size: Cell<u64>,
    in_files: Cell<u64>,
    has_reload: Cell<bool>,
    autosize: Cell<bool>,
    /// How the next resize ends, if it is not simply done.
    mishap: Cell<Option<Mishap>>,
    /// Raised in the session once the pool has its new size.
    late_interrupt: Cell<Option<SqlState>>,
    notices: RefCell<Vec<SqlState>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    NoMemory,
    /// A session is in the way for as long as it waits on its claim.
    Claimant,
    ExitBefore,
    ExitAfter,
}

impl FakeHost {
    fn new() -> Self {
        let arena = Arena::with_capacity("mailbox", Mailbox::ARENA_BYTES).unwrap();
        Self {
            mailbox: Mailbox::new(&arena, 64 * MB, SharedBuffersSizes::at(64 * MB)).unwrap(),
            size: Cell::new(64 * MB),
            in_files: Cell::new(64 * MB),
            has_reload: Cell::new(false),
            autosize: Cell::new(false),
            mishap: Cell::new(None),
            late_interrupt: Cell::new(None),
            notices: RefCell::default(),
        }
    }

    fn requester(&self) -> Requester<'_> {
        Requester { host: self, session: self }
    }

    fn reload(&self, size_mb: u64) {
        self.in_files.set(size_mb * MB);
        self.has_reload.set(true);
    }

    /// Each job's target in megabytes, its outcome, and whether a session asked for it.
    fn history(&self) -> Vec<(u64, &'static str, bool)> {
        let jobs = self.mailbox.history().into_iter().map(|record| (record.job, record.outcome));
        jobs.map(|(job, end)| (job.target_size_bytes / MB, end.name(), job.requested_by.is_some()))
            .collect()
    }
}

fn run_until_idle(resizer: &mut Resizer<&FakeHost>) {
    while resizer.step() == Some(Duration::ZERO) {}
}

impl Host for FakeHost {
    fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    fn pool_sizes(&self) -> PoolSizes {
        let size = self.size.get();
        PoolSizes { active: size, current: size, size }
    }

    fn settings(&self) -> PoolSettings {
        PoolSettings {
            prefix: "elasticbuf.",
            minimum: Minimum { bytes: 16 * MB, detail: None, hint: None },
            max_shared_buffers_bytes: 256 * MB,
            grows_on_demand: false,
            resize_timeout: Duration::from_secs(600),
            autosize: self.autosize.get(),
            autosize_min_bytes: 0,
            autosize_max_bytes: None,
            autosize_max_percent: 0,
            autosize_shrink_delay: Duration::from_secs(600),
            autosize_group: None,
            autosize_group_memory_bytes: None,
            memory_limit_file: None,
            cgroup_directory: None,
            data_directory: "/nonexistent".into(),
            uses_direct_io: false,
            sessions_claim_memory: true,
            port: 5432,
            cluster_name: String::new(),
        }
    }

    fn resizer_pid(&self) -> Option<u32> {
        Some(2)
    }

    fn wake_resizer(&self) {}

    fn wake_session(&self, _: u32) {}

    fn is_terminating(&self) -> bool {
        false
    }
}

impl SessionHost for FakeHost {
    fn pid(&self) -> u32 {
        3
    }

    fn slot(&self) -> u32 {
        Mailbox::SLOTS - 1
    }

    fn check_interrupts(&self) -> Result<()> {
        let is_late = self.mailbox.current().is_none();
        let code = if is_late { self.late_interrupt.take() } else { None };
        code.map_or(Ok(()), |code| Err(Error::new(code, "interrupted")))
    }

    fn sleep(&self, _: Option<Duration>) {
        Resizer::new(self, self).step();
    }

    fn notice(&self, _: NoticeLevel, report: Error) {
        self.notices.borrow_mut().push(report.code);
    }

    fn size_on_command_line(&self) -> Option<&'static str> {
        None
    }

    fn configured_bytes(&self) -> Result<u64> {
        Ok(self.in_files.get())
    }
}

impl PoolWatcher for &FakeHost {
    fn state(&self) -> CacheState {
        CacheState { size_bytes: self.size.get(), ..CacheState::default() }
    }

    fn take_workload(&mut self) -> Workload {
        Workload::default()
    }

    fn page_on_disk(&self) -> Option<(PathBuf, u64)> {
        None
    }
}

impl ResizerHost for &FakeHost {
    fn watcher(&mut self) -> &mut dyn PoolWatcher {
        self
    }

    fn catch_up(&mut self) -> bool {
        self.has_reload.take()
    }

    fn resize(&mut self, order: &ResizeOrder, observe: Observer) -> Result<PageCounts, Failure> {
        let (mishap, claims) = (self.mishap.take(), &self.mailbox.claims.memory);
        if mishap == Some(Mishap::Claimant) {
            claims.add(1, || {});
            claims.grant(Some(0));
            let status = PhaseStatus {
                phase: Phase::Moving,
                bytes_done: 0,
                bytes_total: 0,
                waiting_for: Some(3),
            };
            let deadline = Instant::now() + order.timeout / 20;
            while claims.is_exceeded() {
                assert!(observe(status, PageCounts::default()).is_continue());
                assert!(Instant::now() < deadline, "each waits for the other");
            }
            return self.resize(order, observe);
        }
        if matches!(mishap, None | Some(Mishap::ExitAfter)) {
            self.size.set(order.target_bytes);
        }
        match mishap {
            None => Ok(PageCounts::default()),
            Some(Mishap::NoMemory) => Err(Failure::OutOfMemory("there is none".to_owned())),
            Some(_) => panic::resume_unwind(Box::new("the resizer exits")),
        }
    }

    fn save(&mut self, size_bytes: u64, _: &dyn Fn() -> Result<()>) -> Result<()> {
        self.in_files.set(size_bytes);
        Ok(())
    }

    fn warn(&self, _: &Error) {}

    fn size_after_reload(&mut self) -> Option<u64> {
        Some(self.in_files.get())
    }
}

#[test]
fn a_reload_resizes_if_the_size_in_the_files_is_not_in_force() {
    let host = FakeHost::new();
    let mut resizer = Resizer::new(&host, &host);
    for (size_mb, mishap) in [(64, None), (128, Some(Mishap::NoMemory)), (128, None), (128, None)] {
        host.reload(size_mb);
        host.mishap.set(mishap);
        run_until_idle(&mut resizer);
    }
    assert_eq!(host.history(), [(128, "failed", false), (128, "done", false)]);
    assert_eq!(resizer.step(), None);
}

#[test]
fn a_reload_leaves_the_choice_of_autosize_until_the_size_in_the_files_changes() {
    let host = FakeHost::new();
    let mut resizer = Resizer::new(&host, &host);
    host.size.set(100 * MB);
    host.mailbox.shared_buffers.settle_by_autosize(100 * MB);
    for size_mb in [64, 100, 64] {
        assert_eq!(host.history(), []);
        host.reload(size_mb);
        run_until_idle(&mut resizer);
    }
    assert_eq!(host.history(), [(64, "done", false)]);
}

#[test]
fn the_function_without_a_size_waits_for_the_job_of_a_reload() {
    for (later_mb, history) in
        [(128, &[(128, "done", false)][..]), (32, &[(128, "done", false), (32, "done", true)])]
    {
        let host = FakeHost::new();
        host.reload(128);
        Resizer::new(&host, &host).step();
        assert!(host.mailbox.current().is_some());
        host.in_files.set(later_mb * MB);
        assert_eq!(host.requester().resize_to_configured_size(), Ok(true));
        assert_eq!((host.history().as_slice(), host.notices.take()), (history, vec![]));
    }
}

#[test]
fn a_new_resizer_ends_the_job_that_the_last_one_exited_in() {
    for (mishap, outcome, size_mb) in [
        (Mishap::ExitBefore, ResizeOutcome::Cancelled, 64),
        (Mishap::ExitAfter, ResizeOutcome::Done, 32),
    ] {
        let host = FakeHost::new();
        let id = host.requester().start("32MB", None, false).unwrap();
        host.mishap.set(Some(mishap));
        panic::catch_unwind(AssertUnwindSafe(|| Resizer::new(&host, &host).step())).unwrap_err();
        run_until_idle(&mut Resizer::new(&host, &host));
        assert_eq!(host.mailbox.record(id).unwrap().outcome, outcome);
        assert_eq!(host.mailbox.shared_buffers.sizes(), SharedBuffersSizes::at(size_mb * MB));
        assert_eq!((host.in_files.get(), host.history().len()), (size_mb * MB, 1));
    }
}

#[test]
fn a_pause_outlasts_the_resizer_and_autosize_is_off_while_there_is_none() {
    let host = FakeHost::new();
    host.autosize.set(true);
    host.requester().resize("32MB", true).unwrap();
    let state = |has_resizer| host.mailbox.autosize_status(&host.settings(), has_resizer).state;
    assert_eq!(state(false), AutosizeState::Off);
    Resizer::new(&host, &host).step();
    assert_eq!(state(true), AutosizeState::Paused);
}

#[test]
fn claims_are_bounded_as_soon_as_autosize_is_on_and_again_after_each_job() {
    let host = FakeHost::new();
    let mut resizer = Resizer::new(&host, &host);
    let is_bounded = || {
        let memory = &host.mailbox.claims.memory;
        let has_waited = Cell::new(false);
        memory.add(1 << 50, || has_waited.set(memory.grant(None)));
        memory.remove(1 << 50);
        has_waited.get()
    };
    run_until_idle(&mut resizer);
    assert!(!is_bounded());
    host.autosize.set(true);
    run_until_idle(&mut resizer);
    assert!(is_bounded());
    host.requester().start("32MB", None, false).unwrap();
    run_until_idle(&mut resizer);
    assert!(is_bounded());
}

#[test]
fn a_shrink_lets_a_session_go_that_it_is_waiting_for() {
    let host = FakeHost::new();
    host.reload(32);
    host.mishap.set(Some(Mishap::Claimant));
    run_until_idle(&mut Resizer::new(&host, &host));
    assert_eq!(host.history(), [(32, "done", false)]);
}

#[test]
fn of_late_interrupts_only_a_cancel_is_dropped() {
    let host = FakeHost::new();
    host.late_interrupt.set(Some(SqlState::QUERY_CANCELED));
    assert_eq!(host.requester().resize("32MB", true).unwrap(), "32MB");
    assert_eq!(host.late_interrupt.get(), None);

    let conflict = SqlState::SERIALIZATION_FAILURE;
    host.late_interrupt.set(Some(conflict));
    let error = host.requester().resize("48MB", true).unwrap_err();
    assert_eq!(
        (error.code, error.detail.as_deref()),
        (conflict, Some("shared_buffers stands at 48MB."))
    );
    host.late_interrupt.set(Some(conflict));
    assert_eq!(host.requester().resize_to_configured_size().unwrap_err().code, conflict);
}
