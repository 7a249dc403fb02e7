//! Configs that Talos accepts and that break a node, and what `doctor` makes of that node.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use talforge_api::ApplyMode;

use crate::e2e::lab::Lab;
use crate::e2e::machine::{CP_1, Machine, WORKER};
use crate::e2e::network::TIME_SERVER;
use crate::outages::{ALL, Acts, Outage};
use crate::recording;

/// Talos starts a failed controller again after at most 90 s, and only then does the last outage end.
const TIME_TO_SHOW: Duration = Duration::from_secs(200);
/// Longer than `doctor` takes to give up on a silent node.
const TRY_WINDOW: Duration = Duration::from_secs(60);

pub fn live(lab: &mut Lab) -> Result<()> {
    lab.wait("a cluster with no finding", || lab.look("doctor")?.exits(0)?.says("2 nodes: well\n").map(drop))?;
    lab.look("logs -n cp-1 --tail 3")?.exits(0)?;
    lab.look("logs -n cp-1 etcd")?.exits(0)?.says("ready to serve client requests")?;
    lab.look("logs -n cp-1 kube-apiserver")?.exits(0)?.says("Serving securely")?;
    lab.start("logs -n cp-1 machined --tail 1 --follow")?.await_words("machined")?;
    record(lab, CP_1, "well-control-plane")?;
    record(lab, WORKER, "well-worker")?;
    cause_each(lab, |outage| outage.machine() == WORKER && outage.acts != Acts::AtBoot)?;
    send(lab, WORKER, ApplyMode::NoReboot)?;
    lab.wait("the mended cluster to have no finding", || lab.look("doctor")?.exits(0).map(drop))
}

pub fn at_boot(lab: &mut Lab) -> Result<()> {
    cause_each(lab, |outage| outage.machine() == WORKER && outage.acts == Acts::AtBoot)
}

pub fn of_control_plane(lab: &mut Lab) -> Result<()> {
    cause_each(lab, |outage| outage.machine() == CP_1)
}

impl Outage {
    fn machine(&self) -> Machine {
        if self.is_on_control_plane { CP_1 } else { WORKER }
    }
}

/// Each config takes the place of the one before. A miss stops no other outage, since a node is dear to set up.
fn cause_each(lab: &mut Lab, is_wanted: impl Fn(&Outage) -> bool) -> Result<()> {
    let (mut misses, mut last) = (Vec::new(), None);
    for outage in ALL.iter().filter(|outage| is_wanted(outage)) {
        lab.transcript.note(format_args!("# the outage {}", outage.name));
        let fragment = format!("node/{}/{}", outage.machine(), outage.name);
        lab.project.fragment(&fragment, outage.fragment)?;
        // Lists append, and one time server that answers is enough.
        if outage.fragment.contains("TimeSyncConfig") {
            lab.project.remove_fragment("all/time")?;
        }
        if let Err(error) = cause(lab, outage, last) {
            misses.push(format!("{}: {error:#}", outage.name));
        }
        lab.project.remove_fragment(&fragment)?;
        lab.project.set_time_server(TIME_SERVER)?;
        last = Some(outage.cause).filter(|_| outage.acts == Acts::AtOnce);
    }
    ensure!(misses.is_empty(), "{}", misses.join("; "));
    Ok(())
}

fn cause(lab: &mut Lab, outage: &Outage, last_cause: Option<&str>) -> Result<()> {
    let machine = outage.machine();
    match outage.acts {
        Acts::AtOnce => send(lab, machine, ApplyMode::NoReboot)?,
        Acts::OnTrial => send(lab, machine, ApplyMode::Try(TRY_WINDOW))?,
        Acts::AtBoot => {
            send(lab, machine, ApplyMode::Staged)?;
            // Talos saves the config after it has answered. Its own reboot would wait for a kubelet that never started.
            std::thread::sleep(Duration::from_secs(5));
            lab.power_off(machine);
            lab.power_on(machine)?;
        }
    }
    let names_it = || {
        let found = lab.talforge(&format!("doctor -n {machine} --call-timeout 15s --json"))?.exits(1)?.json()?;
        let found = found["diagnostics"].as_array().context("there are no findings")?;
        let has = |code| found.iter().any(|one| one["code"] == code && one["severity"] == "error");
        let is_at_line = |one: &Value| {
            one["file"].as_str().is_some_and(|file| file.contains(outage.name)) && one["line"] == outage.line
        };
        let code = outage.lint.filter(|_| outage.silences()).unwrap_or(outage.cause);
        ensure!(has(outage.cause), "there is no error {}", outage.cause);
        // Any machine is silent while it boots.
        let is_up = found.iter().all(|one| !one["message"].to_string().contains("does not answer"));
        ensure!(is_up || outage.acts != Acts::AtBoot, "it does not answer");
        ensure!(
            found.iter().any(|one| one["code"] == code && is_at_line(one)),
            "{code} is not at line {}",
            outage.line
        );
        ensure!(!last_cause.is_some_and(|last| last != outage.cause && has(last)), "the last outage goes on");
        Ok(())
    };
    let (started, patience) = (Instant::now(), if outage.acts == Acts::OnTrial { TRY_WINDOW } else { TIME_TO_SHOW });
    let verdict = lab.wait("its cause to be named", || match names_it() {
        Err(error) if started.elapsed() < patience => Err(error),
        verdict => Ok(verdict),
    })?;
    if outage.acts == Acts::OnTrial {
        lab.wait("it to take the config back", || lab.boot_id(machine))?;
    } else if !outage.silences() {
        record(lab, machine, outage.name)?;
    }
    verdict
}

/// Past talforge's own guards, so that only Talos's validation stands in the way.
fn send(lab: &Lab, machine: Machine, mode: ApplyMode) -> Result<()> {
    lab.talforge(&format!("render -n {machine} --out ../rendered"))?.exits(0)?;
    let config = fs_err::read_to_string(lab.folder.join(format!("rendered/{machine}.yaml")))?;
    lab.ask(machine, async |node| node.apply(&config, mode).await).map(drop)
}

pub fn record(lab: &Lab, machine: Machine, name: &str) -> Result<()> {
    if !lab.suite.options.record {
        return Ok(());
    }
    let (address, release) = (machine.address().to_string(), lab.suite.options.talos.to_string());
    lab.suite.runtime.block_on(recording::record_examination(&address, &lab.project.secrets, &release, name))
}
