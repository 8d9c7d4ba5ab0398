//! Evaluates expressions.

use std::cmp::Ordering;

use super::{Executor, Memo};
use crate::error::{Error, Result, SqlState};
use crate::sql::functions::Function;
use crate::sql::interface::{Returns, ServerFunction};
use crate::sql::pg_catalog::CatalogFunction;
use crate::sql::plan::{Comparison, Expr, ListSearch, Op};
use crate::sql::types::{Cast, Context, Type, Value};

/// Bounds a result row, and the arguments of a call.
const MAX_ROW_BYTES: usize = 256 << 20;
/// A larger result of a call is worked out again, so that a statement does not hold all of them at once.
const MAX_KEPT_RESULT_BYTES: usize = 64 << 10;

/// `None` if either is NULL.
fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    (!left.is_null() && !right.is_null()).then(|| left.cmp(right))
}

fn element_at<'v>(array: &'v Value, position: &Value) -> Option<&'v Value> {
    array.as_array()?.get(usize::try_from(position.as_int()? - 1).ok()?)
}

impl Executor<'_> {
    pub fn eval(&mut self, expr: &Expr) -> Result<Value> {
        match self.known_value(expr) {
            Some(value) => Ok(value.clone()),
            None => self.eval_node(expr),
        }
    }

    /// The value of an expression that takes no work, without a copy.
    #[inline]
    pub(super) fn known_value<'v>(&'v self, expr: &'v Expr) -> Option<&'v Value> {
        match &expr.op {
            Op::Const(value) => Some(value),
            Op::Register(register) => Some(&self.state.registers[register.0]),
            Op::Parameter(index) => Some(&self.state.parameters[*index]),
            _ => None,
        }
    }

    /// Not inlined, so that a column or a constant does not pay for this one's large stack frame.
    #[inline(never)]
    fn eval_node(&mut self, expr: &Expr) -> Result<Value> {
        self.check_interrupts()?;
        let args = &expr.args[..];
        match &expr.op {
            Op::Const(_) | Op::Register(_) | Op::Parameter(_) => self.eval(expr),
            Op::Cast(cast) => cast.apply(self.eval(&args[0])?, self.context),
            Op::Compare(how) => self.comparison(*how, args).map(Value::from),
            Op::IsDistinct => self.pair(args).map(|[left, right]| (left != right).into()),
            Op::Between => self.between(args),
            Op::In(search) => self.in_list(&args[0], &args[1..], *search),
            Op::Any { memo: Some(memo), .. } => self.in_hashed_array(&args[0], &args[1], *memo),
            Op::Any { how, memo: None } => self.any_element(*how, args),
            Op::Array => self.eval_all(args).map(Value::from),
            Op::Subscript => self
                .pair(args)
                .map(|[array, position]| element_at(&array, &position).cloned().into()),
            Op::NullIf(cast) => self.null_if(*cast, args),
            Op::Extreme(side) => self.extreme(*side, args),
            Op::Switch(casts) => self.switch(casts, args),
            Op::Case => self.case(args),
            Op::Coalesce => self.coalesce(args),
            Op::And => self.logical(false, args),
            Op::Or => self.logical(true, args),
            Op::Not => self.eval(&args[0]).map(|value| value.as_bool().map(|truth| !truth).into()),
            Op::IsNull => self.eval(&args[0]).map(|value| value.is_null().into()),
            Op::Is(truth) => {
                self.eval(&args[0]).map(|value| (value.as_bool() == Some(*truth)).into())
            }
            Op::Function(call) => match call.memo {
                Some(memo) => self.kept_result(memo, &call.function, args),
                None => self.function(&call.function, args),
            },
            Op::Catalog(function) => self.catalog_call(function, args),
            Op::Server(function) => self.server_value(function, args),
            Op::Sequence(function) => function.call(self.session()?, &self.eval_all(args)?),
            Op::Subquery(subquery) => self.subquery(subquery, args),
        }
    }

    pub(super) fn eval_all<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Vec<Value>> {
        let mut row = Vec::new();
        self.eval_into(exprs, &mut row).map(|()| row)
    }

    /// Replaces the contents of `row`, keeping its allocation.
    pub(super) fn eval_into<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        row: &mut Vec<Value>,
    ) -> Result<()> {
        row.clear();
        let mut bytes = 0;
        for expr in exprs {
            row.push(self.eval_part_of_row(expr, &mut bytes)?);
        }
        Ok(())
    }

    /// `bytes` is the size of the row so far.
    #[inline]
    pub(super) fn eval_part_of_row(&mut self, expr: &Expr, bytes: &mut usize) -> Result<Value> {
        let value = self.eval(expr)?;
        *bytes += value.memory_size();
        if *bytes > MAX_ROW_BYTES {
            let message = format!("a computed row is larger than {} MB", MAX_ROW_BYTES >> 20);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        Ok(value)
    }

    #[inline]
    pub(super) fn all_hold<'e>(
        &mut self,
        terms: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<bool> {
        for term in terms {
            if !self.holds(term)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn holds(&mut self, term: &Expr) -> Result<bool> {
        Ok(match term.op {
            Op::Compare(how) => self.comparison(how, &term.args)? == Some(true),
            _ => self.eval(term)?.as_bool() == Some(true),
        })
    }

    fn pair(&mut self, args: &[Expr]) -> Result<[Value; 2]> {
        Ok([self.eval(&args[0])?, self.eval(&args[1])?])
    }

    /// Most filters compare a column with a constant, which needs no copy of either.
    #[inline]
    fn comparison(&mut self, how: Comparison, args: &[Expr]) -> Result<Option<bool>> {
        let ordering = match self.known_value(&args[0]).zip(self.known_value(&args[1])) {
            Some((left, right)) => compare(left, right),
            None => self.compare_computed(&args[0], &args[1])?,
        };
        Ok(ordering.map(|ordering| how.holds(ordering)))
    }

    fn compare_computed(&mut self, left: &Expr, right: &Expr) -> Result<Option<Ordering>> {
        let left = self.eval(left)?;
        Ok(match self.known_value(right) {
            Some(right) => compare(&left, right),
            None => compare(&left, &self.eval(right)?),
        })
    }

    fn between(&mut self, args: &[Expr]) -> Result<Value> {
        let (operand, [low, high]) = (self.eval(&args[0])?, self.pair(&args[1..])?);
        Ok(match (compare(&operand, &low), compare(&operand, &high)) {
            (Some(Ordering::Less), _) | (_, Some(Ordering::Greater)) => false.into(),
            (Some(_), Some(_)) => true.into(),
            _ => Value::Null,
        })
    }

    fn in_list(&mut self, operand: &Expr, mut list: &[Expr], search: ListSearch) -> Result<Value> {
        if let ListSearch::Hashed { memo } = search {
            return self.in_hashed_list(operand, list, memo);
        }
        let operand = self.eval(operand)?;
        if let ListSearch::Binary = search {
            // With no match, the last item decides: it is NULL if any is.
            let found = list.binary_search_by(|item| item.as_constant().cmp(&Some(&operand)));
            list = &list[found.unwrap_or(list.len() - 1)..][..1];
        }
        let mut result = Value::Bool(false);
        for item in list {
            match compare(&operand, &self.eval(item)?) {
                Some(Ordering::Equal) => return Ok(true.into()),
                Some(_) => {}
                None => result = Value::Null,
            }
        }
        Ok(result)
    }

    fn any_element(&mut self, how: Comparison, args: &[Expr]) -> Result<Value> {
        let [operand, array] = self.pair(args)?;
        let Some(items) = array.as_array() else { return Ok(Value::Null) };
        let mut result = Value::Bool(false);
        for item in items {
            match compare(&operand, item) {
                Some(ordering) if how.holds(ordering) => return Ok(true.into()),
                Some(_) => {}
                None => result = Value::Null,
            }
        }
        Ok(result)
    }

    fn extreme(&mut self, side: Ordering, args: &[Expr]) -> Result<Value> {
        let values = self.eval_all(args)?.into_iter().filter(|value| !value.is_null());
        // Of equal values, which may differ in padding or scale, the first stays.
        Ok(values.reduce(|best, next| if next.cmp(&best) == side { next } else { best }).into())
    }

    fn null_if(&mut self, cast: Cast, args: &[Expr]) -> Result<Value> {
        let [value, other] = self.pair(args)?;
        Ok(if cast.apply(value.clone(), self.context)? == other { Value::Null } else { value })
    }

    fn switch(&mut self, casts: &[Cast], args: &[Expr]) -> Result<Value> {
        let operand = self.eval(&args[0])?;
        for (cast, branch) in casts.iter().zip(args[1..].chunks(2)) {
            let operand = cast.apply(operand.clone(), self.context)?;
            if compare(&operand, &self.eval(&branch[0])?) == Some(Ordering::Equal) {
                return self.eval(&branch[1]);
            }
        }
        self.eval(&args[args.len() - 1])
    }

    fn case(&mut self, mut branches: &[Expr]) -> Result<Value> {
        while let [test, result, rest @ ..] = branches {
            if self.holds(test)? {
                return self.eval(result);
            }
            branches = rest;
        }
        self.eval(&branches[0])
    }

    fn coalesce(&mut self, args: &[Expr]) -> Result<Value> {
        let mut values = args.iter().map(|arg| self.eval(arg));
        values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
    }

    /// AND or OR: the first term that is `decisive` settles it.
    fn logical(&mut self, decisive: bool, terms: &[Expr]) -> Result<Value> {
        let mut result = Value::Bool(!decisive);
        for term in terms {
            match self.eval(term)?.as_bool() {
                Some(truth) if truth == decisive => return Ok(decisive.into()),
                Some(_) => {}
                None => result = Value::Null,
            }
        }
        Ok(result)
    }

    fn function(&mut self, function: &Function, args: &[Expr]) -> Result<Value> {
        match args {
            [only] => function.call(&[self.eval(only)?], self.context),
            [left, right] => function.call(&[self.eval(left)?, self.eval(right)?], self.context),
            _ => function.call(&self.eval_all(args)?, self.context),
        }
    }

    fn kept_result(&mut self, memo: usize, function: &Function, args: &[Expr]) -> Result<Value> {
        if let Some(Memo::Value(value)) = &self.state.memos[memo] {
            return Ok(value.clone());
        }
        let value = self.function(function, args)?;
        if value.memory_size() <= MAX_KEPT_RESULT_BYTES {
            self.state.memos[memo] = Some(Memo::Value(value.clone()));
        }
        Ok(value)
    }

    fn catalog_call(&mut self, function: &CatalogFunction, args: &[Expr]) -> Result<Value> {
        let args = self.eval_all(args)?;
        if args.iter().any(Value::is_null) {
            Ok(Value::Null)
        } else {
            (function.call)(&self.session()?.relations, &args)
        }
    }

    /// The row or the single value that `function` returns. `None` if an argument is NULL.
    pub(super) fn server_call(
        &mut self,
        function: &ServerFunction,
        args: &[Expr],
    ) -> Result<Option<Vec<Value>>> {
        let caller = self.session()?.role.current()?;
        if function.superuser_only && !caller.superuser {
            return Err(Error::needs_superuser(format_args!("for function {}", function.name)));
        }
        let args = self.eval_all(args)?;
        if args.iter().any(Value::is_null) {
            return Ok(None);
        }
        Ok(Some(match (function.result, (function.body)(&caller, &args)?) {
            (Returns::Row(_) | Returns::Rows(_), Value::Array(row)) => row.to_vec(),
            (_, value) => vec![value],
        }))
    }

    fn server_value(&mut self, function: &ServerFunction, args: &[Expr]) -> Result<Value> {
        let Some(mut values) = self.server_call(function, args)? else { return Ok(Value::Null) };
        Ok(match function.result {
            Returns::Value(_) => values.pop().unwrap_or(Value::Null),
            Returns::Rows(_) => {
                return Err(Error::unsupported(format_args!("{} outside FROM", function.name)));
            }
            Returns::Row(columns) => {
                let types = columns.iter().map(|column| column.1);
                record_text(types.zip(&values), self.context).into()
            }
        })
    }
}

/// A row as PostgreSQL prints a record.
fn record_text<'v>(
    fields: impl Iterator<Item = (Type, &'v Value)>,
    context: &dyn Context,
) -> String {
    let field = |(ty, value): (Type, &Value)| {
        if value.is_null() {
            return String::new();
        }
        let text = ty.to_text(value, context);
        if text.is_empty() || text.contains(|c: char| c.is_whitespace() || "\"\\(),".contains(c)) {
            return format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\""));
        }
        text
    };
    format!("({})", fields.map(field).collect::<Vec<_>>().join(","))
}
