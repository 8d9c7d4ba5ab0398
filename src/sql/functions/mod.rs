//! Built-in operators, scalar functions and aggregates, found by name and argument types.

mod aggregate;
mod arithmetic;
mod array;
mod comparison;
mod datetime;
mod index_bound;
mod interval;
mod math;
mod overload;
mod pattern;
mod regex;
mod regex_automaton;
mod regex_dialect;
mod regex_groups;
mod string;
mod system;
#[cfg(test)]
mod tests;

pub use aggregate::{Accumulator, AggregateFunction, is_aggregate, resolve_aggregate};
pub use index_bound::{IndexBound, like_prefix};
pub use overload::{choose_overload, undefined_function};

use super::types::{Category, Context, Numeric, Type, Value};
use crate::error::{Error, Result, SqlState};
use array::ANY_ARRAY;
use overload::Unresolved;

/// In a signature, stands for an argument of any type, which is passed as it is.
const ANY: Type = Type::Unknown;

const OPERATORS: &[&[Builtin]] = &[
    arithmetic::OPERATORS,
    arithmetic::SHIFTS,
    string::OPERATORS,
    pattern::OPERATORS,
    datetime::OPERATORS,
    interval::OPERATORS,
    array::OPERATORS,
];
const FUNCTIONS: &[&[Builtin]] = &[
    math::FUNCTIONS,
    string::FUNCTIONS,
    datetime::FUNCTIONS,
    interval::FUNCTIONS,
    array::FUNCTIONS,
    system::FUNCTIONS,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    /// Depends on its arguments alone.
    Immutable,
    /// Does not change during a statement.
    Stable,
    Volatile,
}

/// An operator or function, resolved for the types of its arguments.
#[derive(Clone, Debug)]
pub struct Function {
    /// The types to which the caller casts the arguments. Each cast is implicit.
    pub args: Vec<Type>,
    pub result: Type,
    pub volatility: Volatility,
    builtin: &'static Builtin,
}

impl Function {
    /// Whether any NULL argument makes the result NULL.
    pub fn is_strict(&self) -> bool {
        self.builtin.strict
    }

    pub fn call(&self, args: &[Value], cx: &dyn Context) -> Result<Value> {
        if self.builtin.strict && args.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        (self.builtin.body)(&Invocation { args, types: &self.args, result: self.result, cx })
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.builtin.name == other.builtin.name && self.args == other.args
    }
}

/// Finds a prefix operator, given one type, or an infix operator, given two.
pub fn resolve_operator(name: &str, given: &[Type]) -> Result<Function> {
    let name = if name == "!=" { "<>" } else { name };
    let assumed: Vec<_> = match *given {
        // `real` keeps its precision only among its own kind.
        [Type::Float4, other] | [other, Type::Float4]
            if other != Type::Float4 && other.category() == Category::Number =>
        {
            given.iter().map(|&ty| if ty == Type::Float4 { Type::Float8 } else { ty }).collect()
        }
        // The other operand must not be cut to the length of a name.
        [Type::Name, Type::Varchar(_) | Type::Bpchar(_)]
        | [Type::Varchar(_) | Type::Bpchar(_), Type::Name] => {
            given.iter().map(|&ty| if ty == Type::Name { Type::Text } else { ty.base() }).collect()
        }
        _ => given.iter().map(|ty| ty.base()).collect(),
    };
    let resolved = comparison::resolve(name, &assumed).unwrap_or_else(|| {
        // An untyped operand is first taken to be of the other operand's type.
        if let [ANY, known] | [known, ANY] = assumed[..]
            && let Some(builtin) = named(OPERATORS, name).find(|b| b.args == [known, known])
        {
            return Ok(builtin.instantiate(&[known, known]));
        }
        resolve(OPERATORS, name, &assumed)
    });
    // It would pass for the concatenation of text with anything, and give the array's text.
    let is_array = |ty: &Type| ty.element().is_some();
    if name == "||"
        && given.iter().any(is_array)
        && !resolved.as_ref().is_ok_and(|f| is_array(&f.result))
    {
        return Err(Error::unsupported("|| of an array, except between two arrays of text"));
    }
    resolved.map_err(|why| why.operator_error(name, given))
}

pub fn resolve_function(name: &str, given: &[Type]) -> Result<Function> {
    let base: Vec<_> = given.iter().map(|ty| ty.base()).collect();
    resolve(FUNCTIONS, name, &base).map_err(|why| match is_only_in_postgresql(name) {
        true => Error::unsupported(format_args!("function {name}")),
        false => why.function_error(name, given),
    })
}

