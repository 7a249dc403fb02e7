//! Reading a bucket of a bbolt file, the format of etcd's database.
//!
//! Only what the tree reaches is read: the file also has free pages, with whatever they held before.

use std::collections::HashSet;
use std::io::SeekFrom;

use super::read::Content;

/// A page starts with its number, its kind, its count of elements and its overflow.
const PAGE_HEADER: usize = 16;
const PAGE_KIND: usize = 8;
const PAGE_COUNT: usize = 10;
const PAGE_OVERFLOW: usize = 12;
const ELEMENT: usize = 16;
const BRANCH: usize = 1;
const LEAF: usize = 2;
/// A bucket's value starts with its root page and a sequence number.
const BUCKET_HEADER: usize = 16;
/// Where the fields of a meta page are, after its header.
const META_PAGE_SIZE: usize = 8;
const META_ROOT: usize = 16;
const META_TRANSACTION: usize = 48;
const META_CHECKSUM: usize = 56;
const META_LENGTH: usize = PAGE_HEADER + META_CHECKSUM + 8;
/// Far above a page with the largest value that etcd takes, so that a damaged length costs little memory.
const LARGEST_PAGE: usize = 64 << 20;

struct Database<'a> {
    file: &'a mut dyn Content,
    page_size: usize,
    /// How many more bytes may be read. In a sound file no page is reached twice and none overlap, so this keeps the
    /// work linear in a file where they do.
    unread: u64,
}

/// Shows each key and value of a bucket to `visit`, in order. `None` if there is no such bucket, or it is damaged.
pub(super) fn scan(file: &mut dyn Content, size: u64, bucket: &[u8], visit: impl FnMut(&[u8], &[u8])) -> Option<()> {
    let mut database = Database { file, page_size: 0, unread: size };
    database.page_size = number::<4>(&database.read(0, META_LENGTH)?, PAGE_HEADER + META_PAGE_SIZE)?;
    // Transactions write the first two pages in turn.
    let meta = (0..2).filter_map(|id| database.meta(id)).max_by_key(|meta| number::<8>(meta, META_TRANSACTION))?;
    let (buckets, mut found) = (database.page(number::<8>(&meta, META_ROOT)?)?, None);
    database.walk(buckets, |name, value| {
        if name == bucket {
            found = Some(value.to_vec());
        }
    })?;
    let found = found?;
    let root = match number::<8>(&found, 0)? {
        // A small bucket has no page of its own.
        0 => found.get(BUCKET_HEADER..)?.to_vec(),
        id => database.page(id)?,
    };
    database.walk(root, visit)
}

impl Database<'_> {
    fn read(&mut self, page: usize, length: usize) -> Option<Vec<u8>> {
        self.file.seek(SeekFrom::Start(page.checked_mul(self.page_size)? as u64)).ok()?;
        self.read_on(length)
    }

    fn read_on(&mut self, length: usize) -> Option<Vec<u8>> {
        if length > LARGEST_PAGE {
            return None;
        }
        self.unread = self.unread.checked_sub(length as u64)?;
        let mut bytes = vec![0; length];
        self.file.read_exact(&mut bytes).ok()?;
        Some(bytes)
    }

    /// With the pages that it overflows into.
    fn page(&mut self, id: usize) -> Option<Vec<u8>> {
        let mut page = self.read(id, self.page_size)?;
        page.extend(self.read_on(number::<4>(&page, PAGE_OVERFLOW)?.checked_mul(self.page_size)?)?);
        Some(page)
    }

    fn meta(&mut self, id: usize) -> Option<Vec<u8>> {
        let page = self.read(id, META_LENGTH)?;
        let (fields, checksum) = page[PAGE_HEADER..].split_at(META_CHECKSUM);
        (checksum == fnv1a(fields).to_le_bytes()).then(|| fields.to_vec())
    }

    fn walk(&mut self, mut page: Vec<u8>, mut visit: impl FnMut(&[u8], &[u8])) -> Option<()> {
        let (mut pending, mut seen) = (Vec::new(), HashSet::new());
        loop {
            let elements = (0..number::<2>(&page, PAGE_COUNT)?).map(|index| page.get(PAGE_HEADER + index * ELEMENT..));
            match number::<2>(&page, PAGE_KIND)? {
                BRANCH => {
                    for element in elements.rev() {
                        let child = number::<8>(element?, 8)?;
                        if !seen.insert(child) {
                            return None;
                        }
                        pending.push(child);
                    }
                }
                LEAF => {
                    // Entries that overlap within a page would be looked at many times over.
                    let mut room = page.len();
                    for element in elements {
                        let (key, value) = entry(element?)?;
                        room = room.checked_sub(key.len() + value.len())?;
                        visit(key, value);
                    }
                }
                _ => return None,
            }
            let Some(next) = pending.pop() else { return Some(()) };
            page = self.page(next)?;
        }
    }
}

/// A leaf's element has flags, the distance to its key, and the lengths of the key and of the value that follows it.
fn entry(element: &[u8]) -> Option<(&[u8], &[u8])> {
    let (key, rest) = element.get(number::<4>(element, 4)?..)?.split_at_checked(number::<4>(element, 8)?)?;
    Some((key, rest.get(..number::<4>(element, 12)?)?))
}

fn number<const BYTES: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let mut digits = [0; 8];
    digits[..BYTES].copy_from_slice(bytes.get(at..)?.get(..BYTES)?);
    u64::from_le_bytes(digits).try_into().ok()
}

pub(super) fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3))
}
