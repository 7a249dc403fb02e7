//! What a config passes on to Kubernetes's components and etcd, which Talos does not look into until they start.

mod api_server;
mod arguments;
mod gates;
mod kubelet;
mod lists;
mod programs;
#[cfg(test)]
mod tests;

use crate::Code;
use crate::validate::prelude::*;

pub(super) const LINTS: &[Subject] = &[whole(&[
    custom(Code::UNKNOWN_FLAG.name(), arguments::flags_exist).help("a program exits on a flag that it does not have"),
    custom(Code::DENIED_FLAG.name(), arguments::flags_are_allowed)
        .help("Talos keeps this flag to itself, and does not start or update the program; remove it"),
    custom(Code::FLAG_VALUE.name(), arguments::values_parse).help("the program exits on a value that it cannot read"),
    custom(Code::FLAG_VALUE.name(), kubelet::labels_and_taints_parse).help("the kubelet exits on this"),
    custom(Code::FLAG_FILE_UNMOUNTED.name(), arguments::files_are_mounted)
        .help("mount the file with the component's `extraVolumes`, which only the legacy document has"),
    custom(Code::UNKNOWN_FEATURE_GATE.name(), gates::gates_can_be_set)
        .help("the program exits on this; a gate goes some releases after its feature is stable"),
    custom(Code::KUBELET_CONFIG.name(), kubelet::config_decodes)
        .help("Talos does not start or update the kubelet with a config that it cannot read"),
    custom(Code::KUBELET_CONFIG.name(), kubelet::settings_agree).help("the kubelet exits on this; set both fields"),
    custom(Code::FLAG_CONFLICT.name(), api_server::flags_agree)
        .only(Machines::ControlPlanes)
        .help("the API server exits on this"),
    custom(Code::UNKNOWN_ADMISSION_PLUGIN.name(), api_server::switched_plugins_exist)
        .only(Machines::ControlPlanes)
        .help("the API server exits on a plugin that it does not have"),
    custom(Code::UNKNOWN_ADMISSION_PLUGIN.name(), api_server::configured_plugins_exist)
        .only(Machines::ControlPlanes)
        .warning()
        .help("the API server ignores this configuration"),
])];
