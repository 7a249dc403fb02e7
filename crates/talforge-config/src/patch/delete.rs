//! `$patch: delete`.
//!
//! As in Talos, this has two halves. While a patch is read, its deletes are cut out of the YAML tree, because the rest
//! could not be decoded with them in it. When it is applied, each is looked up in the decoded config, where what can be
//! found depends on the Go types.

use crate::config::Deletion;
use crate::document::Identity;
use crate::encode::{Form, Shaped};
use crate::pack::{Codec, LEGACY, Pack, Shape};
use crate::value::{Data, Value};
use crate::yaml::{Kind, Node};
use crate::{Capability, Code, Diagnostic, Document, Location};

/// One `$patch: delete`, with the header of the document that it stood in.
#[derive(Clone)]
pub(super) struct Delete {
    api_version: String,
    kind: String,
    name: String,
    target: Target,
    pub location: Location,
}

#[derive(Clone)]
struct Target {
    /// Empty for the whole document.
    keys: Vec<String>,
    /// For an item of the list at `keys`: a field, and the text that it has.
    item: Option<(String, String)>,
}

/// Takes the deletes out of a document, and with them the parents that they leave empty.
pub(super) fn cut_out(document: &mut Node) -> Result<Vec<Delete>, Diagnostic> {
    if !has_directive(document) {
        return Ok(Vec::new());
    }
    let header = |key| document.get(key).and_then(Node::text).unwrap_or_default().to_owned();
    let (api_version, kind, name) = (header("apiVersion"), header("kind"), header("name"));
    let mut cutter = Cutter { keys: vec![], lists: 0, found: vec![] };
    if cutter.cut(document, false)? {
        document.kind = Kind::Map(vec![]);
    }
    let delete = |(target, location): (Target, Location)| {
        if api_version.is_empty() != kind.is_empty() || (kind.is_empty() && target.keys.is_empty()) {
            return Err(fault("a delete needs its document's `apiVersion` and `kind`", &location));
        }
        let kind = if kind.is_empty() { LEGACY } else { &kind }.to_owned();
        Ok(Delete { api_version: api_version.clone(), kind, name: name.clone(), target, location })
    };
    cutter.found.into_iter().map(delete).collect()
}

/// Few documents have one, and to look for it is far cheaper than to take the tree apart.
fn has_directive(node: &Node) -> bool {
    match &node.kind {
        Kind::Map(entries) => entries.iter().any(|(key, value)| key.text() == Some("$patch") || has_directive(value)),
        Kind::Seq(items) => items.iter().any(has_directive),
        Kind::Scalar(_) | Kind::Alias(_) => false,
    }
}

fn fault(message: impl Into<String>, at: &Location) -> Diagnostic {
    Diagnostic::error(Code::PATCH_DELETE, message).at(at)
}

/// Walks a document as Talos's `processNode` does. Neither looks behind an alias.
struct Cutter {
    /// The path to the node at hand.
    keys: Vec<String>,
    /// How many lists the node at hand lies in.
    lists: usize,
    found: Vec<(Target, Location)>,
}

impl Cutter {
    /// Whether the node is to go.
    fn cut(&mut self, node: &mut Node, is_item: bool) -> Result<bool, Diagnostic> {
        let is_directive = |(key, value): &(Node, Node)| {
            key.text() == Some("$patch") && matches!(&value.kind, Kind::Scalar(scalar) if scalar.text == "delete")
        };
        match &mut node.kind {
            Kind::Map(entries) => {
                let mut kept = Vec::with_capacity(entries.len());
                let mut rest = std::mem::take(entries).into_iter();
                let was_empty = rest.len() == 0;
                while let Some(mut entry) = rest.next() {
                    if is_directive(&entry) {
                        // The whole map goes, with whatever else it holds. Its first other key selects a list's item.
                        return self.record(&entry.0.location, is_item, kept.into_iter().chain(rest).next());
                    }
                    self.keys.push(entry.0.text().unwrap_or_default().to_owned());
                    if !self.cut(&mut entry.1, false)? {
                        kept.push(entry);
                    }
                    self.keys.pop();
                }
                *entries = kept;
                // A map that only held deletes must not be merged as an empty one.
                Ok(!was_empty && entries.is_empty())
            }
            Kind::Seq(items) if !items.is_empty() => {
                self.lists += 1;
                for mut item in std::mem::take(items) {
                    if !self.cut(&mut item, true)? {
                        items.push(item);
                    }
                }
                self.lists -= 1;
                Ok(items.is_empty())
            }
            _ => Ok(false),
        }
    }

    fn record(&mut self, at: &Location, is_item: bool, selector: Option<(Node, Node)>) -> Result<bool, Diagnostic> {
        if self.lists > usize::from(is_item) {
            let help = "delete the whole item, and add it again below";
            return Err(fault("Talos cannot delete anything inside an item of a list", at).help(help));
        }
        let text = |node: &Node| node.scalar().map(|scalar| scalar.text.clone()).unwrap_or_default();
        let item = if is_item { selector.map(|(key, value)| (text(&key), text(&value))) } else { None };
        if is_item && item.is_none() {
            return Err(fault("to delete an item, give a field that selects it, such as `name: x`", at));
        }
        self.found.push((Target { keys: self.keys.clone(), item }, at.clone()));
        Ok(true)
    }
}

