//! A backend as the SQL layer sees it.

use std::cell::RefCell;
use std::rc::Rc;

use super::functions;
use super::link::Link;
use crate::allowance;
use crate::error::{Error, Result};
use crate::runtime::signal::{self, Signal};
use crate::server::activity::Activity;
use crate::server::child::Child;
use crate::server::interrupts::Interrupts;
use crate::server::settings::{Description, Scope, Settings};
use crate::server::{instance, parallel, resize, views};
use crate::sql::types::{TimeZone, Value, parse_time_zone};
use crate::sql::{Crew, FunctionDef, Host, Role, RowSink, Severity, Shown, ViewDef};
use crate::storage;
use crate::wire::{self, Connection};

const SHARED_BUFFERS: &str = "shared_buffers";

pub struct Backend {
    pub child: Child,
    pub storage: Rc<storage::Session>,
    pub interrupts: Rc<Interrupts>,
    pub(super) connection: RefCell<Connection<Link>>,
    /// The last time zone that was looked up, and its name.
    pub(super) time_zone: RefCell<Option<(String, TimeZone)>>,
}

impl Backend {
    pub(super) fn activity(&self) -> &Activity {
        self.child.activity()
    }

    pub(super) fn begin_statement(&self) -> Result<()> {
        self.child.catch_up(&self.storage);
        let settings = self.child.site.settings.borrow();
        allowance::set(settings.max_session_memory());
        self.interrupts.begin_statement(settings.statement_timeout());
        self.interrupts.check()
    }

    /// Queues a ParameterStatus for each reported setting that has changed.
    pub(super) fn report_parameters(&self) {
        self.child.site.settings.borrow_mut().report_changes(|name, value| {
            self.connection.borrow_mut().send().parameter_status(name, value);
            if name == "application_name" {
                self.activity().set_application(value);
            }
        });
    }

    /// Every setting that `caller` may see.
    pub fn describe_settings(&self, caller: &Role) -> Vec<Description> {
        let mut rows = self.child.site.settings.borrow().describe();
        rows.retain(|row| caller.superuser || !Settings::is_secret(row.name));
        for row in &mut rows {
            if let Some((setting, shown)) = self.live_value(row.name) {
                (row.reset_val, row.setting, row.shown) = (setting.clone(), setting, shown);
            }
        }
        rows
    }

    /// For a setting that follows the pool, whatever this process last read: its value as a number,
    /// and as SHOW prints it.
    fn live_value(&self, name: &str) -> Option<(String, String)> {
        let sizes = self.child.instance.mailbox.sizes();
        match name {
            SHARED_BUFFERS => Some((sizes.settled.get().to_string(), sizes.to_string())),
            instance::HUGETLB_PAGES => {
                let pages =
                    instance::hugetlb_pages(&self.child.site.settings.borrow(), sizes.settled);
                Some((pages.to_string(), pages.to_string()))
            }
            _ => None,
        }
    }
}

impl Host for Backend {
    #[inline]
    fn check_interrupts(&self) -> Result<()> {
        if signal::take(Signal::SIGUSR1) {
            self.storage.pool().safe_point();
        }
        self.interrupts.check()
    }

    fn notice(&self, severity: Severity, report: Error) {
        let severity = match severity {
            Severity::Notice => wire::Severity::Notice,
            Severity::Warning => wire::Severity::Warning,
        };
        if severity >= self.child.site.settings.borrow().client_min_messages() {
            self.connection.borrow_mut().send().report(severity, &report);
        }
    }

    fn show(&self, name: &str, caller: &Role) -> Result<Shown> {
        let (name, value) = self.child.site.settings.borrow().show(name)?;
        if !caller.superuser && Settings::is_secret(name) {
            return Err(Error::needs_superuser(format_args!("to examine \"{name}\"")));
        }
        let value = self.live_value(name).map_or(value, |(_, shown)| shown);
        // Only SHOW ALL prints descriptions.
        Ok(Shown { name: name.to_owned(), value, description: String::new() })
    }

    fn show_all(&self, caller: &Role) -> Vec<Shown> {
        let shown = |row: Description| Shown {
            name: row.name.to_owned(),
            value: row.shown,
            description: row.short_desc.to_owned(),
        };
        self.describe_settings(caller).into_iter().map(shown).collect()
    }

    fn set(&self, name: &str, value: Option<&str>, local: bool, _caller: &Role) -> Result<()> {
        let scope = if local { Scope::Local } else { Scope::Session };
        self.child.site.settings.borrow_mut().set(name, value, scope)
    }

    fn reset_all(&self) {
        self.child.site.settings.borrow_mut().reset_all();
    }

    fn end_transaction(&self, committed: bool) {
        self.activity().count_transaction(committed);
        self.child.site.settings.borrow_mut().end_transaction(committed);
    }

    fn alter_system(&self, name: Option<&str>, value: Option<&str>) -> Result<()> {
        let settings = self.child.site.settings.borrow();
        let patience = || self.check_interrupts();
        let Some(name) = name else { return settings.alter_system_reset_all(&patience) };
        settings.alter_system(name, value, &patience)?;
        if name.eq_ignore_ascii_case(SHARED_BUFFERS) {
            resize::warn_if_overridden(self, "This value has no effect");
        }
        Ok(())
    }

    fn synchronous_commit(&self) -> bool {
        self.child.site.settings.borrow().synchronous_commit()
    }

    fn work_memory(&self) -> usize {
        self.child.site.settings.borrow().work_mem() as usize
    }

    fn max_parallel_workers(&self) -> u32 {
        let wanted = self.child.site.settings.borrow().max_parallel_workers_per_gather();
        wanted.min(parallel::MAX_WORKERS as u32)
    }

    fn start_workers(&self, count: u32, task: &[u8]) -> Option<Box<dyn Crew + '_>> {
        parallel::start_workers(self, count, task)
    }

    fn time_zone(&self) -> TimeZone {
        let settings = self.child.site.settings.borrow();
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

    fn views(&self) -> &'static [ViewDef] {
        views::DEFINITIONS
    }

    fn view_rows(&self, view: &ViewDef, caller: &Role, sink: RowSink) -> Result<()> {
        views::rows(self, view, caller, sink)
    }

    fn functions(&self) -> &'static [FunctionDef] {
        functions::DEFINITIONS
    }

    fn call(&self, function: &FunctionDef, args: &[Value], caller: &Role) -> Result<Vec<Value>> {
        functions::call(self, function, args, caller)
    }
}
