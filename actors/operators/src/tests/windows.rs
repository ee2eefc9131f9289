//! `aggregate`, `sort` and `join` in every kind of window, against a model that keeps all records.

use super::model::*;
use super::*;

/// The clock at the first unit, in minutes from the records' first.
const FIRST_ARRIVAL: i64 = 10_000 * 60;
const LATENESS: i64 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Event,
    /// With `emit: total`.
    Totals,
    Arrival,
    Files,
    Punctuations,
    Records,
    /// With the delta.
    Changes(Option<i64>),
    Sessions,
}

/// Lengths are in minutes, or counts.
#[derive(Clone, Copy, Debug)]
struct Window {
    kind: Kind,
    size: i64,
    every: i64,
}

/// One key's records in one window, in the order of their arrival.
#[derive(Clone, Debug)]
struct Closed {
    start: i64,
    end: i64,
    key: u8,
    is_late: bool,
    records: Vec<Record>,
}

impl Window {
    fn is_by_event(self) -> bool {
        matches!(self.kind, Kind::Event | Kind::Totals | Kind::Sessions)
    }

    fn text(self) -> String {
        let (unit, rest) = match self.kind {
            Kind::Event | Kind::Totals | Kind::Sessions => ("m", format!(", time: at, lateness: {LATENESS}m")),
            Kind::Arrival => ("m", ", time: arrival()".to_owned()),
            Kind::Files => (" files", String::new()),
            Kind::Punctuations => (" punctuations", String::new()),
            Kind::Records => (" records", String::new()),
            Kind::Changes(None) => (" changes", ", of: n div 20".to_owned()),
            Kind::Changes(Some(delta)) => (" changes", format!(", of: 'coalesce(n, 0)', delta: {delta}")),
        };
        match self {
            Self { kind: Kind::Sessions, every, .. } => format!("{{ session: {every}m{rest} }}"),
            Self { size, every, .. } if size == every => format!("{{ tumbling: {size}{unit}{rest} }}"),
            Self { size, every, .. } => format!("{{ sliding: {size}{unit}, every: {every}{unit}{rest} }}"),
        }
    }

    fn bounds(self, Closed { start, end, .. }: &Closed) -> String {
        if self.is_by_event() || self.kind == Kind::Arrival {
            format!("{},{}", time(*start), time(*end))
        } else {
            format!("{start},{end}")
        }
    }

    /// For each unit, and then for a flush.
    fn model(self, units: &[Unit]) -> Vec<Vec<Closed>> {
        let mut closed = match self.kind {
            Kind::Records | Kind::Changes(_) => self.counted(units),
            Kind::Sessions => self.sessions(units),
            _ => self.shared(units),
        };
        closed.iter_mut().for_each(|unit| unit.sort_by_key(|closed| (closed.start, closed.end, closed.key)));
        closed
    }

    fn shared(self, units: &[Unit]) -> Vec<Vec<Closed>> {
        let mut windows = BTreeMap::<(i64, u8), (Vec<Record>, usize)>::new();
        let mut given = Vec::new();
        let mut until = i64::MIN;
        let mut marks = 0;
        for (number, unit) in (0..).zip(units.iter().map(Some).chain([None])) {
            let before = until;
            let now = FIRST_ARRIVAL + number * UNIT_MINUTES;
            for record in unit.iter().flat_map(|unit| &unit.records) {
                let place = match self.kind {
                    Kind::Arrival => now,
                    Kind::Files | Kind::Punctuations => marks,
                    _ => record.minute,
                };
                marks += i64::from(self.kind == Kind::Punctuations && record.n.is_some_and(|n| n % 7 == 0));
                until = if self.is_by_event() { until.max(place - LATENESS) } else { until };
                for start in (place - self.size + 1..=place).filter(|start| start % self.every == 0) {
                    windows.entry((start, record.key)).or_default().0.push(*record);
                }
            }
            marks += 1;
            until = match self.kind {
                _ if unit.is_none() => i64::MAX,
                Kind::Arrival => now,
                Kind::Files | Kind::Punctuations => marks,
                _ => until,
            };
            let due = windows
                .iter_mut()
                .filter(|((start, _), (records, told))| start + self.size <= until && *told < records.len());
            given.push(Vec::from_iter(due.map(|(&(start, key), (records, told))| {
                let first = std::mem::replace(told, records.len()) * usize::from(self.kind != Kind::Totals);
                Closed {
                    start,
                    end: start + self.size,
                    key,
                    is_late: start + self.size <= before,
                    records: records[first..].to_vec(),
                }
            })));
        }
        given
    }

