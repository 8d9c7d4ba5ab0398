//! Parses the expressions of `\set`, `\if` and `\elif`.

use std::iter::Peekable;
use std::vec;

use super::functions::argument_counts;
use super::name_length;
use super::value::ScriptValue;

/// Bounds the depth to which parsing and evaluating recurse.
const MOST_TOKENS: usize = 500;

/// From the loosest binding to the tightest. Each level has infix operators, and then prefix ones.
const LEVELS: [(&[&str], &[&str]); 9] = [
    (&["or"], &[]),
    (&["and"], &[]),
    (&[], &["not"]),
    (&["is", "isnull", "notnull"], &[]),
    (&["=", "<>", "!=", "<", "<=", ">", ">="], &[]),
    (&["|", "#", "&", "<<", ">>"], &["~"]),
    (&["+", "-"], &[]),
    (&["*", "/", "%"], &[]),
    (&[], &["+", "-"]),
];

#[derive(Debug, PartialEq)]
pub enum ScriptExpression {
    Constant(ScriptValue),
    Variable(String),
    /// A function or an operator, in lower case. `case` has conditions and results in turn, and last the
    /// result for none.
    Call(String, Vec<ScriptExpression>),
}

impl ScriptExpression {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut tokens = ExpressionTokens::of(text)?;
        let expression = tokens.expression(0)?;
        tokens.0.next().map_or(Ok(expression), |token| Err(format!("unexpected \"{token}\"")))
    }

    fn call<const N: usize>(name: &str, arguments: [Self; N]) -> Self {
        Self::Call(name.to_owned(), arguments.into())
    }
}

/// Variables keep their colon and their case. All else is in lower case.
struct ExpressionTokens(Peekable<vec::IntoIter<String>>);

impl ExpressionTokens {
    fn of(text: &str) -> Result<Self, String> {
        let (mut rest, mut tokens) = (text.trim_start(), Vec::new());
        while let Some(first) = rest.chars().next() {
            let length = match first {
                ':' => 1 + name_length(&rest[1..]),
                '0'..='9' | '.' => number_length(rest),
                _ if ["<>", "!=", "<=", ">=", "<<", ">>"].iter().any(|s| rest.starts_with(s)) => 2,
                _ => name_length(rest).max(1),
            };
            let token = &rest[..length];
            tokens.push(if first == ':' { token.to_owned() } else { token.to_ascii_lowercase() });
            rest = rest[length..].trim_start();
        }
        if tokens.len() > MOST_TOKENS {
            return Err(format!("an expression may have up to {MOST_TOKENS} words and symbols"));
        }
        Ok(Self(tokens.into_iter().peekable()))
    }

    fn skip(&mut self, token: &str) -> bool {
        self.0.next_if(|next| next == token).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.skip(token) { Ok(()) } else { Err(format!("\"{token}\" is missing")) }
    }

    /// Reads as far as the operators of `LEVELS[loosest..]` reach.
    fn expression(&mut self, loosest: usize) -> Result<ScriptExpression, String> {
        let mut left = self.operand()?;
        while let Some(next) = self.0.peek()
            && let Some(level) = LEVELS.iter().position(|level| level.0.contains(&next.as_str()))
            && let Some(operator) = self.0.next_if(|_| level >= loosest)
        {
            left = match operator.as_str() {
                "is" | "isnull" | "notnull" => self.test(&operator, left)?,
                _ => ScriptExpression::call(&operator, [left, self.expression(level + 1)?]),
            };
        }
        Ok(left)
    }

    fn test(&mut self, word: &str, tested: ScriptExpression) -> Result<ScriptExpression, String> {
        let is_negated = word == "notnull" || word == "is" && self.skip("not");
        let constant = match word {
            "is" => self.constant().ok_or("IS takes NULL, TRUE or FALSE")?,
            _ => ScriptValue::Null,
        };
        let test = ScriptExpression::call("is", [tested, ScriptExpression::Constant(constant)]);
        Ok(if is_negated { ScriptExpression::call("not", [test]) } else { test })
    }

    fn constant(&mut self) -> Option<ScriptValue> {
        let word = self.0.next_if(|word| matches!(word.as_str(), "null" | "true" | "false"))?;
        ScriptValue::parse(&word).ok()
    }

    fn operand(&mut self) -> Result<ScriptExpression, String> {
        if let Some(constant) = self.constant() {
            return Ok(ScriptExpression::Constant(constant));
        }
        let token = self.0.next().ok_or("the expression is incomplete")?;
        if token == "-" && self.skip("9223372036854775808") {
            return Ok(ScriptExpression::Constant(ScriptValue::Integer(i64::MIN)));
        }
        if let Some(level) = LEVELS.iter().position(|level| level.1.contains(&token.as_str())) {
            return Ok(ScriptExpression::call(&token, [self.expression(level + 1)?]));
        }
        match token.as_bytes() {
            b"(" => self.expression(0).and_then(|inner| self.expect(")").map(|()| inner)),
            b"case" => self.case(),
            [b':', _, ..] => Ok(ScriptExpression::Variable(token[1..].to_owned())),
            [b'0'..=b'9' | b'.', ..] => ScriptValue::parse(&token).map(ScriptExpression::Constant),
            _ if self.skip("(") => self.function(token),
            _ => Err(format!("unexpected \"{token}\"")),
        }
    }

    fn case(&mut self) -> Result<ScriptExpression, String> {
        let mut parts = Vec::new();
        self.expect("when")?;
        while parts.is_empty() || self.skip("when") {
            parts.push(self.expression(0)?);
            self.expect("then")?;
            parts.push(self.expression(0)?);
        }
        let null = ScriptExpression::Constant(ScriptValue::Null);
        parts.push(if self.skip("else") { self.expression(0)? } else { null });
        self.expect("end")?;
        Ok(ScriptExpression::Call("case".to_owned(), parts))
    }

    fn function(&mut self, name: String) -> Result<ScriptExpression, String> {
        let counts =
            argument_counts(&name).ok_or_else(|| format!("there is no function {name}"))?;
        let mut arguments = Vec::new();
        while !self.skip(")") {
            if !arguments.is_empty() && !self.skip(",") {
                return Err("\")\" is missing".to_owned());
            }
            arguments.push(self.expression(0)?);
        }
        if !counts.contains(&arguments.len()) {
            return Err(format!("{name} has the wrong number of arguments"));
        }
        if arguments.len() < *counts.end() && (name.starts_with("hash") || name == "permute") {
            arguments.push(ScriptExpression::Variable("default_seed".to_owned()));
        }
        Ok(ScriptExpression::Call(name, arguments))
    }
}

fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let continues = |&index: &usize| match bytes[index] {
        b'0'..=b'9' | b'.' | b'e' | b'E' => true,
        b'+' | b'-' => bytes[index - 1].eq_ignore_ascii_case(&b'e'),
        _ => false,
    };
    (0..bytes.len()).take_while(continues).count()
}
