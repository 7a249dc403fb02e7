//! Upgrades of Talos and of Kubernetes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use talforge_api::Component;

use crate::e2e::lab::Lab;
use crate::e2e::machine::CP_1;

const OTHER_SCHEMATIC: &str = "customization:\n  extraKernelArgs: [console=ttyS0, e2e.upgraded=1]\n";
const KUBE_PROXY: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";

pub fn talos(lab: &mut Lab) -> Result<()> {
    let options = lab.suite.options;
    let kubernetes = lab.kubernetes(CP_1.address())?;
    kubernetes.create("/api/v1/namespaces/default/configmaps", &json!({"metadata": {"name": "kept"}}))?;
    let schematic = lab.ask(CP_1, async |node| node.schematic().await)?;
    lab.record(CP_1, "upgrade")?;
    match &options.upgrade_talos {
        Some(release) => lab.project.set("talos", release)?,
        None => lab.project.write("schematic.yaml", OTHER_SCHEMATIC)?,
    }
    lab.check_needs("apply", "upgrade")?;
    lab.change("apply --allow upgrade")?.exits(0)?;

    lab.check_settled(&[CP_1])?;
    match &options.upgrade_talos {
        Some(release) => {
            let running = lab.ask(CP_1, async |node| node.version().await)?.release;
            ensure!(running == *release, "the node runs Talos {running}");
        }
        None => {
            ensure!(lab.ask(CP_1, async |node| node.schematic().await)? != schematic, "the schematic is the old one")
        }
    }
    ensure!(kubernetes.has("/api/v1/namespaces/default/configmaps/kept")?, "the cluster lost its data");
    ensure!(fs_err::read_dir(lab.project.folder.join("snapshots"))?.next().is_some(), "no snapshot was saved");
    Ok(())
}

pub fn kubernetes(lab: &mut Lab) -> Result<()> {
    let (release, boot) = (lab.suite.options.upgrade_kubernetes.to_string(), lab.boot_id(CP_1)?);
    let kubernetes = lab.kubernetes(CP_1.address())?;
    let inventory = |object: &Value| object["metadata"]["annotations"]["config.k8s.io/owning-inventory"].clone();
    let old_inventory = inventory(&kubernetes.get(KUBE_PROXY)?);
    lab.record(CP_1, "kubernetes-upgrade")?;
    lab.project.set("kubernetes", &release)?;
    lab.check_needs("apply", "upgrade")?;
    lab.change("apply --allow upgrade")?.exits(0)?;

    let server = &kubernetes.get("/version")?["gitVersion"];
    ensure!(*server == release, "the API server is {server}");
    let kubelet = &kubernetes.get(&format!("/api/v1/nodes/{CP_1}"))?["status"]["nodeInfo"]["kubeletVersion"];
    ensure!(*kubelet == release, "the kubelet is {kubelet}");
    for component in Component::ALL {
        let pod = kubernetes.get(&format!("/api/v1/namespaces/kube-system/pods/{}-{CP_1}", component.name()))?;
        check_image(&pod, &release)?;
    }
    let kube_proxy = kubernetes.get(KUBE_PROXY)?;
    check_image(&kube_proxy["spec"]["template"], &release)?;
    ensure!(inventory(&kube_proxy) == old_inventory, "kube-proxy is no longer in Talos's inventory");
    ensure!(lab.boot_id(CP_1)? == boot, "the node rebooted");
    lab.check_settled(&[CP_1])
}

fn check_image(pod: &Value, tag: &str) -> Result<()> {
    let image = pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
    ensure!(image.ends_with(&format!(":{tag}")), "a pod still has the image {image:?}");
    Ok(())
}
