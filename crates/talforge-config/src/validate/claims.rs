//! What a config claims on the network, in either layout, so that the nodes of a fleet can be compared.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use super::Membership;
use super::firewall::Firewall;
use super::subnets::{Filter, is_on_a_lan};
use crate::go::netip::Prefix;
use crate::{Component, Config, ImageRef, KubernetesVersion, Location, Place, View, go};

/// The kinds that configure a link, and so have addresses and routes.
pub(super) const LINK_KINDS: &[&str] = &[
    "LinkConfig",
    "BondConfig",
    "BridgeConfig",
    "DummyLinkConfig",
    "VLANConfig",
    "VRFConfig",
    "VethConfig",
    "WireguardConfig",
];

pub(super) const VIP_KINDS: &[&str] = &["Layer2VIPConfig", "HCloudVIPConfig"];

/// The subnets from which the kubelet picks the node's addresses.
pub(super) const NODE_SUBNETS: Place =
    Place::new("machine.kubelet.nodeIP.validSubnets", "KubeNodeConfig", "nodeIP.validSubnets");

/// A value, and the line to blame if it clashes with that of another node.
pub struct Claim<T> {
    /// In a form that compares by meaning: parsed, or in lower case.
    pub value: T,
    /// Where the config has it, which may be in the base config.
    pub location: Location,
}

/// What must be unique in a fleet, or must fit the other nodes. A value that does not parse is left to validation.
pub struct Claims {
    /// The name that the node registers with Kubernetes, if the config fixes it.
    pub hostname: Option<Claim<String>>,
    /// Static addresses, but for those that machines may rightly share.
    pub addresses: Vec<Claim<IpAddr>>,
    /// Control planes share these, but no node may have one as its own address.
    pub virtual_ips: Vec<Claim<IpAddr>>,
    /// MACs that the config gives to bonds and bridges.
    pub macs: Vec<Claim<String>>,
    /// The version in its image's tag. None if the tag is no version.
    pub kubelet: Option<Claim<KubernetesVersion>>,
    /// Likewise. None also if the config names no API server, as a worker's need not.
    pub api_server: Option<Claim<KubernetesVersion>>,
    /// What it says of the cluster.
    pub membership: Membership,
    /// None if its host is a name other than `localhost`.
    pub endpoint: Option<Claim<SocketAddr>>,
    /// See [`Config::api_port`].
    pub api_port: u16,
    /// Its port, or None if it is off.
    pub kube_prism: Claim<Option<u16>>,
    /// The UDP port of Flannel's VXLAN, if a control plane with this config deploys that.
    pub flannel_port: Option<u16>,
    /// Whether a control plane with this config deploys kube-proxy.
    pub has_kube_proxy: bool,
    /// Its traffic to other such nodes goes through a tunnel.
    pub has_kubespan: bool,
    /// None if every port is open.
    pub firewall: Option<Firewall>,
    node_subnets: Option<Filter>,
}

impl Claims {
    /// Reads them from a finished config, valid or not.
    pub fn of(config: &Config) -> Self {
        let links = links(config);
        let on_network = || links.iter().filter(|link| !link.is_private);
        let addresses = on_network().flat_map(Link::addresses).filter_map(|place| claim(place, own_address));
        let macs = on_network().filter(|link| !link.is_legacy).map(|link| link.view.get("hardwareAddr"));
        let version = |component: Component| claim(component.image_place().read(config), image_version);
        Self {
            hostname: node_name(config),
            addresses: addresses.collect(),
            virtual_ips: virtual_ips(config, &links).filter_map(|place| claim(place, go::net::parse_ip)).collect(),
            macs: macs.filter_map(|place| claim(place, |mac| (!mac.is_empty()).then(|| mac.to_lowercase()))).collect(),
            kubelet: version(Component::Kubelet),
            api_server: version(Component::ApiServer),
            membership: Membership::of(config),
            endpoint: config.endpoint().and_then(|place| claim(place, socket)),
            api_port: config.api_port(),
            kube_prism: Claim { value: config.kube_prism_port(), location: kube_prism_location(config).clone() },
            flannel_port: config.flannel().filter(|&(backend, _)| backend == "vxlan").and_then(|(_, port)| port),
            has_kube_proxy: Component::Proxy.is_enabled(config),
            has_kubespan: config.has_kubespan(),
            firewall: Firewall::of(config),
            node_subnets: NODE_SUBNETS.find(config).map(|list| Filter::of(list.strings())),
        }
    }

    /// The addresses from which other nodes may see this one, given its `address` in the project. Empty if the one that
    /// counts is not known.
    pub fn sources(&self, address: Option<IpAddr>) -> Vec<IpAddr> {
        let own = self.addresses.iter().map(|address| address.value);
        let mut known: Vec<IpAddr> = own.chain(address.filter(|&ip| is_on_a_lan(ip))).collect();
        if self.node_subnets.as_ref().is_some_and(|filter| !known.iter().any(|&ip| filter.picks(ip))) {
            known.clear();
        }
        known
    }
}

fn socket(endpoint: &str) -> Option<SocketAddr> {
    let url = go::url::parse(endpoint)?;
    let ip = if url.hostname() == "localhost" { [127, 0, 0, 1].into() } else { go::net::parse_ip(url.hostname())? };
    Some(SocketAddr::new(ip, url.port().parse().unwrap_or(443)))
}

