//! Chooses among the overloads of a name by PostgreSQL's rules of type resolution.

use super::{ANY, ANY_ARRAY};
use crate::error::{Error, SqlState};
use crate::sql::types::{Cast, Category, Coercion, Type};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unresolved {
    NoMatch,
    Ambiguous,
}

/// The index of the one signature that suits the `given` types best.
pub fn choose_overload(candidates: &[&[Type]], given: &[Type]) -> Option<usize> {
    let given: Vec<_> = given.iter().map(|ty| ty.base()).collect();
    choose(candidates, &given).ok()
}

pub fn undefined_function(name: &str, given: &[Type]) -> Error {
    Unresolved::NoMatch.function_error(name, given)
}

fn accepts(wanted: Type, given: Type) -> bool {
    wanted == ANY
        || wanted == ANY_ARRAY && matches!(given, Type::Array(_))
        || Cast::find(given, wanted, Coercion::Implicit).is_some()
}

/// Candidates that are still in the running, by their original index.
struct Candidates<'a>(Vec<(usize, &'a [Type])>);

impl Candidates<'_> {
    fn keep_best(&mut self, score: impl Fn(&[Type]) -> usize) {
        let best = self.0.iter().map(|(_, args)| score(args)).max();
        self.0.retain(|(_, args)| Some(score(args)) == best);
    }
}

/// `given` has no modifiers.
pub(super) fn choose(
    candidates: &[impl AsRef<[Type]>],
    given: &[Type],
) -> Result<usize, Unresolved> {
    let count = |args: &[Type], test: &dyn Fn(Type, Type) -> bool| {
        args.iter().zip(given).filter(|&(&wanted, &given)| test(wanted, given)).count()
    };
    let viable = candidates
        .iter()
        .map(AsRef::as_ref)
        .enumerate()
        .filter(|(_, args)| args.len() == given.len() && count(args, &accepts) == given.len());
    let mut remaining = Candidates(viable.collect());
    remaining
        .keep_best(|args| count(args, &|wanted, given| given != Type::Unknown && wanted == given));
    remaining.keep_best(|args| {
        count(args, &|wanted, given| {
            wanted != given && wanted.is_preferred() && wanted.category() == given.category()
        })
    });
    // An untyped literal looks like a string. Failing that, the candidates must agree on its kind.
    for i in (0..given.len()).filter(|&i| given[i] == Type::Unknown) {
        remaining.keep_best(|args| (args[i].category() == Category::String).into());
        if remaining.0.windows(2).all(|pair| pair[0].1[i].category() == pair[1].1[i].category()) {
            remaining.keep_best(|args| args[i].is_preferred().into());
        }
    }
    let mut known = given.iter().filter(|&&ty| ty != Type::Unknown);
    if let Some(&only) = known.next()
        && known.all(|&ty| ty == only)
    {
        remaining.keep_best(|args| args.iter().all(|&wanted| accepts(wanted, only)).into());
    }
    match remaining.0[..] {
        [] => Err(Unresolved::NoMatch),
        [(index, _)] => Ok(index),
        _ => Err(Unresolved::Ambiguous),
    }
}

impl Unresolved {
    pub(super) fn function_error(self, name: &str, given: &[Type]) -> Error {
        let types: Vec<_> = given.iter().map(|ty| ty.base().to_string()).collect();
        let call = format!("function {name}({})", types.join(", "));
        self.error("function", |problem| format!("{call} {problem}"))
    }

    pub(super) fn operator_error(self, name: &str, given: &[Type]) -> Error {
        let mut words: Vec<_> = given.iter().map(|ty| ty.base().to_string()).collect();
        words.insert(words.len().saturating_sub(1), name.into());
        self.error("operator", |problem| format!("operator {problem}: {}", words.join(" ")))
    }

    fn error(self, kind: &str, message: impl Fn(&str) -> String) -> Error {
        let (code, problem, cause) = match self {
            Self::NoMatch => (SqlState::UNDEFINED_FUNCTION, "does not exist", "No"),
            Self::Ambiguous => (SqlState::AMBIGUOUS_FUNCTION, "is not unique", "More than one"),
        };
        Error::new(code, message(problem)).with_hint(format!(
            "{cause} {kind} of that name takes these argument types. An explicit cast may help."
        ))
    }
}
