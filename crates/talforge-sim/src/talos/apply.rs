//! ApplyConfiguration, whose modes mean different things by release and in maintenance mode.

use std::sync::Arc;
use std::time::Duration;

use talforge_api::proto::machine::{ApplyConfiguration, ApplyConfigurationRequest, ApplyMode};
use tokio::time::Instant;
use tonic::Status;

use super::dispatch::{Answer, Context};
use crate::Fault;
use crate::config::{DEDICATED, NodeConfig, Rejection};
use crate::node::{Node, Sequence, Trial};
use crate::release::Feature;

const DEFAULT_TRIAL: Duration = Duration::from_secs(60);
/// A client may name any time, and adding a huge one to an instant would panic.
const LONGEST_TRIAL: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn apply(context: &mut Context, request: ApplyConfigurationRequest) -> Answer<ApplyConfiguration> {
    let asked = ApplyMode::try_from(request.mode).map_err(|_| Status::unknown("incorrect mode"))?;
    context.detail = format!("{asked:?}{}", if request.dry_run { ", dry run" } else { "" });
    context.changes = !request.dry_run;
    let in_maintenance = context.in_maintenance();
    let timeout = request.try_mode_timeout.map_or(DEFAULT_TRIAL, |timeout| timeout.try_into().unwrap_or_default());
    let trial_ends = context.world.clock.after(timeout.min(LONGEST_TRIAL));
    let node = context.node();
    if in_maintenance && !node.has(Feature::OrdinaryMaintenance) {
        return apply_in_old_maintenance(node, asked, &request);
    }
    // Any other call stops the clock of a tried config, even one that changes nothing or fails.
    if asked != ApplyMode::Try {
        node.boot.trial = None;
    }
    let leaving = node.timeline.sequence == Some(if in_maintenance { Sequence::Install } else { Sequence::Reboot });
    if leaving && node.has(Feature::OrdinaryMaintenance) && !node.has(Feature::ApplyNeverReboots) {
        return Err(Status::failed_precondition("another apply is under way, or has asked for a reboot"));
    }

    let config = load(node, &request, Status::invalid_argument)?;
    if !in_maintenance && !config.has_v1alpha1() && node.has(Feature::PersistentConfig) {
        return Err(Status::invalid_argument("the applied machine configuration doesn't contain v1alpha1 config"));
    }
    let mode = resolve(node, asked, &config)?;
    if request.dry_run {
        let same = node.boot.config.as_ref().is_some_and(|active| active.same_as(&config));
        let diff = if same { "No changes." } else { "(a simulated machine prints no diff)" };
        let mode_details = format!("Dry run summary:\n{} (skipped in dry-run).\nConfig diff:\n\n{diff}", verdict(mode));
        return Ok(ApplyConfiguration { warnings: Vec::new(), mode: mode.into(), mode_details });
    }
    let warnings = config.warnings.clone();
    node.boot.log.machined(format!("apply config request: mode {}", mode_name(asked, mode)));
    match mode {
        ApplyMode::Staged => node.save(&config),
        ApplyMode::Try => begin_trial(node, config, trial_ends),
        _ if in_maintenance => leave_maintenance(node, config),
        ApplyMode::Reboot => {
            node.save(&config);
            node.begin_reboot();
        }
        ApplyMode::NoReboot | ApplyMode::Auto => {
            node.save(&config);
            node.activate(Some(config));
        }
    }
    Ok(ApplyConfiguration { warnings, mode: mode.into(), mode_details: verdict(mode).to_owned() })
}

/// Up to v1.12 a server of its own. It takes try mode and never undoes it, and leaves the answer's mode unset.
fn apply_in_old_maintenance(
    node: &mut Node,
    mode: ApplyMode,
    request: &ApplyConfigurationRequest,
) -> Answer<ApplyConfiguration> {
    if matches!(mode, ApplyMode::NoReboot | ApplyMode::Staged) {
        return Err(Status::unimplemented("this mode is not supported in maintenance mode"));
    }
    let config = load(node, request, Status::unknown)?;
    let mut reply = ApplyConfiguration { warnings: config.warnings.clone(), ..ApplyConfiguration::default() };
    if request.dry_run {
        reply.mode_details = "Dry run summary:\nThe machine has no config yet.".to_owned();
    } else {
        leave_maintenance(node, config);
    }
    Ok(reply)
}

