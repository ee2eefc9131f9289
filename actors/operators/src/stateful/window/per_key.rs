//! Windows whose bounds differ from key to key: sessions, counts of records or of changes, and distances in time.

use millrace_checkpoint::StoreError;
use millrace_lookup::Keys;

use super::counter::{CountStep, Counter, Lengths};
use super::sessions::{Sessions, Span};
use super::{Change, PerKeyWindow};
use crate::Refusal;
use crate::stateful::emit::{Bounds, EmitBuffer};
use crate::stateful::fold::{Folded, overflow};
use crate::stateful::folding::{Folding, sortable};
use crate::stateful::keyed::{Entry, LoadedEntries, StateKey};

/// Emits the windows of one key.
struct Emitter<'a> {
    folding: &'a Folding,
    owner: StateKey<'a>,
    emitted: &'a mut EmitBuffer,
}

impl Emitter<'_> {
    fn emit(&mut self, bounds: Bounds, folded: &Folded) -> Result<(), StoreError> {
        let rank = [sortable(bounds.start), sortable(bounds.end)];
        self.folding.emit(self.owner, bounds, [rank.as_flattened(), &[]], folded, self.emitted)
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

impl PerKeyWindow {
    pub(in crate::stateful) fn push(
        &self,
        folding: &Folding,
        loaded: &mut LoadedEntries,
        emitted: &mut EmitBuffer,
    ) -> Result<Vec<Refusal>, StoreError> {
        if let Self::Distance(distance) = self {
            return distance.push(folding, loaded, emitted);
        }
        let layout = &*folding.layout;
        let input = loaded.input;
        let mut refusals = Vec::new();
        let added = layout.contributions(input);
        let order = loaded.by_key();
        let changing = match self {
            Self::Counted { change: Some(change), .. } => {
                Some((change, Keys::encode(&input.arguments[change.of..=change.of], input.rows.iter().copied())))
            }
            Self::Counted { change: None, .. } | Self::Session { .. } | Self::Distance(_) => None,
        };
        for of_key in order.chunk_by(|one, next| one.0 == next.0) {
            let key = of_key[0].0;
            let positions = of_key.iter().map(|(_, position)| (*position, input.rows[*position]));

            match *self {
                Self::Distance(_) => unreachable!("a distance has taken its rows above"),
                Self::Session { gap } => {
                    let entry = &mut loaded.entries[key];
                    let (mut sessions, mut changes) = entry.take::<Sessions>(layout, ())?;
                    for (position, row) in positions {
                        let time = input.times[row];
                        let bounds = Bounds { start: time, end: time + gap, flag: (time < input.closed_until).into() };
                        let own = Span { bounds, due: bounds.end.max(input.floor) };
                        let overflowing = sessions.add(
                            layout,
                            own,
                            added.numbers(position),
                            added.strings(position),
                            &mut changes,
                        )?;
                        refusals.extend(overflowing.map(|why| overflow(row, why)));
                    }
                    entry.due = sessions.next_due().unwrap_or(entry.due);
                    entry.keep(sessions, changes);
                }
                Self::Counted { size, every, .. } => {
                    let (mut counter, mut changes) =
                        loaded.entries[key].take::<Counter>(layout, Lengths { size, every })?;
                    let mut emitter = Emitter { folding, owner: loaded.owner(key), emitted };
                    for (position, row) in positions {
                        let value = changing.as_ref().map_or(&[][..], |(_, values)| values.get(position));
                        let is_change =
                            changing.as_ref().is_some_and(|(change, _)| change.is_between(&counter.value, value));
                        let step = CountStep { is_change, value };
                        let overflowing = match counter.pane_for(step) {
                            Some(pane) => layout.overflowing_for_row(pane, &added, position),
                            None => layout.overflowing_for_row(&layout.empty(), &added, position),
                        };
                        if let Some(why) = overflowing {
                            refusals.push(overflow(row, why));
                            continue;
                        }
                        counter.add(
                            layout,
                            step,
                            added.numbers(position),
                            added.strings(position),
                            &mut changes,
                            |counter| {
                                let (bounds, folded) = counter.window(layout, counter.count + 1)?;
                                emitter.emit(bounds, &folded)
                            },
                        )?;
                    }
                    loaded.entries[key].keep(counter, changes);
                    loaded.renew(key, input.times[input.rows[of_key[0].1]]);
                }
            }
        }
        Ok(refusals)
    }

    pub(in crate::stateful) fn expire(
        &self,
        folding: &Folding,
        owner: StateKey,
        entry: &mut Entry,
        until: i64,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        if let Self::Distance(distance) = self {
            return distance.expire(folding, owner, entry, until, emitted);
        }
        let mut emitter = Emitter { folding, owner, emitted };
        let layout = &*folding.layout;
        if let Self::Counted { size, every, change } = *self {
            let (counter, _) = entry.take::<Counter>(layout, Lengths { size, every })?;
            entry.clear();
            let end = counter.count + i64::from(change.is_some());
            if !counter.is_begun {
                return Ok(());
            }
            let (bounds, folded) = counter.window(layout, end)?;
            return emitter.emit(bounds, &folded);
        }
        let (mut sessions, mut changes) = entry.take::<Sessions>(layout, ())?;
        while let Some((bounds, folded)) = sessions.close_next(until, &mut changes) {
            emitter.emit(bounds, &folded)?;
        }
        entry.due = sessions.next_due().unwrap_or(entry.due);
        entry.keep(sessions, changes);
        Ok(())
    }
}
