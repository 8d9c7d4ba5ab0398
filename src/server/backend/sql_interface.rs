//! A backend as the SQL layer sees it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use elasticbuf_core::jobs::overridden;

use super::client_socket::{ClientSocket, flush_without_waiting};
use crate::allowance;
use crate::error::{Error, Result};
use crate::runtime::signal::{self, Signal};
use crate::server::activity::Activity;
use crate::server::child::Child;
use crate::server::instance::Instance;
use crate::server::interrupts::Interrupts;
use crate::server::settings::{SetScope, SettingRow, Settings};
use crate::server::slots::{BackendType, MAX_WORKERS, background_slot};
use crate::server::system::{self, Caller};
use crate::server::{log, parallel};
use crate::sql::types::{Formats, TimeZone, parse_time_zone};
use crate::sql::{
    Interruptible, NoticeLevel, Role, SearchPath, Server, ServerFunction, ServerView, Shown,
    TransactionDefaults, Workers,
};
use crate::storage::StorageHandle;
use crate::wire::{self, Connection};

pub struct Backend {
    pub child: Child,
    pub instance: Rc<Instance>,
    pub storage: Rc<StorageHandle>,
    pub interrupts: Rc<Interrupts>,
    pub(super) connection: RefCell<Connection<ClientSocket>>,
    /// The last time zone that was looked up, and its name.
    pub(super) time_zone: RefCell<Option<(String, TimeZone)>>,
}

impl Backend {
    pub(super) fn activity(&self) -> &Activity {
        self.child.activity()
    }

    pub(super) fn begin_statement(&self) -> Result<()> {
        self.child.catch_up(&self.storage);
        let settings = self.child.settings();
        allowance::set(settings.max_session_memory());
        let wake_resizer = || self.child.wake(background_slot(BackendType::Resizer));
        self.instance.mailbox.claims.announce_statement(wake_resizer);
        self.interrupts.begin_statement(settings.statement_timeout());
        self.interrupts.check()
    }

    /// Queues a ParameterStatus for each reported setting that has changed.
    pub(super) fn report_parameters(&self) {
        self.child.settings_mut().report_changes(|name, value| {
            self.connection.borrow_mut().send().parameter_status(name, value);
            if name == "application_name" {
                self.activity().set_application(value);
            }
        });
    }

    fn change_settings<T>(&self, change: impl FnOnce(&mut Settings) -> T) -> T {
        let mut settings = self.child.settings_mut();
        let outcome = change(&mut settings);
        log::configure(&settings);
        outcome
    }

    fn caller<'a>(&'a self, role: &'a Role) -> Caller<'a> {
        let Self { child, instance, storage, .. } = self;
        Caller { role, server: self, child, instance, storage }
    }
}

impl Interruptible for Backend {
    #[inline]
    fn check_interrupts(&self) -> Result<()> {
        if signal::take(Signal::SIGUSR1) {
            self.storage.pool().safe_point();
        }
        self.interrupts.check()
    }
}

impl Server for Backend {
    fn notice(&self, severity: NoticeLevel, report: Error) {
        let severity = match severity {
            NoticeLevel::Notice => wire::Severity::Notice,
            NoticeLevel::Warning => wire::Severity::Warning,
        };
        if severity >= self.child.settings().client_min_messages() {
            let mut connection = self.connection.borrow_mut();
            connection.send().report(severity, &report);
            flush_without_waiting(&mut connection);
        }
    }

    fn show(&self, name: &str, caller: &Role) -> Result<Shown> {
        system::show_setting(&self.caller(caller), name)
    }

    fn show_all(&self, caller: &Role) -> Vec<Shown> {
        let shown = |row: SettingRow| Shown {
            name: row.name.to_owned(),
            value: row.shown,
            description: row.short_desc.to_owned(),
        };
        system::describe_settings(&self.caller(caller)).into_iter().map(shown).collect()
    }

    fn set(&self, name: &str, value: Option<&str>, local: bool, caller: &Role) -> Result<()> {
        Settings::check_right_to_set(name, caller.superuser)?;
        let scope = if local { SetScope::Local } else { SetScope::Session };
        self.change_settings(|settings| settings.set(name, value, scope))
    }

