//! One document of a config.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

use crate::encode::Shaped;
use crate::pack::{Effect, Field, Kind, LEGACY, Shape, Struct};
use crate::value::{Data, Value};
use crate::yaml::{Dialect, Emitter, Node, Slot};
use crate::{Location, View};

/// A decoded document. It never changes, and a clone is cheap.
#[derive(Clone)]
pub struct Document {
    pub(crate) kind: &'static Kind,
    value: Value,
    known: Arc<Known>,
}

/// What is worked out once for all the configs that share a document.
#[derive(Default)]
struct Known {
    printed: OnceLock<String>,
    /// A bit for each check that it passes, whatever else a config holds.
    passed: AtomicU64,
}

/// What tells documents apart: a kind, and a name if the kind has names.
pub(crate) type Identity<'a> = (&'a str, Option<&'a str>);

impl Document {
    /// For [`Self::check_once`]. The numbers below it are those of the books of rules.
    pub(crate) const PRINTS_ALL: u32 = 63;

    pub(crate) fn new(kind: &'static Kind, value: Value) -> Self {
        Self { kind, value, known: Arc::default() }
    }

    /// [`LEGACY`] for the legacy document.
    pub fn kind(&self) -> &str {
        if self.is_known() { self.kind.name } else { self.header("kind") }
    }

    /// Empty if it has none.
    pub fn name(&self) -> &str {
        if self.kind.is_named { self.header("name") } else { "" }
    }

    /// What to call it: `HostnameConfig`, `LinkConfig/eth0` or `v1alpha1`.
    pub fn label(&self) -> String {
        label(self.identity())
    }

    /// Whether this is the one with `machine` and `cluster`, which has no `kind`.
    pub fn is_legacy(&self) -> bool {
        self.kind.name == LEGACY
    }

    /// False for a kind that no pack has, which is passed through.
    pub fn is_known(&self) -> bool {
        !self.kind.name.is_empty()
    }

    /// Whether both are the very same value, as in configs that no patch has made differ here.
    pub fn is(&self, other: &Self) -> bool {
        self.value.is(&other.value)
    }

    /// Where it was first written.
    pub fn location(&self) -> &Location {
        self.value.location()
    }

    /// A cursor on its top.
    pub fn view(&self) -> View<'_> {
        View::of(self)
    }

    /// The tree that would be printed, with the place of every value.
    pub fn to_node(&self) -> Node {
        self.view().to_node()
    }

    pub(crate) fn value(&self) -> &Value {
        &self.value
    }

    /// `dialect` is that of the pack that decoded it, so it is the same in every call.
    pub(crate) fn printed(&self, dialect: Dialect) -> &str {
        self.known.printed.get_or_init(|| {
            let mut emitter = Emitter::new(4, dialect);
            self.shaped().emit(&mut emitter, Slot::ROOT);
            emitter.finish()
        })
    }

    /// Runs `passes` unless it has given true for this very document under the same `number`, which is below 64.
    pub(crate) fn check_once(&self, number: u32, passes: impl FnOnce() -> bool) {
        let bit = 1 << number;
        if self.known.passed.load(Ordering::Relaxed) & bit == 0 && passes() {
            self.known.passed.fetch_or(bit, Ordering::Relaxed);
        }
    }

    pub(crate) fn shaped(&self) -> Shaped<'_> {
        Shaped::new(self.kind.shape, Some(&self.value))
    }

    pub(crate) fn identity(&self) -> Identity<'_> {
        // Whether an unknown kind has names can be told only by whether this document has one.
        let has_name = self.kind.is_named && (self.is_known() || !self.name().is_empty());
        (self.kind(), has_name.then(|| self.name()))
    }

    /// Stands in for a document that a config lacks.
    pub(crate) fn blank() -> &'static Self {
        static BLANK: LazyLock<Document> =
            LazyLock::new(|| Document::new(unknown_kind(), Value::new(Data::Null, &Location::generated())));
        &BLANK
    }

    fn header(&self, field: &str) -> &str {
        self.value.field(self.kind.shape, field).map_or("", Value::text)
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label())
    }
}

/// See [`Document::label`].
pub(crate) fn label((kind, name): Identity<'_>) -> String {
    name.filter(|name| !name.is_empty()).map_or_else(|| kind.to_owned(), |name| format!("{kind}/{name}"))
}

/// Any kind of a later release: a header, and fields that are all unknown.
pub(crate) fn unknown_kind() -> &'static Kind {
    static SHAPE: LazyLock<Shape> = LazyLock::new(|| {
        let field = |name| Field {
            name,
            shape: &Shape::Text,
            omits_empty: true,
            replaces: false,
            is_secret: false,
            is_inlined: false,
            blocks_merge: false,
        };
        Shape::Struct(Struct { fields: ["apiVersion", "kind", "name"].map(field).into(), ..Struct::default() })
    });
    static KIND: LazyLock<Kind> =
        LazyLock::new(|| Kind { name: "", shape: &SHAPE, is_named: true, namespace: None, effect: Effect::UNKNOWN });
    &KIND
}
