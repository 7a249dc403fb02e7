//! A machine's whole config.

use std::fmt;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use crate::decode::Decoder;
use crate::document::label;
use crate::encode::Shaped;
use crate::pack::{LEGACY, Pack, Shape};
use crate::path::Path;
use crate::yaml::{self, Node};
use crate::{Capability, Code, Diagnostic, Diagnostics, Document, Location, Source, Version, View, patch};

/// The documents of one machine, decoded by one Talos release. Clones share their values.
#[derive(Clone)]
pub struct Config {
    pub(crate) release: Version,
    pub(crate) pack: &'static Pack,
    /// The legacy document first.
    pub(crate) documents: Vec<Document>,
    /// Shared, because every patch copies the list.
    deletions: Vec<Arc<Deletion>>,
    /// The place of a value that Talos cannot copy, which the next patch would make it do.
    pub(crate) uncopyable: Option<Location>,
    /// The tree that the last patch left, if that was a JSON patch.
    pub(crate) json_tree: Option<Arc<Node>>,
}

impl Config {
    /// Reads a finished config.
    pub fn load(source: &Arc<Source>, release: &Version) -> Result<Self, Diagnostics> {
        Self::load_with_warnings(source, release).map(|(config, _)| config)
    }

    /// Also gives what the release would ignore, or is only passed through to it.
    pub fn load_with_warnings(source: &Arc<Source>, release: &Version) -> Result<(Self, Vec<Diagnostic>), Diagnostics> {
        let documents = yaml::parse_as(source, Decoder::new(release)?.pack.dialect())?;
        if documents.iter().all(Node::is_null) {
            return Err(Diagnostic::error(Code::DOCUMENT, "this file holds no config")
                .at(&Location::whole(source))
                .into());
        }
        Self::from_nodes(&documents, release)
    }

    /// Takes one tree for each document. With [`Self::to_nodes`], it checks a config against another release.
    pub fn from_nodes(nodes: &[Node], release: &Version) -> Result<(Self, Vec<Diagnostic>), Diagnostics> {
        let mut decoder = Decoder::new(release)?;
        let mut documents = Vec::with_capacity(nodes.len());
        for node in nodes {
            if !node.is_null() {
                documents.extend(decoder.document(node));
            } else if !decoder.pack.has(Capability::SkipsNullDocuments) {
                decoder.report(patch::empty_document(node, release));
            }
        }
        let (pack, uncopyable) = (decoder.pack, decoder.uncopyable.take());
        let warnings = decoder.finish()?;
        let mut config =
            Self { release: release.clone(), pack, documents: vec![], deletions: vec![], uncopyable, json_tree: None };
        refuse_repeats(&documents)?;
        config.set_documents(documents)?;
        Ok((config, warnings))
    }

    /// The release that it was decoded for, which may be later than its pack's.
    pub fn release(&self) -> &Version {
        &self.release
    }

    /// The types that its values have.
    pub fn pack(&self) -> &'static Pack {
        self.pack
    }

    /// In the order in which they print.
    pub fn documents(&self) -> &[Document] {
        &self.documents
    }

    /// The legacy document; unset if there is none.
    pub fn legacy(&self) -> View<'_> {
        self.view(LEGACY, "")
    }

    /// `name` is empty for a kind without names.
    pub fn find(&self, kind: &str, name: &str) -> Option<&Document> {
        self.documents.iter().find(|document| document.kind() == kind && document.name() == name)
    }

    /// Like [`Self::find`], but a missing document is an unset view.
    pub fn view(&self, kind: &str, name: &str) -> View<'_> {
        self.find(kind, name).unwrap_or(Document::blank()).view()
    }

    /// The documents of a kind, in the order in which they print.
    pub fn of_kind<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Document> + Clone {
        self.documents.iter().filter(move |document| document.kind() == kind)
    }

    /// What patches have deleted, in order.
    pub fn deletions(&self) -> impl Iterator<Item = &Deletion> {
        self.losses().filter(|loss| !loss.is_erasure)
    }

    /// What patches have erased by not repeating it. The merge warns of each.
    pub(crate) fn erasures(&self) -> impl Iterator<Item = &Deletion> {
        self.losses().filter(|loss| loss.is_erasure)
    }

    /// What patches have deleted, or erased by not repeating it.
    pub(crate) fn losses(&self) -> impl Iterator<Item = &Deletion> {
        self.deletions.iter().map(|deletion| &**deletion)
    }

    /// The bytes that this release's talosctl prints, without comments.
    pub fn to_yaml(&self) -> String {
        let texts: Vec<_> = self.documents.iter().map(|document| document.printed(self.pack.dialect())).collect();
        texts.join("---\n")
    }

    /// One tree for each document as it would print, secrets included.
    pub fn to_nodes(&self) -> Vec<Node> {
        self.documents.iter().map(Document::to_node).collect()
    }

    /// Warns of settings that are merged and then never printed. Ask the finished config: a later patch may mend them.
    pub fn unprinted(&self) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        for document in self.documents.iter().filter(|document| !document.is_legacy()) {
            document.check_once(Document::PRINTS_ALL, || {
                let before = warnings.len();
                find_unprinted(document.shaped(), &Path::Root, &mut warnings);
                warnings.len() == before
            });
        }
        warnings
    }

    /// The start of the next config: it keeps the release and the record of what was deleted.
    pub(crate) fn without_documents(&self) -> Self {
        let (release, deletions) = (self.release.clone(), self.deletions.clone());
        Self { release, pack: self.pack, documents: vec![], deletions, uncopyable: None, json_tree: None }
    }

    pub(crate) fn record(&mut self, deletion: Option<Deletion>) {
        self.deletions.extend(deletion.map(Arc::new));
    }

    /// Talos always prints the legacy document first, and keeps the order of the others.
    pub(crate) fn set_documents(&mut self, mut documents: Vec<Document>) -> Result<(), Diagnostic> {
        documents.sort_by_key(|document| !document.is_legacy());
        refuse_shared_names(&documents)?;
        self.documents = documents;
        Ok(())
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.documents).finish()
    }
}

