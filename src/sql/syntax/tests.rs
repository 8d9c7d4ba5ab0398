use proptest::prelude::*;

use super::ast::{Expr, ExprKind};
use super::parser::MAX_DEPTH;
use super::{parse, parse_expression};
use crate::error::SqlState;

/// The tree with every operator in parentheses.
fn shape(expr: &Expr) -> String {
    let join = |terms: &[Expr], by: &str| {
        format!("({})", terms.iter().map(shape).collect::<Vec<_>>().join(&format!(" {by} ")))
    };
    match &expr.kind {
        ExprKind::Integer(value) => value.to_string(),
        ExprKind::Decimal(text) => format!("{text}d"),
        ExprKind::String(text) => format!("{text:?}"),
        ExprKind::Column { name, .. } => name.clone(),
        ExprKind::Prefix(symbol, operand) => format!("({symbol} {})", shape(operand)),
        ExprKind::Infix(symbol, operands) => join(&operands[..], symbol),
        ExprKind::And(terms) => join(terms, "and"),
        ExprKind::Or(terms) => join(terms, "or"),
        ExprKind::Between(operands) => join(&operands[..], ".."),
        ExprKind::Not(operand) => format!("(not {})", shape(operand)),
        ExprKind::IsNull(operand) => format!("({} isnull)", shape(operand)),
        ExprKind::Collate(operand, _) => shape(operand),
        ExprKind::Cast(operand, ty) => format!("{}::{}{:?}", shape(operand), ty.name, ty.modifiers),
        ExprKind::Call(call) => format!("{}{}", call.name, join(&call.args, ",")),
        other => format!("{other:?}"),
    }
}

