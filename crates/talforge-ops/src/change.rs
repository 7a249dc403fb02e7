//! The one way in which machines are changed: open, lock, plan, show, approve, register schematics, execute.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use talforge_config::{Diagnostic, Diagnostics};
use talforge_project::Node;
use talforge_rollout::snapshot::Snapshot;
use talforge_rollout::{Action, Approval, Denial, Options, Plan, Readiness, Request, RollBack, Rollout};
use talforge_secrets::rotation::Secret;

use crate::host::{self, Computer};
use crate::session::{Session, UnknownNames};
use crate::snapshot::{SNAPSHOT_FOLDER, SnapshotEncryption};
use crate::{Consent, Event, Listener, Ops, Result, Scope, doctor, rotation};

/// What is to be done to the machines.
pub enum Operation {
    /// From nothing to Ready, with the libvirt machines that are missing. It needs no permission for that.
    Up {
        /// How far every node has to get. By default, as far as the config can.
        wait: Option<Readiness>,
        /// Boots the machines that are to be installed.
        network_boot: Option<Listener>,
    },
    /// Brings the cluster to the project.
    Apply {
        /// For the snapshot that precedes a Talos upgrade.
        snapshot_encryption: SnapshotEncryption,
    },
    /// Drains and reboots in turn.
    Reboot {
        /// Through the firmware, in place of starting the kernel directly.
        power_cycle: bool,
    },
    /// Takes machines out of the cluster. The picked names may be of members and Nodes that the project does not list.
    Reset {
        /// Talos too, and powers off.
        whole_disk: bool,
        /// Ends the cluster.
        everything: bool,
    },
    /// Rebuilds etcd from a snapshot.
    Recover {
        /// What is restored.
        snapshot: Snapshot,
        /// Whether etcd may still have a quorum.
        roll_back: RollBack,
        /// For what is saved before the wipe.
        snapshot_encryption: SnapshotEncryption,
    },
    /// Replaces one secret on every machine, and in the bundle.
    Rotate {
        /// Which.
        secret: Secret,
        /// Where the new bundle goes, if the project's is in a store.
        next: Option<PathBuf>,
        /// For the snapshot that precedes a new etcd key.
        snapshot_encryption: SnapshotEncryption,
    },
}

/// On which machines, and on what terms.
#[derive(Clone, Default)]
pub struct Terms {
    /// The machines, and how they are reached.
    pub scope: Scope,
    /// What may be done without asking.
    pub consent: Consent,
    /// For outages: see [`Options::holder`].
    pub no_lock: bool,
    /// Once it is set, no further step starts.
    pub interrupted: Arc<AtomicBool>,
}

/// How a change ended, once it got as far as asking the machines.
pub struct Outcome {
    /// The last plan that was shown. `None` if it never came to one.
    pub plan: Option<Plan>,
    /// An error, unlike a refusal, may have come after some steps.
    pub ending: Result<Ending>,
    /// What `doctor` finds on the nodes that a failed step waited for.
    pub causes: Diagnostics,
}

/// What became of a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Every step that it has is done. It may have none, or have skipped machines.
    Executed,
    /// As `Executed`, but the nodes cannot get Ready until somebody installs a CNI.
    WithoutNetwork,
    /// It has refusals, so nothing was changed.
    Refused,
}

impl Outcome {
    /// Whether it stopped as it was asked to, with steps left.
    pub fn is_paused(&self) -> bool {
        matches!(self.ending, Err(crate::Error::Rollout(talforge_rollout::Error::Paused(_))))
    }

    /// Whether all that was asked for is done.
    pub fn is_complete(&self) -> bool {
        matches!(self.ending, Ok(Ending::Executed | Ending::WithoutNetwork))
            && self.plan.as_ref().is_some_and(|plan| plan.skipped.is_empty())
    }
}

