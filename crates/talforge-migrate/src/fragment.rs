//! Rewrites one fragment into the files that take its place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aho_corasick::AhoCorasick;

use crate::layout::{self, Audience, Context, Rewritten};
use talforge_config::yaml::{self, Comments, Kind, Node as Yaml, Typed, edit};
use talforge_config::{Capability, Code, Config, Contract, Diagnostic, Diagnostics, Location, Source, View};
use talforge_project::{Format, Fragment, Node, Project};
use talforge_secrets::sops;

use crate::change::{Draft, Drafts};
use crate::json_patch;
use crate::roots::{Position, renamed};
use crate::template::{self, Check, Template};

/// A fragment that reaches a moving node, before the move and after it.
pub struct Input<'a> {
    pub fragment: &'a Fragment,
    pub position: Position<'a>,
    pub audience: Audience,
    /// Whether other nodes or clusters still need it as it is.
    pub is_still_needed: bool,
    /// Whether a patch to the install document must repeat the disk. Where `disk` is a setting, talforge puts it back.
    pub repeats_disk: bool,
    content: Content,
    /// One, or two if JSON6902 operations need something emptied first.
    patches: Vec<MergePatch>,
    was_json6902: bool,
}

struct MergePatch {
    /// What sets its file's name apart from the fragment's.
    word: Option<&'static str>,
    documents: Vec<Yaml>,
    /// The value at a path of the legacy document that it is merged into.
    before: Lookup,
}

type Lookup = Box<dyn Fn(&str) -> Option<Yaml>>;

/// A fragment's file, decrypted and parsed.
pub struct Content {
    on_disk: Arc<Source>,
    /// Decrypted, but with a template's tags as they were written.
    clear: String,
    /// In a template, words stand in for the tags.
    pub documents: Vec<Yaml>,
    comments: Comments,
    template: Option<Template>,
    encrypted: Option<sops::Decrypted>,
    /// Whether it is as well kept as a bundle: encrypted, or private and out of git.
    may_hold_secrets: bool,
}

impl Content {
    /// None for a template that cannot be taken apart.
    pub fn read(project: &Project, fragment: &Fragment, keys: &sops::Keys) -> Result<Option<Self>, Diagnostics> {
        let on_disk = Arc::clone(fragment.source(project)?);
        let sops::Opened { source: clear, decrypted: encrypted } = sops::open(&on_disk, keys)?;
        let (template, source) = match fragment.format() {
            Format::Plain => (None, Arc::clone(&clear)),
            Format::Template => match Template::read(&clear) {
                Some((template, masked)) => (Some(template), masked),
                None => return Ok(None),
            },
        };
        let mut documents = yaml::parse(&source)?;
        let mut comments = Comments::of(&source, &documents);
        // What stands above `machine:` or the first operation is about the whole file.
        let first = documents.iter().find(|document| !document.is_null()).filter(|first| edit::kind(first).is_none());
        if let Some(first) =
            first.and_then(|first| first.entries().first().map(|(key, _)| key).or(first.items().first()))
        {
            let above = std::mem::take(&mut comments.at(&first.location).above);
            comments.head.extend(above);
        }
        if source.text().trim_start().starts_with(['{', '[']) {
            // JSON's quotes and brackets are no choice of the writer's.
            for document in &mut documents {
                document.visit_mut(&mut |node| node.span = 0..0);
            }
        }
        let path = project.dir.join(fragment.path());
        let may_hold_secrets = encrypted.is_some() || talforge_fs::is_private(&path) && talforge_fs::is_ignored(&path);
        Ok(Some(Self {
            may_hold_secrets,
            on_disk,
            clear: clear.text().to_owned(),
            documents,
            comments,
            template,
            encrypted,
        }))
    }

    /// Whether it is a template whose tags may pick a form by the release or the contract.
    pub fn asks_for_versions(&self) -> bool {
        self.template.is_some() && template::asks_for_versions(&self.clear)
    }

