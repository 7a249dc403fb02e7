//! The way from a document's top to a value.

use std::fmt;

/// Lives on the stack of a walk, so that it costs nothing until it is printed.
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
