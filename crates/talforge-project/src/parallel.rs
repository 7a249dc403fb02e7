//! Work on several threads.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rayon::prelude::*;

use crate::Project;

/// Calls `work` with each index below `count`, in any order.
///
/// This is the crate's only use of rayon, and is not generic on purpose: rayon's scheduler is compiled anew for each
/// type of iterator and closure, which costs far more build time than a call through a pointer costs run time.
pub(crate) fn for_each(project: &Project, count: usize, work: &(dyn Fn(usize) + Sync)) {
    // The first reads the files that the others would only wait for, and shows how large those are.
    (0..count.min(1)).for_each(work);
    // Each thread would keep the memory of its own copies of a large file. And one node is done before threads start.
    if count <= 2 || project.opener.has_met_large_file() {
        (1..count).for_each(work);
    } else {
        (1..count).into_par_iter().for_each(work);
    }
}

/// What `work` gives for each index below `count`, in order.
pub(crate) fn map<T: Send + Sync>(project: &Project, count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let slots: Vec<OnceLock<T>> = (0..count).map(|_| OnceLock::new()).collect();
    for_each(project, count, &|index| drop(slots[index].set(work(index))));
    slots.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Ignores poisoning: [`for_each`] passes a thread's panic on to its caller, and a second one would only hide it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
