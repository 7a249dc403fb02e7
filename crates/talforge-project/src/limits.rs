//! How much a project may hold. Each limit is far above real use, and `docs/project.md` lists them all.

pub(crate) const NODES: usize = 100_000;
pub(crate) use talforge_config::limits::FILE_BYTES;
pub(crate) const FOLDER_DEPTH: usize = 32;
/// Of a value that a template prints.
pub(crate) const VALUE_DEPTH: usize = 64;
/// Macro calls and includes within one another.
pub(crate) const TEMPLATE_DEPTH: usize = 100;

/// The steps that one run of a template may take. It grows with the fleet, which a template may loop over.
pub(crate) fn template_steps(nodes: usize) -> u64 {
    1_000_000 + 100 * nodes as u64
}
