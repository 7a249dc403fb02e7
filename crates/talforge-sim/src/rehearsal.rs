//! Simulated machines for the nodes of a project.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use talforge_config::identity::TALOS_PORT;
use talforge_config::{Code, Diagnostic, Diagnostics, Location, Platform, Version};
use talforge_project::{Address, Node, Project};

use crate::{Kubernetes, Machine};

/// How far the machines have come when the simulator starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// In maintenance mode: bare metal from boot media, any other platform from its disk image.
    Maintenance,
    /// In maintenance mode, all with Talos on their disks.
    Installed,
    /// A cluster that runs the project's configs.
    Ready,
}

/// What [`crate::Simulator::start`] and [`crate::Simulator::provision`] need to stand in for a project's machines.
pub struct Rehearsal {
    /// One for each node, at the node's address.
    pub machines: Vec<Machine>,
    /// A simulated one at the project's `endpoint`.
    pub kubernetes: Kubernetes,
    /// Each machine's name and config, if they start Ready.
    pub configs: Vec<(String, String)>,
}

impl Rehearsal {
    /// Pools have no machines. `release` may give a node another release to start with than its `talos`.
    pub fn of(
        project: &Project,
        nodes: &[&Node],
        start: Start,
        release: impl Fn(&Node) -> Option<Version>,
    ) -> Result<Self, Diagnostics> {
        let mut nodes: Vec<Node> = nodes.iter().filter(|node| !node.pool).map(|node| (*node).clone()).collect();
        let (mut machines, mut errors) = (Vec::new(), Vec::new());
        for node in &mut nodes {
            if let Some(release) = release(node) {
                node.settings.talos = release;
            }
            match machine(node, start) {
                Ok(machine) => machines.push(machine),
                Err(error) => errors.push(error.node(&node.name)),
            }
        }
        let endpoint = endpoint(project).map_err(|error| errors.push(error));
        let (Ok(endpoint), []) = (endpoint, errors.as_slice()) else { return Err(Diagnostics(errors).grouped()) };

        let mut configs = Vec::new();
        if start == Start::Ready {
            let fleet = project.render(&nodes.iter().collect::<Vec<_>>())?;
            configs.extend(fleet.items.into_iter().map(|rendered| (rendered.node, rendered.config.to_yaml())));
        }
        Ok(Self { machines, kubernetes: Kubernetes::Simulated(endpoint), configs })
    }
}

fn machine(node: &Node, start: Start) -> Result<Machine, Diagnostic> {
    let socket = |key, address: &Address| {
        loopback(&address.host, address.port.unwrap_or(TALOS_PORT)).ok_or_else(|| {
            not_loopback(key, Some(node.location_of(key)))
                .help("in a copy of the project, give each node 127.0.0.1 and a port of its own, as in 127.0.0.1:50001")
        })
    };
    let address = node.address.as_ref().ok_or_else(|| {
        let error =
            Diagnostic::error(Code::NO_ADDRESS, "the node has no `address` for a simulated machine to answer at");
        error.at(&node.location).help("give it one on loopback, such as 127.0.0.1:50001")
    })?;
    let settings = &node.settings;
    if start == Start::Ready && settings.talos.contract() < settings.contract {
        let message = format!("a machine on {} cannot run a config of contract {}", settings.talos, settings.contract);
        let error = Diagnostic::error(Code::CONTRACT_AHEAD, message).at(node.location_of("contract"));
        return Err(error.help("start from a later release, or from a project with an earlier `contract`"));
    }
    let plain = Machine::new(&node.name, settings.talos.clone());
    let hosts = [Some(address), node.maintenance_address.as_ref()].into_iter().flatten();
    Ok(Machine {
        address: socket("address", address)?,
        maintenance_address: node
            .maintenance_address
            .as_ref()
            .map(|at| socket("maintenanceAddress", at))
            .transpose()?,
        aliases: hosts.map(|address| address.host.clone()).collect(),
        schematic: Some(settings.schematic.id().to_string()),
        installed: start != Start::Maintenance || settings.platform != Platform::Metal,
        secure_boot: settings.secureboot,
        platform: settings.platform.to_string(),
        arch: settings.arch.to_string(),
        mac: node.mac.clone().unwrap_or(plain.mac),
        uuid: node.uuid.clone().unwrap_or(plain.uuid),
        disks: settings.disk.value().map_or(plain.disks, |disk| vec![disk.to_owned()]),
        ..plain
    })
}

fn endpoint(project: &Project) -> Result<SocketAddr, Diagnostic> {
    let url = url::Url::parse(&project.endpoint).ok();
    let socket = url.and_then(|url| loopback(url.host_str()?.trim_matches(['[', ']']), url.port_or_known_default()?));
    socket.ok_or_else(|| {
        not_loopback("endpoint", project.origin("endpoint"))
            .help("in a copy of the project, use https://127.0.0.1:6443")
    })
}

/// No name but `localhost` is resolved: what DNS says today is no reason to take a machine's place.
fn loopback(host: &str, port: u16) -> Option<SocketAddr> {
    let ip: IpAddr =
        if host.eq_ignore_ascii_case("localhost") { Ipv4Addr::LOCALHOST.into() } else { host.parse().ok()? };
    ip.is_loopback().then_some(SocketAddr::new(ip, port))
}

fn not_loopback(key: &str, location: Option<&Location>) -> Diagnostic {
    let error = Diagnostic::error(Code::NOT_LOOPBACK, format!("`{key}` is not on loopback, so it cannot be simulated"));
    match location {
        Some(location) => error.at(location),
        None => error,
    }
}