    fn counted(self, units: &[Unit]) -> Vec<Vec<Closed>> {
        let mut keys = BTreeMap::<u8, Vec<Vec<Record>>>::new();
        let mut given = Vec::new();
        let window = |key: u8, runs: &[Vec<Record>]| {
            let end = runs.len() as i64;
            let start = ((end + self.every - 1) / self.every * self.every - self.size).max(0);
            Closed { start, end, key, is_late: false, records: runs[start as usize..].concat() }
        };
        let is_full = |runs: &[Vec<Record>]| !runs.is_empty() && runs.len() as i64 % self.every == 0;
        for unit in units {
            let mut closed = Vec::new();
            for record in &unit.records {
                let runs = keys.entry(record.key).or_default();
                let goes_on = |first: &Record| match self.kind {
                    Kind::Changes(None) => first.n.map(|n| n / 20) == record.n.map(|n| n / 20),
                    Kind::Changes(Some(delta)) => (first.n.unwrap_or(0) - record.n.unwrap_or(0)).abs() <= delta,
                    _ => false,
                };
                if let Some(run) = runs.last_mut().filter(|run| goes_on(&run[0])) {
                    run.push(*record);
                    continue;
                }
                closed.extend((self.kind != Kind::Records && is_full(runs)).then(|| window(record.key, runs)));
                runs.push(vec![*record]);
                closed.extend((self.kind == Kind::Records && is_full(runs)).then(|| window(record.key, runs)));
            }
            given.push(closed);
        }
        let rest = keys.iter().filter(|(_, runs)| self.kind != Kind::Records || !is_full(runs));
        given.push(rest.map(|(key, runs)| window(*key, runs)).collect());
        given
    }

    fn sessions(self, units: &[Unit]) -> Vec<Vec<Closed>> {
        let mut open = Vec::<(Record, i64)>::new();
        let mut until = i64::MIN;
        let mut given = Vec::new();
        for unit in units.iter().map(Some).chain([None]) {
            open.extend(unit.iter().flat_map(|unit| &unit.records).map(|record| (*record, until)));
            until = open
                .iter()
                .map(|(record, _)| record.minute - LATENESS)
                .fold(if unit.is_some() { until } else { i64::MAX }, i64::max);
            let mut sorted = open.clone();
            let mut closed = Vec::new();
            sorted.sort_by_key(|(record, _)| (record.key, record.minute));
            for session in
                sorted.chunk_by(|(one, _), (next, _)| one.key == next.key && next.minute - one.minute < self.every)
            {
                let (first, closed_until) = session[0];
                let end = session[session.len() - 1].0.minute + self.every;
                if end <= until {
                    let records = open.extract_if(.., |(record, _)| {
                        record.key == first.key && (first.minute..end).contains(&record.minute)
                    });
                    let records = records.map(|(record, _)| record).collect();
                    closed.push(Closed {
                        start: first.minute,
                        end,
                        key: first.key,
                        is_late: first.minute < closed_until,
                        records,
                    });
                }
            }
            given.push(closed);
        }
        given
    }

