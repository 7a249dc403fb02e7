//! The sizes past which input is refused. All are far above real use.

/// Bytes in one text file.
pub const FILE_BYTES: usize = 16 << 20;
/// Levels of nesting in YAML, counted through aliases.
pub(crate) const YAML_DEPTH: usize = 100;
/// Values in one YAML file, with each alias counted as what it stands for.
pub(crate) const YAML_VALUES: usize = 1_000_000;
/// Bytes of text in one YAML file, with each alias counted as what it stands for.
pub(crate) const YAML_EXPANDED_BYTES: usize = 64 << 20;
/// Deletes in, and repeats of, one document in one patch. Each copies the list or map that it changes.
pub(crate) const STEPS_PER_DOCUMENT: usize = 1_000;
