//! What a distribution's libpq is told when it is built, and the bundled one is not.

use std::path::Path;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::libpq::set_default;

/// Where Debian, Red Hat and PostgreSQL's own RPMs keep the system's `pg_service.conf`.
const SYSTEM_CONFIGURATION: [&str; 3] = ["/etc/postgresql-common", "/etc", "/etc/sysconfig/pgsql"];

/// Call before starting any thread.
pub(super) fn prepare() {
    let has_services = |directory: &&str| Path::new(directory).join("pg_service.conf").exists();
    if let Some(directory) = SYSTEM_CONFIGURATION.into_iter().find(has_services) {
        set_default("PGSYSCONFDIR", directory);
    }

    // For sslrootcert=system.
    let authorities = openssl_probe::probe();
    if let Some(file) = authorities.cert_file {
        set_default("SSL_CERT_FILE", file);
    }
    if let Some(directory) = authorities.cert_dir.first() {
        set_default("SSL_CERT_DIR", directory);
    }

    // A build that did not read `.cargo/config.toml` waits in select(), which overruns its set if it
    // is given a higher descriptor.
    if !option_env!("TARGET_CFLAGS").is_some_and(|flags| flags.contains("HAVE_POLL"))
        && let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
    {
        setrlimit(Resource::RLIMIT_NOFILE, soft.min(libc::FD_SETSIZE as _), hard)
            .expect("any process may lower its limit");
    }
}
