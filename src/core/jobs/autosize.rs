//! What the resizer does between jobs: it looks at the load for advice, and with autosize on for a decision.

use std::time::{Duration, Instant};

use super::advice::AdviceKeeper;
use super::host::{Host, PoolWatcher};
use crate::settings::PoolSettings;
use crate::sizing::{
    AUTOSIZE_INTERVAL, AutosizeState, Circumstances, Decision, Outcome, Steering, format_size,
};

/// What the resizer is to do when it has no job.
pub enum Next {
    Resize(Decision),
    /// `None` is until the latch is set.
    Sleep(Option<Duration>),
}

pub struct Autosize<'a> {
    host: &'a dyn Host,
    advice: AdviceKeeper<'a>,
    /// `None` while the setting is off.
    steering: Option<Steering>,
    /// When the last look was, and when the next is due. `None` while there is nothing to look at.
    looks: Option<[Instant; 2]>,
    is_listening: bool,
    /// The pins that had been claimed at the last look, unless the pool has been resized since.
    pins_seen: u64,
}

impl<'a> Autosize<'a> {
    /// A pause outlasts the resizer in which it began.
    pub fn new(host: &'a dyn Host, pool: &mut dyn PoolWatcher) -> Self {
        let advice = AdviceKeeper::new(host);
        let mut autosize =
            Self { host, advice, steering: None, looks: None, is_listening: false, pins_seen: 0 };
        let earlier = host.mailbox().published_autosize();
        if earlier.is_some_and(|status| status.state == AutosizeState::Paused) {
            autosize.pause(pool);
        }
        autosize
    }

    pub fn next(&mut self, pool: &mut dyn PoolWatcher) -> Next {
        let (settings, claims) = (self.follow_setting(pool), &self.host.mailbox().claims);
        if self.is_listening && !claims.is_listening() {
            self.is_listening = false;
            self.steering.iter_mut().for_each(|it| it.watch().note_activity(Instant::now()));
            self.begin_looks(pool);
        }
        let is_due = self.looks.is_some_and(|[_, due]| Instant::now() >= due);
        let decision =
            (is_due || self.is_alarmed(pool)).then(|| self.look(pool, &settings)).flatten();
        self.publish();

        let watch = self.steering.as_mut().map(Steering::watch);
        let must_listen = match &watch {
            Some(watch) => watch.awaits_activity(),
            None => self.looks.is_none() && pool.is_sampling(),
        };
        // Only a change is stored, or a statement that began during the look would go unnoticed.
        if std::mem::replace(&mut self.is_listening, must_listen) != must_listen {
            claims.listen(must_listen);
        }
        let times = [self.looks.map(|[_, due]| due), watch.and_then(|watch| watch.next_glance())];
        let pause = times.into_iter().flatten().min().map(|at| at - Instant::now().min(at));
        decision.map_or(Next::Sleep(pause), Next::Resize)
    }

    /// The resizer has a job, during which nobody could answer a claim.
    pub fn stand_aside(&mut self) {
        self.host.mailbox().claims.grant_all();
        self.look_soon();
    }

    /// The last decision has given way to something else, and so has not failed.
    pub fn withdraw(&mut self) {
        self.steering.iter_mut().for_each(Steering::withdraw);
    }

    /// A resize has ended, one way or another.
    pub fn resized(&mut self, pool: &dyn PoolWatcher) {
        self.steering.iter_mut().for_each(|steering| steering.resized(pool.state()));
        self.pins_seen = 0;
    }

    /// A resize that someone asked for has succeeded.
    pub fn pause(&mut self, pool: &mut dyn PoolWatcher) {
        self.follow_setting(pool);
        if let Some(steering) = &mut self.steering {
            tracing::info!("autosize is paused by a manual resize, until the next reload");
            steering.pause();
        }
        self.publish();
    }

    pub fn reloaded(&mut self, pool: &mut dyn PoolWatcher) {
        let settings = self.follow_setting(pool);
        if self.steering.as_mut().is_some_and(Steering::resume) {
            tracing::info!("a reload has ended the pause of autosize");
            announce(&settings);
        }
    }

    /// The process is about to exit.
    pub fn stop(&mut self) {
        self.host.mailbox().claims.grant_all();
        self.advice.save(true);
    }

