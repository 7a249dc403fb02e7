//! The moves of Kubernetes settings that are more than a renaming.
//!
//! A move that returns early leaves its keys in the legacy document, which holds the section back.

use sha2::{Digest, Sha256};

use super::machine::item_document;
use super::mover::{Audience, Mover, pem};
use super::output::Destination;
use talforge_config::defaults::{self, CONTROL_PLANE_ROLE, LOAD_BALANCER_EXCLUSION};
use talforge_config::yaml::edit::{self, Entry, beside, is_deletion};
use talforge_config::yaml::{Kind, Node};

/// Sets a value that the legacy form has without saying so.
fn imply(mover: &mut Mover, destination: Destination, path: &str, value: Node) {
    mover.put(destination, path, &Node::null(), value);
}

/// A flag once the patch is merged. None if the patch computes it, as a template can.
fn flag(mover: &Mover, path: &str) -> Option<bool> {
    mover.after(path).map_or(Some(false), |value| value.as_bool())
}

fn was_on(mover: &Mover, path: &str) -> bool {
    mover.before(path).and_then(|flag| flag.as_bool()).unwrap_or(false)
}

pub fn node(mover: &mut Mover) {
    const ALLOW: &str = "cluster.allowSchedulingOnControlPlanes";
    const OLD_ALLOW: &str = "cluster.allowSchedulingOnMasters";
    let (destination, on_control_planes) = (mover.destination(), mover.destination().on_control_planes());
    let is_implied = mover.is_finished() && !mover.was_written(destination);
    for (from, to) in [("nodeLabels", "labels"), ("nodeAnnotations", "annotations"), ("nodeTaints", "taints")] {
        let path = format!("machine.{from}");
        if let Some((key, map)) = mover.peek(&path) {
            let mut entries = mover.take_entries(&path);
            // Deleting a key that is not there is an error, and only control planes have this one.
            let is_base_label =
                |(name, value): &mut Entry| name.text() == Some(LOAD_BALANCER_EXCLUSION) && is_deletion(value);
            let base_label = entries.extract_if(.., is_base_label).next();
            if !entries.is_empty() {
                mover.put(destination, to, &key, Node { kind: Kind::Map(entries), ..map });
            }
            if let Some(label) = base_label {
                let is_worker = mover.context.audience == Audience::Workers;
                mover.put_entry(if is_worker { destination } else { on_control_planes }, to, label);
            }
        }
    }
    let has_role = |map: &str| edit::get(&mover.original, map).is_some_and(|map| map.get(CONTROL_PLANE_ROLE).is_some());
    let (has_label, has_taint) = (has_role("machine.nodeLabels"), has_role("machine.nodeTaints"));
    if is_implied && !has_label {
        mover.put_entry(on_control_planes, "labels", (Node::string(CONTROL_PLANE_ROLE), Node::string("")));
    }
    let Some(is_allowed) = flag(mover, if mover.after(ALLOW).is_some() { ALLOW } else { OLD_ALLOW }) else { return };
    let cause = mover.take(ALLOW).or(mover.take(OLD_ALLOW)).map(|(key, _)| key).or(is_implied.then(Node::null));
    let taint = if is_allowed { edit::deletion() } else { Node::plain("NoSchedule") };
    let was_allowed = was_on(mover, if mover.before(ALLOW).is_some() { ALLOW } else { OLD_ALLOW });
    // The new layout spells out the taint that the legacy flag switched. It can be deleted only where it is.
    let is_gone_already = is_allowed && (was_allowed || mover.is_finished());
    if let Some(key) = cause
        && !has_taint
        && !is_gone_already
    {
        mover.put_entry(on_control_planes, "taints", (edit::renamed(&key, CONTROL_PLANE_ROLE), taint));
    }
}

pub fn kubelet(mover: &mut Mover) {
    const DIRECTORY: &str = "machine.kubelet.disableManifestsDirectory";
    // Only a finished config shows that nothing turns the directory off.
    if mover.is_finished()
        && mover.peek(DIRECTORY).is_none()
        && let Some((key, _)) = edit::entry(&mover.legacy, "machine.kubelet").cloned()
    {
        mover.obstruct("the kubelet's manifests directory is in use, and the new layout turns it off", &key.location);
    }
    if let Some((key, value)) = mover.take("machine.kubelet.credentialProviderConfig") {
        mover.put(mover.destination().kind("KubeCredentialProviderConfig"), "configuration", &key, value);
    }
}

