//! The note in a domain's metadata that says whose it is and what was made for it.
//!
//! Volumes and address reservations have no metadata of their own, so they are listed here before they are made.

use std::net::Ipv4Addr;

use super::network::Reservation;
use super::spec::Spec;
use super::xml::{children, escaped};

const NAMESPACE: &str = "urn:talforge:machine:1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub cluster: String,
    pub node: String,
    /// False until the volumes are filled. Such a domain has never run.
    pub complete: bool,
    pub pool: String,
    pub volumes: Vec<String>,
    pub reservation: Option<Reservation>,
}

impl Mark {
    pub fn new(spec: &Spec, reserved: Option<Ipv4Addr>) -> Self {
        Self {
            cluster: spec.cluster.clone(),
            node: spec.node.clone(),
            complete: false,
            pool: spec.pool.clone(),
            volumes: spec.volumes(),
            reservation: reserved.map(|ip| Reservation { network: spec.network.clone(), mac: spec.mac.clone(), ip }),
        }
    }

    pub fn to_xml(&self) -> Vec<String> {
        let (cluster, node, pool) = (escaped(&self.cluster), escaped(&self.node), escaped(&self.pool));
        let mut lines = vec![format!(
            "<talforge:machine xmlns:talforge='{NAMESPACE}' cluster='{cluster}' node='{node}' pool='{pool}' complete='{}'>",
            self.complete
        )];
        lines.extend(self.volumes.iter().map(|name| format!("  <talforge:volume name='{}'/>", escaped(name))));
        if let Some(Reservation { network, mac, ip }) = &self.reservation {
            lines.push(format!("  <talforge:reservation network='{}' mac='{mac}' ip='{ip}'/>", escaped(network)));
        }
        lines.push("</talforge:machine>".into());
        lines
    }

    /// `None` for a domain that is somebody else's.
    pub fn read(domain: &str) -> Option<Self> {
        let document = roxmltree::Document::parse(domain).ok()?;
        let metadata = children(document.root_element(), "metadata").next()?;
        let mark = metadata.children().find(|child| child.has_tag_name((NAMESPACE, "machine")))?;
        let text = |element: roxmltree::Node, name: &str| element.attribute(name).map(str::to_owned);
        let reservation = children(mark, "reservation").find_map(|it| {
            Some(Reservation {
                network: text(it, "network")?,
                mac: text(it, "mac")?,
                ip: text(it, "ip")?.parse().ok()?,
            })
        });
        Some(Self {
            cluster: text(mark, "cluster")?,
            node: text(mark, "node")?,
            complete: text(mark, "complete")? != "false",
            pool: text(mark, "pool")?,
            volumes: children(mark, "volume").filter_map(|volume| text(volume, "name")).collect(),
            reservation,
        })
    }

    pub fn is_of(&self, spec: &Spec) -> bool {
        self.cluster == spec.cluster && self.node == spec.node
    }
}
