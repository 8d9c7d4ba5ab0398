//! Binds calls: of built-in functions, the server's functions, aggregates, and functions that return sets.

use std::cmp::Ordering;
use std::rc::Rc;

use super::Binder;
use super::coerce::{null, types_of};
use super::scope::Clause;
use crate::error::{Error, Result, SqlState};
use crate::sql::functions::{
    Function, choose_overload, is_aggregate, resolve_aggregate, resolve_function,
    undefined_function,
};
use crate::sql::interface::Returns;
use crate::sql::pg_catalog;
use crate::sql::plan::{AggregateCall, Expr, FromItem, Op, Source};
use crate::sql::relation::{ColumnDef, Columns};
use crate::sql::sequence::SequenceFunction;
use crate::sql::syntax::ast::{self, OperatorName};
use crate::sql::types::{Type, Value};

pub fn returns_set(function: &str) -> bool {
    matches!(function, "generate_series" | "unnest" | "pg_partition_ancestors")
}

impl Binder<'_> {
    pub fn call(&mut self, call: &ast::Call) -> Result<Expr> {
        let name = call.name.as_str();
        if is_aggregate(name) {
            return self.aggregate(call);
        }
        if call.star || call.distinct || call.filter.is_some() {
            let clause = if call.distinct { "DISTINCT" } else { "FILTER" };
            let what = if call.star { format!("{name}(*)") } else { clause.to_owned() };
            let message = format!("{what} specified, but {name} is not an aggregate function");
            return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
        }
        let args = self.expressions(&call.args)?;
        if returns_set(name) {
            self.set_in_select_list(name, args)
        } else {
            self.function(name, args)
        }
    }

    /// A call that yields one value.
    pub fn function(&mut self, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
        let op = match (name, args.len()) {
            ("coalesce", 1..) => Op::Coalesce,
            ("greatest", 1..) => Op::Extreme(Ordering::Greater),
            ("least", 1..) => Op::Extreme(Ordering::Less),
            ("nullif", 2) => return self.null_if(args),
            _ => return self.named_function(name, args),
        };
        let ty = self.unify(&name.to_ascii_uppercase(), &mut args)?;
        Ok(Expr::new(op, args, ty))
    }

    pub fn named_function(&mut self, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
        if let Some(function) = SequenceFunction::named(name) {
            return self.sequence_call(function, args);
        }
        let of_server = self.session.server.clone().functions(name).into_iter().map(|f| {
            // There is no record type, so a row is given in its text form.
            let ty = if let Returns::Value(ty) = f.result { ty } else { Type::Text };
            (f.args, (Op::Server(Rc::new(f)), ty))
        });
        let of_catalog = pg_catalog::functions().iter().filter(|f| f.name == name);
        let of_catalog = of_catalog.map(|f| (f.args, (Op::Catalog(f), f.result)));
        let (signatures, mut overloads): (Vec<_>, Vec<_>) = of_server.chain(of_catalog).unzip();
        if overloads.is_empty() {
            let function = resolve_function(name, &types_of(&args))?;
            return self.apply(name.to_owned().into(), function, args);
        }
        let (op, ty) =
            overloads.swap_remove(self.choose_signature(name, &signatures, &mut args)?);
        // A table's owner writes a default or check, but it runs with the rights of whoever inserts.
        if let (Some(place), Op::Server(_)) = (self.scope.clause.stored_in(), &op) {
            let message = format!("cannot use function {name} in {place}");
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        Ok(Expr::new(op, args, ty))
    }

    pub fn choose_signature(
        &mut self,
        name: &str,
        among: &[&[Type]],
        args: &mut [Expr],
    ) -> Result<usize> {
        let given = types_of(args);
        let chosen =
            choose_overload(among, &given).ok_or_else(|| undefined_function(name, &given))?;
        self.coerce_arguments(args, among[chosen])?;
        Ok(chosen)
    }

    pub fn apply(
        &mut self,
        name: OperatorName,
        function: Function,
        mut args: Vec<Expr>,
    ) -> Result<Expr> {
        self.coerce_arguments(&mut args, &function.args)?;
        Ok(self.planner.builtin_call(name, function, args))
    }

    /// The rows of a function for which [`returns_set`] holds, and their type.
    pub fn set_source(&mut self, name: &str, mut args: Vec<Expr>) -> Result<(Source, Type)> {
        if name == "generate_series" {
            return self.series_arguments(&mut args).map(|ty| (Source::Series(args), ty));
        }
        if name == "pg_partition_ancestors" {
            // No table is a partition.
            self.choose_signature(name, &[&[Type::RegClass]], &mut args)?;
            return Ok((Source::Values(Vec::new()), Type::RegClass));
        }
        match (args.len(), args.first().and_then(|array| array.ty.element())) {
            (1, Some(element)) => Ok((Source::Unnest(Box::new(args.remove(0))), element)),
            _ => Err(undefined_function(name, &types_of(&args))),
        }
    }

    /// Makes the arguments of `generate_series` a start, a stop and a step, and returns their type.
    fn series_arguments(&mut self, args: &mut Vec<Expr>) -> Result<Type> {
        let is_integer = |ty: Type| ty.is_integer() || ty == Type::Unknown;
        if let Some(other) = args.iter().find(|arg| !is_integer(arg.ty)) {
            return Err(Error::unsupported(format_args!(
                "generate_series over {}",
                other.ty.base()
            )));
        }
        if args.len() == 2 {
            args.push(Expr::constant(Value::Int(1), Type::Int4));
        }
        self.choose_signature("generate_series", &[&[Type::Int4; 3], &[Type::Int8; 3]], args)?;
        Ok(args[0].ty)
    }

    /// The set is joined to the query's rows last of all, and the call reads its column.
    fn set_in_select_list(&mut self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        if self.scope.clause != Clause::SelectList {
            return Err(Error::unsupported(format_args!(
                "{name} outside FROM and the select list"
            )));
        }
        if self.scope.series.is_some() {
            return Err(Error::unsupported("a second set-returning function in a select list"));
        }
        let (source, ty) = self.set_source(name, args)?;
        let columns = Columns::from([ColumnDef::plain(name, ty)]);
        let series = FromItem::new(source, columns, self.planner.new_registers(1));
        Ok(self.scope.series.insert(series).fetch(0))
    }

    fn aggregate(&mut self, call: &ast::Call) -> Result<Expr> {
        let refusal = match self.scope.clause {
            Clause::SelectList | Clause::AfterGrouping => None,
            Clause::AggregateArgument => {
                Some("aggregate function calls cannot be nested".to_owned())
            }
            Clause::Default => {
                Some("aggregate functions are not allowed in DEFAULT expressions".to_owned())
            }
            Clause::Check => {
                Some("aggregate functions are not allowed in check constraints".to_owned())
            }
            Clause::Plain(clause) => {
                Some(format!("aggregate functions are not allowed in {clause}"))
            }
        };
        if let Some(message) = refusal {
            return Err(Error::new(SqlState::GROUPING_ERROR, message));
        }
        let mut args = self.within(Clause::AggregateArgument, |b| b.expressions(&call.args))?;
        let aggregate = resolve_aggregate(&call.name, &types_of(&args))?;
        if args.is_empty() && !call.star {
            let message =
                format!("{}(*) must be used to call a parameterless aggregate function", call.name);
            return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
        }
        self.coerce_arguments(&mut args, &aggregate.args)?;
        if let Some(filter) = &call.filter {
            let filter = self
                .within(Clause::Plain("FILTER"), |b| b.argument_of("FILTER", Type::Bool, filter))?;
            // Every aggregate passes over a row whose first argument is NULL.
            let first =
                if call.star { Expr::constant(true.into(), Type::Bool) } else { args.remove(0) };
            let ty = first.ty;
            args.insert(0, Expr::new(Op::Case, vec![filter, first, Expr { ty, ..null() }], ty));
        }
        // By the standard such an aggregate would belong to the outer query.
        if args.iter().any(|arg| arg.reads(|_| true))
            && !args.iter().any(|arg| arg.reads(|register| self.scope.fills(register)))
        {
            return Err(Error::unsupported("an aggregate over only an outer query's columns"));
        }

        let (ty, name, distinct) = (aggregate.result, call.name.clone(), call.distinct);
        let same = |known: &&AggregateCall| {
            known.name == name
                && known.distinct == distinct
                && known.aggregate.args == aggregate.args
                && Expr::all_same(&known.args, &args)
        };
        if let Some(known) = self.scope.aggregates.iter().find(same) {
            return Ok(Expr::register(known.register, ty));
        }
        super::select::check_list_length(self.scope.aggregates.len() + 1)?;
        let register = self.planner.new_registers(1);
        self.scope.aggregates.push(AggregateCall { name, aggregate, args, distinct, register });
        Ok(Expr::register(register, ty))
    }
}
