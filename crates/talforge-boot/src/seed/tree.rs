//! The files of a volume, arranged in directories.

use std::collections::BTreeMap;

pub(super) struct Tree<'a> {
    /// The root comes first, and a parent before its children.
    pub directories: Vec<Directory<'a>>,
    pub files: Vec<&'a [u8]>,
}

#[derive(Default)]
pub(super) struct Directory<'a> {
    pub name: &'a str,
    pub parent: usize,
    pub entries: BTreeMap<&'a str, Entry>,
}

/// An index into one of the tree's lists.
#[derive(Clone, Copy)]
pub(super) enum Entry {
    Directory(usize),
    File(usize),
}

impl<'a> Tree<'a> {
    pub fn new(files: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut tree = Self { directories: vec![Directory::default()], files: Vec::new() };
        for (path, content) in files {
            let (mut parent, mut name) = (0, path);
            while let Some((directory, rest)) = name.split_once('/') {
                (parent, name) = (tree.directory(parent, directory), rest);
            }
            tree.directories[parent].entries.insert(name, Entry::File(tree.files.len()));
            tree.files.push(content);
        }
        tree
    }

    fn directory(&mut self, parent: usize, name: &'a str) -> usize {
        if let Some(Entry::Directory(index)) = self.directories[parent].entries.get(name) {
            return *index;
        }
        let index = self.directories.len();
        self.directories[parent].entries.insert(name, Entry::Directory(index));
        self.directories.push(Directory { name, parent, entries: BTreeMap::new() });
        index
    }
}
