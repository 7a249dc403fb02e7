//! What each Talos release's config looks like, as data.
//!
//! `cargo xtask pack` extracts a pack from the Go types of a release, and the texts are compiled in. Decoding, merging
//! and printing all walk its [`Shape`]s, which is why no Talos document has a Rust type.

mod describe;
mod parse;
mod schema;
mod shape;

use std::sync::OnceLock;

pub use describe::{FieldFacts, KindFacts};
pub use schema::fragment_schema;
pub(crate) use shape::Effect;
pub use shape::{Codec, Enum, Field, Kind, ListRule, Shape, Struct};

use crate::yaml::Dialect;
use crate::{Capability, Contract, Version, VersionError};

macro_rules! packs {
    ($($minor:literal)*) => { [$(include_str!(concat!("../../packs/v1.", $minor, ".txt"))),*] };
}

/// One for each of `Contract::all()`.
const TEXTS: [&str; (Contract::NEWEST.minor - Contract::OLDEST.minor + 1) as usize] =
    packs!(3 4 5 6 7 8 9 10 11 12 13 14);

/// The name of the legacy document, which has no `kind`.
pub const LEGACY: &str = "v1alpha1";

/// The kinds of one Talos minor, with the types of all their fields.
pub struct Pack {
    release: Version,
    /// Sorted by name.
    kinds: Vec<Kind>,
}

impl Pack {
    /// The pack of the release's minor, or the newest for a later release.
    pub fn for_release(release: &Version) -> Result<&'static Self, VersionError> {
        Self::of(release.contract().min(Contract::NEWEST)).ok_or_else(|| VersionError::UnknownRelease(release.clone()))
    }

    /// Oldest first. Each is read when the iterator reaches it.
    pub fn all() -> impl DoubleEndedIterator<Item = &'static Self> {
        Contract::all().filter_map(Self::of)
    }

    /// That of [`Contract::NEWEST`].
    pub fn newest() -> &'static Self {
        Self::load(TEXTS.len() - 1)
    }

    fn of(minor: Contract) -> Option<&'static Self> {
        Contract::all().position(|known| known == minor).map(Self::load)
    }

    /// Parses a pack once. There is thus one address for each, and packs are compared by it.
    fn load(index: usize) -> &'static Self {
        static LOADED: [OnceLock<Pack>; TEXTS.len()] = [const { OnceLock::new() }; TEXTS.len()];
        LOADED[index].get_or_init(|| parse::parse(TEXTS[index]).expect("a test reads every built-in pack"))
    }

    /// The exact release that this pack was made from.
    pub fn release(&self) -> &Version {
        &self.release
    }

    /// The legacy document is among them, as [`LEGACY`].
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// None if this release has no such kind.
    pub fn kind(&self, name: &str) -> Option<&Kind> {
        self.kinds.binary_search_by_key(&name, |kind| kind.name).ok().map(|index| &self.kinds[index])
    }

    /// What a fragment's `when kind` guard asks.
    pub fn has_kind(&self, name: &str) -> bool {
        self.kind(name).is_some()
    }

    /// What a kind does to a node that runs this release.
    ///
    /// Around an upgrade, a config may have kinds that the release lacks. The first later pack that has one answers.
    pub(crate) fn effect(release: &Version, kind: &str) -> Effect {
        let first = release.contract().min(Contract::NEWEST);
        let mut packs = Contract::all().filter(|minor| *minor >= first).filter_map(Self::of);
        packs.find_map(|pack| pack.kind(kind)).map_or(Effect::UNKNOWN, |kind| kind.effect)
    }

    pub(crate) fn has(&self, capability: Capability) -> bool {
        self.release.has(capability)
    }

    pub(crate) fn dialect(&self) -> Dialect {
        Dialect::of(self.release.contract())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_contract_has_its_pack() {
        assert!(Pack::all().map(|pack| pack.release().contract()).eq(Contract::all()));
        assert!(Pack::all().all(|pack| pack.has_kind(LEGACY)));
    }

    #[test]
    fn releases_use_their_minor_or_the_newest() {
        let pack = |release: &str| Pack::for_release(&release.parse().unwrap()).map(|pack| pack.release().contract());
        assert_eq!(pack("v1.12.0-beta.1"), Ok(Contract::v1(12)));
        assert_eq!(pack("v1.99.0"), Ok(Contract::NEWEST));
        assert!(pack("v1.2.9").is_err());
    }
}
