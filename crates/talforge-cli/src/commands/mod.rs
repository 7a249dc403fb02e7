//! The commands, a folder for each group.

pub mod image;
pub mod import;
pub mod live;
pub mod machines;
pub mod migrate;
pub mod offline;
pub mod review;
pub mod secrets;
pub mod sim;
pub mod validate;
