//! A rolling Talos upgrade of 200 simulated nodes, beside the time that the machines themselves need for it.
//!
//! The machines keep the pace of real ones, since talforge's own pauses are made for that. So this takes a quarter of an
//! hour, nearly all of it waiting.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::plan::{LATENCY_MS, project, start};
use super::wall_time;
use crate::workspace;

pub fn run(binary: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let talforge = |arguments: &str| {
        let mut command = Command::new(binary);
        command.current_dir(folder.path()).args(arguments.split(' '));
        command
    };
    let project = project("127.79.0", 200) + "maxUnavailable: 25%\n";
    fs_err::write(folder.path().join("talforge.yaml"), &project)?;
    workspace::output(&mut talforge("gen secrets -o secrets.yaml"))?;
    let mut simulator =
        start(talforge(&format!("sim --json --ready --speed 1 --latency {LATENCY_MS}")), Stdio::piped())?;
    let story = BufReader::new(simulator.0.stderr.take().context("the simulator tells no story")?);
    let listener = std::thread::spawn(move || times_out_of_service(story));

    fs_err::write(folder.path().join("talforge.yaml"), project.replace("talos: v1.12.6", "talos: v1.13.9"))?;
    let plan: Value = serde_json::from_str(&workspace::output(&mut talforge("plan --json"))?)?;
    let took = wall_time(&mut talforge("apply --yes --allow upgrade,reboot"), 0)?;
    drop(simulator);
    let path = critical_path(&plan, &listener.join().ok().context("the story could not be read")?)?;

    println!("| | Seconds |\n|---|---|");
    println!("| The slowest machine of each batch, from its upgrade call to Ready | {:.0} |", path.as_secs_f64());
    println!("| `talforge apply` | {:.0} |", took.as_secs_f64());
    println!("\ntalforge adds {:.1}%.", (took.div_duration_f64(path) - 1.0) * 100.0);
    Ok(())
}

/// By the simulator's account. It is Ready for the last time when it has come back from the upgrade.
fn times_out_of_service(story: impl BufRead) -> HashMap<String, Duration> {
    let (mut starts, mut times) = (HashMap::new(), HashMap::new());
    for line in story.lines().map_while(Result::ok) {
        let Some((node, text)) = line.split_once(": ") else { continue };
        if text.starts_with("takes") && text.contains("Upgrade") {
            starts.entry(node.to_owned()).or_insert_with(Instant::now);
        } else if text == "ready"
            && let Some(start) = starts.get(node)
        {
            times.insert(node.to_owned(), start.elapsed());
        }
    }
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
