//! Windows that each key has of its own: sessions, and counts of records or of changes.

use millrace_checkpoint::StoreError;
use millrace_lookup::Keys;

use super::{Change, Own};
use crate::Refusal;
use crate::stateful::fold::{Contributions, Folded, Layout, overflow, records};
use crate::stateful::folding::{Folding, sortable};
use crate::stateful::keyed::{Entry, Visit};
use crate::stateful::released::{Bounds, Releases};

/// Where a key's windows go.
struct Outlet<'a> {
    folding: &'a Folding,
    owner: (&'a str, &'a [u8]),
    releases: &'a mut Releases,
}

impl Outlet<'_> {
    fn release(&mut self, bounds: Bounds, folded: &Folded) -> Result<(), StoreError> {
        let rank = [sortable(bounds.start), sortable(bounds.end)];
        self.folding.release(self.owner, (bounds, [rank.as_flattened(), &[]]), folded, self.releases)
    }
}

/// A key's open sessions, in the order of time.
struct Sessions(Vec<(Bounds, Folded)>);

impl Sessions {
    fn read(layout: &Layout, mut rest: &[u8]) -> Result<Self, StoreError> {
        let mut sessions = Vec::new();
        while !rest.is_empty() {
            let [start, end, mark] = records::read_ints(&mut rest)?;
            sessions.push((Bounds { start, end, mark }, layout.read(&mut rest)?));
        }
        Ok(Self(sessions))
    }

    fn write(&self, entry: &mut Entry) {
        entry.value.clear();
        for (Bounds { start, end, mark }, folded) in &self.0 {
            records::write_ints(&mut entry.value, [*start, *end, *mark]);
            folded.write(&mut entry.value);
        }
        entry.due = self.0.first().map_or(entry.due, |(bounds, _)| bounds.end);
    }

    /// `own` is the session of that record alone. Returns the name of the value that it would make overflow.
    fn add<'l>(
        &mut self,
        layout: &'l Layout,
        own: Bounds,
        added: &Contributions,
        position: usize,
    ) -> Result<Option<&'l str>, StoreError> {
        let met = self.0.partition_point(|(known, _)| known.end <= own.start)
            ..self.0.partition_point(|(known, _)| known.start < own.end);
        let joined = match &self.0[met.clone()] {
            [] => Some((own, layout.empty())),
            [(first, earlier), (second, later)] => {
                if let Some(name) = layout
                    .misfit((earlier.numbers.iter().copied(), &later.numbers), (&earlier.strings, later.strings()))
                {
                    return Ok(Some(name));
                }
                let mut both = earlier.clone();
                layout.add(&mut both, &later.numbers, later.strings())?;
                Some((Bounds { end: second.end, ..*first }, both))
            }
            _ => None,
        };
        let (_, folded) = joined.as_ref().unwrap_or_else(|| &self.0[met.start]);
        if let Some(name) = layout.misfit_of(folded, added, position) {
            return Ok(Some(name));
        }
        if joined.is_some() {
            self.0.splice(met.clone(), joined);
        }
        let (bounds, folded) = &mut self.0[met.start];
        *bounds = Bounds { end: bounds.end.max(own.end), ..if own.start < bounds.start { own } else { *bounds } };
        layout.add(folded, added.numbers(position), added.strings(position)).map(|()| None)
    }
}

/// A key's latest panes.
struct Counter {
    size: i64,
    every: i64,
    /// Of the records, or of the changes.
    count: i64,
    /// Whether the last pane has any records.
    is_begun: bool,
    /// What the records since the last change have begun with.
    value: Vec<u8>,
    panes: Vec<Folded>,
}

impl Counter {
    fn read(layout: &Layout, (size, every): (i64, i64), mut rest: &[u8]) -> Result<Self, StoreError> {
        if rest.is_empty() {
            return Ok(Self { size, every, count: 0, is_begun: false, value: Vec::new(), panes: vec![layout.empty()] });
        }
        let ([count, is_begun], value) = (records::read_ints(&mut rest)?, records::read_bytes(&mut rest)?.to_vec());
        let panes =
            std::iter::from_fn(|| (!rest.is_empty()).then(|| layout.read(&mut rest))).collect::<Result<Vec<_>, _>>()?;
        // A fold of no values has no bytes.
        let panes = if panes.is_empty() { vec![layout.empty()] } else { panes };
        Ok(Self { size, every, count, is_begun: is_begun != 0, value, panes })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.clear();
        records::write_ints(out, [self.count, self.is_begun.into()]);
        records::write_bytes(out, &self.value);
        self.panes.iter().for_each(|pane| pane.write(out));
    }

    fn is_pane_ending(&self) -> bool {
        (self.count + 1) % self.every == 0
    }

