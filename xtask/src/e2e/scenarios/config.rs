//! Changes to the config of a running cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use talforge_config::Capability;

use crate::e2e::disk::Disk;
use crate::e2e::lab::Lab;
use crate::e2e::machine::{CP_1, WORKER};
use crate::e2e::network::{GATEWAY, VIP};

const TRY_WINDOW: Duration = Duration::from_secs(40);

pub fn live(lab: &mut Lab) -> Result<()> {
    let boot = lab.boot_id(CP_1)?;
    lab.project.fragment("all/sysctl", json!({"machine": {"sysctls": {"net.core.somaxconn": "4321"}}}))?;
    lab.look("plan --exit-code")?.exits(3)?;
    lab.change("apply")?.exits(0)?;

    let value = lab.read(CP_1, "/proc/sys/net/core/somaxconn")?;
    ensure!(value.trim() == "4321", "the sysctl is {value}");
    ensure!(lab.boot_id(CP_1)? == boot, "the node rebooted");
    lab.check_settled(&[CP_1])
}

pub fn manifests(lab: &mut Lab) -> Result<()> {
    const CORE_DNS: &str = "/api/v1/namespaces/kube-system/configmaps/coredns";
    const OWN: &str = "/api/v1/namespaces/default/configmaps/own";
    let kubernetes = lab.kubernetes(CP_1.address())?;
    let own = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own", "namespace": "default"}});
    let inline = json!({"cluster": {"inlineManifests": [{"name": "own", "contents": own.to_string()}]}});
    lab.project.fragment("controlplane/own", inline)?;
    lab.change("apply")?.exits(0)?.says("creates ConfigMap default/own")?.never_says("undoes an edit")?;

    let mut edited = kubernetes.get(CORE_DNS)?;
    let original = std::mem::replace(&mut edited["data"]["Corefile"], ".:53 {}".into());
    kubernetes.replace(CORE_DNS, &edited)?;
    lab.project.remove_fragment("controlplane/own")?;
    lab.project.set_value("manifests", json!({"prune": true}))?;
    lab.look("plan")?
        .exits(0)?
        .says("to ConfigMap kube-system/coredns: data.Corefile")?
        .says("deletes ConfigMap default/own")?;
    lab.check_needs("apply", "remove")?;
    ensure!(kubernetes.has(OWN)?, "it was pruned without consent");

    lab.change("apply --allow remove")?.exits(0)?;
    ensure!(
        !kubernetes.has(OWN)? && kubernetes.get(CORE_DNS)?["data"]["Corefile"] == original,
        "the plan did not come true"
    );
    lab.check_settled(&[CP_1])
}

pub fn tried(lab: &mut Lab) -> Result<()> {
    lab.project.document("all/hosts", "StaticHostConfig", json!({"name": "192.0.2.7", "hostnames": ["tried.test"]}))?;
    lab.change(&format!("apply --try-timeout {}", TRY_WINDOW.as_secs()))?.exits(0)?.says("trying its config")?;

    // Only the end of the window shows that the node does not take the change back.
    let done = Instant::now();
    while done.elapsed() < TRY_WINDOW {
        std::thread::sleep(TRY_WINDOW / 8);
        ensure!(lab.read(CP_1, "/etc/hosts")?.contains("tried.test"), "the change is not in force");
    }
    let saved = lab.ask(CP_1, async |node| node.persistent_config().await)?;
    ensure!(saved.is_some_and(|config| config.contains("tried.test")), "the change would not survive a reboot");
    lab.check_settled(&[CP_1])
}

pub fn taken_back(lab: &mut Lab) -> Result<()> {
    let (boot, config) = (lab.boot_id(CP_1)?, lab.config(CP_1)?);
    // talforge dials from the gateway's address.
    lab.project.document("all/cut", "BlackholeRouteConfig", json!({"name": format!("{GATEWAY}/32")}))?;
    lab.change(&format!("apply --try-timeout {}", TRY_WINDOW.as_secs()))?.exits(1)?.complains_of("takes them back")?;

    ensure!(lab.config(CP_1)? == config, "the node does not have its old config");
    ensure!(lab.boot_id(CP_1)? == boot, "the node rebooted");
    lab.project.remove_fragment("all/cut")?;
    lab.check_settled(&[CP_1])
}

