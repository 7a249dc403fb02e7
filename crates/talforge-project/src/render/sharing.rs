//! Merging a fleet so that nodes with the same leading fragments share that work.
//!
//! The nodes move through their fragments together, and part ways where their next patch differs. Only the configs on
//! the way to the nodes in hand are alive at any time.

use std::sync::Arc;

use indexmap::IndexMap;
use talforge_config::render::Draft;
use talforge_config::{Diagnostic, Secrets};

use crate::fragment::{Fragment, Prepared};
use crate::{Node, Project, parallel};

/// A node, with all that is to be merged for it.
struct Job<'a> {
    /// In the list of nodes that was asked for.
    position: usize,
    node: &'a Node,
    /// In order, each with whether its layer is for other nodes too.
    fragments: Vec<(&'a Fragment, bool)>,
    /// What is wrong with the folders of its layers.
    problems: Vec<Diagnostic>,
}

/// Takes a node's position, and its config with every fragment merged.
type Done<'a> = &'a (dyn Fn(usize, Draft) + Sync);

struct Walk<'a> {
    project: &'a Project,
    done: Done<'a>,
}

/// Calls `done` exactly once for each of `nodes`, on several threads and in any order.
pub(super) fn merge_all(project: &Project, secrets: &Secrets, nodes: &[&Node], done: Done) {
    let jobs = parallel::map(project, nodes.len(), |position| Job::new(project, position, nodes[position]));
    let mut families: IndexMap<_, Vec<&Job>> = IndexMap::new();
    for job in &jobs {
        families.entry(super::base_inputs(job.node)).or_default().push(job);
    }
    let walk = Walk { project, done };
    parallel::for_each(project, families.len(), &|index| {
        let family = &families[index];
        walk.together(project.base(secrets, family[0].node), family.clone(), 0);
    });
}

impl<'a> Job<'a> {
    fn new(project: &'a Project, position: usize, node: &'a Node) -> Self {
        let mut job = Self { position, node, fragments: Vec::new(), problems: Vec::new() };
        for layer in project.layers.of(node) {
            let listing = layer.listing(&project.tree);
            for fragment in &listing.fragments {
                if fragment.reaches(project, node) {
                    job.fragments.push((fragment, !layer.is_for_one_node));
                }
            }
            job.problems.extend_from_slice(&listing.problems);
        }
        job
    }
}

impl Walk<'_> {
    /// Takes `jobs` from their first `merged` fragments to the end.
    ///
    /// The invariant: for every one of `jobs`, `draft` is exactly what its own base and its own first `merged`
    /// fragments would give, findings included. It holds at the start, since a family has the same base. It goes on
    /// holding because jobs stay together only while their next patch is the very same object, and a merge depends on
    /// nothing but the config and the patch. The same file would not be enough: a template gives each node its own
    /// patch, and one node would get another's address.
    ///
    /// Each round merges one more fragment, and a job that has none left drops out, so the loop ends.
    fn together(&self, mut draft: Draft, mut jobs: Vec<&Job>, mut merged: usize) {
        while jobs.len() > 1 {
            let patches =
                parallel::map(self.project, jobs.len(), |index| self.next_shared(&draft, jobs[index], merged));
            merged += 1;
            // `patches` outlives the map, so two equal addresses are one patch.
            let mut branches: IndexMap<usize, (&Prepared, Vec<&Job>)> = IndexMap::new();
            for (job, patch) in jobs.iter().zip(&patches) {
                let Some(patch) = patch else { continue };
                branches.entry(Arc::as_ptr(patch).addr()).or_insert((patch, Vec::new())).1.push(job);
            }
            if branches.len() != 1 {
                return parallel::for_each(self.project, branches.len(), &|index| {
                    let (patch, jobs) = &branches[index];
                    let mut draft = draft.clone();
                    patch.apply_to(&mut draft);
                    self.together(draft, jobs.clone(), merged);
                });
            }
            // Only a fork recurses, so a long run of shared fragments takes no stack.
            let (patch, onward) = &mut branches[0];
            patch.apply_to(&mut draft);
            jobs = std::mem::take(onward);
        }
        if let [job] = jobs[..] {
            self.alone(draft, job, merged);
        }
    }

    /// The job's next patch, if other nodes may have it too. Otherwise the job is taken to its end here and now, so
    /// that a patch for one node is never kept while those of all the others are made.
    fn next_shared(&self, draft: &Draft, job: &Job, merged: usize) -> Option<Arc<Prepared>> {
        let Some(&(fragment, shared)) = job.fragments.get(merged) else {
            self.alone(draft.clone(), job, merged);
            return None;
        };
        let (patch, is_shared) = fragment.prepare(self.project, job.node, shared);
        if is_shared {
            return Some(patch);
        }
        let mut draft = draft.clone();
        patch.apply_to(&mut draft);
        self.alone(draft, job, merged + 1);
        None
    }

    fn alone(&self, mut draft: Draft, job: &Job, merged: usize) {
        for &(fragment, shared) in &job.fragments[merged..] {
            let (patch, _) = fragment.prepare(self.project, job.node, shared);
            patch.apply_to(&mut draft);
        }
        draft.findings.extend_from_slice(&job.problems);
        (self.done)(job.position, draft);
    }
}
