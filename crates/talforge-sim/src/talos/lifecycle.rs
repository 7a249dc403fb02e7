//! Reboot, reset, image pulls and both kinds of upgrade.

use talforge_api::proto::machine::{self, WipeMode};
use talforge_config::compatibility;
use tonic::Status;

use super::dispatch::{Answer, Context};
use crate::config::NodeConfig;
use crate::image::{Image, tag_as};
use crate::node::{Node, PullFailure, Step};
use crate::release::Feature;

// Seconds on a real machine.
const PULLING: u16 = 5;
const WRITING: u16 = 10;

fn refuse_container(node: &Node) -> Answer<()> {
    if node.machine.is_container() {
        return Err(Status::failed_precondition("method is not supported in container mode"));
    }
    Ok(())
}

pub fn reboot(context: &mut Context, request: machine::RebootRequest) -> Answer<machine::Reboot> {
    (context.changes, context.detail) = (true, format!("{:?}", request.mode()));
    refuse_container(context.node())?;
    Ok(machine::Reboot { actor_id: context.node().begin_reboot() })
}

pub fn reset(context: &mut Context, request: machine::ResetRequest) -> Answer<machine::Reset> {
    let partitions = &request.system_partitions_to_wipe;
    let wiped: Vec<_> = partitions.iter().filter(|spec| spec.wipe).map(|spec| spec.label.as_str()).collect();
    let system = partitions.is_empty() && request.mode() != WipeMode::UserDisks;
    let what = if system { "system disk".to_owned() } else { wiped.join(" ") };
    (context.changes, context.detail) = (true, format!("{what}{}", if request.graceful { ", graceful" } else { "" }));
    let node = context.node();
    for label in partitions.iter().map(|spec| spec.label.as_str()) {
        check_wipe(node, label, &wiped).map_err(Status::unknown)?;
    }
    let actor_id = if node.machine.is_container() {
        // It only stops.
        node.begin_reset(false, Step::Wipe(Vec::new()), false)
    } else if system {
        node.begin_reset(request.graceful, Step::WipeSystemDisks, request.reboot)
    } else {
        node.begin_reset(request.graceful, Step::Wipe(wiped.into_iter().map(str::to_owned).collect()), request.reboot)
    };
    Ok(machine::Reset { actor_id })
}

/// Only what has a location can be wiped, and a folder with the volume that it is in.
fn check_wipe(node: &Node, label: &str, wiped: &[&str]) -> Result<(), String> {
    let is_folder = node.dedicated_volumes().contains(&label);
    match label {
        _ if node.disk.volume(label).is_some() => Ok(()),
        _ if is_folder && wiped.contains(&"EPHEMERAL") => Ok(()),
        _ if is_folder => Err(format!("failed to reset: volume {label:?} resides on volume \"EPHEMERAL\"")),
        "META" | "STATE" | "EPHEMERAL" => Err(format!("failed to reset: volume {label:?} is not located")),
        _ => Err(format!("failed to get volume status with label {label:?}")),
    }
}

pub fn pull(context: &mut Context, request: machine::ImagePullRequest) -> Answer<machine::ImagePull> {
    pull_once(context, &request.reference).map(|()| machine::ImagePull {})
}

pub fn pull_by_service(
    context: &mut Context,
    request: machine::ImageServicePullRequest,
) -> Answer<Vec<machine::ImageServicePullResponse>> {
    pull_once(context, &request.image_ref)?;
    Ok(vec![machine::ImageServicePullResponse { name: Some(request.image_ref) }])
}

/// A pull for its own sake. Only v1.14 says at once why it fails.
fn pull_once(context: &mut Context, image: &str) -> Answer<()> {
    let retries = !context.node().has(Feature::SinglePull);
    store(context, image, retries).map_err(|failure| {
        let refusal = if failure.not_found { Status::not_found } else { Status::unknown };
        refusal(format!("error pulling image: {}", failure.message))
    })
}

/// Pulls an image for a client. With `retries`, a failure is answered only when Talos would give up.
fn store(context: &mut Context, image: &str, retries: bool) -> Result<(), PullFailure> {
    (context.changes, context.detail, context.takes) = (true, image.to_owned(), PULLING);
    let node = context.node();
    if let Err(failure) = node.pull_named(image) {
        if retries {
            node.boot.log.machined(failure.log_line());
            context.takes = failure.retried_for;
        }
        return Err(failure);
    }
    node.boot.log.machined(format!("pulling image {image}: extracting..."));
    node.disk.pulled.retain(|pulled| pulled != image);
    node.disk.pulled.push(image.to_owned());
    Ok(())
}

