//! The parsers and printers of Go's libraries that decide what Talos accepts and writes.
//!
//! Rust's crates for the same formats differ from Go at the edges, and there a config would be refused that Talos takes,
//! or print other bytes than talosctl's. So these follow Go, quirks included. A parser gives `None` where Go gives an error.

pub mod base64;
pub mod bytes;
pub mod duration;
pub mod float;
pub mod net;
pub mod netip;
pub mod pem;
pub mod time;
pub mod url;
