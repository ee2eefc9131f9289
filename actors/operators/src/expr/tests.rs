use std::collections::BTreeMap;

use millrace_config::Document;
use millrace_formats::value::{Printer, parse_column};
use millrace_formats::{Field, Schema};

use super::*;

/// Two records. Most cases look at the first.
const FIELDS: [(&str, &str, [&str; 2]); 12] = [
    ("n", "int", ["7", "0"]),
    ("big", "int", ["9223372036854775807", "-9223372036854775808"]),
    ("none", "int", ["", ""]),
    ("rate", "decimal(10,6)", ["0.0125", "-1.5"]),
    ("f", "float", ["2.5", "1e308"]),
    ("s", "text", ["héllo", "12"]),
    ("blank", "text", ["", ""]),
    ("at", "timestamp", ["2026-03-28T23:30:15Z", "2026-01-31T11:00:00Z"]),
    ("user", "text", ["u", "v"]),
    ("Odd Name", "bool", ["true", "false"]),
    (
        "legs",
        "list(struct(to text, up int, fees list(decimal(3,1))))",
        [r#"[{"to":"a","up":5,"fees":[1.5,2]},null,{"to":"b","up":0},{"up":7,"fees":[4]}]"#, ""],
    ),
    ("place", "struct(cell int, Area text)", [r#"{"cell":3,"Area":"x"}"#, ""]),
];

/// Each record's value or error, or else the mistake that `check` finds.
fn run_yaml(yaml: &str, parameter: &str) -> Result<(Vec<String>, String), String> {
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    let fields: Vec<Field> = FIELDS.iter().map(|(name, ty, _)| Field::new(*name, ty.parse().unwrap())).collect();
    let column = |(field, (_, _, values)): (&Field, &(&str, &str, [&str; 2]))| {
        parse_column(field.ty, &zone, values.iter().map(|text| text.as_bytes()), &mut |_, why| panic!("{why}"))
    };
    let columns: Vec<ArrayRef> = fields.iter().zip(&FIELDS).map(column).collect();
    let document = Document::parse("f", yaml, &BTreeMap::from([("p".into(), parameter.into())]), &|_| None);
    let stream = Stream::of(Some(Schema { fields }));
    let expression = Expression::read(&document.root().entries().unwrap()[0].1, Scope { stream: &stream, zone: &zone });
    let expression = document.finish(expression).map_err(|problems| {
        let shown = problems.list().iter().map(|p| format!("{}:{} {} | {}", p.line, p.column, p.message, p.help));
        shown.collect::<Vec<_>>().join("\n")
    })?;
    let mut errors = RowErrors::new();
    let values = expression.evaluate(&columns, &BooleanBuffer::new_set(2), &mut errors);
    assert_eq!(values.data_type(), &expression.ty().arrow(), "{yaml}");
    let show = |row| match errors.get(&row) {
        Some(error) => format!("error: {}", error.split(", in `").next().unwrap()),
        None => Printer::new(expression.ty(), &values).text(row).unwrap_or("NULL".into()),
    };
    Ok(((0..2).map(show).collect(), expression.ty().to_string()))
}

fn run(sql: &str) -> Result<(Vec<String>, String), String> {
    run_yaml(&format!("v: >-\n  {sql}"), "")
}

#[rustfmt::skip]
const PINNED: &[(&str, &str)] = &[
    ("place.cell + 1", "4"), ("PLACE.area", "x"), ("legs[1].to", "a"), ("legs[-1].fees[1]", "4.0"), ("legs[2].to", "NULL"), ("legs[n].to", "NULL"), ("legs[1].up div 2", "2"),
    ("legs.up", "[5,null,0,7]"), ("length(legs)", "4"), ("list_count(legs.to)", "2"), ("list_sum(legs.up)", "12"), ("list_min(legs.to)", "a"), ("list_max(legs.up)", "7"),
    ("flatten(legs.fees)", "[1.5,2.0,4.0]"), ("list_sum(flatten(legs.fees))", "7.5"), ("list_filter(legs, leg -> leg.up > 0).up", "[5,7]"), ("list_sum(list_filter(legs.up, up -> up > big))", "0"),
    ("list_transform(legs.up, n -> n * place.cell)", "[15,null,0,21]"), ("list_transform(legs, l -> list_sum(list_transform(l.fees, fee -> fee * l.up + n)))", "[31.5,null,null,35.0]"),
    ("list_transform(legs, l -> try(n div l.up))", "[1,null,null,1]"), ("list_contains(legs.up, 7.0)", "true"), ("list_contains(legs.to, s)", "false"), ("list_join(legs.up, '+')", "5+0+7"), ("list_distinct([2, NULL, 1, 2])", "[2,1]"),
    ("list(n, 1.5, NULL)", "[7.0,1.5,null]"), ("[s][1]", "héllo"), ("struct(n, place.cell, s || '!' AS t)", r#"{"n":7,"cell":3,"t":"héllo!"}"#), ("string_split('a,,b', ',')", r#"["a","","b"]"#),
    ("legs.up = [5, NULL, 0, 7]", "true"), ("[n, 1] < [n, 2]", "true"), ("place IS DISTINCT FROM place", "false"), ("CASE WHEN n > 0 THEN legs.up ELSE [1] END", "[5,null,0,7]"),
    ("coalesce(legs[2], legs[3]).to", "b"), ("CAST(place AS text)", r#"{"cell":3,"Area":"x"}"#), ("CAST('[1]' AS list(int))", "[1]"), ("CAST(legs.up AS \"list(decimal(2,1))\")", "[5.0,null,0.0,7.0]"),
    ("expand_prefixes('+44, 0098-0101;44')", r#"["44","0098","0099","0100","0101"]"#), ("expand_prefixes('211, 30', '+49')", r#"["49211","4930"]"#),
    ("n + 1 - 2 * 3", "2"), ("-n", "-7"), ("n div 2", "3"), ("-n div 2", "-3"), ("1 + n * 2 div (1 + 2) * 2", "9"), ("n div div(n, 2)", "2"), ("-n % 4", "-3"), ("N + none", "NULL"),
    ("0.1 + 0.2", "0.3"), ("rate * n", "0.087500"), ("rate * 1.5", "0.0187500"), ("n / 3.0", "2.333333"),
    ("rate / 3", "0.004166666667"), ("-2.0 / 3", "-0.6666667"), ("7.5 div 2", "3"), ("7.5 % 2", "1.5"),
    ("CAST(big AS decimal(38,10)) / 1000000.0000000000", "9223372036854.7758070000000000"),
    ("big + 1.0", "9223372036854775808.0"), ("f * 2", "5.0"), ("f + 0.25", "2.75"), ("1e3", "1000.0"),
    ("-9223372036854775808", "-9223372036854775808"), ("s || '''!'", "héllo'!"), ("s || blank", "NULL"), ("x'0aFF'", "0aff"),
    ("n = 7.0", "true"), ("rate < 0.0126", "true"), ("s <> 'a' AND s != 'b'", "true"), ("n > none", "NULL"),
    ("none > 1 AND false", "false"), ("none > 1 AND true", "NULL"), ("none > 1 OR true", "true"), ("NOT none > 1", "NULL"),
    ("none IS NULL", "true"), ("n IS NOT NULL", "true"), ("none IS DISTINCT FROM n", "true"),
    ("none IS NOT DISTINCT FROM NULL", "true"), ("(none > 1) IS NOT TRUE", "true"), ("\"Odd Name\" IS FALSE", "false"),
    ("n BETWEEN 7 AND 8", "true"), ("n NOT BETWEEN 1 AND 6.5", "true"), ("n IN (1, 7)", "true"), ("n NOT IN (1, NULL)", "NULL"),
    ("n IN (0,1,2,3,4,5,6,7,8)", "true"), ("n IN (0,1,2,3,4,5,6,8,9)", "false"), ("n IN (0,1,2,3,4,5,6,8,NULL)", "NULL"),
    ("none IN (0,1,2,3,4,5,6,7,8)", "NULL"), ("s LIKE 'h_l%'", "true"), ("s NOT ILIKE 'HÉ%'", "false"), ("user", "u"),
    ("CASE WHEN none > 0 THEN 1 WHEN n > 0 THEN rate ELSE 0 END", "0.012500"), ("CASE n WHEN 1 THEN 'a' END", "NULL"),
    ("at > '2026-03-29'", "true"), ("at = TIMESTAMP '2026-03-29 00:30:15'", "true"), ("at >= DATE '2026-03-29'", "true"),
    ("at + INTERVAL '1 day'", "2026-03-29T22:30:15Z"), ("at + INTERVAL '24' HOUR", "2026-03-29T23:30:15Z"),
    ("at - INTERVAL '1 month'", "2026-02-27T23:30:15Z"), ("at + n * INTERVAL '2 seconds'", "2026-03-28T23:30:29Z"),
    ("CAST(f AS int)", "3"), ("CAST(-2.5 AS bigint)", "-3"), ("rate::decimal(4,3)", "0.013"), ("CAST(rate AS float)", "0.0125"),
    ("CAST(f AS numeric(3,2))", "2.50"), ("CAST(rate AS text)", "0.012500"), ("CAST('007' AS int)", "7"),
    ("CAST(at AS date)", "2026-03-29"), ("CAST(n > 1 AS int)", "1"), ("CAST(NULL AS date)", "NULL"),
    ("coalesce(none, NULL, n, 1)", "7"), ("nullif(n, 7)", "NULL"), ("nullif(n, 8)", "7"), ("least(none, n, 9)", "7"),
    ("greatest(n, none, 7.5)", "7.5"), ("abs(-n)", "7"), ("abs(-rate)", "0.012500"), ("abs(-f)", "2.5"),
    ("round(rate, 3)", "0.013"), ("round(-2.5)", "-3"), ("round(9.99, 1)", "10.0"), ("round(f)", "3.0"), ("round(n, 2)", "7"),
    ("floor(-rate)", "-1"), ("floor(f)", "2.0"), ("ceil(rate)", "1"), ("ceil(-rate)", "0"), ("div(n, 2)", "3"), ("mod(n, 4)", "3"),
    ("length(s)", "5"), ("upper(s)", "HÉLLO"), ("lower('ÀB')", "àb"), ("reverse(s)", "olléh"), ("trim('  a ')", "a"),
    ("trim(s, 'oh')", "éll"), ("trim(LEADING 'h' FROM s)", "éllo"), ("ltrim('0012', '0')", "12"), ("rtrim('12FF', 'F')", "12"),
    ("substr(s, 2, 3)", "éll"), ("substr(s, 0, 2)", "h"), ("substring(s FROM 4)", "lo"), ("substr(s, 9)", ""),
    ("left(s, 2)", "hé"), ("left(s, -1)", "héll"), ("right(s, 2)", "lo"), ("right(s, -1)", "éllo"), ("right(s, big)", "héllo"),
    ("lpad(s, 8, 'ab')", "abahéllo"), ("lpad(s, 2)", "hé"), ("rpad(s, 6)", "héllo "), ("replace(s, 'l', '')", "héo"),
    ("replace(s, '', 'x')", "héllo"), ("concat(s, blank, '!')", "héllo!"), ("split_part('a-b-c', '-', 2)", "b"),
    ("split_part('a-b-c', '-', -1)", "c"), ("split_part('a', '-', 2)", ""), ("strpos(s, 'l')", "3"), ("position('x' IN s)", "0"),
    ("starts_with(s, 'hé')", "true"), ("ends_with(s, 'x')", "false"), ("regexp_like(s, '^H', 'i')", "true"),
    ("regexp_extract(s, '(l+)o', 1)", "ll"), ("regexp_extract(s, 'x')", "NULL"), ("regexp_replace(s, 'l', '$1')", "hé$1lo"),
    (r"regexp_replace('1234', '(.)(.)', '\2\1', 'g')", "2143"), ("to_timestamp('01.07.2026', '%d.%m.%Y')", "2026-06-30T22:00:00Z"),
    ("to_timestamp('20260701 10 +0530', '%Y%m%d %H %z')", "2026-07-01T04:30:00Z"), ("to_timestamp('60', '%s')", "1970-01-01T00:01:00Z"),
    ("to_char(at, '%d.%m. %H:%M %z')", "29.03. 00:30 +0100"), ("from_unixtime(n)", "1970-01-01T00:00:07Z"),
    ("to_unixtime(at)", "1774740615"), ("date_part('dow', at)", "0"), ("extract(hour FROM at)", "0"), ("date_part('week', at)", "13"),
    ("date_trunc('hour', at)", "2026-03-28T23:00:00Z"), ("date_trunc('day', at)", "2026-03-28T23:00:00Z"),
    ("date_trunc('week', at)", "2026-03-22T23:00:00Z"), ("date_trunc('month', at)", "2026-02-28T23:00:00Z"),
    ("date_trunc('year', at)", "2025-12-31T23:00:00Z"), ("date_diff('hour', at, at + INTERVAL '1 day')", "23"),
    ("date_diff('day', at, at + INTERVAL '1 day')", "1"), ("date_diff('month', '2026-01-30', at)", "1"),
    ("to_char(at, '%H:%M %z', 'Asia/Kolkata')", "05:00 +0530"), ("date_part('day', at, 'UTC')", "28"),
    ("date_trunc('day', at, 'America/New_York')", "2026-03-28T04:00:00Z"), ("to_char(at, '%H', blank)", "NULL"),
    ("to_timestamp('01.07.2026', '%d.%m.%Y', 'Asia/Tokyo')", "2026-06-30T15:00:00Z"),
    ("to_timestamp('1500', 'epoch_millis')", "1970-01-01T00:00:01.5Z"), ("try(CAST(s AS int))", "NULL"), ("try(n + 1)", "8"),
    ("round(rate, 3, 'half_even')", "0.012"), ("round(-0.0135, 3, 'half_even')", "-0.014"), ("round(rate, 3, 'half_down')", "0.012"),
    ("round(-rate, 3, 'HALF_UP')", "-0.013"), ("round(-rate, 1, 'up')", "-0.1"), ("round(rate, 4, 'up')", "0.0125"),
    ("round(-1.99, 1, 'down')", "-1.9"), ("round(-1.99, 1, 'ceiling')", "-1.9"), ("round(9.01, 0, 'ceiling')", "10"),
    ("round(-1.01, 1, 'floor')", "-1.1"), ("round(1.5, 3, 'floor')", "1.500"),
    ("billed_seconds(n, '60/1')", "60"), ("billed_seconds(31, ' 30 / 6 ')", "36"), ("billed_seconds(n, 1, 4)", "9"), ("billed_seconds(60.001, 60, 60)", "120"),
    ("billed_seconds(0, '60/1')", "0"), ("billed_seconds(n, blank)", "NULL"), ("time_bands(at, 7200, 'early sun 00:00-03:00; late').part_seconds", "[5385,1815]"),
    ("tbcd(x'62021132547698f0')", "262011234567890"), ("tbcd(x'1a00fbff')", "*100#"), ("bcd(x'00123f')", "00123"),
    ("to_hex(x'0AFF')", "0aff"), ("from_hex('0aFF')", "0aff"), ("e164('030 / 123-45', '49')", "493012345"),
    ("e164('0044 20 7946 0000', '49')", "442079460000"), ("e164('+44 (0)20 7946 0000', '49')", "442079460000"),
    ("e164('1 (202) 555-0143', '1', '011', '1')", "12025550143"), ("e164('202.555.0143', '1', '011', '1')", "12025550143"),
    ("e164('06 1234 5678', '39', '00', '')", "390612345678"),
    ("sha256('abc')", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
    ("hmac_sha256('what do ya want for nothing?', 'Jefe')", "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"),
];

#[test]
fn every_operator_and_function_gives_its_pinned_value() {
    let wrong: Vec<_> = (PINNED.iter().map(|(sql, value)| (sql, value, run(sql).map(|(values, _)| values[0].clone()))))
        .filter(|(_, value, found)| found.as_deref() != Ok(**value))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_function_is_pinned_and_in_the_manual() {
    let manual = include_str!("../../../../docs/expressions.md");
    for signature in functions::signatures() {
        let call = format!("{}(", functions::name_of(signature));
        assert!(PINNED.iter().any(|(sql, _)| sql.starts_with(&call)), "{signature} is not pinned");
        assert!(manual.contains(&format!("`{signature}`")), "{signature} is not in the manual");
    }
}

#[test]
fn a_mistake_with_a_list_or_a_struct_is_found_by_check() {
    for (sql, said) in [
        ("legs[0]", "the first entry is [1]"),
        ("legs.upp", "did you mean `up`?"),
        ("n.x", "int has no members"),
        ("place[1]", "expected a list"),
        ("list_sum(legs)", "name a member"),
        ("list_sum(legs.fees)", "flatten"),
        ("list_filter(legs, leg -> leg.up)", "expected a condition"),
        ("list_filter(legs, true)", "must name the entry"),
        ("least(legs, legs)", "expected plain values"),
        ("struct(n + 1)", "AS name"),
        ("legs = place", "do not mix"),
        ("expand_prefixes('1-242')", "same length"),
        ("expand_prefixes('4471, 72')", "may be short"),
        ("expand_prefixes('44 77')", "not a code"),
        ("expand_prefixes('100000-999999')", "10000 codes"),
    ] {
        let found = run(sql).unwrap_err();
        assert!(found.contains(said), "{sql}: {found}");
    }
}

#[test]
fn money_keeps_its_type() {
    for (sql, ty) in [
        ("1.5", "decimal(2,1)"),
        ("rate * n", "decimal(29,6)"),
        ("rate * 60", "decimal(12,6)"),
        ("rate + 0.5", "decimal(11,6)"),
        ("rate / 60", "decimal(16,12)"),
        ("round(rate, 2)", "decimal(7,2)"),
        ("coalesce(rate, 0)", "decimal(10,6)"),
        ("rate * f", "float"),
    ] {
        assert_eq!(run(sql).unwrap().1, ty, "{sql}");
    }
}

#[test]
fn an_error_belongs_to_its_record_and_only_if_it_is_reached() {
    for (sql, values) in [
        ("14 div n", ["2", "error: division by zero"]),
        ("list_transform(legs, leg -> 1 div leg.up)", ["error: division by zero", "NULL"]),
        ("list_transform([1, n], x -> 7 div x)", ["[7,1]", "error: division by zero"]),
        ("list_sum([big, n])", ["error: overflow", "-9223372036854775808"]),
        ("coalesce(legs.up, [n])", ["[5,null,0,7]", "[0]"]),
        ("place.cell", ["3", "NULL"]),
        ("expand_prefixes(s)", ["error: `héllo` is not a code or a range of codes", "[\"12\"]"]),
        ("1.4 / n", ["0.2000000", "error: division by zero"]),
        ("big + 1", ["error: overflow", "-9223372036854775807"]),
        ("-big", ["-9223372036854775807", "error: overflow"]),
        ("abs(big) > 0", ["true", "error: overflow"]),
        ("big div -1 < 0", ["true", "error: overflow"]),
        ("f * 10", ["25.0", "error: overflow"]),
        ("CAST(f AS int)", ["3", "error: overflow"]),
        ("CAST(rate AS decimal(2,2))", ["0.01", "error: overflow"]),
        ("n * 9000000000000000000.0 * big > 0", ["error: overflow", "false"]),
        ("CAST(s AS int)", ["error: `héllo` is not a number (the type is int)", "12"]),
        ("lpad(s, big)", ["error: padding past the limit of 10000 characters", ""]),
        ("substr(s, big, big)", ["", "error: a negative count"]),
        ("from_unixtime(n * 99999999999)", ["error: a time outside the years 1 to 9999", "1970-01-01T00:00:00Z"]),
        ("at + big * INTERVAL '1 day'", ["error: overflow", "error: overflow"]),
        ("CASE WHEN n = 0 THEN 0 ELSE 14 div n END", ["2", "0"]),
        ("n <> 0 AND 14 div n = 2", ["true", "false"]),
        ("n = 0 OR 14 div n = 3", ["false", "true"]),
        ("coalesce(n, 1 div n)", ["7", "0"]),
        ("coalesce(try(14 div n), -1)", ["2", "-1"]),
        ("try(14 div n = 2 OR true)", ["true", "NULL"]),
        ("try(n) + 14 div n", ["9", "error: division by zero"]),
        (
            "e164(s, '49')",
            ["error: `héllo` is not a phone number", "error: `12` fits no numbering plan, as dialled in +49"],
        ),
        ("e164('+1234567890123456', user)", ["error: `u` is not a country code", "error: `v` is not a country code"]),
        (
            "tbcd(from_hex(CASE n WHEN 7 THEN '1f' ELSE 'f1' END))",
            ["error: the value is not TBCD: it has digits after the filler", "1"],
        ),
        ("bcd(from_hex(CASE n WHEN 7 THEN '1a' ELSE '1f' END))", ["error: the value is not BCD", "1"]),
        ("to_char(at, '%H', CASE n WHEN 7 THEN s ELSE 'Asia/Tokyo' END)", ["error: unknown time zone `héllo`", "20"]),
    ] {
        assert_eq!(run(sql).unwrap().0, values, "{sql}");
    }
}

#[test]
fn what_would_be_silently_wrong_is_refused() {
    for (sql, said) in [
        ("s = 12", "2:3 text and int do not mix"),
        ("n IN (1, '2')", "int and text do not mix"),
        ("s || n", "expected text, found int"),
        ("1 + n / 2", "2:7 `int / int`"),
        ("n = NULL", "IS NULL"),
        ("at > now()", "2:8 `now` would give another value"),
        ("random()", "on a replay"),
        ("current_timestamp", "on a replay"),
        ("at + 1", "INTERVAL"),
        ("at - at", "date_diff"),
        ("at > 'yesterday'", "fails for every record"),
        ("1 div 0", "division by zero"),
        ("n AND true", "expected a condition"),
        ("rte + rate + rte", "2:3 unknown field `rte` | did you mean `rate`?\n2:16 unknown field `rte`"),
        ("s = \"VOICE\"", "text stands in single quotes"),
        ("lenght(s)", "did you mean `length`?"),
        ("substr(s, 1, 2) || left(s)", "write left(text, count)"),
        ("sum(n)", "of an `aggregate`"),
        ("CAST(n AS decimal)", "decimal(p,s)"),
        ("regexp_like(s, '(')", "not a valid regular expression"),
        (r"regexp_replace(s, 'a', '\1')", "no group 1"),
        ("to_timestamp(s, 'YYYY-MM-DD')", "no directive"),
        ("to_timestamp(s, '%H:%M')", "cannot give a time"),
        ("round(rate, 2, 'half_evn')", "did you mean `half_even`?"),
        ("round(f, 2, 'up')", "CAST it to a decimal"),
        ("to_char(at, '%H', 'localtime')", "unknown time zone"),
        ("hmac_sha256(s, '')", "the key is empty"),
        ("n n", "2:5 expected an operator"),
        ("n +", "not valid SQL"),
        ("'open", "not valid SQL"),
        ("(SELECT 1)", "not supported"),
        ("NULL", "has no type"),
    ] {
        assert!(run(sql).is_err_and(|mistake| mistake.contains(said)), "{sql}: {:?}", run(sql));
    }
}

#[test]
fn quotes_that_yaml_took_off_are_noticed() {
    for yaml in ["v: 's'", "v: '007'", "v: \"007\"", "v: 'VOICE'", "v: '2026-01-01'", "v: ''", "v: '${p}'"] {
        assert!(run_yaml(yaml, "1").unwrap_err().contains("YAML takes the quotes off"), "{yaml}");
    }
    assert!(run_yaml("v: 'not rated'", "").is_err());
    for (yaml, value) in [("v: \"'007'\"", "007"), ("v: \"s\"", "héllo"), ("v: 'n + 1'", "8"), ("v: \"${p}\"", "1")] {
        assert_eq!(run_yaml(yaml, "1").unwrap().0[0], value, "{yaml}");
    }
}

#[test]
fn a_parameter_is_a_value_and_never_sql() {
    for (yaml, parameter, value) in [
        ("v: n - ${p}", "-1.5", "8.5"),
        ("v: ${p}", "007", "007"),
        ("v: ${p}", "n + 1", "n + 1"),
        ("v: NOT ${p}", "true", "false"),
        ("v: s = '${p}'", "x' OR '1'='1", "false"),
        ("v: concat('<${p}>', '_param_0_param_')", "a'b", "<a'b>_param_0_param_"),
        ("v: n -- ${p}", "\n+ 1", "7"),
    ] {
        assert_eq!(run_yaml(yaml, parameter).unwrap().0[0], value, "{yaml}");
    }
}

#[test]
fn a_long_row_of_alternatives_is_fine_and_other_depth_has_a_limit() {
    let alternatives: Vec<String> = (0..1000).map(|value| format!("n = {value}")).collect();
    assert_eq!(run(&alternatives.join(" OR ")).unwrap().0, ["true", "true"]);
    assert_eq!(run(&["n"; 150].join(" + ")).unwrap().0[0], "1050");
    assert!(run(&["n"; 1000].join(" + ")).unwrap_err().contains("operators in a row"));
}

#[test]
fn a_value_that_is_tested_several_times_is_worked_out_once() {
    // With a copy of the value in each test, these would take 2^40 steps.
    let nested = |start: &str, wrap: &dyn Fn(String) -> String, levels| {
        let sql = (0..levels).fold(start.to_owned(), |inner, _| wrap(inner));
        // The parser needs as much stack as the thread that loads an app has.
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(move || run(&sql));
        thread.unwrap().join().unwrap().unwrap().0
    };
    assert_eq!(
        nested("n", &|inner| format!("CASE {inner} WHEN 0 THEN 7 WHEN 7 THEN 1 WHEN 1 THEN 0 END"), 40),
        ["1", "7"]
    );
    assert_eq!(nested("(n > 0)", &|inner| format!("{inner} BETWEEN true AND true"), 40), ["true", "false"]);
    assert_eq!(nested("(n > 0)", &|inner| format!("{inner} IN (true, true)"), 40), ["true", "false"]);
    for (sql, values) in [
        ("CASE n + 1 WHEN CASE n * 2 WHEN 14 THEN 0 ELSE 1 END THEN 'a' WHEN 8.0 THEN 'b' END", ["b", "a"]),
        ("14 div n BETWEEN 1 AND 2", ["true", "error: division by zero"]),
        ("n <> 0 AND 14 div n IN (1, 2)", ["true", "false"]),
    ] {
        assert_eq!(run(sql).unwrap().0, values, "{sql}");
    }
}

#[test]
fn a_phone_number_is_read_by_its_numbering_plan() {
    #[rustfmt::skip]
    let readings = [
        ("'442079460001', '44'", "442079460001"), ("'2079460001', '44'", "442079460001"),
        ("'+44 020 7946 0001', '49'", "442079460001"), ("'(0)20 7946 0001', '44'", "442079460001"),
        ("'447700900123', '44'", "447700900123"), ("'07700 900123', '44'", "447700900123"),
        ("'493012345678', '49'", "493012345678"), ("'4915112345678', '49'", "4915112345678"),
        ("'4940123456', '49'", "4940123456"), ("'04921 123456', '49'", "494921123456"),
        ("'06 1234 5678', '39'", "390612345678"), ("'3931234567', '39'", "393931234567"),
        ("'393931234567', '39'", "393931234567"), ("'9198765432', '91'", "919198765432"),
        ("'12025550143', '1'", "12025550143"), ("'011442079460001', '1'", "442079460001"),
        ("'00442079460001', '1'", "442079460001"), ("'0011442079460001', '61'", "442079460001"),
        ("'8 495 123-45-67', '7'", "74951234567"), ("'8123456789', '7', '810', '8'", "78123456789"),
        ("'06 1 234 5678', '36'", "3612345678"), ("'011 15 2345-6789', '54'", "5491123456789"),
        ("'900493012345', '44', '900', '90'", "493012345"), ("'902079460001', '44', '900', '90'", "442079460001"),
        ("'+800 1234 5678', '44'", "80012345678"),
    ];
    for (arguments, number) in readings {
        assert_eq!(run(&format!("e164({arguments})")).unwrap().0[0], number, "{arguments}");
    }
    #[rustfmt::skip]
    let unreadable = [
        "'112', '44'", "'1001', '49'", "'79460001', '44'", "'5550143', '1'", "'33123456789', '44'", "'+4420', '44'",
        "'+9991234567', '44'", "'020794600011234', '44'", "'0000000000', '1'",
    ];
    for arguments in unreadable {
        let result = run(&format!("e164({arguments})"));
        assert!(result.as_ref().is_err_and(|said| said.contains("fits no numbering plan")), "{arguments}: {result:?}");
    }
    assert!(run("e164('0800 FLOWERS', '44')").unwrap_err().contains("is not a phone number"));
}

#[test]
fn the_key_of_a_pseudonym_is_never_shown() {
    let text = |key: &str| {
        let yaml = "v: concat(hmac_sha256(substr('abc', 1, 2), '${p}'), 'shown')";
        let document = Document::parse("f", yaml, &BTreeMap::from([("p".into(), key.into())]), &|_| None);
        let scope = Scope { stream: &Stream::of(Some(Schema::default())), zone: &TimeZone::UTC };
        Expression::read(&document.root().entries().unwrap()[0].1, scope).unwrap().text
    };
    assert!(
        !text("sesame").contains("sesame") && text("sesame").contains("'abc'") && text("sesame").contains("'shown'")
    );
    assert_ne!(text("sesame"), text("barley"), "state that depends on the key must notice another");
}
