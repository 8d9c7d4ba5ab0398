//! Expressions, by precedence climbing.

use super::Offset;
use super::ast::{Case, Collation, Expr, ExprKind, OperatorName, Quantifier, SubqueryKind};
use super::call::call;
use super::keywords::is_function_only;
use super::lexer::Kind;
use super::parser::Parser;
use crate::error::{Result, SqlState};

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

const KEYWORD_FUNCTIONS: &[&str] = &[
    "current_catalog",
    "current_date",
    "current_role",
    "current_schema",
    "current_timestamp",
    "current_user",
    "localtimestamp",
    "session_user",
    "user",
];

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Lowest,
    Or,
    And,
    Not,
    Is,
    Comparison,
    /// BETWEEN, IN and LIKE.
    Pattern,
    Other,
    Additive,
    Multiplicative,
    Power,
    Collate,
    Sign,
    Cast,
}

fn operator(symbol: &str) -> OperatorName {
    let common = ["=", "+", "-", "*", "/", "<", ">", "<=", ">=", "<>"];
    let symbol = if symbol == "!=" { "<>" } else { symbol };
    let known = common.into_iter().find(|&known| known == symbol);
    known.map_or_else(|| symbol.to_owned().into(), OperatorName::from)
}

fn negate_if(negated: bool, kind: ExprKind, at: Offset) -> ExprKind {
    if negated { ExprKind::Not(Box::new(Expr { kind, at })) } else { kind }
}

fn number(text: &str) -> ExprKind {
    text.parse().map(ExprKind::Integer).unwrap_or_else(|_| {
        let digits = text.replace('_', "");
        digits.parse().map_or(ExprKind::Decimal(digits), ExprKind::Integer)
    })
}

