//! The parsers and printers of Go's libraries that decide what Talos accepts and writes.
//!
//! Rust's crates for the same formats differ from Go at the edges. There talforge would refuse a config that Talos
//! takes, or print other bytes than talosctl. So these follow Go, quirks included, and give `None` for its errors.

pub mod base64;
pub mod bytes;
pub mod duration;
pub mod float;
pub mod net;
pub mod netip;
pub mod pem;
pub mod time;
pub mod url;
