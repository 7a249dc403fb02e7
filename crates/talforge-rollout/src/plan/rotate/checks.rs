//! Whether a rotation may begin or go on.

use talforge_config::Config;
use talforge_secrets::rotation::Secret;

use super::{Rotation, Underway};
use crate::kubernetes::Pending;
use crate::observe::{Observed, Running, State};
use crate::{Observation, Plan, Targets};

/// Which rotation the files and the cluster agree on, or why there is none.
pub(super) fn underway(rotation: &Rotation, seen: &Observation) -> Result<Underway, String> {
    let Rotation { secret, current, next, is_saved, .. } = rotation;
    if let Err(reason) = &seen.kubernetes {
        return Err(format!("a rotation needs a cluster that runs: {reason}"));
    }
    let mark_of = |secrets| format!("{}:{}", secret.name(), secret.fingerprint(secrets));
    let replaced =
        |mark: &str| Ok(Underway { secret: *secret, new: current.clone(), old: None, mark: mark.to_owned() });
    let is_replaced = mark_of(current) == mark_of(next);
    match seen.rotation_mark() {
        Some(mark) if mark.starts_with(&mark_of(current)) && (is_replaced || !is_saved) => replaced(mark),
        Some(mark) if !mark.starts_with(&mark_of(next)) => {
            let other = mark.split(':').next().unwrap_or_default();
            Err(if other == secret.name() {
                "this rotation was begun elsewhere, with another new bundle; finish it there, or fetch that file"
                    .to_owned()
            } else {
                format!(
                    "another rotation is under way; finish it with `talforge secrets rotate {}`",
                    other.escape_debug()
                )
            })
        }
        None if is_replaced => {
            Err("the new bundle is the same as the project's, and no Node knows of its rotation; remove that file"
                .to_owned())
        }
        _ => {
            let mut mark = mark_of(next);
            if *secret == Secret::Tokens {
                mark = format!("{mark}:{}", current.bootstrap_token.split('.').next().unwrap_or_default());
            }
            Ok(Underway { secret: *secret, new: next.clone(), old: Some(current.clone()), mark })
        }
    }
}

pub(super) fn check(plan: &mut Plan, targets: &Targets, underway: &Underway, has_begun: bool, seen: &Observation) {
    for member in seen.unlisted_members() {
        plan.refuse(None, member.as_unlisted());
    }
    if seen.control_planes().all(|node| node.kube.is_none()) {
        plan.refuse(None, "no control plane has a Node, on which a rotation is noted");
    }
    for (node, target) in targets.pair(&seen.nodes) {
        match &node.state {
            // It has booted with tokens that no control plane has yet, and only going on brings it back.
            State::Silent(reason) if node.has_staged_tokens() => {
                plan.skip(
                    &node.name,
                    format_args!("{reason}; run the command again once the control planes have the new tokens"),
                );
            }
            State::Silent(reason) | State::Untrusted(reason) => plan.refuse(
                &node.name,
                format_args!(
                    "{reason}; it would be left with the old value, so bring it back or take it out of the project"
                ),
            ),
            State::Configured(running) => {
                if let Some(reason) = obstacle(node, running, &target.config, underway, has_begun) {
                    plan.refuse(&node.name, reason);
                }
            }
            State::Maintenance(_) | State::NotAsked => {}
        }
    }
}

fn obstacle(
    node: &Observed,
    running: &Running,
    project: &Config,
    underway: &Underway,
    has_begun: bool,
) -> Option<String> {
    let Underway { secret, new, old, .. } = underway;
    let config = match &running.config {
        Ok(config) => config,
        Err(reason) => return Some(reason.to_string()),
    };
    // Only a rotation of the tokens stages a config or reboots for one.
    let may_be_ours = has_begun && *secret == Secret::Tokens;
    let is_unfinished = node.unfinished().is_some_and(|step| !may_be_ours || step != Pending::Config);
    if !running.installed || is_unfinished || running.unsaved && !may_be_ours {
        let way = if has_begun { "talforge reboot" } else { "talforge apply" };
        return Some(format!("it has a step or a staged config that is not finished; run `{way}` first"));
    }
    if !secret.concerns(node.role) {
        return None;
    }
    if secret.is_from_a_fragment(project) || old.as_ref().is_some_and(|old| secret.is_accepted(project, old)) {
        return Some(format!("a fragment has its {secret}, and would bring the old value back; take that out first"));
    }
    if old.as_ref().is_some_and(|old| !secret.is_used(config, old)) && !secret.is_used(config, new) {
        return Some(format!("it does not have the bundle's {secret}; see what `talforge plan` says of that"));
    }
    match secret {
        _ if secret.is_held_twice(config) => None,
        Secret::TalosCa | Secret::KubernetesCa => {
            Some(format!("Talos {} accepts one CA at a time; upgrade it to v1.7 or later first", running.release))
        }
        Secret::EtcdKey => Some(format!(
            "Talos {} holds one key for Secrets, and a new one would make them all unreadable; upgrade it to v1.14 or later \
            first, which needs no new contract",
            running.release
        )),
        Secret::ServiceAccount | Secret::Tokens => None,
    }
}
