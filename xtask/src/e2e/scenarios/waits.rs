//! Waits that end early, on causes that show only in a log.

use anyhow::Result;
use serde_json::json;

use crate::e2e::lab::Lab;
use crate::e2e::machine::{CP_1, CP_2, WORKER};
use crate::e2e::network::{GATEWAY, relay_url};

/// These waits have to last for an eighth of the timeout, so it is shorter than the suite's.
const PATIENCE: &str = "--yes --timeout 10m --call-timeout 40s";

/// Runs a command that has to fail for this reason, and with this finding, before its timeout.
fn check_ends_early(lab: &Lab, command: &str, reason: &str, code: &str) -> Result<()> {
    let ended = lab.talforge(&format!("{command} {PATIENCE}"))?.exits(1)?;
    ended.never_says("still stuck")?.complains_of(reason)?.complains_of(&format!("error[{code}]")).map(drop)
}

pub fn failed_settings(lab: &mut Lab) -> Result<()> {
    lab.project.set_value("ignore", json!(["denied-flag"]))?;
    lab.project.fragment("worker/broken", json!({"machine": {"sysctls": {"net.core.somaxcon": "4096"}}}))?;
    lab.change("apply")?.exits(0)?.says("a kernel parameter cannot be set")?;

    let denied = json!({"extraArgs": {"cert-dir": "/var/pki"}});
    lab.project.either("worker/broken", &lab.config(WORKER)?, "KubeletConfig", "machine.kubelet", denied)?;
    let reason = "the kubelet's settings cannot be made";
    check_ends_early(lab, "apply", reason, "setting-failed")?;
    check_ends_early(lab, "reboot -n worker-1 --allow reboot", reason, "setting-failed")?;

    // The old failures are still in the log, and stop nothing.
    lab.project.remove_fragment("worker/broken")?;
    lab.change("apply")?.exits(0)?;
    lab.check_settled(&[CP_1, WORKER])
}

pub fn cut_off(lab: &mut Lab) -> Result<()> {
    let close = |port: u16| {
        let ingress = [CP_1.address(), GATEWAY].map(|address| json!({"subnet": format!("{address}/32")}));
        json!({"name": "closed", "portSelector": {"ports": [port], "protocol": "tcp"}, "ingress": ingress})
    };
    lab.project.document("controlplane/closed", "NetworkRuleConfig", close(6443))?;
    lab.change("apply")?.exits(0)?;
    // A kubelet that is cut off cannot report that its pods have gone.
    let reboot = "reboot -n worker-1 --allow reboot --no-drain";
    check_ends_early(lab, reboot, "its kubelet cannot register", "kubelet-unregistered")?;

    lab.power_off(WORKER);
    lab.project.set_nodes(&[CP_1])?;
    lab.project.document("controlplane/closed", "NetworkRuleConfig", close(2379))?;
    lab.change("apply")?.exits(0)?;
    lab.boot_to_maintenance(&[CP_2])?;
    lab.project.set_nodes(&[CP_1, CP_2])?;
    check_ends_early(lab, "apply --allow install", "its etcd cannot join", "etcd-not-joined")
}

pub fn missing_cni(lab: &mut Lab) -> Result<()> {
    let url = format!("{}/cni.yaml", relay_url());
    if lab.config(CP_1)?.contains("kind: KubeFlannelCNIConfig") {
        lab.project.document("controlplane/no-flannel", "KubeFlannelCNIConfig", json!({"$patch": "delete"}))?;
        lab.project.document("controlplane/cni", "KubeExternalManifestConfig", json!({"name": "cni", "url": url}))?;
    } else {
        lab.project.fragment("all/cni", json!({"cluster": {"network": {"cni": {"name": "custom", "urls": [url]}}}}))?;
    }
    // Without Flannel, only a hook makes `up` wait for Ready on every contract.
    lab.project.set_value("rollout", json!({"hooks": {"afterBootstrap": [{"run": ["true"]}]}}))?;
    lab.suite.network.release_images();
    check_ends_early(lab, "apply --allow install,bootstrap,disrupt", "a manifest cannot be read", "manifest-failed")
}
