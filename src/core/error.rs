//! The error type of every layer above the pool: what a PostgreSQL client expects to be told.

use std::fmt;
use std::io;
use std::ops::{Deref, DerefMut};

use crate::sizing::SizeError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A five-character error code, named as in PostgreSQL's manual.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SqlState([u8; 5]);

impl SqlState {
    pub const SUCCESSFUL_COMPLETION: Self = Self::new(*b"00000");
    pub const WARNING: Self = Self::new(*b"01000");
    pub const CONNECTION_FAILURE: Self = Self::new(*b"08006");
    pub const PROTOCOL_VIOLATION: Self = Self::new(*b"08P01");
    pub const FEATURE_NOT_SUPPORTED: Self = Self::new(*b"0A000");
    pub const CARDINALITY_VIOLATION: Self = Self::new(*b"21000");
    pub const STRING_DATA_RIGHT_TRUNCATION: Self = Self::new(*b"22001");
    pub const NUMERIC_VALUE_OUT_OF_RANGE: Self = Self::new(*b"22003");
    pub const INVALID_DATETIME_FORMAT: Self = Self::new(*b"22007");
    pub const DATETIME_FIELD_OVERFLOW: Self = Self::new(*b"22008");
    pub const INTERVAL_FIELD_OVERFLOW: Self = Self::new(*b"22015");
    pub const INVALID_TIME_ZONE_DISPLACEMENT_VALUE: Self = Self::new(*b"22009");
    pub const SEQUENCE_GENERATOR_LIMIT_EXCEEDED: Self = Self::new(*b"2200H");
    pub const SUBSTRING_ERROR: Self = Self::new(*b"22011");
    pub const DIVISION_BY_ZERO: Self = Self::new(*b"22012");
    pub const INVALID_REGULAR_EXPRESSION: Self = Self::new(*b"2201B");
    pub const INVALID_ARGUMENT_FOR_LOGARITHM: Self = Self::new(*b"2201E");
    pub const INVALID_ARGUMENT_FOR_POWER_FUNCTION: Self = Self::new(*b"2201F");
    pub const INVALID_ROW_COUNT_IN_LIMIT_CLAUSE: Self = Self::new(*b"2201W");
    pub const INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE: Self = Self::new(*b"2201X");
    pub const CHARACTER_NOT_IN_REPERTOIRE: Self = Self::new(*b"22021");
    pub const INVALID_PARAMETER_VALUE: Self = Self::new(*b"22023");
    pub const INVALID_ESCAPE_SEQUENCE: Self = Self::new(*b"22025");
    pub const INVALID_TEXT_REPRESENTATION: Self = Self::new(*b"22P02");
    pub const INVALID_BINARY_REPRESENTATION: Self = Self::new(*b"22P03");
    pub const BAD_COPY_FILE_FORMAT: Self = Self::new(*b"22P04");
    pub const UNTRANSLATABLE_CHARACTER: Self = Self::new(*b"22P05");
    pub const RESTRICT_VIOLATION: Self = Self::new(*b"23001");
    pub const NOT_NULL_VIOLATION: Self = Self::new(*b"23502");
    pub const FOREIGN_KEY_VIOLATION: Self = Self::new(*b"23503");
    pub const UNIQUE_VIOLATION: Self = Self::new(*b"23505");
    pub const CHECK_VIOLATION: Self = Self::new(*b"23514");
    pub const ACTIVE_SQL_TRANSACTION: Self = Self::new(*b"25001");
    pub const READ_ONLY_SQL_TRANSACTION: Self = Self::new(*b"25006");
    pub const NO_ACTIVE_SQL_TRANSACTION: Self = Self::new(*b"25P01");
    pub const IN_FAILED_SQL_TRANSACTION: Self = Self::new(*b"25P02");
    pub const INVALID_SQL_STATEMENT_NAME: Self = Self::new(*b"26000");
    pub const INVALID_AUTHORIZATION_SPECIFICATION: Self = Self::new(*b"28000");
    pub const INVALID_PASSWORD: Self = Self::new(*b"28P01");
    pub const DEPENDENT_OBJECTS_STILL_EXIST: Self = Self::new(*b"2BP01");
    pub const INVALID_CURSOR_NAME: Self = Self::new(*b"34000");
    pub const INVALID_SAVEPOINT_SPECIFICATION: Self = Self::new(*b"3B001");
    pub const INVALID_CATALOG_NAME: Self = Self::new(*b"3D000");
    pub const INVALID_SCHEMA_NAME: Self = Self::new(*b"3F000");
    pub const SERIALIZATION_FAILURE: Self = Self::new(*b"40001");
    pub const DEADLOCK_DETECTED: Self = Self::new(*b"40P01");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self::new(*b"42501");
    pub const SYNTAX_ERROR: Self = Self::new(*b"42601");
    pub const INVALID_NAME: Self = Self::new(*b"42602");
    pub const DUPLICATE_COLUMN: Self = Self::new(*b"42701");
    pub const AMBIGUOUS_COLUMN: Self = Self::new(*b"42702");
    pub const UNDEFINED_COLUMN: Self = Self::new(*b"42703");
    pub const UNDEFINED_OBJECT: Self = Self::new(*b"42704");
    pub const DUPLICATE_OBJECT: Self = Self::new(*b"42710");
    pub const DUPLICATE_ALIAS: Self = Self::new(*b"42712");
    pub const AMBIGUOUS_FUNCTION: Self = Self::new(*b"42725");
    pub const GROUPING_ERROR: Self = Self::new(*b"42803");
    pub const DATATYPE_MISMATCH: Self = Self::new(*b"42804");
    pub const WRONG_OBJECT_TYPE: Self = Self::new(*b"42809");
    pub const INVALID_FOREIGN_KEY: Self = Self::new(*b"42830");
    pub const CANNOT_COERCE: Self = Self::new(*b"42846");
    pub const UNDEFINED_FUNCTION: Self = Self::new(*b"42883");
    pub const GENERATED_ALWAYS: Self = Self::new(*b"428C9");
    pub const RESERVED_NAME: Self = Self::new(*b"42939");
    pub const UNDEFINED_TABLE: Self = Self::new(*b"42P01");
    pub const UNDEFINED_PARAMETER: Self = Self::new(*b"42P02");
    pub const DUPLICATE_CURSOR: Self = Self::new(*b"42P03");
    pub const DUPLICATE_PREPARED_STATEMENT: Self = Self::new(*b"42P05");
    pub const DUPLICATE_TABLE: Self = Self::new(*b"42P07");
    pub const INVALID_COLUMN_REFERENCE: Self = Self::new(*b"42P10");
    pub const INVALID_TABLE_DEFINITION: Self = Self::new(*b"42P16");
    pub const INDETERMINATE_DATATYPE: Self = Self::new(*b"42P18");
    pub const INSUFFICIENT_RESOURCES: Self = Self::new(*b"53000");
    pub const DISK_FULL: Self = Self::new(*b"53100");
    pub const OUT_OF_MEMORY: Self = Self::new(*b"53200");
    pub const TOO_MANY_CONNECTIONS: Self = Self::new(*b"53300");
    pub const PROGRAM_LIMIT_EXCEEDED: Self = Self::new(*b"54000");
    pub const STATEMENT_TOO_COMPLEX: Self = Self::new(*b"54001");
    pub const TOO_MANY_COLUMNS: Self = Self::new(*b"54011");
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: Self = Self::new(*b"55000");
    pub const OBJECT_IN_USE: Self = Self::new(*b"55006");
    pub const CANT_CHANGE_RUNTIME_PARAM: Self = Self::new(*b"55P02");
    pub const LOCK_NOT_AVAILABLE: Self = Self::new(*b"55P03");
    pub const QUERY_CANCELED: Self = Self::new(*b"57014");
    pub const ADMIN_SHUTDOWN: Self = Self::new(*b"57P01");
    pub const CRASH_SHUTDOWN: Self = Self::new(*b"57P02");
    pub const CANNOT_CONNECT_NOW: Self = Self::new(*b"57P03");
    pub const SYSTEM_ERROR: Self = Self::new(*b"58000");
    pub const IO_ERROR: Self = Self::new(*b"58030");
    pub const CONFIG_FILE_ERROR: Self = Self::new(*b"F0000");
    pub const LOCK_FILE_EXISTS: Self = Self::new(*b"F0001");
    pub const INTERNAL_ERROR: Self = Self::new(*b"XX000");
    pub const DATA_CORRUPTED: Self = Self::new(*b"XX001");
    pub const INDEX_CORRUPTED: Self = Self::new(*b"XX002");

