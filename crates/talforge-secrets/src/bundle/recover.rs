//! Recovering a bundle from what a running cluster has.

use std::path::Path;

use talforge_config::{Code, Config, Contract, Diagnostic, KeyPair, Place, Role, Secrets, View, go};

use crate::pki::{self, Authority};

const CLUSTER_ID: Place = Place::new("cluster.id", "DiscoveryIdentityConfig", "clusterID");
const CLUSTER_SECRET: Place = Place::new("cluster.secret", "DiscoveryIdentityConfig", "clusterSecret");

/// The secrets in a finished config of either layout. A worker's has only some of them.
pub fn from_config(config: &Config) -> Secrets {
    let legacy = config.legacy();
    let document = |kind| config.view(kind, "");
    // The keys below are no `Place`, since they change form as they move: an etcd key becomes an item of a list, and
    // PEM loses the base64 that it has in the legacy document.
    let etcd_secret = |cipher, old: &str| match etcd_key(config, cipher).get("secret") {
        secret if secret.is_zero() => legacy.get(old).str().to_owned(),
        secret => secret.str().to_owned(),
    };
    let old_pair =
        |path: &str| KeyPair { crt: pem(legacy.get(path).get("crt")), key: pem(legacy.get(path).get("key")) };
    let pair = |new: View, old: &str| match (new.get("issuingCA"), new.get("acceptedCAs").strings().next()) {
        (own, _) if own.is_set() => KeyPair { crt: own.get("cert").str().into(), key: own.get("key").str().into() },
        (_, Some(accepted)) => KeyPair { crt: accepted.to_owned(), key: String::new() },
        _ => old_pair(old),
    };
    let issuer = document("KubeServiceAccountConfig").get("issuer.privateKey");
    Secrets {
        cluster_id: CLUSTER_ID.read(config).str().to_owned(),
        cluster_secret: CLUSTER_SECRET.read(config).str().to_owned(),
        bootstrap_token: legacy.get("cluster.token").str().to_owned(),
        aescbc_secret: etcd_secret("aescbc", "cluster.aescbcEncryptionSecret"),
        secretbox_secret: etcd_secret("secretbox", "cluster.secretboxEncryptionSecret"),
        trustd_token: legacy.get("machine.token").str().to_owned(),
        etcd: old_pair("cluster.etcd.ca"),
        kubernetes: pair(document("KubeAPIServerCAConfig"), "cluster.ca"),
        aggregator: pair(document("KubeAggregatorCAConfig"), "cluster.aggregatorCA"),
        service_account: match issuer.str() {
            "" => old_pair("cluster.serviceAccount"),
            key => KeyPair { crt: String::new(), key: key.to_owned() },
        },
        os: old_pair("machine.ca"),
    }
}

/// The whole bundle from a control plane's config, with a warning if it would not make the same etcd key again.
pub fn recover(config: &Config) -> Result<(Secrets, Vec<Diagnostic>), Diagnostic> {
    let secrets = from_config(config);
    // Clusters from before discovery have no id and secret.
    if let Some(path) = secrets.missing_for(Role::ControlPlane).iter().find(|path| !path.starts_with("cluster.")) {
        return Err(Diagnostic::error(Code::SECRETS, format!("this config has nothing for the bundle's `{path}`"))
            .help("only the config of a control plane holds all of a cluster's secrets"));
    }
    let name = etcd_key(config, "secretbox").get("name");
    let renamed = (name.is_set() && name.str() != "key2").then(|| {
        let message = format!("the etcd encryption key is named `{}`, and a bundle's is always `key2`", name.str());
        Diagnostic::warning(Code::ETCD_KEY_NAME, message)
            .at(name.location())
            .help("keep this KubeEtcdEncryptionConfig as a patch, or the cluster's Secrets become unreadable")
    });
    Ok((secrets, renamed.into_iter().collect()))
}

/// The first key of this cipher that Kubernetes Secrets are stored with.
fn etcd_key<'a>(config: &'a Config, cipher: &str) -> View<'a> {
    let all = config.view("KubeEtcdEncryptionConfig", "").get("config.resources");
    let resources = all.items().filter(|resource| resource.get("resources").strings().any(|name| name == "secrets"));
    let providers = resources.flat_map(|resource| resource.get("providers").items());
    providers.flat_map(|provider| provider.key(cipher).get("keys").items()).next().unwrap_or(all.key(cipher))
}

pub(crate) fn pem(base64: View) -> String {
    String::from_utf8_lossy(&go::base64::decode(base64.str()).unwrap_or_default()).into_owned()
}

/// A bundle with the authorities of a kubeadm cluster, from a folder such as `/etc/kubernetes/pki`. The rest is new.
pub fn from_kubernetes_pki(folder: &Path, bootstrap_token: &str, contract: Contract) -> Result<Secrets, Diagnostic> {
    let read = |name: &str| talforge_fs::read(&folder.join(name)).map(|source| source.text().to_owned());
    let unusable =
        |name: &str, error| Diagnostic::error(Code::SECRETS, format!("in {}, {error}", folder.join(name).display()));
    let authority = |name: &str| {
        let pair = KeyPair { crt: read(&format!("{name}.crt"))?, key: read(&format!("{name}.key"))? };
        Authority::new(&pair.crt, &pair.key).map(|_| pair).map_err(|error| unusable(&format!("{name}.*"), error))
    };
    let secrets = Secrets {
        kubernetes: authority("ca")?,
        etcd: authority("etcd/ca")?,
        aggregator: authority("front-proxy-ca")?,
        service_account: KeyPair { crt: String::new(), key: read("sa.key")? },
        bootstrap_token: bootstrap_token.to_owned(),
        ..Secrets::default()
    };
    pki::parse_key(secrets.service_account.key.as_bytes()).map_err(|error| unusable("sa.key", error))?;
    Ok(super::complete(secrets, contract)?)
}
