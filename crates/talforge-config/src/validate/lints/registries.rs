//! Mirrors, logins and proxies that do not take a node's requests where they are meant to go.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::validate::claims::link_address;
use crate::validate::prelude::*;
use crate::validate::subnets::is_on_a_lan;
use crate::{Code, Config, go};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[within("machine.registries", REGISTRIES)]),
    kinds(
        &["RegistryMirrorConfig"],
        &[custom(UNUSABLE, |check, mirror| can_be_asked(check, endpoints(mirror))).warning().help(MEND_MIRROR)],
    ),
    kinds(
        &["RegistryMirrorConfig", "RegistryAuthConfig", "RegistryTLSConfig"],
        &[format(MISNAMED, "name", HOST).warning().help(NAME_THE_HOST)],
    ),
    whole(&[
        custom(UNUSABLE, plain_mirrors_have_no_tls).warning().help(MEND_MIRROR),
        custom(Code::PROXY_TAKES_CLUSTER.name(), cluster_goes_past_the_proxy)
            .warning()
            .help("list the nodes' subnets and the endpoint's host in `no_proxy`"),
    ]),
];

const UNUSABLE: &str = Code::MIRROR_ENDPOINT_UNUSABLE.name();
const MEND_MIRROR: &str = "write `https://host`, or `https://host/v2/project` with `overridePath: true`; an `http` mirror takes no TLS settings";
const MISNAMED: &str = Code::REGISTRY_NAME_UNMATCHED.name();
const NAME_THE_HOST: &str = "write the host as an image's name has it, with its port if it has one";
const HOST: &Format = &text("a host without a scheme or a path, or it matches no image", |name| !name.contains('/'));

const REGISTRIES: &[Rule] = &[
    keys(MISNAMED, "mirrors", HOST).warning().help(NAME_THE_HOST),
    keys(MISNAMED, "config", HOST).warning().help(NAME_THE_HOST),
    custom(UNUSABLE, |check, registries| can_be_asked(check, legacy_endpoints(registries))).warning().help(MEND_MIRROR),
];

pub(super) fn has_mirrors(check: &Check<'_>) -> bool {
    !check.legacy("machine.registries.mirrors").is_zero() || check.first("RegistryMirrorConfig").is_some()
}

/// The endpoints of `machine.registries`, each with its `overridePath`.
fn legacy_endpoints(registries: View<'_>) -> impl Iterator<Item = (View<'_>, bool)> {
    registries.get("mirrors").entries().flat_map(|(_, mirror)| {
        mirror.get("endpoints").items().map(move |endpoint| (endpoint, mirror.get("overridePath").bool()))
    })
}

/// The same for a RegistryMirrorConfig.
fn endpoints(mirror: View<'_>) -> impl Iterator<Item = (View<'_>, bool)> {
    mirror.get("endpoints").items().map(|item| (item.get("url"), item.get("overridePath").bool()))
}

fn plain_mirrors_have_no_tls(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config().legacy();
    let secured = config.get("machine.registries.config").entries().filter(|(_, host)| host.get("tls").is_set());
    let secured: HashSet<&str> =
        secured.map(|(host, _)| host).chain(check.all("RegistryTLSConfig").map(|tls| tls.get("name").str())).collect();
    if secured.is_empty() {
        return;
    }
    let all =
        legacy_endpoints(config.get("machine.registries")).chain(check.all("RegistryMirrorConfig").flat_map(endpoints));
    for (endpoint, _) in all {
        if go::url::parse(endpoint.str()).is_some_and(|url| url.scheme == "http" && secured.contains(&*url.host)) {
            check.fail(
                endpoint,
                "is plain HTTP while its host has TLS settings, so Talos pulls nothing from this registry",
            );
        }
    }
}

fn can_be_asked<'a>(check: &mut Check<'_>, endpoints: impl Iterator<Item = (View<'a>, bool)>) {
    for (endpoint, is_whole_path) in endpoints {
        let Some(url) = go::url::parse(endpoint.str()).filter(|url| matches!(&*url.scheme, "http" | "https")) else {
            check.fail(endpoint, "is no http or https URL, so Talos cannot pull from it");
            continue;
        };
        let path = url.path.trim_end_matches('/');
        if !is_whole_path && path.starts_with("/v2/") && !path.ends_with("/v2") {
            check.fail(endpoint, "has a path below `/v2` and no `overridePath`, so a second `/v2` is put after it");
        } else if is_whole_path && !path.split('/').any(|part| part == "v2") {
            check.fail(endpoint, "has `overridePath` and no `/v2` in its path, under which a registry answers");
        }
    }
}

/// A variable under either of its spellings, in the order in which Go reads them.
fn variable<'a>(config: &'a Config, names: [&str; 2]) -> Option<View<'a>> {
    let (new, old) = (config.view("EnvironmentConfig", "").get("variables"), config.legacy().get("machine.env"));
    names.into_iter().flat_map(|name| [new.key(name), old.key(name)]).find(|value| !value.str().is_empty())
}

/// The nodes speak TLS to one another, so only this proxy comes between them.
pub(super) fn proxy(config: &Config) -> Option<View<'_>> {
    variable(config, ["HTTPS_PROXY", "https_proxy"])
}

fn cluster_goes_past_the_proxy(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let Some(proxy) = proxy(config) else { return };
    let Some(exceptions) = variable(config, ["NO_PROXY", "no_proxy"]) else {
        return check.fail(
            proxy,
            "has no `no_proxy` beside it, so it also takes the traffic to etcd, trustd and the API server",
        );
    };
    let endpoint = config.endpoint().and_then(|endpoint| go::url::parse(endpoint.str()));
    let own = check.machine().address.map(|(ip, _)| ip).filter(|&ip| is_on_a_lan(ip));
    let hosts = [
        (endpoint.map(|url| url.hostname().to_lowercase()), "the cluster's endpoint"),
        (own.map(|ip| ip.to_string()), "the node's `address`"),
    ];
    let is_direct = |host: &str| exceptions.str().to_lowercase().split(',').any(|entry| covers(entry.trim(), host));
    if let Some((_, what)) = hosts.iter().find(|(host, _)| host.as_deref().is_some_and(|host| !is_direct(host))) {
        check.fail(exceptions, format!("does not cover {what}, so traffic to it goes through the proxy"));
    }
}

/// As Go reads an entry of `no_proxy`. It sends nothing for loopback to a proxy.
fn covers(entry: &str, host: &str) -> bool {
    let entry = go::net::split_host_port(entry).map_or(entry, |(name, _)| name);
    if entry == "*" || host == "localhost" {
        return true;
    }
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.is_loopback() || link_address(entry).is_some_and(|subnet| subnet.contains(ip)),
        Err(_) => host == entry || host.ends_with(&format!(".{}", entry.trim_start_matches(['*', '.']))),
    }
}
