//! What a change to a project does to its nodes, against a git revision.

mod ciphertext;
mod clear;
mod forecast;
mod notices;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use indexmap::IndexMap;
use serde::Serialize;
use talforge_config::diff::{self, Change};
use talforge_config::{Diagnostics, Role};

pub use forecast::{Forecast, ForecastStep};
pub use notices::{Notice, Subject};

use self::forecast::{Cluster, Judgement};
use self::notices::Side;
use crate::bundle::Bundle;
use crate::parallel::lock;
use crate::render::Rules;
use crate::tree::{Revision, Tree};
use crate::{Node, PROJECT_FILE, Project, Rendered, Selection};

/// Nothing in it is secret.
#[derive(Default, Serialize)]
pub struct Comparison {
    /// Nodes that the revision does not have.
    pub added: Vec<String>,
    /// Nodes that only the revision has.
    pub removed: Vec<String>,
    /// Nodes that are in at least one of `groups`.
    pub changed: Vec<String>,
    /// How many nodes are on both sides and in no group.
    pub unchanged: usize,
    /// Each change stands once, with all the nodes that get it.
    pub groups: Vec<Group>,
    /// Encrypted files that differ, and that there is no key to look into. Also a store that was not asked, if only one
    /// side names it.
    pub ciphertext: Vec<String>,
    /// A key was missing, so there may be changes that are not shown.
    pub partial: bool,
    /// What `apply` would do about all this.
    pub apply: Forecast,
    /// Those of the present project only.
    #[serde(skip)]
    pub warnings: Diagnostics,
}

/// The changes that exactly these nodes get.
#[derive(Serialize)]
pub struct Group {
    /// In the project's order.
    pub nodes: Vec<String>,
    /// What a reviewer should read first.
    pub notices: Vec<Notice>,
    /// The values of the config that differ, redacted.
    pub changes: Vec<Change>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Difference {
    Notice(Notice),
    Change(Change),
}

impl Comparison {
    /// Whether nothing differs. Warnings do not count.
    pub fn is_empty(&self) -> bool {
        [&self.added, &self.removed, &self.changed, &self.ciphertext].iter().all(|list| list.is_empty())
    }
}

impl Project {
    /// Compares the picked nodes with what they were at `revision`, where they need not have been valid.
    pub fn compare(&self, revision: &str, selection: &Selection) -> Result<Comparison, Diagnostics> {
        let Some(past) = self.at_revision(revision)? else {
            let (nodes, nothing) = (self.select(selection)?, HashMap::new());
            let cluster = self.cluster_since(&[], &nothing);
            let fleet = self.render_each(&nodes, |node, rendered| cluster.added(node, &rendered))?;
            let added = nodes.iter().map(|node| node.name.clone()).collect();
            let apply = Forecast::of(nodes.iter().copied().zip(fleet.items));
            let (warnings, partial) = (fleet.warnings, fleet.partial);
            return Ok(Comparison { added, apply, warnings, partial, ..Comparison::default() });
        };
        self.compare_with(&past, selection)
    }

    /// As [`Self::compare`], with an earlier state of the project that is at hand.
    pub fn compare_with(&self, past: &Self, selection: &Selection) -> Result<Comparison, Diagnostics> {
        selection.check(&[self, past])?;
        // A node that changed its role or groups is compared if it matches on either side.
        let picked = [self, past].into_iter().flat_map(|project| selection.pick(&project.nodes));
        let picked: HashSet<&String> = picked.map(|node| &node.name).collect();
        let [now, then] =
            [self, past].map(|side| side.nodes.iter().filter(|node| picked.contains(&node.name)).collect::<Vec<_>>());

        let (bundle, past_bundle) = self.bundles(past)?;
        let earlier = past.render_what_renders(&then, &past_bundle);
        let past_nodes: HashMap<&String, &Node> = then.iter().map(|&node| (&node.name, node)).collect();
        let cluster = self.cluster_since(&past.nodes, &earlier);
        // Made when the first node is done, by when the fragments of all have been read. It knows the secrets of both
        // sides, since a value that was secret then must not be shown now.
        let redactor = OnceLock::new();
        let outcome = self.render_with(&now, Ok(bundle.clone()), Rules::Apply, |node, rendered| {
            let Some(past_node) = past_nodes.get(&node.name) else { return (None, cluster.added(node, &rendered)) };
            let Some(past_rendered) = earlier.get(&node.name) else {
                let unknown = ForecastStep::new("what it needs cannot be told, since it did not render before");
                return (Some(vec![Difference::Notice(notices::mended())]), vec![unknown]);
            };
            let redactor = self.up_to_date(redactor.get_or_init(|| {
                let mut redactor = self.redactor();
                past.teach(&mut redactor);
                redactor
            }));
            let changes = diff::between(&past_rendered.config, &rendered.config, &redactor);
            let before = Side { node: past_node, rendered: past_rendered, secrets: &past_bundle.secrets };
            let after = Side { node, rendered: &rendered, secrets: &bundle.secrets };
            let Judgement { hazards, steps } = cluster.changed(&before, &after, !changes.is_empty(), &redactor);
            let notices = notices::between(&before, &after, &hazards, &redactor).into_iter().map(Difference::Notice);
            (Some(notices.chain(changes.into_iter().map(Difference::Change)).collect()), steps)
        });
        let fleet = outcome.into_fleet()?;

        let ciphertext = ciphertext::changed((past, &then), (self, &now));
        let partial = fleet.partial || past.has_placeholders() || !ciphertext.is_empty();
        let mut comparison = Comparison { ciphertext, partial, warnings: fleet.warnings, ..Comparison::default() };
        let (differences, steps): (Vec<_>, Vec<_>) = fleet.items.into_iter().unzip();
        comparison.take(&now, differences);
        let present: HashSet<&String> = now.iter().map(|node| &node.name).collect();
        let removed = then.iter().copied().filter(|node| !present.contains(&node.name));
        comparison.removed = removed.clone().map(|node| node.name.clone()).collect();
        let left_behind = removed.map(|node| (node, Cluster::removed(node)));
        comparison.apply = Forecast::of(now.iter().copied().zip(steps).chain(left_behind));
        Ok(comparison)
    }