    /// The text for a file at `path`: encrypted if this fragment is, and no less so.
    fn sealed(&self, path: &Path, text: String) -> Result<String, Diagnostic> {
        let Some(opened) = &self.encrypted else { return Ok(text) };
        let source = Source::secret(talforge_fs::with_slashes(path), text);
        let rule = &opened.rule;
        let encrypted = sops::encrypt(&source, rule)?;
        // A rule that picks values by their keys misses those that have moved under other keys, or changed their form.
        let still_hidden = sops::placeholders(&Source::new(source.name(), &encrypted))?.hidden;
        let places: BTreeSet<_> = still_hidden.iter().filter_map(|value| value.path.last()).collect();
        let is_kept = |value: &sops::Hidden| value.path.last().is_some_and(|key| places.contains(key));
        let first_lines = opened.hidden.iter().map(|value| value.text.trim().lines().next().unwrap_or_default());
        let shows_none = AhoCorasick::new(first_lines).is_ok_and(|search| !search.is_match(&encrypted));
        // That document also holds the bundle's key, which was not in the old file for its rule to know of.
        let repeats_keys = source.text().contains("KubeEtcdEncryptionConfig");
        if opened.hidden.iter().all(is_kept) && shows_none && !repeats_keys {
            Ok(encrypted)
        } else {
            sops::encrypt(&source, &rule.everything())
        }
    }
}

impl<'a> Input<'a> {
    /// `before` and `after` are the old configs of one of its nodes, on each side of it.
    pub fn new(
        fragment: &'a Fragment,
        position: Position<'a>,
        content: Content,
        node: &Node,
        sides: [&Config; 2],
        contract: Contract,
    ) -> Self {
        let may_hold_secrets = content.may_hold_secrets;
        let copy = move |view: View, path: &str| {
            let mut node = view.to_node();
            if !may_hold_secrets {
                blank_secrets(&mut node, is_encryption_key(path));
            }
            node
        };
        let clears_maps = !contract.has(Capability::MultidocKubernetes);
        let operations = content.documents.iter().find(|document| !document.is_null()).filter(|first| first.is_seq());
        let mut patches = Vec::new();
        if let Some(operations) = operations {
            let [before, after] = sides.map(|config| copy(config.legacy(), ""));
            let lookup = |legacy: Yaml| -> Lookup { Box::new(move |path| edit::get(&legacy, path).cloned()) };
            let merges =
                json_patch::convert(operations.items(), sides[0].legacy().shape(), &before, &after, clears_maps);
            if let Some(clearing) = merges.clearing {
                patches.push(MergePatch { word: Some("clear"), documents: vec![clearing], before: lookup(before) });
            }
            patches.push(MergePatch { word: None, documents: vec![merges.patch], before: lookup(merges.cleared) });
        } else {
            // A copy of the whole config for each fragment would take their number times its size.
            let config = sides[0].clone();
            let before: Lookup = Box::new(move |path| {
                Some(config.legacy().get(path)).filter(|view| !view.is_zero()).map(|view| copy(view, path))
            });
            patches.push(MergePatch { word: None, documents: content.documents.clone(), before });
        }
        let (was_json6902, repeats_disk) = (operations.is_some(), node.settings.disk.value().is_none());
        Self {
            fragment,
            position,
            audience: Audience::Both,
            is_still_needed: false,
            repeats_disk,
            content,
            patches,
            was_json6902,
        }
    }

    /// One for each of its patches. `kept` names the sections that stay legacy.
    pub fn rewritten(&self, contract: Contract, kept: &BTreeSet<&'static str>) -> Vec<Rewritten> {
        let are_alternatives = |one: &Location, other: &Location| {
            self.content.template.as_ref().is_some_and(|template| template.are_alternatives(one, other))
        };
        let rewrite = |patch: &MergePatch| {
            let context = Context { are_alternatives: &are_alternatives, ..self.context(patch, contract, kept) };
            layout::rewrite(&patch.documents, &context)
        };
        self.patches.iter().map(rewrite).collect()
    }

