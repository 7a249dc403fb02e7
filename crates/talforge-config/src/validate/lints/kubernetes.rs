//! Kubernetes settings that stop a component from starting.

use crate::validate::claims::{either_layout, image_version};
use crate::validate::prelude::*;
use crate::{Code, KubernetesVersion, Version, compatibility};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[within("cluster.apiServer.admissionControl.*", ADMISSION).only(Machines::ControlPlanes)]),
    kinds(&["KubeAdmissionControlConfig"], ADMISSION),
    whole(&[custom(Code::KUBERNETES_UNSUPPORTED.name(), images_suit_the_release)]),
];

const ADMISSION: &[Rule] =
    &[within("configuration.exemptions", &[once("namespaces"), once("runtimeClasses"), once("usernames")])
        .when(|plugin| plugin.get("name").str() == "PodSecurity")];

const fn once(list: &'static str) -> Rule {
    unique(Code::POD_SECURITY_EXEMPTION_REPEATED.name(), list, "").help(
        "the API server refuses to start with this; lists append, and the base config already exempts kube-system",
    )
}

/// The kubelet, and then the components that only control planes run.
const IMAGES: [(&str, &str); 4] = [
    ("machine.kubelet.image", "KubeletConfig"),
    ("cluster.apiServer.image", "KubeAPIServerConfig"),
    ("cluster.controllerManager.image", "KubeControllerManagerConfig"),
    ("cluster.scheduler.image", "KubeSchedulerConfig"),
];

/// Why a Talos release does not run a Kubernetes release, if it does not.
pub fn unsupported_kubernetes(talos: &Version, kubernetes: &KubernetesVersion) -> Option<String> {
    let row = compatibility::of(talos).filter(|row| !row.runs(kubernetes))?;
    let (oldest, newest) = (row.kubernetes.start(), row.kubernetes.end());
    Some(format!("Talos {} runs Kubernetes v1.{oldest} to v1.{newest}, not {kubernetes}", row.talos))
}

/// The images of the base config follow a setting, which is for its owner to check.
fn images_suit_the_release(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let running = IMAGES.iter().take(if check.is(Machines::ControlPlanes) { IMAGES.len() } else { 1 });
    let images = running.filter_map(|(legacy, kind)| either_layout(config, legacy, kind, "image"));
    let mut faults = images
        .filter(|image| image.location().is_written())
        .filter_map(|image| Some((image, unsupported_kubernetes(config.release(), &image_version(image.str())?)?)));
    if let Some((image, fault)) = faults.next() {
        check.report(image, fault);
    }
}
