//! The project's hooks.
//!
//! A hook may run twice, but never zero times. So a Node is marked before anything happens that makes a hook due, and
//! the mark goes only when the hook has succeeded.

use std::time::Duration;

use futures::future::join_all;
use talforge_project::policy::{Hook, Program};

use super::in_force::nodename;
use super::run::{Look, Run, names};
use super::{Event, Invocation};
use crate::kubernetes::Mark;
use crate::plan::Step;
use crate::{Cause, Failure};

/// What hooks report as, in place of a node.
const HOOK: &str = "hook";

impl Run<'_> {
    pub(super) async fn before_reboot(&self, batch: &[&Step]) -> Result<(), Failure> {
        let owed = self.concerned(&self.plan.policy.hooks.after_reboot, batch);
        self.mark(&owed, Mark::HooksDue, true).await?;
        self.run_hooks(&self.plan.policy.hooks.before_reboot, batch).await
    }

    pub(super) async fn after_reboot(&self, batch: &[&Step]) -> Result<(), Failure> {
        let hooks = &self.plan.policy.hooks.after_reboot;
        self.run_hooks(hooks, batch).await?;
        self.mark(&self.concerned(hooks, batch), Mark::HooksDue, false).await
    }

    /// The plan may have been made while Kubernetes did not answer, so the Nodes are asked again.
    pub(super) async fn after_bootstrap(&self) -> Result<String, Cause> {
        let (kubernetes, patience) = (&self.cluster.kubernetes, self.cluster.timing.node);
        let nodes = self.wait_at_most(patience, HOOK, async || Ok(Look::Done(kubernetes.nodes().await?))).await?;
        if nodes.iter().any(|node| node.marks.contains(&Mark::BootstrapHooksDone)) {
            return Ok("the hooks have run before".to_owned());
        }
        let selected = self.cluster.machines.iter().filter(|machine| machine.selected);
        let selected: Vec<&str> = selected.map(|machine| machine.name.as_str()).collect();
        for hook in &self.plan.policy.hooks.after_bootstrap {
            let failed = |why| Cause::Hook(format!("{}: {why}", hook.run));
            self.run_hook(hook, &selected).await.map_err(failed)?;
        }
        // On every Node, so that the mark outlasts any that are replaced.
        for node in &nodes {
            let mark = async || Ok(Look::Done(kubernetes.set_mark(&node.name, Mark::BootstrapHooksDone, true).await?));
            self.wait_at_most(patience, HOOK, mark).await?;
        }
        Ok("hooks done".to_owned())
    }

    /// The nodes of the batch that any of these hooks is for.
    fn concerned<'s>(&self, hooks: &[Hook], batch: &[&'s Step]) -> Vec<&'s str> {
        let groups = |name| self.cluster.machine(name).map_or(&[][..], |machine| &machine.groups);
        names(batch).into_iter().filter(|name| hooks.iter().any(|hook| hook.is_for(groups(name)))).collect()
    }

    async fn run_hooks(&self, hooks: &[Hook], batch: &[&Step]) -> Result<(), Failure> {
        for hook in hooks {
            let nodes = self.concerned(std::slice::from_ref(hook), batch);
            let Some(machine) = nodes.first().and_then(|name| self.cluster.machine(name)) else { continue };
            let failed = |cause| Failure { node: HOOK.to_owned(), step: format!("run {}", hook.run), cause };
            self.confirm_lease(machine).await.map_err(failed)?;
            self.run_hook(hook, &nodes).await.map_err(|why| failed(Cause::Hook(why)))?;
        }
        Ok(())
    }

    async fn run_hook(&self, hook: &Hook, nodes: &[&str]) -> Result<(), String> {
        let name = &hook.run.0[0];
        (self.report)(Event::Working { node: HOOK, doing: &format!("running {name}") });
        self.run_program(&hook.run, nodes, hook.timeout).await?;
        (self.report)(Event::Done { node: HOOK, outcome: name });
        Ok(())
    }

    pub(super) async fn run_program(&self, program: &Program, nodes: &[&str], timeout: Duration) -> Result<(), String> {
        let running =
            self.options.host.run(Invocation { program, nodes, endpoint: self.cluster.kubernetes.endpoint(), timeout });
        let too_slow = |_| format!("it did not end within {}", talforge_project::policy::duration_text(timeout));
        tokio::time::timeout(timeout, running).await.map_err(too_slow)?
    }

    /// Sets or removes a mark on the Nodes of these machines, if this run has Kubernetes.
    pub(super) async fn mark(&self, nodes: &[&str], mark: Mark, is_set: bool) -> Result<(), Failure> {
        let machines = nodes.iter().filter_map(|name| self.cluster.machine(name));
        let marks = machines.map(async |machine| {
            let failed = |cause| Failure { node: machine.name.clone(), step: "mark its Node".to_owned(), cause };
            // A machine that is gone must not keep its mark for ever, but a mark under a wrong name would be none.
            let name = match nodename(machine).await {
                Ok(name) => name,
                Err(_) if !is_set => machine.hostname.clone(),
                Err(_) => self.steady(machine).await.map_err(failed)?.name,
            };
            self.kube(machine, async |kubernetes| kubernetes.set_mark(&name, mark, is_set).await).await.map_err(failed)
        });
        join_all(marks).await.into_iter().collect()
    }

    /// Whether each is known to have no step under way.
    pub(super) async fn are_in_service(&self, batch: &[&Step]) -> bool {
        for name in self.concerned(&self.plan.policy.hooks.after_reboot, batch) {
            let Some(machine) = self.cluster.machine(name) else { return false };
            let Ok(name) = nodename(machine).await else { return false };
            if !matches!(self.cluster.kubernetes.node(&name).await, Ok(Some(node)) if node.note.is_none()) {
                return false;
            }
        }
        true
    }
}
