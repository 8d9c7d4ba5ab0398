//! One member's side of the protocol. Plain sizes are bytes.
//!
//! A member that is to grow first publishes its new size, and then reads the others again. If they
//! leave no room, it takes that back. Of two that try at once, at least one sees the other, so the
//! sum never passes the budget although there is no lock around it.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{io, thread};

use super::allotment::GroupView;
use super::bid::Bid;
use super::directory::{GroupDirectory, Listing, member_id};
use super::record::{MemberRecord, Vote};
use crate::sizing::config::AutosizeConfig;
use crate::sizing::headroom::round_down;
use crate::sizing::limits::LimitScope;
use crate::sizing::policy::SizingPlan;
use crate::sizing::size::format_size;
use crate::sizing::status::AutosizeState;
use crate::sizing::supply::{Limits, Supply};
use crate::sizing::warnings::Warnings;

/// How long a start waits for the others to make room, and how often it looks.
const ENTRY_PATIENCE: Duration = Duration::from_secs(5);
const ENTRY_POLL: Duration = Duration::from_millis(50);
/// What a newcomer asks the others to make room for, if its minimum can never fit.
const LAST_RESORT: u64 = 16 << 20;

/// A member whose files are gone stays counted for this long. If someone else has removed them, it
/// makes them again at its next look.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(2);

/// Another member, as last read.
#[derive(Clone, Debug)]
struct Other {
    id: String,
    record: MemberRecord,
    /// If not, it is stopped, busy or writing rubbish. It keeps what it held, and takes no part.
    is_active: bool,
    listed_at: Instant,
}

#[derive(Debug)]
pub struct Membership {
    directory: GroupDirectory,
    /// Or why there is none.
    id: Result<String, String>,
    lock: Option<File>,
    record: MemberRecord,
    /// Until it has seen some traffic, it offers all that it has above `min`.
    has_bid: bool,
    min: u64,
    others: Vec<Other>,
    /// Why the last read of the directory failed, and the last write to it.
    failures: [Option<String>; 2],
    /// Each member whose record cannot be used, and why.
    rubbish: Vec<(String, String)>,
    warnings: Warnings,
}

impl Membership {
    /// `None` if the settings name no group. Nothing is written yet.
    pub fn of(config: &AutosizeConfig) -> Option<Self> {
        let group = config.group.as_ref()?;
        let data_directory = config.data_directory.as_deref().ok_or("there is no data directory");
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let directory = GroupDirectory(group.directory.clone());
        let id = data_directory.map_err(io::Error::other).and_then(member_id);
        // A setting keeps its age over a restart, or another member's mistake would become the oldest.
        let vote = vote_now(config);
        let earlier = id.as_ref().ok().and_then(|id| directory.last_record(id));
        let earlier = earlier.map(|record| record.vote).filter(|it| it.budget == vote.budget);
        let record = MemberRecord {
            name: format!("{}:{}", host.trim(), group.name),
            state: AutosizeState::Steady,
            held: 0,
            unbacked: 0,
            wanted: 0,
            share: 0,
            budget: 0,
            vote: earlier.unwrap_or(vote),
            max_percent: config.max_percent,
            scopes: Vec::new(),
            bid: Bid::fixed(0),
        };
        Some(Self {
            directory,
            id: id.map_err(|cause| cause.to_string()),
            lock: None,
            record,
            has_bid: false,
            min: config.min,
            others: Vec::new(),
            failures: [None, None],
            rubbish: Vec::new(),
            warnings: Warnings::default(),
        })
    }

    pub fn is_for(&self, config: &AutosizeConfig) -> bool {
        config.group.as_ref().is_some_and(|group| group.directory == self.directory.0)
    }

