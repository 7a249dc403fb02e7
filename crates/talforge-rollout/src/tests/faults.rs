//! Seeded rollouts that go wrong: a kill at any step, a node that misbehaves, a second operator.
//!
//! Whatever happens, etcd keeps its quorum, some API server stays up, and running again converges and leaves no cordon, note or pending reboot.
//! `TALFORGE_SEED=17` runs one seed.

use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use talforge_sim::{Fault, run_seeds};

use super::lab::Command::{Apply, Up};
use super::lab::{Draft, Lab, Operator};

const NODES: [&str; 4] = ["cp-1", "cp-2", "cp-3", "w-1"];
const RELEASES: [&str; 4] = ["v1.11.6", "v1.12.6", "v1.13.9", "v1.14.1"];

#[derive(Clone, Copy, Debug)]
enum Trouble {
    /// Right after this many calls that change something, which never get their answer.
    Kill(usize),
    Node(&'static str, Fault),
    /// It strikes in the middle of the rollout.
    Sudden(&'static str, Fault, usize),
    SecondOperator,
}

struct Scenario {
    before: Draft,
    talos: Vec<&'static str>,
    kubernetes: &'static str,
    fragment: &'static str,
    troubles: Vec<Trouble>,
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut before = Draft::new(&NODES.join(" "), RELEASES[0], "v1.33.6");
        let mut talos = Vec::new();
        let mut releases = NODES.map(|_| rng.usize(..RELEASES.len()));
        // The first control plane founds etcd, and no older etcd could join it.
        releases[..3].sort_unstable();
        for (name, release) in NODES.into_iter().zip(releases) {
            before.set_on(name, "talos", RELEASES[release]);
            talos.push(RELEASES[(release + pick(rng, &[0, 0, 0, 0, 0, 0, 0, 1, 1, 2])).min(RELEASES.len() - 1)]);
        }
        let fragment = pick(
            rng,
            &[
                "machine: {sysctls: {vm.swappiness: '10'}}",
                "machine: {env: {GRPC_GO_LOG_SEVERITY_LEVEL: info}}",
                "machine: {network: {interfaces: [{interface: eth0, dhcp: true, mtu: 1400}]}}",
                "cluster: {apiServer: {certSANs: [api.example.com]}}",
            ],
        );
        let trouble = |rng: &mut Rng| match rng.usize(..10) {
            0 => Trouble::Node(pick(rng, &NODES), Fault::Hang),
            1 => Trouble::Node(pick(rng, &NODES), pick(rng, &[Fault::RollBack, Fault::FailInstall])),
            2 => Trouble::Sudden(pick(rng, &NODES), Fault::DropOff, rng.usize(1..12)),
            3 => Trouble::SecondOperator,
            4 | 5 => Trouble::Node(
                pick(rng, &NODES[..3]),
                pick(rng, &[Fault::SlowPods, Fault::CrashApiServer, Fault::FailPull]),
            ),
            _ => Trouble::Kill(rng.usize(1..25)),
        };
        let troubles = (0..rng.usize(1..=2)).map(|_| trouble(rng)).collect();
        Self {
            before,
            talos,
            kubernetes: pick(rng, &["v1.33.6", "v1.33.6", "v1.33.6", "v1.33.6", "v1.34.1"]),
            fragment,
            troubles,
        }
    }
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Gives whether the trouble made a difference, so that the suite cannot quietly turn into easy runs.
async fn suffer(lab: &Lab, trouble: Trouble, log: &Mutex<Vec<String>>) -> bool {
    let mut operator: Operator = lab.operator.impatient();
    operator.timing.lease = Duration::from_secs(2);
    let run = async |operator: &Operator| {
        let outcome = operator.run_logged(Apply, log).await;
        log.lock().unwrap().push(format!("{trouble:?} ended: {:?}", outcome.as_ref().err().map(ToString::to_string)));
        outcome.is_ok_and(|plan| plan.skipped.is_empty())
    };
    let changes = || lab.sim.calls().iter().filter(|call| call.changes && !call.method.contains("/leases")).count();
    match trouble {
        Trouble::Kill(after) => tokio::select! {
            () = lab.sim.interrupt_after(after) => true,
            _ = run(&operator) => false,
        },
        Trouble::Node(name, fault) => {
            lab.sim.node(name).inject(fault);
            !run(&operator).await
        }
        Trouble::Sudden(name, fault, after) => {
            let goal = changes() + after;
            // With another control plane down, this would cost the quorum whatever talforge did.
            let others_are_up = || {
                NODES[..3]
                    .iter()
                    .filter(|other| **other != name)
                    .map(|other| lab.sim.node(other).state())
                    .all(|state| !state.busy && state.status.is_ready())
            };
            let last_call_is_safe = || lab.sim.calls().last().is_some_and(|call| call.method.starts_with("PATCH"));
            let strike = async {
                lab.sim.until(|| changes() >= goal && others_are_up() && last_call_is_safe()).await;
                lab.sim.node(name).inject(fault);
                std::future::pending().await
            };
            tokio::select! {
                () = strike => unreachable!(),
                finished = run(&operator) => !finished,
            }
        }
        Trouble::SecondOperator => {
            let (first, second) = tokio::join!(run(&operator), run(&operator));
            !(first && second)
        }
    }
}

async fn rollout_seed(seed: u64) -> bool {
    let scenario = Scenario::new(seed);
    let mut lab = Lab::running(scenario.before).await;
    for (name, release) in NODES.iter().zip(&scenario.talos) {
        lab.edit().set_on(name, "talos", release);
    }
    lab.edit().set("kubernetes", scenario.kubernetes).fragment("all/change", scenario.fragment);

    let (log, mut struck) = (Mutex::default(), false);
    for trouble in &scenario.troubles {
        struck |= suffer(&lab, *trouble, &log).await;
        lab.sim.nodes().filter(|node| !node.state().faults.is_empty()).for_each(|node| node.heal());
    }
    let outcome = lab.operator.run_logged(Apply, &log).await;
    let story = format!("seed {seed}, {:?}\n{}", scenario.troubles, log.lock().unwrap().join("\n"));
    assert!(outcome.is_ok(), "{story}\n{}", outcome.err().unwrap());
    assert_eq!((lab.sim.etcd().quorum_losses, lab.sim.etcd().bootstraps), (0, 1), "{story}");
    assert_eq!(lab.sim.api_outages(), 0, "{story}");
    lab.assert_converged(&story).await;
    #[allow(clippy::print_stderr, reason = "a long test shows how far it is")]
    {
        eprintln!("seed {seed} converged after {:?}, struck: {struck}", scenario.troubles);
    }
    struck
}

/// A bring-up with a machine that misbehaves, and killed once. It has to found one cluster, and only one.
async fn bring_up_seed(seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let mut draft = Draft::new(&NODES.join(" "), RELEASES[0], "v1.33.6");
    draft.set("talos", pick(rng, &RELEASES)).set_on("w-1", "talos", pick(rng, &RELEASES));
    let faults = [
        Fault::SlowPull,
        Fault::JoinTimeout,
        Fault::BlockTime,
        Fault::BlockRegistry,
        Fault::MissingInstaller,
        Fault::StayLearner,
    ];
    let (name, fault, kill) = (pick(rng, &NODES[..3]), pick(rng, &faults), rng.usize(1..7));
    let (lab, log) = (Lab::bare(draft).await, Mutex::default());
    lab.sim.node(name).inject(fault);
    let operator = lab.operator.impatient();
    tokio::select! {
        () = lab.sim.interrupt_after(kill) => {}
        _ = operator.run_logged(Up, &log) => {}
    }
    let struck = operator.run_logged(Up, &log).await.is_err();
    lab.sim.node(name).heal();
    let outcome = lab.operator.run_logged(Up, &log).await;
    let story = format!("seed {seed}, {fault:?} on {name}, killed at {kill}\n{}", log.lock().unwrap().join("\n"));
    assert!(outcome.is_ok(), "{story}\n{}", outcome.err().unwrap());
    assert_eq!((lab.sim.etcd().bootstraps, lab.sim.etcd().members.len()), (1, 3), "{story}");
    lab.assert_converged(&story).await;
    struck
}

#[test]
fn a_few_seeds() {
    run_seeds(0..4, 3, rollout_seed);
}

#[test]
fn a_few_seeds_of_a_bring_up() {
    run_seeds(0..4, 3, bring_up_seed);
}

#[test]
#[ignore = "needs a few minutes"]
fn slow_suite_of_200_seeds() {
    run_seeds(0..200, 3, rollout_seed);
}

#[test]
#[ignore = "needs a minute"]
fn slow_suite_of_40_bring_ups() {
    run_seeds(0..40, 3, bring_up_seed);
}
