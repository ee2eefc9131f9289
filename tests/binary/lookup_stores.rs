//! The kinds of store, and the options of the `lookup` step.

use serde_json::json;

use crate::site::{Site, assert_says};

/// Runs the input through one segment's steps, from memory and from disk, and returns the site of the latter.
fn looked_up(segment: &str, rows: &str, schema: &str, steps: &str, input: &str) -> Site {
    let [resident, on_disk] = ["1MiB", "0B"].map(|memory| {
        let site = Site::new(&app(segment, schema, steps));
        site.write("table.csv", rows);
        site.deliver("a.csv", input);
        site.run_once(0, &format!("--set memory={memory}"));
        site
    });
    assert_eq!(resident.outputs(), on_disk.outputs());
    on_disk
}

fn app(segment: &str, schema: &str, steps: &str) -> String {
    format!(
        "name: app
timezone: Europe/Berlin
params: {{ memory: 1MiB }}
lookups:
  table:
    file: table.csv
    settle: 0s
    {segment}
sources: {{ drop: {{ files: {{ directory: in, settle: 0s }}, schema: [{schema}] }} }}
chain: {{ steps: [{steps}] }}
sinks: {{ rows: {{}} }}"
    )
}

const TARIFF: &str = "key: [plan, prefix, from]
    schema: [plan: text, prefix: text, from: date, to: timestamp, rate: int]
    stores: { by: { key: [upper(plan)], prefix: prefix, valid_from: from, valid_to: to, values: [rate], memory: '${memory}' } }";
const TARIFF_ROWS: &str = "plan,prefix,from,to,rate
gold,49,,2026-04-01 00:00:00,1
gold,49,2026-04-01,,2
gold,4930,2026-03-15,2026-04-15 00:00:00,3
basic,4,2026-01-01,,4
";
const CALLS: &str = "plan: text, called: text, at: timestamp";
const RATE: &str = "lookup: { store: table.by, key: [plan, called], at: at }";

fn last_column(site: &Site) -> Vec<String> {
    site.rows("rows").iter().map(|row| row.rsplit(',').next().unwrap().to_owned()).collect()
}

#[test]
fn the_longest_prefix_of_the_plan_that_is_valid_at_the_time_matches() {
    let input = "plan,called,at
GOLD,4930123,1990-01-01 00:00:00
GOLD,4930123,2026-03-14T22:59:59Z
GOLD,4930123,2026-03-14T23:00:00Z
GOLD,4930123,2026-04-15 00:00:00
GOLD,4940123,2026-03-31 23:59:59.999999
GOLD,4940123,2026-04-01 00:00:00
BASIC,4930123,2026-03-20 00:00:00
BASIC,4930123,2025-12-31 23:59:59
gold,4930123,2026-03-20 00:00:00
GOLD,4930123,
";
    let site = looked_up(TARIFF, TARIFF_ROWS, CALLS, RATE, input);
    assert_eq!(last_column(&site), ["1", "1", "3", "2", "1", "2", "4", "", "", ""]);

    let server = site.serve("");
    let rate = |at: &str| server.get(&format!("/v1/lookups/table/by?key=BASIC&key=41{at}"))["values"]["rate"].clone();
    let patch =
        |rows: &str| server.request("PATCH", "/v1/lookups/table", &[], format!("plan,prefix,from,to,rate\n{rows}"));
    assert_says(
        &patch("basic,4,2126-01-01,,5").1,
        "line 2: the key (upper(plan), prefix) is the same as in another row",
    );
    assert_says(&patch("x,4,2026-01-01,2026-01-01 00:00:00,5").1, "line 2: it is never valid");
    assert_says(
        &patch("x,4,2026-02-01,,5\n\nX,4,,2026-02-01 00:00:01,5").1,
        "line 4: the key (upper(plan), prefix) is the same as in line 2",
    );
    assert_eq!(patch("basic,4,2126-01-01,,5\nbasic,4,2026-01-01,2126-01-01 00:00:00,4").0, 200);
    assert_eq!([rate(""), rate("&at=2126-01-01")], [json!(4), json!(5)]);
    server.call("POST", "/v1/lookups/table/delete", "plan,prefix,from\ngold,49,\n");
    assert_eq!(server.status_of("GET", "/v1/lookups/table/by?key=GOLD&key=49&at=2000-01-01"), 404);
}

