//! The parsers and printers of Go's libraries that decide what Talos accepts and writes.

pub mod base64;
pub mod bytes;
pub mod duration;
pub mod float;
pub mod net;
pub mod netip;
pub mod pem;
pub mod time;
pub mod url;