impl Ops {
    /// Plans an operation, has it approved, and carries it out. It fails, with no outcome, if the project is at fault.
    pub async fn change(&self, mut operation: Operation, mut terms: Terms) -> Result<Outcome> {
        match operation {
            Operation::Up { .. } => terms.scope.require_bundle("up")?,
            Operation::Apply { .. } => terms.scope.require_bundle("apply")?,
            Operation::Recover { .. } => terms.scope.require_bundle("etcd recover")?,
            Operation::Rotate { .. } => terms.scope.require_bundle("secrets rotate")?,
            Operation::Reboot { .. } | Operation::Reset { .. } => {}
        }
        if let Operation::Rotate { secret, next, .. } = &operation {
            let project = self.project()?;
            // It comes before the machines are opened, so that their clients trust the new value too.
            project.propose_rotation(*secret, next.as_deref())?;
            terms.scope.project = Some(project);
        }
        if matches!(operation, Operation::Up { .. }) {
            self.prepare_up(&mut terms).await?;
        }
        let unknown_names = match operation {
            Operation::Reset { .. } => UnknownNames::AreLeftovers,
            _ => UnknownNames::AreMistakes,
        };
        let mut plan = None;
        // If the factory gives a schematic another id, the configs name an installer that does not exist. All is then
        // done again from the start, since other configs are another plan and need their own approval. The id is
        // pinned by then, so an honest factory needs no third round.
        for _ in 0..2 {
            let mut session = self.open(&terms.scope, unknown_names).await?;
            session.heed_policy(&terms.scope)?;
            let request = self.request(&operation, &terms, &mut session)?;
            let ending = self.attempt(&mut operation, &terms, &session, &request, &mut plan).await;
            if let Some(ending) = ending.transpose() {
                let causes = match &ending {
                    Err(crate::Error::Rollout(talforge_rollout::Error::Stopped(failures))) => {
                        doctor::after_failures(&session, failures).await
                    }
                    _ => Diagnostics::default(),
                };
                return Ok(Outcome { plan, ending, causes });
            }
        }
        let error = Diagnostic::error(None, "the Image Factory keeps changing a schematic's id");
        Ok(Outcome { plan, ending: Err(error.into()), causes: Diagnostics::default() })
    }

    fn request(&self, operation: &Operation, terms: &Terms, session: &mut Session) -> Result<Request> {
        Ok(match operation {
            Operation::Up { wait, .. } => Request::Up { targets: self.targets(session)?, wait: *wait },
            Operation::Apply { .. } => self.apply_request(session, &terms.scope, terms.no_lock)?,
            &Operation::Reboot { power_cycle } => {
                session.logins.require("`reboot`", &["os:operator"])?;
                Request::Reboot { power_cycle }
            }
            &Operation::Reset { whole_disk, everything } => {
                session.logins.require("`reset`", &[])?;
                Request::Reset { whole_disk, everything, unlisted: session.unlisted.clone() }
            }
            Operation::Recover { snapshot, roll_back, .. } => {
                Request::Recover { targets: self.targets(session)?, snapshot: snapshot.clone(), roll_back: *roll_back }
            }
            &Operation::Rotate { secret, .. } => Request::Rotate {
                targets: self.targets(session)?,
                rotation: Box::new(rotation::of(&session.project, secret)?),
            },
        })
    }

    /// One round under the Lease, which is freed however it ends. `None` if the configs have to be rendered again.
    async fn attempt(
        &self,
        operation: &mut Operation,
        terms: &Terms,
        session: &Session,
        request: &Request,
        shown: &mut Option<Plan>,
    ) -> Result<Option<Ending>> {
        let protection = match operation {
            Operation::Apply { snapshot_encryption }
            | Operation::Recover { snapshot_encryption, .. }
            | Operation::Rotate { snapshot_encryption, .. } => Some(snapshot_encryption.for_file(&session.project)?),
            _ => None,
        };
        let options = Options {
            holder: (!terms.no_lock).then(holder),
            snapshot_folder: self.dir.join(SNAPSHOT_FOLDER),
            snapshot_recipients: protection.iter().flat_map(|protection| protection.recipients.clone()).collect(),
            host: Arc::new(Computer {
                project: session.project.clone(),
                scope: terms.scope.clone(),
                interrupted: terms.interrupted.clone(),
            }),
        };
        let names: Vec<&str> = session.machines()?.iter().map(|node| node.name.as_str()).collect();
        let report = |event: talforge_rollout::Event| self.tell(Event::Rollout(event));
        self.tell(Event::Preparing(&names));
        let prepared = Rollout::prepare(&session.cluster, request, options, &report).await;
        self.tell(Event::Idle);

        let mut rollout = prepared?;
        *shown = Some(rollout.plan().clone());
        let preceded = rollout.plan().steps().find_map(|step| match step.action {
            Action::Snapshot if matches!(request, Request::Rotate { .. }) => Some("rotation"),
            Action::Snapshot => Some("upgrade"),
            Action::SaveEtcd { .. } => Some("wipe"),
            _ => None,
        });
        if let Some((protection, what)) = protection.zip(preceded) {
            self.note(format!("A snapshot of etcd precedes the {what}. {}", protection.note));
        }
        let ending = self.carry_out(operation, &terms.consent, session, &mut rollout).await;
        self.tell(Event::Idle);
        rollout.release().await;
        ending
    }

