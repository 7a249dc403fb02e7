//! What tells one machine from another before it has a config.

use talforge_config::Role;
use talforge_config::identity::{normal_mac, normal_uuid};

/// A machine's SMBIOS UUID and hardware addresses, in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// `None` if the firmware has none.
    pub uuid: Option<String>,
    /// Of its physical links: those in use, and those that a bond hides.
    pub macs: Vec<String>,
}

/// How a machine differs from the one that was meant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its {what} is {found}, not {expected}")]
pub struct WrongMachine {
    what: &'static str,
    expected: String,
    found: String,
}

impl WrongMachine {
    pub(crate) fn role(expected: Role, found: Role) -> Self {
        Self { what: "role", expected: expected.to_string(), found: found.to_string() }
    }
}

impl Identity {
    /// Each value that is given must match. A machine that reports none does not.
    pub fn check(&self, mac: Option<&str>, uuid: Option<&str>) -> Result<(), WrongMachine> {
        compare("MAC address", mac, &self.macs, normal_mac)?;
        compare("UUID", uuid, self.uuid.as_slice(), normal_uuid)
    }
}

fn compare(
    what: &'static str,
    expected: Option<&str>,
    found: &[String],
    normal: fn(&str) -> Option<String>,
) -> Result<(), WrongMachine> {
    let spelling = |text: &str| normal(text).unwrap_or_else(|| text.to_lowercase());
    match expected {
        Some(expected) if !found.iter().any(|found| spelling(found) == spelling(expected)) => {
            let found = if found.is_empty() { "unknown".to_owned() } else { found.join(" or ") };
            Err(WrongMachine { what, expected: expected.to_owned(), found })
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_given_value_must_match_in_any_spelling() {
        let identity = Identity { uuid: None, macs: vec!["52:54:00:00:00:0a".into(), "52:54:00:00:00:0b".into()] };
        assert_eq!(identity.check(None, None), Ok(()));
        assert_eq!(identity.check(Some("52-54-00-00-00-0B"), None), Ok(()));
        insta::assert_snapshot!(identity.check(Some("52:54:00:00:00:0c"), None).unwrap_err(),
            @"its MAC address is 52:54:00:00:00:0a or 52:54:00:00:00:0b, not 52:54:00:00:00:0c");
        insta::assert_snapshot!(identity.check(Some("52:54:00:00:00:0a"), Some("1234")).unwrap_err(),
            @"its UUID is unknown, not 1234");
    }
}
