//! Running a seeded test many times, each on a simulator of its own.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// A run mostly waits, for a Lease to lapse or a node that never comes.
const RUNS_AT_ONCE: usize = 8;

/// Runs `test` for each seed, or only for that in the variable `TALFORGE_SEED`. It gives whether the run met the trouble
/// that its seed had drawn.
///
/// # Panics
///
/// If a run does, or if fewer than one in `one_in` of them met their trouble: then the suite shows nothing.
pub fn run_seeds(seeds: Range<u64>, one_in: usize, test: impl AsyncFn(u64) -> bool + Sync) {
    let run = |seed| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime starts").block_on(test(seed))
    };
    if let Ok(seed) = std::env::var("TALFORGE_SEED") {
        run(seed.parse().expect("TALFORGE_SEED is a number"));
        return;
    }
    let (next, struck) = (AtomicU64::new(seeds.start), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(|| {
                let own = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                let count = own.take_while(|seed| seeds.contains(seed)).filter(|&seed| run(seed)).count();
                struck.fetch_add(count, Ordering::Relaxed);
            });
        }
    });
    let (runs, struck) = (seeds.count(), struck.into_inner());
    assert!(struck * one_in >= runs, "only {struck} of {runs} runs met their trouble");
}