    /// Claims up to `wanted` for a cache that has no memory yet, and returns what it got. If the others
    /// make no room in time, it gets its minimum all the same, unless they could never leave that much.
    pub fn enter(&mut self, config: &AutosizeConfig, supply: &Supply, wanted: u64) -> u64 {
        let started = Instant::now();
        loop {
            self.read_others();
            let view = self.view(config, &supply.read(), [0, 0]);
            let budget = view.budget(0, 0, None);
            let minimums = self.others.iter().map(|it| it.record.bid.min.min(it.record.held));
            let reach = budget.bytes.saturating_sub(minimums.sum());
            let least = Some(config.min.min(wanted)).filter(|&least| least <= reach);
            let least = least.unwrap_or(round_down(reach).min(LAST_RESORT));
            (self.record.bid.min, self.record.bid.max) = (least, least);
            (self.record.wanted, self.record.budget) = (wanted, budget.bytes);
            let vacant = budget.bytes.saturating_sub(view.held_by_others);
            let size = wanted.min(round_down(vacant).max(least));
            if self.claim(size, budget.bytes) {
                self.resized(size, size);
                return size;
            }
            if started.elapsed() > ENTRY_PATIENCE || self.failure().is_some() {
                self.resized(least, least);
                return least;
            }
            thread::sleep(ENTRY_POLL);
        }
    }

    pub fn into_lock(self) -> Option<File> {
        self.lock
    }

    pub fn leave(self) {
        if let Ok(id) = &self.id {
            self.directory.remove(id);
        }
    }

