//! A libvirt network's DHCP: its leases, and reserving a node's address in it.

use std::net::Ipv4Addr;

use super::xml::{children, escaped};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Reservation {
    pub network: String,
    pub mac: String,
    pub ip: Ipv4Addr,
}

impl Reservation {
    pub fn to_xml(&self) -> String {
        format!("<host mac='{}' ip='{}'/>", escaped(&self.mac), self.ip)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Network {
    /// The host's own address and the mask. `None` where libvirt runs no DHCP, as on a bridge to the LAN.
    subnet: Option<(Ipv4Addr, u32)>,
    /// MAC and address. The MAC is empty in a reservation by name.
    reserved: Vec<(String, Ipv4Addr)>,
    /// MAC and address, the newest first.
    leases: Vec<(String, Ipv4Addr)>,
}

impl Network {
    /// Reads the output of `net-dumpxml` and `net-dhcp-leases`.
    pub fn parse(xml: &str, leases: &str) -> Result<Self, roxmltree::Error> {
        let document = roxmltree::Document::parse(xml)?;
        let served = children(document.root_element(), "ip").find_map(|ip| {
            let address = ip.attribute("address")?.parse().ok()?;
            Some((address, mask(ip)?, children(ip, "dhcp").next()?))
        });
        let Some((address, mask, dhcp)) = served else { return Ok(Self::default()) };
        let reserved = children(dhcp, "host").filter_map(|host| {
            Some((host.attribute("mac").unwrap_or_default().to_lowercase(), host.attribute("ip")?.parse().ok()?))
        });
        Ok(Self { subnet: Some((address, mask)), reserved: reserved.collect(), leases: parse_leases(leases) })
    }

    pub fn has_dhcp(&self) -> bool {
        self.subnet.is_some()
    }

    /// As it will be once `reservation` is removed.
    pub fn forget(&mut self, reservation: &Reservation) {
        self.reserved.retain(|(mac, ip)| (mac, ip) != (&reservation.mac, &reservation.ip));
    }

    pub fn reserved_for(&self, mac: &str) -> Option<Ipv4Addr> {
        self.reserved.iter().find(|(known, _)| known == mac).map(|(_, ip)| *ip)
    }

    /// The address that a card has, or will get.
    pub fn address_of(&self, mac: &str) -> Option<Ipv4Addr> {
        self.reserved_for(mac).or_else(|| self.leases.iter().find(|(known, _)| known == mac).map(|(_, ip)| *ip))
    }

    /// Whether `ip` has to be reserved for `mac` to get it; or why it cannot be. An address outside the subnet is not
    /// this network's to give, and needs nothing.
    pub fn needs_reservation(&self, mac: &str, ip: Ipv4Addr) -> Result<bool, String> {
        let Some((own, mask)) = self.subnet.filter(|(own, mask)| (own.to_bits() ^ ip.to_bits()) & mask == 0) else {
            return Ok(false);
        };
        let holder =
            |all: &[(String, Ipv4Addr)]| all.iter().find(|it| it.1 == ip && it.0 != mac).map(|it| it.0.clone());
        match (self.reserved_for(mac), holder(&self.reserved), holder(&self.leases)) {
            _ if ip == own || [0, !mask].contains(&(ip.to_bits() & !mask)) => Err("the network itself uses it".into()),
            (Some(reserved), ..) if reserved == ip => Ok(false),
            (Some(reserved), ..) => Err(format!("the network reserves {reserved} for {mac}")),
            (None, Some(_), _) => Err("it is reserved for another machine".into()),
            (None, None, Some(other)) => Err(format!("it is leased to {other}")),
            (None, None, None) => Ok(true),
        }
    }
}

fn mask(ip: roxmltree::Node) -> Option<u32> {
    match (ip.attribute("netmask"), ip.attribute("prefix")) {
        (Some(netmask), _) => netmask.parse().ok().map(Ipv4Addr::to_bits),
        (None, prefix) => Some(!u32::MAX.checked_shr(prefix.unwrap_or("24").parse().ok()?).unwrap_or(0)),
    }
}

fn parse_leases(table: &str) -> Vec<(String, Ipv4Addr)> {
    let mut rows: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    // A row starts with its expiry.
    rows.sort_unstable_by(|a, b| b.cmp(a));
    let leases = rows.iter().filter_map(|row| match row[..] {
        [_date, _time, mac, "ipv4", address, ..] => {
            Some((mac.to_lowercase(), address.split('/').next()?.parse().ok()?))
        }
        _ => None,
    });
    leases.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const XML: &str = "<network><ip family='ipv6' address='fd00::1' prefix='64'><dhcp/></ip>
        <ip address='10.5.0.1' netmask='255.255.255.0'><dhcp><host mac='52:54:00:00:00:0A' ip='10.5.0.10'/></dhcp></ip>
        </network>";
    const LEASES: &str =
        " Expiry Time           MAC address         Protocol   IP address     Hostname   Client ID or DUID
-------------------------------------------------------------------------------------------------
 2026-01-01 10:00:00   52:54:00:00:00:0b   ipv4       10.5.0.20/24   -          -
 2026-01-01 11:00:00   52:54:00:00:00:0b   ipv4       10.5.0.21/24   cp-1       01:52:54:00:00:00:0b
 2026-01-01 12:00:00   52:54:00:00:00:0b   ipv6       fd00::5/64     -          -
";

    #[test]
    fn an_address_is_the_reserved_one_or_the_newest_lease() {
        let network = Network::parse(XML, LEASES).unwrap();
        let address = |last| network.address_of(&format!("52:54:00:00:00:{last}")).map(|ip| ip.octets()[3]);
        assert_eq!(["0a", "0b", "0c"].map(address), [Some(10), Some(21), None]);
        assert!(!Network::parse("<network><forward mode='bridge'/></network>", "").unwrap().has_dhcp());
    }

    #[test]
    fn only_a_free_address_of_the_subnet_is_reserved() {
        let by_prefix = XML.replace("netmask='255.255.255.0'", "prefix='24'");
        assert_eq!(Network::parse(&by_prefix, LEASES), Network::parse(XML, LEASES));
        let network = Network::parse(XML, LEASES).unwrap();
        for (last, ip, expected) in [
            ("0c", "10.5.0.30", Ok(true)),
            ("0b", "10.5.0.21", Ok(true)),
            ("0a", "10.5.0.10", Ok(false)),
            ("0c", "10.5.1.30", Ok(false)),
            ("0a", "10.5.0.30", Err("the network reserves 10.5.0.10 for 52:54:00:00:00:0a")),
            ("0c", "10.5.0.10", Err("it is reserved for another machine")),
            ("0c", "10.5.0.21", Err("it is leased to 52:54:00:00:00:0b")),
            ("0c", "10.5.0.1", Err("the network itself uses it")),
            ("0c", "10.5.0.255", Err("the network itself uses it")),
        ] {
            let answer = network.needs_reservation(&format!("52:54:00:00:00:{last}"), ip.parse().unwrap());
            assert_eq!(answer, expected.map_err(String::from), "{last} {ip}");
        }
    }
}
