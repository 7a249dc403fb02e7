//! How far a rollout has got, and how long the rest may take.

use std::collections::HashSet;
use std::time::Duration;

use indicatif::HumanDuration;
use talforge_config::count;
use talforge_rollout::{Action, Plan};

/// Times are from any fixed moment.
pub(super) struct Tally {
    stages: Vec<Stage>,
    /// How many stages have begun.
    begun: usize,
    /// When the last batch ended. So gates, hooks and soaks count towards the batch that follows them.
    mark: Duration,
    /// The time and number of the batches that have ended: of those in which no node boots, and of the others.
    measured: [(Duration, u32); 2],
}

struct Stage {
    heading: String,
    /// The nodes whose step has yet to end. No other name counts, such as `etcd` or `gate`.
    pending: HashSet<String>,
    nodes: usize,
    at_once: usize,
    boots: bool,
}

impl Stage {
    fn done(&self) -> usize {
        self.nodes - self.pending.len()
    }

    fn batches_left(&self) -> u32 {
        let left =
            if self.pending.is_empty() { 0 } else { self.nodes.div_ceil(self.at_once) - self.done() / self.at_once };
        left as u32
    }
}

impl Tally {
    pub(super) fn of(plan: &Plan, now: Duration) -> Self {
        let stage = |stage: &talforge_rollout::Stage| {
            let steps = stage.steps.iter().filter(|step| !matches!(step.action, Action::Bootstrap));
            let pending: HashSet<_> = steps.map(|step| step.node.clone()).collect();
            let boots = stage.steps.iter().any(|step| step.reboots || matches!(step.action, Action::Install { .. }));
            Stage { heading: stage.heading(), nodes: pending.len(), pending, at_once: stage.at_once(), boots }
        };
        Self { stages: plan.stages.iter().map(stage).collect(), begun: 0, mark: now, measured: Default::default() }
    }

    pub(super) fn begin_stage(&mut self, heading: &str) {
        let next = self.stages[self.begun..].iter().position(|stage| stage.heading == heading);
        self.begun += next.map_or(0, |skipped| skipped + 1);
    }

    pub(super) fn end_step(&mut self, node: &str, now: Duration) {
        let Some(stage) = self.stages[..self.begun].last_mut() else { return };
        let before = stage.batches_left();
        stage.pending.remove(node);
        if stage.batches_left() < before {
            let (time, batches) = &mut self.measured[usize::from(stage.boots)];
            *time += now.saturating_sub(std::mem::replace(&mut self.mark, now));
            *batches += 1;
        }
    }

    /// `None` before the first stage.
    pub(super) fn line(&self, now: Duration) -> Option<String> {
        let stage = self.stages[..self.begun].last()?;
        let left = match self.time_left(now) {
            Some(left) if left < Duration::from_secs(60) => "under a minute left".to_owned(),
            Some(left) => format!("about {} left", HumanDuration(left)),
            None => "time left not yet known".to_owned(),
        };
        let (stages, nodes) = (self.stages.len(), count(stage.nodes, "node"));
        Some(format!("stage {} of {stages}: {} of {nodes} done; {left}", self.begun, stage.done()))
    }

    /// Of the whole rollout. A boot dwarfs all else, so nothing is said until one has been timed, if one is to come.
    fn time_left(&self, now: Duration) -> Option<Duration> {
        let [quick, boot] = self.measured.map(|(time, batches)| time.checked_div(batches));
        let mean = |stage: &Stage| if stage.boots { boot } else { quick.or(boot.map(|_| Duration::ZERO)) };
        let mut rest = self.stages[self.begun - 1..].iter().filter(|stage| stage.batches_left() > 0).peekable();
        // A batch that takes longer than the others takes nothing off those that follow.
        let spent = rest.peek().and_then(|stage| mean(stage)).unwrap_or_default().min(now.saturating_sub(self.mark));
        let all: Option<Duration> = rest.map(|stage| Some(mean(stage)? * stage.batches_left())).sum();
        Some(all?.saturating_sub(spent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_left_follows_from_the_batches_so_far_and_only_nodes_count() {
        let stage = |heading: &str, nodes: usize, at_once, boots| {
            let pending = (1..=nodes).map(|number| format!("w-{number}")).collect();
            Stage { heading: heading.to_owned(), pending, nodes, at_once, boots }
        };
        let stages = vec![stage("Back up", 1, 1, false), stage("Talos", 9, 2, true)];
        let mut tally = Tally { stages, begun: 0, mark: Duration::ZERO, measured: Default::default() };
        let at = |minutes: u64| Duration::from_secs(minutes * 60);
        tally.end_step("gate", at(0));
        assert_eq!(tally.line(at(0)), None);
        tally.begin_stage("Back up");
        tally.end_step("w-1", at(1));
        tally.begin_stage("Talos");
        for name in ["hook", "w-1", "w-1", "gate", "soak"] {
            tally.end_step(name, at(5));
        }
        assert_eq!(tally.line(at(5)).unwrap(), "stage 2 of 2: 1 of 9 nodes done; time left not yet known");
        tally.end_step("w-2", at(6));
        assert_eq!(tally.line(at(8)).unwrap(), "stage 2 of 2: 2 of 9 nodes done; about 18 minutes left");
        assert_eq!(tally.time_left(at(60)), Some(at(15)));
    }
}
