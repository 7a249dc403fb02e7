//! A plan in words.

use std::fmt::{self, Display, Formatter};

use talforge_config::diff::Change;

use super::{Action, KeyChange, Method, Notice, Pace, Plan, Stage, Step, Wipe};

/// Every step on a line of its own; [`Plan::folded`] is shorter. Notices and refusals are messages, which the caller prints as such.
impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = self.steps().map(|step| step.node.len()).max().unwrap_or(0);
        self.stages.iter().try_for_each(|stage| write_stage(f, stage, width))
    }
}

fn write_stage(f: &mut Formatter<'_>, stage: &Stage, width: usize) -> fmt::Result {
    writeln!(f, "{}", stage.heading())?;
    let mut shown: Option<(&str, String)> = None;
    for step in &stage.steps {
        writeln!(f, "  {:width$}  {}", step.node, title(step))?;
        let details = details(step);
        match &shown {
            Some((node, same)) if *same == details && details.lines().count() > 1 => {
                writeln!(f, "  {:width$}    as on {node}", "")?;
            }
            _ => {
                details.lines().try_for_each(|line| writeln!(f, "  {:width$}    {line}", ""))?;
                shown = Some((&step.node, details));
            }
        }
    }
    writeln!(f)
}

pub(super) fn title(step: &Step) -> String {
    format!("{step}{}", if step.reboots { " (reboots)" } else { "" })
}

fn details(step: &Step) -> String {
    let changes = changes(step).iter().map(ToString::to_string);
    changes.chain(warnings(step)).map(|line| line + "\n").collect()
}

pub(super) fn changes(step: &Step) -> &[Change] {
    if let Action::Configure { changes, .. } = &step.action { changes } else { &[] }
}

/// The lines under a step that no way of printing may leave out.
pub(super) fn warnings(step: &Step) -> Vec<String> {
    let disks = if let Action::Remove { disks, .. } = &step.action { disks.as_slice() } else { &[] };
    let disks = disks.iter().map(|disk| format!("! erases all of {disk}"));
    disks.chain(step.remarks.iter().map(|remark| format!("! {remark}"))).collect()
}

impl Stage {
    /// How many of its steps run at once, from 1 up.
    pub fn at_once(&self) -> usize {
        match self.pace {
            Pace::Together => self.steps.len().max(1),
            Pace::ControlPlanes => 1,
            Pace::Workers { at_once, .. } => at_once.max(1),
        }
    }

    /// Its title, and its pace where that matters.
    pub fn heading(&self) -> String {
        match self.pace {
            Pace::ControlPlanes if self.steps.len() > 1 => format!("{}: control planes, one at a time", self.title),
            Pace::Workers { at_once: 1 } if self.steps.len() > 1 => format!("{}: workers, one at a time", self.title),
            Pace::Workers { at_once } if self.steps.len() > 1 => {
                format!("{}: workers, {at_once} at a time", self.title)
            }
            _ => self.title.clone(),
        }
    }
}

/// What the step does, without its node.
impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.action {
            Action::Reboot { power_cycle: true } if self.no_drain => f.write_str("power-cycle"),
            Action::Reboot { power_cycle: false } if self.no_drain => f.write_str("reboot"),
            _ => self.action.fmt(f),
        }
    }
}