/// The line that turned it off or moved it, if there is one.
fn kube_prism_location(config: &Config) -> &Location {
    let (switch, port) =
        (config.legacy().get("machine.features.kubePrism.enabled"), Place::KUBE_PRISM_PORT.read(config));
    let deletion = config.deletions().filter(|deletion| deletion.view().document().kind() == "KubePrismConfig").last();
    let own = if switch.is_set() && !switch.bool() { switch } else { port };
    deletion.map_or(own.location(), |deletion| &deletion.location)
}

/// Some of them may be unset.
pub(super) fn virtual_ips<'a>(config: &'a Config, links: &[Link<'a>]) -> impl Iterator<Item = View<'a>> {
    let old = links.iter().filter(|link| link.is_legacy).map(|link| link.view.get("vip.ip"));
    old.chain(documents(config, VIP_KINDS).map(|vip| vip.get("name")))
}

fn claim<T>(place: View<'_>, read: impl FnOnce(&str) -> Option<T>) -> Option<Claim<T>> {
    Some(Claim { value: read(place.str())?, location: place.location().clone() })
}

pub(super) fn documents<'a>(config: &'a Config, kinds: &'a [&str]) -> impl Iterator<Item = View<'a>> {
    config.documents().iter().filter(|document| kinds.contains(&document.kind())).map(|document| document.view())
}

/// Two hostnames that differ only in case, or in a domain that the kubelet leaves out, name one Node.
fn node_name(config: &Config) -> Option<Claim<String>> {
    let is_whole = config.registers_with_fqdn();
    claim(config.hostname()?, |name| Some(if is_whole { name } else { name.split('.').next()? }.to_lowercase()))
}

/// The whole tag counts, so that a message spells the version as the user did.
pub(super) fn image_version(image: &str) -> Option<KubernetesVersion> {
    ImageRef::parse(image).tag_as()
}

/// An address with or without a prefix length.
pub(super) fn link_address(text: &str) -> Option<Prefix> {
    go::net::parse_cidr(text)
        .map(|(ip, bits)| Prefix { ip, bits })
        .or_else(|| go::net::parse_ip(text).map(Prefix::alone))
}

/// None for an address that every machine may have.
pub(super) fn own_address(text: &str) -> Option<IpAddr> {
    Some(link_address(text)?.ip).filter(|ip| match ip {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    })
}

/// A link document, or a legacy interface or VLAN.
pub(super) struct Link<'a> {
    /// Empty for a legacy interface that a selector picks, and for its VLANs.
    pub name: Cow<'a, str>,
    pub view: View<'a>,
    pub is_legacy: bool,
    /// It reaches no other machine, so its addresses may be the same on all of them.
    pub is_private: bool,
}

impl<'a> Link<'a> {
    /// An entry of `machine.network.interfaces` itself, and not one of its VLANs.
    pub fn is_device(&self) -> bool {
        self.is_legacy && !self.view.get("vlanId").is_set()
    }

    /// Its WireGuard settings, if it is such a tunnel.
    pub fn wireguard(&self) -> Option<View<'a>> {
        let is_document = self.view.document().kind() == "WireguardConfig";
        Some(if is_document { self.view } else { self.view.get("wireguard") }).filter(|tunnel| tunnel.is_set())
    }

    /// It is a card, or is built on cards.
    pub fn is_wired(&self) -> bool {
        !self.is_private && self.wireguard().is_none()
    }

    /// Its static addresses, with the deprecated `cidr` of the legacy document.
    pub fn addresses(&self) -> impl Iterator<Item = View<'a>> + use<'a> {
        let is_legacy = self.is_legacy;
        let listed =
            self.view.get("addresses").items().map(move |item| if is_legacy { item } else { item.get("address") });
        listed.chain(Some(self.view.get("cidr")).filter(|cidr| !cidr.is_zero()))
    }
}

/// The links of both layouts, but for legacy interfaces with `ignore: true`.
pub(super) fn links(config: &Config) -> Vec<Link<'_>> {
    let mut links = Vec::new();
    for device in
        config.legacy().get("machine.network.interfaces").items().filter(|device| !device.get("ignore").bool())
    {
        let name = device.get("interface").str();
        let is_lone_bridge = device.get("bridge").is_set() && device.get("bridge.interfaces").is_zero();
        let is_private = name == "lo" || device.get("dummy").bool() || is_lone_bridge;
        links.push(Link { name: name.into(), view: device, is_legacy: true, is_private });
        for vlan in device.get("vlans").items() {
            let name = if name.is_empty() { String::new() } else { format!("{name}.{}", vlan.get("vlanId").int()) };
            links.push(Link { name: name.into(), view: vlan, is_legacy: true, is_private });
        }
    }
    for document in config.documents().iter().filter(|document| LINK_KINDS.contains(&document.kind())) {
        let view = document.view();
        let name = view.get("name").str();
        let is_private = match document.kind() {
            "DummyLinkConfig" | "VethConfig" | "VRFConfig" => true,
            "BridgeConfig" => view.get("links").is_zero(),
            _ => name == "lo",
        };
        links.push(Link { name: name.into(), view, is_legacy: false, is_private });
    }
    links
}
