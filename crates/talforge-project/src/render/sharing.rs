//! Merging a fleet so that nodes with the same leading fragments share that work.
//!
//! The nodes move through their fragments together, and part ways where their next patch differs. Only the configs on
//! the way to the nodes in hand are alive at any time.

use std::hash::Hash;
use std::sync::Arc;

use rayon::iter::Either;
use rayon::prelude::*;
use talforge_config::{Base, Config, Diagnostic, Secrets};

use crate::fragment::{Fragment, Prepared};
use crate::gather::gather;
use crate::{Node, Project};

/// A config with some or all of its fragments.
#[derive(Clone)]
pub(crate) struct Merged {
    /// None if not even the base could be made.
    pub config: Option<Config>,
    pub findings: Vec<Diagnostic>,
    /// A fragment was left out for lack of a key.
    pub skipped: bool,
}

impl Merged {
    fn apply(&mut self, prepared: &Prepared) {
        match (prepared, &mut self.config) {
            (Prepared::Patch(patch), Some(config)) => {
                self.findings.extend(config.apply(patch).unwrap_or_else(|error| vec![error]));
            }
            (Prepared::Patch(_), None) => {}
            (Prepared::Failed(errors), _) => self.findings.extend(errors.iter().cloned()),
            (Prepared::Skipped(warning), _) => {
                self.findings.push(warning.clone());
                self.skipped = true;
            }
        }
    }
}

/// A node on its way.
struct Job<'a> {
    position: usize,
    node: &'a Node,
    /// What is still to be merged, the next one last. With each, whether other nodes have it too.
    fragments: Vec<(&'a Fragment, bool)>,
    problems: Vec<Diagnostic>,
}

type Finish<'a, T> = &'a (dyn Fn(&Node, Merged) -> T + Sync);

struct Walk<'a, T> {
    project: &'a Project,
    finish: Finish<'a, T>,
}

/// What `finish` makes of each node with all of its fragments merged, in the order of `nodes`.
pub(super) fn merge_all<T: Send>(project: &Project, secrets: &Secrets, nodes: &[&Node], finish: Finish<T>) -> Vec<T> {
    let walk = Walk { project, finish };
    // One node is not worth starting threads for.
    if let [node] = nodes {
        return vec![walk.alone(base(project, secrets, node), Job::new(project, 0, node)).1];
    }
    let jobs: Vec<Job> =
        nodes.par_iter().enumerate().map(|(position, node)| Job::new(project, position, node)).collect();
    let families = group(jobs, |job| {
        let (role, settings) = (job.node.role, &job.node.settings);
        let versions = (&settings.talos, settings.contract, &settings.kubernetes);
        (role, versions, settings.disk.value(), settings.installer())
    });
    let start = |jobs: Vec<Job>| walk.together(base(project, secrets, jobs[0].node), jobs);
    let mut done: Vec<(usize, T)> = families.into_par_iter().flat_map_iter(start).collect();
    done.sort_unstable_by_key(|&(position, _)| position);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}

pub(crate) fn base(project: &Project, secrets: &Secrets, node: &Node) -> Merged {
    let settings = &node.settings;
    let (name, endpoint) = (project.name.as_str(), project.endpoint.as_str());
    // Any value of the base with the same text takes an origin too, so a plain name, which may be any word, gets none.
    let name_origin = project.origin("name").filter(|location| location.source.is_secret());
    let origins = [(name, name_origin), (endpoint, project.origin("endpoint"))];
    let base = Base {
        install_disk: settings.disk.value().unwrap_or_default(),
        install_image: &settings.installer().unwrap_or_default(),
        origins: origins.into_iter().filter_map(|(text, location)| Some((text, location?.clone()))).collect(),
        ..Base::new(node.role, settings.contract, name, endpoint, &settings.kubernetes, secrets)
    };
    match Config::generate(&base, &settings.talos) {
        Ok(config) => Merged { config: Some(config), findings: Vec::new(), skipped: false },
        Err(errors) => Merged { config: None, findings: errors.0, skipped: false },
    }
}

impl<'a> Job<'a> {
    fn new(project: &'a Project, position: usize, node: &'a Node) -> Self {
        let mut job = Self { position, node, fragments: Vec::new(), problems: Vec::new() };
        for layer in project.layers.of(node) {
            let listing = layer.listing(&project.tree);
            let reaching = listing.fragments.iter().filter(|fragment| fragment.reaches(project, node));
            job.fragments.extend(reaching.map(|fragment| (fragment, !layer.is_for_one_node)));
            job.problems.extend(listing.problems.iter().cloned());
        }
        job.fragments.reverse();
        job
    }
}

impl<'a, T: Send> Walk<'a, T> {
    fn together(&self, mut merged: Merged, mut jobs: Vec<Job<'a>>) -> Vec<(usize, T)> {
        let mut done = Vec::new();
        loop {
            let (onward, finished): (Vec<_>, Vec<_>) =
                jobs.into_par_iter().partition_map(|job| self.step(&merged, job));
            done.extend(finished);
            let mut branches = group(onward, |(prepared, _)| Arc::as_ptr(prepared));
            let advance = |merged: &mut Merged, branch: Vec<(Arc<Prepared>, Job<'a>)>| {
                merged.apply(&branch[0].0);
                branch.into_iter().map(|(_, job)| job).collect()
            };
            if branches.len() == 1 {
                jobs = advance(&mut merged, branches.remove(0));
                continue;
            }
            done.par_extend(branches.into_par_iter().flat_map_iter(|branch| {
                let mut merged = merged.clone();
                let jobs = advance(&mut merged, branch);
                self.together(merged, jobs)
            }));
            return done;
        }
    }

    /// The node's next patch if other nodes may have it too. Otherwise the node goes on alone, to the end.
    fn step(&self, merged: &Merged, mut job: Job<'a>) -> Either<(Arc<Prepared>, Job<'a>), (usize, T)> {
        let next = job.fragments.pop().map(|(fragment, shared)| fragment.prepare(self.project, job.node, shared));
        match next {
            Some((prepared, true)) => Either::Left((prepared, job)),
            own => {
                let mut merged = merged.clone();
                own.iter().for_each(|(prepared, _)| merged.apply(prepared));
                Either::Right(self.alone(merged, job))
            }
        }
    }

    fn alone(&self, mut merged: Merged, mut job: Job<'a>) -> (usize, T) {
        while let Some((fragment, shared)) = job.fragments.pop() {
            merged.apply(&fragment.prepare(self.project, job.node, shared).0);
        }
        merged.findings.append(&mut job.problems);
        (job.position, (self.finish)(job.node, merged))
    }
}

/// Groups that are not empty, in the order of their first items.
fn group<T, K: Hash + Eq>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    gather(items.into_iter().map(|item| (key(&item), item))).into_iter().map(|(_, items)| items).collect()
}
