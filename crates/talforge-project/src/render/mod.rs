//! Rendering a project's nodes. The steps are those of [`talforge_config::render`]; this adds what only a project has:
//! many nodes, settings with places in a file, and keys that may be missing.

mod sharing;
#[cfg(test)]
mod tests;

use std::hash::Hash;
use std::sync::Mutex;

use talforge_config::render::{Draft, Finished, Recipe};
use talforge_config::{Base, BuiltIns, Code, Config, Diagnostic, Diagnostics, Secrets, Setting, Severity};

use crate::bundle::Bundle;
use crate::parallel::lock;
use crate::references::NOT_ASKED;
use crate::{Node, Project};

/// One node's finished config.
#[derive(Clone)]
pub struct Rendered {
    /// The node's name.
    pub node: String,
    /// Holds secrets in clear text.
    pub config: Config,
    /// What upgrades go to: the config's installer, or else the `image` setting. None only with `image: false`.
    pub installer: Option<String>,
}

impl Rendered {
    /// Whether its installer has the empty schematic only because the project says nothing of `node`'s.
    pub fn has_default_installer(&self, node: &Node) -> bool {
        let is_chosen = node.origin("schematic").is_some() || node.origin("image").is_some();
        !is_chosen && self.installer == node.settings.installer()
    }
}

/// What rendering gave, for nodes of which none had an error.
pub struct Fleet<T = Rendered> {
    /// One for each node, in the order that was asked for.
    pub items: Vec<T>,
    /// Warnings and notes, redacted, each once with all of its nodes.
    pub warnings: Diagnostics,
    /// A key was missing, so there are placeholders or skipped fragments. `warnings` names them.
    pub partial: bool,
}

/// What rendering gave, whether or not a node had an error.
pub(crate) struct Outcome<T> {
    /// One for each node that had no error.
    pub items: Vec<T>,
    /// Redacted, each once with all of its nodes.
    pub findings: Diagnostics,
    pub gaps: Gaps,
}

/// What was left out for lack of a key. The findings cannot tell, since `ignore` may drop them.
#[derive(Clone, Copy)]
pub(crate) struct Gaps {
    pub has_placeholders: bool,
    pub has_skipped_fragments: bool,
}

impl Gaps {
    pub fn any(self) -> bool {
        self.has_placeholders || self.has_skipped_fragments
    }
}

impl<T> Outcome<T> {
    pub fn into_fleet(self) -> Result<Fleet<T>, Diagnostics> {
        if self.findings.has_errors() {
            return Err(self.findings);
        }
        Ok(Fleet { items: self.items, warnings: self.findings, partial: self.gaps.any() })
    }
}

/// Whether Talos's own rules are checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rules {
    Apply,
    Skip,
}

impl Project {
    /// Renders and validates. An error comes with every finding of every node.
    pub fn render(&self, nodes: &[&Node]) -> Result<Fleet, Diagnostics> {
        self.render_each(nodes, |_, rendered| rendered)
    }

    /// Like [`Self::render`], but keeps only what `take` makes of each config, so that a fleet needs little memory.
    /// `take` runs on several threads, for each node that has no error, even if another node has one.
    pub fn render_each<T: Send>(
        &self,
        nodes: &[&Node],
        take: impl Fn(&Node, Rendered) -> T + Sync,
    ) -> Result<Fleet<T>, Diagnostics> {
        self.render_with(nodes, self.bundle().cloned(), Rules::Apply, take).into_fleet()
    }

    /// Renders without Talos's rules, to see what a project says even where Talos would refuse it.
    pub fn render_unvalidated(&self, nodes: &[&Node]) -> Result<Fleet, Diagnostics> {
        self.render_with(nodes, self.bundle().cloned(), Rules::Skip, |_, rendered| rendered).into_fleet()
    }

