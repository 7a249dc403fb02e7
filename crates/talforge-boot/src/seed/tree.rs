//! The files of a volume, arranged in directories.

pub(super) struct Tree<'a> {
    /// The root comes first, and a parent before its children.
    pub directories: Vec<Directory<'a>>,
    pub files: Vec<&'a [u8]>,
}

#[derive(Default)]
pub(super) struct Directory<'a> {
    pub name: &'a str,
    pub parent: usize,
    /// In the order in which the files came.
    pub entries: Vec<(&'a str, Entry)>,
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
            tree.directories[parent].entries.push((name, Entry::File(tree.files.len())));
            tree.files.push(content);
        }
        tree
    }

    fn directory(&mut self, parent: usize, name: &'a str) -> usize {
        let known = self.directories[parent].entries.iter().find(|(known, _)| *known == name);
        if let Some((_, Entry::Directory(index))) = known {
            return *index;
        }
        let index = self.directories.len();
        self.directories[parent].entries.push((name, Entry::Directory(index)));
        self.directories.push(Directory { name, parent, entries: Vec::new() });
        index
    }
}
