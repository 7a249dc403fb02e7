//! Tests of the `talforge` binary, a module for each area. They are one crate because each costs a link.

mod image;
mod machines;
mod offline;
mod sim;
mod migrate;
mod secrets;
mod support;
mod userdata;
mod review;
mod validate;
