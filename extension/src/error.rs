//! An error as PostgreSQL reports it, held as a value until it is raised.

use std::panic::AssertUnwindSafe;

use elasticbuf::sizing::SizeError;
pub use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::panic::{CaughtError, ErrorReport};
use pgrx::{PgLogLevel, PgTryBuilder};

use crate::postgres::process;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), detail: None, hint: None }
    }

    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn report(self, level: PgLogLevel) {
        let mut report = ErrorReport::new(self.code, self.message, "pg_elasticbuf");
        if let Some(detail) = self.detail {
            report = report.set_detail(detail);
        }
        if let Some(hint) = self.hint {
            report = report.set_hint(hint);
        }
        if level < PgLogLevel::ERROR {
            process::holding_interrupts(|| report.report(level));
        } else {
            report.report(level);
        }
    }

    pub fn raise(self) -> ! {
        self.report(PgLogLevel::ERROR);
        unreachable!("an error does not return")
    }
}

impl From<SizeError> for Error {
    fn from(error: SizeError) -> Self {
        Self::new(Code::ERRCODE_INVALID_PARAMETER_VALUE, error.to_string()).with_hint(error.hint())
    }
}

/// Returns what `work` raises. Locks and pins stay held until the transaction is aborted.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    let convert = |caught: CaughtError| {
        let (CaughtError::PostgresError(report)
        | CaughtError::ErrorReport(report)
        | CaughtError::RustPanic { ereport: report, .. }) = caught;
        Err(Error {
            code: report.sql_error_code(),
            message: report.message().to_owned(),
            detail: report.detail().map(str::to_owned),
            hint: report.hint().map(str::to_owned),
        })
    };
    PgTryBuilder::new(AssertUnwindSafe(|| Ok(work()))).catch_others(convert).execute()
}
