//! Functions of strings and `bytea`. Positions count characters, from 1.

use super::{ANY, Builtin, Invocation, builtin, invalid_parameter, pattern, regex};
use crate::error::{Error, Result, SqlState};
use crate::sql::types::Type::{self, Bool, Bytea, Int4, Text};
use crate::sql::types::{
    Cast, Coercion, Value, check_input_size, check_now_and_then, check_string_size, hex,
    quote_identifier,
};

pub(super) const OPERATORS: &[Builtin] = &[
    builtin("||", &[Text, Text], Text, |c| join(c, [c.text(0)?, c.text(1)?], "")),
    builtin("||", &[Text, ANY], Text, concatenate_as_text).stable(),
    builtin("||", &[ANY, Text], Text, concatenate_as_text).stable(),
    builtin("||", &[Bytea, Bytea], Bytea, |c| {
        let parts = [c.bytes(0)?, c.bytes(1)?];
        check_string_size(parts[0].len() + parts[1].len())?;
        Ok(parts.concat().into())
    }),
];

pub(super) const FUNCTIONS: &[Builtin] = &[
    builtin("length", &[Text], Int4, length),
    builtin("char_length", &[Text], Int4, length),
    builtin("character_length", &[Text], Int4, length),
    builtin("length", &[Bytea], Int4, octet_length),
    builtin("octet_length", &[Text], Int4, octet_length),
    builtin("octet_length", &[Type::BPCHAR], Int4, octet_length),
    builtin("octet_length", &[Bytea], Int4, octet_length),
    builtin("lower", &[Text], Text, |c| Ok(c.text(0)?.to_ascii_lowercase().into())),
    builtin("upper", &[Text], Text, |c| Ok(c.text(0)?.to_ascii_uppercase().into())),
    builtin("substr", &[Text, Int4], Text, substring),
    builtin("substr", &[Text, Int4, Int4], Text, substring),
    builtin("substring", &[Text, Int4], Text, substring),
    builtin("substring", &[Text, Int4, Int4], Text, substring),
    builtin("substring", &[Text, Text], Text, regex::first_match),
    builtin("left", &[Text, Int4], Text, |c| Ok(split(c.text(0)?, c.int(1)?).0.into())),
    builtin("right", &[Text, Int4], Text, |c| match c.int(1)? {
        0 => Ok("".into()),
        count => Ok(split(c.text(0)?, -count).1.into()),
    }),
    builtin("strpos", &[Text, Text], Int4, position),
    builtin("position", &[Text, Text], Int4, position),
    builtin("starts_with", &[Text, Text], Bool, |c| Ok(c.text(0)?.starts_with(c.text(1)?).into())),
    builtin("btrim", &[Text], Text, trim::<true, true>),
    builtin("btrim", &[Text, Text], Text, trim::<true, true>),
    builtin("ltrim", &[Text], Text, trim::<true, false>),
    builtin("ltrim", &[Text, Text], Text, trim::<true, false>),
    builtin("rtrim", &[Text], Text, trim::<false, true>),
    builtin("rtrim", &[Text, Text], Text, trim::<false, true>),
    builtin("lpad", &[Text, Int4], Text, pad::<true>),
    builtin("lpad", &[Text, Int4, Text], Text, pad::<true>),
    builtin("rpad", &[Text, Int4], Text, pad::<false>),
    builtin("rpad", &[Text, Int4, Text], Text, pad::<false>),
    builtin("repeat", &[Text, Int4], Text, |c| {
        let (text, count) = (c.text(0)?, c.int(1)?.max(0) as usize);
        check_string_size(text.len().saturating_mul(count))?;
        Ok(text.repeat(count).into())
    }),
    builtin("replace", &[Text, Text, Text], Text, |c| match c.text(1)? {
        "" => Ok(c.args[0].clone()),
        old => join(c, c.text(0)?.split(old), c.text(2)?),
    }),
    builtin("reverse", &[Text], Text, reverse),
    builtin("split_part", &[Text, Text, Int4], Text, split_part),
    builtin("concat", &[ANY], Text, |c| concat(c, 0, "")).stable().called_on_null().variadic(),
    builtin("concat_ws", &[Text, ANY], Text, |c| {
        c.args[0].as_str().map_or(Ok(Value::Null), |separator| concat(c, 1, separator))
    })
    .stable()
    .called_on_null()
    .variadic(),
    builtin("ascii", &[Text], Int4, |c| Ok(c.text(0)?.chars().next().map_or(0, u32::from).into())),
    builtin("chr", &[Int4], Text, chr),
    builtin("md5", &[Text], Text, md5),
    builtin("md5", &[Bytea], Text, md5),
    builtin("quote_ident", &[Text], Text, |c| {
        check_input_size(Type::Name, c.text(0)?)?;
        Ok((*quote_identifier(c.text(0)?)).into())
    }),
    builtin("like_escape", &[Text, Text], Text, pattern::like_escape),
];

pub(super) fn join(
    c: &Invocation,
    parts: impl IntoIterator<Item = impl AsRef<str>>,
    separator: &str,
) -> Result<Value> {
    let mut joined = String::new();
    for (i, part) in parts.into_iter().enumerate() {
        c.cx.check_interrupts()?;
        let separator = if i == 0 { "" } else { separator };
        check_string_size(joined.len() + separator.len() + part.as_ref().len())?;
        joined.extend([separator, part.as_ref()]);
    }
    Ok(joined.into())
}

