//! The versions of the three parts of the extension, which an upgrade replaces one after another.

use std::fmt;

use serde::Serialize;

use super::connect::Client;
use super::gauges::{is_postgresql, setting};
use super::output;
use crate::error::Result;

/// The one release whose library does not give its version.
const UNNAMED_LIBRARY: &str = "0.2.0";
/// What the control file and the SQL objects of that release call themselves.
const MISNAMED_OBJECTS: &str = "0.1.0";

#[derive(Serialize)]
pub struct ExtensionVersions {
    /// What the server loaded when it started.
    library: String,
    /// What the control file on disk says. `None` if it has been removed.
    files: Option<String>,
    /// What this database has.
    objects: String,
}

impl ExtensionVersions {
    /// `None` for the server, whose `server_version` says it all.
    pub fn read(client: &mut Client) -> Result<Option<Self>> {
        if !is_postgresql(client)? {
            return Ok(None);
        }
        let sql = "SELECT extversion AS objects,
            (SELECT default_version FROM pg_available_extensions WHERE name = extname) AS files
            FROM pg_extension WHERE extname = 'pg_elasticbuf'";
        let row = client.row(sql, &[])?;
        let release = |version: String| {
            if version == MISNAMED_OBJECTS { UNNAMED_LIBRARY.to_owned() } else { version }
        };
        Ok(Some(Self {
            library: library_version(client)?,
            files: row.get::<Option<String>>("files")?.map(release),
            objects: release(row.get("objects")?),
        }))
    }
}

pub fn library_version(client: &mut Client) -> Result<String> {
    Ok(setting(client, "version")?.unwrap_or(UNNAMED_LIBRARY.to_owned()))
}

fn numbers(version: &str) -> Vec<u64> {
    version.split('.').map_while(|number| number.parse().ok()).collect()
}

/// The running version, and the next step if the parts disagree.
impl fmt::Display for ExtensionVersions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [library, objects] = [&self.library, &self.objects].map(|it| output::printable(it));
        write!(f, "pg_elasticbuf {library}")?;
        let Some(files) = self.files.as_deref().map(output::printable) else {
            return f.write_str(
                "; its files are gone: install them, or take it out of shared_preload_libraries \
                 before PostgreSQL next starts",
            );
        };
        if numbers(&files) > numbers(&library) {
            write!(f, "; the files on disk are newer, {files}: restart PostgreSQL to load them")
        } else if numbers(&files) < numbers(&library) {
            write!(f, "; the files on disk are older, {files}, and a restart would load them")
        } else if numbers(&objects) < numbers(&library) {
            write!(f, "; the SQL objects are older, {objects}: run ")?;
            f.write_str("ALTER EXTENSION pg_elasticbuf UPDATE on the primary")
        } else if numbers(&objects) > numbers(&library) {
            write!(f, "; the SQL objects are newer, {objects}: install that version, and restart")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_step_is_named() {
        for (library, files, objects, expected) in [
            ("0.3.0", Some("0.3.0"), "0.3.0", "pg_elasticbuf 0.3.0"),
            ("0.9.0", Some("0.10.0"), "0.3.0", "newer, 0.10.0: restart PostgreSQL to load them"),
            ("0.10.0", Some("0.10.0"), "0.9.0", "UPDATE on the primary"),
            ("0.3.0", Some("0.2.0"), "0.3.0", "older, 0.2.0, and a restart would load them"),
            ("0.3.0", Some("0.3.0"), "0.4.0", "newer, 0.4.0: install that version, and restart"),
            ("0.3.0", None, "0.3.0", "before PostgreSQL next starts"),
        ] {
            let (library, files, objects) = (library.into(), files.map(Into::into), objects.into());
            let text = ExtensionVersions { library, files, objects }.to_string();
            assert!(text.ends_with(expected), "{text}");
        }
    }
}
