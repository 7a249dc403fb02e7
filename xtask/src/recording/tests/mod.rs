//! Holds the client and the simulator to what real nodes answered.

mod client;
mod doctor;
mod exceptions;
mod facts;
mod parse;
mod raw;
mod replay;
mod run;
mod scripts;
mod simulator;

use std::collections::BTreeSet;
use std::fmt;

use talforge_api::Code;
use talforge_sim::{Fault, Machine, Options, Simulator};

use self::parse::parse;
use super::Recorder;
use super::timeline::{Answer, Mode, Timeline};
use crate::workspace;

/// Each release and timeline in `xtask/recordings`.
const RECORDED: &[(&str, &str)] = &[
    ("v1.13.9", "bad-disk-key"),
    ("v1.13.9", "blocked-time"),
    ("v1.13.9", "bootstrap"),
    ("v1.13.9", "broken-api-server"),
    ("v1.13.9", "control-plane"),
    ("v1.13.9", "missing-installer"),
    ("v1.13.9", "reboot"),
    ("v1.13.9", "recover"),
    ("v1.13.9", "reset"),
    ("v1.13.9", "reset-worker"),
    ("v1.13.9", "upgrade"),
    ("v1.13.9", "worker"),
    ("v1.14.0-rc.1", "bad-disk-key"),
    ("v1.14.0-rc.1", "control-plane"),
    ("v1.14.0-rc.1", "join"),
    ("v1.14.0-rc.1", "reset-worker"),
    ("v1.14.0-rc.1", "worker"),
];

struct Recording {
    release: &'static str,
    name: &'static str,
    timeline: Timeline,
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.release, self.name)
    }
}

/// The recordings of these timelines, on whichever releases have them. There must be one.
#[track_caller]
fn recordings(names: &[&str]) -> Vec<Recording> {
    let read = |(release, name): &(&'static str, &'static str)| {
        let timeline = parse(&fs_err::read_to_string(super::path(release, name)).unwrap()).unwrap();
        Recording { release, name, timeline }
    };
    let found: Vec<_> = RECORDED.iter().filter(|(_, name)| names.contains(name)).map(read).collect();
    assert!(!found.is_empty(), "none of {names:?} is recorded");
    found
}

#[test]
fn every_recording_is_listed() {
    let mut files = BTreeSet::new();
    for release in fs_err::read_dir(workspace::path("xtask/recordings")).unwrap().map(|entry| entry.unwrap().path()) {
        files.extend(fs_err::read_dir(release).into_iter().flatten().map(|entry| entry.unwrap().path()));
    }
    assert_eq!(files, RECORDED.iter().map(|(release, name)| super::path(release, name)).collect());
}

#[test]
fn a_recorder_follows_a_simulated_node_into_silence_and_its_text_reads_back() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let machines = vec![Machine::new("cp-1", "v1.13.9".parse().unwrap())];
    let sim = runtime.block_on(Simulator::start(Options { machines, ..Options::default() })).unwrap();
    let node = sim.node("cp-1");

    let recorder = Recorder::start(&node.address().to_string(), &talforge_secrets::bundle::quick()).unwrap();
    node.inject(Fault::PowerOff);
    let timeline = recorder.stop().unwrap();

    let modes: Vec<_> = timeline.0.iter().map(|(_, moment)| moment.mode).collect();
    assert_eq!(modes, [Mode::Maintenance, Mode::Silent]);
    let first = &timeline.0[0].1;
    assert_eq!(first.parts("version")[0]["1"]["2"]["1"], "v1.13.9");
    assert_eq!(first.answers["boot-id"], Answer::Refused(Code::PermissionDenied, "not authorized".to_owned()));
    assert_eq!(parse(&timeline.to_string()).unwrap(), timeline);
}