/// Something that a patch removed.
pub struct Deletion {
    /// The document as it was before.
    before: Document,
    /// The path to what went, or to its list.
    keys: Vec<String>,
    /// Its position, if it was an item that a `$patch: delete` selected.
    item: Option<usize>,
    /// True if the merge lost it, and nobody asked for that.
    is_erasure: bool,
    /// Where the patch says so.
    pub location: Location,
}

impl Deletion {
    /// None if nothing was there.
    pub(crate) fn new(before: Document, keys: Vec<String>, item: Option<usize>, at: &Location) -> Option<Self> {
        Some(Self { before, keys, item, is_erasure: false, location: at.clone() })
            .filter(|deletion| deletion.view().is_set())
    }

    pub(crate) fn erasure(before: &Document, path: &str, at: &Location) -> Option<Self> {
        let keys = path.split('.').map(str::to_owned).collect();
        Self::new(before.clone(), keys, None, at).map(|deletion| Self { is_erasure: true, ..deletion })
    }

    /// What went, with its document, path and the place where it was written. The path of a whole document is empty.
    pub fn view(&self) -> View<'_> {
        let item = |list: View<'_>, key: &str| key.parse().ok().filter(|&index: &usize| index < list.items().len());
        let parent = self.keys.iter().fold(self.before.view(), |view, key| {
            item(view, key).and_then(|index| view.items().nth(index)).unwrap_or_else(|| view.key(key))
        });
        self.item.and_then(|index| parent.items().nth(index)).unwrap_or(parent)
    }
}

fn refuse_repeats(documents: &[Document]) -> Result<(), Diagnostic> {
    let mut seen = HashMap::new();
    for document in documents {
        if let Some(first) = seen.insert(document.identity(), document.location()) {
            let error = Diagnostic::error(Code::REPEATED_DOCUMENT, format!("{} stands twice", document.label()));
            return Err(error.at(document.location()).also(first, "the earlier document"));
        }
    }
    Ok(())
}

/// Talos refuses two documents of different kinds for one link, virtual IP or volume.
pub(crate) fn refuse_shared_names<'a>(documents: impl IntoIterator<Item = &'a Document>) -> Result<(), Diagnostic> {
    let mut owners = HashMap::with_capacity(16);
    for document in documents {
        let Some(namespace) = document.kind.namespace else { continue };
        // A veth pair makes two links, and its peer's name is taken too.
        let peer = document.kind.shape.field("peer").map(|_| document.view().get("peer.name").str());
        for name in std::iter::once(document.name()).chain(peer) {
            if let Some(owner) = owners.insert((namespace, name), document) {
                let (first, second) = (label(owner.identity()), document.label());
                let message = format!("{first} and {second} both configure the {namespace} `{name}`");
                let error = Diagnostic::error(Code::CONFLICTING_DOCUMENTS, message).at(document.location());
                return Err(error.also(owner.location(), "the other document").help("rename or delete one of them"));
            }
        }
    }
    Ok(())
}

/// Some of Talos's structs have an `IsZero` that looks at a few fields only, and `omitempty` then drops the others.
fn find_unprinted(shaped: Shaped<'_>, path: &Path<'_>, warnings: &mut Vec<Diagnostic>) {
    let (Shape::Struct(definition), Some(value)) = (shaped.shape.target(), shaped.value) else { return };
    let is_hidden = !definition.zero_without.is_empty() && shaped.is_zero();
    for &(position, _) in &value.fields().known {
        let (child, path) = (shaped.field(position), &path.key(definition.fields[position].name));
        match child.value {
            Some(hidden) if is_hidden && !child.is_zero() => {
                let message =
                    format!("Talos drops `{path}` unless `{}` is set", definition.zero_without.join("` or `"));
                warnings.push(Diagnostic::warning(Code::MERGE_IGNORED, message).at(hidden.location()));
            }
            _ => find_unprinted(child, path, warnings),
        }
    }
}
