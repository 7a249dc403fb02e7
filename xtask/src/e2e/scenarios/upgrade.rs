//! Upgrades of Talos and of Kubernetes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use talforge_api::Component;

use crate::e2e::lab::Lab;
use crate::e2e::machine::{CP_1, WORKER};

const OTHER_SCHEMATIC: &str = "customization:\n  extraKernelArgs: [console=ttyS0, e2e.upgraded=1]\n";
const KUBE_PROXY: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";

pub fn talos(lab: &mut Lab) -> Result<()> {
    let options = lab.suite.options;
    let kubernetes = lab.kubernetes(CP_1.address())?;
    kubernetes.create("/api/v1/namespaces/default/configmaps", &json!({"metadata": {"name": "kept"}}))?;
    let schematic = lab.ask(CP_1, async |node| node.schematic().await)?;
    lab.record(CP_1, "upgrade")?;
    ask_for_upgrade(lab)?;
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

fn ask_for_upgrade(lab: &Lab) -> Result<()> {
    match &lab.suite.options.upgrade_talos {
        Some(release) => lab.project.set("talos", release),
        None => lab.project.write("schematic.yaml", OTHER_SCHEMATIC),
    }
}

pub fn soaked(lab: &mut Lab) -> Result<()> {
    let boots = [lab.boot_id(CP_1)?, lab.boot_id(WORKER)?];
    lab.look("status --exit-code")?.exits(0)?;
    ask_for_upgrade(lab)?;
    lab.project.set_value("rollout", json!({"soak": "20s"}))?;
    lab.look("status --exit-code")?.exits(3)?;

    let mut apply = lab.start_change("apply --allow upgrade -v")?;
    apply.await_words(&format!("{} Pull: ok", WORKER.address()))?;
    let is_back = lab.boot_id(CP_1).is_ok_and(|boot| boot != boots[0]) && lab.check_in_service(&[CP_1]).is_ok();
    ensure!(!is_back, "the worker did not pull ahead");
    apply.await_words("for 20s")?;
    ensure!(lab.boot_id(WORKER)? == boots[1], "the worker went before the soak");
    lab.check_in_service(&[CP_1, WORKER])?;
    apply.finish()?.exits(0)?.says("all stayed well")?;

    // A pool is known only by what its Nodes say.
    let release = lab.ask(WORKER, async |node| node.version().await)?.release;
    let node = lab.kubernetes(CP_1.address())?.get(&format!("/api/v1/nodes/{WORKER}"))?;
    ensure!(node["status"]["nodeInfo"]["osImage"] == format!("Talos ({release})"), "{}", node["status"]["nodeInfo"]);
    lab.look("status --exit-code")?.exits(0)?;
    lab.check_settled(&[CP_1, WORKER])
}

pub fn kubernetes(lab: &mut Lab) -> Result<()> {
    let (release, boot) = (lab.suite.options.upgrade_kubernetes.to_string(), lab.boot_id(CP_1)?);
    let kubernetes = lab.kubernetes(CP_1.address())?;
    let inventory = |object: &Value| object["metadata"]["annotations"]["config.k8s.io/owning-inventory"].clone();
    let old_inventory = inventory(&kubernetes.get(KUBE_PROXY)?);
    lab.record(CP_1, "kubernetes-upgrade")?;
    lab.project.set("kubernetes", &release)?;
    // The scheduler of v1.33 exits on this gate, so the config has to follow the upgrade.
    if lab.suite.options.upgrade_kubernetes.minor == 34 {
        let gate = json!({"extraArgs": {"feature-gates": "DRASchedulerFilterTimeout=false"}});
        lab.project.either(
            "controlplane/gate",
            &lab.config(CP_1)?,
            "KubeSchedulerConfig",
            "cluster.scheduler",
            gate,
        )?;
    }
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
