//! Giving a talosconfig or a kubeconfig new client certificates, and leaving the rest of the file as it is.

use std::sync::Arc;

use talforge_config::go::base64;
use talforge_config::yaml::{self, Kind, Node, edit};
use talforge_config::{Diagnostic, KeyPair, Source};

use crate::bundle;
use crate::pki::{self, Identity};

/// Who signs a client's certificate, and whom the client trusts.
pub struct Trust<'a> {
    /// The authority.
    pub signer: &'a KeyPair,
    /// As PEM. There are two during a rotation.
    pub servers: &'a str,
}

impl Trust<'_> {
    /// Whether a file's CAs, in base64, have one of ours. Any other entry is another cluster's.
    fn is_named_in(&self, encoded: Option<&Node>) -> bool {
        let theirs = encoded.and_then(|node| base64::decode(node.text()?.trim())).unwrap_or_default();
        let ours = pki::certificates_der(self.servers).unwrap_or_default();
        pki::certificates_der(theirs).is_ok_and(|theirs| theirs.iter().any(|ca| ours.contains(ca)))
    }

    /// Replaces the certificate and key under these keys of a map by one for the same client. False if it has none.
    fn reissue(&self, name: &str, map: &mut Node, [certificate, key]: [&str; 2]) -> Result<bool, Diagnostic> {
        let Some(old) = map.get(certificate).and_then(|node| base64::decode(node.text()?.trim())) else {
            return Ok(false);
        };
        let new: Identity = bundle::authority(self.signer, name)?.issue(&pki::client_like(old)?)?;
        set(map, certificate, &new.certificate);
        set(map, key, &new.key);
        Ok(true)
    }
}

/// The file with each context of this cluster renewed. None if it has no such context.
pub fn talosconfig(source: &Arc<Source>, trust: &Trust) -> Result<Option<String>, Diagnostic> {
    let (mut documents, mut is_renewed) = (yaml::parse(&source.to_secret())?, false);
    let contexts = documents.iter_mut().filter_map(|file| edit::entries_mut(child(file, "contexts")?)).flatten();
    for (_, context) in contexts.filter(|(_, context)| trust.is_named_in(context.get("ca"))) {
        if trust.reissue("os", context, ["crt", "key"])? {
            set(context, "ca", trust.servers);
            is_renewed = true;
        }
    }
    Ok(is_renewed.then(|| yaml::print(&documents, 4)))
}

/// The file with this cluster's CAs and its users' certificates renewed. None if it does not have this cluster.
pub fn kubeconfig(source: &Arc<Source>, trust: &Trust) -> Result<Option<String>, Diagnostic> {
    const CA: &str = "certificate-authority-data";
    let mut documents = yaml::parse(&source.to_secret())?;
    let Some(file) = documents.first_mut() else { return Ok(None) };
    let text = |node: &Node, path: &str| edit::get(node, path).and_then(Node::text).unwrap_or_default().to_owned();

    let mut clusters = Vec::new();
    for entry in items(file, "clusters") {
        let name = text(entry, "name");
        if let Some(cluster) = child(entry, "cluster").filter(|cluster| trust.is_named_in(cluster.get(CA))) {
            set(cluster, CA, trust.servers);
            clusters.push(name);
        }
    }
    let contexts = items(file, "contexts").iter().filter(|entry| clusters.contains(&text(entry, "context.cluster")));
    let users: Vec<String> = contexts.map(|entry| text(entry, "context.user")).collect();
    for entry in items(file, "users").iter_mut().filter(|entry| users.contains(&text(entry, "name"))) {
        if let Some(user) = child(entry, "user") {
            trust.reissue("k8s", user, ["client-certificate-data", "client-key-data"])?;
        }
    }
    Ok((!clusters.is_empty()).then(|| yaml::print(&documents, 2)))
}

fn child<'a>(map: &'a mut Node, key: &str) -> Option<&'a mut Node> {
    edit::entries_mut(map)?.iter_mut().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
}

fn items<'a>(map: &'a mut Node, key: &str) -> &'a mut [Node] {
    match child(map, key).map(|list| &mut list.kind) {
        Some(Kind::Seq(items)) => items,
        _ => &mut [],
    }
}

fn set(map: &mut Node, key: &str, pem: &str) {
    let place = map.location.clone();
    edit::set(map, &[key.to_owned()], Node::string(base64::encode(pem)), &place);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Kubeconfig, Talosconfig};

    const DAY: Duration = Duration::from_secs(86400);

    #[test]
    fn a_client_keeps_its_rights_and_its_lifetime_under_a_new_authority() {
        let (old, new) = (bundle::quick(), bundle::quick());
        let mut reader = Talosconfig::issue("lab", &old, &["os:reader"], DAY).unwrap();
        reader.nodes = vec!["10.0.0.11".into()];
        let servers = old.os.crt.clone() + &new.os.crt;
        let text = talosconfig(&Source::new("f", reader.to_yaml()), &Trust { signer: &new.os, servers: &servers });
        let renewed = Talosconfig::parse(&Source::new("f", text.unwrap().unwrap())).unwrap();
        assert_eq!((&renewed.nodes, &renewed.ca), (&reader.nodes, &servers));
        assert_ne!(renewed.identity.key, reader.identity.key);
        assert_eq!(pki::organizations(&renewed.identity.certificate).unwrap(), ["os:reader"]);
        let [before, after] =
            [reader, renewed].map(|file| pki::not_after(file.identity.certificate).unwrap().as_second());
        assert!((0..60).contains(&(after - before)));
    }

    #[test]
    fn another_cluster_in_the_file_is_left_alone() {
        let (ours, theirs) = (bundle::quick(), bundle::quick());
        let [own, other] = [("lab", &ours), ("work", &theirs)]
            .map(|(name, secrets)| Kubeconfig::issue_for("ana", &["dev"], name, "https://a", secrets, DAY).unwrap());
        let [mut merged, mut second] =
            [&own, &other].map(|file| yaml::parse(&Source::new("f", file.to_yaml())).unwrap().remove(0));
        for list in ["clusters", "users", "contexts"] {
            let all = [items(&mut merged, list).to_vec(), items(&mut second, list).to_vec()].concat();
            *child(&mut merged, list).unwrap() = Node::seq(all);
        }
        let trust = Trust { signer: &ours.kubernetes, servers: &ours.kubernetes.crt };
        let text = kubeconfig(&Source::new("f", yaml::print(&[merged], 2)), &trust).unwrap().unwrap();
        assert_eq!([&own, &other].map(|file| text.contains(&base64::encode(&file.identity.key))), [false, true]);
        let certificate = Kubeconfig::certificate_in(&Source::new("f", text)).unwrap();
        assert_eq!(pki::organizations(certificate).unwrap(), ["dev"]);
        assert_eq!(kubeconfig(&Source::new("f", other.to_yaml()), &trust).unwrap(), None);
    }
}
