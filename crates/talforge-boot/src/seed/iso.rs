//! Writes a volume as ISO 9660, with its real names in both Rock Ridge and Joliet.

use super::tree::{Entry, Tree};

const SECTOR: usize = 2048;
/// The system area, two descriptors and their terminator come first.
const FIRST_PATH_TABLE: usize = 19;
/// Each of the two hierarchies has a path table in each byte order.
const FIRST_DIRECTORY: usize = FIRST_PATH_TABLE + 4;
/// Drives and probes read ahead of the last file.
const RUN_OUT: usize = 150;
/// 2020-01-01, so that the same files always give the same bytes.
const RECORDED: [u8; 7] = [120, 1, 1, 0, 0, 0, 0];
const CREATED: &[u8; 17] = b"2020010100000000\0";
const NEVER: &[u8; 17] = b"0000000000000000\0";

/// Two sets of directories that point at the same file content. Rock Ridge's names are part of the primary one.
#[derive(Clone, Copy, PartialEq)]
enum Hierarchy {
    Primary = 0,
    Joliet = 1,
}

/// Where everything lies. A seed has so few files that a directory or path table takes one sector.
struct Layout<'a> {
    tree: &'a Tree<'a>,
    file_sectors: Vec<usize>,
    sectors: usize,
}

pub(super) fn write(label: &str, tree: &Tree) -> Vec<u8> {
    let layout = Layout::new(tree);
    let mut image = vec![0; layout.sectors * SECTOR];
    let mut put = |sector: usize, bytes: &[u8]| image[sector * SECTOR..][..bytes.len()].copy_from_slice(bytes);
    for hierarchy in [Hierarchy::Primary, Hierarchy::Joliet] {
        put(16 + hierarchy as usize, &layout.descriptor(hierarchy, label));
        put(hierarchy.path_table(), &layout.path_table(hierarchy, false));
        put(hierarchy.path_table() + 1, &layout.path_table(hierarchy, true));
        for directory in 0..tree.directories.len() {
            put(layout.directory_sector(hierarchy, directory), &layout.directory(hierarchy, directory));
        }
    }
    put(18, b"\xffCD001\x01");
    for (content, sector) in tree.files.iter().zip(&layout.file_sectors) {
        put(*sector, content);
    }
    image
}

impl Hierarchy {
    fn path_table(self) -> usize {
        FIRST_PATH_TABLE + 2 * self as usize
    }

