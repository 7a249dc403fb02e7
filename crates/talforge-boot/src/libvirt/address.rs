//! Finding where a machine answers.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use talforge_api::Poll;
use talforge_config::identity::TALOS_PORT;
use talforge_project::{Address, Project};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Error;
use super::spec::Spec;
use super::virsh::Virsh;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The address that the machine's network gives it. If there is no lease yet, this calls `waiting` and waits.
///
/// There is none on a network without libvirt's DHCP, or for a machine that has a static address.
pub async fn find_address(spec: &Spec, patience: Duration, waiting: impl FnOnce()) -> Result<Option<Ipv4Addr>, Error> {
    let (mut poll, mut waiting) = (Poll::new(patience, LONGEST_PAUSE), Some(waiting));
    loop {
        let network = Virsh { uri: &spec.uri }.network(&spec.network).await?;
        let address = network.address_of(&spec.mac);
        if address.is_some() || !network.has_dhcp() || poll.is_over() || answers(spec).await {
            return Ok(address);
        }
        if let Some(waiting) = waiting.take() {
            waiting();
        }
        if !poll.pause().await {
            return Ok(None);
        }
    }
}

/// A machine with a static address never asks for a lease, so its Talos port is the sign to stop waiting for one.
async fn answers(spec: &Spec) -> bool {
    let Some(address) = &spec.address else { return false };
    let connection = TcpStream::connect((address.host.as_str(), address.port.unwrap_or(TALOS_PORT)));
    matches!(timeout(CONNECT_TIMEOUT, connection).await, Ok(Ok(_)))
}

/// By node, the lease of each libvirt machine that has one and has no `address` in the project.
pub async fn leased_addresses(project: &Project) -> Result<HashMap<String, Address>, Error> {
    let mut leases = HashMap::new();
    for node in project.nodes.iter().filter(|node| node.address.is_none()) {
        // A mistake in the `libvirt` setting is for the commands that make machines to report.
        let Ok(Some(spec)) = Spec::of(&project.name, node) else { continue };
        if let Some(lease) = find_address(&spec, Duration::ZERO, || ()).await? {
            leases.insert(node.name.clone(), Address { host: lease.to_string(), port: None });
        }
    }
    Ok(leases)
}
