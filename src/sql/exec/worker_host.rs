//! The host of a parallel worker, which has no client and no settings.
//!
//! A task holds only expressions that depend on their arguments alone, so all but the first two
//! methods refuse or offer nothing.

use std::rc::Rc;

use crate::error::{Error, Result};
use crate::sql::types::{TimeZone, Value};
use crate::sql::{Crew, Duties, FunctionDef, Host, Role, RowSink, Severity, Shown, ViewDef};

pub struct WorkerHost {
    pub duties: Rc<dyn Duties>,
    pub work_memory: usize,
}

fn refuse<T>() -> Result<T> {
    Err(Error::unsupported("use of the session in a parallel worker"))
}

impl Host for WorkerHost {
    fn check_interrupts(&self) -> Result<()> {
        self.duties.check_interrupts()
    }

    fn work_memory(&self) -> usize {
        self.work_memory
    }

    fn max_parallel_workers(&self) -> u32 {
        0
    }

    fn start_workers(&self, _: u32, _: &[u8]) -> Option<Box<dyn Crew + '_>> {
        None
    }

    fn notice(&self, _: Severity, _: Error) {}

    fn show(&self, _: &str, _: &Role) -> Result<Shown> {
        refuse()
    }

    fn show_all(&self, _: &Role) -> Vec<Shown> {
        Vec::new()
    }

    fn set(&self, _: &str, _: Option<&str>, _: bool, _: &Role) -> Result<()> {
        refuse()
    }

    fn reset_all(&self) {}

    fn end_transaction(&self, _: bool) {}

    fn alter_system(&self, _: Option<&str>, _: Option<&str>) -> Result<()> {
        refuse()
    }

    fn synchronous_commit(&self) -> bool {
        true
    }

    fn time_zone(&self) -> TimeZone {
        TimeZone::UTC
    }

    fn hash_password(&self, _: &str) -> Result<String> {
        refuse()
    }

    fn views(&self) -> &'static [ViewDef] {
        &[]
    }

    fn view_rows(&self, _: &ViewDef, _: &Role, _: RowSink) -> Result<()> {
        refuse()
    }

    fn functions(&self) -> &'static [FunctionDef] {
        &[]
    }

    fn call(&self, _: &FunctionDef, _: &[Value], _: &Role) -> Result<Vec<Value>> {
        refuse()
    }
}