pub fn rebooting(lab: &mut Lab) -> Result<()> {
    let (boot, config) = (lab.boot_id(CP_1)?, lab.config(CP_1)?);
    lab.record(CP_1, "reboot")?;
    let file = json!({"path": "/var/e2e.txt", "op": "create", "permissions": 0o644, "content": "written at boot"});
    lab.project.fragment("all/file", json!({"machine": {"files": [file]}}))?;
    lab.check_needs("apply", "reboot")?;
    ensure!(lab.config(CP_1)? == config, "the config was sent without consent");

    lab.change("apply --allow reboot")?.exits(0)?;
    lab.check_settled(&[CP_1])?;
    ensure!(lab.boot_id(CP_1)? != boot, "the node did not reboot");
    ensure!(lab.read(CP_1, "/var/e2e.txt")? == "written at boot", "the file has other contents");
    Ok(())
}

pub fn broken_api_server(lab: &mut Lab) -> Result<()> {
    lab.record(CP_1, "broken-api-server")?;
    // Talos takes any policy, and the API server does not start with this one.
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Bogus"}]});
    if lab.suite.options.talos.has(Capability::MultidocKubernetes) {
        lab.project.document("controlplane/audit", "KubeAuditPolicyConfig", json!({"configuration": policy}))?;
    } else {
        lab.project.fragment("controlplane/audit", json!({"cluster": {"apiServer": {"auditPolicy": policy}}}))?;
    }
    lab.project.set_value("ignore", json!(["component-config"]))?;
    lab.check_gave_up(lab.change("apply")?, "kube-apiserver")?;
    lab.project.unset("ignore")?;
    ensure!(lab.kubernetes(CP_1.address())?.check_serving().is_err(), "the API server is not broken");

    lab.project.remove_fragment("controlplane/audit")?;
    lab.change("apply --no-lock")?.exits(0)?;
    lab.check_settled(&[CP_1])
}

pub fn new_endpoint(lab: &mut Lab) -> Result<()> {
    let config = lab.config(CP_1)?;
    let links = lab.ask(CP_1, async |node| node.links().await)?;
    let link = links.into_iter().find(|link| link.physical).context("the node has no network card")?;
    let endpoint = format!("https://{VIP}:6443");
    lab.project.document("controlplane/vip", "Layer2VIPConfig", json!({"name": VIP, "link": link.name}))?;
    lab.project.set("endpoint", &endpoint)?;
    lab.check_needs("apply", "disrupt")?;
    ensure!(lab.config(CP_1)? == config, "the config was sent without consent");

    lab.change("apply --allow disrupt")?.exits(0)?;
    let issuer = &lab.kubernetes(VIP)?.get("/.well-known/openid-configuration")?["issuer"];
    ensure!(*issuer == endpoint, "the API server issues tokens as {issuer}");
    lab.check_settled(&[CP_1])
}

pub fn disk_key(lab: &mut Lab) -> Result<()> {
    let key = |slot: u8| json!({"slot": slot, "static": {"passphrase": format!("passphrase of slot {slot}")}});
    lab.record(WORKER, "disk-key")?;
    set_keys(lab, &[key(0)])?;
    lab.change("apply --allow reboot")?.exits(0)?;
    lab.wait("the new volume", || check_open(lab, &["0"]))?;

    set_keys(lab, &[key(0), key(1)])?;
    lab.check_needs("apply", "reboot")?;
    lab.change("apply --allow reboot")?.exits(0)?;
    check_open(lab, &["0", "1"])?;

    set_keys(lab, &[key(1)])?;
    lab.check_needs("apply --allow drop-key", "reboot")?;
    lab.change("apply --allow drop-key,reboot")?.exits(0)?;
    check_open(lab, &["1"])?;
    lab.check_settled(&[CP_1, WORKER])
}

fn set_keys(lab: &Lab, keys: &[Value]) -> Result<()> {
    let selector = format!("disk.dev_path == '{}'", Disk::Data.device());
    let volume = json!({
        "name": "vault",
        "provisioning": {"diskSelector": {"match": selector}, "minSize": "512MiB", "maxSize": "512MiB"},
        "encryption": {"provider": "luks2", "keys": keys},
    });
    lab.project.document("worker/vault", "UserVolumeConfig", volume)
}

/// The volume is mounted, and its header on the disk has keys in exactly these slots.
fn check_open(lab: &Lab, slots: &[&str]) -> Result<()> {
    let found = lab.disk(WORKER, Disk::Data).key_slots("u-vault")?;
    ensure!(found == slots, "the volume has keys in the slots {found:?}, not {slots:?}");
    ensure!(lab.read(WORKER, "/proc/mounts")?.contains(" /var/mnt/vault "), "the volume is not mounted");
    Ok(())
}
