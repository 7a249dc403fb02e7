//! A control plane's etcd service, from the conditions that it waits for to a member that runs.

use std::time::SystemTime;

use talforge_config::Version;

use super::{Cluster, Etcd};
use crate::Fault;
use crate::clock::{Clock, Hold};
use crate::image::tag_as;
use crate::kubernetes::Store;
use crate::node::{Boot, Node};

// Times are in seconds on a real machine.
const PULLING: u16 = 15;
const JOINING: u16 = 3;
const JOIN_TIMEOUT: u16 = 30 * 60;
const LAUNCHING: u16 = 7;
const CATCHING_UP: u16 = 5;
const RESTARTING: u16 = 5;
/// Talos keeps no more of a service's events, so further restarts would show nothing new.
const EVENTS_KEPT: usize = 64;
const STARTED: &str = "Started task etcd (PID 63) for container etcd";
const CRASHED: &str = "Error running Containerd(etcd), going to restart forever: task \"etcd\" failed: exit code 2";

/// Finer than the state that Talos shows, which is `Preparing` from `Pulling` to `Launching`. So a client cannot tell
/// by the state whether a bootstrap was accepted; the recording `bootstrap` shows that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Absent,
    Waiting,
    Pulling,
    Joining,
    Launching,
    Running,
    /// It exits as soon as it is started, again and again.
    Crashing,
    Finished,
    Failed,
}

/// What an accepted Bootstrap asks for. It is held in memory, so a reboot forgets it.
pub enum Founding {
    Empty,
    /// The snapshot, or why it will not restore.
    Restore(Result<super::snapshot::Content, &'static str>),
}

#[derive(Default)]
pub struct Service {
    phase: Phase,
    /// Oldest first. The last one's state is the service's.
    pub events: Vec<ServiceEvent>,
    pub healthy: bool,
    /// In this boot. It outlasts the restart of the service that a bootstrap causes.
    pub was_bootstrapped: bool,
    /// Taken from the config when the service starts.
    pub image: String,
    founding: Option<Founding>,
    wait: Hold,
    timeout: Hold,
}

pub struct ServiceEvent {
    pub state: &'static str,
    pub message: String,
    pub time: SystemTime,
}

impl Service {
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Whether a Bootstrap was accepted that has not written data yet, and will.
    pub fn is_founding(&self) -> bool {
        matches!(self.founding, Some(Founding::Empty | Founding::Restore(Ok(_))))
    }

    /// Nothing if the image's tag does not tell.
    pub(super) fn minor(&self) -> Option<u64> {
        tag_as::<Version>(&self.image).map(|version| version.minor.into())
    }
}

impl Boot {
    /// Loads the service anew, without the events of the one before.
    pub fn start_etcd(&mut self) {
        self.etcd = Service { was_bootstrapped: self.etcd.was_bootstrapped, ..Service::default() };
        self.etcd_event("Starting", "Starting service");
        let awaited = if self.time_synced { "etcd spec" } else { "time sync" };
        self.enter(Phase::Waiting, "Waiting", format!("Waiting for {awaited}"));
    }

    pub fn stop_etcd(&mut self) {
        if self.etcd.is_running() {
            self.etcd_event("Stopping", "Sending SIGTERM to task etcd (PID 63, container etcd)");
        }
        if !matches!(self.etcd.phase, Phase::Absent | Phase::Finished | Phase::Failed) {
            self.enter(Phase::Finished, "Finished", "Service finished successfully");
        }
        self.etcd.founding = None;
    }

    fn interrupt_etcd(&mut self) {
        self.stop_etcd();
        self.enter(Phase::Finished, "Finished", "Bootstrap requested");
        self.etcd.was_bootstrapped = true;
    }

    fn fail_etcd(&mut self, reason: &str) {
        self.etcd.founding = None;
        self.enter(Phase::Failed, "Failed", format!("Failed to run pre stage: {reason}"));
    }

    fn enter(&mut self, phase: Phase, state: &'static str, message: impl Into<String>) {
        (self.etcd.phase, self.etcd.wait, self.etcd.timeout) = (phase, Hold::default(), Hold::default());
        self.etcd_event(state, message);
    }

