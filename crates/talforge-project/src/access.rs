//! Client credentials for a project's cluster, made from its secrets with no call to a node.

use std::time::Duration;

use talforge_config::{Config, Diagnostics, KeyPair, Role, Secrets, View};
use talforge_secrets::bundle::{self, Expiry};
use talforge_secrets::renew::{self, Trust};
use talforge_secrets::{Kubeconfig, Talosconfig, pki};

use crate::Project;

/// What it takes to reach a project's cluster as its administrator.
pub struct Access {
    /// The authorities that the control planes run with.
    pub secrets: Secrets,
    /// The CAs that a node's Talos API may show a certificate of, as PEM. There are two while that is rotated.
    pub talos_cas: String,
    /// The same for the Kubernetes API.
    pub kubernetes_cas: String,
    /// The URL of the Kubernetes API.
    pub endpoint: String,
    kubeconfig_lifetime: Option<Duration>,
}

/// The two that `talforge up` writes into the project's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named as its file is")]
pub enum ClientFile {
    Talosconfig,
    Kubeconfig,
}

impl ClientFile {
    /// Of the file.
    pub fn name(self) -> &'static str {
        if self == Self::Talosconfig { "talosconfig" } else { "kubeconfig" }
    }
}

impl Project {
    /// The one source of credentials, for the files that users get and for every command that dials.
    ///
    /// They come from a control plane's config, since a fragment may replace an authority or the endpoint. While the
    /// fragments are broken, which is no time to lose access, they come from the bundle and `talforge.yaml`.
    ///
    /// A rotation keeps the bundle's authorities among those that nodes accept for as long as the bundle has them.
    pub fn access(&self) -> Result<Access, Diagnostics> {
        let bundled = self.secrets()?;
        let first = self.nodes.iter().find(|node| node.role == Role::ControlPlane);
        let config = first.and_then(|node| Some(self.render_unvalidated(&[node]).ok()?.items.pop()?.config));
        let mut secrets = config.as_ref().map_or_else(|| bundled.clone(), bundle::from_config);
        let (mut talos_cas, mut kubernetes_cas) = (String::new(), String::new());
        let next = self.next_bundle()?;
        let rotated = |pair: fn(&Secrets) -> &KeyPair| {
            next.as_ref().map(|next| (pair(&next.secrets), next.has_replaced)).filter(|(new, _)| *new != pair(bundled))
        };
        for (own, cas, new) in [
            (&mut secrets.os, &mut talos_cas, rotated(|secrets| &secrets.os)),
            (&mut secrets.kubernetes, &mut kubernetes_cas, rotated(|secrets| &secrets.kubernetes)),
        ] {
            *cas = match new {
                Some((new, true)) => {
                    own.clone_from(new);
                    new.crt.clone()
                }
                Some((new, false)) => format!("{}\n{}", own.crt.trim_end(), new.crt),
                None => own.crt.clone(),
            };
        }
        Ok(Access {
            secrets,
            talos_cas,
            kubernetes_cas,
            endpoint: config.as_ref().and_then(Config::endpoint).map_or(&*self.endpoint, View::str).to_owned(),
            kubeconfig_lifetime: config.as_ref().and_then(Config::kubeconfig_lifetime),
        })
    }

    /// A talosconfig whose endpoints are the control planes. It names no nodes, so talosctl asks for them.
    pub fn talosconfig(&self, roles: &[impl AsRef<str>], lifetime: Duration) -> Result<Talosconfig, Diagnostics> {
        let access = self.access()?;
        let mut talosconfig = Talosconfig::issue(&self.name, &access.secrets, roles, lifetime)?;
        talosconfig.ca = access.talos_cas;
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
        let issued = Kubeconfig::issue_for(user, groups, &self.name, &access.endpoint, &access.secrets, lifetime)?;
        Ok(Kubeconfig { ca: access.kubernetes_cas, ..issued })
    }

    /// Gives this cluster's clients in the project's `talosconfig` or `kubeconfig` new certificates, with the same rights
    /// and lifetimes. False if there is no such file, or it is not for this cluster.
    pub fn renew(&self, file: ClientFile) -> Result<bool, Diagnostics> {
        let (access, path) = (self.access()?, self.dir.join(file.name()));
        if !path.exists() {
            return Ok(false);
        }
        let source = talforge_fs::read(&path)?;
        let text = match file {
            ClientFile::Talosconfig => {
                renew::talosconfig(&source, &Trust { signer: &access.secrets.os, servers: &access.talos_cas })?
            }
            ClientFile::Kubeconfig => renew::kubeconfig(
                &source,
                &Trust { signer: &access.secrets.kubernetes, servers: &access.kubernetes_cas },
            )?,
        };
        Ok(text.map(|text| talforge_fs::write_private(&path, text)).transpose()?.is_some())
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
