//! Kubernetes settings that stop a component from starting.

use crate::hazard::etcd;
use crate::validate::claims::image_version;
use crate::validate::prelude::*;
use crate::{Code, Component, KubernetesVersion, Role, Version, compatibility};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[within("cluster.apiServer.admissionControl.*", ADMISSION).only(Machines::ControlPlanes)]),
    kinds(&["KubeAdmissionControlConfig"], ADMISSION),
    whole(&[custom(Code::KUBERNETES_UNSUPPORTED.name(), images_suit_the_release)]),
    legacy(&[custom(Code::ETCD_UNSUPPORTED.name(), etcd_knows_its_flags)
        .only(Machines::ControlPlanes)
        .help("pin a release of etcd 3.6, which every Talos can start, or remove the image")]),
];

const ADMISSION: &[Rule] =
    &[within("configuration.exemptions", &[once("namespaces"), once("runtimeClasses"), once("usernames")])
        .when(|plugin| plugin.get("name").str() == "PodSecurity")];

const fn once(list: &'static str) -> Rule {
    unique(Code::POD_SECURITY_EXEMPTION_REPEATED.name(), list, "").help(
        "the API server refuses to start with this; lists append, and the base config already exempts kube-system",
    )
}

/// Why a Talos release does not run a Kubernetes release, if it does not.
pub fn unsupported_kubernetes(talos: &Version, kubernetes: &KubernetesVersion) -> Option<String> {
    let row = compatibility::of(talos).filter(|row| !row.runs(kubernetes))?;
    let (oldest, newest) = (row.kubernetes.start(), row.kubernetes.end());
    Some(format!("Talos {} runs Kubernetes v1.{oldest} to v1.{newest}, not {kubernetes}", row.talos))
}

/// Reports only the first image at fault, since they usually share one version.
fn images_suit_the_release(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let components = Component::of(config.role().unwrap_or(Role::Worker));
    for component in components.iter().filter(|component| component.is_enabled(config)) {
        let image = component.image_place().read(config);
        // The images of the base config follow the `kubernetes` setting, which is checked where it is written.
        if image.location().is_written()
            && let Some(version) = image_version(image.str())
            && let Some(fault) = unsupported_kubernetes(config.release(), &version)
        {
            return check.report(image, fault);
        }
    }
}

fn etcd_knows_its_flags(check: &mut Check<'_>, config: View<'_>) {
    let release = check.config().release();
    if let Some(minor) = etcd::minor(check.config(), release).filter(|&minor| !etcd::starts(release, minor)) {
        let complaint = format_args!("is etcd 3.{minor}, which lacks flags that Talos {release} starts it with");
        check.fail(config.get("cluster.etcd.image"), complaint);
    }
}
