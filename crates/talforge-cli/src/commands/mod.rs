//! The commands, each in a module of its name. `plan` is with `apply`, `talosconfig` and `kubeconfig` are in
//! `credentials`, and `completions` and `man` are in `help`.

mod change;

pub mod apply;
pub mod credentials;
pub mod demo;
pub mod diff;
pub mod discover;
pub mod doctor;
pub mod etcd;
pub mod explain;
pub mod generate;
pub mod help;
pub mod image;
pub mod import;
pub mod init;
pub mod kind;
pub mod logs;
pub mod machineconfig;
pub mod migrate;
pub mod reboot;
pub mod render;
pub mod reset;
pub mod rotate;
pub mod schema;
pub mod secrets;
pub mod serve;
pub mod sim;
pub mod status;
pub mod up;
pub mod userdata;
pub mod validate;
pub mod versions;
pub mod vm;
