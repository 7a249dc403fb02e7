//! Where Kubernetes is reached.
//!
//! The project's endpoint will not always do: it may be a private load balancer, or a VIP that the rollout has yet to
//! bring up. Wherever Kubernetes is found, it has to show a certificate of the cluster's CA.

use std::collections::HashSet;

use http::Uri;

use talforge_config::identity::TALOS_PORT;

use super::State;
use crate::Cluster;

const HTTPS_PORT: u16 = 443;

impl Cluster {
    /// Points the client at the endpoint that the cluster has now, then the control planes, then the project's
    /// endpoint. Gives the first of these. The server of a kubeconfig is tried before them all.
    pub(super) fn find_kubernetes(&self, states: &[State]) -> Uri {
        let mut endpoints = Vec::new();
        for (machine, state) in self.machines.iter().zip(states) {
            if let State::Configured(running) = state
                && let Ok(config) = &running.config
                && machine.is_control_plane()
            {
                machine.set_api_port(config.api_port());
                endpoints.extend(config.endpoint().map(|endpoint| endpoint.str().to_owned()));
            }
        }
        if endpoints.is_empty() {
            endpoints.push(self.endpoint.clone());
        }
        let current: Uri = endpoints[0].parse().unwrap_or_default();
        for machine in self.control_planes() {
            if machine.address.port() == TALOS_PORT {
                endpoints.extend(machine.api_server());
            } else {
                // What forwards the Talos API may forward the endpoint's port as well.
                endpoints.push(machine.url_with_port(current.port_u16().unwrap_or(HTTPS_PORT)));
            }
        }
        endpoints.push(self.endpoint.clone());
        endpoints.splice(..0, self.kubeconfig_server.clone());
        let mut seen = HashSet::new();
        endpoints.retain(|endpoint| seen.insert(endpoint.clone()));
        self.kubernetes.set_endpoints(self.only_endpoint.clone().map_or(endpoints, |only| vec![only]));
        current
    }
}
