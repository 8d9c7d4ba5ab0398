//! Evaluates a script's expressions, with pgbench's operators and functions.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::f64::consts::PI;
use std::ops::RangeInclusive;

use bstr::{ByteSlice, ByteVec};

use super::expression::ScriptExpression;
use super::name_length;
use super::value::ScriptValue::{self, Boolean, Double, Integer, Null, Text};
use crate::cli::bench::random::{Draws, permute};
use crate::cli::output;

type Evaluated = Result<ScriptValue, String>;

/// `None` if there is no such function.
pub fn argument_counts(function: &str) -> Option<RangeInclusive<usize>> {
    Some(match function {
        "pi" => 0..=0,
        "abs" | "debug" | "double" | "exp" | "int" | "ln" | "sqrt" => 1..=1,
        "hash" | "hash_fnv1a" | "hash_murmur2" => 1..=2,
        "greatest" | "least" => 1..=16,
        "mod" | "pow" | "power" | "random" => 2..=2,
        "permute" => 2..=3,
        "random_exponential" | "random_gaussian" | "random_zipfian" => 3..=3,
        _ => return None,
    })
}

/// One client's variables and random numbers.
pub struct ScriptState {
    pub variables: HashMap<String, ScriptValue>,
    pub random: Draws,
}

impl ScriptState {
    /// Replaces each `:name` that is a variable's. Like pgbench, it does so within quotes too.
    pub fn substitute(&self, sql: &[u8]) -> Vec<u8> {
        let (mut result, mut rest) = (Vec::with_capacity(sql.len()), sql);
        while let Some((before, after)) = rest.split_once_str(":") {
            let (name, tail) = after.split_at(name_length(after));
            if let Some(value) = self.variables.get(&*name.to_str_lossy()) {
                result.push_str(before);
                match value {
                    Text(text) => result.push_str(text),
                    _ => result.push_str(value.to_string()),
                }
                rest = tail;
            } else {
                // What follows a cast's two colons is a type.
                let tail = after.trim_start_with(|c| c == ':');
                result.push_str(&rest[..rest.len() - tail.len()]);
                rest = tail;
            }
        }
        result.push_str(rest);
        result
    }

    pub fn evaluate(&mut self, expression: &ScriptExpression) -> Evaluated {
        let (name, operands) = match expression {
            ScriptExpression::Constant(constant) => return Ok(constant.clone()),
            ScriptExpression::Variable(name) => return self.variable(name),
            ScriptExpression::Call(name, operands) => (name.as_str(), operands.as_slice()),
        };
        match (name, operands) {
            ("and" | "or", [left, right]) => {
                let left = self.evaluate(left)?;
                if left == Null || left.to_boolean()? == (name == "or") {
                    return Ok(left);
                }
                let right = self.evaluate(right)?;
                if right == Null { Ok(Null) } else { right.to_boolean().map(Boolean) }
            }
            ("case", [branches @ .., otherwise]) => {
                for branch in branches.chunks(2) {
                    if self.evaluate(&branch[0])?.is_true() {
                        return self.evaluate(&branch[1]);
                    }
                }
                self.evaluate(otherwise)
            }
            _ => {
                let values = operands.iter().map(|operand| self.evaluate(operand));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                self.apply(name, &values)
            }
        }
    }

    fn variable(&self, name: &str) -> Evaluated {
        match self.variables.get(name) {
            Some(Text(text)) => ScriptValue::parse(&String::from_utf8_lossy(text)),
            Some(value) => Ok(value.clone()),
            None => Err(format!("the variable :{name} is not set; give it with -D {name}=VALUE")),
        }
    }

    fn apply(&mut self, name: &str, values: &[ScriptValue]) -> Evaluated {
        match (name, values) {
            ("is", [tested, constant]) => Ok(Boolean(tested == constant)),
            ("debug", [value]) => {
                output::progress(format!("debug: {value}"));
                Ok(value.clone())
            }
            _ if values.contains(&Null) => Ok(Null),
            ("pi", []) => Ok(Double(PI)),
            ("greatest" | "least", _) => extreme(name == "greatest", values),
            ("permute", [index, count, seed]) => match count.to_integer()? {
                ..=0 => Err("permute needs a size above zero".to_owned()),
                count => {
                    let index = index.to_integer()?.rem_euclid(count) as u64;
                    Ok(Integer(permute(index, count as u64, seed.to_integer()? as u64) as i64))
                }
            },
            (_, [low, high, parameter @ ..]) if name.starts_with("random") => {
                let parameter = parameter.first().map_or(Ok(0.0), ScriptValue::to_double)?;
                self.draw(name, low.to_integer()?, high.to_integer()?, parameter)
            }
            (_, [operand]) => unary(name, operand),
            (_, [left, right]) => binary(name, left, right),
            _ => unreachable!("the parser has counted the arguments of {name}"),
        }
    }

