//! Reboot, reset, image pulls and both kinds of upgrade.

use talforge_api::proto::machine::{self, WipeMode};
use talforge_config::{Capability, compatibility};
use tokio::time::Instant;
use tonic::Status;

use super::dispatch::{Answer, Context};
use crate::Fault;
use crate::config::NodeConfig;
use crate::image::Image;
use crate::node::{Node, Step};

const PULLING: u16 = 5;
const WRITING: u16 = 10;

pub fn reboot(context: &mut Context, request: machine::RebootRequest) -> Answer<machine::Reboot> {
    (context.changes, context.detail) = (true, format!("{:?}", request.mode()));
    Ok(machine::Reboot { actor_id: context.node().begin_reboot() })
}

pub fn reset(context: &mut Context, request: machine::ResetRequest) -> Answer<machine::Reset> {
    let partitions = &request.system_partitions_to_wipe;
    let wiped: Vec<_> = partitions.iter().filter(|spec| spec.wipe).map(|spec| spec.label.as_str()).collect();
    let system = partitions.is_empty() && request.mode() != WipeMode::UserDisks;
    let what = if system { "system disk".to_owned() } else { wiped.join(" ") };
    (context.changes, context.detail) = (true, format!("{what}{}", if request.graceful { ", graceful" } else { "" }));
    if let Some(label) = wiped.iter().find(|label| !["STATE", "EPHEMERAL", "META"].contains(label)) {
        return Err(Status::unknown(format!("failed to get volume status with label {label:?}")));
    }
    let wipe = Step::Wipe { ephemeral: wiped.contains(&"EPHEMERAL"), state: wiped.contains(&"STATE"), system };
    Ok(machine::Reset { actor_id: context.node().begin_reset(request.graceful, wipe, request.reboot) })
}

pub fn pull(context: &mut Context, request: machine::ImagePullRequest) -> Answer<machine::ImagePull> {
    store(context, &request.reference).map(|()| machine::ImagePull {})
}

pub fn pull_by_service(
    context: &mut Context,
    request: machine::ImageServicePullRequest,
) -> Answer<Vec<machine::ImageServicePullResponse>> {
    store(context, &request.image_ref)?;
    Ok(vec![machine::ImageServicePullResponse { name: Some(request.image_ref) }])
}

fn store(context: &mut Context, image: &str) -> Answer<()> {
    (context.changes, context.detail, context.takes) = (true, image.to_owned(), PULLING);
    let node = context.node();
    if node.suffers(Fault::FailPull) || image.is_empty() {
        return Err(Status::unknown(format!("failed to pull image {image:?}: not found")));
    }
    node.disk.pulled.retain(|pulled| pulled != image);
    node.disk.pulled.push(image.to_owned());
    Ok(())
}

pub fn upgrade(context: &mut Context, request: machine::UpgradeRequest) -> Answer<machine::Upgrade> {
    store(context, &request.image)?;
    if Image::of_installer(&request.image).is_none() {
        return Err(Status::unknown(format!("error validating installer image {:?}", request.image)));
    }
    let waived = request.force || (request.preserve && context.node().has(Capability::LifecycleService));
    if context.node().is_control_plane() && !waived {
        check_etcd(context).map_err(|why| Status::unknown(format!("error validating etcd for upgrade: {why}")))?;
    }
    let node = context.node();
    let actor_id = node.begin_upgrade(preflight(node, &request.image).ok(), !request.stage);
    Ok(machine::Upgrade { ack: "Upgrade request received".to_owned(), actor_id })
}

fn check_etcd(context: &mut Context) -> Result<(), String> {
    let world = &mut *context.world;
    let cluster = world.etcd.reach(&world.nodes[context.index]).map_err(|status| status.message().to_owned())?;
    match cluster.members.iter().find(|member| !member.alive) {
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
    let done = Instant::now() + context.world.clock.scale(WRITING);
    let node = context.node();
    if node.disk.system.is_none() {
        return Err(Status::failed_precondition("Talos is not installed"));
    }
    if node.boot.installer_busy_until.is_some_and(|until| until > Instant::now()) {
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
    let kubelet = node.boot.kubelet.wanted_image().and_then(Image::of_installer).map(|kubelet| kubelet.release);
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