    fn reset_all(&self) {
        self.change_settings(Settings::reset_all);
    }

    fn end_transaction(&self, committed: bool) {
        self.activity().count_transaction(committed);
        let mut settings = self.child.settings_mut();
        if settings.end_transaction(committed) {
            log::configure(&settings);
        }
    }

    fn mark_settings(&self) -> usize {
        self.child.settings_mut().mark()
    }

    fn roll_back_settings(&self, mark: usize) {
        self.change_settings(|settings| settings.roll_back_to(mark));
    }

    fn transaction_defaults(&self) -> TransactionDefaults {
        let settings = self.child.settings();
        TransactionDefaults {
            repeatable_read: settings.default_transaction_isolation() == "repeatable read",
            read_only: settings.default_transaction_read_only(),
        }
    }

    fn formats(&self) -> Formats {
        let settings = self.child.settings();
        let float_digits_dropped = u32::try_from(-settings.extra_float_digits()).ok();
        Formats { date_order: settings.date_style(), float_digits_dropped }
    }

    fn lock_timeout(&self) -> Option<Duration> {
        self.child.settings().lock_timeout()
    }

    fn alter_system(&self, name: Option<&str>, value: Option<&str>) -> Result<()> {
        let settings = self.child.settings();
        let keep_waiting = || self.check_interrupts();
        let Some(name) = name else { return settings.alter_system_reset_all(&keep_waiting) };
        settings.alter_system(name, value, &keep_waiting)?;
        if settings.is_on_command_line(name) {
            let warning = overridden(&name.to_ascii_lowercase(), "This value has no effect");
            self.notice(NoticeLevel::Warning, warning);
        }
        Ok(())
    }

    fn synchronous_commit(&self) -> bool {
        self.child.settings().synchronous_commit()
    }

    fn search_path(&self) -> SearchPath {
        SearchPath::of(self.child.settings().search_path())
    }

    fn work_memory(&self) -> usize {
        self.child.settings().work_mem() as usize
    }

    fn max_parallel_workers(&self) -> u32 {
        let wanted = self.child.settings().max_parallel_workers_per_gather();
        wanted.min(MAX_WORKERS as u32)
    }

    fn start_workers(&self, count: u32, task: &[u8]) -> Option<Box<dyn Workers + '_>> {
        let Instance { segments, worker_requests, .. } = &*self.instance;
        parallel::start_workers(self, &self.child, segments, worker_requests, count, task)
    }

    fn time_zone(&self) -> TimeZone {
        let settings = self.child.settings();
        let name = settings.time_zone();
        let mut cached = self.time_zone.borrow_mut();
        cached.take_if(|(cached_name, _)| cached_name != name);
        // The name was checked when it was set, but the system's database may have changed since.
        let look_up = || (name.to_owned(), parse_time_zone(name).unwrap_or(TimeZone::UTC));
        cached.get_or_insert_with(look_up).1.clone()
    }

    fn hash_password(&self, password: &str) -> Result<String> {
        wire::hash_password(password)
    }

    fn view_names(&self) -> Vec<&'static str> {
        let mut names: Vec<_> = system::views().map(|view| view.name).collect();
        names.sort_unstable();
        names
    }

    fn view(self: Rc<Self>, name: &str) -> Option<ServerView> {
        let view = system::views().find(|view| view.name == name)?;
        Some(ServerView {
            name: view.name,
            columns: view.columns,
            rows: Box::new(move |role, sink| view.read(&self.caller(role), sink)),
        })
    }

    fn functions(self: Rc<Self>, name: &str) -> Vec<ServerFunction> {
        let overloads = system::functions().filter(|function| function.name == name);
        let bound = overloads.map(|function| {
            let backend = Rc::clone(&self);
            ServerFunction {
                name: function.name,
                args: function.args,
                result: function.result,
                superuser_only: function.superuser_only,
                body: Box::new(move |role, args| function.call(&backend.caller(role), args)),
            }
        });
        bound.collect()
    }
}