/// The document has no `enabled`: KubePrism runs if it is there.
pub fn kube_prism(mover: &mut Mover) {
    const ENABLED: &str = "machine.features.kubePrism.enabled";
    const PORT: &str = "machine.features.kubePrism.port";
    let Some(is_on) = flag(mover, ENABLED) else { return };
    let port = mover
        .after(PORT)
        .filter(|port| port.as_int() != Some(0))
        .unwrap_or_else(|| Node::int(defaults::KUBE_PRISM_PORT));
    match mover.take(PORT).or(mover.take(ENABLED)) {
        Some((key, _)) if is_on => mover.put(mover.destination(), "port", &key, port),
        Some((key, _)) => mover.delete(mover.destination(), &key),
        None => {}
    }
}

pub fn talos_api_access(mover: &mut Mover) {
    const ROOT: &str = "machine.features.kubernetesTalosAPIAccess";
    let enabled = format!("{ROOT}.enabled");
    match flag(mover, &enabled) {
        Some(true) => drop(mover.remove(&enabled)),
        Some(false) => {
            if let Some((key, _)) = mover.take(ROOT)
                && was_on(mover, &enabled)
            {
                mover.delete(mover.destination(), &key);
            }
        }
        None => {}
    }
}

/// The discovery service is used if its document is there, so the legacy switches become adding or deleting that.
pub fn discovery(mover: &mut Mover) {
    const ROOT: &str = "cluster.discovery";
    const ENABLED: &str = "cluster.discovery.enabled";
    const NO_SERVICE: &str = "cluster.discovery.registries.service.disabled";
    const ENDPOINT: &str = "cluster.discovery.registries.service.endpoint";
    const NO_KUBERNETES: &str = "cluster.discovery.registries.kubernetes.disabled";
    let Some((key, _)) = mover.peek(ROOT) else { return };
    let [Some(enabled), Some(no_service), Some(no_kubernetes)] =
        [ENABLED, NO_SERVICE, NO_KUBERNETES].map(|path| flag(mover, path))
    else {
        return;
    };
    if enabled && !no_kubernetes && mover.is_finished() {
        let place = mover.peek(NO_KUBERNETES).map_or(key.location.clone(), |(key, _)| key.location);
        mover.obstruct("discovery through Kubernetes has no equivalent in the new layout", &place);
    }
    let name = Node::plain("default");
    let destination = mover.destination().named(&name);
    let own_endpoint = mover.peek(ENDPOINT).map(|(key, _)| key);
    if !enabled || no_service {
        mover.delete(destination, &key);
    } else if own_endpoint.is_some() || !was_on(mover, ENABLED) || was_on(mover, NO_SERVICE) {
        let endpoint = mover.after(ENDPOINT).unwrap_or_else(|| Node::plain(defaults::DISCOVERY_ENDPOINT));
        mover.put(destination, "endpoint", &own_endpoint.unwrap_or(key), endpoint);
    }
    mover.remove(ROOT);
}

/// The legacy endpoint is also the issuer of service account tokens.
pub fn issuer(mover: &mut Mover) {
    let endpoint = edit::entry(&mover.original, "cluster.controlPlane.endpoint");
    if let Some((key, endpoint)) = endpoint.filter(|(_, endpoint)| endpoint.text().is_some()).cloned() {
        mover.put(mover.destination(), "issuer.issuerURL", &beside(&key, ""), endpoint);
    }
}

/// Flannel is deployed if its document is there. The manifests of a custom CNI become documents of their own.
pub fn cni(mover: &mut Mover) {
    const NAME: &str = "cluster.network.cni.name";
    let flannel = mover.destination().kind("KubeFlannelCNIConfig").on_control_planes();
    let is_flannel = |name: Option<&Node>| match name.and_then(Node::text) {
        None | Some("flannel") => Some(true),
        Some("none" | "custom") => Some(false),
        Some(_) => None,
    };
    let Some(wanted) = is_flannel(mover.after(NAME).as_ref()) else { return };
    let is_implied = mover.is_finished() && mover.peek("cluster.network").is_some();
    let is_new = is_implied || is_flannel(mover.before(NAME).as_ref()) == Some(false);
    match mover.take(NAME).map(|(key, _)| key).or(is_implied.then(Node::null)) {
        Some(key) if !wanted => mover.delete(flannel, &key),
        Some(key) if is_new => {
            mover.put(flannel, "backendType", &key, Node::plain(defaults::FLANNEL_BACKEND));
            mover.put(flannel, "backendPort", &beside(&key, ""), Node::int(defaults::FLANNEL_PORT));
        }
        _ => {}
    }
    // Flannel's options go either way: written to its document, they would switch it on.
    let options = mover.take_entries("cluster.network.cni.flannel");
    if wanted {
        for entry in options {
            mover.put_entry(flannel, "", entry);
        }
    }
    let destination = mover.destination().kind("KubeExternalManifestConfig").on_control_planes();
    external_manifests(mover, destination, "cluster.network.cni.urls");
}

