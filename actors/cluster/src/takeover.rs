//! What a shard's new holder does before the shard runs.
//!
//! Each holder stages its output in a directory of its own, its workplace. A new holder moves the committed files out
//! of the previous workplace. So a node that wakes up after its lease has expired finds nothing left to publish.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use millrace_checkpoint::{Access, AppStore, Database, Purpose, durable};
use millrace_connectors::connector_state;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::disk::{ensure_directory, ensure_path, sync_directory};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::listener::journal;
use millrace_connectors::paths;
use millrace_connectors::publishing::staging;
use millrace_connectors::publishing::staging::Stamp;
use millrace_runtime::StartError;
use millrace_runtime::engine::ShardLog;
use millrace_runtime::plan::{AppPlan, Shard};
use millrace_runtime::server::ShardState;
use millrace_runtime::state::{self, Lock};
use millrace_runtime::state_paths;

use crate::client::ClusterClient;
use crate::keys::{Key, ShardId};
use crate::lease::{self, Lease};
use crate::replica::Replica;

/// Whether the app's output directory has this cluster's stamp. A stamp of another state is an error.
pub(super) fn has_output(client: &ClusterClient, app: &AppPlan) -> Result<bool, Fault> {
    Stamp::new(&app.name, client.id).is_on(&app.output).map_err(|fault| match fault {
        Fault::Fatal(_) => Fault::Fatal(format!(
            "{} belongs to another state than the cluster's. With the cluster's state, duplicates would pass. Check that `{}` and its \
             etcd are the right ones. If a single server has written it, `millrace cluster import` that server's state; \
             or, to start afresh, move the directory away",
            app.output.display(),
            client.cluster.name,
        )),
        other => other,
    })
}

/// Rebuilds the shard's state on this node. `resets` names the steps whose state may be dropped if it does not fit.
pub(super) fn take(
    client: &Arc<ClusterClient>,
    plan: &AppPlan,
    lease: Lease,
    state: &Path,
    resets: &[String],
) -> Result<(ShardState, Arc<Replica>), StartError> {
    let app = plan.for_shard(lease.shard, lease::workplace(&plan.output, lease));
    let app = app.map_err(|error| StartError::Unfit(error.brief()))?;
    let Lease { shard, epoch } = lease;
    let is_stamped = has_output(client, &app)?;
    let shard_id = ShardId { app: app.name.clone(), shard };
    if !is_stamped && shard != Shard::FIRST {
        let output = app.output.display();
        let first = Shard::FIRST;
        return Err(StartError::Failed(format!(
            "{first} has not run in {output}; all nodes must share that directory"
        )));
    }
    client.agree_on_layout(&app)?;
    let lock = Lock::take(state)?;
    let directory = state_paths::app_database(state, &app.name);
    ensure_path(&directory)?;
    let database = Database::open(&directory, Access::CreateIfMissing, Purpose::App)?;
    let restart_history = client.get(Key::RestartHistory(&shard_id))?.unwrap_or_default();
    let replica = Replica::rebuild(client, shard_id, epoch, app.shard_count() > 1, &database, state)?;
    let mut store = AppStore::of(replica.clone().settle(database)?, Access::CreateIfMissing)?;
    let taken = (|| {
        // `move_in` checks this again. Checking first keeps the stamp off an output directory that is the wrong one.
        earlier_workplaces(&app, lease, &store)?;
        if !is_stamped {
            ensure_path(&app.output)?;
            Stamp::new(&app.name, client.id).put_on(&app.output)?;
        }
        move_in(&app, lease, &store)?;
        if store.note::<u128>(connector_state::FAMILY)?.is_none() {
            store.change_notes(&[connector_state::put(connector_state::FAMILY.to_vec(), &client.id)])?;
        }
        // `--reset-state` applies only if the state does not fit. Otherwise every later move of the shard would reset
        // the step again.
        match state::adopt(&app, None, &mut store, &[]) {
            Err(StartError::Unfit(_)) if !resets.is_empty() => state::adopt(&app, None, &mut store, resets),
            adopted => adopted,
        }
    })();
    taken.inspect_err(|_| replica.close())?;
    Ok((ShardState { app, store, log: replica.clone(), lock, cluster_id: client.id, restart_history }, replica))
}

pub(super) fn create_exchange_directories(app: &AppPlan) -> Result<(), Fault> {
    let mut takers = app.shards().into_iter().filter(|shard| matches!(shard, Shard::Keys(_)));
    takers.try_for_each(|shard| {
        let directory = state_paths::exchange_directory(&app.output, shard);
        directory.parent().into_iter().chain([&*directory]).try_for_each(ensure_directory)
    })
}