impl Parser<'_> {
    pub fn expression(&mut self) -> Result<Expr> {
        self.expression_above(Precedence::Lowest)
    }

    /// The expression of a column's DEFAULT, which must not swallow a NOT NULL after it.
    pub fn default_expression(&mut self) -> Result<Expr> {
        self.expression_above(Precedence::Is)
    }

    /// An expression that must not swallow an IN after it.
    pub fn expression_before_in(&mut self) -> Result<Expr> {
        self.expression_above(Precedence::Pattern)
    }

    fn expression_above(&mut self, floor: Precedence) -> Result<Expr> {
        self.nested(|p| {
            let mut left = p.prefixed()?;
            while let Some(precedence) = p.next_precedence().filter(|&next| next > floor) {
                p.deepen()?;
                left = p.infix(left, precedence)?;
                // `a < b < c` means nothing.
                if precedence == Precedence::Comparison && p.next_precedence() == Some(precedence) {
                    return Err(p.unexpected());
                }
            }
            Ok(left)
        })
    }

    fn next_precedence(&self) -> Option<Precedence> {
        let is_pattern = |word| matches!(word, "between" | "in" | "like" | "ilike" | "similar");
        Some(match self.peek() {
            "=" | "<" | ">" | "<=" | ">=" | "<>" | "!=" => Precedence::Comparison,
            "+" | "-" => Precedence::Additive,
            "*" | "/" | "%" => Precedence::Multiplicative,
            "^" => Precedence::Power,
            "or" => Precedence::Or,
            "and" => Precedence::And,
            "is" | "isnull" | "notnull" => Precedence::Is,
            "::" | "[" => Precedence::Cast,
            "collate" => Precedence::Collate,
            "at" if matches!(self.peek_at(1), "time" | "local") => Precedence::Collate,
            "operator" if self.peek_at(1) == "(" => Precedence::Other,
            "not" if is_pattern(self.peek_at(1)) => Precedence::Pattern,
            word if is_pattern(word) => Precedence::Pattern,
            _ if self.kind() == Kind::Operator => Precedence::Other,
            _ => return None,
        })
    }

    fn infix(&mut self, left: Expr, precedence: Precedence) -> Result<Expr> {
        let at = self.offset();
        let kind = match precedence {
            Precedence::Or => ExprKind::Or(self.chain(left, "or", precedence)?),
            Precedence::And => ExprKind::And(self.chain(left, "and", precedence)?),
            Precedence::Is => self.is_test(left)?,
            Precedence::Pattern => self.pattern_test(left)?,
            Precedence::Collate if self.eat_all(&["at", "time", "zone"]) => {
                call("timezone", vec![self.expression_above(precedence)?, left])
            }
            Precedence::Collate => ExprKind::Collate(Box::new(left), self.collation()?),
            Precedence::Cast if self.eat("[") => {
                let position = self.expression()?;
                self.refuse(":", "an array slice")?;
                self.expect("]")?;
                ExprKind::Subscript(Box::new([left, position]))
            }
            Precedence::Cast => {
                self.advance();
                ExprKind::Cast(Box::new(left), Box::new(self.type_name()?))
            }
            _ => match self.operator_name()? {
                symbol if matches!(self.peek(), "any" | "some" | "all") => {
                    self.quantified(left, symbol)?
                }
                symbol => {
                    ExprKind::Infix(symbol, Box::new([left, self.expression_above(precedence)?]))
                }
            },
        };
        Ok(Expr { kind, at })
    }

    /// `= ANY` of a subquery is IN, and `<> ALL` is NOT IN.
    fn quantified(&mut self, operand: Expr, symbol: OperatorName) -> Result<ExprKind> {
        let at = self.offset();
        let quantifier = if self.advance() == "all" { Quantifier::All } else { Quantifier::Any };
        if !self.at_subquery() {
            let array = self.parenthesised(Self::expression)?;
            return Ok(ExprKind::Quantified(symbol, quantifier, Box::new([operand, array])));
        }
        if !matches!((&*symbol, quantifier), ("=", Quantifier::Any) | ("<>", Quantifier::All)) {
            return Err(at.unsupported(format_args!("{symbol} with ANY or ALL of a subquery")));
        }
        let test = ExprKind::InSelect(Box::new(operand), self.subquery()?);
        Ok(negate_if(quantifier == Quantifier::All, test, at))
    }

    /// A run of ANDs or ORs is one flat node, however long.
    fn chain(&mut self, first: Expr, word: &str, precedence: Precedence) -> Result<Vec<Expr>> {
        let mut terms = vec![first];
        while self.eat(word) {
            terms.push(self.expression_above(precedence)?);
        }
        Ok(terms)
    }

    fn operator_name(&mut self) -> Result<OperatorName> {
        self.refuse("=>", "a named argument")?;
        if !self.eat("operator") {
            return Ok(operator(self.advance()));
        }
        self.parenthesised(|p| {
            p.eat_all(&["pg_catalog", "."]);
            if p.kind() == Kind::Operator { Ok(operator(p.advance())) } else { Err(p.unexpected()) }
        })
    }

    /// Text is always ordered by its bytes, so only the collations that do so can be honoured.
    pub fn collation(&mut self) -> Result<Collation> {
        self.refuse("at", "AT LOCAL")?;
        self.expect("collate")?;
        let name = self.label_name()?;
        let known = Collation::ALL.into_iter().find(|known| known.name() == name.name);
        known
            .filter(|_| name.may_be_in("pg_catalog"))
            .ok_or_else(|| name.at.unsupported(format_args!("collation \"{name}\"")))
    }

    fn is_test(&mut self, operand: Expr) -> Result<ExprKind> {
        let at = self.offset();
        let word = self.advance();
        let negated = word == "notnull" || word == "is" && self.eat("not");
        let test = if word != "is" || self.eat("null") {
            ExprKind::IsNull(Box::new(operand))
        } else if self.eat_all(&["distinct", "from"]) {
            ExprKind::IsDistinct(Box::new([operand, self.expression_above(Precedence::Is)?]))
        } else if matches!(self.peek(), "true" | "false" | "unknown") {
            ExprKind::Is(Box::new(operand), self.advance().parse().ok())
        } else {
            self.refuse_words("IS", &["document", "json", "normalized"])?;
            return Err(self.unexpected());
        };
        Ok(negate_if(negated, test, at))
    }

    fn pattern_test(&mut self, operand: Expr) -> Result<ExprKind> {
        let at = self.offset();
        let negated = self.eat("not");
        self.refuse("similar", "SIMILAR TO")?;
        let test = match self.advance() {
            "between" => {
                self.refuse("symmetric", "BETWEEN SYMMETRIC")?;
                let low = self.expression_above(Precedence::Pattern)?;
                self.expect("and")?;
                let high = self.expression_above(Precedence::Pattern)?;
                ExprKind::Between(Box::new([operand, low, high]))
            }
            "in" if self.at_subquery() => ExprKind::InSelect(Box::new(operand), self.subquery()?),
            "in" => {
                let list = self.parenthesised(|p| p.list(Self::expression))?;
                ExprKind::InList(Box::new(operand), list)
            }
            like => {
                self.refuse_words("LIKE", &["any", "some", "all"])?;
                let mut pattern = self.expression_above(Precedence::Pattern)?;
                if self.eat("escape") {
                    let args = vec![pattern, self.expression_above(Precedence::Pattern)?];
                    pattern = Expr { kind: call("like_escape", args), at };
                }
                let symbol = if like == "like" { "!~~" } else { "!~~*" };
                let symbol = &symbol[usize::from(!negated)..];
                return Ok(ExprKind::Infix(symbol.into(), Box::new([operand, pattern])));
            }
        };
        Ok(negate_if(negated, test, at))
    }

    fn prefixed(&mut self) -> Result<Expr> {
        let at = self.offset();
        let kind = match (self.kind(), self.peek()) {
            // Only a setting takes these.
            (Kind::Number, text) if matches!(text.get(..2), Some("0x" | "0o" | "0b")) => {
                return Err(self.offset().unsupported("a non-decimal integer"));
            }
            (Kind::Number, _) => number(self.advance()),
            (Kind::Parameter, _) => self.parameter()?,
            (Kind::String | Kind::EscapeString | Kind::DollarString, _) => {
                ExprKind::String(self.string()?)
            }
            (Kind::Operator, _) => self.prefix_operator()?,
            (_, "(") if self.at_subquery() => {
                ExprKind::Subquery(SubqueryKind::Scalar, self.subquery()?)
            }
            (_, "(") => {
                let mut items = self.parenthesised(|p| p.list(Self::expression))?;
                if items.len() == 1 {
                    return Ok(items.remove(0));
                }
                ExprKind::Row(items)
            }
            (_, "not") => {
                self.advance();
                ExprKind::Not(Box::new(self.expression_above(Precedence::Not)?))
            }
            (_, "case") => self.case()?,
            _ => self.word()?,
        };
        Ok(Expr { kind, at })
    }

    fn parameter(&mut self) -> Result<ExprKind> {
        let at = self.offset();
        let text = self.advance();
        match text[1..].parse() {
            Ok(number @ 1..=MAX_PARAMETERS) => Ok(ExprKind::Parameter(number - 1)),
            _ => {
                Err(at
                    .error(SqlState::UNDEFINED_PARAMETER, format!("there is no parameter {text}")))
            }
        }
    }

    fn prefix_operator(&mut self) -> Result<ExprKind> {
        let precedence = match self.next_precedence() {
            Some(Precedence::Additive) => Precedence::Sign,
            Some(Precedence::Other) => Precedence::Other,
            _ => return Err(self.unexpected()),
        };
        let symbol = self.advance();
        let operand = self.expression_above(precedence)?;
        // The sign is part of a literal, or -2147483648 would not be an integer.
        Ok(match (symbol, &operand.kind) {
            ("-", &ExprKind::Integer(value)) if value != i64::MIN => ExprKind::Integer(-value),
            ("-", ExprKind::Decimal(text)) if !text.starts_with('-') => number(&format!("-{text}")),
            _ => ExprKind::Prefix(operator(symbol), Box::new(operand)),
        })
    }

    fn case(&mut self) -> Result<ExprKind> {
        self.advance();
        let operand = if self.peek() == "when" { None } else { Some(self.expression()?) };
        let mut branches = Vec::new();
        while branches.is_empty() || self.peek() == "when" {
            self.expect("when")?;
            let condition = self.expression()?;
            self.expect("then")?;
            branches.push((condition, self.expression()?));
        }
        let otherwise = self.after("else", Self::expression)?;
        self.expect("end")?;
        Ok(ExprKind::Case(Box::new(Case { operand, branches, otherwise })))
    }

    /// Whatever begins with a keyword or a name.
    fn word(&mut self) -> Result<ExprKind> {
        let (word, called) = (self.peek(), self.peek_at(1) == "(");
        let kind = match word {
            "null" => ExprKind::Null,
            "true" | "false" => ExprKind::Bool(word == "true"),
            "default" => ExprKind::Default,
            "array" | "exists" | "cast" | "extract" | "trim" | "position" | "substring"
                if called =>
            {
                return self.special_call();
            }
            "array" => return self.array(),
            "row" if called => return Err(self.offset().unsupported("a row constructor")),
            "current_time" | "localtime" => return Err(self.unsupported_word("")),
            "current_schema" if called => return self.call(),
            _ => match KEYWORD_FUNCTIONS.iter().find(|&&keyword| keyword == word) {
                Some(_) if called => return Err(self.unsupported_word("a precision for")),
                Some(keyword) => ExprKind::Keyword(keyword),
                None if called && is_function_only(word) => return self.call(),
                None => return self.named(),
            },
        };
        self.advance();
        Ok(kind)
    }

    fn array(&mut self) -> Result<ExprKind> {
        self.advance();
        self.expect("[")?;
        self.refuse("[", "a multidimensional array")?;
        let items = if self.peek() == "]" { Vec::new() } else { self.list(Self::expression)? };
        self.expect("]").map(|()| ExprKind::Array(items))
    }

    /// Passes over the schema in `schema.table.column`. No table's name is in both schemas.
    pub fn column_schema(&mut self) {
        let _ = self.eat_all(&["public", "."]) || self.eat_all(&["pg_catalog", "."]);
    }

    /// A column, a call, or a literal such as `date '2000-01-01'`.
    fn named(&mut self) -> Result<ExprKind> {
        if !self.at_identifier() {
            return Err(self.unexpected());
        }
        let long_type = matches!(
            (self.peek(), self.peek_at(1)),
            ("timestamp" | "time", "with" | "without")
                | ("double", "precision")
                | ("character", "varying")
        );
        if long_type || self.at_string(1) {
            let ty = Box::new(self.type_name()?);
            let (at, mut text) = (self.offset(), self.string()?);
            if ty.name == "interval" {
                self.interval_literal_unit(&mut text)?;
            }
            let literal = Expr { at, kind: ExprKind::String(text) };
            return Ok(ExprKind::Cast(Box::new(literal), ty));
        }
        if self.peek_at(1) == "(" || self.peek_at(1) == "." && self.peek_at(3) == "(" {
            return self.call();
        }
        if self.peek_at(3) == "." {
            self.column_schema();
        }
        let first = self.label()?;
        if !self.eat(".") {
            return Ok(ExprKind::Column { table: None, name: first });
        }
        self.refuse("*", "a whole-row reference")?;
        let name = self.label()?;
        self.refuse(
            ".",
            "a column qualified by a database, or by a schema other than public and pg_catalog",
        )?;
        Ok(ExprKind::Column { table: Some(first), name })
    }
}
