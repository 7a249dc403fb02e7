//! The secrets whose text is known, and finding them inside other text.
//!
//! An automaton would search faster, but takes some fifty bytes for each byte of the secrets, and an encrypted manifest
//! can have megabytes. A sorted set takes little more than the secrets themselves, and needs no rebuilding when it grows.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};
use std::sync::Arc;

/// No known text is shorter.
pub(super) const SHORTEST: usize = 4;
/// A longer one is kept in pieces, which bounds the work at each byte of a search.
const LONGEST: usize = 256;
const FILTER_WORDS: usize = 512;

/// A clone shares what is known so far, and adds a layer of its own once it learns more.
#[derive(Clone, Default)]
pub(super) struct Known(Vec<Arc<Layer>>);

struct Layer {
    texts: BTreeSet<Box<[u8]>>,
    /// A bit for the hash of each text's start, so that most bytes of a search never reach the set.
    starts: [u64; FILTER_WORDS],
}

/// The word and the bit in [`Layer::starts`].
fn bit_of(start: [u8; SHORTEST]) -> (usize, u64) {
    let hash = (u32::from_le_bytes(start).wrapping_mul(0x9e37_79b1) >> 16) as usize;
    (hash / 64 % FILTER_WORDS, 1 << (hash % 64))
}

impl Known {
    pub fn add(&mut self, text: &str) {
        let mut start = 0;
        while start < text.len() {
            // The last piece reaches back into the one before, or it could be short enough to match anything.
            let end = text.floor_char_boundary(start + LONGEST);
            self.insert(&text.as_bytes()[text.floor_char_boundary(end.saturating_sub(LONGEST)).min(start)..end]);
            start = end;
        }
    }

    fn insert(&mut self, piece: &[u8]) {
        let Some(&start) = piece.first_chunk() else { return };
        if self.0.iter().any(|layer| layer.texts.contains(piece)) {
            return;
        }
        if self.0.last_mut().and_then(Arc::get_mut).is_none() {
            self.0.push(Arc::new(Layer { texts: BTreeSet::new(), starts: [0; FILTER_WORDS] }));
        }
        if let Some(layer) = self.0.last_mut().and_then(Arc::get_mut) {
            let (word, bit) = bit_of(start);
            layer.starts[word] |= bit;
            layer.texts.insert(piece.into());
        }
    }

    /// Adds where each stands in `text`. Every byte is tried, or the tail of a secret that starts inside another would show.
    pub fn find(&self, text: &str, found: &mut Vec<Range<usize>>) {
        let bytes = text.as_bytes();
        for layer in &self.0 {
            for at in 0..bytes.len() {
                let Some(&start) = bytes[at..].first_chunk() else { break };
                let (word, bit) = bit_of(start);
                if layer.starts[word] & bit == 0 {
                    continue;
                }
                let Some(end) = layer.longest_prefix(&bytes[at..]).map(|length| at + length) else { continue };
                match found.last_mut() {
                    Some(last) if (last.start..=last.end).contains(&at) => last.end = last.end.max(end),
                    _ => found.push(at..end),
                }
            }
        }
    }
}

impl Layer {
    /// The length of the longest text that `bytes` starts with.
    ///
    /// That sorts at or before `bytes`, and everything between the two starts with it. So if the nearest text is not
    /// it, it lies within what the nearest has in common with `bytes`. That is shorter each time, so the loop ends.
    fn longest_prefix(&self, mut bytes: &[u8]) -> Option<usize> {
        while bytes.len() >= SHORTEST {
            let nearest = self.texts.range::<[u8], _>((Bound::Unbounded, Bound::Included(bytes))).next_back()?;
            let common = nearest.iter().zip(bytes).take_while(|(one, other)| one == other).count();
            if common == nearest.len() {
                return Some(common);
            }
            bytes = &bytes[..common];
        }
        None
    }
}
