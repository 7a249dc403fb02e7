//! The project's gates, and the soak between two batches.

use talforge_api::{MachineStatus, with_causes};
use talforge_project::policy::{Check, Gate, Objects, duration_text};
use tokio::time::Instant;

use super::Event;
use super::run::{Look, Run, names};
use crate::cluster::Machine;
use crate::kubernetes::Mark;
use crate::plan::Step;
use crate::{Cause, Error, Failure, Pause};

/// What these report as, in place of a node.
const GATE: &str = "gate";
const SOAK: &str = "soak";

impl Run<'_> {
    /// Returns once every gate passes in one round, since one that passed may fail while another is waited for.
    ///
    /// Each has its time from the first round in which it fails, so the loop ends.
    pub(super) async fn pass_gates(&self, batch: &[&Step]) -> Result<(), Error> {
        let (gates, nodes) = (&self.plan.policy.gates, names(batch));
        let mut polls: Vec<_> = gates.iter().map(|_| None).collect();
        'round: loop {
            for (gate, waiting) in gates.iter().zip(&mut polls) {
                let (doing, poll) = (format!("waiting for {gate}"), self.cluster.timing.poll_for(gate.timeout));
                let Err(why) = self.check(gate, &nodes).await else { continue };
                (self.report)(Event::Waiting {
                    node: GATE,
                    doing: &doing,
                    why: why.lines().next().unwrap_or_default(),
                });
                if self.options.host.is_interrupted() {
                    return Err(Pause::Interrupted.into());
                }
                if !waiting.get_or_insert(poll).pause().await {
                    let cause = Cause::Gate { waited: gate.timeout, why };
                    return Err(Failure { node: GATE.to_owned(), step: format!("pass {gate}"), cause }.into());
                }
                continue 'round;
            }
            if !gates.is_empty() {
                (self.report)(Event::Done { node: GATE, outcome: "passed" });
            }
            return Ok(());
        }
    }

    /// Whatever cannot be seen to hold fails.
    async fn check(&self, gate: &Gate, nodes: &[&str]) -> Result<(), String> {
        match &gate.check {
            Check::Program { run } => self.run_program(run, nodes, gate.timeout).await,
            Check::Objects { objects, expr } => {
                let Objects { api_version, kind, .. } = objects;
                match self.cluster.kubernetes.objects(objects).await.map_err(|error| with_causes(&error))? {
                    None => Err(format!("the cluster has no kind {kind} in {api_version}")),
                    Some(found) if found.is_empty() => Err(format!("there is no {objects}")),
                    Some(found) => expr.check(&found),
                }
            }
        }
    }

    /// Watches the nodes that were disrupted last. One that falters stops the rollout, even if it would recover.
    pub(super) async fn soak(&self, nodes: &[&str]) -> Result<(), Error> {
        let time = self.plan.policy.soak;
        if !time.is_zero() {
            let failed =
                |machine: &Machine, cause| Failure { node: machine.name.clone(), step: "soak".to_owned(), cause };
            let mut boots = Vec::new();
            for machine in nodes.iter().filter_map(|name| self.cluster.machine(name)) {
                boots.push((machine, self.well_boot(machine).await.map_err(|cause| failed(machine, cause))?));
            }
            (self.report)(Event::Working { node: SOAK, doing: &format!("for {}", duration_text(time)) });
            let (started, mut poll) = (Instant::now(), self.cluster.timing.poll_for(time));
            while poll.pause().await {
                if self.options.host.is_interrupted() {
                    return Err(Pause::Interrupted.into());
                }
                for (machine, boot) in &boots {
                    self.stays_well(machine, boot, started).await.map_err(|cause| failed(machine, cause))?;
                }
            }
            (self.report)(Event::Done { node: SOAK, outcome: "all stayed well" });
        }
        Ok(self.mark(nodes, Mark::SoakDue, false).await?)
    }

    fn is_well(&self, status: &MachineStatus) -> bool {
        status.is_ready() || !self.situation.has_ready_node && status.is_ready_but_for_node()
    }

    /// Waits until the machine is well, and gives the id of that boot.
    async fn well_boot(&self, machine: &Machine) -> Result<String, Cause> {
        self.wait(machine, async || {
            let probe = self.cluster.probe(machine).await?;
            let is_well = self.is_well(&probe.status);
            Ok(if is_well { Look::Done(probe.boot_id) } else { Look::waiting("waiting to soak", probe.status) })
        })
        .await
    }

    async fn stays_well(&self, machine: &Machine, boot: &str, since: Instant) -> Result<(), Cause> {
        // One lost answer may be the network's fault. If the machine was down, its boot id shows that afterwards.
        let look = async || Ok(Look::Done(self.cluster.probe(machine).await?));
        let probe = self.wait_at_most(self.cluster.timing.grace(), &machine.name, look).await?;
        let after = since.elapsed().as_secs();
        if probe.boot_id != boot {
            return Err(Cause::Soak(format!("it rebooted after {after} s")));
        }
        if !self.is_well(&probe.status) {
            return Err(Cause::Soak(format!("after {after} s it is {}", probe.status)));
        }
        Ok(())
    }
}
