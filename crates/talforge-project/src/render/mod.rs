//! Rendering nodes: the base config, the fragments in order, the built-in settings, and Talos's own rules.

mod sharing;
#[cfg(test)]
mod tests;

use talforge_config::{BuiltIns, Code, Config, Diagnostic, Diagnostics, Setting, Severity, validate};

use self::sharing::Merged;
pub(crate) use self::sharing::base;
use crate::project::Bundle;
use crate::{Node, Project};

/// One node's finished config.
#[derive(Clone)]
pub struct Rendered {
    pub node: String,
    pub config: Config,
    /// What upgrades go to: the config's installer, or else the `image` setting. None only with `image: false`.
    pub installer: Option<String>,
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
        self.render_with(nodes, self.bundle().cloned(), Rules::Apply, take)
    }

    /// Renders without Talos's rules, to see what a project says even where Talos would refuse it.
    pub fn render_unvalidated(&self, nodes: &[&Node]) -> Result<Fleet, Diagnostics> {
        self.render_with(nodes, self.bundle().cloned(), Rules::Skip, |_, rendered| rendered)
    }

    pub(crate) fn render_with<T: Send>(
        &self,
        nodes: &[&Node],
        bundle: Result<Bundle, Diagnostics>,
        rules: Rules,
        take: impl Fn(&Node, Rendered) -> T + Sync,
    ) -> Result<Fleet<T>, Diagnostics> {
        // Without the bundle the fragments are still checked, so that one run shows every mistake.
        let (bundle, mut findings) = match bundle {
            Ok(bundle) => (bundle.clone(), self.placeholders(bundle.missing)),
            Err(errors) => (Bundle::placeholder("cannot be read"), errors),
        };
        let usable = !findings.has_errors();
        let mut partial = !findings.is_empty();
        let outcomes = sharing::merge_all(self, &bundle.secrets, nodes, &|node, merged| {
            let skipped = merged.skipped;
            let (rendered, findings) = self.finish(node, merged, rules);
            (rendered.filter(|_| usable).map(|rendered| take(node, rendered)), findings, skipped)
        });
        let mut items = Vec::with_capacity(nodes.len());
        for (item, found, skipped) in outcomes {
            items.extend(item);
            findings.extend(found);
            partial |= skipped;
        }
        let findings = self.redact(findings.grouped());
        if findings.has_errors() { Err(findings) } else { Ok(Fleet { items, warnings: findings, partial }) }
    }

    fn placeholders(&self, bundle_missing: Option<&str>) -> Diagnostics {
        let bundle = bundle_missing.map(|why| (crate::tree::name_of(&self.secrets_path), why));
        let files = self.locked.iter().map(|name| (name.clone(), "cannot be decrypted"));
        let note = |(name, why)| {
            Diagnostic::note(Code::PARTIAL, format!("{name} {why}, so placeholders stand in; the result is partial"))
        };
        bundle.into_iter().chain(files).map(note).collect()
    }

    /// None if there is an error among the findings.
    fn finish(&self, node: &Node, merged: Merged, rules: Rules) -> (Option<Rendered>, Vec<Diagnostic>) {
        let Merged { config, mut findings, skipped } = merged;
        let complete = !findings.iter().any(Diagnostic::is_error) && !self.faulty.contains(&node.name);
        let rendered = config.map(|mut config| {
            let installer = node.settings.installer();
            let built_ins = built_ins(node, installer.as_deref());
            let installer = built_ins.write(&mut config, &mut findings);
            findings.extend(config.unprinted());
            if rules == Rules::Apply {
                let mut broken = validate(&config, node.settings.platform.facts().mode);
                broken.extend(built_ins.check_tag(&config).map(|error| {
                    let help = "give `image` without a tag, or write `{{ node.talos }}` in a template";
                    error.also(node.location_of("talos"), "the release").help(help)
                }));
                broken.retain(|finding| !finding.is_ignored_by(&node.settings.ignore));
                findings.extend(broken.into_iter().filter_map(|finding| self.weigh(node, finding, complete, skipped)));
            }
            Rendered { node: node.name.clone(), config, installer }
        });
        findings.retain(|finding| finding.is_error() || !finding.is_ignored_by(&node.settings.ignore));
        findings.iter_mut().for_each(|finding| finding.nodes = vec![node.name.clone()]);
        (rendered.filter(|_| !findings.iter().any(Diagnostic::is_error)), findings)
    }

    /// Drops or softens what may be found only because a part of the config is not there.
    fn weigh(&self, node: &Node, mut finding: Diagnostic, complete: bool, skipped: bool) -> Option<Diagnostic> {
        let at_secret = finding.location.as_ref().is_some_and(|at| at.source.is_secret() && at.is_written());
        if at_secret && !self.locked.is_empty() || !complete && !is_written(&finding) {
            return None;
        }
        if skipped && finding.is_error() && !is_written(&finding) {
            finding.severity = Severity::Warning;
            finding.help = Some("a skipped fragment may mend this".into());
        } else if finding.is_error() && !is_written(&finding) {
            // No line is wrong, so one is missing for this node.
            finding.location = Some(node.location.clone());
        }
        Some(finding)
    }
}

fn built_ins<'a>(node: &'a Node, installer: Option<&'a str>) -> BuiltIns<'a> {
    // The first of `keys` that is set asks for the value; else it is a default that follows from `fallback`.
    let setting = |value: Option<&'a str>, keys: &[&'static str], fallback| {
        let key = keys.iter().copied().find(|key| node.origin(key).is_some());
        Some(Setting { value: value?, location: node.location_of(key.unwrap_or(fallback)), key })
    };
    BuiltIns {
        contract: node.settings.contract,
        hostname: setting(node.hostname(), &["hostname"], "name"),
        disk: setting(node.settings.disk.value(), &["disk"], "name"),
        installer: setting(installer, &["image", "schematic"], "talos"),
    }
}

fn is_written(finding: &Diagnostic) -> bool {
    finding.location.as_ref().is_some_and(|location| location.is_written())
}
