//! Kubernetes settings that stop a component from starting.

use crate::validate::claims::image_version;
use crate::validate::prelude::*;
use crate::{Code, Component, KubernetesVersion, Version, compatibility};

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

/// Why a Talos release does not run a Kubernetes release, if it does not.
pub fn unsupported_kubernetes(talos: &Version, kubernetes: &KubernetesVersion) -> Option<String> {
    let row = compatibility::of(talos).filter(|row| !row.runs(kubernetes))?;
    let (oldest, newest) = (row.kubernetes.start(), row.kubernetes.end());
    Some(format!("Talos {} runs Kubernetes v1.{oldest} to v1.{newest}, not {kubernetes}", row.talos))
}

/// Reports only the first image at fault, since they usually share one version.
fn images_suit_the_release(check: &mut Check<'_>, _: View<'_>) {
    use Component::{ApiServer, ControllerManager, Kubelet, Scheduler};
    let config = check.config();
    let running: &[Component] = if check.is(Machines::ControlPlanes) {
        &[Kubelet, ApiServer, ControllerManager, Scheduler]
    } else {
        &[Kubelet]
    };
    for component in running {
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