    fn text(self, text: &str) -> Vec<u8> {
        match self {
            Self::Primary => text.into(),
            Self::Joliet => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    /// Talos trims only spaces from a label, so NULs will not do.
    fn padded(self, text: &str, width: usize) -> Vec<u8> {
        let mut bytes = self.text(&format!("{text:width$}"));
        bytes.truncate(width);
        bytes
    }

    fn identifier(self, name: &str, entry: Entry) -> Vec<u8> {
        let plain = name.to_ascii_uppercase().replace('-', "_");
        match (self, entry) {
            (Self::Joliet, _) => self.text(name),
            (Self::Primary, Entry::Directory(_)) => plain.into(),
            (Self::Primary, Entry::File(_)) if name.contains('.') => format!("{plain};1").into(),
            (Self::Primary, Entry::File(_)) => format!("{plain}.;1").into(),
        }
    }
}

impl<'a> Layout<'a> {
    fn new(tree: &'a Tree<'a>) -> Self {
        let mut next = FIRST_DIRECTORY + 2 * tree.directories.len();
        let mut file_sectors = Vec::new();
        for content in &tree.files {
            file_sectors.push(next);
            next += content.len().div_ceil(SECTOR);
        }
        Self { tree, file_sectors, sectors: next + RUN_OUT }
    }

    fn directory_sector(&self, hierarchy: Hierarchy, directory: usize) -> usize {
        FIRST_DIRECTORY + hierarchy as usize * self.tree.directories.len() + directory
    }

    /// The offsets are those of a volume descriptor in ECMA-119.
    fn descriptor(&self, hierarchy: Hierarchy, label: &str) -> Vec<u8> {
        let mut bytes = vec![0; SECTOR];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        put(0, &[1 + hierarchy as u8]);
        put(1, b"CD001\x01");
        put(8, &hierarchy.padded("", 32));
        put(40, &hierarchy.padded(label, 32));
        put(80, &both32(self.sectors));
        if hierarchy == Hierarchy::Joliet {
            put(88, b"%/E");
        }
        put(120, &[both16(1), both16(1), both16(SECTOR as u16)].concat());
        put(132, &both32(self.path_table(hierarchy, false).len()));
        put(140, &(hierarchy.path_table() as u32).to_le_bytes());
        put(148, &(hierarchy.path_table() as u32 + 1).to_be_bytes());
        put(156, &self.record(hierarchy, Entry::Directory(0), &[0], &[]));
        put(190, &hierarchy.padded("", 3 * 128));
        put(574, &hierarchy.padded("TALFORGE", 128));
        put(702, &hierarchy.padded("", 37).repeat(3));
        put(813, &[*CREATED, *CREATED, *NEVER, *NEVER].concat());
        put(881, &[1]);
        bytes
    }

    fn path_table(&self, hierarchy: Hierarchy, big_endian: bool) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (index, directory) in self.tree.directories.iter().enumerate() {
            let name = if index == 0 { vec![0] } else { hierarchy.identifier(directory.name, Entry::Directory(index)) };
            let (sector, parent) = (self.directory_sector(hierarchy, index) as u32, directory.parent as u16 + 1);
            bytes.extend([name.len() as u8, 0]);
            bytes.extend(if big_endian { sector.to_be_bytes() } else { sector.to_le_bytes() });
            bytes.extend(if big_endian { parent.to_be_bytes() } else { parent.to_le_bytes() });
            bytes.extend(name);
            pad_to_even(&mut bytes);
        }
        bytes
    }

    fn directory(&self, hierarchy: Hierarchy, index: usize) -> Vec<u8> {
        let directory = &self.tree.directories[index];
        let (own, parent) = (Entry::Directory(index), Entry::Directory(directory.parent));
        let record = |entry, identifier: &[u8], rock_ridge: &[u8]| {
            self.record(hierarchy, entry, identifier, if hierarchy == Hierarchy::Primary { rock_ridge } else { &[] })
        };
        let first = if index == 0 { announce_rock_ridge(&rock_ridge(own, None)) } else { rock_ridge(own, None) };
        let mut bytes = [record(own, &[0], &first), record(parent, &[1], &rock_ridge(parent, None))].concat();
        for (name, entry) in &directory.entries {
            bytes.extend(record(*entry, &hierarchy.identifier(name, *entry), &rock_ridge(*entry, Some(name))));
        }
        bytes
    }

    fn record(&self, hierarchy: Hierarchy, entry: Entry, identifier: &[u8], system_use: &[u8]) -> Vec<u8> {
        let (sector, size, flags) = match entry {
            Entry::Directory(index) => (self.directory_sector(hierarchy, index), SECTOR, 2),
            Entry::File(index) => (self.file_sectors[index], self.tree.files[index].len(), 0),
        };
        let mut bytes = [&[0, 0][..], &both32(sector), &both32(size), &RECORDED, &[flags, 0, 0], &both16(1)].concat();
        bytes.push(identifier.len() as u8);
        for field in [identifier, system_use] {
            bytes.extend(field);
            pad_to_even(&mut bytes);
        }
        bytes[0] = bytes.len() as u8;
        bytes
    }
}

fn rock_ridge(entry: Entry, name: Option<&str>) -> Vec<u8> {
    let (mode, links) = match entry {
        Entry::Directory(_) => (0o040_555, 2),
        Entry::File(_) => (0o100_444, 1),
    };
    let mut bytes = system_use(b"RR", &[if name.is_some() { 0b1001 } else { 0b0001 }]);
    bytes.extend(system_use(b"PX", &[both32(mode), both32(links), both32(0), both32(0)].concat()));
    if let Some(name) = name {
        bytes.extend(system_use(b"NM", &[&[0], name.as_bytes()].concat()));
    }
    bytes
}

/// Readers look for the extension in the root's first record.
fn announce_rock_ridge(entries: &[u8]) -> Vec<u8> {
    let extension = system_use(b"ER", b"\x0a\x00\x00\x01RRIP_1991A");
    [&system_use(b"SP", &[0xbe, 0xef, 0]), entries, &extension].concat()
}

fn system_use(signature: &[u8; 2], data: &[u8]) -> Vec<u8> {
    [signature, &[data.len() as u8 + 4, 1], data].concat()
}

/// ISO 9660 stores most numbers twice, little-endian and then big-endian.
fn both16(value: u16) -> Vec<u8> {
    [value.to_le_bytes(), value.to_be_bytes()].concat()
}

fn both32(value: usize) -> Vec<u8> {
    [(value as u32).to_le_bytes(), (value as u32).to_be_bytes()].concat()
}

fn pad_to_even(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(2), 0);
}
