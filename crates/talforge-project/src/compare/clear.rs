//! The texts that stand in clear in a project, now or in its last commit.

use std::sync::{Arc, Mutex, PoisonError};

use talforge_config::Redactor;
use talforge_config::diff::ClearTexts;

use crate::parallel::lock;
use crate::render::Rules;
use crate::sealed::Opener;
use crate::tree::{Revision, Tree};
use crate::{Node, Project, Rendered};

impl Project {
    /// The values that these configs have in clear, and that the same nodes had in clear at the last commit.
    ///
    /// Without git, or where the commit does not render, there are fewer, and so more is masked.
    pub fn clear_texts(&self, rendered: &[Rendered], redactor: &Redactor) -> ClearTexts {
        let mut clear = ClearTexts::default();
        for item in rendered {
            clear.add(&item.config, redactor);
        }
        let Ok(revision) = Revision::open(&self.dir, "HEAD") else { return clear };
        // What is encrypted there is not in clear, so no key is needed.
        let Ok(past) = Self::opened_with(&self.dir, Arc::new(Tree::Revision(revision)), Opener::without_keys()) else {
            return clear;
        };
        let names: std::collections::HashSet<&str> = rendered.iter().map(|item| item.node.as_str()).collect();
        let nodes: Vec<&Node> = past.nodes.iter().filter(|node| names.contains(node.name.as_str())).collect();
        let mut redactor = redactor.clone();
        past.teach(&mut redactor);
        let clear = Mutex::new(clear);
        past.render_with(&nodes, self.bundle().cloned(), Rules::Skip, |_, item| {
            lock(&clear).add(&item.config, &redactor);
        });
        clear.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
