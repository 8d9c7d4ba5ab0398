//! Recognises the quals that compare a bare column with a fixed value. An index can serve these,
//! and a histogram can estimate them.

use crate::sql::plan::{Comparison, Expr, Op, Register};

const UNKNOWN_ARRAY_LENGTH: usize = 10;

#[derive(Clone, Copy)]
pub struct ColumnTest<'e> {
    pub column: Register,
    pub test: Test<'e>,
}

/// No NULL passes any of these but the last.
#[derive(Clone, Copy)]
pub enum Test<'e> {
    Equal(&'e Expr),
    In(&'e [Expr]),
    /// `= ANY` of this array.
    InArray(&'e Expr),
    /// `<`, `<=`, `>` or `>=`, with the column on the left.
    Bound(Comparison, &'e Expr),
    NotNull,
    Null,
}

/// The tests that `qual` implies. Columns are the registers that are `local`, and a value is fixed if
/// it reads none of those and is not volatile.
pub fn column_tests<'e>(
    qual: &'e Expr,
    local: &dyn Fn(Register) -> bool,
) -> impl Iterator<Item = ColumnTest<'e>> + use<'e> {
    let is_fixed = |value: &Expr| !value.reads(local) && !value.is_volatile();
    let on = |operand: &Expr, test| {
        let column = operand.as_register().filter(|&register| local(register))?;
        Some(ColumnTest { column, test })
    };
    let compare = |operand, how, value| {
        let test = match how {
            Comparison::Equal => Test::Equal(value),
            Comparison::NotEqual => return None,
            _ => Test::Bound(how, value),
        };
        on(operand, test).filter(|_| is_fixed(value))
    };
    let tests = match (&qual.op, &qual.args[..]) {
        (&Op::Compare(how), [left, right]) => {
            [compare(left, how, right), compare(right, how.mirrored(), left)]
        }
        (Op::Between, [operand, low, high]) => [
            compare(operand, Comparison::GreaterOrEqual, low),
            compare(operand, Comparison::LessOrEqual, high),
        ],
        (Op::In(_), [operand, list @ ..]) => {
            [on(operand, Test::In(list)).filter(|_| list.iter().all(is_fixed)), None]
        }
        (Op::Not, [Expr { op: Op::IsNull, args, .. }]) => [on(&args[0], Test::NotNull), None],
        (Op::IsNull, [operand]) => [on(operand, Test::Null), None],
        (Op::Any { how: Comparison::Equal, .. }, [operand, array]) => {
            [on(operand, Test::InArray(array)).filter(|_| is_fixed(array)), None]
        }
        _ => [None, None],
    };
    tests.into_iter().flatten()
}

/// How many elements `array` has, or is taken to have.
pub fn array_length(array: &Expr) -> usize {
    match &array.op {
        Op::Const(value) => value.as_array().map_or(0, <[_]>::len),
        Op::Array => array.args.len(),
        _ => UNKNOWN_ARRAY_LENGTH,
    }
}
