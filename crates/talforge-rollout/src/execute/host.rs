//! What a run needs of the computer that it runs on.

use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use talforge_project::policy::Program;

/// The clock, the user and the project's programs.
pub trait Host: Send + Sync {
    /// The time that windows go by.
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    /// Whether the user wants no further step to start.
    fn is_interrupted(&self) -> bool;

    /// Runs a gate's or a hook's program to its end, or says why it failed. Dropping the future kills the program.
    fn run<'a>(&'a self, invocation: Invocation<'a>) -> BoxFuture<'a, Result<(), String>>;

    /// Brings the project's files to this point of a rotation, and says what it has done.
    fn reach(&self, _: Milestone) -> Result<String, String> {
        Err("this run has no project's files to write".to_owned())
    }
}

/// The points of a rotation at which files change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// No node has seen the new value. The new bundle is saved.
    Begin,
    /// Every node uses it. The new bundle becomes the project's.
    Replace,
    /// No node has the old value. The new bundle's own file is removed.
    End,
}

/// One run of a program.
pub struct Invocation<'a> {
    /// With its arguments.
    pub program: &'a Program,
    /// The names of the nodes that it is for.
    pub nodes: &'a [&'a str],
    /// Where this run reaches Kubernetes.
    pub endpoint: String,
    /// After which it is killed.
    pub timeout: Duration,
}
