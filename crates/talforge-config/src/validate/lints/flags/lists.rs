//! The names that each release of Kubernetes or etcd accepts. `cargo xtask flags` makes the lists.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use crate::validate::prelude::*;
use crate::{SemVer, Severity};

macro_rules! lists {
    ($($constant:ident = $file:literal,)*) => {$(
        pub(super) static $constant: LazyLock<List> = LazyLock::new(|| {
            List::parse(include_str!(concat!("../../../../flags/", $file, ".txt"))).expect("tests read every list")
        });
    )*};
}

lists! {
    API_SERVER_FLAGS = "kube-apiserver",
    CONTROLLER_MANAGER_FLAGS = "kube-controller-manager",
    SCHEDULER_FLAGS = "kube-scheduler",
    KUBELET_FLAGS = "kubelet",
    ETCD_FLAGS = "etcd",
    KUBERNETES_GATES = "gates",
    ETCD_GATES = "etcd-gates",
    ADMISSION_PLUGINS = "admission-plugins",
    KUBELET_FIELDS = "kubelet-config",
}

/// A release of Kubernetes or of etcd.
pub(super) type Release = SemVer<()>;

pub(super) struct List {
    /// The one that each minor was read from.
    releases: Vec<Release>,
    /// Sorted by name, then by minors.
    entries: Vec<Entry>,
}

struct Entry {
    name: &'static str,
    minors: RangeInclusive<u32>,
    facts: &'static str,
}

impl List {
    fn parse(text: &'static str) -> Option<Self> {
        let mut lines = text.lines().filter(|line| !line.starts_with('#'));
        let releases = lines.next()?.split(' ').map(|release| release.parse().ok()).collect::<Option<_>>()?;
        let entry = |line: &'static str| {
            let mut parts = line.splitn(3, ' ');
            let (name, (first, last)) = (parts.next()?, parts.next()?.split_once('-')?);
            Some(Entry { name, minors: first.parse().ok()?..=last.parse().ok()?, facts: parts.next().unwrap_or("") })
        };
        Some(Self { releases, entries: lines.map(entry).collect::<Option<_>>()? })
    }

    /// None if the release's minor was not read.
    pub fn of(&'static self, release: &Release) -> Option<Names> {
        let read = self.releases.iter().find(|read| (read.major, read.minor) == (release.major, release.minor))?;
        Some(Names { list: self, read, is_complete: release.patch <= read.patch })
    }
}

/// What one release has of a list.
#[derive(Clone, Copy)]
pub(super) struct Names {
    list: &'static List,
    read: &'static Release,
    /// False for a later patch release than the one that was read, since a fix may bring a flag or a gate with it.
    is_complete: bool,
}

impl Names {
    /// The facts of a name, if the release has it.
    pub fn facts(self, name: &str) -> Option<&'static str> {
        self.in_any_minor(name).iter().find(|entry| entry.minors.contains(&self.read.minor)).map(|entry| entry.facts)
    }

    /// Each name with its facts.
    pub fn all(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let entries = self.list.entries.iter().filter(move |entry| entry.minors.contains(&self.read.minor));
        entries.map(|entry| (entry.name, entry.facts))
    }

    /// Such as `v1.35`.
    pub fn minor(self) -> impl Display {
        std::fmt::from_fn(move |f| write!(f, "v{}.{}", self.read.major, self.read.minor))
    }

    /// Fails a field for a name that the release lacks. The release follows `complaint`.
    pub fn fail(self, check: &mut Check<'_>, field: View<'_>, name: &str, complaint: impl Display) {
        let (major, minor) = (self.read.major, self.read.minor);
        let history = self.in_any_minor(name).iter().map(|entry| (*entry.minors.start(), *entry.minors.end() + 1));
        let removed = history.clone().map(|(_, removed)| removed).rfind(|removed| *removed <= minor);
        let added = history.map(|(added, _)| added).find(|added| *added > minor);
        check.fail_and(field, format_args!("{complaint} {}", self.minor()), |mut finding| {
            if let Some(removed) = removed {
                return finding.help(format!("it was removed in v{major}.{removed}; take it out"));
            }
            if !self.is_complete {
                finding.severity = Severity::Warning;
                finding.message += &format!(" up to {}, the last that talforge knows", self.read);
            }
            if let Some(added) = added {
                return finding.help(format!("it was added in v{major}.{added}"));
            }
            // A field of the kubelet's config can only have been meant for one beside it.
            let (parent, last) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
            let siblings = self.all().filter_map(|(name, _)| name.strip_prefix(parent));
            finding.suggest(last, siblings.filter(|sibling| !sibling.contains('/')))
        });
    }

    fn in_any_minor(self, name: &str) -> &'static [Entry] {
        let rest = &self.list.entries[self.list.entries.partition_point(|entry| entry.name < name)..];
        &rest[..rest.iter().take_while(|entry| entry.name == name).count()]
    }
}

/// How a message refers to a name that is part of a value, which it may not print if it could be a secret.
pub(super) fn mention<'a>(name: &'a str, value: View<'_>) -> impl Display + use<'a> {
    let is_word = (1..=80).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let may_print = is_word && !value.location().source.is_secret();
    std::fmt::from_fn(move |f| if may_print { write!(f, "`{name}`") } else { f.write_str("an entry") })
}
