//! The Talos gRPC messages and client.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.