#[test]
fn validity_takes_the_first_and_the_last_date_that_there_is() {
    let rows = "id,from,last\n1,0001-01-01,2026-03-01\n2,2026-03-01,9999-12-31\n";
    let input = "id,at\n1,2026-03-01 23:59:59\n1,2026-03-02 00:00:00\n2,9000-01-01 00:00:00\n";
    for (end, found) in [("last", "false"), ("try(last + INTERVAL '1 day')", "true")] {
        let segment = format!(
            "key: [id, from]
    schema: [id: int, from: date, last: date]
    stores: {{ by: {{ key: [id], valid_from: from, valid_to: {end}, memory: '${{memory}}' }} }}"
        );
        let site = looked_up(
            &segment,
            rows,
            "id: int, at: timestamp",
            "lookup: { store: table.by, key: [id], at: at, found: is }",
            input,
        );
        assert_eq!(last_column(&site), [found, "false", "true"]);
    }
}

#[test]
fn ranges_include_both_ends_and_may_be_open() {
    let segment = "key: [tier]
    schema: [tier: text, low: 'decimal(6,2)', high: 'decimal(6,2)']
    stores: { by: { range: [low, high], values: [tier], memory: '${memory}' } }";
    let rows = "tier,low,high\nowing,,-0.01\nsmall,0,10\nlarge,11,\n";
    let step = "lookup: { store: table.by, key: [n] }";
    let site = looked_up(segment, rows, "n: int", step, "n\n-500\n0\n10\n11\n99999\n");
    assert_eq!(last_column(&site), ["owing", "small", "small", "large", "large"]);
    for (row, said) in
        [("x,10,10.5", "line 5: its range overlaps that of line 3"), ("x,10.7,10.5", "line 5: its range ends before")]
    {
        site.write("table.csv", format!("{rows}{row}\n"));
        assert_says(&site.run_once(1, ""), said);
    }
}

#[test]
fn the_narrowest_network_matches_and_the_families_stay_apart() {
    let segment = "key: [site]
    schema: [site: text, net: text, first: text, last: text]
    stores:
      nets: { network: net, values: [site], memory: '${memory}' }
      pools: { network: [first, last], values: [site], memory: '${memory}' }";
    let rows = "site,net,first,last
wide,192.0.2.0/24,192.0.2.9,192.0.2.130
narrow,192.0.2.128/31,,
six,::/0,2001:db8::1,2001:db8::ff
";
    let steps =
        "lookup: { store: table.nets, key: [ip] }, lookup: { store: table.pools, key: [ip], values: [pool: site] }";
    let input = "ip\n192.0.2.8\n192.0.2.129\n::ffff:192.0.2.130\n198.51.100.1\n2001:DB8::2\n192.0.2\n";
    let site = looked_up(segment, rows, "ip: text", steps, input);
    let expected = [
        "192.0.2.8,wide,",
        "192.0.2.129,narrow,wide",
        "::ffff:192.0.2.130,wide,wide",
        "198.51.100.1,,",
        "2001:DB8::2,six,six",
    ];
    assert_eq!(site.rows("rows"), expected);
    assert_eq!(site.rejects()[0]["detail"], "`192.0.2` is not an IP address");
    site.write("table.csv", format!("{rows}x,10.0.0.1/8,,\n"));
    assert_says(&site.run_once(1, ""), "line 5: `10.0.0.1/8` has bits set past its length");
}

const NAMES: &str = "key: [id]
    schema: [id: int, name: text, rank: int]
    stores: { by: { key: [id], values: [name, rank], memory: '${memory}' } }";

