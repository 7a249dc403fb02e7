//! The types of a config's values.

/// A kind of document.
pub struct Kind {
    pub name: &'static str,
    pub shape: &'static Shape,
    /// Whether documents of this kind are told apart by `name`.
    pub is_named: bool,
    /// Kinds in one namespace may not share a name.
    pub namespace: Option<&'static str>,
    pub(crate) effect: Effect,
}

/// What a document that comes, goes or changes may do to a running node. `xtask/src/pack/decisions.rs` decides it.
#[derive(Clone, Copy)]
pub(crate) struct Effect {
    /// The node may be out of reach afterwards, so the change goes in try mode.
    pub may_cut_off: bool,
    /// A control plane makes other bootstrap manifests afterwards.
    pub changes_manifests: bool,
}

impl Effect {
    /// Of a kind that no pack has. It may be a later release's network document, and try mode costs little.
    pub const UNKNOWN: Self = Self { may_cut_off: true, changes_manifests: false };
}

pub enum Shape {
    Text,
    Bool,
    Int {
        min: i128,
        max: i128,
    },
    Enum(Enum),
    Codec(Codec),
    /// Tells unset from zero.
    Pointer(&'static Shape),
    List(&'static Shape, ListRule),
    Map(&'static Shape),
    Struct(Struct),
    /// Component arguments: a map of `Argument`s, each replaced whole.
    Arguments,
    /// Text, or a list of texts.
    Argument,
    /// A map of `Any`.
    FreeForm,
    Any,
    /// Part of a kind or field that no pack knows. It is kept as it was written.
    Unknown,
}

pub struct Enum {
    pub names: Vec<&'static str>,
    /// How the zero value prints. It need not be among the names.
    pub zero: &'static str,
    pub is_case_sensitive: bool,
    /// Whether a name's position may stand for it.
    pub is_numbered: bool,
}

/// A scalar with a syntax of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Duration,
    FileMode,
    Base64,
    /// Base64, or the stars that talosctl puts in place of a key.
    Base64Key,
    Url,
    /// A URL that is set even when empty.
    Endpoint,
    DiskSize,
    SizeCondition,
    ByteSize,
    /// Bytes or a percentage.
    Size,
    Cel,
    PortRange,
    Mac,
    Address,
    Prefix,
    AddressPort,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListRule {
    Append,
    /// Appends, and prints `[]` where others are left out.
    PrintEmpty,
    /// Appends, and takes leading line breaks and tabs off each item's `contents`.
    TrimContents,
    MergeBy(&'static str),
    ReplaceBy(&'static str),
    /// Merges by `interface`, or else by an equal `deviceSelector`.
    MergeDevices,
}

#[derive(Default)]
pub struct Struct {
    pub fields: Vec<Field>,
    /// If not empty, the struct is left out when these paths are all zero, whatever else it holds.
    pub zero_without: Vec<&'static str>,
    /// A certificate and its key: set together, and no target for a delete.
    pub is_indivisible: bool,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub shape: &'static Shape,
    pub omits_empty: bool,
    /// Replaced, not merged.
    pub replaces: bool,
    pub is_secret: bool,
    /// Comes from an embedded Go struct.
    pub is_inlined: bool,
    /// Talos fails to merge any struct that has this field.
    pub blocks_merge: bool,
}

impl Shape {
    /// What a pointer points to, or this shape.
    pub fn target(&self) -> &Self {
        match self {
            Self::Pointer(target) => target,
            _ => self,
        }
    }

    /// The shape of a list's items or of a map's values.
    pub fn element(&self) -> Option<&'static Self> {
        match self.target() {
            Self::List(element, _) | Self::Map(element) => Some(element),
            Self::Arguments | Self::Argument => Some(&Self::Argument),
            Self::FreeForm | Self::Any => Some(&Self::Any),
            Self::Unknown => Some(&Self::Unknown),
            _ => None,
        }
    }

    /// Empty unless this is a struct.
    pub fn fields(&self) -> &[Field] {
        match self.target() {
            Self::Struct(definition) => &definition.fields,
            _ => &[],
        }
    }

    pub fn field(&self, name: &str) -> Option<(usize, &Field)> {
        self.fields().iter().enumerate().find(|(_, field)| field.name == name)
    }
}
