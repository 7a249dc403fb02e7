//! Reading a bucket of a bbolt file, the format of etcd's database.
//!
//! Only what the tree reaches is read: the file also has free pages, with whatever they held before.

use std::collections::HashSet;

/// A page starts with its number, its kind, its count of elements and its overflow.
const PAGE_HEADER: usize = 16;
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

struct Database<'a> {
    file: &'a [u8],
    page_size: usize,
}

/// Shows each key and value of a bucket to `visit`, in order. `None` if there is no such bucket, or it is damaged.
pub(super) fn scan<'a>(file: &'a [u8], bucket: &[u8], visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<()> {
    let database = Database { file, page_size: number::<4>(file, PAGE_HEADER + META_PAGE_SIZE)? };
    // Transactions write the first two pages in turn.
    let meta = (0..2).filter_map(|id| database.meta(id)).max_by_key(|meta| number::<8>(meta, META_TRANSACTION))?;
    let mut found = None;
    database.walk(database.page(number::<8>(meta, META_ROOT)?)?, |name, value| {
        if name == bucket {
            found = Some(value);
        }
    })?;
    let root = match number::<8>(found?, 0)? {
        // A small bucket has no page of its own.
        0 => found?.get(BUCKET_HEADER..)?,
        id => database.page(id)?,
    };
    database.walk(root, visit)
}

impl<'a> Database<'a> {
    /// From its start to the end of the file, since a page may overflow into the next ones.
    fn page(&self, id: usize) -> Option<&'a [u8]> {
        self.file.get(id.checked_mul(self.page_size)?..)
    }

    fn meta(&self, id: usize) -> Option<&'a [u8]> {
        let (fields, rest) = self.page(id)?.get(PAGE_HEADER..)?.split_at_checked(META_CHECKSUM)?;
        rest.starts_with(&fnv1a(fields).to_le_bytes()).then_some(fields)
    }

    fn walk(&self, root: &'a [u8], mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<()> {
        let (mut pending, mut seen) = (vec![root], HashSet::new());
        // In a sound file nothing overlaps. Counting the bytes keeps the work linear in one where something does.
        let mut unread = self.file.len();
        while let Some(page) = pending.pop() {
            let count = number::<2>(page, 10)?;
            unread = unread.checked_sub(count * ELEMENT)?;
            let elements = (0..count).map(|index| page.get(PAGE_HEADER + index * ELEMENT..));
            match number::<2>(page, 8)? {
                BRANCH => {
                    for element in elements.rev() {
                        let child = number::<8>(element?, 8)?;
                        if !seen.insert(child) {
                            return None;
                        }
                        pending.push(self.page(child)?);
                    }
                }
                LEAF => {
                    for element in elements {
                        let (key, value) = entry(element?)?;
                        unread = unread.checked_sub(key.len() + value.len())?;
                        visit(key, value);
                    }
                }
                _ => return None,
            }
        }
        Some(())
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