/// Reads on from "cannot".
impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Install { talos, device: Some(disk), .. } => write!(f, "erase {disk} and install Talos {talos}"),
            Self::Install { talos, disk: Some(disk), .. } => write!(f, "install Talos {talos} on {disk}"),
            Self::Install { disk: None, .. } => f.write_str("send its first config"),
            Self::Bootstrap => f.write_str("bootstrap etcd, once no control plane has data"),
            Self::Wait { until } => write!(f, "wait until it is {until}"),
            Self::Finish => f.write_str("finish the step that an earlier run began"),
            Self::AfterBootstrap => f.write_str("run the afterBootstrap hooks"),
            Self::AfterReboot => f.write_str("run the afterReboot hooks that an earlier run left out"),
            Self::Snapshot => f.write_str("save a snapshot of etcd"),
            Self::Upgrade { from, to, .. } if from == to => write!(f, "reinstall Talos {to}"),
            Self::Upgrade { from, to, .. } if from > to => write!(f, "downgrade Talos from {from} to {to}"),
            Self::Upgrade { from, to, .. } => write!(f, "upgrade Talos from {from} to {to}"),
            Self::Configure { method: Method::Try, .. } => f.write_str("change the config, in try mode"),
            Self::Configure { method: Method::Stage, .. } => f.write_str("save the config for the next boot"),
            Self::Configure { changes, .. } if changes.is_empty() => f.write_str("send its config again"),
            Self::Configure { .. } => f.write_str("change the config"),
            Self::PullImages { images } => {
                write!(
                    f,
                    "pull {}",
                    images.iter().map(|(component, _)| component.name()).collect::<Vec<_>>().join(", ")
                )
            }
            Self::UpgradeComponent { component, from, to, .. } => {
                write!(f, "{} {component} from {from} to {to}", if to < from { "downgrade" } else { "upgrade" })
            }
            Self::SyncManifests => f.write_str("sync the bootstrap manifests"),
            Self::PruneManifests { objects } => match objects.len() {
                0 => f.write_str("take deleted objects off Talos's inventory"),
                1 => f.write_str("delete 1 object that has left the manifests"),
                many => write!(f, "delete {many} objects that have left the manifests"),
            },
            Self::Reboot { power_cycle: true } => f.write_str("drain and power-cycle"),
            Self::Reboot { power_cycle: false } => f.write_str("drain and reboot"),
            Self::Remove { drain, leave_etcd, wipe, delete_node, .. } => {
                let parts = [
                    drain.then(|| "drain".to_owned()),
                    leave_etcd.then(|| "remove from etcd".to_owned()),
                    wipe.map(|wipe| wipe.to_string()),
                    delete_node.as_ref().map(|name| format!("delete Node {name}")),
                ];
                f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
            }
            Self::RemoveUnlisted { member, delete_node } => {
                let parts = [
                    member.as_ref().map(|id| format!("remove member {id} from etcd")),
                    delete_node.as_ref().map(|name| format!("delete Node {name}")),
                ];
                f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
            }
            Self::Rotate { method: Method::Stage, .. } => f.write_str("save the new value for its next boot"),
            Self::Rotate { change: KeyChange::Accept, .. } => f.write_str("accept the new value"),
            Self::Rotate { change: KeyChange::Use, .. } => f.write_str("use the new value"),
            Self::Rotate { change: KeyChange::Drop, .. } => f.write_str("drop the old value"),
            Self::Rotate { change: KeyChange::Replace, .. } => f.write_str("replace the old value by the new"),
            Self::ConfirmRotation { .. } => f.write_str("see that this is in force"),
            Self::RestartKubelet => f.write_str("restart the kubelet, which renews the tokens of its pods"),
            Self::AwaitTokens => f.write_str("give pods the time to read their new tokens"),
            Self::RewriteSecrets => f.write_str("write every Secret again"),
            Self::ReplaceBundle => f.write_str("replace the bundle, and keep the old one"),
            Self::AwaitStore { file } => write!(f, "stop until the store has {file}"),
            Self::EndRotation => f.write_str("end the rotation"),
            Self::SaveEtcd { .. } => f.write_str("save etcd's present data"),
            Self::RecordRestore { .. } => f.write_str("record the restore in Kubernetes"),
            Self::WipeEtcd { .. } => f.write_str("wipe etcd's data, with the rest of the EPHEMERAL partition"),
            Self::Restore { snapshot } => {
                write!(f, "restore etcd from the snapshot with SHA-256 {:.12}", snapshot.summary().sha256)
            }
        }
    }
}

impl Display for Wipe {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ConfigAndData => "wipe back to maintenance mode",
            Self::SystemDisk => "wipe the system disk and power off",
        })
    }
}

impl Display for Notice {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(f, "{node}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}
