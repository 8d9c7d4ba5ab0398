//! Functions about the session, types and sizes.

use super::{ANY, Builtin, Invocation, builtin, invalid_parameter};
use crate::error::{Error, Result, SqlState};
use crate::sql::types::Type::{self, Int4, Int8, Name, Oid, RegClass, RegType, Text};
use crate::sql::types::{Numeric, Rounding, UUID_BYTES, Value, check_input_size};

/// Each is 1024 times the one before.
const SIZE_UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];

pub(super) const FUNCTIONS: &[Builtin] = &[
    builtin("version", &[], Text, |_| {
        let (version, cpu) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
        Ok(format!("PostgreSQL 18.0 (elasticbuf {version}) on {cpu}-linux").into())
    }),
    builtin("current_user", &[], Name, user).stable(),
    builtin("current_role", &[], Name, user).stable(),
    builtin("session_user", &[], Name, user).stable(),
    builtin("user", &[], Name, user).stable(),
    builtin("current_catalog", &[], Name, |_| Ok("postgres".into())),
    builtin("current_database", &[], Name, |_| Ok("postgres".into())),
    builtin("pg_typeof", &[ANY], Text, |c| Ok(c.types[0].to_string().into())).called_on_null(),
    builtin("format_type", &[Oid, Int4], Text, format_type).called_on_null(),
    builtin("to_regclass", &[Text], RegClass, look_up).stable(),
    builtin("to_regtype", &[Text], RegType, look_up),
    builtin("gen_random_uuid", &[], Type::Uuid, random_uuid).volatile(),
    builtin("uuidv4", &[], Type::Uuid, random_uuid).volatile(),
    builtin("pg_size_pretty", &[Int8], Text, |c| size_pretty(i128::from(c.int(0)?).into())),
    builtin("pg_size_pretty", &[Type::NUMERIC], Text, |c| size_pretty(c.numeric(0)?.clone())),
    builtin("pg_size_bytes", &[Text], Int8, size_bytes),
];

fn user(c: &Invocation) -> Result<Value> {
    Ok(c.cx.user().into())
}

/// As a cast of the name would, but a missing object gives NULL.
fn look_up(c: &Invocation) -> Result<Value> {
    const MISSING: [SqlState; 3] =
        [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME, SqlState::UNDEFINED_OBJECT];
    match c.result.parse(c.text(0)?, c.cx) {
        Err(error) if MISSING.contains(&error.code) => Ok(Value::Null),
        found => found,
    }
}

fn random_uuid(_: &Invocation) -> Result<Value> {
    let mut bytes = vec![0; UUID_BYTES];
    getrandom::fill(&mut bytes).map_err(|cause| {
        Error::new(SqlState::INTERNAL_ERROR, format!("could not generate random values: {cause}"))
    })?;
    // Version 4, and the variant of RFC 9562.
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    Ok(bytes.into())
}

fn format_type(c: &Invocation) -> Result<Value> {
    let typmod = c.args[1].as_int().unwrap_or(-1) as i32;
    let name = |oid: i64| match Type::from_oid(oid as u32) {
        // Without its length, `character` would mean `character(1)`.
        Some(Type::Bpchar(_)) if c.args[1] == Value::Int(-1) => "bpchar".into(),
        Some(ty) => ty.with_typmod(typmod).to_string(),
        None => "???".into(),
    };
    Ok(c.args[0].as_int().map(name).into())
}

/// Uses the first unit in which the rounded size is below 10240.
fn size_pretty(bytes: Numeric) -> Result<Value> {
    let mut shown = (bytes.clone(), SIZE_UNITS[0]);
    for (power, unit) in (1..).zip(&SIZE_UNITS[1..]) {
        if shown.0.abs() < Numeric::from(10 * 1024) {
            break;
        }
        // 1/1024 is exact in decimal, so only the last step rounds.
        let reciprocal = Numeric::parse(&format!("{}e-{}", 5i128.pow(10 * power), 10 * power))?;
        shown = (bytes.multiply(&reciprocal)?.round(0, Rounding::Nearest)?, unit);
    }
    Ok(format!("{} {}", shown.0, shown.1).into())
}

fn size_bytes(c: &Invocation) -> Result<Value> {
    let text = c.text(0)?;
    check_input_size(Int8, text)?;
    let invalid = || invalid_parameter(format!("invalid size: \"{text}\""));
    let number = text.trim_ascii().trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text.trim_ascii()[number.len()..];
    let number = Numeric::parse(number).map_err(|error| match error.code {
        SqlState::INVALID_TEXT_REPRESENTATION => invalid(),
        _ => error,
    })?;
    let power = match SIZE_UNITS.iter().position(|known| known.eq_ignore_ascii_case(unit)) {
        Some(power) => power,
        None if matches!(unit, "" | "b" | "B") => 0,
        None => {
            return Err(invalid()
                .with_detail(format!("Invalid size unit: \"{unit}\"."))
                .with_hint("Use bytes, B, kB, MB, GB, TB or PB."));
        }
    };
    Ok(number.multiply(&Numeric::from(1 << (10 * power)))?.to_int(Int8)?.into())
}
