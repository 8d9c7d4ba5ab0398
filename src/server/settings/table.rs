//! Every setting. An entry gives the setting its getter, its checks and its row in `pg_settings`.

use std::time::Duration;

pub use elasticbuf_core::settings::SettingContext;
use elasticbuf_core::settings::{self as shared, Setting, SettingKind};

use super::Settings;
use super::checks;
use super::value::SettingType::{self, Aliased, Bool, Choice, Text};
use super::value::Unit::{Blocks, Kilobytes, Megabytes, Milliseconds, Seconds};
use super::value::{FromValue, Unit};
use crate::pool::{Frames, HugePages};
use crate::runtime::dynamic::DynamicKind;
use crate::sql::types::DateOrder;
use crate::wire::Severity;

pub struct Definition {
    pub name: &'static str,
    pub description: &'static str,
    pub context: SettingContext,
    pub kind: SettingType,
    pub default: &'static str,
    /// Clients are told of its value without asking.
    pub reported: bool,
    /// Its value is shown only to superusers, and a reload does not log it.
    pub secret: bool,
    /// A session can set it only as a superuser.
    pub superuser: bool,
}

impl Definition {
    /// Of a setting that the extension has too.
    const fn shared(Setting { name, description, context, kind, default }: Setting) -> Self {
        let kind = match kind {
            SettingKind::Bool => Bool,
            SettingKind::Blocks { min, max } => amount(Blocks, min as i64, max as i64),
            SettingKind::Milliseconds { min, max } => amount(Milliseconds, min as i64, max as i64),
            SettingKind::Seconds { min, max } => amount(Seconds, min as i64, max as i64),
            SettingKind::Percent => number(0, 100),
            SettingKind::Path => ANY_TEXT,
        };
        Self {
            name,
            description,
            context,
            kind,
            default,
            reported: false,
            secret: false,
            superuser: false,
        }
    }
}

macro_rules! getter {
    ($id:ident, $type:ty) => {
        pub fn $id(&self) -> $type {
            let index = const { index_of(stringify!($id)) };
            FromValue::from_value(self.states[index].value(), &DEFINITIONS[index].kind)
        }
    };
}

/// After those that the core defines, an entry reads
/// `getter [as "Name"]: type = default, context, kind [, reported | secret | superuser];`.
macro_rules! settings {
    (shared { $($shared_id:ident: $shared_type:ty = $setting:ident;)* } $(
        #[doc = $description:literal]
        $id:ident $(as $name:literal)? $(: $type:ty)? = $default:expr, $context:ident, $kind:expr
        $(, $flag:ident)?;
    )*) => {
        const GETTERS: &[&str] = &[$(stringify!($shared_id),)* $(stringify!($id)),*];

        pub(super) static DEFINITIONS: &[Definition] = &[
            $(Definition::shared(shared::$setting),)* $(Definition {
            name: [$($name,)? stringify!($id)][0],
            description: $description.trim_ascii(),
            context: SettingContext::$context,
            kind: $kind,
            default: $default,
            reported: stringify!($($flag)?).eq_ignore_ascii_case("reported"),
            secret: stringify!($($flag)?).eq_ignore_ascii_case("secret"),
            superuser: stringify!($($flag)?).eq_ignore_ascii_case("superuser"),
        }),*];

        impl Settings {
            $(getter!($shared_id, $shared_type);)*
            $($(getter!($id, $type);)?)*
        }
    };
}

/// The place in `DEFINITIONS` of the entry that begins with `getter`.
pub(super) const fn index_of(getter: &str) -> usize {
    let mut index = 0;
    while !GETTERS[index].eq_ignore_ascii_case(getter) {
        index += 1;
    }
    index
}

const fn number(min: i64, max: i64) -> SettingType {
    SettingType::Integer { min, max, unit: None }
}

const fn amount(unit: Unit, min: i64, max: i64) -> SettingType {
    SettingType::Integer { min, max, unit: Some(unit) }
}

const INT_MAX: i64 = i32::MAX as i64;
const POOL_SIZE: SettingType = amount(Blocks, Frames::MIN.get() as i64, Frames::MAX.get() as i64);
const ON: SettingType = Choice(&["on"]);

const ANY_TEXT: SettingType = Text(checks::any);
const READ_COMMITTED: SettingType = Choice(&["read committed"]);
const ISOLATION_LEVELS: SettingType =
    Choice(&["repeatable read", "read committed", "read uncommitted"]);
const LOG_LEVELS: SettingType = Aliased(
    &[
        "debug5", "debug4", "debug3", "debug2", "debug1", "info", "notice", "warning", "error",
        "log", "fatal", "panic",
    ],
    &[("debug", "debug2")],
);
const CLIENT_LEVELS: SettingType = Aliased(
    &["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"],
    &[("debug", "debug2"), ("info", "info")],
);