#[test]
fn a_lookup_renames_has_defaults_and_leaves_alone_what_its_condition_does_not_meet() {
    let steps =
        "lookup: { store: table.by, key: [a], values: [who: name, rank], defaults: { rank: 10 div b }, found: known },
      lookup: { when: NOT known, store: table.by, key: [b], values: [who: name], reject_as: nobody }";
    let site = looked_up(
        NAMES,
        "id,name,rank\n1,ann,\n2,bob,7\n",
        "a: int, b: int",
        steps,
        "a,b\n1,0\n2,9\n9,2\n,1\n9,9\n9,0\n",
    );
    assert_eq!(site.rows("rows"), ["1,0,ann,,true", "2,9,bob,7,true", "9,2,bob,5,false", ",1,ann,10,false"]);
    assert_eq!(Vec::from_iter(site.rejects().iter().map(|reject| reject["reason"].clone())), ["nobody", "expression"]);
}

#[test]
fn a_store_can_let_the_first_or_the_last_row_win() {
    let rows = "id,name,rank\n1,ann,5\n2,bob,5\n1,cy,6\n";
    let step = "lookup: { store: table.by, key: [n], values: [name] }";
    for (rule, name) in [("first", "ann"), ("last", "cy")] {
        let segment = NAMES.replace("values:", &format!("repeats: {rule}, values:"));
        assert_eq!(last_column(&looked_up(&segment, rows, "n: int", step, "n\n1\n")), [name]);
    }
    let by_rank = NAMES.replace("{ key: [id],", "{ key: [rank], repeats: last,");
    let site = looked_up(&by_rank, "id,name,rank\n2,ann,5\n1,bob,5\n", "n: int", step, "n\n5\n");
    assert_eq!(last_column(&site), ["bob"]);
    let server = site.serve("");
    server.call("POST", "/v1/lookups/table/delete", "id\n1\n");
    assert_eq!(server.get("/v1/lookups/table/by?key=5")["values"]["name"], "ann");
}

#[test]
fn a_list_of_prefixes_with_comments_and_no_header_loads_as_it_is() {
    let segment = "format: { csv: { header: false, delimiter: '|', comment: '#', quote: none } }
    key: [prefix]
    schema: [prefix: text, carrier: text]
    stores: { by: { prefix: prefix, values: [carrier], memory: '${memory}' } }";
    let rows = "# A list | of carriers\n\n# more\n447|Wide\n44770|Narrow & \"Co\"\n\n";
    let site = looked_up(segment, rows, "n: text", "lookup: { store: table.by, key: [n] }", "n\n447700\n4471\n44\n");
    assert_eq!(last_column(&site), ["\"Narrow & \"\"Co\"\"\"", "Wide", ""]);
}

#[test]
fn mistakes_in_stores_and_lookups_are_named() {
    for (from, to, said) in [
        ("key: [plan, prefix, from]", "key: [plan, prefix]", "add `from` to the segment's `key`"),
        ("valid_from: from, ", "", "`valid_to` needs a `valid_from`"),
        ("valid_to: to", "valid_to: rate", "validity is a date or a timestamp, not int"),
        ("prefix: prefix,", "range: [prefix, prefix],", "a range is of numbers or times, not text"),
        ("prefix: prefix,", "range: [rate],", "its lowest and its highest value"),
        ("prefix: prefix,", "prefix: prefix, network: prefix,", "not both"),
        ("upper(plan)", "upper(plam)", "did you mean `plan`?"),
        (", at: at", "", "`at`, the time at which"),
        ("at: at", "at: called", "expected timestamp, found text"),
        ("[plan, called]", "[called]", "this store's key is [upper(plan), prefix]"),
        ("at: at", "at: at, values: [price: rat]", "did you mean `rate`?"),
        ("at: at", "at: at, defaults: { rate: plan }", "expected int, found text"),
        ("at: at", "at: at, defaults: { rate: 0 }, reject_as: x", "these defaults would never be used"),
        ("at: at", "at: at, found: rate", "also has a value called `rate`"),
        ("at: at", "at: at, when: 'true', values: [plan: rate]", "`plan` would stay text"),
    ] {
        let site = Site::new(&app(TARIFF, CALLS, RATE));
        site.edit(from, to);
        assert_says(&site.expect(2, "check app.yaml"), said);
    }
}
