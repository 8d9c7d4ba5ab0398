//! The options of a COPY statement, and the rules for combining them.

use super::encoding::Encoding;
use crate::error::{Error, Result, SqlState};

/// What follows an option's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    None,
    /// A word, string or number.
    Word(String),
    Star,
    List(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    From,
    To,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Header {
    Absent,
    Present,
    /// Present, and must name the columns.
    Match,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Csv {
    pub quote: u8,
    /// Precedes a quote, or itself, inside quotes.
    pub escape: u8,
}

/// The FORCE options of one column.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Force {
    pub quote: bool,
    pub not_null: bool,
    pub null: bool,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub freeze: bool,
    /// `None` for the text format.
    pub(super) csv: Option<Csv>,
    pub(super) delimiter: u8,
    pub(super) null: String,
    pub(super) header: Header,
    pub(super) encoding: Encoding,
    pub(super) force: Vec<Force>,
}

const SUPPORTED: &str = "format freeze delimiter null header quote escape force_quote force_not_null force_null \
    encoding on_error";
const CSV_ONLY: [&str; 5] = ["quote", "escape", "force_quote", "force_not_null", "force_null"];

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

fn syntax(message: impl Into<String>) -> Error {
    Error::new(SqlState::SYNTAX_ERROR, message)
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}

impl Options {
    /// Checks options, named in lower case, for a COPY of the given columns.
    pub fn parse(
        options: &[(String, Argument)],
        direction: Direction,
        columns: &[String],
    ) -> Result<Self> {
        let given = Given(options);
        given.check_names()?;
        let csv = match given.word("format")? {
            None | Some("text") => None,
            Some("csv") => {
                let quote = given.byte("quote")?.unwrap_or(b'"');
                Some(Csv { quote, escape: given.byte("escape")?.unwrap_or(quote) })
            }
            Some("binary") => return Err(Error::unsupported("COPY in binary format")),
            Some(other) => return Err(invalid(format!("COPY format \"{other}\" not recognized"))),
        };
        if given.word("on_error")?.is_some_and(|action| !action.eq_ignore_ascii_case("stop")) {
            return Err(Error::unsupported("COPY ON_ERROR other than stop"));
        }
        let (delimiter, null) = if csv.is_some() { (b',', "") } else { (b'\t', "\\N") };
        let parsed = Self {
            freeze: given.boolean("freeze")?,
            csv,
            delimiter: given.byte("delimiter")?.unwrap_or(delimiter),
            null: given.word("null")?.unwrap_or(null).into(),
            header: given.header(direction)?,
            encoding: given.word("encoding")?.map_or(Ok(Encoding::Utf8), Encoding::from_name)?,
            force: given.force(columns)?,
        };
        given.check_applicable(csv.is_some(), direction, parsed.freeze)?;
        parsed.check_unambiguous()?;
        Ok(parsed)
    }

    fn check_unambiguous(&self) -> Result<()> {
        let delimiter = char::from(self.delimiter);
        let quote = self.csv.map(|csv| char::from(csv.quote));
        let problem = match delimiter {
            '\r' | '\n' => "COPY delimiter cannot be newline or carriage return",
            _ if self.null.contains(['\r', '\n']) => {
                "COPY null representation cannot use newline or carriage return"
            }
            '\\' | '.' | 'a'..='z' | '0'..='9' if quote.is_none() => {
                &format!("COPY delimiter cannot be \"{delimiter}\"")
            }
            _ if quote == Some(delimiter) => "COPY delimiter and quote must be different",
            _ if self.null.contains(delimiter) => {
                "COPY delimiter character must not appear in the NULL specification"
            }
            _ if quote.is_some_and(|quote| self.null.contains(quote)) => {
                "CSV quote character must not appear in the NULL specification"
            }
            _ => return Ok(()),
        };
        Err(invalid(problem))
    }
}

/// The options as written.
struct Given<'a>(&'a [(String, Argument)]);

