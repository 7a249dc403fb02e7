//! Client credentials for a project's cluster, made from its secrets with no call to a node.

use std::time::Duration;

use talforge_config::{Diagnostics, Role, Secrets, View};
use talforge_secrets::bundle::{self, Expiry};
use talforge_secrets::{Kubeconfig, Talosconfig, pki};

use crate::{Project, Rendered};

/// What it takes to reach a project's cluster as its administrator.
pub struct Access {
    /// The authorities that the control planes run with.
    pub secrets: Secrets,
    /// The URL of the Kubernetes API.
    pub endpoint: String,
    kubeconfig_lifetime: Option<Duration>,
}

impl Project {
    /// The one source of credentials, for the files that users get and for every command that dials.
    ///
    /// They come from a control plane's config, since a fragment may replace an authority or the endpoint. While the
    /// fragments are broken, which is no time to lose access, they come from the bundle and `talforge.yaml`.
    pub fn access(&self) -> Result<Access, Diagnostics> {
        let secrets = self.secrets()?;
        let first = self.nodes.iter().find(|node| node.role == Role::ControlPlane);
        let Some(Rendered { config, .. }) = first.and_then(|node| self.render_unvalidated(&[node]).ok()?.items.pop())
        else {
            return Ok(Access { secrets: secrets.clone(), endpoint: self.endpoint.clone(), kubeconfig_lifetime: None });
        };
        Ok(Access {
            secrets: bundle::from_config(&config),
            endpoint: config.endpoint().map_or(&*self.endpoint, View::str).to_owned(),
            kubeconfig_lifetime: config.kubeconfig_lifetime(),
        })
    }

    /// A talosconfig whose endpoints are the control planes. It names no nodes, so talosctl asks for them.
    pub fn talosconfig(&self, roles: &[impl AsRef<str>], lifetime: Duration) -> Result<Talosconfig, Diagnostics> {
        let mut talosconfig = Talosconfig::issue(&self.name, &self.access()?.secrets, roles, lifetime)?;
        let control_planes = self.nodes.iter().filter(|node| node.role == Role::ControlPlane);
        talosconfig.endpoints = control_planes.filter_map(|node| Some(node.address.as_ref()?.to_string())).collect();
        Ok(talosconfig)
    }

    /// An administrator's kubeconfig. Without `lifetime` it has the one that the config asks for.
    pub fn kubeconfig(&self, lifetime: Option<Duration>) -> Result<Kubeconfig, Diagnostics> {
        self.kubeconfig_for("admin", &[Kubeconfig::ADMINS], lifetime)
    }

    /// As [`Self::kubeconfig`], for a user who may do what RBAC grants to that name and these groups.
    pub fn kubeconfig_for(
        &self,
        user: &str,
        groups: &[impl AsRef<str>],
        lifetime: Option<Duration>,
    ) -> Result<Kubeconfig, Diagnostics> {
        let access = self.access()?;
        let lifetime = lifetime.or(access.kubeconfig_lifetime).unwrap_or(pki::YEAR);
        Ok(Kubeconfig::issue_for(user, groups, &self.name, &access.endpoint, &access.secrets, lifetime)?)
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
