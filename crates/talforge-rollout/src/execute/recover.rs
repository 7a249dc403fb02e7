//! What surrounds a restore: finding out how far an earlier run got, saving what is wiped, and leaving a record.

use std::collections::HashSet;

use futures::future::join_all;
use talforge_api::EtcdData;
use talforge_fs::PrivateFile;

use super::prepare::is_between_boots;
use super::run::{Look, Result, Run};
use super::{Event, Options, Rollout};
use crate::cluster::Machine;
use crate::observe::{Running, State};
use crate::snapshot::{self, Snapshot, Source, Summary};
use crate::{Action, Cause, Cluster, Error, Observation, Request};

const GIVE_UP: &str =
    "to give its data up, wipe it with `talosctl reset --graceful=false --reboot --system-labels-to-wipe EPHEMERAL`";

impl Cluster {
    /// An observation with all that this request is planned from.
    pub(crate) async fn observe_for(&self, request: &Request) -> Observation {
        let mut seen = self.observe().await;
        if let Request::Recover { snapshot, .. } = request
            && (seen.etcd.is_some() || seen.sign_of_quorum.is_some())
        {
            seen.is_restored = self.is_restored_from(snapshot).await;
        }
        seen
    }

    /// Talos's log tells from the first moment, and so has the last word. The record in Kubernetes outlasts a reboot,
    /// but until it is written, it is whatever the snapshot had.
    async fn is_restored_from(&self, snapshot: &Snapshot) -> bool {
        let logs = join_all(self.control_planes().map(|machine| machine.client().etcd_restored_revision())).await;
        let logged: Vec<u64> = logs.into_iter().flatten().flatten().collect();
        if let Some(revision) = snapshot.revision().filter(|_| !logged.is_empty()) {
            return logged.contains(&revision);
        }
        self.kubernetes.restored_from().await.is_ok_and(|sha256| sha256.as_ref() == Some(&snapshot.summary().sha256))
    }
}

impl Rollout<'_> {
    /// Lets the wipes and the restore of a killed run end. A rollback then takes the Lease, to cut no rollout short.
    pub(super) async fn prepare_recovery(&mut self) -> std::result::Result<(), Error> {
        if !matches!(self.request, Request::Recover { .. }) {
            return Ok(());
        }
        let timing = self.cluster.timing;
        let (mut poll, mut going_down) = (timing.poll_for(timing.node), HashSet::new());
        // Nothing else tells a control plane that an earlier run has just rebooted from one that is off for good.
        if snapshot::has_wiped_within(&self.options.snapshot_folder, timing.node) {
            going_down.extend(self.seen.control_planes().map(|node| node.name.clone()));
        }
        while let Some(name) = self.rebooting(&mut going_down)
            && poll.pause().await
        {
            (self.report)(Event::Preparing(&format!("waiting for {name} to come back")));
            self.refresh().await;
        }
        let mut poll = timing.poll_for(timing.grace());
        while self.is_etcd_starting().await && poll.pause().await {
            (self.report)(Event::Preparing("waiting for etcd to start"));
            self.refresh().await;
        }
        let rolls_back = self.plan.steps().any(|step| matches!(step.action, Action::WipeEtcd { roll_back: true }));
        if !rolls_back || self.seen.kubernetes.is_err() {
            return Ok(());
        }
        match self.lock().await {
            // A cluster that takes no writes is a reason to roll back, and no other run can hold the Lease there.
            Err(Error::NoLease(_)) => self.refresh().await,
            outcome => outcome?,
        }
        Ok(())
    }

    /// A control plane that is on its way down, or has been silent since it was.
    fn rebooting(&self, going_down: &mut HashSet<String>) -> Option<String> {
        going_down
            .extend(self.seen.control_planes().filter(|node| is_between_boots(node)).map(|node| node.name.clone()));
        let mut known = self.seen.control_planes().filter(|node| going_down.contains(&node.name));
        known
            .find(|node| is_between_boots(node) || matches!(node.state, State::Silent(_)))
            .map(|node| node.name.clone())
    }

    /// Whether a quorum may be a moment away, or has come about since the observation.
    async fn is_etcd_starting(&self) -> bool {
        if self.seen.etcd.is_some() || self.seen.sign_of_quorum.is_some() {
            return self.seen.etcd.is_none() && self.seen.is_restored;
        }
        let with_data = self.seen.control_planes().filter(|node| node.running().is_some_and(Running::has_etcd_data));
        let machines = with_data.filter_map(|node| self.cluster.machine(&node.name));
        join_all(machines.map(|machine| machine.client().etcd_is_starting())).await.contains(&Ok(true))
            || self.cluster.sign_of_quorum(false).await.is_some()
    }
}

