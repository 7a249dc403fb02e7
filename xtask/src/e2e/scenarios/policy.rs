//! Gates, hooks, and credentials that are not an administrator's.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::e2e::lab::Lab;
use crate::e2e::machine::CP_1;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// The CNI is the Flannel that Talos would have deployed, so that no other image is needed.
pub fn cni_hook(lab: &mut Lab) -> Result<()> {
    let is_flannel = |object: &Value| object["metadata"]["name"].as_str().is_some_and(|name| name.contains("flannel"));
    let flannel: Vec<Value> =
        lab.ask(CP_1, async |node| node.manifests().await)?.into_iter().filter(is_flannel).collect();
    ensure!(flannel.iter().any(|object| object["kind"] == "DaemonSet"), "Talos has no manifest for Flannel");
    lab.project.write("cni.json", &json!({"apiVersion": "v1", "kind": "List", "items": flannel}).to_string())?;
    if lab.config(CP_1)?.contains("kind: KubeFlannelCNIConfig") {
        lab.project.document("controlplane/cni", "KubeFlannelCNIConfig", json!({"$patch": "delete"}))?;
    } else {
        lab.project.fragment("all/cni", json!({"cluster": {"network": {"cni": {"name": "none"}}}}))?;
    }
    lab.suite.network.release_images();
    lab.wait("etcd to wait for its bootstrap", || lab.look("doctor")?.says("error[etcd-not-joined]").map(drop))?;
    super::outages::record(lab, CP_1, "not-bootstrapped")?;
    lab.change("apply --allow install,bootstrap,disrupt")?.exits(0)?.says("no-cni")?.never_says("Done.")?;
    ensure!(lab.check_in_service(&[CP_1]).is_err(), "the node is Ready without a CNI");
    lab.wait("the cause to be named", || lab.look("doctor")?.says("error[no-cni]").map(drop))?;
    super::outages::record(lab, CP_1, "no-cni")?;

    let hook = json!({"run": ["kubectl", "apply", "--validate=false", "--filename", "cni.json"]});
    lab.project.set_value("rollout", json!({"hooks": {"afterBootstrap": [hook]}}))?;
    lab.change("up")?.exits(0)?.says("Done.")?;
    lab.check_settled(&[CP_1])?;
    lab.change("up")?.exits(0)?.says("Nothing to do")?;
    Ok(())
}

pub fn gated_reboot(lab: &mut Lab) -> Result<()> {
    let (boot, kubernetes) = (lab.boot_id(CP_1)?, lab.kubernetes(CP_1.address())?);
    let file = json!({"path": "/var/staged.txt", "op": "create", "permissions": 0o644, "content": "staged"});
    lab.project.fragment("all/file", json!({"machine": {"files": [file]}}))?;
    lab.change("apply --stage")?.exits(0)?;
    ensure!(!lab.config(CP_1)?.contains("staged.txt"), "a staged config is in force");

    let ready = "status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')";
    let hook = |name: &str| json!([{"run": ["kubectl", "create", "configmap", name]}]);
    let gates = json!([
        {"apiVersion": "v1", "kind": "Node", "expr": ready},
        {"apiVersion": "v1", "kind": "ConfigMap", "name": "storage", "expr": "object.data.health == 'ok'", "timeout": "20s"},
    ]);
    let hooks = json!({"beforeReboot": hook("before"), "afterReboot": hook("after")});
    lab.project.set_value("rollout", json!({"gates": gates, "hooks": hooks}))?;
    lab.change("reboot --allow reboot")?.exits(1)?.complains_of("there is no ConfigMap storage")?;
    ensure!(
        lab.boot_id(CP_1)? == boot && !kubernetes.has(&format!("{CONFIG_MAPS}/before"))?,
        "the gate held nothing back"
    );

    kubernetes.create(CONFIG_MAPS, &json!({"metadata": {"name": "storage"}, "data": {"health": "ok"}}))?;
    lab.talforge("talosconfig --roles os:operator --out operator")?.exits(0)?;
    lab.talforge("kubeconfig --out own-kubeconfig")?.exits(0)?;
    without_bundle(lab, || {
        lab.change("reboot --allow reboot --talosconfig operator --kubeconfig own-kubeconfig")?.exits(0).map(drop)
    })?;
    ensure!(lab.read(CP_1, "/var/staged.txt")? == "staged", "the reboot did not bring the staged config");
    for name in ["before", "after"] {
        ensure!(lab.kubernetes(CP_1.address())?.has(&format!("{CONFIG_MAPS}/{name}"))?, "the hook {name} did not run");
    }
    lab.check_settled(&[CP_1])
}

pub fn least_privilege(lab: &mut Lab) -> Result<()> {
    let boot = lab.boot_id(CP_1)?;
    lab.talforge("talosconfig --roles os:reader --out reader")?.exits(0)?;
    lab.talforge("talosconfig --roles os:etcd:backup --out backup")?.exits(0)?;
    without_bundle(lab, || {
        lab.look("status --talosconfig reader")?
            .exits(0)?
            .says(&lab.suite.options.talos.to_string())?
            .says("leader")?;
        lab.look("etcd snapshot refused.db --talosconfig reader")?.exits(1)?;
        lab.look("etcd snapshot etcd.db --talosconfig backup")?.exits(0)?;
        lab.change("reboot --allow reboot --no-lock --talosconfig reader")?.exits(1).map(drop)
    })?;
    ensure!(fs_err::metadata(lab.project.folder.join("etcd.db"))?.len() > 100_000, "the snapshot is no database");
    ensure!(lab.boot_id(CP_1)? == boot, "a reader rebooted the node");
    lab.check_settled(&[CP_1])
}

fn without_bundle(lab: &Lab, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (bundle, away) = (lab.project.folder.join("secrets.yaml"), lab.project.folder.with_file_name("secrets.yaml"));
    fs_err::rename(&bundle, &away)?;
    work()?;
    Ok(fs_err::rename(away, bundle)?)
}