/// `||` casts its operands, where `concat` prints them: the two differ for booleans and `char(n)`.
fn concatenate_as_text(c: &Invocation) -> Result<Value> {
    let text = |i: usize| {
        let cast = Cast::find(c.types[i], Text, Coercion::Explicit);
        cast.ok_or_else(|| c.args[i].mismatch(Text))?.apply(c.args[i].clone(), c.cx)
    };
    join(c, [text(0)?, text(1)?].iter().filter_map(Value::as_str), "")
}

fn concat(c: &Invocation, first: usize, separator: &str) -> Result<Value> {
    let present = c.args.iter().zip(c.types).skip(first).filter(|(value, _)| !value.is_null());
    join(c, present.map(|(value, ty)| ty.to_text(value, c.cx)), separator)
}

fn length(c: &Invocation) -> Result<Value> {
    Ok((c.text(0)?.chars().count() as i64).into())
}

fn octet_length(c: &Invocation) -> Result<Value> {
    Ok((c.bytes(0)?.len() as i64).into())
}

/// Splits after `count` characters, or that many before the end if it is negative.
fn split(text: &str, count: i64) -> (&str, &str) {
    /// Counting the characters of a piece is many times faster than stepping through them.
    const PIECE_BYTES: usize = 4096;
    let from_end = || text.chars().count().saturating_sub(count.unsigned_abs() as usize);
    let (mut left, mut rest) = (usize::try_from(count).unwrap_or_else(|_| from_end()), text);
    while left > PIECE_BYTES && !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
        left -= piece.chars().count();
    }
    let within_rest = rest.char_indices().nth(left).map_or(rest.len(), |(at, _)| at);
    text.split_at(text.len() - rest.len() + within_rest)
}

fn reverse(c: &Invocation) -> Result<Value> {
    let mut reversed = String::with_capacity(c.text(0)?.len());
    for (step, character) in c.text(0)?.chars().rev().enumerate() {
        check_now_and_then(step, c.cx)?;
        reversed.push(character);
    }
    Ok(reversed.into())
}

fn substring(c: &Invocation) -> Result<Value> {
    let start = c.int(1)? - 1;
    let rest = split(c.text(0)?, start.max(0)).1;
    if c.args.len() == 2 {
        return Ok(rest.into());
    }
    match c.int(2)? {
        ..0 => Err(Error::new(SqlState::SUBSTRING_ERROR, "negative substring length not allowed")),
        count => Ok(split(rest, (count + start.min(0)).max(0)).0.into()),
    }
}

fn position(c: &Invocation) -> Result<Value> {
    let text = c.text(0)?;
    Ok(text.find(c.text(1)?).map_or(0, |at| text[..at].chars().count() as i64 + 1).into())
}

fn trim<const START: bool, const END: bool>(c: &Invocation) -> Result<Value> {
    let (mut text, set) = (c.text(0)?, c.text_or(1, " ")?);
    // Both strings may be long, and each character searches the set.
    let trims = |edge: char| c.cx.check_interrupts().map(|()| set.contains(edge));
    while START
        && let Some(first) = text.chars().next()
        && trims(first)?
    {
        text = &text[first.len_utf8()..];
    }
    while END
        && let Some(last) = text.chars().next_back()
        && trims(last)?
    {
        text = &text[..text.len() - last.len_utf8()];
    }
    Ok(text.into())
}

fn pad<const START: bool>(c: &Invocation) -> Result<Value> {
    let width = c.int(1)?.max(0);
    check_string_size(width as usize)?;
    let text = split(c.text(0)?, width).0;
    let missing = width as usize - text.chars().count();
    let pattern = c.text_or(2, " ")?;
    let length = pattern.chars().count().max(1);
    check_string_size(missing / length * pattern.len())?;
    let fill = pattern.repeat(missing / length) + split(pattern, (missing % length) as i64).0;
    join(c, if START { [&fill, text] } else { [text, &fill] }, "")
}

fn split_part(c: &Invocation) -> Result<Value> {
    let (text, delimiter, field) = (c.text(0)?, c.text(1)?, c.int(2)?);
    let parts = || text.split(delimiter).map(|part| c.cx.check_interrupts().map(|()| part));
    let index = match field {
        0 => return Err(invalid_parameter("field position must not be zero")),
        _ if delimiter.is_empty() => return Ok(if field.abs() == 1 { text } else { "" }.into()),
        1.. => field - 1,
        _ => parts().try_fold(field, |index, part| part.map(|_| index + 1))?,
    };
    for (position, part) in (0..=index).zip(parts()) {
        let part = part?;
        if position == index {
            return Ok(part.into());
        }
    }
    Ok("".into())
}

fn chr(c: &Invocation) -> Result<Value> {
    let limit = |message: String| Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message);
    match c.int(0)? {
        ..0 => Err(invalid_parameter("character number must be positive")),
        0 => Err(limit("null character not permitted".into())),
        code => char::from_u32(code as u32)
            .map(|c| c.to_string().into())
            .ok_or_else(|| limit(format!("requested character not valid for encoding: {code}"))),
    }
}

fn md5(c: &Invocation) -> Result<Value> {
    use md5::{Digest, Md5};
    let mut digest = Md5::new();
    for megabyte in c.bytes(0)?.chunks(1 << 20) {
        c.cx.check_interrupts()?;
        digest.update(megabyte);
    }
    Ok(hex(&digest.finalize()).into())
}