    /// Compares a step with the model. `rows` gives the columns between the bounds and `late`, for one key's window.
    fn check(
        self,
        step: &str,
        columns: &str,
        memory: usize,
        units: &[Unit],
        rows: impl Fn(&Closed) -> Vec<String>,
    ) -> Result<(), TestCaseError> {
        let chain = "{ name: marked, punctuate: { when: n % 7 = 0 } }, { name: odd, filter: { where: n % 2 = 1, else: rest } }, { name: other, from: rest, select: [key, at, m: n] }";
        let sinks = format!("{{ out: {{ from: w, columns: [window_start, window_end, key, {columns}, late] }} }}");
        let given =
            run(chain, &format!("{{ name: w, {} }}", step.replace("WINDOW", &self.text())), &sinks, memory, units);
        for (number, ((mut given, _), closed)) in given.into_iter().zip(self.model(units)).enumerate() {
            let lines =
                |closed: &Closed| {
                    Vec::from_iter(rows(closed).iter().map(|row| {
                        format!("out: {},{},{row},{}", self.bounds(closed), key(closed.key), closed.is_late)
                    }))
                };
            let mut expected = Vec::from_iter(closed.iter().flat_map(lines));
            // The order of one key's pairs is not promised.
            if step.starts_with("join") {
                given.sort();
                expected.sort();
            }
            prop_assert_eq!(given, expected, "unit {} of {}", number, self.text());
        }
        Ok(())
    }
}

fn windows(with_totals: bool) -> impl Strategy<Value = Window> {
    let kinds = [
        Kind::Event,
        Kind::Arrival,
        Kind::Files,
        Kind::Punctuations,
        Kind::Records,
        Kind::Changes(None),
        Kind::Changes(Some(15)),
        Kind::Sessions,
    ];
    let kinds = Vec::from_iter(kinds.into_iter().chain(with_totals.then_some(Kind::Totals)));
    (prop::sample::select(kinds), prop_oneof![1..4i64, 1..9i64], 1..4i64).prop_map(|(kind, panes, every)| {
        let every =
            if matches!(kind, Kind::Event | Kind::Totals | Kind::Arrival | Kind::Sessions) { 5 * every } else { every };
        Window { kind, size: panes * every, every }
    })
}

proptest! {
    #![proptest_config(cases(72))]

    #[test]
    fn aggregate_matches_the_model(window in windows(true), memory in memories(), units in units()) {
        let emit = if window.kind == Kind::Totals { ", emit: total, keep: 9d" } else { "" };
        let step = format!(
            "from: marked, aggregate: {{ by: [key], window: WINDOW{emit}, values: {{ c: count(*), s: sum(n), a: avg(n), lo: min(n), \
             hi: max(CAST(n AS text)), f: first(n), l: last(n), d: count(DISTINCT n), big: sum(n) FILTER (WHERE n > 20), \
             small: count(*) FILTER (WHERE n < 9) }} }}"
        );
        window.check(&step, "c, s, a, lo, hi, f, l, d, big, small", memory, &units, |Closed { records, .. }| {
            let mut records = records.clone();
            records.sort_by_key(|record| if window.is_by_event() { record.minute } else { 0 });
            let values = Vec::from_iter(records.iter().filter_map(|record| record.n));
            let total = sum(values.iter().copied().map(Some));
            let each = || values.iter().copied();
            let average = total.map(|total| format!("{:.6}", total as f64 / values.len() as f64));
            vec![[
                records.len().to_string(),
                shown(total),
                shown(average),
                shown(each().min()),
                shown(each().map(|n| n.to_string()).max()),
                shown(values.first()),
                shown(values.last()),
                BTreeSet::from_iter(each()).len().to_string(),
                shown(sum(each().filter(|n| *n > 20).map(Some))),
                each().filter(|n| *n < 9).count().to_string(),
            ].join(",")]
        })?;
    }

    #[test]
    fn sort_matches_the_model(window in windows(false), is_descending: bool, memory in memories(), units in units()) {
        let step = format!("from: marked, sort: {{ by: [key], window: WINDOW, order: [n div 5 {}] }}", if is_descending { "DESC" } else { "" });
        window.check(&step, "at, n", memory, &units, |Closed { records, .. }| {
            let mut records = records.clone();
            records.sort_by_key(|record| record.n.map_or(i64::MAX, |n| if is_descending { -(n / 5) } else { n / 5 }));
            records.iter().map(|record| format!("{},{}", time(record.minute), shown(record.n))).collect()
        })?;
    }

    #[test]
    fn join_matches_the_model(
        window in windows(false).prop_filter("the sides name their numbers differently", |window| !matches!(window.kind, Kind::Changes(_))),
        kind in prop::sample::select(vec!["inner", "left", "right", "full"]),
        memory in memories(),
        units in units(),
    ) {
        let step = format!("join: {{ left: odd, right: other, on: [key], type: {kind}, window: WINDOW }}");
        window.check(&step, "odd_at, n, other_at, m", memory, &units, |closed| {
            let side = |is_left: bool| {
                let records = closed.records.iter().filter(|record| record.n.is_some_and(|n| n % 2 == 1) == is_left);
                Vec::from_iter(records.map(|record| format!("{},{}", time(record.minute), shown(record.n))))
            };
            let left = side(true);
            let right = side(false);
            if closed.key != NULL_KEY && !left.is_empty() && !right.is_empty() {
                return left.iter().flat_map(|one| right.iter().map(move |other| format!("{one},{other}"))).collect();
            }
            let is_kept = |side: &str| closed.is_late || kind == "full" || kind == side;
            let lone_left = left.iter().filter(|_| is_kept("left")).map(|one| format!("{one},,"));
            lone_left.chain(right.iter().filter(|_| is_kept("right")).map(|other| format!(",,{other}"))).collect()
        })?;
    }
}

