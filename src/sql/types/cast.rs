//! Conversions between types, and where each may be applied without being asked for.

use serde::{Deserialize, Serialize};

use super::{Category, Context, Type, Value, check_string_size, datetime, float};
use crate::error::{Error, Result, SqlState};

/// Where a conversion takes place. Each allows all the casts of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    /// Within an expression.
    Implicit,
    /// Into a column.
    Assignment,
    /// By `CAST` or `::`.
    Explicit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cast {
    from: Type,
    to: Type,
    explicit: bool,
}

impl Cast {
    pub fn find(from: Type, to: Type, coercion: Coercion) -> Option<Self> {
        let explicit = coercion == Coercion::Explicit;
        (least_coercion(from.base(), to.base())? <= coercion).then_some(Self { from, to, explicit })
    }

    /// For a cast from one array type to another.
    fn of_elements(self) -> Option<Self> {
        Some(Self { from: self.from.element()?, to: self.to.element()?, ..self })
    }

    /// Whether every value comes out as it went in.
    pub fn is_noop(self) -> bool {
        use Type::*;
        if let Some(of_elements) = self.of_elements() {
            return of_elements.is_noop();
        }
        self.from == self.to
            || self.from.base() == self.to
            || self.from.is_oid() && (self.to.is_oid() || self.to == Int8)
            || matches!(
                (self.from, self.to),
                (Int2, Int4 | Int8)
                    | (Int4, Int8)
                    | (Float4, Float8)
                    | (Text | Varchar(_) | Name | Char | Unknown, Text | Varchar(None))
            )
    }

    /// Whether the result is the same in every session and at every time.
    pub fn is_immutable(self) -> bool {
        use Type::*;
        let textual = |ty: Type| ty == Unknown || ty.category() == Category::String;
        let [from, to] = [self.from, self.to].map(|ty| ty.element().unwrap_or(ty.base()));
        match (from, to) {
            (from, to) if from == to => true,
            (TimestampTz(_), _) | (_, TimestampTz(_)) => false,
            // 'now' and 'today' are valid input.
            (from, Date | Timestamp(_) | RegClass) => !textual(from),
            (RegClass, to) => !textual(to),
            _ => true,
        }
    }

    pub fn apply(self, value: Value, cx: &dyn Context) -> Result<Value> {
        if value.is_null() || self.is_noop() {
            return Ok(value);
        }
        if let (Some(cast), Some(items)) = (self.of_elements(), value.as_array()) {
            let convert =
                |item: &Value| cx.check_interrupts().and_then(|()| cast.apply(item.clone(), cx));
            return items.iter().map(convert).collect::<Result<_>>().map(Value::Array);
        }
        let (from, to) = (self.from.base(), self.to.base());
        let value = if from == to { value } else { convert(value, from, to, cx)? };
        self.to.fit(value, self.explicit)
    }
}

fn least_coercion(from: Type, to: Type) -> Option<Coercion> {
    use Coercion::*;
    use Type::*;
    const WIDENING: [&[Type]; 2] = [
        &[Int2, Int4, Int8, Type::NUMERIC, Float4, Float8],
        &[Date, Type::TIMESTAMP, Type::TIMESTAMPTZ],
    ];
    if from == to || from == Unknown {
        return Some(Implicit);
    }
    if let (Some(from), Some(to)) = (from.element(), to.element()) {
        return least_coercion(from, to);
    }
    for ladder in WIDENING {
        let step = |ty| ladder.iter().position(|&step| step == ty);
        if let (Some(from), Some(to)) = (step(from), step(to)) {
            return Some(if from < to { Implicit } else { Assignment });
        }
    }
    Some(match (from, to) {
        (Int2 | Int4 | Int8 | Oid, _) if to.is_oid() => Implicit,
        (_, Oid) if from.is_oid() => Implicit,
        (_, Int4 | Int8) if from.is_oid() => Assignment,
        (Bool, Int4) | (Int4, Bool) => Explicit,
        (Text | Varchar(_) | Bpchar(_), Text | Varchar(_) | Bpchar(_) | Name) => Implicit,
        (Name | Char, Text) | (Text | Varchar(_), RegClass) => Implicit,
        (Text | Varchar(_) | Bpchar(_), Char) => Assignment,
        _ if to.category() == Category::String => Assignment,
        _ if from.category() == Category::String => Explicit,
        _ => return None,
    })
}

