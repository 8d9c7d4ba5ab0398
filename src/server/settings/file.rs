//! The syntax of settings files.

use std::fmt::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{Error, Result, SqlState};

const MAX_INCLUDE_DEPTH: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: PathBuf,
    pub line: u32,
}

impl Location {
    pub fn blame(&self, mut error: Error) -> Error {
        error.message = format!("{self}: {}", error.message);
        error
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "file \"{}\" line {}", self.file.display(), self.line)
    }
}

pub struct Assignment {
    pub name: String,
    pub value: String,
    pub location: Location,
}

/// The assignments in `path` and the files that it includes, in order. A missing file has none.
pub fn read(path: &Path) -> Result<Vec<Assignment>> {
    let mut assignments = Vec::new();
    read_into(&mut assignments, path, false, 0)?;
    Ok(assignments)
}

fn read_into(all: &mut Vec<Assignment>, path: &Path, required: bool, depth: usize) -> Result<()> {
    let bytes = match fs::read(path) {
        Ok(bytes) => bytes,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && !required => return Ok(()),
        Err(cause) => return Err(Error::io(format!("read \"{}\"", path.display()), &cause)),
    };
    // Comments may be in any encoding; `parse_line` refuses a value that was not UTF-8.
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        let location = Location { file: path.to_owned(), line: number };
        let Some((name, value)) = parse_line(line).map_err(|error| location.blame(error))? else {
            continue;
        };
        let name = name.to_ascii_lowercase();
        let target = path.with_file_name(&value);
        let included = match name.as_str() {
            "include" | "include_if_exists" => vec![target],
            "include_dir" => conf_files(&target).map_err(|cause| {
                location.blame(Error::io(format!("list \"{}\"", target.display()), &cause))
            })?,
            _ => {
                all.push(Assignment { name, value, location });
                continue;
            }
        };
        if depth == MAX_INCLUDE_DEPTH {
            let error = Error::new(SqlState::CONFIG_FILE_ERROR, "files are nested too deeply");
            return Err(location.blame(error.with_hint("Check that no file includes itself.")));
        }
        for file in included {
            read_into(all, &file, name != "include_if_exists", depth + 1).map_err(|error| {
                // A bad line has named its own place already.
                let placed =
                    matches!(error.code, SqlState::SYNTAX_ERROR | SqlState::CONFIG_FILE_ERROR);
                if placed { error } else { location.blame(error) }
            })?;
        }
    }
    Ok(())
}

fn conf_files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.as_encoded_bytes();
        if name.ends_with(b".conf") && !name.starts_with(b".") && entry.path().is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Reads `name [=] value [# comment]`; `None` for a line without an assignment.
fn parse_line(line: &str) -> Result<Option<(&str, String)>> {
    let syntax = |problem: &str, remedy: &str| {
        Error::new(SqlState::SYNTAX_ERROR, format!("syntax error: {problem}")).with_hint(remedy)
    };
    let encoding = || syntax("the text is not UTF-8", "Save the file as UTF-8.");
    let is_end = |rest: &str| matches!(rest.trim_start().chars().next(), None | Some('#'));

    if is_end(line) {
        return Ok(None);
    }
    if line.contains('\0') {
        return Err(encoding());
    }
    let line = line.trim_start();
    let rest = line.trim_start_matches(|c: char| c.is_alphanumeric() || matches!(c, '_' | '.'));
    let name = &line[..line.len() - rest.len()];
    let rest = rest.trim_start();
    let rest = rest.strip_prefix('=').unwrap_or(rest).trim_start();
    if name.is_empty() || is_end(rest) {
        return Err(syntax(
            "expected a name and a value",
            "Write name = value, or # for a comment.",
        ));
    }
    let (value, rest) = match rest.strip_prefix('\'') {
        Some(quoted) => unquote(quoted)
            .ok_or_else(|| syntax("the quoted value does not end", "Close it with '."))?,
        None => {
            let after =
                rest.trim_start_matches(|c: char| c.is_alphanumeric() || "_.:/+-".contains(c));
            (rest.as_bytes()[..rest.len() - after.len()].to_vec(), after)
        }
    };
    if !is_end(rest) {
        let near = rest.split_whitespace().next().unwrap_or_default();
        return Err(syntax(
            &format!("unexpected \"{near}\" in the value of \"{name}\""),
            "Put a value with spaces or punctuation in single quotes, such as '1.5 GB'.",
        ));
    }
    let value = String::from_utf8(value).ok().filter(|value| can_hold(value));
    Ok(Some((name, value.ok_or_else(encoding)?)))
}

/// Undoes the escapes up to the closing quote, and also returns what follows that.
fn unquote(text: &str) -> Option<(Vec<u8>, &str)> {
    let mut value = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return None,
            [b'\'', b'\'', ..] => (b'\'', 2),
            [b'\'', ..] => return Some((value, &text[text.len() - rest.len() + 1..])),
            [b'\\', b'0'..=b'7', ..] => {
                let digits =
                    rest[1..].iter().take(3).take_while(|byte| matches!(byte, b'0'..=b'7'));
                digits
                    .fold((0, 1), |(byte, length), digit| (byte << 3 | (digit - b'0'), length + 1))
            }
            [b'\\', b'b', ..] => (0x08, 2),
            [b'\\', b'f', ..] => (0x0c, 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        value.push(byte);
        rest = &rest[length..];
    }
}

/// The one line that reads back as this assignment, whatever `value` holds.
pub fn format_line(name: &str, value: &str) -> String {
    let mut line = format!("{name} = '");
    for character in value.chars() {
        match character {
            '\'' | '\\' => line.extend([character; 2]),
            _ if character.is_control() => {
                for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                    write!(line, "\\{byte:03o}").expect("writing to a string cannot fail");
                }
            }
            _ => line.push(character),
        }
    }
    line + "'\n"
}

/// Whether a file can hold `value`: the reader takes these two characters for a wrong encoding.
pub fn can_hold(value: &str) -> bool {
    !value.contains(['\0', '\u{fffd}'])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lines_read_as_in_postgresql() {
        let cases = [
            ("a=1", "1"),
            ("\ta  1.5GB# why", "1.5GB"),
            ("a = /var/run/x-1", "/var/run/x-1"),
            ("a = ''", ""),
            (r"a 'it''s \'#\\ \101\t\é' # 'why", "it's '#\\ A\té"),
        ];
        for (line, value) in cases {
            assert_eq!(parse_line(line), Ok(Some(("a", value.to_owned()))), "{line}");
        }
        for line in ["a", "a =", "= 1", "a = 1 GB", "a = 'x", "a = 'x\\'", "a = \"x\"", r"a '\0'"] {
            assert_eq!(parse_line(line).unwrap_err().code, SqlState::SYNTAX_ERROR, "{line}");
        }
    }

    proptest! {
        #[test]
        fn any_value_is_written_as_one_line_and_read_back(value in "(?s)([\r\n'\\\\#0-9]|.)*") {
            prop_assume!(can_hold(&value));
            let line = format_line("a", &value);
            let line = line.strip_suffix('\n').unwrap();
            prop_assert!(!line.contains(['\n', '\r']));
            prop_assert_eq!(parse_line(line), Ok(Some(("a", value))));
        }

        #[test]
        fn no_line_panics(line in "a ?=? ?'?(['\\\\0-9]|.)*") {
            parse_line(&line).ok();
        }
    }
}
