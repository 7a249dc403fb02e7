//! The parsers and printers of Go's libraries that decide what Talos accepts and writes.

pub mod base64;
pub mod time;
