//! What a store must answer, worked out by looking at every row.

use fastrand::Rng;

use crate::{Matching, Repeats, Validity};

const NUMBERS: i64 = 512;

#[derive(Clone, Copy, Debug)]
pub(super) struct Kind {
    pub(super) matching: Matching,
    pub(super) validity: Validity,
    pub(super) repeats: Repeats,
    /// Whether an exact column stands before the last.
    pub(super) is_grouped: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    pub(super) name: i64,
    pub(super) group: Option<&'static str>,
    pub(super) text: Option<String>,
    pub(super) span: [Option<i64>; 2],
    pub(super) period: [Option<i64>; 2],
    pub(super) value: i64,
}

pub(super) struct Probe {
    pub(super) group: Option<&'static str>,
    pub(super) text: Option<String>,
    pub(super) number: Option<i64>,
    pub(super) time: Option<i64>,
}

fn mostly<T>(value: T, rng: &mut Rng) -> Option<T> {
    (rng.usize(..20) != 0).then_some(value)
}

fn group(rng: &mut Rng) -> Option<&'static str> {
    mostly(rng.choice(["a", "a0", "a group with a long name"]).unwrap(), rng)
}

fn digits(longest: usize, rng: &mut Rng) -> Option<String> {
    mostly((0..rng.usize(1..=longest)).map(|_| rng.choice(['0', '1', 'é']).unwrap()).collect(), rng)
}

impl Probe {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let number = mostly(rng.i64(-5..NUMBERS + 5), rng);
        let time = mostly(rng.i64(-1..10), rng);
        Self { group: group(rng), text: digits(5, rng), number, time }
    }
}

impl Row {
    pub(super) fn note(&self) -> Option<String> {
        (self.value % 3 != 0).then(|| self.value.to_string().repeat(self.value as usize % 4))
    }

    fn ends(&self) -> [i64; 2] {
        [self.span[0].unwrap_or(i64::MIN), self.span[1].unwrap_or(i64::MAX)]
    }

    fn times(&self) -> [i64; 2] {
        [self.period[0].unwrap_or(i64::MIN), self.period[1].unwrap_or(i64::MAX)]
    }
}

impl Kind {
    pub(super) fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for matching in [Matching::Exact, Matching::Prefix, Matching::Range, Matching::Nested] {
            for is_grouped in [false, true] {
                for validity in [Validity::Always, Validity::From, Validity::Period] {
                    let repeats = [Repeats::Fail, Repeats::First, Repeats::Last];
                    all.extend(repeats.map(|repeats| Self { matching, validity, repeats, is_grouped }));
                }
            }
        }
        all
    }

    pub(super) fn row(self, rng: &mut Rng) -> Row {
        let low = rng.i64(0..NUMBERS);
        let width = 1 << rng.u32(..9).min(rng.u32(..9));
        let from = rng.i64(0..8);
        let span = match self.matching {
            Matching::Nested => mostly([low / width * width, low / width * width + width - 1], rng)
                .map_or([None; 2], |ends| ends.map(Some)),
            _ => [mostly(low, rng), mostly(low + rng.i64(0..width), rng)],
        };
        let period = [
            mostly(from, rng).filter(|_| self.validity != Validity::Always),
            mostly(from + rng.i64(1..4), rng).filter(|_| self.validity == Validity::Period),
        ];
        Row { name: rng.i64(0..200), group: group(rng), text: digits(4, rng), span, period, value: rng.i64(0..1 << 40) }
    }

    pub(super) fn has_key(self, row: &Row) -> bool {
        (!self.is_grouped || row.group.is_some())
            && match self.matching {
                Matching::Exact | Matching::Prefix => row.text.is_some(),
                Matching::Range | Matching::Nested => row.span != [None; 2],
            }
    }

    fn clash(self, one: &Row, other: &Row) -> bool {
        let [low, high] = one.ends();
        let [other_low, other_high] = other.ends();
        let [from, to] = one.times();
        let [other_from, other_to] = other.times();
        self.repeats == Repeats::Fail
            && self.has_key(one)
            && self.has_key(other)
            && (!self.is_grouped || one.group == other.group)
            && match self.matching {
                Matching::Exact | Matching::Prefix => one.text == other.text,
                Matching::Nested => one.span == other.span,
                Matching::Range => low <= other_high && other_low <= high,
            }
            && if self.validity == Validity::From { from == other_from } else { from < other_to && other_from < to }
    }

    /// The rows after a load, in the order in which they came, unless it must fail.
    pub(super) fn apply(self, before: &[Row], load: &[Row], repeats: Repeats) -> Option<Vec<Row>> {
        let is_beaten = |at: usize| {
            let rivals = if repeats == Repeats::Last { &load[at + 1..] } else { &load[..at] };
            rivals.iter().any(|rival| rival.name == load[at].name)
        };
        let taken = Vec::from_iter((0..load.len()).filter(|at| !is_beaten(*at)).map(|at| &load[at]));
        let kept = before.iter().filter(|row| load.iter().all(|new| new.name != row.name));
        let rows = Vec::from_iter(kept.chain(taken.iter().copied()).cloned());
        let has_clash = (0..rows.len()).any(|at| rows[..at].iter().any(|earlier| self.clash(earlier, &rows[at])));
        (!has_clash && (repeats != Repeats::Fail || taken.len() == load.len())).then_some(rows)
    }

    /// Leaves out the rows that could make a load fail.
    pub(super) fn sound_part(self, before: &[Row], load: Vec<Row>, repeats: Repeats) -> Vec<Row> {
        let mut sound: Vec<Row> = Vec::new();
        for row in load {
            let is_repeat = repeats == Repeats::Fail && sound.iter().any(|other| other.name == row.name);
            if !is_repeat && !before.iter().chain(&sound).any(|other| other.name != row.name && self.clash(other, &row))
            {
                sound.push(row);
            }
        }
        sound
    }

    pub(super) fn find<'a>(self, rows: &'a [Row], probe: &Probe) -> Option<&'a Row> {
        let rank = |(order, row): (i64, &'a Row)| {
            let [low, high] = row.ends();
            let [from, to] = row.times();
            let closeness = match self.matching {
                Matching::Exact => (probe.text == row.text).then_some(0)?,
                Matching::Prefix => row
                    .text
                    .as_ref()
                    .filter(|prefix| probe.text.as_ref().is_some_and(|text| text.starts_with(*prefix)))?
                    .len() as i64,
                Matching::Range => (low..=high).contains(&probe.number?).then_some(0)?,
                Matching::Nested => (low..=high).contains(&probe.number?).then(|| low.saturating_sub(high))?,
            };
            let is_valid = self.validity == Validity::Always || (from..to).contains(&probe.time?);
            let start = if self.validity == Validity::From { from } else { 0 };
            (is_valid && self.has_key(row) && (!self.is_grouped || row.group == probe.group))
                .then_some(((closeness, start, if self.repeats == Repeats::First { -order } else { order }), row))
        };
        (0..).zip(rows).filter_map(rank).max_by_key(|(rank, _)| *rank).map(|(_, row)| row)
    }
}
