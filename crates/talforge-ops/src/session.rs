//! Opening a project for dialling, and the operations that only look.

use std::path::PathBuf;
use std::sync::Arc;

use talforge_api::{Address, Fingerprint};
use talforge_boot::libvirt;
use talforge_project::{Node, Project, Selection};
use talforge_rollout::status::Status;
use talforge_rollout::{Cluster, Extent, Logins, Plan, Request, Targets, Timing};

use crate::{Error, Event, Ops, Result};

/// Which machines an operation is about, and how they are reached.
#[derive(Clone, Default)]
pub struct Scope {
    /// The nodes that may be changed. Control planes are asked in any case.
    pub nodes: Selection,
    /// By node: where it answers before it has its config, or before `apply` moves it. A later entry wins for the
    /// former.
    pub at: Vec<(String, Address)>,
    /// By node: the only key to trust while it is in maintenance mode.
    pub fingerprints: Vec<(String, Fingerprint)>,
    /// The only URL to reach Kubernetes at.
    pub kubernetes_endpoint: Option<String>,
    /// Stands in for the bundle. The project is then read without keys, so nothing can be issued from it.
    pub talosconfig: Option<PathBuf>,
    /// Stands in for the bundle towards Kubernetes.
    pub kubeconfig: Option<PathBuf>,
    /// Nodes go down without their pods being evicted first.
    pub no_drain: bool,
    /// For outages: no gate is asked, and no batch soaks.
    pub ignore_gates: bool,
    /// Steps start at any time.
    pub ignore_windows: bool,
    /// How much `apply` does.
    pub extent: Extent,
    /// A plan shows the old values of a node even where they may have been secrets.
    pub show_old_values: bool,
    /// How long to wait for what.
    pub timing: Timing,
    /// How many connections to workers a look may keep open, where several share the process's open files.
    pub connections: Option<usize>,
    /// An earlier reading of the project to go by, so that its keys are not asked for again.
    pub project: Option<Arc<Project>>,
}

impl Scope {
    /// Refuses client files for a command that makes configs.
    pub(crate) fn require_bundle(&self, command: &str) -> Result<()> {
        if self.talosconfig.is_none() && self.kubeconfig.is_none() {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "`{command}` makes the nodes' configs, so it needs the secrets bundle; --talosconfig and --kubeconfig cannot stand in for it"
        )))
    }
}

/// One reading of the project, with its machines ready to be dialled.
pub(crate) struct Session {
    pub project: Arc<Project>,
    pub cluster: Cluster,
    pub logins: Logins,
    /// The picked names that the project does not list.
    pub unlisted: Vec<String>,
    /// `None` if only such names are picked: a selection without any name would pick every node.
    selection: Option<Selection>,
}

/// What a picked name means that the project does not list.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnknownNames {
    AreMistakes,
    /// An etcd member or a Node, left behind by a machine that is gone.
    AreLeftovers,
}

impl Ops {
    /// Asks the machines and Kubernetes what runs where. Changes nothing.
    pub async fn status(&self, scope: &Scope) -> Result<Status> {
        let session = self.open_to_look(scope, UnknownNames::AreMistakes).await?;
        session.logins.require("`status`", &["os:reader", "os:operator"])?;
        Ok(session.cluster.status().await)
    }

    /// What `apply` would do. It changes nothing and takes no Lease, so it may show a rollout that is under way.
    pub async fn plan(&self, scope: &Scope) -> Result<Plan> {
        scope.require_bundle("plan")?;
        let mut session = self.open_to_look(scope, UnknownNames::AreMistakes).await?;
        session.heed_policy(scope)?;
        let request = self.apply_request(&mut session, scope, false)?;
        Ok(session.cluster.plan(&request).await.1)
    }

    pub(crate) async fn open(&self, scope: &Scope, unknown: UnknownNames) -> Result<Session> {
        let session = self.open_to_look(scope, unknown).await?;
        if session.cluster.is_only_pools() { Err(talforge_rollout::Error::NoMachine.into()) } else { Ok(session) }
    }