    async fn carry_out(
        &self,
        operation: &mut Operation,
        consent: &Consent,
        session: &Session,
        rollout: &mut Rollout<'_>,
    ) -> Result<Option<Ending>> {
        self.approver.review(rollout.plan())?;
        match consent.approval.check(rollout.plan()) {
            Err(Denial::Refused(_)) => return Ok(Some(Ending::Refused)),
            Err(denial @ Denial::OtherPlan(_)) => return Err(denial.into()),
            Err(Denial::NotAllowed(_)) | Ok(()) => {}
        }
        // A hook that is found missing after a reboot would leave the cluster as the hook before it made it.
        for program in rollout.plan().policy.programs() {
            host::find(&session.project, program)?;
        }
        // From here on the approval is for the plan that was shown, and no other.
        let mut approval = Approval { digest: Some(rollout.plan().digest.clone()), ..consent.approval.clone() };
        if rollout.plan().changes_anything() {
            approval.allow = self.obtain(consent, &rollout.plan().allow)?;
            // A person may have taken an hour to answer, and the Lease keeps out only talforge.
            if !consent.yes {
                rollout.check_current().await?;
            }
            // Not before the yes: it tells a factory of the project, and may write the lock file.
            if self.register_schematics(session, rollout.plan()).await? {
                return Ok(None);
            }
        }
        let (plan, approved) = (rollout.plan(), rollout.approve(&approval)?);
        // It serves until it is dropped, after the last step.
        let _server = match operation {
            Operation::Up { network_boot, .. } => self.begin_up(session, plan, network_boot).await?,
            _ => None,
        };
        if matches!(operation, Operation::Reset { whole_disk: false, .. }) {
            self.eject_seeds(&session.project, plan).await;
        }
        self.tell(Event::Executing(plan));
        approved.execute().await?;
        let has_bootstrapped = plan.steps().any(|step| matches!(step.action, Action::Bootstrap));
        let brings_up = has_bootstrapped || matches!(operation, Operation::Up { wait: None, .. });
        Ok(Some(if brings_up && self.lacks_network(session).await { Ending::WithoutNetwork } else { Ending::Executed }))
    }

    /// A custom schematic's installer does not exist until the factory has been told of it. Gives whether the factory
    /// named one otherwise than the configs do.
    async fn register_schematics(&self, session: &Session, plan: &Plan) -> Result<bool> {
        let installing = plan.installing();
        let is_well_known = |node: &Node| node.settings.schematic.is_empty() && node.settings.factory.is_public();
        let unknown = |node: &&Node| installing.contains(node.name.as_str()) && !is_well_known(node);
        let nodes: Vec<&Node> = session.project.nodes.iter().filter(unknown).collect();
        if nodes.is_empty() {
            return Ok(false);
        }
        Ok(self.store()?.register_installers(nodes).await?)
    }
}

/// Who is at work, for whoever finds the Lease taken. The start time tells apart runs in like containers.
fn holder() -> String {
    use std::env::var;
    let user = var("USER").or_else(|_| var("USERNAME")).unwrap_or_else(|_| "somebody".to_owned());
    let host = var("HOSTNAME").or_else(|_| var("COMPUTERNAME")).or_else(|_| fs_err::read_to_string("/etc/hostname"));
    let (host, process) = (host.as_deref().map_or("somewhere", str::trim), std::process::id());
    let started = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    format!("{user}@{host} (process {process}, run {started:x})")
}
