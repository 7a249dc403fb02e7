//! Containers that Talos runs outside Kubernetes.

use std::collections::{HashMap, HashSet};

use crate::validate::prelude::*;
use crate::{Digest, ImageRef, go};

pub(super) const RULES: &[Subject] = &[
    kinds(&["ContainerConfig"], CONTAINER),
    whole(&[
        custom("container-dependency", dependencies_exist),
        custom("container-dependency-cycle", dependencies_have_no_cycle),
    ]),
];

const CONTAINER: &[Rule] = &[
    format("container-name", "name", &text("at most 63 lower-case letters, digits and hyphens", is_name)).required(),
    format("container-image", "image", &text("an image reference", is_image_reference)).required(),
    format(
        "container-image-unpinned",
        "image",
        &text("pinned to a digest, or a restart may run another image", |image| {
            ImageRef::parse(image).digest.is_some()
        }),
    )
    .warning(),
    format("container-environment", "environment.*", &text("written `NAME=value`", |variable| variable.contains('='))),
    within("mounts.*", MOUNT),
    custom("container-mount-repeated", destinations_differ),
    one_of("container-security-profile", "security.profile", &["restricted", "privileged"]),
    within("security.capabilities", CAPABILITIES),
    one_of("container-network-mode", "network.mode", &["none", "host"]),
    format(
        "container-limit",
        "resources.limits.memory",
        &text("a size, such as 512MiB", |size| go::bytes::parse(size).is_some()),
    ),
    format("container-limit", "resources.limits.cpu", &text("millicores above zero, such as 1500m", is_millicores)),
    format("container-dependency", "dependsOn.paths.*", ABSOLUTE_PATH),
    one_of("container-dependency", "dependsOn.networks.*", &["addresses", "connectivity", "hostname", "etcfiles"]),
    at_least("container-user", "runAs.uid", 0),
    at_least("container-user", "runAs.gid", 0),
];

const SOURCES: [&str; 3] = ["userVolume", "tmpfs", "hostPath"];

const MOUNT: &[Rule] = &[
    refuse(
        "container-mount-source",
        "",
        |mount| sources(mount).count() != 1,
        "must have exactly one of `userVolume`, `tmpfs` and `hostPath`",
    ),
    within("userVolume", &[required("container-mount-source", "name"), within("", MOUNT_POINT)]),
    within("tmpfs", MOUNT_POINT),
    within(
        "hostPath",
        &[format("container-mount-source", "source", ABSOLUTE_PATH).required(), within("", MOUNT_POINT)],
    ),
];

const MOUNT_POINT: &[Rule] = &[
    format("container-mount-destination", "destination", ABSOLUTE_PATH).required(),
    one_of(
        "container-mount-option",
        "options.*",
        &["ro", "rw", "noexec", "nosuid", "nodev", "noatime", "rbind", "rshared"],
    ),
    refuse("container-mount-option", "options", is_read_only_and_writable, "cannot hold both `ro` and `rw`"),
];

const CAPABILITY: &Format = &text("a capability in capitals, without `CAP_`", |name| {
    !name.is_empty() && !name.starts_with("CAP_") && name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
});

const CAPABILITIES: &[Rule] = &[
    format("container-capability", "add.*", CAPABILITY),
    format("container-capability", "drop.*", CAPABILITY),
    format("container-capability", "add.*", &text("a single capability", |name| name != "ALL"))
        .help("`profile: privileged` gives them all"),
    custom("container-capability", nothing_is_added_and_dropped),
];

fn is_name(name: &str) -> bool {
    name.len() <= 63 && is_lower_case(name) && is_made_of(name, "-")
}

fn is_millicores(text: &str) -> bool {
    text.strip_suffix('m')
        .is_some_and(|count| !count.starts_with('+') && count.parse::<u64>().is_ok_and(|count| count > 0))
}

/// As Talos reads a container's image. The first part of the name is a registry only if it looks like a host, and must
/// then be what Go takes for the host of a URL.
fn is_image_reference(reference: &str) -> bool {
    let ImageRef { name, tag, digest } = ImageRef::parse(reference);
    let is_host = |first: &str| first == "localhost" || first.contains(['.', ':']);
    let (registry, repository) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or(("", name));
    let good_tag = tag.is_none_or(|tag| (1..=128).contains(&tag.len()) && is_made_of(tag, "_-."));
    let good_repository =
        (2..=255).contains(&repository.len()) && is_lower_case(repository) && is_made_of(repository, "_-./");
    let good_digest = digest.is_none_or(|digest| digest.parse::<Digest>().is_ok());
    good_tag && good_digest && good_repository && url_is(&format!("//{registry}"), |url| url.host == registry)
}

fn sources(mount: View<'_>) -> impl Iterator<Item = View<'_>> {
    SOURCES.into_iter().map(move |source| mount.get(source)).filter(|source| source.is_set())
}

fn is_read_only_and_writable(mount: View<'_>) -> bool {
    ["ro", "rw"].iter().all(|wanted| mount.get("options").items().any(|option| option.str() == *wanted))
}

fn destinations_differ(check: &mut Check<'_>, container: View<'_>) {
    let destinations = container.get("mounts").items().flat_map(sources).map(|source| source.get("destination"));
    check.repeats(destinations.filter(|destination| !destination.is_zero()));
}

fn nothing_is_added_and_dropped(check: &mut Check<'_>, capabilities: View<'_>) {
    let dropped: HashMap<&str, View<'_>> = capabilities.get("drop").items().map(|name| (name.str(), name)).collect();
    for added in capabilities.get("add").items() {
        if let Some(&dropped) = dropped.get(added.str()) {
            check.fail_beside(added, "is also dropped", dropped);
        }
    }
}

/// Each container's name, with the entries of its `dependsOn.containers`.
fn dependencies<'a>(check: &Check<'a>) -> Vec<(&'a str, Vec<View<'a>>)> {
    let of =
        |container: View<'a>| (container.get("name").str(), container.get("dependsOn.containers").items().collect());
    check.all("ContainerConfig").map(of).collect()
}

fn dependencies_exist(check: &mut Check<'_>, _: View<'_>) {
    let containers = dependencies(check);
    let names: HashSet<&str> = containers.iter().map(|(name, _)| *name).collect();
    for needed in containers.iter().flat_map(|(_, needs)| needs).filter(|needed| !names.contains(needed.str())) {
        check.fail(*needed, "names a container that has no ContainerConfig");
    }
}

/// Walks depth first, without recursion. An edge back to a container that is still being walked closes a cycle.
///
/// The walk ends because a container enters `path` only by leaving `unvisited`, and each other turn uses up one of its
/// edges or takes it off again.
fn dependencies_have_no_cycle(check: &mut Check<'_>, _: View<'_>) {
    let containers = dependencies(check);
    let mut unvisited: HashMap<&str, &[View<'_>]> =
        containers.iter().map(|(name, needs)| (*name, needs.as_slice())).collect();
    let mut open = HashSet::new();
    for (start, _) in &containers {
        let mut path: Vec<_> = unvisited.remove(start).map(|needs| (*start, needs.iter())).into_iter().collect();
        while let Some((name, needs)) = path.last_mut() {
            open.insert(*name);
            match needs.next() {
                Some(needed) if open.contains(needed.str()) => {
                    check.fail(*needed, "makes the container wait for itself, so it can never start");
                }
                Some(needed) => path.extend(unvisited.remove(needed.str()).map(|needs| (needed.str(), needs.iter()))),
                None => {
                    open.remove(name);
                    path.pop();
                }
            }
        }
    }
}