    /// As [`Self::open`], also if only pools are picked.
    async fn open_to_look(&self, scope: &Scope, unknown: UnknownNames) -> Result<Session> {
        let logins = Logins::read(scope.talosconfig.as_deref(), scope.kubeconfig.as_deref())?;
        let project = match &scope.project {
            Some(project) => {
                self.tell(Event::Loaded(project));
                project.clone()
            }
            None if scope.talosconfig.is_some() => self.project_without_keys()?,
            None => self.project()?,
        };
        let (mut selection, mut unlisted) = (scope.nodes.clone(), Vec::new());
        // A leftover has no role or group that the other flags could narrow it by.
        if unknown == UnknownNames::AreLeftovers && selection.role.is_none() && selection.groups.is_empty() {
            (selection.names, unlisted) = selection.names.into_iter().partition(|name| project.node(name).is_some());
        }
        let selection = (unlisted.is_empty() || !selection.names.is_empty()).then_some(selection);

        let leases = libvirt::leased_addresses(&project).await?;
        let selected = match selection.as_ref().map(|selection| project.select(selection)).transpose() {
            Ok(selected) => selected.unwrap_or_default(),
            // A command that wipes suggests no other node.
            Err(mut problems) if unknown == UnknownNames::AreLeftovers => {
                for problem in problems.iter_mut() {
                    problem.help = None;
                }
                return Err(problems.into());
            }
            Err(problems) => return Err(problems.into()),
        };

        let mut cluster = Cluster::with_logins(&project, &selected, &leases, scope.timing, &logins)?;
        if let Some(endpoint) = &scope.kubernetes_endpoint {
            cluster.set_kubernetes_endpoint(endpoint);
        }
        if let Some(most) = scope.connections {
            cluster.limit_connections(most);
        }
        if scope.no_drain {
            cluster.skip_drains();
        }
        for (name, address) in &scope.at {
            cluster.set_maintenance_address(name, address.clone())?;
        }
        for (name, fingerprint) in &scope.fingerprints {
            cluster.set_fingerprint(name, *fingerprint)?;
        }
        Ok(Session { project, cluster, logins, unlisted, selection })
    }

    fn project_without_keys(&self) -> Result<Arc<Project>> {
        let project = Arc::new(Project::load_for_dialling(&self.dir)?);
        self.tell(Event::Loaded(&project));
        Ok(project)
    }

    /// Renders the configs, and reports their warnings.
    pub(crate) fn targets(&self, session: &Session) -> Result<Targets> {
        let (targets, warnings) = Targets::render(&session.project, &session.machines()?)?;
        self.report(&warnings);
        Ok(targets)
    }

    /// Only `apply` moves a machine to its `address`, so only for it may a configured machine still be at `scope.at`.
    pub(crate) fn apply_request(&self, session: &mut Session, scope: &Scope, outage: bool) -> Result<Request> {
        for (name, address) in &scope.at {
            session.cluster.set_former_address(name, address)?;
        }
        let mut targets = self.targets(session)?;
        targets.limit_to(scope.extent);
        if scope.show_old_values {
            targets.show_old_values();
        }
        Ok(Request::Apply { targets, outage })
    }
}

impl Session {
    /// Has plans follow the project's `rollout`, but for what the user has said to ignore.
    pub(crate) fn heed_policy(&mut self, scope: &Scope) -> Result<()> {
        let mut policy = self.project.policy()?.clone();
        if scope.ignore_gates {
            (policy.gates, policy.soak) = Default::default();
        }
        if scope.ignore_windows {
            policy.windows.clear();
        }
        self.cluster.set_policy(policy);
        Ok(())
    }

    /// The picked nodes, without pools.
    pub(crate) fn machines(&self) -> Result<Vec<&Node>> {
        let Some(selection) = &self.selection else { return Ok(Vec::new()) };
        Ok(self.project.select(selection)?.into_iter().filter(|node| !node.pool).collect())
    }
}
