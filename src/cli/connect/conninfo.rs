//! libpq's two forms of connection string.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// Values by libpq's keyword, such as `host` or `sslmode`.
pub type Keywords = BTreeMap<String, String>;

pub fn is_connection_string(text: &str) -> bool {
    text.contains("://") || text.contains('=')
}

/// An error never quotes the string, which may hold a password.
pub fn parse(text: &str) -> Result<Keywords, String> {
    match text.strip_prefix("postgresql://").or(text.strip_prefix("postgres://")) {
        Some(rest) => parse_uri(rest),
        None => parse_pairs(text),
    }
}

/// `user:password@host:port/dbname?keyword=value&...`, of which every part may be missing.
fn parse_uri(text: &str) -> Result<Keywords, String> {
    let before_path = &text[..text.find('/').unwrap_or(text.len())];
    let (login, rest) =
        before_path.find('@').map_or(("", text), |at| (&text[..at], &text[at + 1..]));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (address, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = match address.strip_prefix('[').map(|rest| rest.split_once(']')) {
        _ if address.contains(',') => (address, ""),
        Some(Some((host, port))) => (host, port.strip_prefix(':').unwrap_or(port)),
        Some(None) => return Err("the URI's IPv6 address has no closing ]".into()),
        None => address.split_once(':').unwrap_or((address, "")),
    };
    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", host),
        ("port", port),
        ("dbname", dbname),
    ];
    pairs.retain(|(_, value)| !value.is_empty());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        pairs.push(parameter.split_once('=').ok_or("a parameter of the URI has no =")?);
    }
    let decode = |text| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err("the URI is not UTF-8".to_owned()),
    };
    pairs.into_iter().map(|(keyword, value)| Ok((decode(keyword)?, decode(value)?))).collect()
}

/// `keyword = value ...`, where a value may be in single quotes and a backslash escapes.
fn parse_pairs(mut text: &str) -> Result<Keywords, String> {
    let mut keywords = Keywords::new();
    while !text.trim().is_empty() {
        let pair = text.split_once('=').map(|(keyword, rest)| (keyword.trim(), rest.trim_start()));
        let is_word =
            |keyword: &str| keyword.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (keyword, rest) = pair
            .filter(|(keyword, _)| is_word(keyword))
            .ok_or("write the connection as keyword=value pairs, or as a postgresql:// URI")?;
        let quoted = rest.starts_with('\'');
        let (mut characters, mut value) = (rest[usize::from(quoted)..].chars(), String::new());
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if quoted => break,
                Some(c) if quoted || !c.is_whitespace() => value.push(c),
                None if quoted => {
                    return Err(format!("the value of {keyword} has no closing quote"));
                }
                _ => break,
            }
        }
        keywords.insert(keyword.to_owned(), value);
        text = characters.as_str();
    }
    Ok(keywords)
}

/// The inverse of [`parse`].
pub fn to_text(keywords: &Keywords) -> String {
    let pair = |(keyword, value): (&String, &String)| {
        format!("{keyword}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"))
    };
    keywords.iter().map(pair).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_keywords() {
        for (text, expected) in [
            ("postgres://", ""),
            (
                "postgresql://ann:a%3Ab@db:5/x",
                "dbname='x' host='db' password='a:b' port='5' user='ann'",
            ),
            ("postgres://[::1]:7?sslmode=verify-ca", "host='::1' port='7' sslmode='verify-ca'"),
            (
                "postgres://%2Frun/my%20db?port=4&user=a@b",
                "dbname='my db' host='/run' port='4' user='a@b'",
            ),
            ("postgres://a:1?host=b", "host='b' port='1'"),
            (
                r" user = ann  password='it\'s a \\' dbname=a\ b ",
                r"dbname='a b' password='it\'s a \\' user='ann'",
            ),
            ("host='' port=1 port=2", "host='' port='2'"),
        ] {
            assert_eq!(to_text(&parse(text).unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn a_malformed_string_is_refused_without_being_quoted() {
        for text in [
            "password='secret",
            "secret host=a",
            "postgres://[secret",
            "postgres://?secret",
            "mysql://secret",
        ] {
            assert!(!parse(text).unwrap_err().contains("secret"), "{text}");
        }
    }
}
