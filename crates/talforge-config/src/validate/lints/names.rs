//! Hostnames, nameservers, time servers, the names in certificates, and the ports by which a node finds Kubernetes.

use std::net::IpAddr;

use crate::identity::TALOS_PORT;
use crate::validate::prelude::*;
use crate::{Code, Config, Place, defaults};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[
        format(HOSTNAME, "machine.network.hostname", HOSTNAME_LENGTH)
            .warning()
            .help("shorten it: Talos ignores this name"),
        format(NAMESERVER, "machine.network.nameservers.*", IP)
            .warning()
            .help("write the address alone: Talos skips anything else"),
        certificate_names("machine.certSANs.*"),
        certificate_names("cluster.apiServer.certSANs.*"),
        within("machine.features.hostDNS", FORWARDING).until(Change::ForwardingNeedsHostDns),
    ]),
    kinds(&["KubeAPIServerConfig"], &[certificate_names("certExtraSANs.*")]),
    whole(&[
        custom(HOSTNAME, kubernetes_takes_the_name).help("use at most 63 letters, digits, dashes and dots"),
        custom(NAMESERVER, a_nameserver_answers_at_boot).warning().help("add a nameserver outside the cluster"),
        custom(Code::TIME_SERVER_UNUSABLE.name(), time_servers_answer)
            .help("write the bare name or address of a server outside the cluster"),
        custom(Code::PORT_IN_USE.name(), kube_prism_has_its_port).help("pick another port; the usual one is 7445"),
        custom(Code::HOST_DNS_UNREACHABLE.name(), cilium_reaches_host_dns)
            .warning()
            .only(Machines::ControlPlanes)
            .help("set `forwardKubeDNSToHost: false`, or Cilium's `bpf.hostLegacyRouting: true`"),
        custom(Code::KUBEPRISM_OFF.name(), manifests_find_kube_prism)
            .warning()
            .only(Machines::ControlPlanes)
            .help("turn KubePrism on at port 7445, or give the manifest another address"),
    ]),
];

const HOSTNAME: &str = Code::HOSTNAME_INVALID.name();
const NAMESERVER: &str = Code::NAMESERVER_UNUSABLE.name();

const TIME_SERVERS: Place = Place::new("machine.time.servers", "TimeSyncConfig", "ntp.servers");
const FORWARDS_DNS: Place =
    Place::new("machine.features.hostDNS.forwardKubeDNSToHost", "ResolverConfig", "hostDNS.forwardKubeDNSToHost");

/// Of a label of DNS, and of the value of a Node's label.
const LONGEST_LABEL: usize = 63;

const HOSTNAME_LENGTH: &Format = &text("1 to 63 characters before the first dot", has_short_first_label);

const FORWARDING: &[Rule] = &[refuse(
    Code::HOST_DNS_UNREACHABLE.name(),
    "enabled",
    |dns| dns.get("forwardKubeDNSToHost").bool() && !dns.get("enabled").bool(),
    "is off while `forwardKubeDNSToHost` is on, so CoreDNS forwards to a resolver that does not run",
)
.warning()
.help("turn both on, or both off")];

const fn certificate_names(field: &'static str) -> Rule {
    const BARE: &Format = &text("a bare name or address, or no client will match it", is_bare_host);
    format(Code::CERT_SAN_INVALID.name(), field, BARE)
        .warning()
        .help("leave out any scheme, port, path or prefix length")
}

fn is_bare_host(text: &str) -> bool {
    Addr::parse(text).is_some() || !text.contains([':', '/', ',', ' ', '['])
}

fn has_short_first_label(name: &str) -> bool {
    name.split('.').next().is_some_and(|label| (1..=LONGEST_LABEL).contains(&label.len()))
}

/// The kubelet puts the name into lower case, and into a label of its Node.
fn kubernetes_takes_the_name(check: &mut Check<'_>, _: View<'_>) {
    let Some(hostname) = check.config().hostname().filter(|name| has_short_first_label(name.str())) else { return };
    let labels = if check.config().registers_with_fqdn() { usize::MAX } else { 1 };
    let labels = hostname.str().trim_end_matches('.').split('.').take(labels);
    let is_label =
        |label: &str| label.trim_matches('-') == label && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if labels.clone().map(|label| label.len() + 1).sum::<usize>() > LONGEST_LABEL + 1 {
        check.fail(hostname, "is too long for a Node that registers with its whole name");
    } else if !check.has(Change::NodeNamesMended) && !labels.clone().all(is_label) {
        check.fail(hostname, "is no name that Kubernetes takes for a Node");
    }
}

