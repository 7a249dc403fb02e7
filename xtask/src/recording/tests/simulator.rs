//! The simulator must answer as the real nodes did.

use super::facts::differences;
use super::parse::parse;
use super::scripts::{play, played};
use super::{RECORDED, Recording, recordings};

#[test]
fn the_simulator_follows_every_recording() {
    let compare = |recording: &Recording| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let simulated = runtime.block_on(play(recording.release, recording.name));
        let found = differences(&recording.to_string(), &played(recording), &simulated);
        Vec::from_iter(found.iter().map(|difference| format!("{recording}: {difference}")))
    };
    let all = recordings(&Vec::from_iter(RECORDED.iter().map(|(_, name)| *name)));
    let report: Vec<_> = std::thread::scope(|scope| {
        let threads = Vec::from_iter(all.iter().map(|recording| scope.spawn(|| compare(recording))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(report.is_empty(), "\n{}", report.join("\n"));
}

#[tokio::test]
async fn another_code_fact_or_order_is_noticed() {
    let recording = recordings(&["bootstrap"]).remove(0);
    let (real, simulated) = (played(&recording), play(recording.release, recording.name).await);
    let noticed = |changed, fact: &str| {
        let found = differences(&recording.to_string(), &changed, &simulated);
        assert!(found.iter().any(|line| line.contains(fact)), "{fact} is not among {found:#?}");
    };
    let edited = |from, to| parse(&real.to_string().replace(from, to)).unwrap();
    noticed(edited("missing-file ! NotFound", "missing-file ! Unknown"), "missing-file");
    noticed(edited("\"loop", "\"ram"), "loop device");
    noticed(edited("Bootstrap requested", "Stopped"), "log of the bootstrap");

    let mut reordered = real.clone();
    let first = real.0.iter().position(|(_, moment)| moment.is_whole()).unwrap();
    reordered.0[first - 1].1 = real.0.last().unwrap().1.clone();
    noticed(reordered, "etcd service");
}
