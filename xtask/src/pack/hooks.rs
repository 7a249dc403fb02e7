//! Stops the extraction at upstream code that changes decoding, merging or printing and that nobody has read yet.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

const REVIEWED: &str = include_str!("reviewed-hooks.txt");
const HOOKS: [&str; 6] = ["MarshalYAML", "UnmarshalYAML", "MarshalText", "UnmarshalText", "IsZero", "Merge"];

/// Helpers such as `mergeDevice` count, because a `Merge` method may only call them.
pub fn is_hook(method: &str) -> bool {
    HOOKS.contains(&method) || method.starts_with("merge")
}

/// The hooks that an extraction met: a type's name and a digest of its hook methods.
#[derive(Default)]
pub struct Met(BTreeSet<String>);

impl Met {
    pub fn add(&mut self, name: &str, methods: &BTreeMap<String, String>) {
        let code: String =
            methods.iter().filter(|(method, _)| is_hook(method)).map(|(_, code)| code.as_str()).collect();
        if !code.is_empty() {
            // Both spellings are one type, and a change from one to the other needs no second reading.
            let digest = Sha256::digest(code.replace("interface { }", "any"));
            self.0.insert(format!("{name} {}", hex::encode(&digest[..4])));
        }
    }

    pub fn check(&self) -> Result<()> {
        let unread: Vec<&str> =
            self.0.iter().map(String::as_str).filter(|met| !REVIEWED.lines().any(|line| line == *met)).collect();
        ensure!(
            unread.is_empty(),
            "these types have new or changed hooks. Read them, make talforge do the same, and add these lines to \
             xtask/src/pack/reviewed-hooks.txt:\n{}",
            unread.join("\n")
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_hook_stops_the_extraction() {
        let mut met = Met::default();
        met.add("cel.Expression", &[("String".into(), "changed".into())].into());
        assert!(met.check().is_ok());
        met.add("cel.Expression", &[("Merge".into(), "changed".into())].into());
        assert!(met.check().unwrap_err().to_string().contains("\ncel.Expression "));
    }
}