    /// The window that ends with the last pane, as far as the count `end`.
    fn release(&self, end: i64, outlet: &mut Outlet) -> Result<(), StoreError> {
        let (layout, start) = (&outlet.folding.layout, (self.count / self.every + 1) * self.every - self.size);
        let mut whole = layout.empty();
        self.panes.iter().try_for_each(|pane| layout.add(&mut whole, &pane.numbers, pane.strings()))?;
        outlet.release(Bounds { start: start.max(0), end, mark: 0 }, &whole)
    }

    fn advance(&mut self, outlet: &mut Outlet) -> Result<(), StoreError> {
        if self.is_pane_ending() {
            self.release(self.count + 1, outlet)?;
            self.panes.push(outlet.folding.layout.empty());
            self.panes.drain(..self.panes.len().saturating_sub((self.size / self.every) as usize));
            self.is_begun = false;
        }
        self.count += 1;
        Ok(())
    }
}

impl Change {
    /// Both are encoded like keys.
    fn is_between(self, earlier: &[u8], value: &[u8]) -> bool {
        let number = |bytes: &[u8]| bytes.last_chunk().map(|bytes| u64::from_be_bytes(*bytes));
        match (self.delta, number(earlier), number(value)) {
            (Some(delta), Some(earlier), Some(value)) => earlier.abs_diff(value) > delta,
            _ => !earlier.is_empty() && earlier != value,
        }
    }
}

impl Own {
    pub(in crate::stateful) fn push(
        &self,
        folding: &Folding,
        visit: &mut Visit,
        releases: &mut Releases,
    ) -> Result<Vec<Refusal>, StoreError> {
        let (layout, share, mut refusals) = (&*folding.layout, visit.share, Vec::new());
        let (added, order) = (layout.contributions(share), visit.by_key());
        let changing = match self {
            Self::Counted { change: Some(change), .. } => {
                Some((change, Keys::encode(&share.arguments[change.of..=change.of], share.rows.iter().copied())))
            }
            _ => None,
        };
        for of_key in order.chunk_by(|one, next| one.0 == next.0) {
            let (key, positions) = (of_key[0].0, of_key.iter().map(|(_, position)| (*position, share.rows[*position])));
            match *self {
                Self::Session { gap } => {
                    let mut sessions = Sessions::read(layout, &visit.entries[key].value)?;
                    for (position, row) in positions {
                        let time = share.times[row];
                        let own = Bounds { start: time, end: time + gap, mark: (time < share.closed_until).into() };
                        refusals.extend(sessions.add(layout, own, &added, position)?.map(|name| overflow(row, name)));
                    }
                    sessions.write(&mut visit.entries[key]);
                }
                Self::Counted { size, every, .. } => {
                    let mut counter = Counter::read(layout, (size, every), &visit.entries[key].value)?;
                    let mut outlet = Outlet { folding, owner: visit.owner(key), releases };
                    for (position, row) in positions {
                        let value = changing.as_ref().map(|(change, values)| (change, values.get(position)));
                        let is_change = value.is_some_and(|(change, value)| change.is_between(&counter.value, value));
                        let fresh = (is_change && counter.is_pane_ending()).then(|| layout.empty());
                        let pane = fresh.as_ref().unwrap_or(&counter.panes[counter.panes.len() - 1]);
                        if let Some(name) = layout.misfit_of(pane, &added, position) {
                            refusals.push(overflow(row, name));
                            continue;
                        }
                        if is_change {
                            counter.advance(&mut outlet)?;
                        }
                        let last = counter.panes.len() - 1;
                        layout.add(&mut counter.panes[last], added.numbers(position), added.strings(position))?;
                        counter.is_begun = true;
                        match value {
                            Some((_, value)) if is_change || counter.value.is_empty() => {
                                value.clone_into(&mut counter.value)
                            }
                            Some(_) => {}
                            None => counter.advance(&mut outlet)?,
                        }
                    }
                    counter.write(&mut visit.entries[key].value);
                    visit.renew(key, share.times[share.rows[of_key[0].1]]);
                }
            }
        }
        Ok(refusals)
    }

    pub(in crate::stateful) fn expire(
        &self,
        folding: &Folding,
        owner: (&str, &[u8]),
        entry: &mut Entry,
        until: i64,
        releases: &mut Releases,
    ) -> Result<(), StoreError> {
        let mut outlet = Outlet { folding, owner, releases };
        if let Self::Counted { size, every, change } = *self {
            let counter = Counter::read(&folding.layout, (size, every), &std::mem::take(&mut entry.value))?;
            return if counter.is_begun {
                counter.release(counter.count + i64::from(change.is_some()), &mut outlet)
            } else {
                Ok(())
            };
        }
        let mut sessions = Sessions::read(&folding.layout, &entry.value)?;
        for (bounds, folded) in sessions.0.extract_if(.., |(bounds, _)| bounds.end <= until) {
            outlet.release(bounds, &folded)?;
        }
        sessions.write(entry);
        Ok(())
    }
}
