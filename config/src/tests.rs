use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Document, Kind, Node, Opt, Piece};

fn mistakes(document: &Document) -> Vec<String> {
    let Err(problems) = document.finish(Some(())) else { return Vec::new() };
    problems.list().iter().map(|p| format!("{}:{} {} | {}", p.line, p.column, p.message, p.help)).collect()
}

fn value<'a>(document: &'a Document, key: &str) -> &'a Node {
    &document.root().entries().unwrap().iter().find(|(name, _)| name.is(key)).unwrap().1
}

#[test]
fn parameters_come_from_set_then_params_then_the_environment() {
    let text = "params: { a: file, b: file }\nv: ${a}/${b}/${c}/$${d}";
    let overrides = BTreeMap::from([("a".to_owned(), "set".to_owned())]);
    let document = Document::parse("f", text, &overrides, &|_| Some("env".to_owned()));
    assert_eq!(value(&document, "v").text(), Some("set/file/env/${d}"));
    assert_eq!(Vec::from_iter(document.parameters()), ["a", "b", "c"]);
}

#[test]
fn a_parameter_is_data() {
    let hostile = "x: [${y}]\nz: 1";
    let overrides = BTreeMap::from([("a".to_owned(), hostile.to_owned())]);
    let document = Document::parse("f", "v: ${a}", &overrides, &|_| None);
    assert_eq!(value(&document, "v").text(), Some(hostile));
    assert_eq!(value(&document, "v").pieces().unwrap()[1], Piece::Parameter(hostile.to_owned()));
}

#[test]
fn a_missing_parameter_is_reported_once_at_its_place() {
    let document = Document::standalone("params: { chains: 2 }\nv: a ${chain}");
    assert_eq!(value(&document, "v").count(1..=4), None);
    let found = mistakes(&document);
    assert_eq!(found.len(), 1);
    assert!(found[0].starts_with("2:6 the parameter `chain`") && found[0].ends_with("did you mean `chains`?"));
}

#[test]
fn unknown_keys_get_a_suggestion() {
    let document = Document::standalone("name: a\nsorces: b");
    let [name, sources] = ["name", "sources"].map(|name| Opt::new(name, Kind::Text, ""));
    assert!(document.root().fields(&[name, sources]).unwrap().required(sources).is_none());
    assert_eq!(mistakes(&document), ["2:1 unknown key `sorces` | did you mean `sources`?"]);
}

#[test]
fn the_traps_of_yaml_are_named() {
    for (text, start) in [
        ("a: { when: coalesce(x, 0) > 1, reason: r }", "1:12 a comma cuts"),
        ("a: { pattern: x, y }", "1:15 a comma cuts"),
        ("a: [substr(x, 1, 2)]", "1:5 a comma cuts"),
        ("a: 1\na: 2", "2:1 `a` is given twice"),
        ("a: 1\n---\nb: 2", "3:1 a second YAML document"),
        ("a: !flag x", "1:4 YAML reads `!flag` as a tag"),
        ("a: &x [*x]", "1:8 an alias cannot"),
        ("", "1:1 the file is empty"),
    ] {
        let found = mistakes(&Document::standalone(text));
        assert!(found.len() == 1 && found[0].starts_with(start), "{text}: {found:?}");
    }
    assert!(mistakes(&Document::standalone("a: { b: ${c} }"))[0].contains("double quotes"));
    for text in ["a: *.csv", "a: *", "é: [x, *b]"] {
        assert!(mistakes(&Document::standalone(text))[0].contains("starts with `*`"), "{text}");
    }
    assert!(mistakes(&Document::standalone("a: { when: x = '(' }\nb: f(x, y)")).is_empty());
}

#[test]
fn aliases_and_nesting_have_limits() {
    let mut text = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        text += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 8].join(", "));
    }
    assert!(mistakes(&Document::standalone(&text))[0].contains("at most"));
    assert!(mistakes(&Document::standalone(&format!("{}x", "- ".repeat(100))))[0].contains("at most"));
}

#[test]
fn what_aliases_and_parameters_repeat_has_a_limit() {
    let large = "x".repeat(100_000);
    let aliased = |uses| format!("a: &a {large}\nb: [{}]", vec!["*a"; uses].join(", "));
    let in_one_value = |uses| format!("params: {{ a: {large} }}\nb: {}", "${a}".repeat(uses));
    let in_many_values = |uses| format!("params: {{ a: {large} }}\nb:\n{}", "- ${a}\n".repeat(uses));
    for file in [&aliased as &dyn Fn(usize) -> String, &in_one_value, &in_many_values] {
        assert!(mistakes(&Document::standalone(&file(100))).is_empty());
        let found = mistakes(&Document::standalone(&file(1000)));
        assert!(found.len() == 1 && found[0].contains("16 MiB of text at most"), "{found:?}");
    }
}

#[test]
fn an_alias_brings_its_own_depth() {
    let nested = |inner: &str| format!("{}{inner}{}", "[".repeat(40), "]".repeat(40));
    let text = format!("a: &a {}\nb: {}", nested("x"), nested("*a"));
    assert!(mistakes(&Document::standalone(&text))[0].contains("may nest 64 levels"));
}

#[test]
fn a_report_ends_after_a_hundred_mistakes() {
    let text = format!("a: [{}]", vec!["'${missing}'"; 1000].join(", "));
    assert_eq!(mistakes(&Document::standalone(&text)).len(), 100);
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let document = Document::standalone("\u{feff}keep: 15d\r\nbad: 15\r\n");
    assert_eq!(value(&document, "keep").duration(), Some(Duration::from_secs(15 * 86_400)));
    assert_eq!(value(&document, "bad").duration(), None);
    assert!(mistakes(&document)[0].starts_with("2:6 expected a duration"));
}

#[test]
fn a_word_is_found_inside_a_folded_value() {
    let document = Document::standalone("a: >-\n  x + y\n  + y\nb: y");
    value(&document, "a").problem_at("y", 1, "here", "");
    assert_eq!(mistakes(&document), ["3:5 here | "]);
}

#[test]
fn a_size_needs_a_binary_unit() {
    let document = Document::standalone("a: 2GiB\nb: 512 mib\nc: 1GB\nd: 4096\ne: 1KiB\nf: 99999999999TiB");
    let sizes = ["a", "b", "c", "d", "e", "f"].map(|name| value(&document, name).size(1 << 20..=1 << 40));
    assert_eq!(sizes, [Some(2 << 30), Some(512 << 20), None, None, None, None]);
    assert!(mistakes(&document)[0].starts_with("3:4 expected a size from 1MiB to 1TiB, found `1GB`"));
}

#[test]
fn a_declared_default_is_read_like_the_users_value() {
    const SETTLE: Opt = Opt::new("settle", Kind::Duration, "").default("5s");
    const POLL: Opt = Opt::new("poll", Kind::Duration, "").default("1s");
    const EVERY: Opt = Opt::new("every", Kind::Duration, "");
    let document = Document::parse("f", "poll: 2m", &BTreeMap::new(), &|_| None);
    let options = document.root().fields(&[SETTLE, POLL, EVERY]).unwrap();
    assert_eq!(options.value(SETTLE, Node::duration), Some(Duration::from_secs(5)));
    assert_eq!(options.value(POLL, Node::duration), Some(Duration::from_secs(120)));
    assert_eq!(options.value(EVERY, Node::duration), None);
    assert_eq!(mistakes(&document), ["1:1 `every` is missing here | "]);
}