impl Delete {
    pub fn identity(&self) -> Identity<'_> {
        (&self.kind, Some(self.name.as_str()).filter(|name| !name.is_empty()))
    }

    /// Talos finds a document by its `apiVersion` too, so a delete with another one finds nothing.
    pub fn fits_api_version(&self) -> bool {
        matches!(self.api_version.as_str(), "" | "v1alpha1")
    }

    /// Gives what went, unless it was unset. That points into `unedited`, the document before this run of deletes,
    /// where it can, so that the records do not keep a copy of a large map each.
    pub fn apply(
        &self,
        slot: &mut Option<Document>,
        unedited: Option<&Document>,
        pack: &Pack,
    ) -> Result<Option<Deletion>, Diagnostic> {
        let Some(before) = slot.clone() else { return Ok(None) };
        let mut removal =
            Removal { item: self.target.item.as_ref(), is_deep: pack.has(Capability::DeepDelete), position: None };
        *slot = match removal.remove(before.kind.shape, Some(before.value()), &self.target.keys) {
            Some(value) => value.map(|value| Document::new(before.kind, value)),
            None => return Err(self.not_found()),
        };
        let before = match unedited {
            Some(unedited) if removal.position.is_none() => unedited.clone(),
            _ => before,
        };
        Ok(Deletion::new(before, self.target.keys.clone(), removal.position, &self.location))
    }

    fn not_found(&self) -> Diagnostic {
        let path = self.target.keys.join(".");
        match &self.target.item {
            Some((field, _)) => fault(format!("`{path}` has no item with this `{field}` to delete"), &self.location)
                .help("only the item's first other field selects, and only if it is text"),
            None => fault(format!("there is no `{path}` to delete"), &self.location)
                .help("Talos refuses to delete a missing map key, or a field of something that is unset"),
        }
    }
}

/// Looks a delete up as Talos's `deleteForPath` does.
struct Removal<'a> {
    item: Option<&'a (String, String)>,
    /// See [`Capability::DeepDelete`].
    is_deep: bool,
    /// Of the item that went.
    position: Option<usize>,
}

impl Removal<'_> {
    /// What remains of the value, or None if the target is not found.
    fn remove(&mut self, shape: &'static Shape, value: Option<&Value>, keys: &[String]) -> Option<Option<Value>> {
        let value = value.and_then(Value::present);
        let Some((key, rest)) = keys.split_first() else {
            return if self.item.is_some() { self.remove_item(shape, value?).map(Some) } else { Some(None) };
        };
        // Talos sets a struct's field to zero whether or not it was set, but cannot get past a nil pointer.
        if value.is_none() && matches!(shape, Shape::Pointer(_)) {
            return None;
        }
        match (shape.target(), shape.field(key)) {
            // Talos finds fields by their YAML tags, and a certificate's have none.
            (Shape::Struct(definition), _) if definition.is_indivisible => None,
            (Shape::FreeForm, _) if !self.is_deep => None,
            (_, Some((_, field))) if field.is_inlined && !self.is_deep => None,
            (_, Some((position, field))) => {
                let remains = self.remove(field.shape, value.and_then(|value| value.fields().get(position)), rest)?;
                Some(value.map(|value| {
                    let mut fields = value.fields().clone();
                    fields.set(position, remains);
                    value.with(Data::Struct(fields))
                }))
            }
            (_, None) => self.remove_entry(shape, value?, key, rest).map(Some),
        }
    }

    /// From a map, or from the unknown fields of a struct. Unlike a known field, a missing key is an error.
    fn remove_entry(&mut self, shape: &'static Shape, value: &Value, key: &str, rest: &[String]) -> Option<Value> {
        let (position, mut entries) = (value.position(key)?, value.entries().to_vec());
        match self.remove(shape.element().unwrap_or(&Shape::Unknown), Some(&entries[position].1), rest)? {
            Some(remains) => entries[position].1 = remains,
            None => drop(entries.remove(position)),
        }
        let mut fields = value.fields().clone();
        Some(match fields.unknown.take() {
            Some(unknown) => {
                fields.unknown = (!entries.is_empty()).then(|| unknown.with(Data::Map(entries)));
                value.with(Data::Struct(fields))
            }
            None => value.with(Data::Map(entries)),
        })
    }

    /// Removes only the first match. Talos compares the text of a string field, and in later releases that of any type
    /// with a `String` method. So a number, such as `vlanId`, never selects an item.
    fn remove_item(&mut self, shape: &'static Shape, list: &Value) -> Option<Value> {
        let ((name, wanted), item_shape) = (self.item?, shape.element()?);
        let (position, field) = item_shape.field(name).filter(|(_, field)| !field.is_inlined)?;
        let has_text_form = match field.shape.target() {
            Shape::Text => matches!(field.shape, Shape::Text),
            Shape::Codec(Codec::Base64 | Codec::ByteSize | Codec::Size | Codec::DiskSize) => false,
            Shape::Enum(_) | Shape::Codec(_) => self.is_deep && !wanted.is_empty(),
            _ => false,
        };
        let matches = |item: &Value| {
            let form = Shaped::new(item_shape, Some(item)).field(position).form();
            has_text_form && matches!(form, Form::Scalar(text, _) if text == *wanted)
        };
        let mut items = list.items().to_vec();
        self.position = items.iter().position(matches);
        items.remove(self.position?);
        Some(list.with(Data::List(items)))
    }
}
