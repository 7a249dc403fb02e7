//! Finding where a machine answers.

use std::net::Ipv4Addr;
use std::time::Duration;

use talforge_api::Poll;
use talforge_config::identity::TALOS_PORT;
use talforge_project::{Address, Node, Project};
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

/// The project's nodes, where a libvirt machine with no `address` has that of its lease, if there is one.
pub async fn with_leased_addresses(project: &Project) -> Result<Vec<Node>, Error> {
    let mut nodes = project.nodes.clone();
    for node in nodes.iter_mut().filter(|node| node.address.is_none()) {
        // A mistake in the `libvirt` setting is for the commands that make machines to report.
        let Ok(Some(spec)) = Spec::of(&project.name, node) else { continue };
        let lease = find_address(&spec, Duration::ZERO, || ()).await?;
        node.address = lease.map(|ip| Address { host: ip.to_string(), port: None });
    }
    Ok(nodes)
}
