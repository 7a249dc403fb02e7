//! The `extraArgs` of any program. Talos passes each as `--key=value`.

use std::borrow::Cow;

use super::programs::{Run, below, parse_bool, runs, values};
use crate::go;
use crate::validate::prelude::*;

/// Flags whose file a program reads as it starts.
const FILE_FLAGS: [&str; 17] = [
    "admission-control-config-file",
    "audit-policy-file",
    "audit-webhook-config-file",
    "authentication-config",
    "authentication-token-webhook-config-file",
    "authorization-webhook-config-file",
    "client-ca-file",
    "config",
    "egress-selector-config-file",
    "kubeconfig",
    "kubelet-certificate-authority",
    "oidc-ca-file",
    "requestheader-client-ca-file",
    "tls-cert-file",
    "tls-private-key-file",
    "token-auth-file",
    "tracing-config-file",
];

fn with_arguments<'a>(check: &Check<'a>) -> impl Iterator<Item = Run<'a>> + use<'a> {
    runs(check).filter(|run| !run.arguments.is_zero())
}

/// The name that the program sees. Kubernetes reads `_` as `-`.
fn name<'k>(run: Run<'_>, key: &'k str) -> Cow<'k, str> {
    let name = key.split_once('=').map_or(key, |(name, _)| name);
    if run.program.component.is_some() && name.contains('_') { name.replace('_', "-").into() } else { name.into() }
}

pub(super) fn flags_exist(check: &mut Check<'_>, _: View<'_>) {
    for run in with_arguments(check) {
        let (program, flags) = (run.program, run.names(run.program.flags));
        for (key, flag) in run.arguments.entries().filter(|(_, flag)| values(*flag).next().is_some()) {
            let name = name(run, key);
            if key.starts_with('-') {
                let help = format!("Talos adds the dashes; write `{}`", key.trim_start_matches('-'));
                check.fail_and(flag, "starts with a dash", |finding| finding.help(help));
            } else if let Some(flags) = flags
                && flags.facts(&name).is_none()
                && !program.denies(check, key)
            {
                flags.fail(check, flag, &name, format_args!("is no flag of {}", program.name()));
            }
        }
    }
}

pub(super) fn flags_are_allowed(check: &mut Check<'_>, _: View<'_>) {
    for run in with_arguments(check) {
        for (key, flag) in run.arguments.entries() {
            if run.program.denies(check, key) {
                check.fail(flag, format_args!("is refused by Talos {}", check.config().release().contract()));
            }
        }
    }
}

pub(super) fn values_parse(check: &mut Check<'_>, _: View<'_>) {
    for run in with_arguments(check) {
        let Some(flags) = run.names(run.program.flags) else { continue };
        for (key, flag) in run.arguments.entries().filter(|(key, _)| !key.contains('=')) {
            let (wanted, parses): (_, fn(&str) -> bool) = match flags.facts(&name(run, key)) {
                Some("bool") => ("true or false", |text| parse_bool(text).is_some()),
                Some("int") => ("a whole number, with no unit", is_whole_number),
                Some("float") => ("a number", |text| text.parse::<f64>().is_ok()),
                Some("duration") => ("a duration such as 90s or 24h", |text| go::duration::parse(text).is_some()),
                _ => continue,
            };
            for value in values(flag).filter(|value| !parses(value.str()) && !value.str().contains("$(")) {
                check.fail(value, format_args!("must be {wanted}"));
            }
        }
    }
}

/// Go takes these as it does in its source.
fn is_whole_number(text: &str) -> bool {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, radix) = match digits.split_at_checked(2) {
        Some(("0x" | "0X" | "0o" | "0O" | "0b" | "0B", rest)) => (rest, 16),
        _ => (digits, 10),
    };
    !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix) || digit == '_')
}

pub(super) fn files_are_mounted(check: &mut Check<'_>, _: View<'_>) {
    for run in with_arguments(check) {
        let (Some(volumes), program) = (run.volumes(), run.program.name()) else { continue };
        let files = FILE_FLAGS.iter().filter(|flag| !run.program.denies(check, flag));
        for file in files.flat_map(|flag| values(run.arguments.key(flag))).collect::<Vec<_>>() {
            let path = file.str();
            let own = ["secrets", "config"].map(|kind| format!("/system/{kind}/kubernetes/{program}"));
            // Every image has the public authorities in /etc/ssl.
            let always = own.iter().map(String::as_str).chain(["/var/log/audit/kube", "/etc/ssl", "/dev"]);
            let mut mounts = always.chain(volumes.items().map(|volume| volume.get("mountPath").str()));
            if path.starts_with('/') && !path.contains("$(") && !mounts.any(|mount| below(path, mount).is_some()) {
                // Somebody's own image may have the file built in.
                let is_upstream = run.image().is_empty() || run.image().starts_with("registry.k8s.io/");
                let complaint = format_args!("names a file that the pod of {program} does not mount");
                check.fail_if_certain(is_upstream, file, complaint);
            }
        }
    }
}