/// Tells a function that this server lacks from a mistake. The list has PostgreSQL's general ones.
fn is_only_in_postgresql(name: &str) -> bool {
    named(FUNCTIONS, name).next().is_none()
        && include_str!("postgresql_names.txt").split_whitespace().any(|known| known == name)
}

fn named(tables: &[&'static [Builtin]], name: &str) -> impl Iterator<Item = &'static Builtin> {
    tables.iter().copied().flatten().filter(move |builtin| builtin.name == name)
}

fn resolve(
    tables: &[&'static [Builtin]],
    name: &str,
    given: &[Type],
) -> Result<Function, Unresolved> {
    if let Some(exact) = named(tables, name).find(|builtin| builtin.args == given) {
        return Ok(exact.instantiate(given));
    }
    let (builtins, signatures): (Vec<_>, Vec<_>) =
        named(tables, name).map(|builtin| (builtin, builtin.signature(given.len()))).unzip();
    Ok(builtins[overload::choose(&signatures, given)?].instantiate(given))
}

type BuiltinBody = fn(&Invocation) -> Result<Value>;

/// One overload of an operator or function.
#[derive(Debug)]
struct Builtin {
    name: &'static str,
    args: &'static [Type],
    result: Type,
    body: BuiltinBody,
    volatility: Volatility,
    /// Whether any NULL argument makes the result NULL.
    strict: bool,
    /// Whether the last argument may repeat.
    variadic: bool,
}

const fn builtin(
    name: &'static str,
    args: &'static [Type],
    result: Type,
    body: BuiltinBody,
) -> Builtin {
    let volatility = Volatility::Immutable;
    Builtin { name, args, result, body, volatility, strict: true, variadic: false }
}

impl Builtin {
    const fn stable(self) -> Self {
        Self { volatility: Volatility::Stable, ..self }
    }

    const fn volatile(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    const fn called_on_null(self) -> Self {
        Self { strict: false, ..self }
    }

    const fn variadic(self) -> Self {
        Self { variadic: true, ..self }
    }

    fn signature(&self, arity: usize) -> Vec<Type> {
        let mut args = self.args.to_vec();
        if let (true, Some(&last)) = (self.variadic, self.args.last()) {
            args.resize(arity.max(args.len()), last);
        }
        args
    }

    fn instantiate(&'static self, given: &[Type]) -> Function {
        let mut args = self.signature(given.len());
        for (arg, &given) in args.iter_mut().zip(given) {
            *arg = match (*arg, given) {
                (ANY, Type::Unknown) => Type::Text,
                (ANY_ARRAY, Type::Unknown | ANY_ARRAY) => Type::TEXT_ARRAY,
                (ANY | ANY_ARRAY, given) => given,
                (wanted, _) => wanted,
            };
        }
        Function { args, result: self.result, volatility: self.volatility, builtin: self }
    }
}

/// What the body of a function sees.
struct Invocation<'a> {
    args: &'a [Value],
    types: &'a [Type],
    result: Type,
    cx: &'a dyn Context,
}

impl<'a> Invocation<'a> {
    fn arg<T>(&self, i: usize, view: impl Fn(&'a Value) -> Option<T>) -> Result<T> {
        view(&self.args[i]).ok_or_else(|| self.args[i].mismatch(self.types[i]))
    }

    fn int(&self, i: usize) -> Result<i64> {
        self.arg(i, Value::as_int)
    }

    fn float(&self, i: usize) -> Result<f64> {
        self.arg(i, Value::as_float)
    }

    fn numeric(&self, i: usize) -> Result<&'a Numeric> {
        self.arg(i, Value::as_numeric)
    }

    fn text(&self, i: usize) -> Result<&'a str> {
        self.arg(i, Value::as_str)
    }

    /// An optional last argument.
    fn text_or(&self, i: usize, default: &'a str) -> Result<&'a str> {
        if i < self.args.len() { self.text(i) } else { Ok(default) }
    }

    /// The bytes of a string or a `bytea`.
    fn bytes(&self, i: usize) -> Result<&'a [u8]> {
        self.arg(i, |value| match value {
            Value::Bytes(bytes) => Some(&**bytes),
            _ => value.as_str().map(str::as_bytes),
        })
    }

    /// Returns the outcome of checked integer arithmetic, if the result type holds it.
    fn checked(&self, n: Option<i64>) -> Result<Value> {
        self.result.checked_int(n).map(Value::Int)
    }
}

fn invalid_parameter(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}
