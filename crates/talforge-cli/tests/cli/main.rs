//! Tests of the `talforge` binary, a module for each area. They are one crate because each costs a link.

#![allow(clippy::disallowed_methods, reason = "the rules are for the binary")]

mod access;
mod doctor;
mod fleet;
mod guides;
mod image;
mod import;
mod kill;
mod live;
mod machines;
mod migrate;
mod offline;
mod policy;
mod review;
mod rotation;
mod secrets;
mod sim;
mod snapshot;
mod stores;
mod support;
mod userdata;
mod validate;
mod whole_configs;
