//! Work on several threads.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rayon::prelude::*;

/// Calls `work` with each index below `count`, in any order.
///
/// This is the crate's only use of rayon, and is not generic on purpose: rayon's scheduler is compiled anew for each
/// type of iterator and closure, which costs far more build time than a call through a pointer costs run time.
pub(crate) fn for_each(count: usize, work: &(dyn Fn(usize) + Sync)) {
    // Rendering one node is over before the threads would have started.
    if count <= 1 { (0..count).for_each(work) } else { (0..count).into_par_iter().for_each(work) }
}

/// What `work` gives for each index below `count`, in order.
pub(crate) fn map<T: Send + Sync>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let slots: Vec<OnceLock<T>> = (0..count).map(|_| OnceLock::new()).collect();
    for_each(count, &|index| drop(slots[index].set(work(index))));
    slots.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Ignores poisoning: [`for_each`] passes a thread's panic on to its caller, and a second one would only hide it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