settings! {
    shared {
        resize_timeout: Duration = RESIZE_TIMEOUT;
        autosize: bool = AUTOSIZE;
        autosize_min: u64 = AUTOSIZE_MIN;
        autosize_max: Option<u64> = AUTOSIZE_MAX;
        autosize_max_percent: u32 = AUTOSIZE_MAX_PERCENT;
        autosize_shrink_delay: Duration = AUTOSIZE_SHRINK_DELAY;
        autosize_group: &str = AUTOSIZE_GROUP;
        autosize_group_memory: Option<u64> = AUTOSIZE_GROUP_MEMORY;
        memory_limit_file: &str = MEMORY_LIMIT_FILE;
        cgroup_directory: &str = CGROUP_DIRECTORY;
    }

    /// Size of the buffer pool.
    shared_buffers: Frames = "128MB", Sighup, POOL_SIZE;
    /// Largest size to which the buffer pool can grow without a restart.
    max_shared_buffers: Frames = "128MB", Postmaster, POOL_SIZE;
    /// Whether a grow takes all its memory at once, or as the load comes to need it.
    buffer_allocation: &str = "upfront", Sighup, Choice(&["upfront", "on_demand"]);
    /// Whether a start loads the pages that were hot at the last checkpoint.
    autoprewarm: bool = "on", Sighup, Bool;
    /// Whether the buffer pool uses huge pages.
    huge_pages: HugePages = "try", Postmaster, Choice(&["off", "on", "try"]);
    /// Size of the hugetlb pages to use; 0 is the system's default.
    huge_page_size: Option<u64> = "0", Postmaster, amount(Kilobytes, 0, INT_MAX);
    /// Kind of page that backs the buffer pool.
    huge_pages_status = "unknown", Internal, ANY_TEXT;
    /// Why all or part of the buffer pool is not on huge pages.
    small_pages_reason = "", Internal, ANY_TEXT;
    /// Kind of file that holds the buffer pool; mmap means memfd.
    shared_memory_type: &str = "memfd", Postmaster, Choice(&["memfd", "mmap", "posix", "file"]);
    /// Size of all shared memory, rounded up to a megabyte.
    shared_memory_size = "0", Internal, amount(Megabytes, 0, INT_MAX);
    /// Number of hugetlb pages that a pool of shared_buffers needs; -1 if the kernel has none.
    shared_memory_size_in_huge_pages = "-1", Internal, number(-1, INT_MAX);
    /// Memory that each sort or hash table may use before it spills to a temporary file.
    work_mem: u64 = "4MB", User, amount(Kilobytes, 64, INT_MAX);
    /// Most private memory that one session may hold, for all purposes.
    max_session_memory: u64 = "2GB", Sighup, amount(Kilobytes, 16 << 10, INT_MAX);
    /// Most workers that help with one aggregation over a large table.
    max_parallel_workers_per_gather: u32 = "2", User, number(0, 1024);
    /// Kind of memory that a backend shares with its parallel workers.
    dynamic_shared_memory_type: DynamicKind = "posix", Postmaster,
        Choice(&["posix", "sysv", "mmap"]);

    /// TCP port, which also names the Unix socket.
    port: u16 = "5544", Postmaster, number(1, 65535);
    /// Name by which the other members of autosize_group show this server.
    cluster_name: &str = "", Postmaster, ANY_TEXT;
    /// Host names or addresses to listen on, separated by commas; * is all.
    listen_addresses: Vec<String> = "localhost", Postmaster, Text(checks::list);
    /// Directories in which to make a Unix socket, separated by commas.
    unix_socket_directories: Vec<String> = "/tmp", Postmaster, Text(checks::socket_directories);
    /// Most sessions at one time.
    max_connections: u32 = "100", Postmaster, number(1, 65535);
    /// How many of max_connections are kept for superusers.
    superuser_reserved_connections: u32 = "3", Postmaster, number(0, 65535);
    /// How clients prove who they are; trust asks for no password.
    auth_method: &str = "scram-sha-256", Postmaster, Choice(&["scram-sha-256", "trust"]);
    /// Time that a client has to authenticate.
    authentication_timeout: Duration = "1min", Sighup, amount(Seconds, 1, 600);
    /// How passwords are stored.
    password_encryption = "scram-sha-256", User, Choice(&["scram-sha-256"]);
    /// Whether TCP clients may use TLS.
    ssl: bool = "off", Sighup, Bool;
    /// The server's certificate chain, in PEM.
    ssl_cert_file: &str = "server.crt", Sighup, ANY_TEXT;
    /// The server's private key, in PEM.
    ssl_key_file: &str = "server.key", Sighup, ANY_TEXT, secret;

    /// Whether writes are forced to disk.
    fsync: bool = "on", Sighup, Bool;
    /// Whether a commit waits for its WAL to reach the disk.
    synchronous_commit: bool = "on", User,
        Choice(&["local", "remote_write", "remote_apply", "on", "off"]);
    /// Amount of WAL that starts a checkpoint.
    max_wal_size: u64 = "1GB", Sighup, amount(Megabytes, 2, INT_MAX);
    /// Longest time between checkpoints.
    checkpoint_timeout: Duration = "5min", Sighup, amount(Seconds, 1, 86400);
    /// Whether table files bypass the kernel's cache, leaving the pool as the only one.
    direct_io: bool = "off", Postmaster, Bool;
    /// Whether finished WAL segments are kept until archive_command has copied them.
    archive_mode: bool = "off", Postmaster, Choice(&["always", "on", "off"]);
    /// Shell command that copies the WAL segment at %p, named %f, to an archive.
    archive_command: &str = "", Sighup, ANY_TEXT, secret;
    /// Shell command that copies the WAL segment named %f from an archive to %p, at start.
    restore_command: &str = "", Sighup, ANY_TEXT, secret;
    /// Timeline that a restore takes where the archive has several; empty is to stop and ask.
    restore_timeline: &str = "", Sighup, Text(checks::restore_timeline);
    /// How long SIGTERM waits for sessions to end; -1 is 5 s as a container's first process, else no limit.
    smart_shutdown_timeout: i64 = "-1", Sighup, amount(Seconds, -1, INT_MAX);

    /// Least severe message that is logged.
    log_min_messages: &str = "warning", User, LOG_LEVELS, superuser;
    /// Whether the log is lines of text or of JSON.
    log_format: &str = "text", Postmaster, Choice(&["text", "json"]);
    /// Address and port on which to serve Prometheus metrics; empty is none.
    metrics_address: &str = "", Postmaster, Text(checks::metrics_address);
    /// Least severe message that is sent to the client.
    client_min_messages: Severity = "notice", User, CLIENT_LEVELS;
    /// Longest time that a statement may run; 0 is no limit.
    statement_timeout: Option<Duration> = "0", User, amount(Milliseconds, 0, INT_MAX);
    /// Longest wait for one lock; 0 is no limit.
    lock_timeout: Option<Duration> = "0", User, amount(Milliseconds, 0, INT_MAX);
    /// Name of the client, for pg_stat_activity.
    application_name: &str = "", User, Text(checks::application_name), reported;
    /// Character set of the client.
    client_encoding = "UTF8", User, Text(checks::client_encoding), reported;
    /// Format of dates and times, and the order in which the fields of a date are read.
    date_style as "DateStyle": DateOrder = "ISO, MDY", User, Text(checks::date_style), reported;
    /// Format of intervals.
    interval_style as "IntervalStyle" = "postgres", User, Choice(&["postgres"]), reported;
    /// Time zone in which timestamps are read and shown.
    time_zone as "TimeZone": &str = "UTC", User, Text(checks::time_zone), reported;
    /// Digits added to those shown of a float; any positive value gives the shortest exact form.
    extra_float_digits: i64 = "1", User, number(-15, 3);
    /// Schemas in which names are looked up.
    search_path: &str = "\"$user\", public", User, Text(checks::search_path), reported;
    /// Whether a backslash is an ordinary character in a string literal.
    standard_conforming_strings = "on", User, ON, reported;
    /// Isolation level of the current transaction.
    transaction_isolation = "read committed", User, READ_COMMITTED;
    /// Isolation level of new transactions.
    default_transaction_isolation: &str = "read committed", User, ISOLATION_LEVELS;
    /// Whether new transactions are read-only.
    default_transaction_read_only: bool = "off", User, Bool, reported;

    /// The main settings file. Only the command line can name another.
    config_file = "", Internal, ANY_TEXT, secret;
    /// Version of PostgreSQL whose behaviour the server follows.
    server_version = concat!("18.0 (elasticbuf ", env!("CARGO_PKG_VERSION"), ")"), Internal,
        ANY_TEXT, reported;
    /// The same version as a number.
    server_version_num = "180000", Internal, number(180_000, 180_000);
    /// Character set of the database.
    server_encoding = "UTF8", Internal, ANY_TEXT, reported;
    /// Size of a page in bytes.
    block_size = "8192", Internal, number(8192, 8192);
    /// Whether timestamps are integers in the binary format.
    integer_datetimes = "on", Internal, Bool, reported;
    /// Whether the server is a standby.
    in_hot_standby = "off", Internal, Bool, reported;
    /// Whether the session's role is a superuser.
    is_superuser = "off", Internal, Bool, reported;
    /// The session's role.
    session_authorization = "", Internal, ANY_TEXT, reported;
}
