//! What `up` does around its rollout: virtual machines before it, and credentials and network boot beside it.

use std::net::SocketAddr;

use talforge_boot::libvirt::{Spec, Step};
use talforge_config::Diagnostic;
use talforge_config::go::base64;
use talforge_config::identity::TALOS_PORT;
use talforge_project::{Node, Project};
use talforge_rollout::{Permission, Plan};
use talforge_secrets::Talosconfig;
use talforge_secrets::pki::YEAR;
use tokio::task::JoinSet;

use crate::session::Session;
use crate::{Error, Listener, Ops, Result, Terms};

impl Ops {
    /// Has the libvirt machines running, and adds to `terms` where they answer.
    pub(crate) async fn prepare_up(&self, Terms { scope, consent, .. }: &mut Terms) -> Result<()> {
        // To ask for `up` is to ask for these two.
        consent.approval.allow.extend([Permission::Install, Permission::Bootstrap]);
        let project = self.project()?;
        let nodes: Vec<&Node> = project.select(&scope.nodes)?.into_iter().filter(|node| !node.pool).collect();
        let steps = Step::all_to_run(Spec::all_bootable(&project, &nodes)?).await?;
        if steps.iter().any(Step::changes_something) {
            if consent.approval.digest.is_some() {
                let mistake = "--expect covers no plan that creates or starts machines: run `talforge vm create` first";
                return Err(Error::Usage(mistake.to_owned()));
            }
            // No machine is made for a project that would then not render.
            project.render_linted(&nodes)?;
            self.confirm_machines(&steps, consent, &[])?;
            self.start_machines(&project, &steps).await?;
            // Machines that were made just now hold nothing that a second question could save.
            consent.yes |= steps.iter().filter(|step| step.creates()).count() == nodes.len();
        }
        for (step, lease) in steps.iter().zip(self.find_leases(&steps, scope.timing.node).await?) {
            let is_told = project.node(&step.spec.node).is_some_and(|node| node.maintenance_address.is_some());
            // A machine with an `address` takes that only with its config, and is at its lease until then.
            if let Some(lease) = lease
                && step.spec.address.is_some()
                && !is_told
            {
                // First, so that the user's own entry wins.
                scope.at.insert(0, (step.spec.node.clone(), SocketAddr::from((lease, TALOS_PORT)).into()));
            }
        }
        Ok(())
    }

    /// Runs after the yes and before the first wait. The credentials come first, so that a stuck node can be looked at.
    pub(crate) async fn begin_up(
        &self,
        session: &Session,
        plan: &Plan,
        network_boot: &mut Option<Listener>,
    ) -> Result<Option<JoinSet<()>>> {
        self.write_credentials(&session.project)?;
        let (mut nodes, installing) = (session.machines()?, plan.installing());
        nodes.retain(|node| installing.contains(node.name.as_str()) && node.settings.libvirt.is_none());
        match network_boot.take() {
            Some(listener) if !nodes.is_empty() => {
                self.serve_behind(listener, &session.project, &nodes).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Whether Nodes are registered and not Ready, which `up` settles for only where no CNI is known to come.
    pub(crate) async fn lacks_network(&self, session: &Session) -> bool {
        let status = session.cluster.status().await;
        status.nodes.iter().any(|node| node.kubelet.is_some()) && !status.nodes.iter().any(|node| node.ready)
    }

    /// Files that exist are never replaced: they may be somebody's own.
    fn write_credentials(&self, project: &Project) -> Result<()> {
        let (talos, kubernetes) = (project.talosconfig(&[Talosconfig::ADMIN], YEAR)?, project.kubeconfig(None)?);
        // Each with the texts by which a file is known to be for this cluster.
        let credentials = [
            ("talosconfig", talos.to_yaml(), vec![base64::encode(&talos.ca)]),
            ("kubeconfig", kubernetes.to_yaml(), vec![base64::encode(&kubernetes.ca), kubernetes.endpoint]),
        ];
        for (name, text, marks) in credentials {
            let path = project.dir.join(name);
            talforge_fs::keep_out_of_git(&path)?;
            if !path.exists() {
                talforge_fs::create_private(&path, text)?;
                self.note(format!("Wrote {name}, kept out of git."));
            } else if !talforge_fs::read(&path).is_ok_and(|file| marks.iter().all(|mark| file.text().contains(mark))) {
                let message = format!("{} is not for this cluster, and was left as it is", path.display());
                let help = format!("`talforge {name} --out {name} --force` replaces it");
                self.report(&[Diagnostic::warning(None, message).help(help)]);
            }
        }
        Ok(())
    }
}