/// An address at which nothing answers before the kubelet runs. An extension's service may listen on loopback.
fn is_inside(check: &Check<'_>, text: &str) -> bool {
    let is_silent = |ip: IpAddr| ip.is_loopback() && check.first("ExtensionServiceConfig").is_none();
    Addr::parse(text).is_some_and(|Addr { ip, .. }| is_silent(ip) || check.network().kubernetes.contains(ip))
}

fn a_nameserver_answers_at_boot(check: &mut Check<'_>, config: View<'_>) {
    let new = check.config().view("ResolverConfig", "").get("nameservers").items().map(|server| server.get("address"));
    let mut servers = config.get("machine.network.nameservers").items().chain(new);
    if let Some(first) = servers.clone().next()
        && servers.all(|server| is_inside(check, server.str()))
    {
        check.fail(
            first,
            "is on the node or in the cluster, as all nameservers are, so none answers while the node boots",
        );
    }
}

fn syncs_time(config: &Config) -> bool {
    let enabled = config.view("TimeSyncConfig", "").get("enabled");
    !config.legacy().get("machine.time.disabled").bool() && (enabled.bool() || !enabled.is_set())
}

/// An error only where the servers stop the boot. A path is that of a PTP clock.
fn time_servers_answer(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let Some(servers) = TIME_SERVERS.find(config).filter(|_| syncs_time(config)) else { return };
    let uses_nts = config.view("TimeSyncConfig", "").get("ntp.useNTS").bool();
    let is_misspelt = |server: &str| !uses_nts && !server.starts_with("/dev/") && !is_bare_host(server);
    let stops_boot = servers.strings().all(is_misspelt) && !config.boots_without_time();
    for server in servers.items().filter(|server| is_misspelt(server.str())) {
        let complaint = "is no name that Talos can look up, and etcd and the kubelet wait for the time";
        check.fail_if_certain(stops_boot, server, complaint);
    }
    if servers.strings().all(|server| is_inside(check, server)) && !config.boots_without_time() {
        let complaint = "are all on the node or in the cluster, which does not start until one answers";
        check.fail_if_certain(false, servers, complaint);
    }
}

fn kube_prism_has_its_port(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let Some(port) = config.kube_prism_port() else { return };
    let owner = match (port, check.is(Machines::ControlPlanes)) {
        (TALOS_PORT, _) => "the Talos API",
        (defaults::KUBELET_HEALTH_PORT | defaults::KUBELET_PORT, _) => "the kubelet",
        (defaults::ETCD_CLIENT_PORT, true) => "etcd",
        (defaults::TRUSTD_PORT, true) => "trustd",
        (_, true) if port == config.api_port() => "the API server",
        _ => return,
    };
    check.fail(
        Place::KUBE_PRISM_PORT.read(config),
        format!("is also the port of {owner}, and only one of them can listen there"),
    );
}

/// Cilium's BPF host routing does not deliver the replies of the host's resolver.
fn cilium_reaches_host_dns(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let forwards = FORWARDS_DNS.read(config);
    let routes_by_bpf = |manifest: &str| {
        manifest.contains("enable-bpf-masquerade: \"true\"")
            && manifest.contains("kube-proxy-replacement: \"true\"")
            && !manifest.contains("enable-host-legacy-routing: \"true\"")
    };
    if forwards.bool()
        && config.has_core_dns()
        && let Some(manifest) = manifest_that(config, routes_by_bpf)
    {
        check.fail_beside(
            manifest,
            "has Cilium route by BPF, which cuts CoreDNS off from the host's resolver",
            forwards,
        );
    }
}

fn manifests_find_kube_prism(check: &mut Check<'_>, _: View<'_>) {
    let dials = |manifest: &str| manifest.contains("KUBERNETES_SERVICE_PORT") && manifest.contains("value: \"7445\"");
    if check.config().kube_prism_port() != Some(defaults::KUBE_PRISM_PORT)
        && let Some(manifest) = manifest_that(check.config(), dials)
    {
        check.fail(manifest, "looks for Kubernetes at KubePrism's usual port, where this config has none");
    }
}

fn manifest_that(config: &Config, is_wanted: impl Fn(&str) -> bool) -> Option<View<'_>> {
    config.inline_manifest_fields().map(|(_, text)| text).find(|text| is_wanted(text.str()))
}
