//! What a booting machine says about itself.

use std::fmt;

use talforge_config::Arch;
use talforge_project::{normal_mac, normal_uuid};

/// What boards report when their maker set no UUID. Many machines share these.
const UNSET_UUIDS: [&str; 4] = [
    "00000000-0000-0000-0000-000000000000",
    "ffffffff-ffff-ffff-ffff-ffffffffffff",
    "03000200-0400-0500-0006-000700080009",
    "00020003-0004-0005-0006-000700080009",
];

/// The MAC and UUID are in the project's spelling. They are only the client's word, and prove nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientIdentity {
    /// Of the card that is booting, which need not be the one that the project lists.
    pub mac: Option<String>,
    /// From SMBIOS. `None` also for the values that many boards share.
    pub uuid: Option<String>,
    /// `None` if it was not given, or is one that Talos does not run on.
    pub arch: Option<Arch>,
}

impl ClientIdentity {
    pub(super) fn new(mac: Option<String>, uuid: Option<String>, arch: Option<Arch>) -> Self {
        Self { mac, uuid: uuid.filter(|uuid| !UNSET_UUIDS.contains(&uuid.as_str())), arch }
    }

    /// Reads `mac=…&uuid=…&arch=…`. iPXE leaves a value empty where it knows none.
    pub(super) fn from_query(query: &str) -> Result<Self, &'static str> {
        let value = |name: &str| {
            let mut pairs = url::form_urlencoded::parse(query.as_bytes());
            pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value)
        };
        let mac = value("mac").map(|text| normal_mac(&text).ok_or("mac is not a MAC address")).transpose()?;
        let uuid = value("uuid").map(|text| normal_uuid(&text).ok_or("uuid is not a UUID")).transpose()?;
        let arch = match value("arch").as_deref() {
            None => None,
            // A BIOS build of iPXE says i386 on any processor.
            Some("amd64" | "x86_64" | "i386") => Some(Arch::Amd64),
            Some("arm64" | "aarch64") => Some(Arch::Arm64),
            Some(_) => return Err("arch is neither amd64 nor arm64"),
        };
        match Self::new(mac, uuid, arch) {
            Self { mac: None, uuid: None, .. } => Err("give mac or uuid"),
            identity => Ok(identity),
        }
    }

    /// `None` if the machine gave no UUID. Firmware disagrees on its byte order, so either order counts.
    pub(super) fn has_uuid(&self, listed: &str) -> Option<bool> {
        self.uuid.as_deref().map(|own| own == listed || other_byte_order(own).as_deref() == Some(listed))
    }

    /// An entry for the `nodes` of talforge.yaml.
    pub fn node_entry(&self) -> String {
        let digits = self.mac.as_ref().or(self.uuid.as_ref()).map(|id| id.replace([':', '-'], "")).unwrap_or_default();
        let mut entry = format!("- {{name: node-{}, role: worker", &digits[digits.len().saturating_sub(6)..]);
        match (&self.mac, &self.uuid) {
            (Some(mac), _) => entry += &format!(", mac: \"{mac}\""),
            (None, Some(uuid)) => entry += &format!(", uuid: \"{uuid}\""),
            (None, None) => {}
        }
        if self.arch == Some(Arch::Arm64) {
            entry += ", arch: arm64";
        }
        entry + "}"
    }
}

impl fmt::Display for ClientIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.mac, &self.uuid) {
            (Some(mac), Some(uuid)) => write!(f, "{mac} (uuid {uuid})"),
            (Some(id), None) | (None, Some(id)) => f.write_str(id),
            (None, None) => f.write_str("a nameless machine"),
        }
    }
}

/// SMBIOS and PXE store a UUID's first three fields little-endian.
pub(super) fn other_byte_order(uuid: &str) -> Option<String> {
    let mut bytes = [0; 16];
    hex::decode_to_slice(uuid.replace('-', ""), &mut bytes).ok()?;
    for field in [0..4, 4..6, 6..8] {
        bytes[field].reverse();
    }
    normal_uuid(&hex::encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_names_a_machine_in_any_spelling() {
        for query in ["mac=52-54-00-AB-00-11&uuid=&arch=arm64", "arch=arm64&mac=52%3A54%3A00%3Aab%3A00%3A11"] {
            let entry = ClientIdentity::from_query(query).unwrap().node_entry();
            assert_eq!(entry, r#"- {name: node-ab0011, role: worker, mac: "52:54:00:ab:00:11", arch: arm64}"#);
        }
    }

    #[test]
    fn a_query_that_names_no_machine_is_refused() {
        let unset = format!("uuid={}", UNSET_UUIDS[0]);
        for query in ["", "mac=", "mac=52:54", "mac=%0Ashell", "uuid=1", "mac=525400000011&arch=riscv64", &unset] {
            assert!(ClientIdentity::from_query(query).is_err(), "{query}");
        }
    }
}