#[test]
fn expressions_group_as_in_postgresql() {
    for (text, expected) in [
        ("1 + 2 * 3 - 4", "((1 + (2 * 3)) - 4)"),
        ("a or b and not c = d or e", "(a or (b and (not (c = d))) or e)"),
        ("a = b is not null", "(not ((a = b) isnull))"),
        ("a between 1 and 2 + 3 and b", "((a .. 1 .. (2 + 3)) and b)"),
        ("a || b not like c || d", "((a || b) !~~ (c || d))"),
        ("- 2 ^ 2", "(-2 ^ 2)"),
        ("-1::text", "(- 1::text[])"),
        ("a<-1", "(a < -1)"),
        ("a+-+-b", "(a + (- (+ (- b))))"),
        ("a !=b", "(a <> b)"),
        ("a OPERATOR(pg_catalog.~) 'x' COLLATE pg_catalog.default", "(a ~ \"x\")"),
        ("-9223372036854775808", "-9223372036854775808"),
        ("9223372036854775808 + 1_000 + .5e-3", "((9223372036854775808d + 1000) + .5e-3d)"),
        ("a::char || b::bpchar", "(a::bpchar[1] || b::bpchar[])"),
        ("a::timestamp(3) with time zone", "a::timestamptz[3]"),
        ("double precision '1'", "\"1\"::float8[]"),
        ("trim(leading 'x' from a)", "ltrim(a , \"x\")"),
        ("substring(a for 2)", "substring(a , 1 , 2)"),
        ("Ab /* x /* y */ */ + -- z\n \"A\"\"b\"", "(ab + A\"b)"),
        (r"'a''\' || E'\n\'''\x41\101\u00e9\ud83d\ude00'", r#"("a'\\" || "\n''AAé😀")"#),
        ("$a$ $$' $a$", "\" $$' \""),
    ] {
        assert_eq!(shape(&parse_expression(text).unwrap()), expected, "{text}");
    }
}

#[test]
fn syntax_errors_point_at_a_character() {
    for (text, message, position) in [
        ("select 'é' frm t", "syntax error at or near \"t\"", 16),
        ("select 1 +", "syntax error at end of input", 11),
        ("select 1 < 2 < 3", "syntax error at or near \"<\"", 14),
        ("select 1; SELEC 2", "syntax error at or near \"SELEC\"", 11),
        ("select 1x", "trailing junk after numeric literal at or near \"1x\"", 8),
        ("select e'a\\", "unterminated quoted string", 8),
        ("create role a password secret", "syntax error after PASSWORD", 24),
    ] {
        let error = parse(text, &|| Ok(())).unwrap_err();
        assert_eq!((error.code, &*error.message), (SqlState::SYNTAX_ERROR, message));
        assert_eq!(error.position, Some(position), "{text}");
    }
}

#[test]
fn the_rest_of_postgresql_is_refused_by_name() {
    for (text, name) in [
        ("with a as (select 1) select 1", "WITH"),
        ("select 1 except select 2", "EXCEPT"),
        ("select distinct on (a) a from t", "DISTINCT ON"),
        ("select count(*) over () from t", "window function"),
        ("select a::interval day to second", "DAY"),
        ("select * from t, lateral (select a) s", "LATERAL"),
        ("select * from a full join b on true", "FULL JOIN"),
        ("select * from t for update skip locked", "SKIP"),
        ("select * from t for share", "FOR SHARE"),
        ("select a collate \"de_DE\"", "de_DE"),
        ("select 1 < any(select 2)", "ANY"),
        ("insert into t values (1) on conflict (a) where b do nothing", "partial"),
        ("update t set a = 1 from u", "FROM"),
        ("begin isolation level serializable", "SERIALIZABLE"),
        ("create temp table t (a int)", "CREATE TEMP"),
        ("create table t (a int generated always as (1) stored)", "generated column"),
        ("create table t (a int unique deferrable)", "DEFERRABLE"),
        ("create table t (a int) partition by range (a)", "PARTITION"),
        ("alter table t add constraint c foreign key (a) references u not valid", "NOT VALID"),
        ("create index on t (a) where a > 0", "partial"),
        ("create index on t (a desc)", "DESC"),
        ("create role r valid until '2030-01-01'", "VALID"),
        ("copy t from '/etc/passwd'", "file"),
        ("vacuum full", "VACUUM FULL"),
        ("explain (analyze, wal) select 1", "EXPLAIN with WAL"),
    ] {
        let error = parse(text, &|| Ok(())).unwrap_err();
        assert_eq!(error.code, SqlState::FEATURE_NOT_SUPPORTED, "{text}: {error}");
        assert!(error.message.contains(name), "{text}: {error}");
    }
}

#[test]
fn height_is_limited_however_it_is_reached() {
    let chain = "+1".repeat(MAX_DEPTH / 4);
    for text in [
        format!("{}1", "(".repeat(100_000)),
        format!("1{}", "+1".repeat(100_000)),
        format!("1{}", "::int".repeat(100_000)),
        format!("{}a", "+-".repeat(100_000)),
        format!("{}true", "not ".repeat(100_000)),
        format!("{}1", "(select ".repeat(100_000)),
        // No one chain is too long, but each stands on the one before.
        format!("{}1{}", "(".repeat(5), format!("{chain})").repeat(5)),
    ] {
        let outcome = crate::sql::tests::on_backend_stack(|| parse_expression(&text).map(drop));
        assert_eq!(outcome.unwrap_err().code, SqlState::STATEMENT_TOO_COMPLEX);
    }
    parse_expression(&format!("a{}", " or a = 1 and b".repeat(10_000))).unwrap();
    parse_expression(&format!("a in (1{})", format!(", 1{chain}").repeat(100))).unwrap();
}

proptest! {
    #[test]
    fn no_text_makes_the_parser_panic(
        start in "(select|insert into t|update t set|create table t|create role r|copy t|set|alter) ",
        rest in r#"(e'|\\u|\\|'|"|\$a?\$?|/\*|\*/|--|é|[-+*<=(),.;:1a ]| (not|null|from|as|in|with|default) ){0,16}"#,
    ) {
        let text = start + &rest;
        if let Err(error) = parse(&text, &|| Ok(())) {
            prop_assert!(error.position.is_some_and(|at| at as usize <= text.chars().count() + 1));
        }
    }
}
