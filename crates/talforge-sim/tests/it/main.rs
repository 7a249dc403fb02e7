//! The client against the simulator, and the simulator against real programs.

mod apply;
mod bootstrap;
mod etcd;
mod failed_install;
mod install;
mod kubernetes;
mod lifecycle;
mod pods;
mod support;
mod talosctl;
mod trust;
mod volumes;
