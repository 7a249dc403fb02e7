//! The documents that a rewrite writes to.

use std::collections::HashMap;

use talforge_config::Location;
use talforge_config::yaml::{Node, edit};

/// A document's kind and name.
type Identity = (String, Option<String>);

/// Deletions go first: a move that replaces a document deletes it and then writes it anew.
#[derive(Default)]
pub(super) struct Output {
    pub deletions: Vec<Node>,
    documents: Vec<Node>,
    /// Where the first document of each identity is, among those that delete nothing.
    positions: HashMap<Identity, usize>,
}

impl Output {
    pub fn push(&mut self, document: Node) {
        if let Some(kind) = edit::kind(&document).filter(|_| !edit::is_deletion(&document)) {
            self.positions.entry(identity(kind, document.get("name"))).or_insert(self.documents.len());
        }
        self.documents.push(document);
    }

    pub fn get(&self, destination: Destination) -> Option<&Node> {
        self.positions.get(&identity(destination.kind, destination.name)).map(|&position| &self.documents[position])
    }

    /// The document to write to, which is added if it is new. It then takes the comments of `heading`.
    pub fn document(&mut self, destination: Destination, heading: Option<&Location>) -> &mut Node {
        let position = *self.positions.entry(identity(destination.kind, destination.name)).or_insert_with(|| {
            let mut document = destination.header();
            let first = edit::entries_mut(&mut document).and_then(|entries| entries.first_mut());
            if let (Some((key, _)), Some(heading)) = (first, heading) {
                key.location = heading.clone();
            }
            self.documents.push(document);
            self.documents.len() - 1
        });
        &mut self.documents[position]
    }

    pub fn finish(self) -> impl Iterator<Item = Node> {
        self.deletions.into_iter().chain(self.documents)
    }
}

impl FromIterator<Node> for Output {
    fn from_iter<I: IntoIterator<Item = Node>>(documents: I) -> Self {
        let mut output = Self::default();
        documents.into_iter().for_each(|document| output.push(document));
        output
    }
}

fn identity(kind: &str, name: Option<&Node>) -> Identity {
    (kind.to_owned(), name.and_then(Node::text).map(str::to_owned))
}

/// A document to write to.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub kind: &'static str,
    pub name: Option<&'a Node>,
    pub control_plane: bool,
}

impl<'a> Destination<'a> {
    pub fn kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    pub fn named(self, name: &'a Node) -> Self {
        Self { name: Some(name), ..self }
    }

    pub fn on_control_planes(self) -> Self {
        Self { control_plane: true, ..self }
    }

    /// The document with nothing but its identity.
    pub fn header(self) -> Node {
        edit::document(self.kind, self.name.map(|name| ("name", name.clone())))
    }
}
