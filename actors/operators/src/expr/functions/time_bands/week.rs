//! Reads time bands such as `peak mon-fri 08:00-18:00; offpeak`, and says which band each minute of a week has.

use std::ops::Range;

use millrace_formats::value::excerpt;

use crate::expr::kernel::Failure;

/// The longest text of time bands. It has room for a band for each hour of the week.
const MAX_TEXT_BYTES: usize = 8 << 10;
const DAY_MINUTES: u16 = 24 * 60;
/// A holiday is an eighth kind of day. It does not also count as its day of the week.
const DAYS: [&str; 8] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday", "holiday"];
pub(super) const HOLIDAY: usize = 7;
/// Word processors and spreadsheets turn a hyphen into a dash.
const DASHES: [char; 3] = ['-', '\u{2013}', '\u{2014}'];

struct Rule<'a> {
    text: &'a str,
    band: &'a str,
    /// Positions in [`DAYS`]. Empty for all days.
    days: Vec<usize>,
    /// Empty for the whole day.
    minutes: Vec<Range<u16>>,
}

/// A stretch of one day that has one band. It begins where the stretch before it ends.
pub(super) struct Stretch {
    pub(super) end_minute: u16,
    pub(super) band: String,
}

pub(super) struct Week([Vec<Stretch>; DAYS.len()]);

/// A day's whole name, or its first three letters.
fn day_named(word: &str) -> Option<usize> {
    DAYS.iter().position(|day| word.eq_ignore_ascii_case(day) || word.eq_ignore_ascii_case(&day[..3]))
}

/// The days of `sat`, `mon-fri` or `fri-mon`.
fn days_of(word: &str) -> Option<Vec<usize>> {
    let Some((first, last)) = word.split_once('-') else { return Some(vec![day_named(word)?]) };
    let [first, last] = [first, last].map(|name| day_named(name).filter(|day| *day != HOLIDAY));
    let first = first?;
    Some((0..=(last? + 7 - first) % 7).map(|step| (first + step) % 7).collect())
}

/// The minute of `8:00` or `08:00`.
fn minute_of(time: &str) -> Option<u16> {
    let (hour, minute) = time.split_once(':').filter(|(hour, minute)| hour.len() <= 2 && minute.len() == 2)?;
    let number = |digits: &str| digits.parse::<u16>().ok().filter(|_| !digits.starts_with('+'));
    Some(number(hour)? * 60 + number(minute).filter(|minute| *minute < 60)?).filter(|minute| *minute <= DAY_MINUTES)
}

fn minutes_of(word: &str) -> Option<Range<u16>> {
    let (start, end) = word.split_once('-')?;
    let start = minute_of(start).filter(|start| *start < DAY_MINUTES)?;
    Some(start..minute_of(end).map(|end| if end == 0 { DAY_MINUTES } else { end })?)
}

