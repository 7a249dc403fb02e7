//! `rollout` in `talforge.yaml`: in which order, when and on which conditions nodes may be disrupted.

mod condition;
mod window;

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};
use talforge_config::go;

pub use self::condition::Condition;
pub use self::window::Window;

/// It serialises into plans, and so into their digests.
#[derive(Clone, Default, Serialize)]
pub struct Policy {
    /// Groups of workers. A plan shows it in its stages.
    #[serde(skip)]
    pub order: Vec<String>,
    /// How long a batch has to stay well before the next.
    #[serde(serialize_with = "as_text", skip_serializing_if = "Duration::is_zero")]
    pub soak: Duration,
    /// With none, any time will do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
    /// All have to pass at one look.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<Gate>,
    /// Programs that run at certain points.
    #[serde(skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
}

/// Something that has to hold before a node is disrupted, and after.
#[derive(Clone, Serialize)]
pub struct Gate {
    /// What is looked at.
    #[serde(flatten)]
    pub check: Check,
    /// How long it may fail.
    #[serde(serialize_with = "as_text")]
    pub timeout: Duration,
    /// The user's name for it.
    #[serde(skip)]
    pub description: Option<String>,
}

/// The two kinds of gate.
#[derive(Clone, Serialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "each variant tells of its fields")]
pub enum Check {
    /// `expr` holds for each of `objects`, of which there is at least one.
    Objects {
        #[serde(flatten)]
        objects: Objects,
        expr: Condition,
    },
    /// The program exits with 0.
    Program { run: Program },
}

/// Some Kubernetes objects of one kind.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Objects {
    /// Such as `v1` or `ceph.rook.io/v1`.
    pub api_version: String,
    /// Such as `CephCluster`.
    pub kind: String,
    /// Without one, those of all namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Without one, those of any name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// As the API server takes it, such as `app=a,tier in (b,c)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<String>,
}

/// A program and its arguments. It is never empty.
#[derive(Clone, Serialize)]
pub struct Program(pub Vec<String>);

/// Each list runs in order.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hooks {
    /// Once in a cluster's life, when Kubernetes answers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_bootstrap: Vec<Hook>,
    /// Before a batch is drained.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before_reboot: Vec<Hook>,
    /// When a batch is back in service, before the gates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_reboot: Vec<Hook>,
}

/// A program that has to succeed.
#[derive(Clone, Serialize)]
pub struct Hook {
    /// What is run.
    pub run: Program,
    /// It runs only for nodes in one of these. With none, it runs for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// After which it is killed.
    #[serde(serialize_with = "as_text")]
    pub timeout: Duration,
}

impl Policy {
    /// Whether it holds nothing back and runs nothing.
    pub fn is_empty(&self) -> bool {
        self.soak.is_zero() && self.windows.is_empty() && self.gates.is_empty() && self.hooks.is_empty()
    }

    /// The place in `order` of the earliest of a worker's groups. A worker in none of them comes after all.
    pub fn turn(&self, groups: &[String]) -> usize {
        self.order.iter().position(|group| groups.contains(group)).unwrap_or(self.order.len())
    }

    /// Of gates and hooks.
    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        let gates = self.gates.iter().filter_map(|gate| match &gate.check {
            Check::Program { run } => Some(run),
            Check::Objects { .. } => None,
        });
        gates.chain(self.hooks.by_name().into_iter().flat_map(|(_, hooks)| hooks).map(|hook| &hook.run))
    }
}

impl Hooks {
    /// Each list with its key in `talforge.yaml`.
    pub fn by_name(&self) -> [(&'static str, &[Hook]); 3] {
        [
            ("afterBootstrap", &self.after_bootstrap),
            ("beforeReboot", &self.before_reboot),
            ("afterReboot", &self.after_reboot),
        ]
    }

    fn is_empty(&self) -> bool {
        self.by_name().iter().all(|(_, hooks)| hooks.is_empty())
    }
}

impl Hook {
    /// Whether it runs for a node in these groups.
    pub fn is_for(&self, groups: &[String]) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|group| groups.contains(group))
    }
}

/// A paragraph of a printed plan. Nothing if it is empty.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return Ok(());
        }
        // So that no line of a user's text passes for a line of the plan.
        let indented = |text: String| text.replace('\n', "\n      ");
        writeln!(f, "Gates, hooks and windows")?;
        for window in &self.windows {
            writeln!(f, "  window: {window}")?;
        }
        for gate in &self.gates {
            let what = match &gate.check {
                Check::Objects { objects, expr } => format!("{objects}: {}", expr.text()),
                Check::Program { run } => run.to_string(),
            };
            writeln!(f, "  gate, for up to {}: {}", duration_text(gate.timeout), indented(what))?;
        }
        if !self.soak.is_zero() {
            writeln!(f, "  soak: {}", duration_text(self.soak))?;
        }
        for (name, hooks) in self.hooks.by_name() {
            for Hook { run, groups, .. } in hooks {
                let groups = if groups.is_empty() { String::new() } else { format!(", for {}", groups.join(", ")) };
                writeln!(f, "  {name}{groups}: {}", indented(run.to_string()))?;
            }
        }
        writeln!(f)
    }
}

/// Its description, or else what it looks at.
impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.description, &self.check) {
            (Some(description), _) => f.write_str(description),
            (None, Check::Objects { objects, .. }) => objects.fmt(f),
            (None, Check::Program { run }) => run.fmt(f),
        }
    }
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        for (word, value) in [("", &self.name), ("in ", &self.namespace), ("with ", &self.label_selector)] {
            value.iter().try_for_each(|value| write!(f, " {word}{value}"))?;
        }
        Ok(())
    }
}

/// Nothing in a word is escaped, since a secret in it would then no longer be found and masked.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |word: &String| match word.is_empty() || word.contains(char::is_whitespace) {
            true => format!("'{word}'"),
            false => word.clone(),
        };
        f.write_str(&self.0.iter().map(word).collect::<Vec<_>>().join(" "))
    }
}

/// Such as `1h30m`.
pub fn duration_text(duration: Duration) -> String {
    go::duration::format(duration.as_nanos().try_into().unwrap_or(i64::MAX)).replace("m0s", "m").replace("h0m", "h")
}

fn as_text<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&duration_text(*duration))
}
