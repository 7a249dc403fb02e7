//! Reading input files within a limit, and writing files so that a crash or a full disk leaves the old ones whole.
//!
//! Every writer works in a hidden folder and then renames, since a rename within one file system is atomic. Git ignores
//! that folder, and the next run that writes beside it removes one that a killed run left.
//!
//! | To write | Use |
//! |---|---|
//! | one file that fits in memory | [`write_atomic`], [`write_private`], [`create_private`] |
//! | one private file, piece by piece | [`PrivateFile`] |
//! | a few files that must change together | [`Batch`], with a [`Journal`] |
//! | thousands of private files that can be made again | [`PrivateFolder`] |
//! | a large file that several runs may want at once | [`Partial`] |
//!
//! What fails with a [`Diagnostic`](talforge_config::Diagnostic) uses `std::fs` and not `fs_err`: the message names the
//! path that the user gave, and `fs_err` would add that of the hidden file.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.

mod batch;
mod folder;
mod git;
mod hidden;
mod journal;
mod lock;
mod partial;
mod read;
mod windows;
mod write;

pub use batch::Batch;
pub use folder::{Added, PrivateFolder, nearest_existing};
pub use git::{is_ignored, is_in_work_tree, is_kept_out_of_git, keep_out_of_git, let_into_git};
pub use journal::Journal;
pub use partial::Partial;
pub use read::{is_private, read, read_as, read_bytes, with_slashes};
pub use write::{PrivateFile, cannot_write, create_private, write_atomic, write_private};