impl<'a> Rule<'a> {
    fn parse(text: &'a str) -> Result<Self, Failure> {
        let refusal = |why: &str| Failure::from(format!("the band `{}` {why}", excerpt(text)));
        let is_separator = |c: char| c.is_whitespace() || c == ',';
        let (band, rest) = text.split_once(is_separator).unwrap_or((text, ""));
        let band = band.strip_suffix(':').unwrap_or(band);
        // A range may have spaces around its dash.
        let rest = Vec::from_iter(rest.split(DASHES).map(str::trim)).join("-");
        let mut rule = Self { text, band, days: Vec::new(), minutes: Vec::new() };
        for word in rest.split(is_separator).filter(|word| !word.is_empty()) {
            match (days_of(word), minutes_of(word)) {
                // In `mon 08:00-12:00, tue 09:00-13:00`, each day would get both times.
                (Some(_), _) if !rule.minutes.is_empty() => {
                    return Err(refusal("has a day after a time; begin another rule with `;` and the band's name"));
                }
                (Some(days), _) => rule.days.extend(days),
                (_, Some(minutes)) => rule.minutes.push(minutes),
                (None, None) => {
                    let word = excerpt(word);
                    return Err(refusal(&format!(
                        "has `{word}`, and not days such as mon-fri or times such as 08:00-18:00"
                    )));
                }
            }
        }
        let is_name = !band.is_empty() && band.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        // `holiday holiday` is a band with the name of its day.
        let is_day = days_of(band).is_some_and(|days| !days.iter().all(|day| rule.days.contains(day)));
        if !is_name || is_day {
            return Err(refusal("must begin with its name, as in `peak mon-fri 08:00-18:00`"));
        }
        for Range { start, end } in &rule.minutes {
            if end % 60 == 59 {
                return Err(refusal("would leave out its last minute; write the end as 18:00, and not as 17:59"));
            } else if start == end {
                return Err(refusal("ends when it begins"));
            } else if start > end && !rule.days.is_empty() {
                let help = "give each day its own times, as in `mon-fri 00:00-06:00, 22:00-24:00`";
                return Err(refusal(&format!("passes midnight, so its days are unclear; {help}")));
            }
        }
        Ok(rule)
    }

    fn covers(&self, day: usize, minute: u16) -> bool {
        let has_minute = |range: &Range<u16>| match range.start < range.end {
            true => range.contains(&minute),
            false => minute >= range.start || minute < range.end,
        };
        (self.days.is_empty() || self.days.contains(&day))
            && (self.minutes.is_empty() || self.minutes.iter().any(has_minute))
    }
}

impl Week {
    /// The first rule that covers a minute gives its band. Each minute needs a band, and each rule needs a minute.
    pub(super) fn parse(text: &str, has_holidays: bool) -> Result<Self, Failure> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("the bands are past the limit of {MAX_TEXT_BYTES} bytes").into());
        }
        let rules = text.split([';', '\n', '\r']).map(str::trim).filter(|rule| !rule.is_empty());
        let rules = rules.map(Rule::parse).collect::<Result<Vec<_>, _>>()?;
        if let Some(rule) = rules.iter().find(|rule| !has_holidays && rule.days.contains(&HOLIDAY)) {
            return Err(format!("the band `{}` needs the list of holidays", excerpt(rule.text)).into());
        }
        let edges = rules.iter().flat_map(|rule| &rule.minutes).flat_map(|range| [range.start, range.end]);
        let mut edges = Vec::from_iter(edges.chain([0, DAY_MINUTES]));
        edges.sort_unstable();
        edges.dedup();

        let mut week = Self(Default::default());
        let mut is_used = vec![false; rules.len()];
        for (day, stretches) in week.0.iter_mut().enumerate().filter(|(day, _)| has_holidays || *day != HOLIDAY) {
            for (start, end_minute) in edges.iter().copied().zip(edges[1..].iter().copied()) {
                let Some(position) = rules.iter().position(|rule| rule.covers(day, start)) else {
                    let moment = format!("{} at {:02}:{:02}", DAYS[day], start / 60, start % 60);
                    return Err(format!("no band covers a {moment}; end with a name alone, as in `; offpeak`").into());
                };
                is_used[position] = true;
                stretches.pop_if(|earlier| earlier.band == rules[position].band);
                stretches.push(Stretch { end_minute, band: rules[position].band.to_owned() });
            }
        }
        match rules.iter().zip(is_used).find(|(_, is_used)| !is_used) {
            None => Ok(week),
            Some((rule, _)) => {
                let rule = excerpt(rule.text);
                Err(format!("the band `{rule}` never applies, because the bands before it cover all its times").into())
            }
        }
    }

    /// The stretch that has this minute. Monday is day 0.
    pub(super) fn stretch(&self, day: usize, minute: u16) -> &Stretch {
        let stretches = &self.0[day];
        &stretches[stretches.partition_point(|stretch| stretch.end_minute <= minute)]
    }
}
