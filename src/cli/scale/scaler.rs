//! The loop: looks at the database and the pod, asks the policy, and carries out its verdict.

use std::collections::HashMap;
use std::convert::Infallible;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::api::{Api, Failure, FailureKind, Write};
use super::database::Database;
use super::notice::Notice;
use super::pod::{Pod, quantity};
use super::policy::{Hindrance, Limits, Policy, Rules, Verdict, Why};
use crate::cli::output;
use crate::error::{Error, Result, SqlState};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How often the pod is read while no resize is under way. A patch of an older pod only conflicts.
const POD_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(5 * 60);
/// How often a warning is given while its cause lasts.
const REMINDER_INTERVAL: Duration = Duration::from_secs(10 * 60);

pub struct Scaler {
    api: Api,
    database: Database,
    container: String,
    rules: Rules,
    write: Write,
    started: Instant,
    /// `None` until the API server has shown that it would resize the pod.
    followed: Option<Followed>,
    warned: HashMap<String, Instant>,
}

struct Followed {
    pod: Pod,
    policy: Policy,
    next_read: Instant,
    /// In a dry run, the limit that we would have set.
    imagined: Option<u64>,
    /// A limit that we asked for and got no answer about, and what to say if the pod has it.
    unconfirmed: Option<(u64, Notice)>,
}

impl Scaler {
    pub fn new(api: Api, database: Database, container: &str, rules: Rules, write: Write) -> Self {
        let (container, started, warned) = (container.to_owned(), Instant::now(), HashMap::new());
        Self { api, database, container, rules, write, started, followed: None, warned }
    }

