//! The types of a config's values.

/// A kind of document.
pub struct Kind {
    /// What stands after `kind:`, or [`super::LEGACY`].
    pub name: &'static str,
    /// A struct, with the header's fields among its own.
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
    /// The kubelet or a control plane component may restart.
    pub restarts: bool,
}

impl Effect {
    /// Of a kind that no pack has. It may be a later release's network document, and try mode costs little.
    pub const UNKNOWN: Self = Self { may_cut_off: true, changes_manifests: false, restarts: true };
}

/// A Go type, reduced to what decides how Talos reads, merges and prints it.
pub enum Shape {
    /// A Go string, which takes a number or a bool as it is spelled.
    Text,
    /// Unless it is behind a pointer, a patch that has its struct and omits it sets it to false.
    Bool,
    /// Any of Go's integer types.
    Int {
        /// The least value that fits.
        min: i128,
        /// The greatest value that fits.
        max: i128,
    },
    /// A number in Go, and a name in YAML.
    Enum(Enum),
    /// A type with unmarshalling code of its own.
    Codec(Codec),
    /// Tells unset from zero.
    Pointer(&'static Shape),
    /// The items' shape, and how two such lists merge.
    List(&'static Shape, ListRule),
    /// The values' shape. Keys are text.
    Map(&'static Shape),
    /// Fixed fields; any other key is refused.
    Struct(Struct),
    /// Component arguments: a map of `Argument`s, each replaced whole.
    Arguments,
    /// Text, or a list of texts.
    Argument,
    /// A map of `Any`.
    FreeForm,
    /// Go's `any`: its type is whatever the YAML resolves to.
    Any,
    /// Part of a kind or field that no pack knows. It is kept as it was written.
    Unknown,
}

/// The names of a [`Shape::Enum`].
pub struct Enum {
    /// Spelled as Talos prints them.
    pub names: Vec<&'static str>,
    /// How the zero value prints. It need not be among the names.
    pub zero: &'static str,
    /// Older releases take a name only as it is spelled.
    pub(crate) is_case_sensitive: bool,
    /// Whether a name's position may stand for it.
    pub(crate) is_numbered: bool,
}

/// A scalar with a syntax of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// Go's `time.Duration`: `90s` prints as `1m30s`.
    Duration,
    /// A number that prints in octal, such as `0o644`.
    FileMode,
    /// Bytes. Line breaks in the text are dropped.
    Base64,
    /// Base64, or the stars that talosctl puts in place of a key.
    Base64Key,
    /// Read and printed as Go's `net/url` does.
    Url,
    /// A URL that is set even when empty.
    Endpoint,
    /// A legacy partition's size. It prints as `10 GB` where that is exact, and else in bytes.
    DiskSize,
    /// A legacy disk selector's size, such as `>= 1TB`.
    SizeCondition,
    /// A size such as `10GiB`, which prints as it was written.
    ByteSize,
    /// Bytes or a percentage.
    Size,
    /// An expression, kept as text. Validation parses it.
    Cel,
    /// `80` or `8000-8080`.
    PortRange,
    /// A hardware address of any length, printed in lower case with colons.
    Mac,
    /// Go's `netip.Addr`.
    Address,
    /// Go's `netip.Prefix`, such as `10.0.0.1/24`.
    Prefix,
    /// Go's `netip.AddrPort`, such as `[fd00::1]:51820`.
    AddressPort,
}

/// How a list merges, and what else its Go type does that a plain slice does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListRule {
    /// A plain slice: the patch's items follow the earlier ones, repeats included.
    Append,
    /// Appends, and prints `[]` where others are left out.
    PrintEmpty,
    /// Appends, and takes leading line breaks and tabs off each item's `contents`.
    TrimContents,
    /// An item merges into the one that has the same value in this field, or else is appended.
    MergeBy(&'static str),
    /// An item takes the place of the one that has the same value in this field, or else is appended.
    ReplaceBy(&'static str),
    /// Merges by `interface`, or else by an equal `deviceSelector`.
    MergeDevices,
}

/// The definition of a [`Shape::Struct`].
#[derive(Default)]
pub struct Struct {
    /// In the order in which they print, with those of embedded structs in their places.
    pub fields: Vec<Field>,
    /// If not empty, the struct is left out when these paths are all zero, whatever else it holds.
    pub(crate) zero_without: Vec<&'static str>,
    /// A certificate and its key: set together, and no target for a delete.
    pub(crate) is_indivisible: bool,
    /// Where to look first for a name, by its [`slot`]. A wrong or missing hint costs only a search.
    pub(crate) hints: Vec<u8>,
}

impl Struct {
    /// Rules look up over a thousand fields in each config, and some structs have forty.
    pub(super) fn add_hints(&mut self) {
        self.hints = vec![0; SLOTS];
        for (position, field) in (0..=u8::MAX).zip(&self.fields).rev() {
            self.hints[slot(field.name)] = position;
        }
    }
}

const SLOTS: usize = 128;

/// A quick hash, which parts nearly all names of one struct.
fn slot(name: &str) -> usize {
    let [first, last] = [name.bytes().next(), name.bytes().next_back()].map(|byte| usize::from(byte.unwrap_or(0)));
    (first * 5 + last * 17 + name.len() * 29) % SLOTS
}

/// One field of a struct, with what its Go tags say.
#[derive(Clone, Copy)]
pub struct Field {
    /// Its key in YAML.
    pub name: &'static str,
    /// A [`Shape::Pointer`] if Talos tells unset from zero here.
    pub shape: &'static Shape,
    /// Go's `omitempty`: it is not printed while it is zero.
    pub omits_empty: bool,
    /// Replaced, not merged.
    pub replaces: bool,
    /// Masked wherever it is shown. This covers all that Talos redacts, and more.
    pub is_secret: bool,
    /// Comes from an embedded Go struct.
    pub is_inlined: bool,
    /// Talos fails to merge any struct that has this field.
    pub(crate) blocks_merge: bool,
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

    /// A struct's field with its position, by which values store it.
    pub fn field(&self, name: &str) -> Option<(usize, &Field)> {
        let Self::Struct(definition) = self.target() else { return None };
        let hint = definition.hints.get(slot(name)).map_or(0, |&position| usize::from(position));
        match definition.fields.get(hint) {
            Some(field) if field.name == name => Some((hint, field)),
            _ => definition.fields.iter().enumerate().find(|(_, field)| field.name == name),
        }
    }
}
