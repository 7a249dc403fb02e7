//! Telling whether what a config change restarts has restarted.
//!
//! Talos answers before it acts. The kubelet fetches static pods every 20 seconds and Talos reads their state every 15,
//! so for a while every sign of health is that of the old programs. Two readings, from before and after, tell them apart.

use crate::{Client, KubeletState, PodState, Result, WantedPod};

/// What a machine runs for Kubernetes at one moment. The default is a machine that has just booted.
#[derive(Clone, Default, PartialEq)]
pub struct Programs {
    /// The static pods that Talos asks of the kubelet.
    pub wanted: Vec<WantedPod>,
    /// Those that it last saw. There are none while nobody has approved the kubelet's serving certificate.
    pub pods: Vec<PodState>,
    /// `None` until Talos has made the kubelet's settings.
    pub kubelet: Option<KubeletState>,
}

impl Programs {
    /// Reads them from a machine of either role.
    pub async fn read(client: &Client) -> Result<Self> {
        let (wanted, pods, kubelet) = futures::try_join!(client.wanted_pods(), client.pod_states(), client.kubelet())?;
        Ok(Self { wanted, pods, kubelet })
    }

    /// Whether Talos now asks for any of them anew.
    pub fn restarts_since(&self, before: &Self) -> bool {
        self.restarting_pods(before).next().is_some() || self.kubelets_if_changed(before).is_some()
    }

    /// The pods that Talos now asks for otherwise, whether or not they have been replaced yet.
    pub fn restarting_pods<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = &'a WantedPod> {
        self.wanted.iter().filter(|wanted| !before.wanted.contains(wanted))
    }

    /// Whether the kubelet has new settings, and is still the process that ran before.
    pub fn has_old_kubelet(&self, before: &Self) -> bool {
        self.kubelets_if_changed(before).is_some_and(|(old, new)| old.started == new.started)
    }

    /// Whether a pod is still the container that ran before, or has none either time.
    pub fn has_old_pod(&self, wanted: &WantedPod, before: &Self) -> bool {
        self.pod(wanted).map(|pod| &pod.container) == before.pod(wanted).map(|pod| &pod.container)
    }

    /// What Talos last saw of a pod that it asks for.
    pub fn pod(&self, wanted: &WantedPod) -> Option<&PodState> {
        self.pods.iter().find(|pod| pod.component == wanted.component)
    }

    fn kubelets_if_changed<'a>(&'a self, before: &'a Self) -> Option<(&'a KubeletState, &'a KubeletState)> {
        before.kubelet.as_ref().zip(self.kubelet.as_ref()).filter(|(old, new)| old.version != new.version)
    }
}
