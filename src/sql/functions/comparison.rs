//! The six comparisons, which are [`Value`](crate::sql::types::Value)'s order for every type.

use super::overload::{self, Unresolved};
use super::{ANY, Builtin, Function, builtin};
use crate::sql::types::Type::{self, *};

const OPERATORS: &[Builtin] = &[
    builtin("=", &[ANY, ANY], Bool, |c| Ok((c.args[0] == c.args[1]).into())),
    builtin("<>", &[ANY, ANY], Bool, |c| Ok((c.args[0] != c.args[1]).into())),
    builtin("<", &[ANY, ANY], Bool, |c| Ok((c.args[0] < c.args[1]).into())),
    builtin("<=", &[ANY, ANY], Bool, |c| Ok((c.args[0] <= c.args[1]).into())),
    builtin(">", &[ANY, ANY], Bool, |c| Ok((c.args[0] > c.args[1]).into())),
    builtin(">=", &[ANY, ANY], Bool, |c| Ok((c.args[0] >= c.args[1]).into())),
];

/// The other types compare as `text` or `oid`, or not at all.
fn has_own_order(ty: Type) -> bool {
    !matches!(ty, Varchar(_) | RegClass | RegType | RegNamespace | Void | Unknown)
}

/// `None` if `name` is not a comparison.
pub(super) fn resolve(name: &str, given: &[Type]) -> Option<Result<Function, Unresolved>> {
    let operator = OPERATORS.iter().find(|operator| operator.name == name)?;
    let operands = match *given {
        [left, right] if left == right && has_own_order(left) => Ok([left; 2]),
        [Unknown, known] | [known, Unknown] if has_own_order(known) => Ok([known; 2]),
        _ => {
            let ordered = Type::ALL.into_iter().filter(|&ty| has_own_order(ty));
            let candidates: Vec<_> = ordered.map(|ty| [ty; 2]).collect();
            overload::choose(&candidates, given).map(|chosen| candidates[chosen])
        }
    };
    Some(operands.map(|operands| operator.instantiate(&operands)))
}
