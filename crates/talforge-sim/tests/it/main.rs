//! The client against the simulator, and the simulator against real programs.

mod apply;
mod etcd;
mod install;
mod kubernetes;
mod lifecycle;
mod support;
mod talosctl;
mod trust;
