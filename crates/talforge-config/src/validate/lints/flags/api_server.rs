//! The API server's flags against one another and Talos's own, and the names of admission plugins.

use std::collections::HashSet;

use super::lists::{ADMISSION_PLUGINS, mention};
use super::programs::{API_SERVER, Run, below, values};
use crate::validate::prelude::*;
use crate::{Source, yaml};

/// Talos adds this one to those that a config enables.
const ALWAYS_ENABLED: &str = "NodeRestriction";

pub(super) fn flags_agree(check: &mut Check<'_>, _: View<'_>) {
    let server = API_SERVER.run(check.config());
    if server.arguments.is_zero() {
        return;
    }
    let beside_own = [
        ("admission-control", "enable-admission-plugins", true),
        ("service-account-signing-endpoint", "service-account-key-file", true),
        // Later releases deny the flag.
        ("authorization-config", "authorization-mode", !check.has(Change::AuthorizationFile)),
    ];
    for (name, own, applies) in beside_own {
        if let Some(flag) = server.flag(name).filter(|flag| applies && !flag.is_zero()) {
            check.fail(flag, format_args!("excludes `{own}`, which Talos sets"));
        }
    }

    let enabled: HashSet<&str> = server.items("enable-admission-plugins").map(|(plugin, _)| plugin).collect();
    for (plugin, value) in server.items("disable-admission-plugins") {
        if plugin == ALWAYS_ENABLED {
            check.fail(value, format_args!("has `{ALWAYS_ENABLED}`, which Talos enables"));
        } else if enabled.contains(plugin) {
            check.fail(value, format_args!("has {}, which is enabled too", mention(plugin, value)));
        }
    }

    // Talos's own rules keep these flags out of the API server's document.
    if server.arguments.document().is_legacy() {
        authentication_agrees(check, server);
    }
}

fn authentication_agrees(check: &mut Check<'_>, server: Run<'_>) {
    let given = |name| server.flag(name).filter(|flag| !flag.is_zero());
    let Some(file) = given("authentication-config") else {
        for (one, other) in [("oidc-issuer-url", "oidc-client-id"), ("oidc-client-id", "oidc-issuer-url")] {
            if let (Some(flag), None) = (given(one), given(other)) {
                check.fail(flag, format_args!("needs `{other}` beside it"));
            }
        }
        return;
    };
    let mut flags = server.arguments.entries().filter(|(name, _)| name.starts_with("oidc-"));
    if let Some((_, flag)) = flags.find(|(_, flag)| values(*flag).next().is_some()) {
        check.clash(flag, file);
    }

    // Talos sets the flag, unless the config gives it no value.
    let mut flags = server.arguments.entries();
    let is_dropped = flags.any(|(name, flag)| name == "anonymous-auth" && values(flag).next().is_none());
    if !is_dropped && has_anonymous_section(check, server, file.str()) {
        check.fail_and(file, "names a file with an `anonymous` section, which excludes `anonymous-auth`", |finding| {
            finding.help("Talos always sets that flag; remove the section, or from v1.13 set `anonymous-auth: []`")
        });
    }
}

/// Whether the file at this path of the pod is one that the config writes, and has the section.
fn has_anonymous_section(check: &Check<'_>, server: Run<'_>, path: &str) -> bool {
    let volumes = server.volumes().into_iter().flat_map(View::items);
    let mounted = volumes.filter_map(|volume| Some((volume, below(path, volume.get("mountPath").str())?)));
    let Some((volume, rest)) = mounted.min_by_key(|(_, rest)| rest.len()) else { return false };
    let mut files = check.legacy("machine.files").items();
    let file = files.rfind(|file| below(file.get("path").str(), volume.get("hostPath").str()) == Some(rest));
    let documents = file.and_then(|file| yaml::parse(&Source::secret("file", file.get("content").str())).ok());
    let mut sections = documents.iter().flatten().flat_map(|document| document.entries());
    sections.any(|(name, section)| name.text() == Some("anonymous") && section.is_map())
}

pub(super) fn switched_plugins_exist(check: &mut Check<'_>, _: View<'_>) {
    let server = API_SERVER.run(check.config());
    let switched = ["enable-admission-plugins", "disable-admission-plugins"].map(|flag| server.items(flag));
    plugins_exist(check, server, switched.into_iter().flatten());
}

pub(super) fn configured_plugins_exist(check: &mut Check<'_>, _: View<'_>) {
    let configured = check.legacy("cluster.apiServer.admissionControl").items();
    let names = configured.chain(check.all("KubeAdmissionControlConfig")).map(|plugin| plugin.get("name"));
    plugins_exist(check, API_SERVER.run(check.config()), names.map(|name| (name.str(), name)));
}

fn plugins_exist<'a>(check: &mut Check<'_>, server: Run<'_>, named: impl Iterator<Item = (&'a str, View<'a>)>) {
    for (plugin, value) in named.filter(|(plugin, _)| !plugin.is_empty()) {
        if let Some(plugins) = server.names(&ADMISSION_PLUGINS).filter(|plugins| plugins.facts(plugin).is_none()) {
            let complaint = format!("names {}, which is no admission plugin of Kubernetes", mention(plugin, value));
            plugins.fail(check, value, plugin, complaint);
        }
    }
}
