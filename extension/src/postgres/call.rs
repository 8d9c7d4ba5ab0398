//! A call of one of the extension's SQL functions: its arguments, and its value or its rows.

use std::ffi::CStr;
use std::time::{Duration, UNIX_EPOCH};

use elasticbuf_core::error::{Error, Result, SqlState};
use elasticbuf_core::views::{Cell, Row, View};
use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid};

use super::report::{raise, server_text};

/// Exports a function under the symbol by which the SQL scripts know it.
macro_rules! export_function {
    ($symbol:literal, $body:expr) => {
        const _: () = {
            use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};

            #[unsafe(export_name = concat!("pg_finfo_", $symbol))]
            extern "C" fn convention() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn function(call: FunctionCallInfo) -> Datum {
                let body = $body;
                // SAFETY: PostgreSQL has called it.
                unsafe { $crate::postgres::call::enter(call, body) }
            }
        };
    };
}
pub(crate) use export_function;

pub enum Answer {
    Value(Cell),
    /// The function's declaration chooses among the view's columns, by name.
    Rows(&'static View, Vec<Row>),
}

/// No argument is null, because each function that has any is declared `STRICT`.
pub struct Arguments<'a>(&'a [pg_sys::NullableDatum]);

impl Arguments<'_> {
    pub fn text(&self, index: usize) -> String {
        // SAFETY: the scripts declare it as text.
        unsafe {
            let text = pg_sys::text_to_cstring(self.0[index].value.cast_mut_ptr());
            let length = CStr::from_ptr(text).count_bytes() as i32;
            let utf8 = pg_sys::pg_server_to_any(text, length, pg_sys::pg_enc::PG_UTF8 as i32);
            CStr::from_ptr(utf8).to_string_lossy().into_owned()
        }
    }

    pub fn boolean(&self, index: usize) -> bool {
        self.0[index].value.value() != 0
    }

    pub fn bigint(&self, index: usize) -> i64 {
        self.0[index].value.value() as i64
    }

    /// `None` in the form of the function that has fewer arguments.
    pub fn integer(&self, index: usize) -> Option<i64> {
        Some((self.0.get(index)?.value.value() as i32).into())
    }
}

/// # Safety
/// The caller is a function that PostgreSQL has called with `call`.
pub unsafe fn enter(call: FunctionCallInfo, body: fn(Arguments) -> Result<Answer>) -> Datum {
    // SAFETY: the call is valid. This frame owns nothing but the error when it raises that.
    unsafe {
        // pgrx would abort the process.
        if libc::gettid() != libc::getpid() {
            let message = "the functions of pg_elasticbuf cannot be called from a second thread";
            raise(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        let result = pgrx::pgrx_extern_c_guard(|| {
            match body(Arguments((*call).args.as_slice((*call).nargs as usize)))? {
                Answer::Value(cell) => Ok(datum(&cell).expect("no function gives null").0),
                Answer::Rows(view, rows) => give_rows(call, view, &rows).map(|()| 0.into()),
            }
        });
        result.unwrap_or_else(|error| raise(error))
    }
}

/// # Safety
/// As for [`enter`], and within pgrx's guard.
unsafe fn give_rows(call: FunctionCallInfo, view: &View, rows: &[Row]) -> Result<()> {
    let mismatch = || {
        let message = format!("the library does not have the columns that {} declares", view.name);
        Error::new(SqlState::DATATYPE_MISMATCH, message)
            .with_hint("Restart the server, if a newer pg_elasticbuf has been installed.")
    };
    // SAFETY: each row has a value of the declared type, or null, for each declared column.
    unsafe {
        pg_sys::InitMaterializedSRF(call, 0);
        let pg_sys::ReturnSetInfo { setResult: store, setDesc: declared, .. } =
            *(*call).resultinfo.cast();
        let column = |number| {
            let name = CStr::from_ptr(pg_sys::SPI_fname(declared, number)).to_string_lossy();
            let position = view.position(&name).ok_or_else(mismatch)?;
            Ok((position, pg_sys::SPI_gettypeid(declared, number)))
        };
        let columns = (1..=(*declared).natts).map(column).collect::<Result<Vec<_>>>()?;
        for row in rows {
            let cell = |&(position, declared_type): &(usize, Oid)| match datum(&row[position]) {
                None => Ok((Datum::from(0), true)),
                Some((value, its_type)) if its_type == declared_type => Ok((value, false)),
                Some(_) => Err(mismatch()),
            };
            let (mut values, mut nulls): (Vec<_>, Vec<_>) =
                columns.iter().map(cell).collect::<Result<_>>()?;
            pg_sys::tuplestore_putvalues(store, declared, values.as_mut_ptr(), nulls.as_mut_ptr());
        }
    }
    Ok(())
}

/// The value and its type. `None` for null.
fn datum(cell: &Cell) -> Option<(Datum, Oid)> {
    const POSTGRESQL_EPOCH: Duration = Duration::from_secs(946_684_800);
    Some(match cell {
        Cell::Null => return None,
        Cell::Bool(value) => ((*value).into(), pg_sys::BOOLOID),
        Cell::Int4(value) => ((*value).into(), pg_sys::INT4OID),
        Cell::Int8(value) => ((*value).into(), pg_sys::INT8OID),
        Cell::Float8(value) => (value.to_bits().into(), pg_sys::FLOAT8OID),
        Cell::Text(text) => {
            // SAFETY: it copies the string.
            (unsafe { pg_sys::cstring_to_text(server_text(text).as_ptr()) }.into(), pg_sys::TEXTOID)
        }
        Cell::Timestamptz(time) => {
            let micros = time.duration_since(UNIX_EPOCH + POSTGRESQL_EPOCH).ok()?.as_micros();
            ((micros as i64).into(), pg_sys::TIMESTAMPTZOID)
        }
    })
}