    /// Fails only at the start, for a cause that waiting would not mend.
    pub fn run(mut self) -> Result<Infallible> {
        let mut backoff = LOOK_INTERVAL;
        loop {
            let Err(Failure { kind, error }) = self.look() else {
                backoff = LOOK_INTERVAL;
                thread::sleep(LOOK_INTERVAL);
                continue;
            };
            let retry_after = match kind {
                FailureKind::Unavailable(retry_after) => retry_after.min(LONGEST_RETRY_AFTER),
                _ if self.followed.is_none() => return Err(error),
                _ => Duration::ZERO,
            };
            if kind != FailureKind::Conflict {
                self.warn(&error);
            }
            self.followed.iter_mut().for_each(|followed| followed.next_read = Instant::now());
            // Many sidecars lose one API server at once, and should not all come back at once.
            thread::sleep(retry_after.max(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)));
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    fn look(&mut self) -> Result<(), Failure> {
        if self.followed.as_ref().is_none_or(|followed| Instant::now() >= followed.next_read) {
            self.read_pod()?;
        }
        let mut demand = self.database.demand().unwrap_or_else(|error| {
            self.warn(&error);
            None
        });
        let Followed { pod, policy, imagined, .. } = self.followed.as_mut().expect("it was read");
        if let Some(limit) = *imagined {
            pod.limits = Limits { asked: limit, enforced: Some(limit), pending: None };
            demand.iter_mut().for_each(|demand| demand.limit = demand.limit.min(limit));
        }
        match policy.decide(self.started.elapsed(), pod.limits, demand) {
            Verdict::Stay => {}
            Verdict::Resize(to, why) => self.resize(to, why)?,
            Verdict::Hindered(hindrance) => {
                let notice = Notice::of_hindrance(pod, hindrance, &self.rules);
                if hindrance == Hindrance::ChangedByOther || self.is_news(notice.reason) {
                    self.announce(&notice);
                }
            }
        }
        Ok(())
    }

    fn read_pod(&mut self) -> Result<(), Failure> {
        let pod = Pod::read(self.api.get_pod()?, &self.container)?;
        let Limits { asked, enforced, .. } = pod.limits;
        let is_settled = enforced == Some(asked);
        let next_read = Instant::now() + if is_settled { POD_INTERVAL } else { LOOK_INTERVAL };
        if let Some(followed) = self.followed.as_mut().filter(|it| it.pod.uid() == pod.uid()) {
            let has_changed = followed.pod.limits.enforced.is_some_and(|before| before != asked);
            if is_settled && has_changed && followed.imagined.is_none() {
                log(&format!("the kernel enforces a limit of {}", quantity(asked)));
            }
            (followed.pod, followed.next_read) = (pod, next_read);
            if let Some((_, notice)) = followed.unconfirmed.take().filter(|(to, _)| *to == asked) {
                self.announce(&notice);
            }
            return Ok(());
        }

        // Shows now, and not at the first peak, whether we may resize and the cluster can.
        match self.api.resize(&json!({}), Write::DryRun) {
            Err(failure) if self.write == Write::DryRun => self.warn(&failure.error),
            outcome => drop(outcome?),
        }
        let container = &self.container;
        log(&format!("following container {container}, whose memory limit is {}", quantity(asked)));
        let changed_by_other = pod.resized_by_other(Timestamp::now()).map(|(_, age)| age);
        let policy = Policy::new(self.rules, self.started.elapsed(), changed_by_other);
        self.followed =
            Some(Followed { pod, policy, next_read, imagined: None, unconfirmed: None });
        Ok(())
    }

    fn resize(&mut self, to: u64, why: Why) -> Result<(), Failure> {
        let followed = self.followed.as_mut().expect("the policy has seen a pod");
        let notice = Notice::of_resize(&followed.pod, to, why, &self.rules);
        if self.write == Write::DryRun {
            followed.imagined = Some(to);
        } else if let Err(failure) = patch(&mut self.api, &followed.pod, &self.container, to) {
            if failure.kind == FailureKind::Refused {
                followed.policy.refused(self.started.elapsed(), followed.pod.limits.asked, to);
                if self.is_news("ResizeRefused") {
                    self.record(&Notice::warning("ResizeRefused", failure.error.message.clone()));
                }
            } else if failure.kind != FailureKind::Conflict {
                followed.unconfirmed = Some((to, notice));
            }
            return Err(failure);
        }
        self.followed.iter_mut().for_each(|followed| followed.next_read = Instant::now());
        self.announce(&notice);
        Ok(())
    }

    fn announce(&mut self, notice: &Notice) {
        let severity = if notice.is_warning { "warning: " } else { "" };
        let mode = if self.write == Write::DryRun { "dry run: " } else { "" };
        log(&format!("{mode}{severity}{}", notice.message));
        if self.write == Write::Real {
            self.record(notice);
        }
    }

    /// An Event that cannot be made holds nothing up.
    fn record(&mut self, Notice { is_warning, reason, message }: &Notice) {
        let pod = &self.followed.as_ref().expect("a notice is about a pod").pod;
        let kind = if *is_warning { "Warning" } else { "Normal" };
        let event = pod.event(kind, reason, message, Timestamp::now());
        if let Err(failure) = self.api.create_event(&event) {
            self.warn(&failure.error);
        }
    }

    fn warn(&mut self, error: &Error) {
        if self.is_news(&error.message) {
            output::report(&format!("{:.0} warning", Timestamp::now()), error);
        }
    }

    fn is_news(&mut self, subject: &str) -> bool {
        self.warned.retain(|_, at| at.elapsed() < REMINDER_INTERVAL);
        !self.warned.contains_key(subject)
            && self.warned.insert(subject.to_owned(), Instant::now()).is_none()
    }
}

fn patch(api: &mut Api, pod: &Pod, container: &str, to: u64) -> Result<(), Failure> {
    let kept = Pod::read(api.resize(&pod.patch(to), Write::Real)?, container)?.limits.asked;
    if kept == to {
        return Ok(());
    }
    let (to, kept) = (quantity(to), quantity(kept));
    let message = format!("the API server answered a resize to {to} with a limit of {kept}");
    let error = Error::new(SqlState::SYSTEM_ERROR, message)
        .with_hint("Exempt this pod from any admission webhook that sets its resources.");
    Err(Failure { kind: FailureKind::Refused, error })
}

fn log(line: &str) {
    output::progress(format_args!("{:.0} {line}", Timestamp::now()));
}
