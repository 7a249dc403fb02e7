//! What an operation has to say while it works.

use std::sync::Arc;

use talforge_config::Diagnostic;
use talforge_project::Project;
use talforge_rollout::Plan;

/// Takes events, from any thread. Their text is not redacted: a machine may quote a value of its config.
pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

/// Something that has happened.
pub enum Event<'a> {
    /// A project was read. It knows which secrets the later events may hold, and learns more as it is rendered.
    Loaded(&'a Arc<Project>),
    /// Warnings and notes. Errors are returned instead.
    Findings(&'a [Diagnostic]),
    /// A line for people.
    Note(&'a str),
    /// A rollout begins to look at the machines of these names.
    Preparing(&'a [&'a str]),
    /// The plan is approved, and its first step comes next.
    Executing(&'a Plan),
    /// Whatever a rollout was doing has ended, well or not.
    Idle,
    /// How a rollout gets on.
    Rollout(talforge_rollout::Event<'a>),
    /// How a download gets on.
    Image(talforge_boot::Event<'a>),
}
