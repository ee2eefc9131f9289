//! Windows whose bounds differ from key to key: sessions, and counts of records or of changes.

use millrace_checkpoint::StoreError;
use millrace_lookup::Keys;

use super::counter::{Counter, Turn};
use super::sessions::{Sessions, Span};
use super::{Change, Own};
use crate::Refusal;
use crate::stateful::fold::{Folded, overflow};
use crate::stateful::folding::{Folding, sortable};
use crate::stateful::keyed::{Entry, Visit};
use crate::stateful::released::{Bounds, Releases};

/// Emits the windows of one key.
struct Outlet<'a> {
    folding: &'a Folding,
    owner: (&'a str, &'a [u8]),
    releases: &'a mut Releases,
}

impl Outlet<'_> {
    fn release(&mut self, (bounds, folded): (Bounds, Folded)) -> Result<(), StoreError> {
        let rank = [sortable(bounds.start), sortable(bounds.end)];
        self.folding.release(self.owner, (bounds, [rank.as_flattened(), &[]]), &folded, self.releases)
    }
}

impl Change {
    /// Whether going from `earlier` to `value` counts as a change. Both are encoded like keys.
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
        let layout = &*folding.layout;
        let share = visit.share;
        let mut refusals = Vec::new();
        let added = layout.contributions(share);
        let order = visit.by_key();
        let changing = match self {
            Self::Counted { change: Some(change), .. } => {
                Some((change, Keys::encode(&share.arguments[change.of..=change.of], share.rows.iter().copied())))
            }
            _ => None,
        };
        for of_key in order.chunk_by(|one, next| one.0 == next.0) {
            let key = of_key[0].0;
            let positions = of_key.iter().map(|(_, position)| (*position, share.rows[*position]));
            let fold_at = |position: usize| (added.numbers(position), added.strings(position));
            match *self {
                Self::Session { gap } => {
                    let entry = &mut visit.entries[key];
                    let (mut sessions, mut changes) = entry.take::<Sessions>(layout, ())?;
                    for (position, row) in positions {
                        let time = share.times[row];
                        let bounds = Bounds { start: time, end: time + gap, mark: (time < share.closed_until).into() };
                        let own = Span { bounds, due: bounds.end.max(share.floor) };
                        let misfit = sessions.add(layout, own, fold_at(position), &mut changes)?;
                        refusals.extend(misfit.map(|name| overflow(row, name)));
                    }
                    entry.due = sessions.next_due().unwrap_or(entry.due);
                    entry.keep(sessions, changes);
                }
                Self::Counted { size, every, .. } => {
                    let (mut counter, mut changes) = visit.entries[key].take::<Counter>(layout, (size, every))?;
                    let mut outlet = Outlet { folding, owner: visit.owner(key), releases };
                    for (position, row) in positions {
                        let value = changing.as_ref().map_or(&[][..], |(_, values)| values.get(position));
                        let is_change =
                            changing.as_ref().is_some_and(|(change, _)| change.is_between(&counter.value, value));
                        let turn = Turn { is_change, value };
                        let misfit = match counter.pane_for(turn) {
                            Some(pane) => layout.misfit_of(pane, &added, position),
                            None => layout.misfit_of(&layout.empty(), &added, position),
                        };
                        if let Some(name) = misfit {
                            refusals.push(overflow(row, name));
                            continue;
                        }
                        counter.add(layout, turn, fold_at(position), &mut changes, |counter| {
                            outlet.release(counter.window(layout, counter.count + 1)?)
                        })?;
                    }
                    visit.entries[key].keep(counter, changes);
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
        let layout = &*folding.layout;
        if let Self::Counted { size, every, change } = *self {
            let (counter, _) = entry.take::<Counter>(layout, (size, every))?;
            entry.clear();
            let end = counter.count + i64::from(change.is_some());
            return if counter.is_begun { outlet.release(counter.window(layout, end)?) } else { Ok(()) };
        }
        let (mut sessions, mut changes) = entry.take::<Sessions>(layout, ())?;
        while let Some(session) = sessions.close_next(until, &mut changes) {
            outlet.release(session)?;
        }
        entry.due = sessions.next_due().unwrap_or(entry.due);
        entry.keep(sessions, changes);
        Ok(())
    }
}