    /// If the directory cannot be read, the others stay as they were last seen.
    pub fn read_others(&mut self) {
        let listings = self.join().and_then(|_| self.directory.list());
        self.failures[0] = listings.as_ref().err().map(io::Error::to_string);
        let Ok(listings) = listings else {
            return self.others.iter_mut().for_each(|other| other.is_active = false);
        };
        let mut before = std::mem::take(&mut self.others);
        self.rubbish.clear();
        let machine_bytes = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |it| it.ram_total());
        let listed_at = Instant::now();
        for Listing { id, record, is_fresh } in listings {
            let record = record.and_then(|record| match record.held <= machine_bytes {
                true => Ok(record),
                false => Err("it claims more memory than the machine has".to_owned()),
            });
            let last_good = before.extract_if(.., |other| other.id == id).next();
            match record {
                _ if self.id.as_ref() == Ok(&id) => {}
                Ok(record) => {
                    self.others.push(Other { id, record, is_active: is_fresh, listed_at })
                }
                Err(cause) => {
                    let silent = |other| Other { is_active: false, listed_at, ..other };
                    self.others.extend(last_good.map(silent));
                    self.rubbish.push((id, cause));
                }
            }
        }
        before.retain(|absent| listed_at < absent.listed_at + ABSENCE_PATIENCE);
        self.others.extend(before.into_iter().map(|absent| Other { is_active: false, ..absent }));
        self.others.sort_by(|left, right| left.id.cmp(&right.id));
    }

    /// Call after [`read_others`](Self::read_others), with limits that were read since. `pending` is the
    /// memory that is about to be taken, and includes this member's `unbacked`.
    pub fn view(
        &mut self,
        config: &AutosizeConfig,
        limits: &Limits,
        [unbacked, pending]: [u64; 2],
    ) -> GroupView {
        let vote = vote_now(config);
        if vote.budget != self.record.vote.budget {
            self.record.vote = vote;
        }
        (self.record.scopes, self.record.unbacked) = (limits.scopes(), unbacked);
        self.record.max_percent = config.max_percent;

        let active = || self.others.iter().filter(|it| it.is_active).map(|it| &it.record);
        let is_shared = |scope: Option<LimitScope>| {
            scope.is_some_and(|scope| active().all(|record| record.scopes.contains(&scope)))
        };
        let bid = |Other { record, is_active, .. }: &Other| match is_active {
            true => record.bid.clone(),
            false => Bid::fixed(record.held),
        };
        let is_before = |other: &Other| self.id.as_ref().is_ok_and(|id| other.id < *id);
        GroupView {
            others: self.others.iter().map(bid).collect(),
            place: self.others.partition_point(is_before),
            held_by_others: self.held_by_others(),
            unbacked_by_others: active().map(|record| record.unbacked).sum(),
            agreed_budget: Some(self.agreed_budget()).filter(|&bytes| bytes > 0),
            max_percent: active().chain([&self.record]).map(|record| record.max_percent).min(),
            shared_headroom: limits.headroom_within(is_shared, pending),
            own_headroom: limits.headroom_within(|scope| !is_shared(scope), pending),
        }
    }

    /// Publishes the plan. False if it has a grow for which there turns out to be no room.
    pub fn announce(&mut self, plan: &SizingPlan) -> bool {
        let Some(allotment) = &plan.allotment else { return true };
        let (record, size) = (&mut self.record, allotment.bid.size);
        (record.state, record.wanted) = (plan.state, plan.wanted.size_bytes);
        (record.share, record.budget) = (allotment.share, allotment.budget.bytes);
        (record.bid, record.held) = (allotment.bid.clone(), size);
        self.has_bid = true;
        let is_granted = match plan.decision.filter(|decision| decision.target_bytes > size) {
            Some(grow) => self.claim(grow.target_bytes, allotment.budget.bytes),
            None => {
                self.publish();
                true
            }
        };
        self.warn();
        is_granted
    }

    pub fn resized(&mut self, size: u64, unbacked: u64) {
        let record = &mut self.record;
        (record.bid.size, record.held, record.unbacked) = (size, size, unbacked);
        if !self.has_bid {
            (record.bid, record.share) =
                (Bid { min: self.min.min(size), ..Bid::fixed(size) }, size);
        }
        self.publish();
    }

    pub(super) fn claim(&mut self, size: u64, budget: u64) -> bool {
        self.record.held = size;
        self.publish();
        self.read_others();
        let is_granted = self.failure().is_none() && size + self.held_by_others() <= budget;
        if !is_granted {
            self.record.held = self.record.bid.size;
            self.publish();
        }
        is_granted
    }

    fn publish(&mut self) {
        self.record.unbacked = self.record.unbacked.min(self.record.bid.size);
        let result = self.join().and_then(|id| self.directory.publish(&id, &self.record));
        self.failures[1] = result.err().map(|cause| cause.to_string());
    }

    /// Takes the lock, or takes it again if its file is gone. Returns the id.
    fn join(&mut self) -> io::Result<String> {
        let id = self.id.clone().map_err(io::Error::other)?;
        if !self.lock.as_ref().is_some_and(|lock| self.directory.has_lock(&id, lock)) {
            self.lock = Some(self.directory.lock(&id)?);
        }
        Ok(id)
    }

    fn failure(&self) -> Option<&String> {
        self.failures.iter().flatten().next()
    }

    fn held_by_others(&self) -> u64 {
        self.others.iter().map(|other| other.record.held).sum()
    }

    /// The setting that most members have. A tie goes to the one that has stood longest, so a newcomer
    /// with a mistake neither squeezes the others nor outgrows them.
    fn agreed_budget(&self) -> u64 {
        let votes = || self.others.iter().map(|other| other.record.vote).chain([self.record.vote]);
        let support = |vote: &Vote| {
            let alike = votes().filter(|other| other.budget == vote.budget).count();
            (alike, Reverse(vote.since), Reverse(vote.budget))
        };
        votes().max_by_key(support).unwrap_or(self.record.vote).budget
    }

    fn warn(&mut self) {
        let path = self.directory.0.display();
        let failure = self.failure().map(|cause| {
            let message =
                format!("could not use autosize_group \"{path}\", so the pool will not grow");
            (String::new(), format!("{message}: {cause}"))
        });
        let (own, agreed) = (self.record.vote.budget, self.agreed_budget());
        let dissent = (own != agreed).then(|| {
            let [own, agreed] = [own, agreed].map(|bytes| match bytes {
                0 => "0".to_owned(),
                bytes => format_size(bytes),
            });
            let message = format!(
                "autosize_group_memory is {own} here, but the group goes by {agreed}, which more of \
                 its members have set, or have had for longer"
            );
            (format!("{own} {agreed}"), message)
        });
        let rubbish = self.rubbish.iter().map(|(id, cause)| {
            (id.clone(), format!("autosize ignores \"{path}/{id}.member\": {cause}"))
        });
        let problems: Vec<_> = failure.into_iter().chain(dissent).chain(rubbish).collect();
        self.warnings.update(problems);
    }
}

fn vote_now(config: &AutosizeConfig) -> Vote {
    Vote {
        budget: config.group.as_ref().and_then(|group| group.budget_bytes).unwrap_or(0),
        since: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
    }
}
