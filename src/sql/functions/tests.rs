//! Resolution, and properties that hold for any input. `tests/sql` checks results.

use proptest::prelude::*;

use super::*;
use crate::sql::types::FixedContext;
use crate::sql::types::Type::*;

const CX: &dyn Context = &FixedContext::UTC;

#[test]
fn operands_are_converted_as_in_postgresql() {
    let (numeric, bpchar) = (Type::NUMERIC, Type::BPCHAR);
    for (name, given, expected) in [
        ("+", [Int2, Int4], [Int4, Int4]),
        ("+", [Int4, Unknown], [Int4, Int4]),
        ("*", [Int8, numeric], [numeric, numeric]),
        ("*", [numeric, Float8], [Float8, Float8]),
        ("-", [Float4, Int4], [Float8, Float8]),
        ("+", [Date, Int2], [Date, Int4]),
        ("=", [Int4, Int8], [Int8, Int8]),
        ("=", [Unknown, Unknown], [Text, Text]),
        ("=", [Varchar(Some(5)), Unknown], [Text, Text]),
        ("=", [Bpchar(Some(5)), Varchar(None)], [bpchar, bpchar]),
        ("=", [Bpchar(Some(5)), Text], [Text, Text]),
        ("=", [Name, Text], [Text, Text]),
        ("=", [Oid, RegClass], [Oid, Oid]),
        ("=", [Oid, Int4], [Oid, Oid]),
        ("<", [Date, Type::TIMESTAMP], [Type::TIMESTAMP; 2]),
        ("||", [Unknown, Unknown], [Text, Text]),
        ("||", [Unknown, Int4], [Text, Int4]),
        ("||", [bpchar, Unknown], [Text, Text]),
        ("||", [Name, Type::VARCHAR], [Text, Text]),
        ("~", [Name, Unknown], [Text, Text]),
        ("~~", [bpchar, Unknown], [bpchar, Text]),
    ] {
        let resolved = resolve_operator(name, &given).map(|function| function.args);
        assert_eq!(resolved, Ok(expected.to_vec()), "{given:?} {name}");
    }
}

#[test]
fn an_unresolved_call_names_its_types() {
    let error = resolve_operator("=", &[Int4, Text]).unwrap_err();
    assert_eq!(error.message, "operator does not exist: integer = text");
    let error = resolve_operator("+", &[Unknown, Unknown]).unwrap_err();
    assert_eq!(error.code, SqlState::AMBIGUOUS_FUNCTION);
    let error = resolve_function("round", &[Float8, Int4]).unwrap_err();
    assert_eq!(error.message, "function round(double precision, integer) does not exist");
}

fn extremes(ty: Type) -> Vec<Value> {
    let texts: &[&str] = match ty {
        Bool => &["t"],
        Int2 => &["-32768", "-1", "0", "32767"],
        Int4 => &["-2147483648", "-1", "0", "2", "2147483647"],
        Int8 => &["-9223372036854775808", "-1", "0", "9223372036854775807"],
        Oid => &["0", "1042", "1700"],
        Float4 => &["-inf", "-1.5", "0", "3e38", "nan"],
        Float8 => &["-inf", "-1.5", "0", "5e-324", "1e308", "nan"],
        Numeric(_) => &["-inf", "-1.5", "0", "1e-300", "1e300", "nan"],
        Date => &["-infinity", "4714-11-24 BC", "5874897-12-31"],
        Timestamp(_) | TimestampTz(_) => &["infinity", "4714-11-24 BC", "294276-12-31 23:59:59"],
        Array(_) => &["{}", "{a,NULL}"],
        Interval => &[
            "-infinity",
            "-2147483648 mons -2147483648 days",
            "0",
            "1.5 mons",
            "2562047788:00:54.775807",
        ],
        Bytea => &["", "\\xff"],
        _ => &["", "é%\\", "[(", "week", "epoch", "year", "-15"],
    };
    texts.iter().map(|text| ty.parse(text, CX).unwrap()).collect()
}

#[test]
fn every_builtin_survives_extreme_arguments_and_keeps_to_its_type() {
    for builtin in OPERATORS.iter().chain(FUNCTIONS).copied().flatten() {
        let function = builtin.instantiate(builtin.args);
        let mut calls = vec![vec![]];
        for &ty in &function.args {
            let extend = |call: &Vec<Value>| {
                let longer = extremes(ty).into_iter().map(|value| [&call[..], &[value]].concat());
                longer.collect::<Vec<_>>()
            };
            calls = calls.iter().flat_map(extend).collect();
        }
        for args in calls {
            match function.call(&args, CX) {
                Ok(Value::Null) => {}
                Ok(value) => {
                    let copy = function.result.parse(&function.result.to_text(&value, CX), CX);
                    assert_eq!(copy, Ok(value), "{}{args:?}", builtin.name);
                }
                Err(error) => assert_ne!(error.code, SqlState::INTERNAL_ERROR, "{error}"),
            }
        }
    }
}

fn like_by_definition(text: &[char], pattern: &[char]) -> bool {
    match (text, pattern) {
        (_, ['%', rest @ ..]) => (0..=text.len()).any(|n| like_by_definition(&text[n..], rest)),
        ([c, text @ ..], [p, rest @ ..]) => (*p == '_' || p == c) && like_by_definition(text, rest),
        _ => text.is_empty() && pattern.is_empty(),
    }
}

proptest! {
    #[test]
    fn like_follows_its_definition(text in "[aé]{0,6}", pattern in "[aé%_]{0,6}") {
        let chars = |s: &str| s.chars().collect::<Vec<_>>();
        let expected = like_by_definition(&chars(&text), &chars(&pattern));
        prop_assert_eq!(pattern::like(&text, &pattern, false, CX), Ok(expected));
    }

    #[test]
    fn merging_two_parts_equals_one_pass(
        rows in proptest::collection::vec(proptest::option::of(any::<i64>()), 0..8),
        split in 0..8usize,
    ) {
        for (name, ty) in [
            ("count", Int8), ("sum", Int8), ("avg", Type::NUMERIC), ("min", Int8), ("max", Text),
            ("string_agg", Text),
        ] {
            let arity = if name == "string_agg" { 2 } else { 1 };
            let aggregate = resolve_aggregate(name, &vec![ty; arity])?;
            let over = |rows: &[Option<i64>]| {
                let mut accumulator = aggregate.start();
                for row in rows {
                    let value = row.map(|n| ty.parse(&n.to_string(), CX).unwrap());
                    accumulator.add(&vec![value.into(); arity]).unwrap();
                }
                accumulator
            };
            let (first, second) = rows.split_at(split.min(rows.len()));
            let mut merged = over(first);
            merged.merge(over(second))?;
            prop_assert_eq!(merged.finish(), over(&rows).finish());
        }
    }
}
