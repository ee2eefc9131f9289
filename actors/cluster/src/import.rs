//! Moves a single server's state into a new cluster. Each shard gets a copy that has only its own files and keys.

use millrace_connectors::file_store::members::enclosing_archives;
use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use millrace_checkpoint::{Access, AppStore, Change, HeldKind, Input, LedgerEntry, StateStore, Totals};
use millrace_connectors::api::Resources;
use millrace_connectors::disk::ensure_directory;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::listener::journal;
use millrace_connectors::publishing::staging::Stamp;
use millrace_connectors::{connector_state, paths};
use millrace_lookup::LookupStorage;
use millrace_operators::{Partitioning, partition_of};
use millrace_runtime::StartError;
use millrace_runtime::engine::finish_committed;
use millrace_runtime::plan::{AppPlan, Shard};
use millrace_runtime::state::{self, Lock};
use millrace_runtime::{spool, state_paths};

use crate::client::{ClusterClient, FirstCommit, MAX_CHANGES};
use crate::etcd::Op;
use crate::keys::{Key, ShardId};
use crate::log::ClusterLog;
use crate::settings::Cluster;

/// The server's state stays as it is, but its output directories then belong to the cluster. An import that was
/// interrupted can be repeated.
pub fn import(apps: &[AppPlan], state: &Path, cluster: &Cluster) -> Result<(), StartError> {
    apps.iter().try_for_each(|app| app.in_a_cluster().map(drop))?;
    apps.iter().try_for_each(|app| state::existing(app, state).map(drop))?;
    let _lock = Lock::take(state)?;
    let scratch = paths::scratch(state);
    state::check_lookups(state)?;
    ensure_directory(&scratch)?;
    let client = Arc::new(ClusterClient::open(cluster, &scratch)?);
    if !client.etcd.list(&client.key(Key::Layout("")), "", 1)?.is_empty() {
        let name = &cluster.name;
        return Err(StartError::Unfit(format!(
            "the cluster `{name}` has a state already; import into a cluster with a new `name`"
        )));
    }
    let stores = apps.iter().map(|app| finished_store(&client, app, state)).collect::<Result<Vec<_>, _>>()?;
    for (app, store) in apps.iter().zip(&stores) {
        app.shards().into_iter().try_for_each(|shard| upload_shard(&client, app, store, shard, &scratch))?;
        share_digests(&client, app, store)?;
        if state::is_paused(app, state)? {
            client
                .etcd
                .change(&[], &[Op::Put(client.key(Key::Paused(&app.name)), String::new())])
                .map_err(Fault::from)?;
        }
    }
    let lookups = LookupStorage::open(&state_paths::lookup_database(state), Access::ReadOnly)?;
    ClusterLog::of_lookups(&client).begin_with(&|take| lookups.dump(take))?;
    // From here on the single server refuses to start.
    apps.iter().try_for_each(|app| Stamp::new(&app.name, client.id).put_on(&app.output))?;
    let layouts = apps.iter().map(|app| client.put(Key::Layout(&app.name), &app.layout()));
    Ok(client.etcd.change(&[], &Vec::from_iter(layouts)).map(drop)?)
}

/// Opens the app's state, after publishing all committed output that is still staged.
fn finished_store(client: &ClusterClient, app: &AppPlan, state: &Path) -> Result<AppStore, StartError> {
    if Stamp::new(&app.name, client.id).is_on(&app.output).is_ok_and(|is_on| is_on) {
        return Ok(AppStore::open(&state_paths::app_database(state, &app.name), Access::Existing)?);
    }
    let store = state::claim(app, state, &[])?;

    finish_committed(app, &store, &Resources::new(state, None, Default::default()))?;

    journal::recover(&state_paths::listener_journal(app, state), &store)?;
    for sink in &app.sinks {
        if spool::committed(&store, &sink.name)?.is_some() {
            let name = &sink.name;
            return Err(StartError::Unfit(format!(
                "the sink `{name}` has gathered rows; write them out with `run --once --flush={name}`"
            )));
        }
    }
    if !app.returned_files()?.is_empty() {
        return Err(StartError::Unfit("a restore has returned files; read them with `run --once`".into()));
    }
    if app.shard_count() > 1 {
        refuse_held_rows(&store)?;
    }
    Ok(store)
}

