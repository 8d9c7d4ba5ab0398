use std::hash::{BuildHasher, RandomState};

use proptest::prelude::*;
use proptest::sample::select;

use super::datetime::Civil;
use super::*;

const CX: &dyn Context = &FixedContext::UTC;

fn encoded(ty: Type, value: &Value) -> Vec<u8> {
    let mut field = Vec::new();
    ty.encode(value, &mut field).unwrap();
    field
}

fn binary(ty: Type, value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    ty.write_binary(value, &mut bytes);
    bytes
}

/// The part of a field that an index compares.
fn key(ty: Type, value: &Value) -> Vec<u8> {
    let mut field = encoded(ty, value);
    field.truncate(match ty.key_form() {
        crate::storage::KeyForm::Whole => field.len(),
        crate::storage::KeyForm::DropSuffix(bytes) => field.len() - usize::from(bytes),
        crate::storage::KeyForm::TrimSpaces => {
            field.iter().rposition(|&b| b != b' ').map_or(0, |last| last + 1)
        }
    });
    field
}

/// Values from small domains as well as large ones, so that pairs are often equal or nearly so.
fn values(ty: Type) -> BoxedStrategy<Value> {
    let parsed = |texts: &'static str| texts.prop_map(move |s| ty.parse(&s, CX).unwrap()).boxed();
    match ty {
        Type::Bool => any::<bool>().prop_map_into().boxed(),
        Type::Int2 => any::<i16>().prop_map_into().boxed(),
        Type::Int4 => any::<i32>().prop_map_into().boxed(),
        Type::Int8 => any::<i64>().prop_map_into().boxed(),
        Type::Oid | Type::RegClass => any::<u32>().prop_map_into().boxed(),
        Type::Float4 => proptest::num::f32::ANY.prop_map_into().boxed(),
        Type::Float8 => proptest::num::f64::ANY.prop_map_into().boxed(),
        Type::Numeric(_) => {
            parsed(r"-?[01]{1,2}\.[019]{0,3}|-?[0-9]{1,30}(e-?[0-9]{1,2})?|NaN|-?inf")
        }
        Type::Bytea => any::<Vec<u8>>().prop_map_into().boxed(),
        Type::Date => (-2_451_545..2_145_031_949).prop_map(Value::Date).boxed(),
        Type::Timestamp(_) | Type::TimestampTz(_) => (-211_813_488_000_000_000i64
            ..9_223_371_331_200_000_000)
            .prop_map(Value::Timestamp)
            .boxed(),
        Type::Uuid => any::<[u8; UUID_BYTES]>().prop_map(|bytes| bytes.to_vec().into()).boxed(),
        Type::Interval => prop_oneof![(-2..2, -31..31, -1..2i64), any::<(i32, i32, i64)>()]
            .prop_map(|(months, days, micros)| Interval { months, days, micros }.into())
            .boxed(),
        Type::Char => parsed("[ -~]?"),
        _ => parsed("[ \tab]{0,3}|[^\0]{0,12}"),
    }
}

fn pairs() -> impl Strategy<Value = (Type, Value, Value)> {
    let storable: Vec<_> = Type::ALL.into_iter().filter(|ty| ty.is_storable()).collect();
    prop_oneof![4 => select(storable), 1 => Just(Type::NUMERIC)]
        .prop_flat_map(|ty| (Just(ty), values(ty), values(ty)))
}

fn every_type() -> impl Strategy<Value = Type> {
    let arrays = [Type::Text, Type::Int4].into_iter().filter_map(Type::array);
    select(Type::ALL.into_iter().chain(arrays).collect::<Vec<_>>())
}

