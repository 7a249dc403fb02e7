//! Which etcd can start on a control plane.
//!
//! etcd opens the data of its own minor and of the one before, and no other. A control plane whose etcd does not start
//! costs the cluster a vote, so such a change is refused. All numbers here are minors of etcd 3.

use super::{Hazard, MachineState, Topic, Verdict};
use crate::{Capability, Config, ImageRef, SemVer, Version};

/// Why neither of two control planes may reboot.
pub const TWO_MEMBERS: &str =
    "etcd has two members and loses its quorum when either reboots; add a third, or reset one";

/// Judges going from `config` on the machine's release to the config and release of `next`.
pub(super) fn judge(config: &Config, next: (&Config, &Version), machine: &MachineState<'_>) -> Option<Hazard> {
    if !machine.is_control_plane() {
        return None;
    }
    let (next_config, release) = next;
    // An image whose tag tells no minor is the user's to judge.
    let (own, wanted) = (minor(config, machine.release), minor(next_config, release)?);
    // What runs as it did is not this change's fault, and must not stand in the way of every other change.
    if own == Some(wanted) && starts(machine.release, wanted) == starts(release, wanted) {
        return None;
    }
    // etcd moves its data on only when every member has moved, so until then there is a way back.
    let peers = machine.peers.iter().filter_map(|(config, release)| minor(config, release));
    let reason = match peers.chain(own).min() {
        Some(data) if wanted < data => too_old(wanted, data, pinned(next_config).is_some(), release),
        Some(data) if wanted > data + 1 => {
            format!("etcd 3.{wanted} cannot follow 3.{data}; take every control plane to etcd 3.{} first", data + 1)
        }
        _ if !starts(release, wanted) => format!(
            "Talos {release} starts etcd with flags that the pinned 3.{wanted} does not have; \
             use etcd 3.6 in `cluster.etcd.image` first"
        ),
        _ => return None,
    };
    Some(Hazard::new(Verdict::Refuse, Topic::Image, reason))
}

/// Judges a control plane that joins members with these configs and releases.
pub fn of_join(config: &Config, release: &Version, members: &[(&Config, &Version)]) -> Option<Hazard> {
    let wanted = minor(config, release)?;
    let data = members.iter().filter_map(|(config, release)| minor(config, release)).min()?;
    let reason = || format!("its etcd 3.{wanted} cannot join members that run 3.{data}; give it their Talos or etcd");
    (wanted < data || wanted > data + 1).then(|| Hazard::new(Verdict::Refuse, Topic::Image, reason()))
}

/// Judges rebooting one of etcd's voters, once more control planes have joined them.
pub fn of_reboot(voters: usize, joining: usize) -> Option<Hazard> {
    let (verdict, message) = match (voters, joining) {
        (2, 0) => (Verdict::Refuse, TWO_MEMBERS),
        (1, 1) => {
            (Verdict::Refuse, "a second control plane would keep both from rebooting; add two, or add it afterwards")
        }
        _ if voters + joining == 1 => {
            (Verdict::Remark, "it is the only control plane: Kubernetes is down while it reboots")
        }
        _ => return None,
    };
    Some(Hazard::new(verdict, Topic::Other, message))
}

/// The refusal of an etcd that is older than its data, with the way that works on this release.
fn too_old(wanted: u32, data: u32, is_pinned: bool, release: &Version) -> String {
    let by_hand = "downgrade etcd with `talosctl etcd downgrade` and then make this change with talosctl";
    let way = if !starts(release, data) {
        format!("Talos {release} cannot run 3.{data}, so {by_hand}")
    } else if is_pinned {
        format!("pin `cluster.etcd.image` to a release of 3.{data}, or {by_hand}")
    } else {
        format!("to keep 3.{data}, pin `cluster.etcd.image` to a release of it")
    };
    format!("etcd 3.{wanted} does not start on the data of 3.{data}; {way}")
}

fn pinned(config: &Config) -> Option<&str> {
    Some(config.legacy().get("cluster.etcd.image").str()).filter(|image| !image.is_empty())
}

/// The minor of etcd 3 that a control plane runs. None if a pinned image's tag does not tell.
pub(crate) fn minor(config: &Config, release: &Version) -> Option<u32> {
    match pinned(config) {
        Some(image) => {
            let tag: SemVer<()> = ImageRef::parse(image).tag_as()?;
            (tag.major == 3).then_some(tag.minor)
        }
        None if release.has(Capability::Etcd37) => Some(7),
        None if release.has(Capability::Etcd36) => Some(6),
        None => Some(5),
    }
}

/// Whether this minor of etcd 3 knows the flags that the release passes. Only 3.6 knows both the old and the new.
pub(crate) fn starts(release: &Version, minor: u32) -> bool {
    if release.has(Capability::Etcd37) { minor >= 6 } else { minor <= 6 }
}