    fn context<'c>(&self, patch: &'c MergePatch, contract: Contract, kept: &'c BTreeSet<&'static str>) -> Context<'c> {
        let (before, repeats_disk) = (Some(&*patch.before as _), self.repeats_disk);
        Context { before, repeats_disk, ..Context::new(contract, self.audience, kept) }
    }

    fn is_rewritten(&self, contract: Contract, parts: &[Rewritten]) -> bool {
        // From this contract on a config has several documents, and Talos applies JSON6902 only to a config of one.
        self.was_json6902 && contract.has(Capability::MultidocNetwork)
            || parts.iter().any(|part| !part.moved.is_empty())
    }

    fn comments_for(&self, parts: &[Rewritten]) -> Comments {
        let mut comments = self.content.comments.clone();
        comments.keep_all_in(parts.iter().flat_map(|part| part.documents.iter().chain(&part.control_plane)));
        comments
    }

    /// Warnings about what the move does to a template, beyond the lines that are `printed` for some node today.
    pub fn doubts(
        &self,
        contract: Contract,
        kept: &BTreeSet<&'static str>,
        printed: &BTreeSet<u32>,
    ) -> Vec<Diagnostic> {
        let (Some(template), Some(patch)) = (&self.content.template, self.patches.last()) else { return Vec::new() };
        let parts = self.rewritten(contract, kept);
        let mut check = Check::new(template, printed);
        check.left_behind(parts.iter().flat_map(|part| &part.obstacles).map(|obstacle| &obstacle.location));
        if self.is_rewritten(contract, &parts) {
            let mut comments = self.comments_for(&parts);
            comments.head.clear();
            let files = parts.iter().flat_map(|part| [&part.documents, &part.control_plane]);
            let files = files.map(|documents| comments.print_lines(documents)).collect();
            // What an operation becomes depends on a config, and there is none for a branch that no node takes.
            check.rewritten(files, (!self.was_json6902).then(|| self.context(patch, contract, kept)));
        }
        check.warnings(&self.content.on_disk)
    }

    /// Adds its new files, if it needs any. Gives notes on what they leave out.
    pub fn write(
        &self,
        project: &Project,
        contract: Contract,
        kept: &BTreeSet<&'static str>,
        drafts: &mut Drafts,
    ) -> Result<Vec<Diagnostic>, Diagnostic> {
        let parts = self.rewritten(contract, kept);
        if !self.is_rewritten(contract, &parts) {
            return Ok(Vec::new());
        }
        let path = self.fragment.path();
        drafts.0.insert(path.to_owned(), None);
        if self.is_still_needed {
            self.guard_old(project, contract, drafts)?;
        }
        let mut comments = self.comments_for(&parts);
        let head = self.head(&mut comments, contract);
        let version = self.is_still_needed.then(|| contract.to_string());
        for (MergePatch { word, .. }, part) in self.patches.iter().zip(&parts) {
            let words: Vec<_> = version.as_deref().into_iter().chain(*word).collect();
            let own = (!part.documents.is_empty())
                .then(|| (renamed(path, &words), self.print(&mut comments, &part.documents)));
            let apart = (!part.control_plane.is_empty())
                .then(|| self.for_control_planes(&words, self.print(&mut comments, &part.control_plane)));
            for (new_path, body) in own.into_iter().chain(apart) {
                let text = self.content.sealed(&new_path, format!("{head}{body}"))?;
                drafts.add(project, &new_path, Draft { text, origin: Some(path.to_owned()) });
            }
        }
        let dropped = parts.iter().flat_map(|part| &part.dropped).map(|(path, location)| {
            let message =
                format!("`{path}` is left out: it does nothing on a worker, and its document is refused there");
            Diagnostic::note(Code::MIGRATE_DROPPED, message).at(&self.place(location))
        });
        Ok(dropped.collect())
    }

    /// The place in the file on disk, whose lines are not those of a decrypted or masked text.
    fn place(&self, location: &Location) -> Location {
        let is_plain = self.content.encrypted.is_none() && self.content.template.is_none();
        if is_plain { location.clone() } else { Location::whole(&self.content.on_disk) }
    }

    /// Keeps the old form for those who still need it, under a guard that hides it from the nodes that have moved.
    fn guard_old(&self, project: &Project, contract: Contract, drafts: &mut Drafts) -> Result<(), Diagnostic> {
        let (path, content) = (self.fragment.path(), &self.content);
        let (guard, new_path) = (guard("unless", contract), renamed(path, &[]));
        let text = match &content.encrypted {
            // These are JSON on disk, which has no place for a comment.
            Some(opened) if opened.is_whole() || new_path != path => {
                content.sealed(&new_path, guard + &content.clear)?
            }
            _ => guard + content.on_disk.text(),
        };
        drafts.add(project, &new_path, Draft { text, origin: Some(path.to_owned()) });
        Ok(())
    }

    /// The guards and remarks at the top, which each of the new files gets.
    fn head(&self, comments: &mut Comments, contract: Contract) -> String {
        let template = self.content.template.as_ref();
        let lines = std::mem::take(&mut comments.head).into_iter();
        let lines = lines.filter(|comment| !template.is_some_and(|template| template.is_statement(comment.line)));
        let text: String = lines.map(|comment| comment.text + "\n").collect();
        let text = template.map_or_else(|| text.clone(), |template| template.unmask(&text));
        let own_guard = if self.is_still_needed { guard("when", contract) } else { String::new() };
        own_guard + text.trim_start_matches('\n')
    }

    fn print(&self, comments: &mut Comments, documents: &[Yaml]) -> String {
        match &self.content.template {
            Some(template) => template.write(comments.print_lines(documents)),
            None => comments.print(documents),
        }
    }

    /// From `all/` they go to `controlplane/`. No other layer has a twin, so there a template picks them.
    fn for_control_planes(&self, words: &[&str], mut body: String) -> (PathBuf, String) {
        if self.position.layer == "all" {
            return (renamed(&self.position.for_control_planes(), words), body);
        }
        let mut path = renamed(self.fragment.path(), &[words, &["controlplane"]].concat()).into_os_string();
        if self.content.template.is_none() {
            path.push(".j2");
            body = template::escaped(&body);
        }
        (path.into(), format!("{{% if node.role == \"controlplane\" %}}\n{body}{{% endif %}}\n"))
    }
}