impl Given<'_> {
    fn get(&self, name: &str) -> Option<&Argument> {
        self.0.iter().find(|option| option.0 == name).map(|option| &option.1)
    }

    fn check_names(&self) -> Result<()> {
        for (i, (name, _)) in self.0.iter().enumerate() {
            if ["default", "reject_limit", "log_verbosity"].contains(&name.as_str()) {
                return Err(Error::unsupported(format!("COPY {}", name.to_ascii_uppercase())));
            }
            if !SUPPORTED.split(' ').any(|supported| supported == name) {
                return Err(syntax(format!("option \"{name}\" not recognized")));
            }
            if self.0[..i].iter().any(|earlier| earlier.0 == *name) {
                return Err(syntax("conflicting or redundant options"));
            }
        }
        Ok(())
    }

    fn check_applicable(&self, csv: bool, direction: Direction, freeze: bool) -> Result<()> {
        for (name, _) in self.0 {
            let shown = name.to_ascii_uppercase();
            if !csv && CSV_ONLY.contains(&name.as_str()) {
                return Err(refused(format!("COPY {shown} requires CSV mode")));
            }
            let with = |way| format!("COPY {shown} cannot be used with COPY {way}");
            match (name.as_str(), direction) {
                ("force_quote", Direction::From) => return Err(refused(with("FROM"))),
                ("freeze", Direction::To) if !freeze => {}
                ("force_not_null" | "force_null" | "freeze" | "on_error", Direction::To) => {
                    return Err(invalid(with("TO")));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn word(&self, name: &str) -> Result<Option<&str>> {
        match self.get(name) {
            None => Ok(None),
            Some(Argument::Word(word)) => Ok(Some(word)),
            Some(Argument::Star) => Ok(Some("*")),
            Some(_) => Err(syntax(format!("{name} requires a parameter"))),
        }
    }

    fn byte(&self, name: &str) -> Result<Option<u8>> {
        match self.word(name)?.map(str::as_bytes) {
            None => Ok(None),
            Some(&[byte]) => Ok(Some(byte)),
            Some(_) => Err(refused(format!("COPY {name} must be a single one-byte character"))),
        }
    }

    fn boolean(&self, name: &str) -> Result<bool> {
        if self.get(name) == Some(&Argument::None) {
            return Ok(true);
        }
        match self.word(name)?.unwrap_or("off").to_ascii_lowercase().as_str() {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            _ => Err(syntax(format!("{name} requires a Boolean value"))),
        }
    }

    fn header(&self, direction: Direction) -> Result<Header> {
        match self.get("header") {
            Some(Argument::Word(word)) if word.eq_ignore_ascii_case("match") => match direction {
                Direction::From => Ok(Header::Match),
                Direction::To => Err(refused("cannot use \"match\" with HEADER in COPY TO")),
            },
            _ => Ok(if self.boolean("header")? { Header::Present } else { Header::Absent }),
        }
    }

    fn force(&self, columns: &[String]) -> Result<Vec<Force>> {
        let quote = self.column_list("force_quote", columns)?;
        let not_null = self.column_list("force_not_null", columns)?;
        let null = self.column_list("force_null", columns)?;
        let force = |column| Force {
            quote: quote.contains(column),
            not_null: not_null.contains(column),
            null: null.contains(column),
        };
        Ok(columns.iter().map(force).collect())
    }

    fn column_list<'a>(&'a self, name: &str, columns: &'a [String]) -> Result<&'a [String]> {
        match self.get(name) {
            None => Ok(&[]),
            Some(Argument::Star) => Ok(columns),
            Some(Argument::List(list)) => match list.iter().find(|c| !columns.contains(c)) {
                None => Ok(list),
                Some(column) => {
                    let name = name.to_ascii_uppercase();
                    let message = format!("{name} column \"{column}\" not referenced by COPY");
                    Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message))
                }
            },
            Some(_) => Err(invalid(format!(
                "argument to option \"{name}\" must be a list of column names"
            ))),
        }
    }
}
