//! Seeded rollouts under a gate, hooks and a window, with kills and failures among them.
//!
//! The gate stands for storage that rebuilds after each reboot. It and the clock go by what the simulated machines have
//! done, and not by what the rollout says. `TALFORGE_SEED=17` runs one seed.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures::future::BoxFuture;
use jiff::Timestamp;
use talforge_sim::{NodeHandle, run_seeds};
use tokio::sync::Notify;

use super::faults::pick;
use super::lab::Command::Apply;
use super::lab::{Draft, Lab};
use crate::{Host, Invocation};

const POLICY: &str = "windows: [{start: '0 2 * * SUN', duration: 4h, timezone: Europe/Paris}], \
    gates: [{run: [gate], timeout: 700ms}], hooks: {beforeReboot: [{run: [before]}], afterReboot: [{run: [after]}]}";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    /// Right after this many calls that change something.
    Kill(usize),
    /// In a program, before it has done anything, once this many nodes have rebooted.
    KillIn(&'static str, usize),
    /// The program fails once this many have.
    Fails(&'static str, usize),
    /// The window is closed once this many have.
    Closes(usize),
}

struct World {
    machines: Vec<NodeHandle>,
    first_boots: Vec<u32>,
    at_once: usize,
    killed: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    trouble: Option<Trouble>,
    /// The nodes whose reboot the storage has got over.
    rebuilt: BTreeSet<String>,
    looks: usize,
    /// The nodes for which `before` has run, and `after` has not since.
    flagged: BTreeSet<String>,
    /// The nodes for which `after` has run since their reboot.
    released: BTreeSet<String>,
}

impl World {
    fn rebooted(&self) -> BTreeSet<String> {
        let machines = self.machines.iter().zip(&self.first_boots);
        machines.filter(|(machine, first)| machine.state().boots > **first).map(|(machine, _)| machine.name()).collect()
    }

    fn check(&self, state: &State) {
        let rebooted = self.rebooted();
        let rebuilding = &rebooted - &state.rebuilt;
        assert!(rebuilding.len() <= self.at_once, "{rebuilding:?} were disturbed while the gate failed");
        assert!(rebooted.is_subset(&(&state.flagged | &state.released)), "a node rebooted without its hook");
    }

    fn answer(&self, program: &str, nodes: &[&str]) -> Option<bool> {
        let (mut state, rebooted) = (self.state.lock().unwrap(), self.rebooted());
        self.check(&state);
        match state.trouble {
            Some(Trouble::KillIn(name, after)) if name == program && rebooted.len() >= after => return None,
            Some(Trouble::Fails(name, after)) if name == program && rebooted.len() >= after => return Some(false),
            _ => {}
        }
        let nodes = nodes.iter().map(|node| (*node).to_owned());
        match program {
            "before" => state.flagged.extend(nodes),
            "after" => {
                for node in nodes {
                    state.flagged.remove(&node);
                    state.released.extend(rebooted.contains(&node).then_some(node));
                }
            }
            // A rebuild takes a second look, and cannot end while the hook's flag stands.
            _ => {
                state.looks += 1;
                if state.looks.is_multiple_of(2) && state.flagged.is_empty() {
                    state.rebuilt.clone_from(&rebooted);
                }
                return Some(state.flagged.is_empty() && state.rebuilt == rebooted);
            }
        }
        Some(true)
    }
}

impl Host for World {
    fn now(&self) -> Timestamp {
        let is_closed = matches!(self.state.lock().unwrap().trouble, Some(Trouble::Closes(after)) if self.rebooted().len() >= after);
        if is_closed { "2027-01-03T05:00:00Z" } else { "2027-01-03T04:59:59Z" }.parse().unwrap()
    }

    fn is_interrupted(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, invocation: Invocation<'a>) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            let Some(succeeds) = self.answer(&invocation.program.0[0], invocation.nodes) else {
                self.killed.notify_one();
                return std::future::pending().await;
            };
            if succeeds { Ok(()) } else { Err("not yet".to_owned()) }
        })
    }
}

/// The nodes that are cordoned.
async fn in_hand(lab: &Lab) -> BTreeSet<String> {
    let nodes = lab.get("/api/v1/nodes").await;
    let cordoned = nodes["items"].as_array().unwrap().iter().filter(|node| node["spec"]["unschedulable"] == true);
    cordoned.map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

async fn guarded_seed(seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let (from, to) = pick(rng, &[("v1.12.6", "v1.13.9"), ("v1.13.9", "v1.14.1"), ("v1.13.9", "v1.13.9")]);
    let mut lab = Lab::running(Draft::new("cp-1 w-1 w-2 w-3", from, "v1.34.1")).await;
    let (at_once, soak) = (pick(rng, &[1, 1, 2]), pick(rng, &["0s", "5ms"]));
    lab.edit().set("talos", to).set("maxUnavailable", at_once).set("rollout", format!("{{soak: {soak}, {POLICY}}}"));
    if from == to {
        lab.edit().fragment("all/a", "machine: {files: [{path: /var/a, op: create, content: a}]}");
    }
    let machines: Vec<_> = lab.sim.nodes().collect();
    let first_boots = machines.iter().map(|machine| machine.state().boots).collect();
    let world = Arc::new(World { machines, first_boots, at_once, killed: Notify::new(), state: Mutex::default() });
    lab.operator.host = world.clone();
    lab.operator.timing.lease = Duration::from_secs(2);

    let (log, mut story, mut struck) = (Mutex::default(), format!("seed {seed}"), false);
    for _ in 0..rng.usize(1..=3) {
        let (program, after) = (pick(rng, &["gate", "gate", "before", "after"]), rng.usize(..4));
        let kill = Trouble::Kill(rng.usize(1..20));
        let trouble = pick(
            rng,
            &[kill, kill, Trouble::KillIn(program, after), Trouble::Fails(program, after), Trouble::Closes(after)],
        );
        story += &format!(", {trouble:?}");
        world.state.lock().unwrap().trouble = Some(trouble);
        let disturbed = &world.rebooted() | &in_hand(&lab).await;
        struck |= tokio::select! {
            () = lab.sim.interrupt_after(if let Trouble::Kill(calls) = trouble { calls } else { 1 << 20 }) => true,
            () = world.killed.notified() => true,
            outcome = lab.operator.run_logged(Apply, &log) => outcome.is_err(),
        };
        world.check(&world.state.lock().unwrap());
        if let Trouble::Closes(after) | Trouble::Fails("gate", after) = trouble {
            // The batch that had begun at that moment is finished, and no other is touched.
            let most = if disturbed.len() >= after { disturbed.len() } else { after + at_once - 1 };
            let now = &world.rebooted() | &in_hand(&lab).await;
            assert!(now.len() <= most, "{story}: {now:?} were disturbed\n{}", log.lock().unwrap().join("\n"));
        }
    }
    world.state.lock().unwrap().trouble = None;
    let outcome = lab.operator.run_logged(Apply, &log).await;
    let story = format!("{story}\n{}", log.lock().unwrap().join("\n"));
    assert!(outcome.is_ok(), "{story}\n{}", outcome.err().unwrap());
    {
        let state = world.state.lock().unwrap();
        world.check(&state);
        assert_eq!((state.flagged.len(), state.released.len()), (0, 4), "{story}");
    }
    lab.assert_converged(&story).await;
    struck
}

#[test]
fn a_few_seeds() {
    run_seeds(0..4, 3, guarded_seed);
}

#[test]
#[ignore = "needs a few minutes"]
fn slow_suite_of_200_seeds_under_gates_hooks_and_a_window() {
    run_seeds(0..200, 3, guarded_seed);
}
