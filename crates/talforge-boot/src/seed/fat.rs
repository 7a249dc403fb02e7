//! Writes a volume as FAT12 with long names.

use super::tree::{Entry, Tree};

const SECTOR: usize = 512;
/// The image always spans this many clusters; larger content gets larger clusters.
const CLUSTERS: usize = 2048;
const TABLE_SECTORS: usize = 7;
const ROOT_ENTRIES: usize = 512;
const ROOT_AT: usize = (1 + 2 * TABLE_SECTORS) * SECTOR;
const DATA_AT: usize = ROOT_AT + ROOT_ENTRIES * 32;
const FIRST_CLUSTER: usize = 2;
const END_OF_CHAIN: usize = 0xfff;
const FIXED_DISK: u8 = 0xf8;
/// 2020-01-01, so that the same files always give the same bytes.
const DATE: u16 = (40 << 9) | (1 << 5) | 1;

const VOLUME_LABEL: u8 = 0x08;
const LONG_NAME: u8 = 0x0f;
const DIRECTORY: u8 = 0x10;
const ARCHIVE: u8 = 0x20;

/// Where everything lies. A seed has so few files that a directory takes one cluster.
struct Layout<'a> {
    tree: &'a Tree<'a>,
    cluster_size: usize,
    file_clusters: Vec<usize>,
}

pub(super) fn write(label: &str, tree: &Tree) -> Vec<u8> {
    let layout = Layout::new(tree);
    let label = format!("{label:11}");
    let mut image = vec![0; CLUSTERS * layout.cluster_size];
    let mut put = |at: usize, bytes: &[u8]| image[at..][..bytes.len()].copy_from_slice(bytes);
    put(0, &layout.boot_sector(&label));
    put(SECTOR, &layout.table().repeat(2));
    // Some probes read the label from the boot sector, others from the root directory.
    put(ROOT_AT, &[short_entry(label.as_bytes(), VOLUME_LABEL, 0, 0), layout.entries(0)].concat());
    for (index, directory) in tree.directories.iter().enumerate().skip(1) {
        let own = short_entry(b".          ", DIRECTORY, directory_cluster(index), 0);
        let parent = short_entry(b"..         ", DIRECTORY, directory_cluster(directory.parent), 0);
        put(layout.offset(directory_cluster(index)), &[own, parent, layout.entries(index)].concat());
    }
    for (content, cluster) in tree.files.iter().zip(&layout.file_clusters) {
        put(layout.offset(*cluster), content);
    }
    image
}

/// The root has its own area, and goes by cluster 0.
fn directory_cluster(index: usize) -> usize {
    if index == 0 { 0 } else { FIRST_CLUSTER + index - 1 }
}

impl<'a> Layout<'a> {
    fn new(tree: &'a Tree<'a>) -> Self {
        let content: usize = tree.files.iter().map(|content| content.len()).sum();
        // The 64 clusters that are held back cover the tables, the directories and each file's last, partly filled one.
        let cluster_size = content.div_ceil(CLUSTERS - 64).next_power_of_two().max(2 * SECTOR);
        let mut next = directory_cluster(tree.directories.len());
        let mut file_clusters = Vec::new();
        for content in &tree.files {
            file_clusters.push(next);
            next += content.len().div_ceil(cluster_size);
        }
        Self { tree, cluster_size, file_clusters }
    }

    fn offset(&self, cluster: usize) -> usize {
        DATA_AT + (cluster - FIRST_CLUSTER) * self.cluster_size
    }