pub fn extra_manifests(mover: &mut Mover) {
    external_manifests(mover, mover.destination(), "cluster.extraManifests");
    mover.remove("cluster.extraManifestHeaders");
}

fn external_manifests(mover: &mut Mover, destination: Destination, path: &str) {
    let Some((_, list)) = mover.peek(path).filter(|(_, list)| list.is_seq()) else { return };
    let headers = edit::entry(&mover.original, "cluster.extraManifestHeaders").cloned();
    mover.remove(path);
    for url in list.items() {
        let name = Node::string(manifest_name(url.text().unwrap_or_default()));
        mover.put(destination.named(&name), "url", url, url.clone());
        if let Some((key, headers)) = &headers {
            mover.put(destination.named(&name), "headers", key, headers.clone());
        }
    }
}

/// The file's name, with a digest of the URL because so many are called `install.yaml`.
fn manifest_name(url: &str) -> String {
    let file = url.split(['?', '#']).next().and_then(|path| path.trim_end_matches('/').rsplit('/').next());
    let stem = file.and_then(|file| file.split('.').next()).unwrap_or_default().to_lowercase();
    let words = stem.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let digest = hex::encode(&Sha256::digest(url)[..3]);
    words.take(6).chain([digest.as_str()]).collect::<Vec<_>>().join("-")
}

pub fn inline_manifests(mover: &mut Mover) {
    for mut item in mover.take_items("cluster.inlineManifests") {
        // Talos trims these from the legacy field only.
        item.visit_mut(&mut |node| {
            if let Kind::Scalar(scalar) = &mut node.kind {
                scalar.text = scalar.text.trim_start_matches(['\t', '\n', '\x0b', '\x0c', '\r']).to_owned();
            }
        });
        item_document(mover, mover.destination(), &item, "name", &[("contents", "manifest")]);
    }
}

/// A document needs a name, which a legacy pod lacks. Its namespace and name tell it from the others.
pub fn pods(mover: &mut Mover) {
    for pod in mover.take_items("machine.pods") {
        let part = |path| edit::get(&pod, path).and_then(Node::text).unwrap_or("default");
        let name = Node::string(format!("{}-{}", part("metadata.namespace"), part("metadata.name")));
        if is_deletion(&pod) {
            mover.delete(mover.destination().named(&name), &pod);
        } else {
            mover.put(mover.destination().named(&name), "pod", &pod, pod.clone());
        }
    }
}

/// Control planes hold the authority, and workers only accept it.
pub fn authority(mover: &mut Mover) {
    let text = |path: &str| mover.peek(path).and_then(|(key, value)| Some((key, pem(&value)?)));
    let (certificate, key) = (text("cluster.ca.crt"), text("cluster.ca.key"));
    let others = mover.peek("cluster.acceptedCAs");
    let certificates = others.iter().flat_map(|(_, list)| list.items()).map(|item| pem(item.get("crt")?));
    let Some(accepted) = certificates.collect::<Option<Vec<_>>>() else { return };
    let (destination, audience) = (mover.destination(), mover.context.audience);
    let accept = |mover: &mut Mover, destination: Destination, key: &Node, own: Option<Node>| {
        let list: Vec<_> = own.into_iter().chain(accepted.iter().cloned()).collect();
        if !list.is_empty() {
            mover.put(destination, "acceptedCAs", key, Node::seq(list));
        }
    };
    match (certificate, others) {
        (Some((cause, certificate)), _) => {
            if audience != Audience::ControlPlanes {
                mover.delete(destination, &beside(&cause, ""));
                accept(mover, destination, &cause, Some(certificate.clone()));
            }
            let issuing = destination.on_control_planes();
            if audience == Audience::Both {
                mover.delete(issuing, &beside(&cause, ""));
            }
            mover.put(issuing, "issuingCA.cert", &cause, certificate);
            if let Some((cause, key)) = key {
                mover.put(issuing, "issuingCA.key", &cause, key);
            }
            accept(mover, issuing, &beside(&cause, ""), None);
            mover.remove("cluster.ca");
        }
        (None, Some((cause, _))) => accept(mover, destination, &cause, None),
        (None, None) => return,
    }
    mover.remove("cluster.acceptedCAs");
}

