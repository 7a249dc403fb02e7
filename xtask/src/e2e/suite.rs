//! Runs scenarios inside the namespaces, each from the state that it needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::runtime::Runtime;

use super::lab::Lab;
use super::network::{Network, relay_url};
use super::project::{self, Project};
use super::scenarios::{self, Scenario};
use super::state::State;
use super::{Options, qemu};
use crate::workspace;

/// What all scenarios of a run share.
pub struct Suite<'a> {
    pub options: &'a Options,
    pub binary: PathBuf,
    pub iso: PathBuf,
    pub network: Network,
    pub runtime: Runtime,
    /// The release's. Each scenario has a folder in it.
    folder: PathBuf,
    states: PathBuf,
}

pub fn run(options: &Options, chosen: &[&'static Scenario], relay: PathBuf, binary: PathBuf) -> Result<()> {
    let root = options.dir.clone().unwrap_or_else(|| workspace::path("target/e2e"));
    let folder = std::path::absolute(root.join(options.talos.to_string()))?;
    let states = folder.join("states");
    if options.fresh && states.exists() {
        fs_err::remove_dir_all(&states)?;
    }
    fs_err::create_dir_all(&states)?;
    let accelerator = if qemu::kvm_works() { "KVM" } else { "software emulation" };
    eprintln!("Using {accelerator}. Transcripts and consoles go to {}.", folder.display());

    let runtime = Runtime::new()?;
    let network = runtime.block_on(Network::start(relay, &folder.join("dnsmasq.log")))?;
    let iso = runtime.block_on(fetch_iso(options, &states)).context("cannot get the ISO")?;
    let suite = Suite { options, binary, iso, network, runtime, folder, states };

    let mut passed = BTreeMap::new();
    for scenario in chosen {
        suite.run_after_its_start(scenario, &mut passed);
    }
    let failures = passed.values().filter(|passed| !**passed).count();
    ensure!(failures == 0, "{failures} of {} scenarios failed", passed.len());
    Ok(())
}

impl Suite<'_> {
    /// Runs a scenario and prints its result. The one that it starts from goes first, if that has no saved state.
    fn run_after_its_start(&self, scenario: &'static Scenario, passed: &mut BTreeMap<&'static str, bool>) {
        if passed.contains_key(scenario.name) {
            return;
        }
        if let Some(earlier) = scenario.after.and_then(scenarios::find)
            && State::find(&self.states, earlier.name).is_none()
        {
            self.run_after_its_start(earlier, passed);
        }
        let started = Instant::now();
        let outcome = self.run(scenario);
        let (name, release, time) = (scenario.name, self.options.talos.to_string(), minutes(started.elapsed()));
        match &outcome {
            Ok(()) => println!("pass  {name:<22} {release}  {time}"),
            Err(error) => println!("FAIL  {name:<22} {release}  {time}  {}", format!("{error:#}").replace('\n', " ")),
        }
        passed.insert(name, outcome.is_ok());
    }

    fn run(&self, scenario: &Scenario) -> Result<()> {
        let folder = self.folder.join(scenario.name);
        if folder.exists() {
            fs_err::remove_dir_all(&folder)?;
        }
        fs_err::create_dir_all(&folder)?;
        self.network.set_time_lag(Some(Duration::ZERO));
        if scenario.after == scenarios::INSTALLED {
            self.network.hold_images();
        } else {
            self.network.release_images();
        }

        let mut lab = self.prepare(scenario, folder)?;
        let outcome = (scenario.run)(&mut lab);
        lab.finish_recordings(outcome.is_ok());
        outcome?;
        if scenarios::ALL.iter().any(|other| other.after == Some(scenario.name)) {
            State::save(&self.states, scenario.name, &mut lab)?;
        }
        Ok(())
    }

    fn prepare(&self, scenario: &Scenario, folder: PathBuf) -> Result<Lab<'_>> {
        let project = folder.join("project");
        let Some(earlier) = scenario.after else {
            let mut lab = Lab::new(self, folder, Project::create(&project, self.options)?);
            lab.project.set_nodes(scenario.machines)?;
            lab.boot_to_maintenance(scenario.machines)?;
            return Ok(lab);
        };
        let state = State::find(&self.states, earlier).with_context(|| format!("not run, since {earlier} failed"))?;
        state.copy_project(&folder)?;
        let mut lab = Lab::new(self, folder, Project::open(&project)?);
        lab.project.set_nodes(scenario.machines)?;
        state.wake(&mut lab, scenario.machines)?;

        // A machine that is not needed costs nothing, and leaves the cluster as if it had never been there.
        let saved = scenarios::find(earlier).map(|earlier| earlier.machines).unwrap_or_default();
        for absent in saved.iter().filter(|machine| !scenario.machines.contains(machine)) {
            lab.kubernetes(scenario.machines[0].address())?.delete(&format!("/api/v1/nodes/{absent}"))?;
        }
        Ok(lab)
    }
}

/// Downloads it through the relay, unless the folder has it already.
async fn fetch_iso(options: &Options, folder: &Path) -> Result<PathBuf> {
    let (client, factory) = (reqwest::Client::builder().no_proxy().build()?, relay_url());
    let registration = client.post(format!("{factory}/schematics")).body(project::schematic(options)?);
    let registered: serde_json::Value = serde_json::from_slice(&body(registration).await?)?;
    let id = registered["id"].as_str().context("the factory gave the schematic no id")?;

    let path = folder.join(format!("{id}.iso"));
    if !path.exists() {
        let iso = body(client.get(format!("{factory}/image/{id}/{}/metal-amd64.iso", options.talos))).await?;
        talforge_fs::write_atomic(&path, iso)?;
    }
    Ok(path)
}

async fn body(request: reqwest::RequestBuilder) -> Result<bytes::Bytes> {
    let response = request.send().await?;
    let status = response.status();
    let body = response.bytes().await?;
    ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body).trim());
    Ok(body)
}

fn minutes(time: Duration) -> String {
    format!("{:>2}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}
