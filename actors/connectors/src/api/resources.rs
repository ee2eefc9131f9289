//! What connectors keep in memory through an app's restarts and reloads.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// At most one value of each type.
#[derive(Default)]
struct ByType(Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl ByType {
    fn get<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let value = self.0.lock().entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default())).clone();
        value.downcast().expect("each value is kept under its own type")
    }
}

/// The values that all apps of a server share.
#[derive(Clone, Default)]
pub struct ServerResources(Arc<ByType>);

/// The values of one app.
pub struct Resources {
    /// The server's state directory.
    pub state: PathBuf,
    /// The identity of the cluster that the app runs in.
    pub cluster: Option<u128>,
    own: ByType,
    server: ServerResources,
}

impl Resources {
    pub fn new(state: &Path, cluster: Option<u128>, server: ServerResources) -> Self {
        Self { state: state.to_owned(), cluster, own: ByType::default(), server }
    }

    /// The app's value of this type. It is created at its first use.
    pub fn of_app<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.own.get()
    }

    pub fn of_server<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.server.0.get()
    }

    /// Drops the app's values. Call it only when the app will not start again.
    pub fn release(&self) {
        self.own.0.lock().clear();
    }
}
