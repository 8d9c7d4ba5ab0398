//! libpq's `.pgpass`: lines of `host:port:database:user:password`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::cli::output;

/// The login that a password is wanted for.
pub struct Login<'a> {
    pub host: &'a str,
    pub port: u16,
    pub database: &'a str,
    pub user: &'a str,
}

/// As in libpq, a missing file is passed over in silence, and one that others can read with a warning.
pub fn look_up(file: &Path, login: &Login) -> Option<Vec<u8>> {
    let metadata = fs::metadata(file).ok()?;
    let fault = if !metadata.is_file() {
        "is not a plain file"
    } else if metadata.mode() & 0o077 != 0 {
        "has group or world access; run chmod 600 on it"
    } else {
        return find(&fs::read(file).ok()?, login);
    };
    output::progress(format!("warning: password file \"{}\" {fault}", file.display()));
    None
}

fn find(contents: &[u8], login: &Login) -> Option<Vec<u8>> {
    // libpq calls its default socket directory localhost, and these are the usual defaults.
    let is_default_socket =
        ["/tmp", "/run/postgresql", "/var/run/postgresql"].contains(&login.host);
    let hosts = [login.host, if is_default_socket { "localhost" } else { login.host }];
    let port = login.port.to_string();
    let wanted: [&[&str]; 4] = [&hosts, &[&port], &[login.database], &[login.user]];

    let contents = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents);
    contents.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#")).find_map(|line| {
        let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
        for values in wanted {
            let is_wildcard = rest.starts_with(b"*:");
            let (text, after) = field(rest);
            (is_wildcard || values.iter().any(|value| value.as_bytes() == text)).then_some(())?;
            rest = after?;
        }
        Some(field(rest).0)
    })
}

/// The text before the first unescaped colon, and what follows that colon.
fn field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let (mut text, mut bytes) = (Vec::new(), line.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => return (text, Some(bytes.as_slice())),
            b'\\' => text.push(*bytes.next().unwrap_or(byte)),
            _ => text.push(*byte),
        }
    }
    (text, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let file = "\u{feff}db:1:shop:ann:first\r\n\
                    #*:*:*:ann:comment\n\
                    \\:\\:1:*:*:ann:a\\:b\\\\c:ignored\n\
                    localhost:*:*:ann:local\n\
                    *:*:\\*:ann:star\n\
                    *:*:*:ann\n\
                    *:1:*:ann:last";
        for (host, port, user, expected) in [
            ("db", 1, "ann", Some("first")),
            ("::1", 2, "ann", Some(r"a:b\c")),
            ("/tmp", 2, "ann", Some("local")),
            ("/elsewhere", 1, "ann", Some("last")),
            ("db", 2, "ann", None),
            ("db", 1, "bob", None),
        ] {
            let found = find(file.as_bytes(), &Login { host, port, database: "shop", user });
            assert_eq!(found.as_deref(), expected.map(str::as_bytes), "{host} {port} {user}");
        }
    }
}
