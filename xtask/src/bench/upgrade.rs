//! A rolling Talos upgrade of 200 simulated nodes, beside the time that the machines themselves need for it.
//!
//! The machines keep the pace of real ones, since talforge's own pauses are made for that. So this takes a quarter of an
//! hour, nearly all of it waiting.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use talforge_secrets::bundle;
use tokio::runtime::Runtime;

use super::plan::{LATENCY_MS, project, start};
use super::wall_time;
use crate::e2e::kubernetes::Kubernetes;
use crate::workspace;

const NODES: usize = 200;
const NETWORK: &str = "127.79.0";
/// What Kubernetes gives a pod to stop by default.
const DRAIN: Duration = Duration::from_secs(30);
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

pub fn run(binary: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let talforge = |arguments: &str| {
        let mut command = Command::new(binary);
        command.current_dir(folder.path()).args(arguments.split(' '));
        command
    };
    let project = project(NETWORK, NODES) + "maxUnavailable: 25%\n";
    fs_err::write(folder.path().join("talforge.yaml"), &project)?;
    workspace::output(&mut talforge("gen secrets -o secrets.yaml"))?;
    let mut simulator =
        start(talforge(&format!("sim --json --ready --speed 1 --latency {LATENCY_MS}")), Stdio::piped())?;
    let story = BufReader::new(simulator.0.stderr.take().context("the simulator tells no story")?);
    let (runtime, secrets) = (Runtime::new()?, bundle::read(&folder.path().join("secrets.yaml"))?);
    let kubernetes = Kubernetes::new(&runtime, format!("{NETWORK}.250").parse()?, &secrets)?;
    fs_err::write(folder.path().join("talforge.yaml"), project.replace("talos: v1.12.6", "talos: v1.13.9"))?;
    let plan: Value = serde_json::from_str(&workspace::output(&mut talforge("plan --json"))?)?;

    let (took, times) = thread::scope(|scope| {
        let listener = scope.spawn(|| follow(story, &kubernetes));
        let upgrade = || {
            (1..=NODES).try_for_each(|number| add_pod(&kubernetes, &format!("node-{number}")))?;
            wall_time(&mut talforge("apply --yes --allow upgrade,reboot"), 0)
        };
        let took = upgrade();
        drop(simulator);
        (took, listener.join())
    });
    let (took, path) = (took?, critical_path(&plan, &times.ok().context("the story could not be read")?)?);

    println!("| | Seconds |\n|---|---|");
    println!("| The drain and reboot of the slowest machine of each batch | {:.0} |", path.as_secs_f64());
    println!("| `talforge apply` | {:.0} |", took.as_secs_f64());
    println!("\ntalforge adds {:.1}%.", (took.div_duration_f64(path) - 1.0) * 100.0);
    Ok(())
}

/// A simulated pod stops at once, so a budget holds it for as long as a real one would take.
fn add_pod(kubernetes: &Kubernetes, node: &str) -> Result<()> {
    let labels = json!({"on": node});
    let pod = json!({"metadata": {"name": node, "labels": labels}, "spec": {"nodeName": node}});
    kubernetes.create("/api/v1/namespaces/default/pods", &pod)?;
    kubernetes.create(BUDGETS, &json!({"metadata": {"name": node}, "spec": {"selector": {"matchLabels": labels}}}))
}

/// Ends each drain when its time is up. Gives each machine's time by the simulator's account, from its upgrade call until
/// it and its control plane are ready.
fn follow(story: impl BufRead, kubernetes: &Kubernetes) -> HashMap<String, Duration> {
    let (mut cordoned, mut starts, mut times) = (HashSet::new(), HashMap::new(), HashMap::new());
    thread::scope(|scope| {
        for line in story.lines().map_while(Result::ok) {
            let Some((node, text)) = line.split_once(": ") else { continue };
            let patched = text.strip_prefix("takes PATCH /api/v1/nodes/").and_then(|rest| rest.split(' ').next());
            if let Some(name) = patched.filter(|name| cordoned.insert((*name).to_owned())) {
                let budget = format!("{BUDGETS}/{name}");
                // If this fails, so does the drain.
                scope.spawn(move || {
                    thread::sleep(DRAIN);
                    kubernetes.delete(&budget)
                });
            } else if text.starts_with("takes Upgrade") {
                starts.entry(node.to_owned()).or_insert_with(Instant::now);
            } else if matches!(text, "ready" | "runs its control plane")
                && let Some(start) = starts.get(node)
            {
                times.insert(node.to_owned(), DRAIN + start.elapsed());
            }
        }
    });
    times
}

fn critical_path(plan: &Value, times: &HashMap<String, Duration>) -> Result<Duration> {
    let mut path = Duration::ZERO;
    for stage in plan["stages"].as_array().context("the plan has no stages")? {
        let upgrades = stage["steps"].as_array().into_iter().flatten().filter(|step| step["action"] == "upgrade");
        let time = |step: &Value| times.get(step["node"].as_str()?).copied();
        let times: Vec<Duration> = upgrades.map(time).collect::<Option<_>>().context("a machine was not upgraded")?;
        let batches = times.chunks(stage["atOnce"].as_u64().unwrap_or(1).try_into()?);
        path += batches.filter_map(|batch| batch.iter().max()).sum::<Duration>();
    }
    ensure!(!path.is_zero(), "nothing was upgraded");
    Ok(path)
}
