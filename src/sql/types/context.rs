//! What types and functions need to know about the session.

use serde::{Deserialize, Serialize};

use super::TimeZone;
use crate::error::Result;

/// The order of the fields of a date that does not begin with a whole year.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    #[default]
    Mdy,
    Dmy,
    Ymd,
}

/// The settings that decide how values are read and written.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Formats {
    pub date_order: DateOrder,
    /// How many fewer digits a float shows than its type is sure to preserve. `None` for its shortest exact form.
    pub float_digits_dropped: Option<u32>,
}

pub trait Context {
    /// Fails if the statement must stop. A function that can run for long calls this as it goes.
    fn check_interrupts(&self) -> Result<()>;
    fn time_zone(&self) -> TimeZone;
    fn formats(&self) -> Formats;
    /// When the transaction began, as a timestamp.
    fn transaction_start(&self) -> i64;
    fn statement_start(&self) -> i64;
    fn user(&self) -> String;
    /// `None` in a parallel worker, which reads no catalog.
    fn relation_names(&self) -> Option<&dyn RelationNames>;
}

/// For a loop whose steps are too short to check each. `step` counts them.
#[inline]
pub fn check_now_and_then(step: usize, cx: &dyn Context) -> Result<()> {
    const STEPS_PER_CHECK: usize = 1 << 16;
    if (step + 1).is_multiple_of(STEPS_PER_CHECK) { cx.check_interrupts() } else { Ok(()) }
}

/// What `regclass` needs of the catalog.
pub trait RelationNames {
    /// Looks up a table, index or view by its bare name.
    fn relation_oid(&self, name: &str) -> Result<Option<u32>>;
    fn relation_name(&self, oid: u32) -> Option<String>;
    /// Whether a relation that exists is in the schema `given`, or with `None` on the search path.
    fn is_found_in(&self, given: Option<&str>, oid: u32) -> bool;
}

/// A session in which it is always the year 2000 and there is one table.
#[cfg(any(test, feature = "fuzzing"))]
pub struct FixedContext(pub TimeZone);

#[cfg(any(test, feature = "fuzzing"))]
impl FixedContext {
    pub const UTC: Self = Self(TimeZone::UTC);
}

#[cfg(any(test, feature = "fuzzing"))]
impl Context for FixedContext {
    fn check_interrupts(&self) -> Result<()> {
        Ok(())
    }

    fn time_zone(&self) -> TimeZone {
        self.0.clone()
    }

    fn formats(&self) -> Formats {
        Formats::default()
    }

    fn transaction_start(&self) -> i64 {
        0
    }

    fn statement_start(&self) -> i64 {
        0
    }

    fn user(&self) -> String {
        "postgres".into()
    }

    fn relation_names(&self) -> Option<&dyn RelationNames> {
        Some(self)
    }
}

#[cfg(any(test, feature = "fuzzing"))]
impl RelationNames for FixedContext {
    fn relation_oid(&self, name: &str) -> Result<Option<u32>> {
        Ok((name == "My table").then_some(16384))
    }

    fn relation_name(&self, oid: u32) -> Option<String> {
        (oid == 16384).then(|| "My table".into())
    }

    fn is_found_in(&self, given: Option<&str>, _: u32) -> bool {
        given.is_none_or(|schema| schema == "public")
    }
}