/// A rejected row of a step must be replayed on the shard that has its key, but held batches cannot be split by key.
fn refuse_held_rows(store: &AppStore) -> Result<(), StartError> {
    let mut from = (store.oldest_held()?, 0);
    while let Some(((unit, batch), held)) = store.next_held(from, u64::MAX)? {
        if let HeldKind::Rows { step, .. } = &*held.kind {
            return Err(StartError::Unfit(format!(
                "rejected rows of the step `{step}` are held, and cannot be divided among shards. Replay them with \
                 `reprocess`; or give them up, by two runs with `--once` and `rejects: {{ keep: 0s }}`"
            )));
        }
        from = (unit, batch + 1);
    }
    Ok(())
}

/// The shard that would have taken a unit's file.
fn shard_of(app: &AppPlan, entry: &LedgerEntry) -> Shard {
    let is_member = entry.input.as_ref().is_some_and(Input::is_member);
    let of_file = |(source, name)| {
        let path = Path::new(OsStr::from_bytes(name));
        // A member is read by the shard that takes its archive.
        let archive = enclosing_archives(path).last().filter(|_| is_member);
        Some(app.shard_of_file(&app.sources[app.source_named(source)?], archive.unwrap_or(path)))
    };
    entry.file().and_then(of_file).unwrap_or(Shard::FIRST)
}

fn upload_shard(
    client: &Arc<ClusterClient>,
    app: &AppPlan,
    whole: &AppStore,
    shard: Shard,
    scratch: &Path,
) -> Result<(), Fault> {
    let directory = scratch.join(shard.to_string());
    whole.database().copy_to(&directory)?;
    let store = Arc::new(AppStore::open(&directory, Access::Existing)?);
    let held = match (app.graph.partitioning(), app.shard_count()) {
        (_, 1) => whole.totals()?.held,
        (division, count) => app.graph.narrow(
            &(store.clone() as Arc<dyn StateStore>),
            app.state_memory,
            |scope, cell| match division {
                Partitioning::ByCapture => app.shard_of_text(scope.as_bytes()) == shard,
                Partitioning::ByFile | Partitioning::ByKey(_) | Partitioning::Impossible(_) => {
                    Shard::Keys(partition_of(cell, count)) == shard
                }
            },
        )?,
    };
    // The sums over all shards must stay as they are.
    let totals = Totals { held, ..if shard == Shard::FIRST { whole.totals()? } else { Totals::default() } };
    store.narrow(|entry| shard_of(app, entry) == shard, totals)?;
    store.change_notes(&foreign_state_deletions(shard))?;
    store.change_notes(&[connector_state::put(connector_state::FAMILY.to_vec(), &whole.id()?)])?;
    ClusterLog::of_shard(client, &ShardId { app: app.name.clone(), shard })
        .begin_with(&|take| store.database().dump(take))?;
    drop(store);
    std::fs::remove_dir_all(&directory).doing("delete", &directory)
}

fn share_digests(client: &ClusterClient, app: &AppPlan, store: &AppStore) -> Result<(), Fault> {
    if app.shard_count() == 1 {
        return Ok(());
    }
    let mut originals = Vec::new();
    store.ledger(u64::MAX, |entry| {
        let original =
            FirstCommit { shard: shard_of(app, &entry).to_string(), unit: entry.unit, at: entry.committed_at };
        originals.extend(entry.digest().map(|digest| client.put(Key::Digest(&app.name, &digest), &original)));
        ControlFlow::Continue(())
    })?;
    Ok(originals.chunks(MAX_CHANGES).try_for_each(|some| client.etcd.change(&[], some).map(drop))?)
}

/// The changes that delete the connector state which belongs to other shards. Every shard keeps the sinks' numbers.
fn foreign_state_deletions(shard: Shard) -> Vec<Change> {
    let of_first_shard = [
        connector_state::GROWING_FILES,
        connector_state::FOLLOWED_FILES,
        connector_state::HELD_BACK_FILES,
        connector_state::FOLLOWING_SINCE,
        connector_state::SENDERS,
        connector_state::BEACONS,
        connector_state::METERS,
        connector_state::POSITIONS,
        connector_state::PERSISTED_RECORDS,
    ];
    let of_files_shards = [
        connector_state::READ_ONLY_FILES,
        connector_state::COUNTED_FILES,
        connector_state::READ_ONLY_CONTENTS,
        connector_state::OBJECTS,
        connector_state::REMOTE_FILES,
        connector_state::OFFSETS,
        connector_state::FINISHED_MEMBERS,
    ];
    let kinds = match shard {
        Shard::FIRST => Vec::new(),
        Shard::Files(_) => of_first_shard.to_vec(),
        Shard::Keys(_) => [&of_first_shard[..], &of_files_shards].concat(),
    };
    kinds.iter().map(|kind| Change::DeleteRange { start: kind.to_vec(), end: vec![kind[0] + 1] }).collect()
}
