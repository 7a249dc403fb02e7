//! The way from a document's top to a value.

use std::fmt;
use std::ops::Deref;

/// A path that can be kept: the keys of maps, and the indices of lists as text. It reads as a slice of them.
///
/// A JSON pointer does not say whether `0` is a key or an index, so neither does this. The empty path is the document.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyPath(Vec<String>);

impl KeyPath {
    /// Reads a JSON pointer (RFC 6901), such as `/machine/nodeLabels/example.com~1rack`.
    ///
    /// What stands before the first slash is ignored, as it is when Talos applies a JSON patch.
    pub fn from_pointer(pointer: &str) -> Self {
        // In the other order, `~01` would become a slash, not `~1`.
        pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
    }

    /// The text that [`Self::from_pointer`] reads back as this path.
    pub fn to_pointer(&self) -> String {
        self.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
    }

    /// This path and one more key, which is taken whole even if it holds dots or slashes.
    pub fn child(&self, key: &str) -> Self {
        self.iter().map(String::as_str).chain([key]).collect()
    }
}

impl Deref for KeyPath {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl<K: Into<String>> FromIterator<K> for KeyPath {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        Self(keys.into_iter().map(Into::into).collect())
    }
}

/// The path of a walk in progress. Each step lives in the stack frame that took it, so it costs nothing until printed.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root,
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl<'a> Path<'a> {
    pub fn key(&'a self, key: &'a str) -> Self {
        Self::Key(self, key)
    }

    pub fn index(&'a self, index: usize) -> Self {
        Self::Index(self, index)
    }
}

/// Whether a dotted path is `outer`, or leads on from it.
pub(crate) fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || outer.is_empty() || rest.starts_with('.'))
}

/// The path of `key` in the map at `parent`, as messages spell it.
pub fn child_path(parent: &str, key: &str) -> String {
    format!("{parent}{}{}", if parent.is_empty() { "" } else { "." }, Path::Root.key(key))
}

/// Such as `machine.network.interfaces[0].mtu` and `machine.sysctls."vm.swappiness"`.
impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
            Self::Key(parent, key) => {
                let dot = if matches!(parent, Self::Root) { "" } else { "." };
                let is_bare = !key.is_empty()
                    && !key.contains(|c: char| ".[]\"".contains(c) || c.is_whitespace() || c.is_control());
                if is_bare { write!(f, "{parent}{dot}{key}") } else { write!(f, "{parent}{dot}{key:?}") }
            }
        }
    }
}

/// The keys of a dotted path. They are a few bytes each, for which `str::split` is slow to set up, and every
/// rule reads its fields through this.
pub(crate) fn keys_of(path: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(path);
    std::iter::from_fn(move || {
        let path = rest?;
        let end = path.bytes().position(|byte| byte == b'.').unwrap_or(path.len());
        rest = path.get(end + 1..);
        path.get(..end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_reads_back_as_its_keys() {
        let path = KeyPath::from_iter(["a/b", "~1", ""]).child("c.d");
        assert_eq!(path.to_pointer(), "/a~1b/~01//c.d");
        assert_eq!(KeyPath::from_pointer(&path.to_pointer()), path);
        assert!(KeyPath::from_pointer("").is_empty());
    }
}
