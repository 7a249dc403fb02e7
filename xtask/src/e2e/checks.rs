//! Checks that several scenarios make.

use anyhow::{Context, Result, ensure};

use super::lab::Lab;
use super::machine::{CP_1, Machine};
use super::talforge::Finished;

impl Lab<'_> {
    pub fn boot_id(&self, machine: Machine) -> Result<String> {
        self.ask(machine, async |node| node.boot_id().await)
    }

    pub fn read(&self, machine: Machine, path: &str) -> Result<String> {
        self.ask(machine, async |node| node.read(path).await)
    }

    /// The text of the config in force.
    pub fn config(&self, machine: Machine) -> Result<String> {
        self.ask(machine, async |node| node.active_config().await)?.context("the machine has no config")
    }

    pub fn etcd_service(&self, machine: Machine) -> Result<talforge_api::Service> {
        let services = self.ask(machine, async |node| node.services().await)?;
        services.into_iter().find(|service| service.id == "etcd").context("there is no etcd service")
    }

    /// etcd runs, and has exactly these members, all with a vote.
    pub fn check_members(&self, machines: &[Machine]) -> Result<()> {
        let members = self.ask(CP_1, async |node| node.etcd_members().await)?;
        ensure!(members.iter().all(|member| !member.is_learner), "etcd has a learner");
        let mut names: Vec<_> = members.iter().map(|member| member.hostname.as_str()).collect();
        names.sort_unstable();
        ensure!(names.iter().eq(machines.iter().map(|machine| &machine.name)), "etcd's members are {names:?}");
        Ok(())
    }

    /// Kubernetes answers, and has these Nodes in service.
    pub fn check_in_service(&self, machines: &[Machine]) -> Result<()> {
        let kubernetes = self.kubernetes(CP_1.address())?;
        machines.iter().try_for_each(|machine| kubernetes.check_in_service(machine.name))
    }

    /// These machines are in service, and talforge finds nothing left to do.
    pub fn check_settled(&self, machines: &[Machine]) -> Result<()> {
        self.check_in_service(machines)?;
        self.look("plan --exit-code")?.exits(0).map(drop)
    }

    /// The command is turned away for the lack of exactly these words.
    pub fn check_needs(&self, arguments: &str, words: &str) -> Result<()> {
        self.change(arguments)?.exits(1)?.complains_of(&format!("`--allow {words}`")).map(drop)
    }

    /// The command failed for this reason, and did not sit out its timeout.
    pub fn check_gave_up(&self, command: Finished, reason: &str) -> Result<()> {
        ensure!(command.took < self.patience(), "talforge waited until its timeout");
        command.exits(1)?.complains_of(reason).map(drop)
    }
}
