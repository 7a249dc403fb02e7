//! Tests of images and seeds. They are one crate because each costs a link.

mod bundle;
mod damage;
mod download;
mod factory;
mod handover;
mod log;
mod readers;
mod site;
mod userdata;