/// Warnings for a template that cannot be taken apart, and so is left as it is.
pub fn unmoved_branches(
    project: &Project,
    fragment: &Fragment,
    keys: &sops::Keys,
    printed: &BTreeSet<u32>,
) -> Result<Vec<Diagnostic>, Diagnostics> {
    let on_disk = fragment.source(project)?;
    Ok(template::unmoved_branches(sops::open(on_disk, keys)?.source.text(), printed, on_disk))
}

/// The guard that holds from this contract on, or with `unless` before it.
pub fn guard(mood: &str, contract: Contract) -> String {
    let named = Capability::NAMED.iter().filter(|(capability, ..)| contract.has(*capability));
    let newest = named.rev().max_by_key(|(capability, name, _)| (capability.since(), name.starts_with("multidoc")));
    newest.map(|(_, name, _)| format!("# talforge: {mood} {name}\n")).unwrap_or_default()
}

fn is_encryption_key(name: &str) -> bool {
    name.ends_with("EncryptionSecret")
}

/// What was encrypted, or is in the bundle, must not be repeated in a fragment that is not encrypted.
fn blank_secrets(node: &mut Yaml, is_secret: bool) {
    let is_text = node.typed() == Some(Typed::Str);
    match &mut node.kind {
        Kind::Map(entries) => {
            for (key, value) in entries {
                blank_secrets(value, key.text().is_some_and(is_encryption_key));
            }
        }
        Kind::Seq(items) => {
            for item in items {
                blank_secrets(item, false);
            }
        }
        Kind::Scalar(scalar) if is_text && (is_secret || node.location.source.is_secret()) => scalar.text.clear(),
        _ => {}
    }
}
