//! The names of types.

use super::ast::TypeName;
use super::parser::Parser;
use crate::error::Result;

const INTERVAL_FIELDS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];

impl Parser<'_> {
    pub fn type_name(&mut self) -> Result<TypeName> {
        let at = self.offset();
        let mut name = match self.standard_type_name() {
            Some(name) => name.to_owned(),
            None => {
                if !self.eat_all(&["pg_catalog", "."]) && self.peek_at(1) == "." {
                    return Err(at.unsupported(format_args!("user-defined type {}", self.name()?)));
                }
                self.identifier()?
            }
        };
        let spelled_char = name == "bpchar" && !self.text_since(at).contains(['p', 'P']);
        let modifiers = match self.peek() {
            "(" => self.parenthesised(|p| p.list(Self::small_integer))?,
            _ if spelled_char => vec![1],
            _ => Vec::new(),
        };
        if matches!(&*name, "timestamp" | "time")
            && !self.eat_all(&["without", "time", "zone"])
            && self.eat_all(&["with", "time", "zone"])
        {
            name.push_str("tz");
        }
        if name == "interval" {
            self.refuse_words("interval with the field", &INTERVAL_FIELDS)?;
        }
        let is_array = self.eat("array") || self.eat_all(&["[", "]"]);
        self.refuse("[", "an array type with bounds or dimensions")?;
        Ok(TypeName { name, modifiers, is_array, at })
    }

    /// Makes `interval '5' day` read as `interval '5 day'`.
    pub fn interval_literal_unit(&mut self, text: &mut String) -> Result<()> {
        if text.trim().parse::<i64>().is_ok()
            && self.peek_at(1) != "to"
            && INTERVAL_FIELDS.contains(&self.peek())
        {
            text.push_str(self.advance());
        }
        self.refuse_words("interval with the field", &INTERVAL_FIELDS)
    }

    /// Takes a name that the SQL standard gives to a type, and returns PostgreSQL's own.
    fn standard_type_name(&mut self) -> Option<&'static str> {
        const NAMES: &[(&[&str], &str)] = &[
            (&["int"], "int4"),
            (&["integer"], "int4"),
            (&["smallint"], "int2"),
            (&["bigint"], "int8"),
            (&["boolean"], "bool"),
            (&["real"], "float4"),
            (&["double", "precision"], "float8"),
            (&["decimal"], "numeric"),
            (&["dec"], "numeric"),
            (&["character", "varying"], "varchar"),
            (&["char", "varying"], "varchar"),
            (&["character"], "bpchar"),
            (&["char"], "bpchar"),
        ];
        NAMES.iter().find(|(words, _)| self.eat_all(words)).map(|&(_, name)| name)
    }
}
