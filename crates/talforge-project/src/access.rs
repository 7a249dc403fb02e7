//! Client credentials for a project's cluster, made from its secrets with no call to a node.

use std::time::Duration;

use talforge_config::{Config, Diagnostics, Role, Secrets, go};
use talforge_secrets::bundle::{self, Expiry};
use talforge_secrets::{Kubeconfig, Talosconfig, pki};

use crate::Project;

impl Project {
    /// A talosconfig whose endpoints are the control planes. It names no nodes, so talosctl asks for them.
    pub fn talosconfig(&self, roles: &[impl AsRef<str>], lifetime: Duration) -> Result<Talosconfig, Diagnostics> {
        let mut talosconfig = Talosconfig::issue(&self.name, &self.running_secrets()?.0, roles, lifetime)?;
        let control_planes = self.nodes.iter().filter(|node| node.role == Role::ControlPlane);
        talosconfig.endpoints = control_planes.filter_map(|node| Some(node.address.as_ref()?.to_string())).collect();
        Ok(talosconfig)
    }

    /// An administrator's kubeconfig. Without `lifetime` it has the one that the config asks for.
    pub fn kubeconfig(&self, lifetime: Option<Duration>) -> Result<Kubeconfig, Diagnostics> {
        let (secrets, config) = self.running_secrets()?;
        let setting = |kind: &str, path: &str| {
            Some(config.as_ref()?.view(kind, "").get(path).str()).filter(|text| !text.is_empty())
        };
        let legacy = |path| setting(talforge_config::LEGACY, path);
        let endpoint = setting("KubeClusterConfig", "endpoint").or(legacy("cluster.controlPlane.endpoint"));
        let asked = legacy("cluster.adminKubeconfig.certLifetime").and_then(go::duration::parse);
        let asked = asked.and_then(|nanoseconds| u64::try_from(nanoseconds).ok()).filter(|&span| span > 0);
        let lifetime = lifetime.or(asked.map(Duration::from_nanos)).unwrap_or(pki::YEAR);
        Ok(Kubeconfig::issue(&self.name, endpoint.unwrap_or(&self.endpoint), &secrets, lifetime)?)
    }

    /// The secrets in a control plane's config, since a fragment may replace an authority. While the fragments are
    /// broken, which is no time to lose access, those of the bundle.
    fn running_secrets(&self) -> Result<(Secrets, Option<Config>), Diagnostics> {
        let secrets = self.secrets()?;
        let first = self.nodes.iter().find(|node| node.role == Role::ControlPlane);
        let config = first.and_then(|node| self.render_unvalidated(&[node]).ok()?.items.pop()).map(|one| one.config);
        Ok((config.as_ref().map_or_else(|| secrets.clone(), bundle::from_config), config))
    }

    /// When the authorities end, and the `talosconfig` and `kubeconfig` in the project's folder if they are there.
    pub fn expiry(&self) -> Result<Vec<Expiry>, Diagnostics> {
        let read = |name: &str| talforge_fs::read(&self.dir.join(name)).ok();
        let talos = read("talosconfig").and_then(|file| Talosconfig::parse(&file).ok());
        let clients = [
            ("talosconfig", "Talos client", talos.map(|config| config.identity.certificate.into_bytes())),
            ("kubeconfig", "Kubernetes client", read("kubeconfig").and_then(|file| Kubeconfig::certificate_in(&file))),
        ];
        let clients = clients
            .into_iter()
            .filter_map(|(name, purpose, pem)| Some(Expiry { name, purpose, not_after: pki::not_after(pem?).ok()? }));
        Ok(bundle::expiry(self.secrets()?)?.into_iter().chain(clients).collect())
    }
}