impl Run<'_> {
    /// It has a stage of its own before the wipes, so if it fails on one machine, none is wiped.
    pub(super) async fn save_etcd(&self, machine: &Machine, has_quorum: bool) -> Result<String> {
        self.steady(machine).await?;
        self.say(machine, "saving etcd's present data");
        let Options { snapshot_folder: folder, snapshot_recipients: recipients, .. } = self.options;
        talforge_fs::keep_out_of_git(folder).map_err(snapshot::Error::Write)?;
        let saved = if has_quorum {
            Some(self.retry(machine, async || self.download(machine, Source::Etcd).await).await?)
        } else {
            self.salvage(machine).await?
        };
        let Some((file, summary)) = saved else { return Ok("it has no database to save".to_owned()) };
        let path = snapshot::keep_wiped(file, &machine.name, &summary, recipients)?;
        Ok(format!("{} saved as {}", if summary.has_hash { "snapshot" } else { "database file" }, path.display()))
    }

    /// A snapshot if its member gives one, or else its database file. `None` if it surely has none.
    async fn salvage(&self, machine: &Machine) -> Result<Option<(PrivateFile, Summary)>> {
        let client = machine.client();
        // Without a running member, the call for a snapshot would hang.
        if client.etcd_status().await.is_ok() {
            match self.download(machine, Source::Etcd).await {
                Err(error) if !error.is_local() => {}
                outcome => return Ok(Some(outcome?)),
            }
        }
        let copy = async || match self.download(machine, Source::Remains).await {
            // The file is also missing while its volume is not mounted.
            Err(snapshot::Error::Talos(error)) if error.is_missing_file() => match client.etcd_data().await? {
                EtcdData::Unknown(why) => Ok(Look::waiting("looking for etcd's database", why)),
                _ => Ok(Look::Done(None)),
            },
            outcome => Ok(Look::Done(Some(outcome?))),
        };
        self.wait_at_most(self.cluster.timing.grace(), &machine.name, copy).await.map_err(|cause| match cause {
            Cause::Snapshot(_) | Cause::Talos(talforge_api::Error::Local { .. }) => cause,
            _ => Cause::Unsafe(format!("{cause}; {GIVE_UP}")),
        })
    }

    async fn download(
        &self,
        machine: &Machine,
        source: Source,
    ) -> std::result::Result<(PrivateFile, Summary), snapshot::Error> {
        let file = snapshot::new_file_in(&self.options.snapshot_folder)?;
        snapshot::download(machine.client(), source, &self.options.snapshot_recipients, file).await
    }

    /// The cluster is back without it, so a failure is only warned of.
    pub(super) async fn record_restore(&self, machine: &Machine, sha256: &str) -> String {
        let write = async || Ok(Look::Done(self.cluster.kubernetes.set_restored_from(sha256).await?));
        let Err(cause) = self.wait_at_most(self.cluster.timing.grace(), &machine.name, write).await else {
            return "restore recorded".to_owned();
        };
        self.warn(machine, &format!("after it reboots, the same command would restore the snapshot again: {cause}"));
        "restore not recorded".to_owned()
    }
}