/// A config without v1alpha1 is accepted, and the machine stays in maintenance mode.
fn leave_maintenance(node: &mut Node, config: Arc<NodeConfig>) {
    if config.has_v1alpha1() {
        node.begin_install(config);
    }
}

fn load(node: &Node, request: &ApplyConfigurationRequest, unreadable: fn(String) -> Status) -> Answer<Arc<NodeConfig>> {
    let invalid = |reason| Status::invalid_argument(format!("configuration validation failed: {reason}"));
    let config = match NodeConfig::load(&request.data, &node.boot.image.release, node.must_install()) {
        Ok(config) => config,
        Err(Rejection::Unreadable(reason)) => return Err(unreadable(format!("failed to parse config: {reason}"))),
        Err(Rejection::Invalid(reason)) => return Err(invalid(reason)),
    };
    match node.install_disk_refusal(&config).or_else(|| moved_volume(node, &config)) {
        Some(reason) => Err(invalid(reason)),
        None => Ok(config),
    }
}

/// A system volume stays a folder or a partition. Talos checks that only where a document names it.
fn moved_volume(node: &Node, config: &NodeConfig) -> Option<String> {
    let moves = |id: &&str| config.dedicates(id) == Some(node.disk.volume(id).is_none());
    let id = DEDICATED.into_iter().find(moves)?;
    node.boot.mounted.then(|| format!("the backing of the {id:?} system volume cannot be changed after creation"))
}

/// The mode that is used, which is never `Auto`.
fn resolve(node: &Node, asked: ApplyMode, config: &NodeConfig) -> Answer<ApplyMode> {
    let never_reboots = node.has(Feature::ApplyNeverReboots);
    let active = if node.boot.first_config.is_some() { node.boot.config.as_ref() } else { None };
    let needs_reboot = match active {
        Some(active) if !never_reboots => active.boot_differences(config, &node.boot.image.release),
        _ => Vec::new(),
    };
    match (asked, needs_reboot.as_slice()) {
        (ApplyMode::Reboot, _) if active.is_none() => Ok(ApplyMode::NoReboot),
        (ApplyMode::Reboot, _) if never_reboots => Err(Status::unimplemented("the reboot mode is no longer supported")),
        (ApplyMode::Auto, []) => Ok(ApplyMode::NoReboot),
        (ApplyMode::Auto, _) => Ok(ApplyMode::Reboot),
        (ApplyMode::NoReboot | ApplyMode::Try, settings @ [_, ..]) => Err(Status::invalid_argument(format!(
            "this config change can't be applied in immediate mode\ndiff:\n{}",
            settings.join("\n")
        ))),
        (mode, _) => Ok(mode),
    }
}

/// What is undone is this config alone: after two tries in a row, the first one stays.
fn begin_trial(node: &mut Node, config: Arc<NodeConfig>, ends: Instant) {
    let cuts_network = node.strikes(Fault::LoseNetwork);
    node.boot.trial = Some(Trial { ends, previous: node.boot.config.clone(), cuts_network });
    node.activate(Some(config));
}

/// As Talos logs it: `auto` is followed by what it came to.
fn mode_name(asked: ApplyMode, mode: ApplyMode) -> String {
    let name = if mode == ApplyMode::NoReboot { "no_reboot".to_owned() } else { format!("{mode:?}").to_lowercase() };
    if asked == ApplyMode::Auto { format!("auto({name})") } else { name }
}

fn verdict(mode: ApplyMode) -> &'static str {
    match mode {
        ApplyMode::Reboot => "Applied configuration with a reboot",
        ApplyMode::Staged => "Staged configuration to be applied after the next reboot",
        ApplyMode::Auto | ApplyMode::NoReboot | ApplyMode::Try => "Applied configuration without a reboot",
    }
}
