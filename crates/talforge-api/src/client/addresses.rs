//! Which of a machine's addresses its kubelet can use.

use std::net::IpAddr;

use talforge_config::validate::Filter;

use super::Client;
use crate::Result;
use crate::proto::specs;

impl Client {
    /// Says which addresses the machine has, if Talos finds none among them for the kubelet. It only logs that.
    pub(crate) async fn lacks_node_address(&self) -> Result<Option<String>> {
        let (filters, lists) =
            futures::try_join!(self.list::<specs::NodeIpConfig>(), self.list::<specs::NodeAddress>())?;
        let addresses = |id: &str| -> Option<Vec<IpAddr>> {
            let list = lists.iter().find(|list| list.id == id)?;
            Some(list.spec.addresses.iter().filter_map(|address| ip(&address.ip)).collect())
        };
        let (Some(filter), Some(all), Some(usable)) =
            (filters.first(), addresses("routed"), addresses("routed-no-k8s"))
        else {
            return Ok(None);
        };
        let specs::NodeIpConfig { valid_subnets, exclude_subnets } = &filter.spec;
        let [valid, excluded] =
            [valid_subnets, exclude_subnets].map(|list| Filter::of(list.iter().map(String::as_str)));
        let is_taken = |&ip: &IpAddr| valid.picks(ip) && !excluded.picks(ip);
        if all.is_empty() || usable.iter().any(is_taken) {
            return Ok(None);
        }
        let own = all.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
        let matching = all.iter().find(|&ip| !usable.contains(ip) && valid.picks(*ip));
        let holds = |subnet: &str, ip| Filter::of([subnet].into_iter()).picks(ip);
        let subnet = matching.and_then(|&ip| exclude_subnets.iter().find(|subnet| holds(subnet, ip)));
        Ok(Some(match subnet {
            Some(subnet) => format!("it has {own}, and Kubernetes uses {}", crate::error::printable(subnet)),
            None => format!("it has {own}, and needs one in {}", crate::error::printable(&valid_subnets.join(", "))),
        }))
    }
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