/// The names `key1` and `key2` are part of what is stored in etcd, so they never change.
pub fn etcd_encryption(mover: &mut Mover) {
    const KEYS: [(&str, &str, &str); 2] = [
        ("cluster.secretboxEncryptionSecret", "secretbox", "key2"),
        ("cluster.aescbcEncryptionSecret", "aescbc", "key1"),
    ];
    let own = |(path, ..): &(&str, &str, &str)| mover.peek(path).filter(|(_, secret)| secret.text() != Some(""));
    let Some((cause, _)) = KEYS.iter().find_map(own) else { return };
    let provider = |(path, cipher, name): &(&str, &str, &str)| {
        let key = Node::map([("name", Node::plain(*name)), ("secret", mover.after(path)?)]);
        Some(Node::map([(*cipher, Node::map([("keys", Node::seq([key]))]))]))
    };
    let providers = Node::seq(KEYS.iter().filter_map(provider));
    let resource = Node::map([("providers", providers), ("resources", Node::seq([Node::plain("secrets")]))]);
    mover.delete(mover.destination(), &beside(&cause, ""));
    mover.put(mover.destination(), "config.resources", &cause, Node::seq([resource]));
    for (path, ..) in KEYS {
        mover.remove(path);
    }
}

pub fn admission(mover: &mut Mover) {
    for item in mover.take_items("cluster.apiServer.admissionControl") {
        item_document(mover, mover.destination(), &item, "name", &[("configuration", "configuration")]);
    }
}

/// The legacy list gets Node first and RBAC second unless it places them itself.
pub fn authorizers(mover: &mut Mover) {
    let mut items = mover.take_items("cluster.apiServer.authorizationConfig");
    let defaults = [("node", "Node"), ("rbac", "RBAC")];
    let has = |items: &[Node], kind: &str| items.iter().any(|item| item.get("type").and_then(Node::text) == Some(kind));
    let is_implied = mover.is_finished() && edit::get(&mover.original, "cluster.apiServer").is_some();
    if is_implied || defaults.iter().any(|(_, kind)| has(&items, kind)) {
        for (index, (name, kind)) in defaults.into_iter().enumerate() {
            mover.delete(mover.destination().named(&Node::plain(name)), &Node::null());
            if !has(&items, kind) {
                let item = Node::map([("name", Node::plain(name)), ("type", Node::plain(kind))]);
                items.insert(index.min(items.len()), item);
            }
        }
    }
    for item in &items {
        item_document(mover, mover.destination(), item, "name", &[("type", "type"), ("webhook", "webhook")]);
    }
}

/// A legacy API server takes no anonymous requests, and so has no probes.
pub fn api_server(mover: &mut Mover) {
    if !mover.is_finished() {
        return;
    }
    let Some((key, _)) = edit::entry(&mover.original, "cluster.apiServer").cloned() else { return };
    let authentication = mover.destination().kind("KubeAuthenticationConfig");
    if mover.was_written(authentication) {
        mover.obstruct("`KubeAuthenticationConfig` is ignored today, and would take effect", &key.location);
    }
    imply(mover, mover.destination(), "startupProbes", Node::bool(false));
    imply(mover, authentication, "configuration.anonymous.enabled", Node::bool(false));
}

/// Arguments matter only while kube-proxy runs.
pub fn proxy(mover: &mut Mover) {
    let is_off = flag(mover, "cluster.proxy.disabled") == Some(true);
    if is_off && let Some((key, arguments)) = mover.peek("cluster.proxy.extraArgs") {
        mover.put(mover.destination(), "extraArgs", &key, arguments);
        mover.remove("cluster.proxy.extraArgs");
    }
}