/// The call that drains, installs and reboots. It answers before the installer runs, so a failure of that shows only in
/// the events and the log.
pub fn upgrade(context: &mut Context, request: machine::UpgradeRequest) -> Answer<machine::Upgrade> {
    (context.changes, context.detail) = (true, request.image.clone());
    refuse_container(context.node())?;
    let invalid = |why: &str| Status::unknown(format!("error validating installer image {:?}: {why}", request.image));
    store(context, &request.image, true).map_err(|failure| invalid(&failure.message))?;
    if Image::of_installer(&request.image).is_none() {
        return Err(invalid("its tag is no release"));
    }
    let waived = request.force || (request.preserve && context.node().has(Feature::LifecycleService));
    if context.node().is_control_plane() && !waived {
        let leaves = !request.preserve && !context.node().has(Feature::UpgradeKeepsData);
        check_etcd(context, leaves)
            .map_err(|why| Status::unknown(format!("error validating etcd for upgrade: {why}")))?;
    }
    let node = context.node();
    let actor_id = node.begin_upgrade(preflight(node, &request.image).ok(), !request.stage, request.preserve);
    Ok(machine::Upgrade { ack: "Upgrade request received".to_owned(), actor_id })
}

/// `leaves` says that the upgrade takes the member out of the cluster first.
fn check_etcd(context: &mut Context, leaves: bool) -> Result<(), String> {
    let world = &mut *context.world;
    let cluster = world.etcd.reach(&world.nodes[context.index]).map_err(|status| status.message().to_owned())?;
    match cluster.members.iter().find(|member| !member.alive) {
        _ if cluster.members.len() == 1 && leaves => Err("only 1 etcd member found".to_owned()),
        _ if cluster.members.len() == 2 => Err("with 2 members, an upgrade would lose the quorum".to_owned()),
        Some(member) => Err(format!("member {} is not healthy", member.hostname)),
        None => Ok(()),
    }
}

/// Only writes the disk. A failing installer is still a stream that ends well.
pub fn write_upgrade(
    context: &mut Context,
    request: machine::LifecycleServiceUpgradeRequest,
) -> Answer<Vec<machine::LifecycleServiceUpgradeResponse>> {
    let image = request.source.unwrap_or_default().image_name;
    (context.changes, context.detail) = (true, image.clone());
    let now = context.world.clock.now();
    let done = now + context.world.clock.scale(WRITING);
    let node = context.node();
    refuse_container(node)?;
    if node.disk.system.is_none() {
        return Err(Status::failed_precondition("Talos is not installed"));
    }
    if node.boot.installer_busy_until.is_some_and(|until| until > now) {
        return Err(Status::failed_precondition("another installation or upgrade is under way"));
    }
    if !node.disk.pulled.contains(&image) {
        return Err(Status::unknown(format!("installer image {image:?} has not been pulled")));
    }
    node.boot.installer_busy_until = Some(done);
    let outcome = preflight(node, &image).and_then(|image| node.run_installer(Some(image), None));
    context.takes = WRITING;
    let exit_code = Some(i32::from(outcome.is_err()));
    let message = Some(outcome.err().unwrap_or_else(|| "the image is installed".to_owned()));
    let progress = [(message, None), (None, exit_code)]
        .map(|(message, exit_code)| machine::InstallProgress { message, exit_code });
    Ok(progress.map(|progress| machine::LifecycleServiceUpgradeResponse { progress: Some(progress) }).into())
}

/// The installer's own checks: it must support the running release, the machine's Kubernetes and its config.
fn preflight(node: &Node, reference: &str) -> Result<Image, String> {
    let image = Image::of_installer(reference).ok_or("the image is not a Talos installer")?;
    let (host, target) = (&node.boot.image.release, &image.release);
    let kubelet = node.boot.kubelet.wanted.image().and_then(tag_as);
    match (compatibility::of(target), kubelet) {
        (Some(known), _) if !known.installs_from(host) => {
            Err(format!("Talos {target} cannot be installed from {host}"))
        }
        (Some(known), Some(kubelet)) if !known.runs(&kubelet) => {
            Err(format!("Talos {target} does not run Kubernetes {kubelet}"))
        }
        _ if node
            .boot
            .config
            .as_ref()
            .is_some_and(|config| NodeConfig::load(config.text.as_bytes(), target, false).is_err()) =>
        {
            Err(format!("Talos {target} refuses the machine's config"))
        }
        _ => Ok(image),
    }
}