    pub(crate) fn render_with<T: Send>(
        &self,
        nodes: &[&Node],
        bundle: Result<Bundle, Diagnostics>,
        rules: Rules,
        take: impl Fn(&Node, Rendered) -> T + Sync,
    ) -> Outcome<T> {
        let slots: Vec<Mutex<Option<T>>> = nodes.iter().map(|_| Mutex::new(None)).collect();
        let (findings, gaps) = self.render_by_position(nodes, bundle, rules, &|position, rendered| {
            let item = take(nodes[position], rendered);
            *lock(&slots[position]) = Some(item);
        });
        Outcome { items: slots.iter().filter_map(|slot| lock(slot).take()).collect(), findings, gaps }
    }

    /// All of [`Self::render_with`] that need not be compiled again for each caller.
    fn render_by_position(
        &self,
        nodes: &[&Node],
        bundle: Result<Bundle, Diagnostics>,
        rules: Rules,
        take: &(dyn Fn(usize, Rendered) + Sync),
    ) -> (Diagnostics, Gaps) {
        // Without the bundle the fragments are still checked, so that one run shows every mistake.
        let (bundle, mut findings) = match bundle {
            Ok(bundle) => (bundle.clone(), self.placeholders(bundle.missing)),
            Err(errors) => (Bundle::placeholder("cannot be read"), errors),
        };
        // Then the configs have keys that anyone can make, which nobody asked for, so none may reach `take`.
        let usable = !findings.has_errors();
        let mut gaps = Gaps { has_placeholders: usable && !findings.is_empty(), has_skipped_fragments: false };
        // By position, so that the order of the findings does not depend on the threads.
        let outcomes = Mutex::new(vec![(Vec::new(), false); nodes.len()]);
        sharing::merge_all(self, &bundle.secrets, nodes, &|position, draft| {
            let skipped = draft.findings.iter().any(|finding| finding.is(Code::FRAGMENT_SKIPPED));
            let (rendered, findings) = self.finish(nodes[position], draft, rules, skipped);
            lock(&outcomes)[position] = (findings, skipped);
            if usable && let Some(rendered) = rendered {
                take(position, rendered);
            }
        });
        for (found, skipped) in lock(&outcomes).drain(..) {
            findings.extend(found);
            gaps.has_skipped_fragments |= skipped;
        }
        (self.redact(findings.grouped()), gaps)
    }

    fn placeholders(&self, bundle_missing: Option<&str>) -> Diagnostics {
        let bundle = bundle_missing.map(|why| (self.bundle_source.name(), why));
        let files = self.locked.iter().map(|name| (name.clone(), "cannot be decrypted"));
        let stores = self.unasked.iter().map(|store| (store.name(), NOT_ASKED));
        let references =
            self.opener.references.are_left_out().then(|| ("the value of a reference".to_owned(), NOT_ASKED));
        let note = |(name, why)| {
            Diagnostic::note(Code::PARTIAL, format!("{name} {why}, so placeholders stand in; the result is partial"))
        };
        bundle.into_iter().chain(files).chain(stores).chain(references).map(note).collect()
    }

    /// A node's config before any fragment. Whatever this reads of the node must be among the [`base_inputs`].
    pub(crate) fn base(&self, secrets: &Secrets, node: &Node) -> Draft {
        let settings = &node.settings;
        if !settings.base {
            return recipe(node, None).start_empty();
        }
        let (name, endpoint) = (self.name.as_str(), self.endpoint.as_str());
        let mut base = Base::new(node.role, settings.contract, name, endpoint, &settings.kubernetes, secrets);
        // Any value of the base with the same text takes an origin too, so a plain name, which may be any word, gets none.
        if let Some(origin) = self.origin("name").filter(|origin| origin.source.is_secret()) {
            base.origins.push((name, origin.clone()));
        }
        if let Some(origin) = self.origin("endpoint") {
            base.origins.push((endpoint, origin.clone()));
        }
        recipe(node, settings.installer().as_deref()).start(base)
    }

