//! What one scenario works with: a project, its machines, and ways to ask them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use talforge_api::{Client, Credentials};

use super::disk::{Disk, Image};
use super::kubernetes::Kubernetes;
use super::machine::Machine;
use super::project::Project;
use super::qemu::Guest;
use super::suite::Suite;
use super::talforge::{Finished, Running, Transcript};
use crate::recording::Recorder;

/// A busy emulated machine is slow to answer.
const CALL_TIMEOUT: Duration = Duration::from_secs(40);
/// Every look costs an emulated machine some of the time that it needs to get on.
const POLL: Duration = Duration::from_secs(2);

pub struct Lab<'a> {
    pub suite: &'a Suite<'a>,
    /// For the project, the disks, the consoles and the transcript.
    pub folder: PathBuf,
    pub project: Project,
    pub transcript: Transcript,
    /// The machines that are switched on.
    pub guests: BTreeMap<Machine, Guest>,
    /// Each with the name of its timeline.
    recorders: Vec<(&'static str, Recorder)>,
}

impl<'a> Lab<'a> {
    pub fn new(suite: &'a Suite<'a>, folder: PathBuf, project: Project) -> Self {
        let transcript = Transcript(folder.join("transcript.log"));
        Self { suite, folder, project, transcript, guests: BTreeMap::new(), recorders: Vec::new() }
    }

    /// A machine that has no disks yet gets blank ones.
    pub fn power_on(&mut self, machine: Machine) -> Result<()> {
        let suite = self.suite;
        self.power_on_with(machine, Some(&suite.iso))
    }

    /// Without an ISO, it boots from the network.
    pub fn power_on_with(&mut self, machine: Machine, iso: Option<&Path>) -> Result<()> {
        self.transcript.note(format_args!("# {machine} is switched on"));
        for disk in Disk::BOTH {
            let image = self.disk(machine, disk);
            if !image.0.exists() {
                image.create_blank(disk)?;
            }
        }
        let guest = Guest::start(&self.suite.options.hardware, machine, &self.folder, iso)?;
        self.guests.insert(machine, guest);
        Ok(())
    }

    /// Switches machines with blank disks on, all before it waits for any, and returns when they take a config.
    pub fn boot_to_maintenance(&mut self, machines: &[Machine]) -> Result<()> {
        for &machine in machines {
            self.power_on(machine)?;
        }
        for &machine in machines {
            self.wait(&format!("{machine} to reach maintenance mode"), || self.check_maintenance(machine))?;
        }
        Ok(())
    }

    /// Pulls the plug: the machine gets no chance to shut down.
    pub fn power_off(&mut self, machine: Machine) {
        self.transcript.note(format_args!("# {machine} is switched off"));
        self.guests.remove(&machine);
    }

    pub fn disk(&self, machine: Machine, disk: Disk) -> Image {
        Image(self.folder.join(disk.file_name(machine)))
    }

    /// Runs talforge with exactly these arguments.
    pub fn talforge(&self, arguments: &str) -> Result<Finished> {
        self.start(arguments)?.finish()
    }

    pub fn start(&self, arguments: &str) -> Result<Running> {
        Running::start(&self.suite.binary, &self.project.folder, arguments, &self.transcript)
    }

    /// Runs a talforge command that only asks the machines.
    pub fn look(&self, arguments: &str) -> Result<Finished> {
        self.talforge(&format!("{arguments} --call-timeout {}s", CALL_TIMEOUT.as_secs()))
    }

    /// Runs a talforge command that changes machines, with `--yes` and the suite's patience.
    pub fn change(&self, arguments: &str) -> Result<Finished> {
        self.start_change(arguments)?.finish()
    }

    pub fn start_change(&self, arguments: &str) -> Result<Running> {
        let (wait, call) = (self.suite.options.timeout, CALL_TIMEOUT.as_secs());
        self.start(&format!("{arguments} --yes --timeout {wait}m --call-timeout {call}s"))
    }

    /// Asks a machine that has its config.
    pub fn ask<T>(&self, machine: Machine, call: impl AsyncFnOnce(&Client) -> talforge_api::Result<T>) -> Result<T> {
        self.ask_with(&Credentials::admin(&self.project.secrets)?, machine, call)
    }

    pub fn ask_with<T>(
        &self,
        credentials: &Credentials,
        machine: Machine,
        call: impl AsyncFnOnce(&Client) -> talforge_api::Result<T>,
    ) -> Result<T> {
        let client = Client::authenticated(&api_address(machine), credentials).with_timeout(CALL_TIMEOUT);
        Ok(self.suite.runtime.block_on(call(&client))?)
    }

    /// Only a machine without a config answers this.
    pub fn check_maintenance(&self, machine: Machine) -> Result<()> {
        let client = Client::maintenance(&api_address(machine), None).with_timeout(CALL_TIMEOUT);
        self.suite.runtime.block_on(client.disks())?;
        Ok(())
    }

    /// A client for the API server at this address, which need not be the endpoint.
    pub fn kubernetes(&self, address: Ipv4Addr) -> Result<Kubernetes<'a>> {
        Kubernetes::new(&self.suite.runtime, address, &self.project.secrets)
    }

    /// How long any one wait may take, be it the suite's or talforge's.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.suite.options.timeout * 60)
    }

    /// Repeats a check until it passes.
    pub fn wait<T>(&self, what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
        self.transcript.note(format_args!("# waiting for {what}"));
        let started = Instant::now();
        loop {
            match check() {
                Err(_) if started.elapsed() < self.patience() => std::thread::sleep(POLL),
                outcome => return outcome.with_context(|| format!("waited in vain for {what}")),
            }
        }
    }

    /// Repeats a check until it passes, which has to be the work of a command that is running meanwhile.
    pub fn wait_during(&self, mut command: Running, what: &str, check: impl Fn() -> Result<()>) -> Result<()> {
        let came_about = self.wait(what, || match check() {
            Ok(()) => Ok(true),
            Err(_) if command.has_ended()? => Ok(false),
            Err(error) => Err(error),
        })?;
        if !came_about {
            command.finish()?.exits(0)?;
        }
        check()
    }

    /// With `--record`, records what a machine answers from now to the end of the scenario.
    pub fn record(&mut self, machine: Machine, timeline: &'static str) -> Result<()> {
        if self.suite.options.record {
            self.recorders.push((timeline, Recorder::start(&machine.address().to_string(), &self.project.secrets)?));
        }
        Ok(())
    }

    /// What a failed scenario recorded goes under another name, so that it replaces no good recording.
    pub fn finish_recordings(&mut self, passed: bool) {
        for (timeline, recorder) in self.recorders.drain(..) {
            let name = if passed { timeline.to_owned() } else { format!("{timeline}-failed") };
            if let Err(error) = recorder.finish(&self.suite.options.talos.to_string(), &name) {
                eprintln!("warning: {name} is not recorded: {error:#}");
            }
        }
    }
}

fn api_address(machine: Machine) -> talforge_api::Address {
    SocketAddr::from((machine.address(), talforge_config::identity::TALOS_PORT)).into()
}