    /// Any code, such as one that PostgreSQL raised. Its characters are ASCII.
    pub const fn new(code: [u8; 5]) -> Self {
        assert!(code.is_ascii());
        Self(code)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("it is ASCII")
    }
}

impl fmt::Debug for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// How a client is told of what does not end its statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeLevel {
    Notice,
    Warning,
}

/// The fields of an error or a notice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub code: SqlState,
    /// The cause, in one line.
    pub message: String,
    pub detail: Option<String>,
    /// The remedy.
    pub hint: Option<String>,
    /// What was going on, such as the line of a COPY.
    pub context: Option<String>,
    /// Where in the statement, counted in characters from 1.
    pub position: Option<u32>,
    /// The key of a unique violation. Storage knows no types, so the SQL layer words the detail.
    pub duplicate_key: Vec<KeyField>,
}

/// One column of an index key, as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyField {
    /// Its position in the table.
    pub column: u16,
    pub bytes: Vec<u8>,
}

/// An operating error. Boxed, so that a `Result` on a hot path stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Report>);

impl Error {
    #[cold]
    pub fn new(code: SqlState, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Report {
            code,
            message,
            detail: None,
            hint: None,
            context: None,
            position: None,
            duplicate_key: Vec::new(),
        }))
    }

    /// Refuses a construct by name.
    pub fn unsupported(construct: impl fmt::Display) -> Self {
        Self::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{construct} is not supported"))
    }

    /// Refuses what only a superuser may do. `what` completes "permission denied".
    pub fn needs_superuser(what: impl fmt::Display) -> Self {
        Self::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("permission denied {what}"))
            .with_hint("Connect as a superuser.")
    }

    /// The hint is the same for every role, so that it tells a stranger nothing.
    pub fn wrong_password(user: &str) -> Self {
        let message = format!("password authentication failed for user \"{user}\"");
        Self::new(SqlState::INVALID_PASSWORD, message).with_hint(
            "The server's own user can connect through the Unix socket without a password, and \
             set one with ALTER ROLE.",
        )
    }

    /// `how` completes "row is too big".
    pub fn row_too_big(how: impl fmt::Display) -> Self {
        Self::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("row is too big{how}"))
            .with_hint("A row must fit in one page. Store less in it.")
    }

    /// A failed system call. `action` completes "could not", and names the file if there is one.
    pub fn io(action: impl fmt::Display, cause: &io::Error) -> Self {
        let code = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => SqlState::DISK_FULL,
            io::ErrorKind::OutOfMemory => SqlState::OUT_OF_MEMORY,
            io::ErrorKind::PermissionDenied => SqlState::INSUFFICIENT_PRIVILEGE,
            _ => SqlState::IO_ERROR,
        };
        Self::new(code, format!("could not {action}: {cause}"))
    }

    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn with_context(mut self, context: impl Into<String>) -> Self {
        self.context = Some(context.into());
        self
    }
}

impl Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut Report {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<SizeError> for Error {
    fn from(cause: SizeError) -> Self {
        Self::new(SqlState::INVALID_PARAMETER_VALUE, cause.to_string()).with_hint(cause.hint())
    }
}
