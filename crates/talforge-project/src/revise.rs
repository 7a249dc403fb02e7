//! What a program that rewrites a project needs: the state before each fragment, and a trial of its changes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use talforge_config::{Config, Diagnostics};

use crate::fragment::{Fragment, Prepared};
use crate::tree::{Changed, Tree};
use crate::{Node, Project};

impl Project {
    /// The project with these files written, or removed where there is no content. Nothing on disk changes.
    pub fn with_changes(&self, changes: BTreeMap<PathBuf, Option<Vec<u8>>>) -> Result<Self, Diagnostics> {
        let tree = Arc::new(Tree::Changed(Changed::new(&self.tree, changes)));
        let changed = Self::opened_with(&self.dir, tree, self.opener.again(self.opener.is_keyless()))?;
        // Decrypting the bundle again could mean another call to a key service.
        if changed.bundle_source == self.bundle_source {
            let _ = changed.bundle.set(self.bundle().cloned());
        }
        Ok(changed)
    }

    /// Each fragment that reaches a node, with the config before and after it. It ends where one cannot be merged.
    pub fn steps(&self, node: &Node) -> Vec<(&Fragment, Config, Config)> {
        let base = self.secrets().map(|secrets| self.base(secrets, node));
        let Some(mut config) = base.ok().and_then(|base| base.config().cloned()) else { return Vec::new() };
        let mut steps = Vec::new();
        for fragment in self.fragments_of(node) {
            let before = config.clone();
            if let Prepared::Patch(patch) = &*fragment.prepare(self, node, true).0
                && config.apply(patch).is_err()
            {
                break;
            }
            steps.push((fragment, before, config.clone()));
        }
        steps
    }
}