/// The epochs of the shard's earlier workplaces, in rising order.
fn earlier_workplaces(app: &AppPlan, Lease { shard, epoch }: Lease, store: &AppStore) -> Result<Vec<i64>, Fault> {
    let directory = lease::workplaces(&app.output);
    let mut epochs = Vec::new();
    for entry in if_present(fs::read_dir(&directory)).doing("list", &directory)?.into_iter().flatten() {
        epochs.extend(lease::workplace_epoch(shard, &entry.doing("list", &directory)?.file_name().to_string_lossy()));
    }
    epochs.retain(|other| *other != epoch);
    epochs.sort_unstable();
    let place = |epoch| lease::workplace(&app.output, Lease { shard, epoch });
    let waiver = paths::waiver(&app.output);
    match (epochs.last(), store.note::<i64>(connector_state::WORKPLACE)?) {
        (Some(&later), _) if later > epoch => Err(Fault::Fatal(format!(
            "{} belongs to a later holder, so this node has lost the shard, or etcd has been restored to an earlier state",
            place(later).display()
        ))),
        (_, Some(recorded)) if !epochs.contains(&recorded) && !waiver.exists() => Err(Fault::Retryable(format!(
            "{} is missing, and may hold committed output. All nodes must share the output directory; if it is lost \
             for good, create the file {} to go on without it",
            place(recorded).display(),
            waiver.display(),
        ))),
        _ => Ok(epochs),
    }
}

/// Moves the committed files of earlier workplaces into this lease's workplace. A holder that died in the middle of
/// this has some of the files and has committed nothing, so the next holder takes files from both.
fn move_in(app: &AppPlan, lease @ Lease { shard, epoch }: Lease, store: &AppStore) -> Result<(), Fault> {
    let recorded = store.note::<i64>(connector_state::WORKPLACE)?;
    let next_unit = store.next_unit()?;
    let place = |epoch: &i64| lease::workplace(&app.output, Lease { shard, epoch: *epoch });
    let ours = paths::staging(&app.workplace);
    create_exchange_directories(app)?;
    [&lease::workplaces(&app.output), &app.workplace]
        .into_iter()
        .try_for_each(|directory| ensure_directory(directory))?;
    Stamp::new(&app.name, store.id()?).put_on(&app.workplace)?;
    // List them only after creating our own, so that of two concurrent holders at least one sees the other.
    let earlier = earlier_workplaces(app, lease, store)?;
    let mut marked = None;
    for its_epoch in &earlier {
        let theirs = paths::staging(&place(its_epoch));
        marked = marked.max(staging::marked_unit(&place(its_epoch))?);
        let entries =
            if_present(fs::read_dir(&theirs)).doing("list", &theirs)?.filter(|_| Some(*its_epoch) >= recorded);
        if entries.is_some() {
            journal::recover(&journal::directory_in(&place(its_epoch)), store)?;
            let published = paths::published(&place(its_epoch));
            if !paths::published(&app.workplace).exists() {
                if_present(fs::rename(&published, paths::published(&app.workplace))).doing("move", &published)?;
            }
        }
        let names = entries.into_iter().flatten().map(|entry| entry.map(|entry| entry.file_name()));
        let names = names.collect::<Result<BTreeSet<_>, _>>().doing("list", &theirs)?;
        // Move the last unit first. An old holder that still runs treats a missing file as sent, and would send the
        // next.
        for name in names.into_iter().rev() {
            let from = theirs.join(&name);
            let to = ours.join(&name);
            if paths::staged_unit(&name.to_string_lossy()).is_some_and(|unit| unit < next_unit) {
                if_present(durable("take_staged", || fs::rename(&from, &to))).doing("move", &from)?;
            } else if paths::is_spool(name.as_bytes()) && Some(*its_epoch) == recorded {
                // A copy, since the last holder may still have it open.
                if_present(fs::copy(&from, &to).and_then(|_| File::open(&to)?.sync_data())).doing("copy", &from)?;
            }
        }
    }
    marked.map_or(Ok(()), |marked| staging::move_mark(&app.workplace, None, marked))?;
    sync_directory(&ours)?;
    state::check_output(app, store, marked)?;
    store.change_notes(&[connector_state::put(connector_state::WORKPLACE.to_vec(), &epoch)])?;
    // A workplace that an old holder still writes to may survive this. The next takeover deletes it.
    earlier.iter().for_each(|epoch| drop(fs::remove_dir_all(place(epoch))));
    Ok(())
}