    fn draw(&mut self, name: &str, low: i64, high: i64, parameter: f64) -> Evaluated {
        let count = u64::try_from(i128::from(high) - i128::from(low) + 1).ok().filter(|&n| n > 0);
        let count = count.ok_or_else(|| format!("{name} cannot draw from {low} to {high}"))?;
        let refuse = |range| Err(format!("the parameter of {name} must be {range}"));
        let offset = match name {
            "random_exponential" if parameter > 0.0 => self.random.exponential(count, parameter),
            "random_exponential" => return refuse("above 0"),
            "random_gaussian" if parameter >= 2.0 => self.random.gaussian(count, parameter),
            "random_gaussian" => return refuse("at least 2"),
            "random_zipfian" if (1.001..=1000.0).contains(&parameter) => {
                self.random.zipfian(count, parameter)
            }
            "random_zipfian" => return refuse("from 1.001 to 1000"),
            _ => self.random.below(count),
        };
        Ok(Integer(low.wrapping_add_unsigned(offset)))
    }
}

fn checked(result: Option<i64>) -> Evaluated {
    result.map(Integer).ok_or_else(|| "an integer is out of range".to_owned())
}

fn unary(name: &str, operand: &ScriptValue) -> Evaluated {
    match (name, operand) {
        ("not", _) => Ok(Boolean(!operand.to_boolean()?)),
        ("~", _) => Ok(Integer(!operand.to_integer()?)),
        ("int", _) => operand.to_integer().map(Integer),
        ("+", _) => Ok(operand.clone()),
        ("-", _) => binary("-", &Integer(0), operand),
        ("abs", Integer(integer)) => checked(integer.checked_abs()),
        ("abs", _) => Ok(Double(operand.to_double()?.abs())),
        ("exp", _) => Ok(Double(operand.to_double()?.exp())),
        ("ln", _) => Ok(Double(operand.to_double()?.ln())),
        ("sqrt", _) => Ok(Double(operand.to_double()?.sqrt())),
        ("double", _) => operand.to_double().map(Double),
        _ => unreachable!("{name} does not take one argument"),
    }
}

fn binary(name: &str, left: &ScriptValue, right: &ScriptValue) -> Evaluated {
    let has_double = matches!(left, Double(_)) || matches!(right, Double(_));
    let doubles = || Ok::<_, String>((left.to_double()?, right.to_double()?));
    let integers = || Ok::<_, String>((left.to_integer()?, right.to_integer()?));
    let arithmetic = |on_doubles: fn(f64, f64) -> f64, on_integers: fn(i64, i64) -> Option<i64>| {
        match has_double {
            true => doubles().map(|(left, right)| Double(on_doubles(left, right))),
            false => integers().and_then(|(left, right)| checked(on_integers(left, right))),
        }
    };
    let bitwise = |operation: fn(i64, i64) -> i64| {
        integers().map(|(left, right)| Integer(operation(left, right)))
    };
    let comparison = |holds: fn(Ordering) -> bool| {
        let order = match has_double {
            true => doubles().map(|(left, right)| left.partial_cmp(&right)),
            false => integers().map(|(left, right)| Some(left.cmp(&right))),
        };
        Ok(Boolean(order?.is_some_and(holds)))
    };
    match name {
        "/" | "%" | "mod" if (name != "/" || !has_double) && right.to_integer()? == 0 => {
            Err("division by zero".to_owned())
        }
        "+" => arithmetic(|a, b| a + b, i64::checked_add),
        "-" => arithmetic(|a, b| a - b, i64::checked_sub),
        "*" => arithmetic(|a, b| a * b, i64::checked_mul),
        "/" => arithmetic(|a, b| a / b, i64::checked_div),
        "%" | "mod" => bitwise(i64::wrapping_rem),
        "&" => bitwise(|a, b| a & b),
        "|" => bitwise(|a, b| a | b),
        "#" => bitwise(|a, b| a ^ b),
        "<<" => bitwise(|a, b| a.wrapping_shl(b as u32)),
        ">>" => bitwise(|a, b| a.wrapping_shr(b as u32)),
        "hash" | "hash_murmur2" => bitwise(|a, b| murmur2(a as u64, b as u64) as i64),
        "hash_fnv1a" => bitwise(|a, b| fnv1a(a as u64, b as u64) as i64),
        "pow" | "power" => doubles().map(|(base, exponent)| Double(base.powf(exponent))),
        "=" => comparison(Ordering::is_eq),
        "<>" | "!=" => comparison(Ordering::is_ne),
        "<" => comparison(Ordering::is_lt),
        "<=" => comparison(Ordering::is_le),
        ">" => comparison(Ordering::is_gt),
        ">=" => comparison(Ordering::is_ge),
        _ => unreachable!("{name} does not take two arguments"),
    }
}