    /// Glances at the limits if that is due, or if a session is waiting for it.
    fn is_alarmed(&mut self, pool: &dyn PoolWatcher) -> bool {
        let Some(steering) = &mut self.steering else { return false };
        let claims = &self.host.mailbox().claims;
        if claims.pins.is_exceeded() && claims.pins.total() > self.pins_seen {
            return true;
        }
        let is_due = steering.watch().next_glance().is_some_and(|at| at <= Instant::now());
        if !is_due && !claims.memory.is_exceeded() {
            return false;
        }
        let claimed = claims.memory.total();
        let glance = steering.glance(pool.state(), claimed);
        if !glance.is_alarming() {
            claims.memory.grant(glance.spare_bytes().map(|spare| claimed + spare));
        }
        glance.is_alarming()
    }

    fn look(&mut self, pool: &mut dyn PoolWatcher, settings: &PoolSettings) -> Option<Decision> {
        let (workload, now) = (pool.take_workload(), Instant::now());
        let [last, _] = self.looks.replace([now, now + AUTOSIZE_INTERVAL])?;
        let claims = &self.host.mailbox().claims;
        let claimed = claims.memory.total();
        self.pins_seen = claims.pins.total();
        let outcome = self.steering.as_mut().map(|steering| {
            let circumstances = Circumstances {
                prices: self.advice.prices(settings),
                pinned_bytes: self.pins_seen,
                is_standby: pool.is_standby(),
                weeks_other_bytes: self.advice.weeks_other_bytes(),
            };
            let (config, page) = (settings.autosize_config(), || pool.page_on_disk());
            steering.look(&config, pool.state(), workload.clone(), circumstances, claimed, &page)
        });
        let decision = outcome.and_then(|outcome| self.answer_claims(outcome, claimed));

        let most_other_bytes = outcome.map_or(0, |outcome| outcome.most_other_bytes);
        self.advice.observe(pool, settings, (&workload, now - last), most_other_bytes);
        if decision.is_none() {
            self.publish();
            self.advice.use_spare_time(pool, settings, workload.is_idle());
        }
        if self.steering.is_none() && workload.is_idle() {
            self.looks = None;
        }
        decision
    }

    /// Returns the decision, unless a statement has just been promised the buffers that it would take away.
    fn answer_claims(&mut self, outcome: Outcome, claimed: u64) -> Option<Decision> {
        let claims = &self.host.mailbox().claims;
        let is_shortage = outcome.decision.is_some_and(|decision| decision.reason.is_shortage());
        // In a shortage, nothing that has yet to be granted is until the pool has shrunk.
        claims.memory.grant(match outcome.spare_bytes {
            Some(_) if is_shortage => Some(0),
            spare => spare.map(|spare| claimed + spare),
        });
        // Nor can the pool grow for pins, and a session that waited for that could hold up the shrink.
        let pinnable = outcome.pinnable_bytes.filter(|_| !is_shortage);
        if !claims.pins.grant(pinnable) && claims.pins.total() > self.pins_seen {
            self.withdraw();
            return None;
        }
        outcome.decision
    }

    fn begin_looks(&mut self, pool: &mut dyn PoolWatcher) {
        if self.looks.is_none() {
            pool.take_workload();
            self.advice.start_afresh();
            self.looks =
                Some([Duration::ZERO, AUTOSIZE_INTERVAL].map(|after| Instant::now() + after));
        }
    }

    /// Until a look, there is neither a watch nor a bound on claims.
    fn look_soon(&mut self) {
        if let (Some([_, due]), Some(_)) = (&mut self.looks, &self.steering) {
            *due = Instant::now();
        }
    }

    fn follow_setting(&mut self, pool: &mut dyn PoolWatcher) -> PoolSettings {
        let settings = self.host.settings();
        if let Some(steering) = self.steering.take_if(|_| !settings.autosize) {
            steering.stop();
            self.host.mailbox().claims.grant_all();
        } else if settings.autosize && self.steering.is_none() {
            announce(&settings);
            let (config, wanted_limit) =
                (settings.autosize_config(), self.advice.hinted_wanted_limit());
            let steering = self.steering.insert(Steering::new(&config, pool.state(), wanted_limit));
            pool.prepare_for_shortages(&steering.status());
            self.looks = None;
            self.begin_looks(pool);
            self.look_soon();
        }
        settings
    }

    fn publish(&self) {
        self.host.mailbox().publish_autosize(self.steering.as_ref().map(Steering::status));
    }
}

fn announce(settings: &PoolSettings) {
    let [min, max] = settings.autosize_range().map(format_size);
    let share = match settings.autosize_percent() {
        100 => String::new(),
        percent => format!(", and within {percent}% of the memory limit"),
    };
    tracing::info!("autosize keeps shared_buffers between {min} and {max}{share}");
}
