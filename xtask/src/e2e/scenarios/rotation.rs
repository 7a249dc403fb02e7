//! Rotations. Each ends with the old value turned away, the Nodes Ready, and a Secret from before still readable.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use talforge_api::{CertificateFault, Credentials, Error};
use talforge_config::{Capability, Secrets};

use crate::e2e::kubernetes::Kubernetes;
use crate::e2e::lab::Lab;
use crate::e2e::machine::{CP_1, WORKER};
use crate::e2e::project::Project;
use crate::e2e::trustd;

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const ENCRYPTION_CONFIG: &str = "/system/secrets/kubernetes/kube-apiserver/encryptionconfig.yaml";

pub fn talos_ca(lab: &mut Lab) -> Result<()> {
    let old = prepare(lab, "talos-ca", "rotate")?;
    let mut first = lab.start_change("secrets rotate talos-ca --allow rotate")?;
    first.await_words("uses the new value")?;
    drop(first);
    lab.look("status")?.exits(0)?;
    lab.change("apply --no-lock")?.exits(1)?.says("rotat")?;
    finish(lab, "talos-ca", "rotate")?;

    let old_admin = Credentials::admin_trusting(&old, &lab.project.secrets.os.crt)?;
    for machine in [CP_1, WORKER] {
        let answer = lab.ask_with(&old_admin, machine, async |node| Ok(node.version().await))?;
        let is_refused = matches!(answer, Err(Error::Certificate { fault: CertificateFault::RefusedOurs, .. }));
        ensure!(is_refused, "{machine} does not turn the old CA away");
    }
    lab.look("status --talosconfig talosconfig")?.exits(0).map(drop)
}

pub fn kubernetes_ca(lab: &mut Lab) -> Result<()> {
    let old = prepare(lab, "kubernetes-ca", "rotate")?;
    finish(lab, "kubernetes-ca", "rotate")?;

    let new_ca = &lab.project.secrets.kubernetes.crt;
    let answer = Kubernetes::trusting(&lab.suite.runtime, CP_1.address(), &old, new_ca)?.check_serving();
    ensure!(answer.is_err_and(|error| error.to_string().contains("401")), "the old CA is not turned away");
    Ok(())
}

pub fn service_account(lab: &mut Lab) -> Result<()> {
    let is_held_twice = lab.suite.options.talos.has(Capability::MultidocKubernetes);
    let words = if is_held_twice { "rotate" } else { "disrupt,rotate" };
    let old_token = issue_token(lab)?;
    ensure!(is_accepted(lab, &old_token)?, "the token was never valid");
    prepare(lab, "service-account", words)?;
    finish(lab, "service-account", words)?;

    ensure!(!is_accepted(lab, &old_token)?, "the old token is still accepted");
    ensure!(is_accepted(lab, &issue_token(lab)?)?, "a new token is turned away");
    Ok(())
}

pub fn etcd_key(lab: &mut Lab) -> Result<()> {
    if !lab.suite.options.talos.has(Capability::MultidocKubernetes) {
        let refused = lab.change("secrets rotate etcd-key --allow rotate")?.exits(1)?;
        return refused.says("upgrade it to v1.14").map(drop);
    }
    let old = prepare(lab, "etcd-key", "rotate")?;
    finish(lab, "etcd-key", "rotate")?;

    let keys = lab.read(CP_1, ENCRYPTION_CONFIG)?;
    ensure!(keys.contains(&lab.project.secrets.secretbox_secret), "the API server lacks the new key");
    ensure!(!keys.contains(&old.secretbox_secret), "the API server still has the old key");
    Ok(())
}

pub fn tokens(lab: &mut Lab) -> Result<()> {
    let words = if lab.suite.options.talos.has(Capability::ApplyNeverReboots) { "rotate" } else { "reboot,rotate" };
    ensure!(is_accepted(lab, &lab.project.secrets.bootstrap_token)?, "the token was never valid");
    ensure!(trustd_takes(lab, &lab.project.secrets.trustd_token)?, "the token for trustd was never valid");
    let old = prepare(lab, "tokens", words)?;
    finish(lab, "tokens", words)?;

    // The API server remembers its answer for a token for ten seconds.
    lab.wait("the old token to be turned away", || {
        ensure!(!is_accepted(lab, &old.bootstrap_token)?, "it is still accepted");
        Ok(())
    })?;
    ensure!(is_accepted(lab, &lab.project.secrets.bootstrap_token)?, "the new token is turned away");
    ensure!(!trustd_takes(lab, &old.trustd_token)?, "trustd still takes the old token");
    ensure!(trustd_takes(lab, &lab.project.secrets.trustd_token)?, "trustd turns the new token away");
    Ok(())
}

/// Makes a Secret, and sees that nothing happens without consent. Gives the old bundle.
fn prepare(lab: &Lab, secret: &str, words: &str) -> Result<Secrets> {
    let kept = json!({"metadata": {"name": "kept"}, "data": {"word": "a2VwdA=="}});
    lab.kubernetes(CP_1.address())?.create(SECRETS, &kept)?;
    lab.check_needs(&format!("secrets rotate {secret}"), words)?;
    ensure!(!lab.project.folder.join("secrets.next.yaml").exists(), "a bundle was saved without consent");
    Ok(lab.project.secrets.clone())
}

fn finish(lab: &mut Lab, secret: &str, words: &str) -> Result<()> {
    lab.change(&format!("secrets rotate {secret} --allow {words}"))?.exits(0)?;
    lab.project = Project::open(&lab.project.folder)?;
    lab.check_settled(&[CP_1, WORKER])?;
    let kept = lab.kubernetes(CP_1.address())?.get(&format!("{SECRETS}/kept"))?;
    ensure!(kept["data"]["word"] == "a2VwdA==", "the Secret has changed");
    Ok(())
}

fn issue_token(lab: &Lab) -> Result<String> {
    let path = "/api/v1/namespaces/default/serviceaccounts/default/token";
    let answer = lab.kubernetes(CP_1.address())?.post(path, &json!({"spec": {"expirationSeconds": 7200}}))?;
    Ok(answer["status"]["token"].as_str().context("Kubernetes gave no token")?.to_owned())
}

fn is_accepted(lab: &Lab, token: &str) -> Result<bool> {
    let path = "/apis/authentication.k8s.io/v1/tokenreviews";
    let answer = lab.kubernetes(CP_1.address())?.post(path, &json!({"spec": {"token": token}}))?;
    Ok(answer["status"]["authenticated"] == true)
}

fn trustd_takes(lab: &Lab, token: &str) -> Result<bool> {
    trustd::takes_token(&lab.suite.runtime, CP_1.address(), &lab.project.secrets.os.crt, token)
}
