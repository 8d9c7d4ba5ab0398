//! Splits a script into SQL statements and backslash commands.

use std::time::Duration;

use bstr::ByteSlice;

use super::expression::ScriptExpression;
use super::{is_variable_name, name_length};

#[derive(Debug, PartialEq)]
pub enum ScriptStep {
    Sql(Vec<u8>),
    /// Columns become variables: those of the last statement's one row or, for `\aset`, those of each
    /// statement's last row.
    Capture {
        sql: Vec<u8>,
        prefix: String,
        is_aset: bool,
    },
    Set(String, ScriptExpression),
    /// So many times the unit.
    Sleep(ScriptExpression, Duration),
    /// Goes on at the given step unless the condition holds.
    JumpUnless(ScriptExpression, usize),
    Jump(usize),
    /// Sends the statements so far, and says whether to hold back those that follow.
    Pipeline(bool),
}

/// The number of a line, and what is wrong there.
type Mistake = (usize, String);

pub fn read(text: &[u8]) -> Result<Vec<(usize, ScriptStep)>, Mistake> {
    if text.contains(&0) {
        return Err((1, "the script has zero bytes, as UTF-16 does: save it as UTF-8".to_owned()));
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let text = text.replace("\r\n", "\n").replace("\r", "\n");
    let (mut reader, mut rest) = (ScriptReader { line: 1, ..ScriptReader::default() }, &*text);
    while !rest.is_empty() {
        let length = reader.take(rest).map_err(|mistake| (reader.line, mistake))?;
        reader.line += rest[..length].find_iter("\n").count();
        rest = &rest[length..];
    }
    reader.end_statement();
    match (reader.conditionals.last(), reader.pipeline_line) {
        (Some(open), _) => Err((open.line, "\\if has no \\endif".to_owned())),
        (_, Some(line)) => Err((line, "\\startpipeline has no \\endpipeline".to_owned())),
        _ if reader.steps.is_empty() => Err((1, "the script is empty".to_owned())),
        _ => Ok(reader.steps),
    }
}

#[derive(Default)]
struct ScriptReader {
    line: usize,
    steps: Vec<(usize, ScriptStep)>,
    /// The statement that has begun, and its first line.
    statement: Option<(usize, Vec<u8>)>,
    open_parentheses: usize,
    conditionals: Vec<OpenConditional>,
    pipeline_line: Option<usize>,
}

/// An `\if`, and those of its steps that do not yet know where to jump.
struct OpenConditional {
    line: usize,
    /// `None` after `\else`.
    last_test: Option<usize>,
    exits: Vec<usize>,
}

impl ScriptReader {
    /// Takes one piece from the start of `rest`, and returns its length.
    fn take(&mut self, rest: &[u8]) -> Result<usize, String> {
        if let [b'\\', escaped @ (b';' | b':'), ..] = rest {
            self.append(&[*escaped]);
            return Ok(2);
        }
        if rest.starts_with(b"\\") {
            let mut ends = rest.find_iter("\n");
            let end = ends.find(|&end| !rest[..end].ends_with(b"\\")).unwrap_or(rest.len());
            return self.command(&rest[1..end].replace("\\\n", " ").to_str_lossy()).map(|()| end);
        }
        let piece = &rest[..piece_length(rest).ok_or("a quotation or a comment does not end")?];
        let is_blank = piece.trim_ascii().is_empty() || piece.starts_with(b"/*");
        match piece {
            b";" if self.open_parentheses == 0 => self.end_statement(),
            // The server would refuse a comment in another encoding.
            [b'-', b'-', ..] => {}
            _ if is_blank && self.statement.is_none() => {}
            _ => self.append(piece),
        }
        Ok(piece.len())
    }

    fn append(&mut self, piece: &[u8]) {
        let opened = self.open_parentheses + usize::from(piece == b"(");
        self.open_parentheses = opened.saturating_sub(usize::from(piece == b")"));
        self.statement.get_or_insert((self.line, Vec::new())).1.extend(piece);
    }

    fn end_statement(&mut self) {
        self.open_parentheses = 0;
        self.steps.extend(self.statement.take().map(|(line, sql)| (line, ScriptStep::Sql(sql))));
    }

    fn command(&mut self, text: &str) -> Result<(), String> {
        let (name, arguments) = first_word(text);
        let name = name.to_ascii_lowercase();
        self.end_statement();
        let step = match (name.as_str(), arguments) {
            ("set", _) => match first_word(arguments) {
                (variable, expression) if is_variable_name(variable) => {
                    ScriptStep::Set(variable.to_owned(), ScriptExpression::parse(expression)?)
                }
                _ => return Err("write a name and an expression, as in \\set n 5".to_owned()),
            },
            ("sleep", _) => sleep(arguments)?,
            ("gset" | "aset", _) => return self.capture(&name, arguments),
            ("if" | "elif", _) | ("else" | "endif", "") => return self.branch(&name, arguments),
            ("startpipeline" | "syncpipeline" | "endpipeline", "") => {
                if self.pipeline_line.is_some() == (name == "startpipeline") {
                    return Err(format!("\\{name} is out of place"));
                }
                self.pipeline_line = (name != "endpipeline").then_some(self.line);
                ScriptStep::Pipeline(self.pipeline_line.is_some())
            }
            ("shell" | "setshell", _) => {
                return Err(format!("\\{name} is not supported: run pgbench beside bench --watch"));
            }
            _ => return Err(format!("\\{} is not a command of pgbench's", text.trim_end())),
        };
        self.steps.push((self.line, step));
        Ok(())
    }

    fn capture(&mut self, command: &str, prefix: &str) -> Result<(), String> {
        if !is_variable_name(&format!("{prefix}x")) {
            return Err(format!("\"{prefix}\" cannot begin a variable's name"));
        }
        let Some((line, ScriptStep::Sql(sql))) =
            self.steps.pop_if(|_| self.pipeline_line.is_none())
        else {
            return Err(format!("\\{command} must follow a query, outside a pipeline"));
        };
        let (prefix, is_aset) = (prefix.to_owned(), command == "aset");
        self.steps.push((line, ScriptStep::Capture { sql, prefix, is_aset }));
        Ok(())
    }

    fn branch(&mut self, command: &str, condition: &str) -> Result<(), String> {
        let mut open = match command {
            "if" => OpenConditional { line: self.line, last_test: None, exits: Vec::new() },
            _ => self
                .conditionals
                .pop_if(|open| open.last_test.is_some() || command == "endif")
                .ok_or_else(|| format!("\\{command} is out of place"))?,
        };
        if command != "if" {
            open.exits.push(self.steps.len());
            self.steps.push((self.line, ScriptStep::Jump(0)));
            self.jump_here(open.last_test.take());
        }
        if matches!(command, "if" | "elif") {
            open.last_test = Some(self.steps.len());
            let test = ScriptStep::JumpUnless(ScriptExpression::parse(condition)?, 0);
            self.steps.push((self.line, test));
        }
        match command {
            "endif" => self.jump_here(open.exits),
            _ => self.conditionals.push(open),
        }
        Ok(())
    }

    fn jump_here(&mut self, jumps: impl IntoIterator<Item = usize>) {
        let here = self.steps.len();
        for jump in jumps {
            if let (_, ScriptStep::Jump(to) | ScriptStep::JumpUnless(_, to)) = &mut self.steps[jump]
            {
                *to = here;
            }
        }
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

fn sleep(arguments: &str) -> Result<ScriptStep, String> {
    let digits = arguments.find(|c: char| !c.is_ascii_digit()).unwrap_or(arguments.len());
    let variable = arguments.strip_prefix(':').map(|name| 1 + name_length(name));
    let (count, unit) = arguments.split_at(variable.unwrap_or(digits));
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "us" => Duration::from_micros(1),
        "ms" => Duration::from_millis(1),
        "s" | "" => Duration::from_secs(1),
        _ => return Err("write a whole number and us, ms or s, as in \\sleep 10 ms".to_owned()),
    };
    Ok(ScriptStep::Sleep(ScriptExpression::parse(count)?, unit))
}

/// The length of the comment, quotation, word or character with which `sql` begins. `None` if it does not end.
fn piece_length(sql: &[u8]) -> Option<usize> {
    let through = |start: usize, end: &[u8]| Some(start + sql[start..].find(end)? + end.len());
    match sql {
        [b'-', b'-', ..] => Some(sql.find("\n").unwrap_or(sql.len())),
        [b'/', b'*', ..] => {
            let (mut end, mut depth) = (2, 1);
            while depth > 0 {
                (end, depth) = match sql.get(end..end + 2)? {
                    b"/*" => (end + 2, depth + 1),
                    b"*/" => (end + 2, depth - 1),
                    _ => (end + 1, depth),
                };
            }
            Some(end)
        }
        [b'\'' | b'"', ..] => through(1, &sql[..1]),
        [b'e' | b'E', b'\'', ..] => {
            let mut end = 2;
            loop {
                match sql.get(end..)? {
                    [b'\\', ..] | [b'\'', b'\'', ..] => end += 2,
                    [b'\'', ..] => return Some(end + 1),
                    _ => end += 1,
                }
            }
        }
        [b'$', ..] if sql[1 + name_length(&sql[1..])..].starts_with(b"$") => {
            let tag = &sql[..name_length(&sql[1..]) + 2];
            through(tag.len(), tag)
        }
        _ => Some(name_length(sql).max(1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_ends_only_at_a_semicolon_of_its_own() {
        let statements = [
            "SELECT 'a;''\\', \"b;\", E'\\';''\\';', $$;$$, $é$ $$;\\ $é$, $1",
            "SELECT 1 -- ;\\set\n/* ; /* \\ */ ; */ + 2",
            "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)",
        ];
        let text = format!("\u{feff}-- it's\n{};;\nSELECT 1 \\; SELECT 2", statements.join(";\n"));
        let expected = statements.into_iter().chain(["SELECT 1 ; SELECT 2"]);
        let expected = expected.map(|sql| ScriptStep::Sql(sql.replace("-- ;\\set", "").into()));
        let steps = read(text.replace('\n', "\r\n").as_bytes()).unwrap();
        assert_eq!(steps, Vec::from_iter([2, 3, 5, 6].into_iter().zip(expected)));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, line, cause) in [
            ("-- nothing", 1, "empty"),
            ("S\0E\0", 1, "UTF-16"),
            ("SELECT 1;\nSELECT 'a;\n", 2, "does not end"),
            ("SELECT E'\\", 1, "does not end"),
            ("\\set a \\\n 1\n\\set 1a 2", 3, "a name and"),
            ("\\sleep 1.5", 1, "whole number"),
            ("\\if true\n\\else\n\\elif false\n\\endif", 3, "out of place"),
            ("SELECT 1;\n\\if true\n\\if true\n\\endif", 2, "no \\endif"),
            ("\\set a 1\n\\gset", 2, "follow a query"),
            ("\\startpipeline\nSELECT 1 \\gset", 2, "outside a pipeline"),
            ("\\startpipeline\nSELECT 1;", 1, "no \\endpipeline"),
            ("\\shell date", 1, "--watch"),
            ("\\é", 1, "not a command"),
        ] {
            let mistake = read(text.as_bytes()).unwrap_err();
            assert!(mistake.0 == line && mistake.1.contains(cause), "{text}: {mistake:?}");
        }
    }
}
