//! An entry of the log as one line, of text or of JSON.
//!
//! Control characters are escaped: messages quote clients, who must not be able to begin a line of
//! their own.

use std::fmt::Write as _;

use jiff::Timestamp;

/// A write to a pipe is atomic up to 4096 bytes. The rest is room to close a line that was cut.
const MAX_LINE_BYTES: usize = 4000;

pub type LogFields = Vec<(&'static str, String)>;

pub struct LogEntry {
    pub time: Timestamp,
    pub pid: u32,
    pub severity: &'static str,
    /// By name, the outermost first.
    pub spans: Vec<(&'static str, LogFields)>,
    /// The message is one of them.
    pub fields: LogFields,
}

impl LogEntry {
    pub fn text(&self) -> String {
        let mut text = String::new();
        for (span, fields) in &self.spans {
            let fields: Vec<_> =
                fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
            let _ = match fields.join(" ").as_str() {
                "" => write!(text, "{span}: "),
                fields => write!(text, "{span}{{{fields}}}: "),
            };
        }
        for (name, value) in &self.fields {
            let _ = match *name {
                "message" => write!(text, "{value}"),
                "detail" | "context" | "hint" => write!(text, "  {}: {value}", name.to_uppercase()),
                "sqlstate" => Ok(()),
                _ => write!(text, " {name}={value}"),
            };
        }
        let time = self.time.strftime("%Y-%m-%d %H:%M:%S%.3f");
        let mut line = format!("{time} UTC [{}] {}:  ", self.pid, self.severity);
        append(&mut line, &text, |line, character| match character {
            _ if is_unsafe(character) => line.extend(character.escape_default()),
            _ => line.push(character),
        });
        line + "\n"
    }

    pub fn json(&self) -> String {
        let Self { time, pid, severity, .. } = self;
        let mut line = format!(r#"{{"timestamp":"{time:.3}","pid":{pid},"severity":"{severity}""#);
        let of_spans = self.spans.iter().flat_map(|(span, fields)| {
            fields.iter().map(move |(name, value)| (format!("{span}.{name}"), value))
        });
        let own = self.fields.iter().map(|(name, value)| (name.to_string(), value));
        for (key, value) in of_spans.chain(own) {
            let _ = write!(line, r#","{key}":""#);
            let whole = append(&mut line, value, escape_for_json);
            line.push('"');
            if !whole {
                line.push_str(r#","truncated":true"#);
                break;
            }
        }
        line + "}\n"
    }
}

fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}')
}

fn escape_for_json(line: &mut String, character: char) {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' => line.extend(character.escape_default()),
        _ if is_unsafe(character) => line.push_str(&format!("\\u{:04x}", u32::from(character))),
        _ => line.push(character),
    }
}

/// Adds as much of `text` as fits, and returns whether that was all.
fn append(line: &mut String, text: &str, escape: impl Fn(&mut String, char)) -> bool {
    let mut characters = text.chars();
    while line.len() < MAX_LINE_BYTES {
        let Some(character) = characters.next() else { return true };
        escape(line, character);
    }
    line.push_str("...");
    false
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn entry(message: &str) -> LogEntry {
        LogEntry {
            time: Timestamp::UNIX_EPOCH,
            pid: 7,
            severity: "LOG",
            spans: vec![("resize", vec![("to", "1GB".into())])],
            fields: vec![("message", message.into()), ("hint", "Wait.".into())],
        }
    }

    #[test]
    fn both_formats_escape_control_characters() {
        let entry = entry("a\n\"b\x1b[2Jé");
        assert_eq!(
            entry.text().trim_end(),
            r#"1970-01-01 00:00:00.000 UTC [7] LOG:  resize{to=1GB}: a\n"b\u{1b}[2Jé  HINT: Wait."#
        );
        let expected = concat!(
            r#"{"timestamp":"1970-01-01T00:00:00.000Z","pid":7,"severity":"LOG","#,
            r#""resize.to":"1GB","message":"a\n\"b\u001b[2Jé","hint":"Wait."}"#
        );
        assert_eq!(entry.json().trim_end(), expected);
    }

    proptest! {
        #[test]
        fn any_text_makes_one_line_that_a_pipe_takes_whole(
            length in 3800..4000_usize,
            tail in "[\\x00-\\x7f\u{85}\u{2028}😀]{0,80}",
        ) {
            let message = "x".repeat(length) + &tail;
            let entry = entry(&message);
            for line in [entry.text(), entry.json()] {
                prop_assert!(line.len() <= 4096);
                prop_assert_eq!(line.find(is_unsafe), Some(line.len() - 1));
            }
            let object: serde_json::Value = serde_json::from_str(&entry.json()).unwrap();
            let whole = object["message"] == message && object["hint"] == "Wait.";
            prop_assert_eq!(object["truncated"] == true, !whole);
        }
    }
}