    fn boot_sector(&self, label: &str) -> Vec<u8> {
        let per_cluster = self.cluster_size / SECTOR;
        let sectors = CLUSTERS * per_cluster;
        let mut bytes = vec![0; SECTOR];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        put(0, b"\xeb\x3c\x90talforge");
        put(11, &le16(SECTOR));
        put(13, &[per_cluster as u8, 1, 0, 2]); // One reserved sector, two tables.
        put(17, &le16(ROOT_ENTRIES));
        match u16::try_from(sectors) {
            Ok(few) => put(19, &few.to_le_bytes()),
            Err(_) => put(32, &(sectors as u32).to_le_bytes()),
        }
        put(21, &[FIXED_DISK]);
        put(22, &[le16(TABLE_SECTORS), le16(32), le16(2)].concat()); // 32 sectors a track, two heads.
        put(36, b"\x80\x00\x29seed"); // Drive number, signature and serial number.
        put(43, label.as_bytes());
        put(54, b"FAT12   \xcd\x18"); // The boot code asks the BIOS for the next device.
        put(510, &[0x55, 0xaa]);
        bytes
    }

    /// For each cluster the next of its file, in 12 bits: two links share three bytes.
    fn table(&self) -> Vec<u8> {
        let mut links = vec![0xf00 | usize::from(FIXED_DISK)];
        links.resize(directory_cluster(self.tree.directories.len()), END_OF_CHAIN);
        for content in self.tree.files.iter().filter(|content| !content.is_empty()) {
            let first = links.len();
            links.extend(first + 1..first + content.len().div_ceil(self.cluster_size));
            links.push(END_OF_CHAIN);
        }
        links.resize(CLUSTERS, 0);
        let pack = |pair: &[usize]| [pair[0] as u8, ((pair[0] >> 8) | (pair[1] << 4)) as u8, (pair[1] >> 4) as u8];
        let mut bytes: Vec<u8> = links.chunks_exact(2).flat_map(pack).collect();
        bytes.resize(TABLE_SECTORS * SECTOR, 0);
        bytes
    }

    fn entries(&self, directory: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (number, (name, entry)) in self.tree.directories[directory].entries.iter().enumerate() {
            let stem: String = name.chars().filter(char::is_ascii_alphanumeric).take(6).collect();
            let short = format!("{:11}", format!("{}~{}", stem.to_ascii_uppercase(), number + 1));
            let (attributes, cluster, size) = match *entry {
                Entry::Directory(index) => (DIRECTORY, directory_cluster(index), 0),
                Entry::File(index) if self.tree.files[index].is_empty() => (ARCHIVE, 0, 0),
                Entry::File(index) => (ARCHIVE, self.file_clusters[index], self.tree.files[index].len()),
            };
            bytes.extend(long_entries(name, short.as_bytes()));
            bytes.extend(short_entry(short.as_bytes(), attributes, cluster, size));
        }
        bytes
    }
}

fn short_entry(name: &[u8], attributes: u8, cluster: usize, size: usize) -> Vec<u8> {
    let date = DATE.to_le_bytes();
    [name, &[attributes, 0, 0, 0, 0], &date, &date, &[0; 4], &date, &le16(cluster), &(size as u32).to_le_bytes()]
        .concat()
}

/// A long name stands before its short entry in pieces of 13 characters, the last piece first.
fn long_entries(name: &str, short: &[u8]) -> Vec<u8> {
    let checksum = short.iter().fold(0u8, |sum, byte| sum.rotate_right(1).wrapping_add(*byte));
    let pieces = name.len().div_ceil(13);
    let units = name.encode_utf16().chain([0]).chain(std::iter::repeat(0xffff)).take(pieces * 13);
    let text: Vec<u8> = units.flat_map(u16::to_le_bytes).collect();
    let entry = |(index, piece): (usize, &[u8])| {
        let order = (index as u8 + 1) | if index + 1 == pieces { 0x40 } else { 0 };
        [&[order], &piece[..10], &[LONG_NAME, 0, checksum], &piece[10..22], &[0, 0], &piece[22..]].concat()
    };
    text.chunks(26).enumerate().rev().flat_map(entry).collect()
}

fn le16(value: usize) -> [u8; 2] {
    (value as u16).to_le_bytes()
}