fn use_in_every_way(ty: Type, value: Value) {
    ty.to_text(&value, CX);
    binary(ty, &value);
    for cast in Type::ALL.into_iter().filter_map(|to| Cast::find(ty, to, Coercion::Explicit)) {
        if let Err(error) = cast.apply(value.clone(), CX) {
            assert_ne!(error.code, SqlState::INTERNAL_ERROR, "{cast:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(crate::test_rounds(3000)))]

    #[test]
    fn keys_sort_and_hashes_agree_with_values((ty, a, b) in pairs()) {
        prop_assert_eq!(key(ty, &a).cmp(&key(ty, &b)), a.cmp(&b));
        let hasher = RandomState::new();
        prop_assert!(a != b || hasher.hash_one(&a) == hasher.hash_one(&b));
    }

    #[test]
    fn sort_keys_compare_as_values_do_whatever_follows((_, a, b) in pairs(), descending: bool) {
        let key = |value: &Value, next: u8| {
            let mut key = Vec::new();
            value.push_sort_key(descending, false, &mut key);
            [key, vec![next]].concat()
        };
        let order = if descending { b.cmp(&a) } else { a.cmp(&b) };
        prop_assert_eq!(key(&a, 0xff).cmp(&key(&b, 0)), order.then(0xff.cmp(&0)));
        prop_assert!(key(&a, 0) < key(&Value::Null, 0));
    }

    #[test]
    fn every_form_reads_back_unchanged((ty, value, _) in pairs()) {
        let text = ty.to_text(&value, CX);
        for copy in [
            ty.parse(&text, CX),
            ty.parse_binary(&binary(ty, &value), CX),
            ty.decode(&encoded(ty, &value)),
        ] {
            prop_assert_eq!(copy.as_ref(), Ok(&value));
            prop_assert_eq!(&ty.to_text(&copy?, CX), &text);
        }
    }

    #[test]
    fn the_fast_path_of_copy_agrees_with_parsing(
        ty in select(vec![Type::Int2, Type::Int8, Type::Varchar(Some(3)), Type::Bpchar(Some(3))]),
        text in "[-+ ]?[0-9_é ]{0,6}",
    ) {
        let mut field = Vec::new();
        let fast = ty.encode_text(&text, CX, &mut field).map(|()| field);
        prop_assert_eq!(fast, ty.parse(&text, CX).map(|value| encoded(ty, &value)));
    }

    #[test]
    fn no_text_panics(
        ty in every_type(),
        text in r#"(2024-02-29 )?([0-9]{1,11}|[-+:./ eT_{},"\\é]|0x|jan|bc|pm|utc|inf|day|mon|ago|P){0,9}"#,
    ) {
        ty.parse(&text, CX).into_iter().for_each(|value| use_in_every_way(ty, value));
    }

    #[test]
    fn no_bytes_panic(
        ty in every_type(),
        bytes in proptest::collection::vec(prop_oneof![0..4u8, Just(255), any::<u8>()], 0..14),
    ) {
        let _ = ty.decode(&bytes);
        ty.parse_binary(&bytes, CX).into_iter().for_each(|value| use_in_every_way(ty, value));
    }

    #[test]
    fn days_and_calendar_dates_correspond(days in -2_451_545i64..2_145_031_949) {
        prop_assert_eq!(Civil::from_days(days).to_days(), Some(days));
    }

    #[test]
    fn numeric_arithmetic_agrees_with_integers(a in any::<i64>(), b in 1..i64::MAX) {
        let (a, b) = (i128::from(a), i128::from(b));
        let hundredths = |n: i128| Numeric::parse(&format!("{n}e-2")).unwrap();
        let (x, y) = (hundredths(a), Numeric::from(b));
        prop_assert_eq!(x.add(&y)?, hundredths(a + 100 * b));
        prop_assert_eq!(x.multiply(&y)?, hundredths(a * b));
        prop_assert_eq!(x.multiply(&y)?.divide(&y)?, x.clone());
        prop_assert_eq!(x.remainder(&y)?, hundredths(a % (100 * b)));
    }
}

/// Existing data directories depend on these bytes.
#[test]
fn the_stored_form_does_not_change() {
    for (ty, text, field) in [
        (Type::Bool, "t", "01"),
        (Type::Int2, "-2", "7ffe"),
        (Type::Int4, "1", "80000001"),
        (Type::Int8, "258", "8000000000000102"),
        (Type::Oid, "7", "00000007"),
        (Type::Float4, "1", "bff000000000000000"),
        (Type::Float8, "-1", "400fffffffffffff00"),
        (Type::Float8, "-0", "800000000000000001"),
        (Type::Float8, "NaN", "ffffffffffffffff00"),
        (Type::NUMERIC, "12.30", "038000020d1f000002"),
        (Type::NUMERIC, "-12.30", "017ffffdf2e0ff0002"),
        (Type::NUMERIC, "0.0", "020001"),
        (Type::NUMERIC, "NaN", "050000"),
        (Type::Text, "é", "c3a9"),
        (Type::Bpchar(Some(3)), "a", "612020"),
        (Type::Date, "2000-01-02", "80000001"),
        (Type::Interval, "1 mon -30 days 2 us", "8000000000000000000000000000000200000001ffffffe2"),
        (Type::Uuid, "{000102030405060708090A0B0C0D0E0F}", "000102030405060708090a0b0c0d0e0f"),
        (Type::TIMESTAMPTZ, "2000-01-01 01:00:00.000001+01", "8000000000000001"),
    ] {
        assert_eq!(hex(&encoded(ty, &ty.parse(text, CX).unwrap())), field, "{text}::{ty}");
    }
}

#[test]
fn modifiers_survive_packing() {
    for (name, modifiers, typmod) in [
        ("varchar", &[10][..], 14),
        ("character", &[], 5),
        ("numeric", &[10, 2], 655_366),
        ("decimal", &[3, -1], 198_659),
        ("timestamp with time zone", &[3], 3),
        ("double precision", &[], -1),
    ] {
        let ty = Type::from_name(name, modifiers).unwrap();
        assert_eq!(ty.typmod(), typmod, "{ty}");
        assert_eq!(Type::from_oid(ty.oid()).unwrap().with_typmod(typmod), ty);
    }
}

#[test]
fn the_session_zone_applies_across_daylight_saving() {
    let cx = FixedContext(parse_time_zone("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    for (input, output) in [
        ("2024-01-01 12:00Z", "2024-01-01 13:00:00+01"),
        ("2024-07-01 12:00", "2024-07-01 12:00:00+02"),
        ("2024-03-31 02:30", "2024-03-31 03:30:00+02"),
        ("2024-10-27 02:30", "2024-10-27 02:30:00+01"),
        ("99999-07-01 12:00", "99999-07-01 12:00:00+02"),
    ] {
        let ty = Type::TIMESTAMPTZ;
        assert_eq!(ty.to_text(&ty.parse(input, &cx).unwrap(), &cx), output);
    }
}

#[test]
fn regclass_reads_and_prints_quoted_names() {
    let table = Type::RegClass.parse(" PUBLIC . \"My table\" ", CX).unwrap();
    assert_eq!(Type::RegClass.to_text(&table, CX), "\"My table\"");
    let code = |text| Type::RegClass.parse(text, CX).unwrap_err().code.as_str().to_owned();
    assert_eq!(
        ["absent", "My table", "\"open", "a.b"].map(code),
        ["42P01", "42602", "42602", "3F000"]
    );
}

#[test]
fn invalid_utf8_is_named_by_its_bytes() {
    let message = |bytes| utf8(bytes).unwrap_err().message.clone();
    assert!(message(b"caf\xe9 au").ends_with("\"UTF8\": 0xe9 0x20 0x61"));
    assert!(message(b"a\0b").ends_with("\"UTF8\": 0x00"));
}
