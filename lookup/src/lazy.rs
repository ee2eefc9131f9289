//! A value that is initialised on first use, by a function that can fail.

use std::sync::OnceLock;

use parking_lot::Mutex;

pub(crate) struct Lazy<T> {
    value: OnceLock<T>,
    making: Mutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), making: Mutex::new(()) }
    }
}

impl<T> Lazy<T> {
    /// Never waits.
    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub(crate) fn get_or_make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let _turn = self.get().is_none().then(|| self.making.lock());
        match self.get() {
            Some(value) => Ok(value),
            None => make().map(|made| self.value.get_or_init(|| made)),
        }
    }
}
