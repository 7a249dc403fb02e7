//! Client files that stand in for the bundle.

use std::path::Path;

use jiff::Timestamp;
use talforge_api::Credentials;
use talforge_config::{Code, Diagnostic, Location};
use talforge_secrets::{KubeLogin, Talosconfig, pki};

use crate::kubernetes::{KubeError, Kubernetes};
use crate::observe::KubeView;
use crate::{Cluster, Error, Timing};

/// What a run signs in with. With a talosconfig it never falls back on the bundle, not even for Kubernetes.
#[derive(Default)]
pub struct Logins {
    pub(crate) talos: Option<TalosLogin>,
    pub(crate) kubernetes: Option<KubeLogin>,
}

pub(crate) struct TalosLogin {
    pub credentials: Credentials,
    pub ca: String,
    /// The file and its context, for messages.
    pub name: String,
    roles: Vec<String>,
}

impl Logins {
    /// Reads the current context of each file. An expired certificate is refused here, since a server's refusal would
    /// look like a fault of its own.
    pub fn read(talosconfig: Option<&Path>, kubeconfig: Option<&Path>) -> Result<Self, Diagnostic> {
        let kubernetes = kubeconfig.map(|path| {
            let login = KubeLogin::read(path)?;
            if let Some(identity) = &login.identity {
                check_current(&identity.certificate, Code::KUBECONFIG, path, "kubeconfig")?;
            }
            Ok::<_, Diagnostic>(login)
        });
        Ok(Self { talos: talosconfig.map(TalosLogin::read).transpose()?, kubernetes: kubernetes.transpose()? })
    }

    /// Fails unless the run has `os:admin` or one of `roles`. Talos would refuse only the last call of a step, when the
    /// node has been drained for it.
    pub fn require(&self, task: &str, roles: &[&str]) -> Result<(), Diagnostic> {
        let Some(TalosLogin { name, roles: own, .. }) = &self.talos else { return Ok(()) };
        if own.iter().any(|role| role == Talosconfig::ADMIN || roles.contains(&role.as_str())) {
            return Ok(());
        }
        let least = roles.first().unwrap_or(&Talosconfig::ADMIN);
        let own = if own.is_empty() { "none".to_owned() } else { own.join(", ") };
        let error =
            Diagnostic::error(Code::TALOSCONFIG, format!("{task} needs the role {least}, and {name} has {own}"));
        Err(error.help(format!("`talforge talosconfig --roles {least}` issues one")))
    }

    /// The client for a run that has no bundle, or has been told to use a kubeconfig.
    pub(crate) fn kubernetes(&self, endpoint: &str, timing: &Timing) -> Result<Kubernetes, Error> {
        Ok(Kubernetes::with_login(endpoint, self.kubernetes.as_ref(), timing.call)?)
    }
}

impl TalosLogin {
    fn read(path: &Path) -> Result<Self, Diagnostic> {
        let source = talforge_fs::read(path)?;
        let Talosconfig { context, ca, identity, .. } = Talosconfig::parse(&source)?;
        let credentials = Credentials::from_pem(&ca, &identity.certificate, &identity.key)
            .map_err(|error| Diagnostic::error(Code::TALOSCONFIG, error.to_string()).at(&Location::whole(&source)))?;
        check_current(&identity.certificate, Code::TALOSCONFIG, path, "talosconfig")?;
        let name = format!("the context `{context}` of {}", path.display());
        Ok(Self { credentials, ca, name, roles: pki::organizations(&identity.certificate)? })
    }
}

fn check_current(certificate: &str, code: Code, path: &Path, command: &str) -> Result<(), Diagnostic> {
    let fault = |what: String| Diagnostic::error(code, format!("the client certificate in {} {what}", path.display()));
    match pki::not_after(certificate) {
        Ok(end) if end > Timestamp::now() => Ok(()),
        Ok(end) => Err(fault(format!("expired at {end}")).help(format!("`talforge {command}` issues a new one"))),
        Err(_) => Err(fault("cannot be read".to_owned())),
    }
}

impl Cluster {
    /// What Kubernetes reports, if it is this cluster's. A kubeconfig may lead to another one with Nodes of the same
    /// names, which would be drained while these machines went down with their pods.
    pub(crate) async fn observe_own_kubernetes(&self) -> Result<KubeView, KubeError> {
        let view = self.observe_kubernetes().await;
        let Some(server) = &self.kubeconfig_server else { return view };
        match view {
            Ok(view) if self.kubernetes.endpoint() == *server && !self.is_ours(server, &view).await => {
                self.kubernetes.avoid(server);
                self.observe_kubernetes().await.map_err(|error| {
                    KubeError::OtherCluster(format!("{server} shows no pod of these control planes, and {error}"))
                })
            }
            Err(error @ KubeError::Silent { .. }) if self.kubernetes.has_met_other_ca() => {
                Err(KubeError::OtherCluster(error.to_string()))
            }
            view => view,
        }
    }

    /// A place that the project or the user names is. Any other has to list a container that a control plane runs,
    /// whose id is random.
    async fn is_ours(&self, server: &str, view: &KubeView) -> bool {
        if self.only_endpoint.is_some()
            || self.endpoint.trim_end_matches('/') == server
            || self.control_planes().any(|machine| machine.api_server().as_deref() == Some(server))
        {
            return true;
        }
        let asked = self.control_planes().map(|machine| machine.client().pod_states());
        let mut running = futures::future::join_all(asked).await.into_iter().flatten().flatten();
        running.any(|own| !own.container.is_empty() && view.pods.iter().any(|pod| pod.container == own.container))
    }
}