/// Converts between two different types without modifiers.
fn convert(value: Value, from: Type, to: Type, cx: &dyn Context) -> Result<Value> {
    use Type::*;
    let to_string = to.category() == Category::String;
    Ok(match (&value, to) {
        // An oid and an integer are the same 32 bits.
        (&Value::Int(n), _) if to.is_oid() && from != Int8 => (n as u32).into(),
        (&Value::Int(n), Int4) if from.is_oid() => (n as i32).into(),
        (&Value::Int(n), Int2 | Int4 | Int8) => to.checked_int(Some(n))?.into(),
        (&Value::Int(n), _) if to.is_oid() => to.checked_int(Some(n))?.into(),
        (&Value::Int(n), Bool) => (n != 0).into(),
        (&Value::Int(n), Float4) => (n as f32).into(),
        (&Value::Int(n), Float8) => (n as f64).into(),
        (&Value::Int(n), Numeric(_)) => super::Numeric::from(i128::from(n)).into(),
        (&Value::Bool(b), Int4) => i32::from(b).into(),
        (&Value::Bool(b), Text | Varchar(_) | Bpchar(_)) => to.parse(&b.to_string(), cx)?,
        (&Value::Float(x), Int2 | Int4 | Int8) => to.checked_int(float::to_int(x))?.into(),
        (&Value::Float(x), Float4) => float::checked(to, x, x.is_infinite(), x == 0.0)?.into(),
        (&Value::Float(x), Numeric(_)) => {
            // Only the digits that the float type is sure to preserve.
            let decimals = if from == Float4 { 5 } else { 14 };
            super::Numeric::parse(&format!("{x:.decimals$e}"))?.trim_scale().into()
        }
        (Value::Numeric(n), Int2 | Int4 | Int8) => n.to_int(to)?.into(),
        (&Value::Date(days), Timestamp(_)) => Value::Timestamp(datetime::midnight(days)?),
        (&Value::Date(days), TimestampTz(_)) => {
            Value::Timestamp(datetime::to_utc(datetime::midnight(days)?, &cx.time_zone())?)
        }
        (&Value::Timestamp(local), TimestampTz(_)) => {
            Value::Timestamp(datetime::to_utc(local, &cx.time_zone())?)
        }
        (&Value::Timestamp(micros), Timestamp(_) | Date) => {
            let local = if from == Type::TIMESTAMP {
                micros
            } else {
                datetime::to_local(micros, &cx.time_zone())?
            };
            if to == Date { Value::Date(datetime::date_of(local)) } else { Value::Timestamp(local) }
        }
        (Value::Bpchar(text), _) if to_string => to.parse(text.trim_end_matches(' '), cx)?,
        (Value::Bytes(bytes), _) if from == Bytea => {
            check_string_size(2 * bytes.len())?;
            let text = from.to_text(&value, cx);
            cx.check_interrupts().and_then(|()| to.parse(&text, cx))?
        }
        (Value::Text(text), _) => to.parse(text, cx)?,
        _ => to.parse(&from.to_text(&value, cx), cx)?,
    })
}

/// The type to which the branches of a `construct` such as CASE or COALESCE are all converted.
pub fn common_type(construct: &str, types: &[Type]) -> Result<Type> {
    let implicit = |from, to| Cast::find(from, to, Coercion::Implicit).is_some();
    let mut known = types.iter().map(|ty| ty.base()).filter(|&ty| ty != Type::Unknown);
    let Some(mut common) = known.next() else { return Ok(Type::Text) };
    for ty in known {
        if ty.category() != common.category() {
            let message = format!("{construct} types {common} and {ty} cannot be matched");
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        }
        if !common.is_preferred() && implicit(common, ty) && !implicit(ty, common) {
            common = ty;
        }
    }
    if let Some(ty) = types.iter().find(|&&ty| !implicit(ty, common)) {
        let message = format!("{construct} could not convert type {} to {common}", ty.base());
        return Err(Error::new(SqlState::CANNOT_COERCE, message));
    }
    Ok(if types.iter().all(|&ty| ty == types[0]) { types[0] } else { common })
}
