//! Issuing a kubeconfig, in the form in which a control plane would hand it out.

use std::sync::Arc;
use std::time::Duration;

use talforge_config::go::base64;
use talforge_config::yaml::{self, Node};
use talforge_config::{Diagnostic, Secrets, Source};

use crate::bundle;
use crate::pki::{Identity, Leaf};

/// A file with one cluster, one user and one context. Its `Debug` leaves out the key.
#[derive(Clone, Debug)]
pub struct Kubeconfig {
    /// The cluster's.
    pub name: String,
    /// The certificate's name. The file's user and context are this, `@` and the cluster's name.
    pub user: String,
    /// The URL of the Kubernetes API.
    pub endpoint: String,
    /// The certificates to trust, as PEM.
    pub ca: String,
    /// The client certificate, whose organizations are its groups.
    pub identity: Identity,
}

impl Kubeconfig {
    /// The group that may do everything, whatever RBAC says.
    pub const ADMINS: &str = "system:masters";

    /// Signs an administrator's certificate with the bundle's Kubernetes authority. Nothing can revoke it.
    pub fn issue(name: &str, endpoint: &str, secrets: &Secrets, lifetime: Duration) -> Result<Self, Diagnostic> {
        Self::issue_for("admin", &[Self::ADMINS], name, endpoint, secrets, lifetime)
    }

    /// As [`Self::issue`], for a user who may do what RBAC grants to that name and these groups.
    pub fn issue_for(
        user: &str,
        groups: &[impl AsRef<str>],
        name: &str,
        endpoint: &str,
        secrets: &Secrets,
        lifetime: Duration,
    ) -> Result<Self, Diagnostic> {
        let leaf = Leaf::client(user, groups).lifetime(lifetime);
        let identity = bundle::authority(&secrets.kubernetes, "k8s")?.issue(&leaf)?;
        let ca = secrets.kubernetes.crt.clone();
        Ok(Self { name: name.to_owned(), user: user.to_owned(), endpoint: endpoint.to_owned(), ca, identity })
    }

    /// The client certificate of a file's first user, as PEM.
    pub fn certificate_in(source: &Arc<Source>) -> Option<Vec<u8>> {
        let file = yaml::parse(&source.to_secret()).ok()?.into_iter().next()?;
        base64::decode(file.get("users")?.items().first()?.get("user")?.get("client-certificate-data")?.text()?)
    }

    /// The file, with the private key in it.
    pub fn to_yaml(&self) -> String {
        let user = format!("{}@{}", self.user, self.name);
        let data = |pem: &str| Node::string(base64::encode(pem));
        let named = |name: &str, key, body| Node::seq([Node::map([("name", Node::string(name)), (key, body)])]);
        let cluster = [("server", Node::string(&self.endpoint)), ("certificate-authority-data", data(&self.ca))];
        let credentials = [
            ("client-certificate-data", data(&self.identity.certificate)),
            ("client-key-data", data(&self.identity.key)),
        ];
        let context = [("cluster", &*self.name), ("namespace", "default"), ("user", &user)];
        let file = Node::map([
            ("apiVersion", Node::string("v1")),
            ("kind", Node::string("Config")),
            ("clusters", named(&self.name, "cluster", Node::map(cluster))),
            ("users", named(&user, "user", Node::map(credentials))),
            ("contexts", named(&user, "context", Node::map(context.map(|(key, text)| (key, Node::string(text)))))),
            ("current-context", Node::string(&user)),
        ]);
        yaml::print(&[file], 2)
    }
}