#[test]
fn each_mistake_in_a_window_gives_one_message() {
    let with = |window: &str| daily("sinks: { out: {} }").replace("tumbling: 1d, time: at, lateness: 1h", window);
    let step = |step: &str| {
        format!(
            "chain: [{{ name: b, filter: true }}]\ncontext: {{ steps: [{{ name: s, {step} }}] }}\nsinks: {{ o: {{ from: s }} }}"
        )
    };
    assert_mistakes([
        (with("time: at"), "`tumbling`, `sliding` or `session` is missing"),
        (with("tumbling: 1h"), "`time` is missing"),
        (with("sliding: 1h, time: at"), "`every` is missing"),
        (with("sliding: 1h, every: 7m, time: at"), "not a multiple"),
        (with("sliding: 1h, every: 3 records"), "cannot slide"),
        (with("sliding: 30d, every: 1s, time: at"), "at most"),
        (with("tumbling: 10 records, time: at"), "does not go with"),
        (with("tumbling: 1 change"), "`of` is missing"),
        (with("tumbling: 0 records"), "length zero"),
        (with("tumbling: 10"), "expected the length of a window"),
        (with("session: 3 files"), "gap of time"),
        (with("session: 1h, time: at").replace("by: [key]", "emit: total"), "does not work with this kind of window"),
        (with("tumbling: 1 file").replace("sum(n)", "sum(DISTINCT n)"), "DISTINCT"),
        (with("tumbling: 1 file").replace("sum(n)", "avg(key)"), "does not take text"),
        (step("sort: { window: { tumbling: 1 file }, order: [nn DESC] }"), "unknown field `nn`"),
        (step("join: { left: in, right: in, on: key, window: { tumbling: 1 file } }"), "same stream"),
        (
            step("join: { left: in, right: b, on: key, window: { tumbling: 1h, time: at } }")
                .replace("filter: true", "select: key"),
            "`b` has no field `at`",
        ),
        (step("join: { left: in, on: key, window: { tumbling: 1 file } }"), "`right` is missing"),
        (
            step("join: { left: in, right: b, on: key, type: outer, window: { tumbling: 1 file } }"),
            "unknown type of join",
        ),
    ]);
}
