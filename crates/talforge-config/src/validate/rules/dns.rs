//! The hostname, name resolution and time.

use crate::go;
use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    legacy(&[within("machine.features.hostDNS", &[FORWARDING.since(Change::ForwardingNeedsHostDns)])]),
    legacy(&[custom("container-host-dns", containers_use_host_dns)
        .only(Machines::Containers)
        .since(Change::ContainersNeedHostDns)
        .until(Change::LegacySectionsOptional)]),
    whole(&[custom("container-host-dns", containers_use_host_dns)
        .only(Machines::Containers)
        .since(Change::LegacySectionsOptional)]),
    kinds(&["HostnameConfig"], HOSTNAME),
    kinds(&["ResolverConfig"], RESOLVER),
    kinds(
        &["StaticHostConfig"],
        &[format("static-host-address", "name", IP).required(), required("static-host-names", "hostnames")],
    ),
    kinds(&["TimeSyncConfig"], TIME),
];

const HOSTNAME: &[Rule] = &[
    either("hostname-missing", "auto", "hostname"),
    required("hostname-missing", "hostname")
        .when(|host| host.get("auto").str() == "off")
        .until(Change::AutoHostnameMayBeOff),
    forbid("hostname-and-auto", "hostname", "cannot be used while `auto` picks a name")
        .when(|host| !matches!(host.get("auto").str(), "" | "off"))
        .help("add `auto: off`"),
    one_of("hostname-auto", "auto", &["stable", "off"]),
    format(
        "hostname-length",
        "hostname",
        &text("at most 253 characters, with 1 to 63 before the first dot", is_hostname),
    ),
];

const FORWARDING: Rule = refuse(
    "host-dns-disabled",
    "forwardKubeDNSToHost",
    |dns| is_on_without_host_dns(dns, "forwardKubeDNSToHost"),
    "needs `enabled: true`",
);

const RESOLVER: &[Rule] = &[
    within("hostDNS", HOST_DNS),
    within("nameservers.*", NAMESERVER).since(Change::NameserversChecked),
    custom("encrypted-dns-needs-host-dns", encrypted_dns_goes_through_host_dns),
    forbid(
        "encrypted-dns-only",
        "nameservers",
        "are all encrypted, which needs the right time before NTP names can be resolved",
    )
    .when(|resolver| resolver.get("nameservers").items().all(is_encrypted))
    .warning()
    .help("add a plain nameserver, or give NTP servers by address"),
];

const HOST_DNS: &[Rule] = &[
    FORWARDING,
    refuse(
        "host-dns-disabled",
        "resolveMemberNames",
        |dns| is_on_without_host_dns(dns, "resolveMemberNames"),
        "needs `enabled: true`",
    ),
];

const NAMESERVER: &[Rule] = &[
    required("nameserver-address", "address"),
    required("nameserver-tls-name", "tlsServerName").when(is_encrypted),
    forbid("nameserver-tls-name", "tlsServerName", "needs the protocol DoT or DoH")
        .when(|server| !is_encrypted(server)),
];

const TIME: &[Rule] = &[
    format("time-boot-timeout", "bootTimeout", NOT_NEGATIVE),
    excludes("ntp-and-ptp", "ntp", "ptp"),
    format(
        "nts-needs-names",
        "ntp.servers.*",
        &text("a name, since `useNTS` checks its certificate", |server| go::net::parse_ip(server).is_none()),
    )
    .when(|time| time.get("ntp.useNTS").bool()),
];

fn is_hostname(name: &str) -> bool {
    name.len() <= 253 && name.split('.').next().is_some_and(|first| (1..=63).contains(&first.len()))
}

fn is_on_without_host_dns(dns: View<'_>, option: &str) -> bool {
    dns.get(option).bool() && !dns.get("enabled").bool()
}

fn is_encrypted(server: View<'_>) -> bool {
    matches!(server.get("protocol").str(), "DoT" | "DoH")
}

/// The document's settings count only if they switch host DNS on.
fn host_dns<'a>(check: &Check<'a>) -> View<'a> {
    let (old, new) = (
        check.legacy("machine.features.hostDNS"),
        check.first("ResolverConfig").map(|resolver| resolver.get("hostDNS")),
    );
    new.filter(|new| new.get("enabled").bool() || (!old.is_set() && !new.is_zero())).unwrap_or(old)
}

fn containers_use_host_dns(check: &mut Check<'_>, _: View<'_>) {
    let dns = host_dns(check);
    if !(dns.get("enabled").bool() && dns.get("forwardKubeDNSToHost").bool()) {
        check.report(dns, "in a container, host DNS needs `enabled: true` and `forwardKubeDNSToHost: true`");
    }
}

fn encrypted_dns_goes_through_host_dns(check: &mut Check<'_>, resolver: View<'_>) {
    if let Some(server) = resolver.get("nameservers").items().find(|server| is_encrypted(*server))
        && !host_dns(check).get("enabled").bool()
    {
        check.fail(server.get("protocol"), "needs host DNS to be enabled");
    }
}