    fn cluster_since<'a>(&self, past: &'a [Node], rendered: &'a HashMap<String, Rendered>) -> Cluster<'a> {
        let is_member = |node: &&Node| node.role == Role::ControlPlane && !node.pool;
        let voters: HashMap<&String, &Node> = past.iter().filter(is_member).map(|node| (&node.name, node)).collect();
        let member = |node: &&'a Node| Some((&rendered.get(&node.name)?.config, &node.settings.talos));
        Cluster {
            voters: voters.len(),
            joining: self.nodes.iter().filter(is_member).filter(|node| !voters.contains_key(&node.name)).count(),
            members: voters.values().filter_map(member).collect(),
            prunes: self.prune_manifests,
        }
    }

    /// None if the project did not exist yet. It is read as keyless, since the key of that time may be gone.
    fn at_revision(&self, revision: &str) -> Result<Option<Self>, Diagnostics> {
        let tree = Tree::Revision(Revision::open(&self.dir, revision)?);
        if tree.lacks(Path::new(PROJECT_FILE)) {
            return Ok(None);
        }
        Self::opened_with(&self.dir, Arc::new(tree), self.opener.again(true)).map(Some).map_err(|errors| {
            let mut errors = self.redact(errors);
            for error in errors.iter_mut() {
                error.message.insert_str(0, &format!("at {revision}: "));
            }
            errors
        })
    }

    /// A placeholder on one side only would look like a change of every key.
    fn bundles(&self, past: &Self) -> Result<(Bundle, Bundle), Diagnostics> {
        let now = self.bundle()?;
        let then = past.bundle().ok().filter(|then| then.missing.is_none() && now.missing.is_none());
        Ok((now.clone(), then.unwrap_or(now).clone()))
    }

    fn render_what_renders(&self, nodes: &[&Node], bundle: &Bundle) -> HashMap<String, Rendered> {
        let all = Mutex::new(HashMap::new());
        // A node with an error is missing from the result, which is all that is said of it.
        self.render_with(nodes, Ok(bundle.clone()), Rules::Skip, |node, rendered| {
            lock(&all).insert(node.name.clone(), rendered);
        });
        all.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Comparison {
    /// `differences` has an entry for each node: None for a new one.
    fn take(&mut self, nodes: &[&Node], differences: Vec<Option<Vec<Difference>>>) {
        let mut nodes_by_difference: IndexMap<Difference, Vec<usize>> = IndexMap::new();
        for (position, (node, differences)) in nodes.iter().zip(differences).enumerate() {
            match differences {
                None => self.added.push(node.name.clone()),
                Some(none) if none.is_empty() => self.unchanged += 1,
                Some(differences) => {
                    self.changed.push(node.name.clone());
                    for difference in differences {
                        nodes_by_difference.entry(difference).or_default().push(position);
                    }
                }
            }
        }
        let mut groups: IndexMap<Vec<usize>, Group> = IndexMap::new();
        for (difference, mut positions) in nodes_by_difference {
            positions.dedup();
            let group = groups.entry(positions).or_insert_with_key(|positions| {
                let nodes = positions.iter().map(|&position| nodes[position].name.clone()).collect();
                Group { nodes, notices: Vec::new(), changes: Vec::new() }
            });
            match difference {
                Difference::Notice(notice) => group.notices.push(notice),
                Difference::Change(change) => group.changes.push(change),
            }
        }
        self.groups = groups.into_values().collect();
        self.groups.sort_by_key(|group| std::cmp::Reverse(group.nodes.len()));
    }
}
