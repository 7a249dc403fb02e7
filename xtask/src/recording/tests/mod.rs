//! Holds the client and the simulator to what real nodes answered.

mod parse;

use talforge_api::Code;
use talforge_sim::{Fault, Machine, Options, Simulator};

use self::parse::parse;
use super::Recorder;
use super::timeline::{Answer, Mode};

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
