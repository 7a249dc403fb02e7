//! The bbolt file format, in which etcd keeps its database: enough to write one, and to read one bucket.

const PAGE: usize = 4096;
const HEADER: usize = 16;
const ELEMENT: usize = 16;
const MAGIC: u32 = 0xED0C_DAED;
const FORMAT: u32 = 2;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const META: u16 = 4;
const FREELIST: u16 = 16;
const IS_BUCKET: u32 = 1;
/// A bucket's value starts with its root page and a sequence number.
const BUCKET_HEADER: usize = 16;

pub type Entry = (Vec<u8>, Vec<u8>);

/// Buckets and their entries must be sorted by key. Each bucket is one leaf, so it takes 65,535 entries at most.
pub fn write(buckets: &[(&str, Vec<Entry>)]) -> Option<Vec<u8>> {
    // The two meta pages come first, and are filled in last, when the root and the number of pages are known.
    let mut file = vec![0; 2 * PAGE];
    let freelist = append(&mut file, FREELIST, 0, &[]);
    let mut roots = Vec::new();
    for (name, entries) in buckets {
        let root = append_leaf(&mut file, entries, 0)?;
        roots.push((name.as_bytes().to_vec(), [root.to_le_bytes(), [0; 8]].concat()));
    }
    let root = append_leaf(&mut file, &roots, IS_BUCKET)?;

    let pages = (file.len() / PAGE) as u64;
    let mut metas = Vec::new();
    for transaction in 0..2 {
        let mut meta: Vec<u8> = [MAGIC, FORMAT, PAGE as u32, 0].iter().flat_map(|word| word.to_le_bytes()).collect();
        meta.extend([root, 0, freelist, pages, transaction].iter().flat_map(|word| word.to_le_bytes()));
        meta.extend(fnv1a(&meta).to_le_bytes());
        append(&mut metas, META, 0, &meta);
    }
    file.splice(..metas.len(), metas);
    Some(file)
}

/// Adds a page, with as many overflow pages as its body needs, and returns its number.
fn append(file: &mut Vec<u8>, kind: u16, count: u16, body: &[u8]) -> u64 {
    let id = (file.len() / PAGE) as u64;
    let overflow = (HEADER + body.len()).div_ceil(PAGE) as u32 - 1;
    file.extend(
        [&id.to_le_bytes()[..], &kind.to_le_bytes(), &count.to_le_bytes(), &overflow.to_le_bytes(), body].concat(),
    );
    file.resize(file.len().next_multiple_of(PAGE), 0);
    id
}

fn append_leaf(file: &mut Vec<u8>, entries: &[Entry], flags: u32) -> Option<u64> {
    let (mut elements, mut data) = (Vec::new(), Vec::new());
    for (index, (key, value)) in entries.iter().enumerate() {
        // An element finds its key by an offset from itself, and all elements come before the first key.
        let distance = (entries.len() - index) * ELEMENT + data.len();
        elements.extend(flags.to_le_bytes());
        for word in [distance, key.len(), value.len()] {
            elements.extend(u32::try_from(word).ok()?.to_le_bytes());
        }
        data.extend(key.iter().chain(value));
    }
    Some(append(file, LEAF, entries.len().try_into().ok()?, &[elements, data].concat()))
}

fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3))
}

/// The keys and values of a bucket, in order. Nothing if the file is not a database that has it.
pub fn read<'a>(file: &'a [u8], bucket: &str) -> Option<Vec<(&'a [u8], &'a [u8])>> {
    let page_size = number::<4>(file, HEADER + 8)?;
    let metas = [0, page_size].into_iter().filter_map(|start| file.get(start + HEADER..)?.get(..64));
    let sound =
        metas.filter(|meta| meta.starts_with(&MAGIC.to_le_bytes()) && meta[56..] == fnv1a(&meta[..56]).to_le_bytes());
    // bbolt writes its two meta pages in turn, so the sound one with the later transaction counts.
    let meta = sound.max_by_key(|meta| number::<8>(meta, 48))?;

    let page = |id: usize| file.get(id.checked_mul(page_size)?..);
    let walk = |root: &'a [u8]| {
        let (mut entries, mut pending) = (Vec::new(), vec![root]);
        // A sound file has each page and each element once, so these bounds stop one whose pages form a loop.
        for _ in 0..=file.len() / page_size.max(HEADER) {
            let Some(next) = pending.pop() else { return Some(entries) };
            let elements = (0..number::<2>(next, 10)?).map(|index| next.get(HEADER + index * ELEMENT..));
            match number::<2>(next, 8)? as u16 {
                BRANCH => {
                    pending.extend(elements.rev().map(|e| page(number::<8>(e?, 8)?)).collect::<Option<Vec<_>>>()?)
                }
                LEAF => entries.extend(elements.map(|element| leaf_entry(element?)).collect::<Option<Vec<_>>>()?),
                _ => return None,
            }
            if entries.len() + pending.len() > file.len() / ELEMENT {
                return None;
            }
        }
        None
    };
    let (_, value) = walk(page(number::<8>(meta, 16)?)?)?.into_iter().find(|(name, _)| *name == bucket.as_bytes())?;
    // A small bucket lives inside its parent's entry.
    walk(match number::<8>(value, 0)? {
        0 => value.get(BUCKET_HEADER..)?,
        root => page(root)?,
    })
}

fn leaf_entry(element: &[u8]) -> Option<(&[u8], &[u8])> {
    let (key, rest) = element.get(number::<4>(element, 4)?..)?.split_at_checked(number::<4>(element, 8)?)?;
    Some((key, rest.get(..number::<4>(element, 12)?)?))
}

/// A little-endian number of `BYTES` bytes.
fn number<const BYTES: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let digits = bytes.get(at..)?.get(..BYTES)?;
    digits.iter().rev().fold(0u64, |number, byte| number << 8 | u64::from(*byte)).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (Vec<Entry>, Vec<u8>) {
        let entries: Vec<Entry> = (0..100u8).map(|number| (vec![number], vec![number; 100])).collect();
        (entries.clone(), write(&[("empty", Vec::new()), ("key", entries)]).unwrap())
    }

    #[test]
    fn a_bucket_of_several_pages_reads_back() {
        let (entries, file) = sample();
        let found: Vec<Entry> = read(&file, "key").unwrap().into_iter().map(|(k, v)| (k.into(), v.into())).collect();
        assert_eq!(found, entries);
        assert_eq!(read(&file, "empty"), Some(Vec::new()));
        assert_eq!(read(&file, "absent"), None);
    }

    #[test]
    fn a_damaged_file_is_refused_or_read_but_never_panics() {
        let (_, file) = sample();
        assert!((0..file.len() - PAGE).step_by(97).all(|length| read(&file[..length], "key").is_none()));
        let mut random = fastrand::Rng::with_seed(1);
        let refused = (0..2000).filter(|_| {
            let mut damaged = file.clone();
            damaged[random.usize(..file.len() / PAGE) * PAGE + random.usize(..64)] = random.u8(..);
            read(&damaged, "key").is_none()
        });
        assert!(refused.count() > 0);
    }
}
