//! Image Factory schematics: what goes into a Talos image, and the id that names it.

mod build;
mod canonical;
mod changes;
mod factory;
mod lock;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

pub use self::build::{Build, Flaw, Reach};
pub use self::factory::{Factory, FactoryError};
pub use self::lock::{Digest, Lock, Pin};
use crate::{Code, Diagnostic, Diagnostics, Location, Source, yaml};

/// A schematic, or only the id of one that a factory already has.
#[derive(Clone)]
pub struct Schematic {
    id: SchematicId,
    content: Option<Arc<Content>>,
}

/// The SHA-256 of a schematic's canonical text, in lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct SchematicId(String);

/// Text that is no [`SchematicId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a schematic id is 64 hexadecimal digits in lower case")]
pub struct SchematicIdError;

/// A name that a schematic asks a factory for, and where it does.
#[derive(Clone, Debug)]
pub struct Requested {
    /// Such as `siderolabs/zfs` or `rpi_5`.
    pub name: String,
    /// The line to blame if the factory does not have it.
    pub location: Location,
}

#[derive(Default)]
struct Content {
    text: String,
    /// What `text` was printed from.
    tree: Option<yaml::Node>,
    extensions: Vec<Requested>,
    overlay: Option<Requested>,
    kernel_args: Vec<String>,
    embedded_config: Option<Location>,
    sd_boot: Option<Location>,
}

/// The canonical text of the schematic that changes nothing.
const EMPTY: &str = "customization: {}\n";

impl Schematic {
    /// Reads a file of one YAML document. An unknown field is an error, since the id would not show that it was lost.
    pub fn parse(source: &Arc<Source>) -> Result<Self, Diagnostics> {
        let documents = yaml::parse(source)?;
        let mut documents = documents.iter().filter(|document| !document.is_null());
        match (documents.next(), documents.next()) {
            (Some(document), None) => Self::from_node(document),
            (_, Some(second)) => {
                Err(Diagnostic::error(Code::SCHEMATIC, "a schematic is one YAML document").at(&second.location).into())
            }
            (None, _) => Err(Diagnostic::error(Code::SCHEMATIC, format!("{} is empty", source.name()))
                .help("the empty schematic is `customization: {}`")
                .into()),
        }
    }

    /// Reads a schematic that stands inside another file, and reports all of its mistakes.
    pub fn from_node(node: &yaml::Node) -> Result<Self, Diagnostics> {
        canonical::read(node).map(Self::from_content)
    }

    /// Where `node` has keys that no schematic has. [`Self::from_node`] refuses those.
    pub fn unknown_keys(node: &yaml::Node) -> Vec<crate::Location> {
        canonical::unknown_keys(node)
    }

    /// Its content is not known, so it cannot be registered, and lists no extensions, overlay or kernel arguments.
    pub fn from_id(id: SchematicId) -> Self {
        Self { id, content: None }
    }

    fn from_content(content: Content) -> Self {
        Self { id: SchematicId::of(&content.text), content: Some(Arc::new(content)) }
    }

    /// The id to ask the factory for: its own, where that is pinned.
    pub fn id(&self) -> &SchematicId {
        &self.id
    }

    /// The id by talforge's reckoning, whatever is pinned.
    pub fn computed_id(&self) -> SchematicId {
        self.text().map_or_else(|| self.id.clone(), SchematicId::of)
    }

    /// The same schematic under the id that a factory gave it.
    pub fn with_id(self, id: SchematicId) -> Self {
        Self { id, ..self }
    }

    /// The text that the factory hashes, unless only the id is known.
    pub fn text(&self) -> Option<&str> {
        self.content.as_ref().map(|content| content.text.as_str())
    }

    /// Whether it gives the stock image. This also holds for the bare id of the empty schematic.
    pub fn is_empty(&self) -> bool {
        self.computed_id() == SchematicId::of(EMPTY)
    }

    /// The official extensions, in the order in which they were written.
    pub fn extensions(&self) -> &[Requested] {
        self.content.as_ref().map_or(&[], |content| &content.extensions)
    }

    /// The overlay of a single-board computer.
    pub fn overlay(&self) -> Option<&Requested> {
        self.content.as_ref()?.overlay.as_ref()
    }

    /// Where it puts a config into the image. Talos reads that at every boot with no saved config.
    pub fn embedded_config(&self) -> Option<&Location> {
        self.content.as_ref()?.embedded_config.as_ref()
    }

    /// Where it asks for systemd-boot alone, which only UEFI can start.
    pub fn sd_boot(&self) -> Option<&Location> {
        self.content.as_ref()?.sd_boot.as_ref()
    }

    /// The extra arguments that it builds into the image. They may hold a secret.
    pub fn kernel_args(&self) -> &[String] {
        self.content.as_ref().map_or(&[], |content| &content.kernel_args)
    }
}

impl Default for Schematic {
    fn default() -> Self {
        Self::from_content(Content { text: EMPTY.to_owned(), ..Content::default() })
    }
}

/// The id names the image, so a schematic equals its bare id.
impl PartialEq for Schematic {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Schematic {}

/// Kernel arguments may hold a join token, so only the id shows.
impl fmt::Debug for Schematic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schematic({})", self.id)
    }
}

impl SchematicId {
    fn of(text: &str) -> Self {
        Self(hex::encode(Sha256::digest(text)))
    }

    /// As it stands in URLs and image references.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SchematicId {
    type Error = SchematicIdError;

    fn try_from(text: String) -> Result<Self, SchematicIdError> {
        if is_sha256(&text) { Ok(Self(text)) } else { Err(SchematicIdError) }
    }
}

impl FromStr for SchematicId {
    type Err = SchematicIdError;

    fn from_str(text: &str) -> Result<Self, SchematicIdError> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for SchematicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
