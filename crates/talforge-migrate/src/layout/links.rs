//! The items of `machine.network.interfaces` as link, DHCP and VIP documents.
//!
//! A migration must keep what the node does. An import must give what talhelper gave, which is less. They share
//! the translation, and differ where it asks for its [`Style`].

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::ops::RangeFrom;

use talforge_config::yaml::edit::{self, Entry};
use talforge_config::yaml::{Kind, Node};

/// Whose translation to make.
pub struct Style<'a> {
    /// Keeps what the node did. talhelper's translation drops some fields and writes no empty link.
    faithful: bool,
    read: &'a dyn Fn(&str) -> String,
}

impl<'a> Style<'a> {
    pub(crate) fn faithful() -> Self {
        Self { faithful: true, read: &|text| text.to_owned() }
    }

    /// `read` gives the value of a text that holds variables. The documents keep the variables.
    pub fn talhelper(read: &'a dyn Fn(&str) -> String) -> Self {
        Self { faithful: false, read }
    }
}

/// The result of [`convert`].
#[derive(Default)]
pub struct Converted {
    /// In the order of the interfaces. Their keys keep the places, and so the comments, of the legacy ones.
    pub documents: Vec<Node>,
    /// The keys that no document holds.
    pub lost: Vec<Node>,
}

/// Translates the items of an interface list. It never fails: the caller decides what a lost key means.
pub fn convert(interfaces: &[Node], style: &Style) -> Converted {
    let names = interfaces.iter().filter_map(|device| device.get("interface")?.text()).map(style.read).collect();
    let mut converter = Converter { style, names, numbers: HashMap::new(), out: Converted::default() };
    for device in interfaces {
        converter.device(device);
    }
    converter.out
}

/// Legacy keys, with their names in a `BondConfig`.
const BOND_OPTIONS: [(&str, &str); 24] = [
    ("mode", "bondMode"),
    ("xmitHashPolicy", "xmitHashPolicy"),
    ("lacpRate", "lacpRate"),
    ("miimon", "miimon"),
    ("updelay", "updelay"),
    ("downdelay", "downdelay"),
    ("useCarrier", "useCarrier"),
    ("arpInterval", "arpInterval"),
    ("arpIPTarget", "arpIpTargets"),
    ("arpValidate", "arpValidate"),
    ("arpAllTargets", "arpAllTargets"),
    ("failOverMac", "failOverMac"),
    ("adSelect", "adSelect"),
    ("adActorSysPrio", "adActorSysPrio"),
    ("adUserPortKey", "adUserPortKey"),
    ("primaryReselect", "primaryReselect"),
    ("resendIgmp", "resendIGMP"),
    ("minLinks", "minLinks"),
    ("lpInterval", "lpInterval"),
    ("packetsPerSlave", "packetsPerSlave"),
    ("numPeerNotif", "numPeerNotif"),
    ("tlbDynamicLb", "tlbLogicalLb"),
    ("allSlavesActive", "allSlavesActive"),
    ("peerNotifyDelay", "peerNotifDelay"),
];

/// Selector keys, with what they match in CEL.
const SELECTORS: [(&str, &str); 5] = [
    ("hardwareAddr", "mac(link.hardware_addr)"),
    ("permanentAddr", "mac(link.permanent_addr)"),
    ("busPath", "link.bus_path"),
    ("driver", "link.driver"),
    ("pciID", "link.pciid"),
];

fn entry(key: &str, value: Node) -> Entry {
    (Node::string(key), value)
}

fn map(entries: impl IntoIterator<Item = Entry>) -> Node {
    Node::new(Kind::Map(entries.into_iter().collect()))
}

/// Gives a new node the place of the one that it stands for, so that comments follow it.
fn placed(mut node: Node, like: &Node) -> Node {
    node.location = like.location.clone();
    node
}

fn text(node: &Node) -> &str {
    node.text().unwrap_or_default()
}