    fn launch_etcd(&mut self) {
        self.enter(Phase::Launching, "Preparing", "Creating service runner");
    }

    fn etcd_event(&mut self, state: &'static str, message: impl Into<String>) {
        let message = message.into();
        self.log.machined(format!("service[etcd]({state}): {message}"));
        self.etcd.events.push(ServiceEvent { state, message, time: SystemTime::now() });
    }

    pub(super) fn set_etcd_health(&mut self, healthy: bool) {
        if std::mem::replace(&mut self.etcd.healthy, healthy) != healthy && self.etcd.is_running() {
            let message =
                if healthy { "Health check successful" } else { "Health check failed: context deadline exceeded" };
            self.etcd_event("Running", message);
        }
    }
}

impl Etcd {
    /// Stops the service and starts it as a founder. Between Talos's first look at the folder and its second, an
    /// earlier founder may write its data: nothing then starts etcd again. Here that always happens.
    pub fn bootstrap(&mut self, node: &mut Node, founding: Founding, store: &mut Store) -> Result<(), &'static str> {
        let earlier = node.boot.etcd.founding.take();
        node.boot.interrupt_etcd();
        if let Some(earlier) = earlier
            && self.write_first_data(node, earlier, store).is_ok()
        {
            self.repeated_bootstraps += 1;
            return Err("etcd data directory is not empty");
        }
        node.boot.start_etcd();
        node.boot.etcd.founding = Some(founding);
        Ok(())
    }

