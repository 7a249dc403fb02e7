//! Creating and destroying the libvirt machines of a project's nodes.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use talforge_boot::Image;
use talforge_boot::libvirt::{self, Spec, Step};
use talforge_boot::userdata::UserData;
use talforge_config::{Code, Diagnostic, Diagnostics, Platform};
use talforge_project::{Node, Project, Selection};
use talforge_rollout::{Permission, Plan};

use crate::{Consent, Ops, Result};

/// A node's libvirt machine, after an operation.
pub struct VirtualMachine {
    /// What it is, and what was done to it.
    pub step: Step,
    /// `None` if it is gone, or its network has no DHCP of libvirt's.
    pub lease: Option<Ipv4Addr>,
}

impl Ops {
    /// What the picked nodes' machines are to be. Asks neither libvirt nor a factory.
    pub fn describe_machines(&self, nodes: &Selection) -> Result<Vec<Spec>> {
        Ok(self.specs(nodes, Spec::all_bootable)?.1)
    }

    /// Takes the seeds out of the libvirt machines that a plan resets. They would come back with their first config.
    pub(crate) async fn eject_seeds(&self, project: &Project, plan: &Plan) {
        let nodes = plan.steps().filter_map(|step| project.node(&step.node));
        for node in nodes.filter(|node| node.settings.platform == Platform::Nocloud) {
            match libvirt::eject_seed(project, node).await {
                Ok(true) => self.note(format!("{}: its seed is ejected", node.name)),
                Ok(false) => {}
                // Whoever resets a machine need not have access to its host.
                Err(error) => {
                    let message = format!("its seed cannot be ejected: {}", talforge_api::with_causes(&error));
                    self.report(&[Diagnostic::warning(None, message).node(&node.name)]);
                }
            }
        }
    }

    /// Creates the machines that are missing, starts those that are off, and waits up to `timeout` for their leases.
    pub async fn create_machines(
        &self,
        nodes: &Selection,
        consent: &Consent,
        timeout: Duration,
    ) -> Result<Vec<VirtualMachine>> {
        let (project, specs) = self.specs(nodes, Spec::all_bootable)?;
        let steps = Step::all_to_run(specs).await?;
        let seeded = seeded_nodes(&project, &steps);
        if !seeded.is_empty() {
            self.report(&project.render_linted(&seeded)?.warnings);
        }
        self.confirm_machines(&steps, consent, &[])?;
        self.start_machines(&project, &steps).await?;
        let leases = self.find_leases(&steps, timeout).await?;
        Ok(steps.into_iter().zip(leases).map(|(step, lease)| VirtualMachine { step, lease }).collect())
    }

    /// Switches machines off and removes them with their disks. They are not taken out of their cluster first.
    pub async fn destroy_machines(
        &self,
        nodes: &Selection,
        consent: &Consent,
        dry_run: bool,
    ) -> Result<Vec<VirtualMachine>> {
        let steps = Step::all_to_destroy(self.specs(nodes, Spec::all)?.1).await?;
        if dry_run {
            for step in &steps {
                self.note(step.to_string());
            }
        } else {
            self.confirm_machines(&steps, consent, &[Permission::Wipe])?;
            for step in changing(&steps) {
                step.destroy().await?;
                self.note(format!("{}: destroyed", step.spec.node));
            }
        }
        Ok(steps.into_iter().map(|step| VirtualMachine { step, lease: None }).collect())
    }

    fn specs(
        &self,
        nodes: &Selection,
        of: fn(&Project, &[&Node]) -> std::result::Result<Vec<Spec>, Diagnostics>,
    ) -> Result<(Arc<Project>, Vec<Spec>)> {
        let project = self.project()?;
        let specs = of(&project, &project.select(nodes)?)?;
        if specs.is_empty() {
            let error = Diagnostic::error(Code::NO_NODES, "none of these nodes has a `libvirt` setting");
            return Err(error
                .help("add `libvirt: true` to talforge.yaml, or start from `talforge init --libvirt`")
                .into());
        }
        Ok((project, specs))
    }

    pub(crate) fn confirm_machines(&self, steps: &[Step], consent: &Consent, needs: &[Permission]) -> Result<()> {
        if changing(steps).next().is_none() {
            self.note("Nothing to do.");
            return Ok(());
        }
        for step in changing(steps) {
            self.note(step.to_string());
        }
        self.obtain(consent, &needs.iter().copied().collect()).map(drop)
    }

    pub(crate) async fn start_machines(&self, project: &Arc<Project>, steps: &[Step]) -> Result<()> {
        let store = self.store()?;
        // A seed holds a config, whose installer has to be the one that the factory knows.
        let is_repinned = store.register_installers(seeded_nodes(project, steps)).await?;
        let project = if is_repinned { self.project()? } else { project.clone() };
        for step in changing(steps) {
            let Some(node) = project.node(&step.spec.node) else { continue };
            let configs = if step.needs_seed() { project.render(&[node])?.items } else { Vec::new() };
            let seed =
                configs.first().map(|rendered| UserData::of_config(node, &rendered.config).volume()).transpose()?;
            step.start(&Image::of(node), &store, seed.as_ref()).await?;
            self.note(format!("{}: started", node.name));
        }
        Ok(())
    }

    /// The machines boot side by side, so they share one timeout.
    pub(crate) async fn find_leases(&self, steps: &[Step], timeout: Duration) -> Result<Vec<Option<Ipv4Addr>>> {
        let (start, mut leases) = (Instant::now(), Vec::new());
        for Step { spec, .. } in steps {
            let waiting = || self.note(format!("{}: waiting for a lease in the network {}", spec.node, spec.network));
            let lease = libvirt::find_address(spec, timeout.saturating_sub(start.elapsed()), waiting).await?;
            if lease.is_none() && spec.address.is_none() {
                let message = format!("{} runs, but has no lease in the network {}", spec.domain, spec.network);
                let help = "look at its console; on a network without libvirt's DHCP, give the node an `address`";
                return Err(Diagnostic::error(Code::NO_LEASE, message).node(&spec.node).help(help).into());
            }
            leases.push(lease);
        }
        Ok(leases)
    }
}

fn changing(steps: &[Step]) -> impl Iterator<Item = &Step> {
    steps.iter().filter(|step| step.changes_something())
}

/// The nodes whose machines get their config on a seed disk.
fn seeded_nodes<'a>(project: &'a Project, steps: &[Step]) -> Vec<&'a Node> {
    steps.iter().filter(|step| step.needs_seed()).filter_map(|step| project.node(&step.spec.node)).collect()
}