struct Converter<'a> {
    style: &'a Style<'a>,
    /// The names of links that are taken, by the list or by an earlier made-up name.
    names: HashSet<String>,
    /// For each prefix of a made-up name, the numbers that have not been tried.
    numbers: HashMap<&'static str, RangeFrom<usize>>,
    out: Converted,
}

impl Converter<'_> {
    fn read(&self, node: &Node) -> String {
        (self.style.read)(text(node))
    }

    /// An entry that is written and not null.
    fn written<'n>(&self, parent: &'n Node, key: &str) -> Option<&'n Entry> {
        parent.merged_entries().into_iter().find(|(name, value)| name.text() == Some(key) && !value.is_null())
    }

    /// The value of an entry that is not empty, 0 or null.
    fn set<'n>(&self, parent: &'n Node, key: &str) -> Option<&'n Node> {
        let (_, value) = self.written(parent, key)?;
        let is_zero = match value.scalar() {
            Some(_) => matches!(self.read(value).as_str(), "" | "0" | "0s"),
            None => value.is_seq() && value.items().is_empty(),
        };
        (!is_zero).then_some(value)
    }

    fn items<'n>(&self, parent: &'n Node, key: &str) -> &'n [Node] {
        self.set(parent, key).map_or(&[], Node::items)
    }

    fn flag(&self, parent: &Node, key: &str) -> Option<bool> {
        Node::plain(self.read(self.set(parent, key)?)).as_bool()
    }

    /// The entry under a new name, and with a new value, at its old place.
    fn renamed(&self, parent: &Node, from: &str, to: &str, value: Node) -> Entry {
        let key = self.written(parent, from).map_or(Node::string(to), |(key, _)| placed(Node::string(to), key));
        (key, value)
    }

    fn moved(&self, parent: &Node, from: &str, to: &str) -> Option<Entry> {
        Some(self.renamed(parent, from, to, self.set(parent, from)?.clone()))
    }

    fn list(&self, parent: &Node, from: &str, to: &str, items: Vec<Node>) -> Option<Entry> {
        (!items.is_empty()).then(|| self.renamed(parent, from, to, Node::seq(items)))
    }

    /// Reports those of these keys that ask for something.
    fn lose(&mut self, parent: &Node, keys: &[&str]) {
        for key in keys {
            if self.set(parent, key).is_some() && self.flag(parent, key) != Some(false) {
                self.out.lost.extend(self.written(parent, key).map(|(key, _)| key.clone()));
            }
        }
    }

    fn document(&mut self, kind: &str, name: &Node, body: impl IntoIterator<Item = Entry>) {
        let name = entry("name", name.clone());
        self.out.documents.push(edit::document_of(kind, std::iter::once(name).chain(body)));
    }

    fn device(&mut self, device: &Node) {
        let first = self.out.documents.len();
        self.lose(device, &["ignore", "bridgePort"]);
        if self.style.faithful && self.flag(device, "ignore") == Some(true) {
            return;
        }
        let name = self.name(device);
        if let Some(selector) = self.set(device, "deviceSelector") {
            self.alias(&name, selector);
        }
        self.link(device, &name);
        self.services(device, &name);
        for vlan in self.items(device, "vlans") {
            self.vlan(vlan, &name);
        }
        // The comment above a device belongs above its first document.
        let entries = self.out.documents.get_mut(first).and_then(edit::entries_mut);
        if let Some((key, _)) = entries.and_then(|entries| entries.first_mut()) {
            key.location = device.location.clone();
        }
    }

    /// A document needs a name, which a device with a selector lacks.
    fn name(&mut self, device: &Node) -> Node {
        if let Some(name) = self.set(device, "interface") {
            return name.clone();
        }
        let kinds = [("bond", "bond"), ("bridge", "br"), ("wireguard", "wg")];
        let prefix = kinds.iter().find(|(key, _)| self.set(device, key).is_some()).map_or("ethSel", |(_, name)| name);
        // Only finitely many names are taken, so the search ends.
        let mut candidates = self.numbers.entry(prefix).or_insert(0..).map(|index| format!("{prefix}{index}"));
        Node::string(candidates.find(|name| self.names.insert(name.clone())).unwrap_or_default())
    }

    fn alias(&mut self, name: &Node, selector: &Node) {
        let glob = |(key, property): &(&str, &str)| {
            let pattern = text(self.set(selector, key)?).replace('\\', "\\\\").replace('"', "\\\"");
            Some(format!("glob(\"{pattern}\", {property})"))
        };
        let mut tests: Vec<String> = SELECTORS.iter().filter_map(glob).collect();
        tests.extend(self.flag(selector, "physical").map(|physical| match (physical, self.style.faithful) {
            (true, true) => "link.type == 1 && link.kind == \"\"".to_owned(),
            (false, true) => "(link.type != 1 || link.kind != \"\")".to_owned(),
            (true, false) => "link.type == 1".to_owned(),
            (false, false) => "link.type != 1".to_owned(),
        }));
        if !tests.is_empty() {
            let key = placed(Node::string("match"), selector);
            self.document("LinkAliasConfig", name, [entry("selector", map([(key, Node::string(tests.join(" && ")))]))]);
        }
    }

    fn link(&mut self, device: &Node, name: &Node) {
        let common = self.common(device);
        let mut bodies = Vec::new();
        bodies.extend(self.set(device, "bond").map(|bond| ("BondConfig", self.bond(bond, name))));
        bodies.extend(self.set(device, "bridge").map(|bridge| ("BridgeConfig", self.bridge(bridge))));
        bodies.extend(self.set(device, "wireguard").map(|wireguard| ("WireguardConfig", self.wireguard(wireguard))));
        if !self.style.faithful {
            self.lose(device, &["dummy"]);
        } else if self.flag(device, "dummy") == Some(true) {
            bodies.push(("DummyLinkConfig", Vec::new()));
        }
        if bodies.is_empty() && self.style.faithful {
            bodies.push(("LinkConfig", vec![entry("up", Node::bool(true))]));
        } else if bodies.is_empty() && !common.is_empty() {
            bodies.push(("LinkConfig", Vec::new()));
        }
        for (kind, body) in bodies {
            self.document(kind, name, body.into_iter().chain(common.clone()));
        }
    }

    /// The MTU, addresses and routes, which every kind of link has.
    fn common(&mut self, link: &Node) -> Vec<Entry> {
        let cidr = if self.style.faithful { self.set(link, "cidr") } else { None };
        if cidr.is_none() {
            self.lose(link, &["cidr"]);
        }
        let addresses = self.items(link, "addresses").iter().chain(cidr).map(|item| self.address(item)).collect();
        let routes = self.items(link, "routes").iter().map(|route| self.route(route)).collect();
        let lists = [self.list(link, "addresses", "addresses", addresses), self.list(link, "routes", "routes", routes)];
        self.moved(link, "mtu", "mtu").into_iter().chain(lists.into_iter().flatten()).collect()
    }

    fn address(&self, address: &Node) -> Node {
        let value = self.read(address);
        let length = match (value.contains('/'), value.contains(':')) {
            (true, _) => "",
            (false, true) => "/128",
            (false, false) => "/32",
        };
        let prefix = placed(Node::string(format!("{}{length}", text(address))), address);
        placed(map([(placed(Node::string("address"), address), prefix)]), address)
    }

    fn route(&self, route: &Node) -> Node {
        let is_default = |network: &Node| matches!(self.read(network).as_str(), "0.0.0.0/0" | "::/0");
        // The gateway tells a default route's family.
        let is_implied = !self.style.faithful || self.set(route, "gateway").is_some();
        let destination = self.moved(route, "network", "destination").filter(|(_, to)| !(is_implied && is_default(to)));
        let rest = ["gateway", "source", "metric", "mtu"].map(|key| self.moved(route, key, key));
        placed(map(destination.into_iter().chain(rest.into_iter().flatten())), route)
    }

    fn bond(&mut self, bond: &Node, name: &Node) -> Vec<Entry> {
        self.lose(bond, &["primary", "adActorSystem"]);
        let mut links = self.items(bond, "interfaces").to_vec();
        for (index, selector) in self.items(bond, "deviceSelectors").iter().enumerate() {
            let member = Node::string(format!("{}-m{index}", text(name)));
            self.alias(&member, selector);
            links.push(member);
        }
        let options = BOND_OPTIONS.iter().filter_map(|(from, to)| self.moved(bond, from, to));
        self.list(bond, "interfaces", "links", links).into_iter().chain(options).collect()
    }

    fn bridge(&self, bridge: &Node) -> Vec<Entry> {
        let stp = self.set(bridge, "stp").and_then(|stp| self.moved(stp, "enabled", "enabled"));
        let vlan = self.set(bridge, "vlan").filter(|vlan| self.flag(vlan, "vlanFiltering") == Some(true));
        let filtering = vlan.and_then(|vlan| self.moved(vlan, "vlanFiltering", "filtering"));
        let nested = [("stp", stp), ("vlan", filtering)];
        let nested = nested.into_iter().filter_map(|(key, inner)| Some(self.renamed(bridge, key, key, map([inner?]))));
        self.moved(bridge, "interfaces", "links").into_iter().chain(nested).collect()
    }

    fn wireguard(&mut self, wireguard: &Node) -> Vec<Entry> {
        let mut peers = Vec::new();
        for peer in self.items(wireguard, "peers") {
            // The document takes an address, never a name.
            let is_address = self.set(peer, "endpoint").is_some_and(|to| self.read(to).parse::<SocketAddr>().is_ok());
            if !is_address {
                self.lose(peer, &["endpoint"]);
            }
            let keys = ["publicKey", "endpoint", "persistentKeepaliveInterval", "allowedIPs"];
            let kept = keys.into_iter().filter(|key| is_address || *key != "endpoint");
            peers.push(placed(map(kept.filter_map(|key| self.moved(peer, key, key))), peer));
        }
        let options = ["privateKey", "listenPort", "firewallMark"].map(|key| self.moved(wireguard, key, key));
        options.into_iter().flatten().chain(self.list(wireguard, "peers", "peers", peers)).collect()
    }

    fn vlan(&mut self, vlan: &Node, parent: &Node) {
        let Some(id) = self.moved(vlan, "vlanId", "vlanID") else { return };
        let name = Node::string(format!("{}.{}", text(parent), text(&id.1)));
        let common = self.common(vlan);
        self.document("VLANConfig", &name, [id, entry("parent", parent.clone())].into_iter().chain(common));
        self.services(vlan, &name);
    }

    /// The DHCP and VIP documents of a link.
    fn services(&mut self, link: &Node, name: &Node) {
        if self.flag(link, "dhcp") == Some(true) {
            self.dhcp(self.set(link, "dhcpOptions").unwrap_or(&Node::null()), name);
        }
        let Some(vip) = self.set(link, "vip") else { return };
        let Some(address) = self.set(vip, "ip") else { return };
        let hcloud = if self.style.faithful { self.set(vip, "hcloud") } else { None };
        let token = hcloud.and_then(|hcloud| self.moved(hcloud, "apiToken", "apiToken"));
        self.lose(vip, if token.is_some() { &["equinixMetal"] } else { &["equinixMetal", "hcloud"] });
        let kind = if token.is_some() { "HCloudVIPConfig" } else { "Layer2VIPConfig" };
        self.document(kind, address, [entry("link", name.clone())].into_iter().chain(token));
    }

    fn dhcp(&mut self, options: &Node, name: &Node) {
        let duid = if self.style.faithful { self.moved(options, "duidv6", "duidRaw") } else { None };
        if duid.is_none() {
            self.lose(options, &["duidv6"]);
        }
        for (kind, family, default, duid) in
            [("DHCPv4Config", "ipv4", true, None), ("DHCPv6Config", "ipv6", false, duid)]
        {
            if self.flag(options, family).unwrap_or(default) {
                // A legacy device sends no identifier, and a document its MAC: the server could give another lease.
                let identifier = entry("clientIdentifier", Node::plain(if duid.is_some() { "duid" } else { "none" }));
                let identifier = self.style.faithful.then_some(identifier);
                let body = [self.moved(options, "routeMetric", "routeMetric"), identifier, duid];
                self.document(kind, name, body.into_iter().flatten());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use talforge_config::{Source, yaml};

    const INTERFACES: &str = "
- {deviceSelector: {driver: igb, physical: true}, dhcp: true, vip: {ip: 10.0.0.9, hcloud: {apiToken: t}}}
- {interface: eth1, ignore: true}
- interface: bond0
  bond: {mode: 802.3ad, miimon: 0, primary: eth2, deviceSelectors: [{busPath: '0000:01:*'}]}
  vlans: [{vlanId: 7, addresses: [10.0.7.2], routes: [{network: 0.0.0.0/0, gateway: 10.0.7.1}]}]
";

    fn converted(style: &Style) -> String {
        let interfaces = yaml::parse(&Source::new("interfaces", INTERFACES)).unwrap();
        let Converted { documents, lost } = convert(interfaces[0].items(), style);
        let documents = documents.iter().map(|document| format!("{}\n", document.to_json()));
        let lost: Vec<_> = lost.iter().map(text).collect();
        format!("{}lost: {lost:?}", documents.collect::<String>().replace(r#""apiVersion":"v1alpha1","#, ""))
    }

    #[test]
    fn the_faithful_style_keeps_what_the_node_did() {
        insta::assert_snapshot!(converted(&Style::faithful()), @r#"
        {"kind":"LinkAliasConfig","name":"ethSel0","selector":{"match":"glob(\"igb\", link.driver) && link.type == 1 && link.kind == \"\""}}
        {"kind":"LinkConfig","name":"ethSel0","up":true}
        {"kind":"DHCPv4Config","name":"ethSel0","clientIdentifier":"none"}
        {"kind":"HCloudVIPConfig","name":"10.0.0.9","link":"ethSel0","apiToken":"t"}
        {"kind":"LinkAliasConfig","name":"bond0-m0","selector":{"match":"glob(\"0000:01:*\", link.bus_path)"}}
        {"kind":"BondConfig","name":"bond0","links":["bond0-m0"],"bondMode":"802.3ad"}
        {"kind":"VLANConfig","name":"bond0.7","vlanID":7,"parent":"bond0","addresses":[{"address":"10.0.7.2/32"}],"routes":[{"gateway":"10.0.7.1"}]}
        lost: ["ignore", "primary"]
        "#);
    }

    #[test]
    fn talhelpers_style_drops_what_talhelper_drops() {
        insta::assert_snapshot!(converted(&Style::talhelper(&|text| text.to_owned())), @r#"
        {"kind":"LinkAliasConfig","name":"ethSel0","selector":{"match":"glob(\"igb\", link.driver) && link.type == 1"}}
        {"kind":"DHCPv4Config","name":"ethSel0"}
        {"kind":"Layer2VIPConfig","name":"10.0.0.9","link":"ethSel0"}
        {"kind":"LinkAliasConfig","name":"bond0-m0","selector":{"match":"glob(\"0000:01:*\", link.bus_path)"}}
        {"kind":"BondConfig","name":"bond0","links":["bond0-m0"],"bondMode":"802.3ad"}
        {"kind":"VLANConfig","name":"bond0.7","vlanID":7,"parent":"bond0","addresses":[{"address":"10.0.7.2/32"}],"routes":[{"gateway":"10.0.7.1"}]}
        lost: ["hcloud", "ignore", "primary"]
        "#);
    }
}
