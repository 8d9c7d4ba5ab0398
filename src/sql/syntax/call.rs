//! Calls of functions and aggregates.

use super::ast::{Call, Expr, ExprKind, SubqueryKind};
use super::parser::Parser;
use crate::error::{Result, SqlState};

pub fn call(name: &str, args: Vec<Expr>) -> ExprKind {
    ExprKind::Call(Box::new(Call {
        name: name.to_owned(),
        args,
        star: false,
        distinct: false,
        filter: None,
    }))
}

impl Parser<'_> {
    pub fn call(&mut self) -> Result<ExprKind> {
        let name = self.label_name()?;
        if !name.may_be_in("pg_catalog") {
            let message = format!("function {name} does not exist");
            return Err(name.at.error(SqlState::UNDEFINED_FUNCTION, message));
        }
        self.expect("(")?;
        let star = self.eat("*");
        let distinct = !star && !self.eat("all") && self.eat("distinct");
        self.refuse("variadic", "VARIADIC")?;
        let none = star || !distinct && self.peek() == ")";
        let args = if none { Vec::new() } else { self.list(Self::expression)? };
        self.refuse("order", "ORDER BY in an aggregate")?;
        self.refuse("placing", "OVERLAY")?;
        self.expect(")")?;
        self.refuse("within", "WITHIN GROUP")?;
        let filter = self.after("filter", |p| {
            p.parenthesised(|p| p.expect("where").and_then(|()| p.expression()))
        })?;
        self.refuse("over", "a window function")?;
        Ok(ExprKind::Call(Box::new(Call { name: name.name, args, star, distinct, filter })))
    }

    /// The calls whose arguments are not a plain list.
    pub fn special_call(&mut self) -> Result<ExprKind> {
        match self.advance() {
            "array" => Ok(ExprKind::Subquery(SubqueryKind::Array, self.subquery()?)),
            "exists" => Ok(ExprKind::Subquery(SubqueryKind::Exists, self.subquery()?)),
            "cast" => self.parenthesised(|p| {
                let operand = Box::new(p.expression()?);
                p.expect("as")?;
                Ok(ExprKind::Cast(operand, Box::new(p.type_name()?)))
            }),
            "extract" => self.parenthesised(|p| {
                let field = Expr { at: p.offset(), kind: ExprKind::String(p.plain_value()?) };
                p.expect("from")?;
                Ok(call("extract", vec![field, p.expression()?]))
            }),
            "position" => self.parenthesised(|p| {
                let needle = p.expression_before_in()?;
                p.expect("in")?;
                Ok(call("position", vec![p.expression()?, needle]))
            }),
            "substring" => self.parenthesised(Self::substring_arguments),
            _ => self.parenthesised(Self::trim_arguments),
        }
    }

    fn substring_arguments(&mut self) -> Result<ExprKind> {
        let mut args = self.list(Self::expression)?;
        if args.len() == 1 {
            let first = Expr { kind: ExprKind::Integer(1), at: self.offset() };
            let start = self.after("from", Self::expression)?;
            let length = self.after("for", Self::expression)?;
            args.extend(start.or(length.is_some().then_some(first)));
            args.extend(length);
        }
        Ok(call("substring", args))
    }

    fn trim_arguments(&mut self) -> Result<ExprKind> {
        let sides = [("leading", "ltrim"), ("trailing", "rtrim"), ("both", "btrim")];
        let name =
            sides.into_iter().find(|(side, _)| self.eat(side)).map_or("btrim", |side| side.1);
        let mut args =
            if self.peek() == "from" { Vec::new() } else { self.list(Self::expression)? };
        if let Some(text) = self.after("from", Self::expression)? {
            args.insert(0, text);
        }
        Ok(call(name, args))
    }
}