    /// None if there is an error among the findings. `skipped`: a fragment was left out for lack of a key.
    fn finish(
        &self,
        node: &Node,
        mut draft: Draft,
        rules: Rules,
        skipped: bool,
    ) -> (Option<Rendered>, Vec<Diagnostic>) {
        if !node.settings.base && !skipped && !draft.findings.iter().any(Diagnostic::is_error) {
            draft.findings.extend(draft.config().and_then(|config| wrong_role(node, config)));
        }
        let installer = node.settings.installer();
        let recipe = recipe(node, installer.as_deref());
        let (finished, mut findings) = match rules {
            Rules::Apply => recipe.finish(draft, &|finding| self.weigh(node, finding, skipped)),
            Rules::Skip => recipe.finish_unvalidated(draft),
        };
        for finding in &mut findings {
            finding.nodes = vec![node.name.clone()];
        }
        (
            finished.map(|Finished { config, installer }| Rendered { node: node.name.clone(), config, installer }),
            findings,
        )
    }

    /// Drops or softens what a rule may find only because a part of the config is not there, and says where in the
    /// project to mend the rest.
    fn weigh(&self, node: &Node, mut finding: Diagnostic, skipped: bool) -> Option<Diagnostic> {
        if finding.is(Code::INSTALLER_TAG) {
            let help = "give `image` without a tag, or write `{{ node.talos }}` in a template";
            finding = finding.also(node.location_of("talos"), "the release").help(help);
        }
        if finding.is_on_a_line() {
            let is_placeholder = finding.location.as_ref().is_some_and(|at| self.is_placeholder(at));
            return (!is_placeholder).then_some(finding);
        }
        // No line is wrong, so one is missing for this node. It may be the setting that could not be read.
        if self.faulty.contains(&node.name) {
            return None;
        }
        if finding.is_error() && skipped {
            finding.severity = Severity::Warning;
            finding.help = Some("a skipped fragment may mend this".into());
        } else if finding.is_error() {
            finding.location = Some(node.location.clone());
        }
        Some(finding)
    }
}

/// Talos takes a config with no machine in it, and talforge picks its steps by the node's `role`.
fn wrong_role(node: &Node, config: &Config) -> Option<Diagnostic> {
    let error = match config.role() {
        Some(role) if role == node.role => return None,
        Some(role) => Diagnostic::error(Code::WHOLE_CONFIG, format!("the config is that of a {role}"))
            .at(config.legacy().get("machine.type").location())
            .also(node.location_of("role"), "the node's role"),
        None => Diagnostic::error(Code::WHOLE_CONFIG, "no fragment gives this node a config with a `machine.type`")
            .at(node.location_of("base"))
            .help("with `base: false`, a node's first fragment is its whole config"),
    };
    Some(error)
}

/// Nodes that agree in these have the same [`Project::base`], and share one.
fn base_inputs(node: &Node) -> impl Hash + Eq {
    let settings = &node.settings;
    let versions = (&settings.talos, settings.contract, &settings.kubernetes);
    (node.role, settings.base, versions, settings.disk.value(), settings.installer())
}

fn recipe<'a>(node: &'a Node, installer: Option<&'a str>) -> Recipe<'a> {
    // The first of `keys` that is set asks for the value; else it is a default that follows from `fallback`.
    let setting = |value: Option<&'a str>, keys: &[&'static str], fallback| {
        let key = keys.iter().copied().find(|key| node.origin(key).is_some());
        Some(Setting { value: value?, location: node.location_of(key.unwrap_or(fallback)), key })
    };
    let settings = &node.settings;
    let installer = match setting(installer, &["image", "schematic"], "talos") {
        installer if settings.base => installer,
        // A whole config usually names its installer itself, with `node.schematic`.
        Some(installer @ Setting { key: Some("schematic"), .. }) => Some(Setting { key: None, ..installer }),
        installer => installer.filter(|installer| installer.key.is_some()),
    };
    let built_ins = BuiltIns {
        contract: settings.contract,
        hostname: setting(node.hostname(), &["hostname"], "name"),
        disk: setting(settings.disk.value(), &["disk"], "name"),
        installer,
    };
    Recipe { talos: &settings.talos, mode: settings.platform.facts().mode, built_ins, ignore: &settings.ignore }
}