/// A double if any of the values is one.
fn extreme(is_greatest: bool, values: &[ScriptValue]) -> Evaluated {
    if values.iter().any(|value| matches!(value, Double(_))) {
        let pick = if is_greatest { f64::max } else { f64::min };
        let fold = |best, value: &ScriptValue| value.to_double().map(|next| pick(best, next));
        return values.iter().try_fold(f64::NAN, fold).map(Double);
    }
    let pick = if is_greatest { i64::max } else { i64::min };
    let fold = |best, value: &ScriptValue| value.to_integer().map(|next| pick(best, next));
    values.iter().try_fold(values[0].to_integer()?, fold).map(Integer)
}

/// MurmurHash64A of one word.
fn murmur2(word: u64, seed: u64) -> u64 {
    const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;
    let (multiply, fold) = (|n: u64| n.wrapping_mul(MULTIPLIER), |n: u64| n ^ n >> 47);
    fold(multiply(fold(multiply(seed ^ multiply(8) ^ multiply(fold(multiply(word)))))))
}

fn fnv1a(word: u64, seed: u64) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    word.to_le_bytes().into_iter().fold(0xcbf2_9ce4_8422_2325 ^ seed, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state() -> ScriptState {
        let variables = [("n", Integer(7)), ("int", Integer(1)), ("name", Text("O'Neil".into()))];
        let variables = variables.into_iter().map(|(name, value)| (name.to_owned(), value));
        ScriptState { variables: variables.collect(), random: Draws(fastrand::Rng::with_seed(1)) }
    }

    #[test]
    fn only_variables_that_are_set_are_substituted() {
        let sql = state().substitute("SELECT :n::int, ':n', '12:30', :nn, :é, a[1:n]:".as_bytes());
        assert_eq!(sql.as_bstr(), "SELECT 7::int, '7', '12:30', :nn, :é, a[17]:");
    }

    #[test]
    fn a_mistake_in_an_expression_is_named() {
        let (deepest, too_deep) = ("- ".repeat(499) + ":x", "(".repeat(100_000));
        for (text, cause) in [
            ("", "incomplete"),
            ("1 +", "incomplete"),
            ("1 2", "unexpected \"2\""),
            ("(1", "\")\" is missing"),
            ("n", "unexpected \"n\""),
            ("§", "unexpected"),
            ("1.2.3", "not a number"),
            ("rand(1, 2)", "no function rand"),
            ("random(1)", "wrong number"),
            ("case when true then 1", "\"end\" is missing"),
            (":missing", "-D missing="),
            (":name + 1", "not a number"),
            ("1 % 0", "division by zero"),
            ("9223372036854775807 + 1", "out of range"),
            ("-9223372036854775808 / -1", "out of range"),
            ("int(1e19)", "cannot be an integer"),
            ("1 and true", "not a boolean"),
            ("random(2, 1)", "from 2 to 1"),
            ("random_zipfian(1, 9, 1)", "1.001"),
            ("permute(1, 0, 0)", "above zero"),
            (&deepest, "not set"),
            (&too_deep, "up to 500"),
        ] {
            let result = ScriptExpression::parse(text).and_then(|parsed| state().evaluate(&parsed));
            assert!(result.as_ref().is_err_and(|error| error.contains(cause)), "{result:?}");
        }
    }
}
