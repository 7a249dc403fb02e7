//! Releases, contracts and roles.

use std::cmp::Ordering;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use crate::Capability;

/// A release, contract or role that cannot be read, or that talforge has no pack for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VersionError {
    /// The text is not three numbers with an optional pre-release.
    #[error("`{0}` is not a release; write it in full, like v1.14.1")]
    Release(String),
    /// The text is neither a minor nor a release.
    #[error("`{0}` is not a contract; write it like v1.14")]
    Contract(String),
    /// The text names neither role.
    #[error("`{0}` is not a role; use controlplane or worker")]
    Role(String),
    /// It is well formed, but outside [`Contract::all`].
    #[error("talforge does not know contract {0}; it has {oldest} to {newest}", oldest = Contract::OLDEST, newest = Contract::NEWEST)]
    UnknownContract(Contract),
    /// It is older than every pack. A later release uses the newest.
    #[error("talforge does not know Talos {0}; it has {oldest} to {newest}", oldest = Contract::OLDEST, newest = Contract::NEWEST)]
    UnknownRelease(Version),
}

/// A release of Talos, such as `v1.14.1` or `v1.15.0-alpha.2`.
pub type Version = SemVer<Talos>;

/// A release of Kubernetes, such as `v1.35.4`.
pub type KubernetesVersion = SemVer<Kubernetes>;

/// A release of the program `Of`, which only keeps one program's releases from passing for another's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SemVer<Of> {
    /// 1 in `v1.14.2`.
    pub major: u32,
    /// 14 in `v1.14.2`.
    pub minor: u32,
    /// 2 in `v1.14.2`.
    pub patch: u32,
    /// What follows the hyphen; empty for a final release.
    pub pre: String,
    of: PhantomData<Of>,
}

/// Marks a [`Version`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Talos {}

/// Marks a [`KubernetesVersion`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kubernetes {}

impl<Of> SemVer<Of> {
    /// A final release.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch, pre: String::new(), of: PhantomData }
    }
}

impl Version {
    /// The layout that this release generates by default, which also names its minor.
    pub fn contract(&self) -> Contract {
        Contract { major: self.major, minor: self.minor }
    }

    /// A pre-release has all that its minor has, unless the table names a later release.
    pub fn has(&self, capability: Capability) -> bool {
        self.contract().has(capability) && capability.first_release().is_none_or(|first| *self >= first)
    }
}

impl<Of> FromStr for SemVer<Of> {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        match split(text) {
            Some((numbers, pre)) if numbers.len() == 3 => {
                Ok(Self { pre: pre.to_owned(), ..Self::new(numbers[0], numbers[1], numbers[2]) })
            }
            _ => Err(VersionError::Release(text.to_owned())),
        }
    }
}

/// The numbers and the pre-release. A version goes into image tags and URLs, so other characters are refused.
fn split(text: &str) -> Option<(Vec<u32>, &str)> {
    let text = text.trim();
    let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
    let (numbers, pre) = match text.split_once('-') {
        Some((_, "")) => return None,
        Some(parts) => parts,
        None => (text, ""),
    };
    let fits_a_tag = pre.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    // Rust would read `+2` as 2.
    if !fits_a_tag || numbers.contains('+') {
        return None;
    }
    // Sixteen bits, so that adding to a minor cannot overflow.
    let number = |part: &str| part.parse::<u16>().ok().map(u32::from);
    Some((numbers.split('.').map(number).collect::<Option<_>>()?, pre))
}

impl<Of> fmt::Display for SemVer<Of> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hyphen = if self.pre.is_empty() { "" } else { "-" };
        f.pad(&format!("v{}.{}.{}{hyphen}{}", self.major, self.minor, self.patch, self.pre))
    }
}

/// A pre-release comes before its release, and its numbers compare as numbers: `alpha.2` is before `alpha.10`.
impl<Of: Eq> Ord for SemVer<Of> {
    fn cmp(&self, other: &Self) -> Ordering {
        fn parts(pre: &str) -> impl Iterator<Item = (u64, &str)> {
            pre.split('.').map(|part| (part.parse().unwrap_or(u64::MAX), part))
        }
        let key = |version: &Self| (version.major, version.minor, version.patch, version.pre.is_empty());
        key(self).cmp(&key(other)).then_with(|| parts(&self.pre).cmp(parts(&other.pre)))
    }
}

impl<Of: Eq> PartialOrd for SemVer<Of> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A config layout, named after the Talos minor that introduced it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Contract {
    /// 1 for every Talos so far.
    pub major: u32,
    /// A number of its own, so v1.10 is later than v1.9.
    pub minor: u32,
}

impl Contract {
    /// The first minor that has a pack.
    pub const OLDEST: Self = Self::v1(3);
    /// The last minor that has a pack.
    pub const NEWEST: Self = Self::v1(14);

    /// `v1(14)` is v1.14. It need not be [known](Self::known).
    pub const fn v1(minor: u32) -> Self {
        Self { major: 1, minor }
    }

    /// Every contract that talforge knows, oldest first.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        (Self::OLDEST.minor..=Self::NEWEST.minor).map(Self::v1)
    }

    /// Refuses a contract whose base config talforge cannot make.
    pub fn known(self) -> Result<Self, VersionError> {
        if (Self::OLDEST..=Self::NEWEST).contains(&self) { Ok(self) } else { Err(VersionError::UnknownContract(self)) }
    }

    /// Holds for every contract from [`Capability::since`] on, known or not.
    pub fn has(self, capability: Capability) -> bool {
        self >= capability.since()
    }
}

/// Like talosctl, takes a whole release as its minor.
impl FromStr for Contract {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        match split(text).as_ref().map(|(numbers, _)| numbers.as_slice()) {
            Some(&[major, minor] | &[major, minor, _]) => Ok(Self { major, minor }),
            _ => Err(VersionError::Contract(text.to_owned())),
        }
    }
}

impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("v{}.{}", self.major, self.minor))
    }
}

/// What a machine is to its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Role {
    /// Runs etcd and the Kubernetes API, and holds the authorities' keys.
    ControlPlane,
    /// Runs a kubelet, and holds no authority's key.
    Worker,
}

impl Role {
    /// As `machine.type` spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ControlPlane => "controlplane",
            Self::Worker => "worker",
        }
    }
}

impl FromStr for Role {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        match text.to_lowercase().replace(['-', '_', ' '], "").as_str() {
            "controlplane" => Ok(Self::ControlPlane),
            "worker" => Ok(Self::Worker),
            _ => Err(VersionError::Role(text.to_owned())),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

macro_rules! serialize_as_text {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}
serialize_as_text!(Version, KubernetesVersion, Contract, Role);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_sort_as_semver_does() {
        let ordered = ["1.9.6", "v1.14.0-alpha.2", "v1.14.0-alpha.10", "v1.14.0-rc.1", "v1.14.0", " V1.14.1 "];
        let parsed: Vec<Version> = ordered.iter().map(|text| text.parse().unwrap()).collect();
        assert!(parsed.windows(2).all(|pair| pair[0] < pair[1]));
    }

    #[test]
    fn half_a_release_and_odd_tags_are_refused() {
        for text in ["v1.14", "1.14.x", "v1.14.1-", "v1.14.1-a/b", "", "1.+2.3"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }

    #[test]
    fn contract_ten_is_not_contract_one() {
        assert_eq!("1.10".parse(), Ok(Contract::v1(10)));
        assert!(Contract::v1(1).known().is_err());
    }
}