    fn write_first_data(&mut self, node: &mut Node, founding: Founding, store: &mut Store) -> Result<(), &'static str> {
        match founding {
            Founding::Restore(content) => {
                let content = content?;
                node.boot.log.machined(format!("recovering etcd from snapshot: {}", content.status));
                store.restore(content.objects);
                node.disk.uploaded_snapshot = None;
            }
            // There is one store, so a second cluster beside the first shares its objects.
            Founding::Empty if self.clusters.is_empty() || self.has_data => {}
            Founding::Empty => *store = Store::new(),
        }
        self.found(node);
        Ok(())
    }

    /// Moves the machine's service on. Returns whether anything changed.
    pub(super) fn tend(&mut self, node: &mut Node, clock: &mut Clock, store: &mut Store) -> bool {
        let before = node.boot.etcd.phase;
        match before {
            Phase::Waiting => prepare(node, clock),
            Phase::Pulling => self.pull(node, clock, store),
            Phase::Joining => self.join(node, clock),
            Phase::Launching => self.launch(node, clock, store),
            Phase::Running => return self.run(node, clock),
            Phase::Crashing => return crash_again(&mut node.boot, clock),
            Phase::Absent | Phase::Finished | Phase::Failed => {}
        }
        node.boot.etcd.phase != before
    }

    fn pull(&mut self, node: &mut Node, clock: &mut Clock, store: &mut Store) {
        let image = node.boot.etcd.image.clone();
        if node.disk.etcd_image.as_ref() != Some(&image) {
            if let Err(failure) = node.pull(&image) {
                if clock.expired(&mut node.boot.etcd.timeout, true, failure.retried_for) {
                    node.boot.fail_etcd(&failure.message);
                }
                return;
            }
            let flows = !node.suffers(Fault::SlowPull);
            if !clock.held(&mut node.boot.etcd.wait, flows, PULLING) {
                return;
            }
            node.disk.etcd_image = Some(image);
        }
        if let Some(restore) = node.boot.etcd.founding.take_if(|founding| matches!(founding, Founding::Restore(_)))
            && let Err(reason) = self.write_first_data(node, restore, store)
        {
            return node.boot.fail_etcd(reason);
        }
        // A machine of the type `init` needs no Bootstrap call.
        let is_init = node.boot.config.as_ref().is_some_and(|config| config.machine_type() == "init");
        if is_init && node.disk.etcd.is_none() && self.open_to(node).is_none() {
            node.boot.etcd.founding = Some(Founding::Empty);
        }
        if node.disk.etcd.is_some() || node.boot.etcd.founding.is_some() {
            node.boot.launch_etcd();
        } else {
            (node.boot.etcd.phase, node.boot.etcd.timeout) = (Phase::Joining, Hold::default());
            node.boot.log.machined("etcd is waiting to join the cluster");
        }
    }

    /// The cluster that this machine could join.
    fn open_to(&self, node: &Node) -> Option<usize> {
        let config = node.boot.config.as_ref()?;
        let open = |cluster: &Cluster| cluster.leader.is_some() && cluster.ca == *config.etcd_ca();
        if node.is_reachable() { self.clusters.iter().rposition(open) } else { None }
    }

    fn join(&mut self, node: &mut Node, clock: &mut Clock) {
        if node.strikes(Fault::JoinTimeout) || clock.expired(&mut node.boot.etcd.timeout, true, JOIN_TIMEOUT) {
            return node.boot.fail_etcd(
                "failed to build initial etcd cluster: failed to build cluster arguments: 2 error(s) occurred:\n\
                 \terror getting etcd member list: context deadline exceeded\n\ttimeout",
            );
        }
        let open = self.open_to(node);
        if clock.held(&mut node.boot.etcd.wait, open.is_some() && node.disk.etcd.is_none(), JOINING)
            && let Some(index) = open
        {
            self.clusters[index].add(index, node, true);
        }
        if node.disk.etcd.is_some() {
            node.boot.launch_etcd();
        }
    }

    fn launch(&mut self, node: &mut Node, clock: &mut Clock, store: &mut Store) {
        if !clock.held(&mut node.boot.etcd.wait, true, LAUNCHING) {
            return;
        }
        if let Some(founding) = node.boot.etcd.founding.take()
            && let Err(reason) = self.write_first_data(node, founding, store)
        {
            return node.boot.fail_etcd(reason);
        }
        node.boot.enter(Phase::Running, "Running", STARTED);
        let minor = node.boot.etcd.minor();
        let Some(membership) = node.disk.etcd else { return };
        let cluster = &mut self.clusters[membership.cluster];
        if minor.is_some() && minor < cluster.minor {
            // This is what a downgrade of Talos meets, once every member has run the later etcd.
            return crash(node, "invalid downgrade; server version is lower than determined cluster version");
        }
        if let Some(member) = cluster.members.iter_mut().find(|member| member.id == membership.id) {
            (member.hostname, member.minor) = (node.hostname(), minor);
        }
    }

    /// Promotes a learner that has caught up, and ends a member that was removed.
    fn run(&mut self, node: &mut Node, clock: &mut Clock) -> bool {
        let Some(membership) = node.disk.etcd else { return false };
        let cluster = &mut self.clusters[membership.cluster];
        let Some(member) = cluster.members.iter_mut().find(|member| member.id == membership.id) else {
            crash(node, "the member has been permanently removed from the cluster");
            return true;
        };
        let learns = member.learner && member.alive && cluster.leader.is_some() && !node.suffers(Fault::StayLearner);
        let promoted = clock.held(&mut node.boot.etcd.wait, learns, CATCHING_UP);
        member.learner &= !promoted;
        promoted
    }
}

fn prepare(node: &mut Node, clock: &mut Clock) {
    let boot = &mut node.boot;
    if !clock.held(&mut boot.etcd.wait, boot.services, 1) {
        return;
    }
    let image = boot.config.as_ref().map(|config| config.etcd_image()).unwrap_or_default();
    boot.enter(Phase::Pulling, "Preparing", "Running pre state");
    if node.disk.etcd_image.as_ref() != Some(&image) {
        node.boot.log.machined(format!("pulling image {image}: starting..."));
        if let Err(failure) = node.pull(&image) {
            node.boot.log.machined(failure.log_line());
        }
    }
    node.boot.etcd.image = image;
}

/// The service says only that the task failed. Why is in etcd's own log.
fn crash(node: &mut Node, reason: &str) {
    node.boot.log.write("etcd", serde_json::json!({"level": "panic", "msg": reason}).to_string());
    node.boot.enter(Phase::Crashing, "Waiting", CRASHED);
}

fn crash_again(boot: &mut Boot, clock: &mut Clock) -> bool {
    let due = clock.recurs(&mut boot.etcd.wait, boot.etcd.events.len() < EVENTS_KEPT, RESTARTING);
    if due {
        boot.etcd_event("Running", STARTED);
        boot.etcd_event("Waiting", CRASHED);
    }
    due
}
