//! How much a project may hold. Each limit is far above real use, and `docs/project.md` lists them all.

pub(crate) const NODES: usize = 100_000;
pub(crate) use talforge_config::limits::FILE_BYTES;
pub(crate) const FOLDER_DEPTH: usize = 32;
/// Of a value that a template prints, compares or stores.
pub(crate) const VALUE_DEPTH: usize = 64;
/// Macro calls and includes within one another.
pub(crate) const TEMPLATE_DEPTH: usize = 100;
/// `elif` branches in one chain, with those of the chains around it.
pub(crate) const TEMPLATE_BRANCHES: usize = 10_000;
/// Operators, filters and brackets that apply to one another.
pub(crate) const EXPRESSION_DEPTH: usize = 250;

/// The steps that one run of a template may take. It grows with the fleet, which a template may loop over.
pub(crate) fn template_steps(nodes: usize) -> u64 {
    4_000_000 + 400 * nodes as u64
}
