//! Cluster discovery, KubeSpan and SideroLink.

use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    legacy(&[
        within("cluster", LEGACY_SERVICE).when(|config| uses_legacy_service(config.get("cluster.discovery"))),
        within("machine.network.kubespan", LEGACY_KUBESPAN)
            .when(|config| config.get("machine.network.kubespan.enabled").bool()),
    ]),
    whole(&[
        custom("discovery-identity", service_has_identity),
        custom("kubespan-needs-discovery", kubespan_finds_peers),
    ]),
    kinds(&["DiscoveryServiceConfig"], SERVICE),
    kinds(&["DiscoveryIdentityConfig"], IDENTITY),
    kinds(&["KubeSpanConfig"], &[at_least("kubespan-mtu", "mtu", 1280), ENDPOINT_FILTERS]),
    kinds(&["SideroLinkConfig"], SIDEROLINK),
];

const LEGACY_SERVICE: &[Rule] = &[
    format(
        "discovery-endpoint",
        "discovery.registries.service.endpoint",
        &text("a URL without a path", is_request_root),
    ),
    required("discovery-identity", "id"),
    required("discovery-identity", "secret"),
];

const ENDPOINT_FILTERS: Rule = format("kubespan-filter", "filters.endpoints.*", SUBNET_FILTER);

const LEGACY_KUBESPAN: &[Rule] = &[
    at_least("kubespan-mtu", "mtu", 1280).when(|kubespan| kubespan.get("mtu").int() != 0),
    ENDPOINT_FILTERS,
    format("kubespan-filter", "filters.excludeAdvertisedNetworks.*", CIDR),
];

const SERVICE: &[Rule] = &[
    NAME,
    format(
        "discovery-endpoint",
        "endpoint",
        &text("an http, https or grpc URL", |url| has_scheme(url, &["http", "https", "grpc"])),
    )
    .required(),
    format("discovery-endpoint", "endpoint", URL_WITH_HOST),
];

const IDENTITY: &[Rule] = &[
    required("discovery-identity", "clusterID"),
    format("discovery-identity", "clusterSecret", BASE64_OF_32_BYTES).required(),
];

const SIDEROLINK: &[Rule] = &[
    format("siderolink-url", "apiUrl", &text("an https or grpc URL", |url| has_scheme(url, &["https", "grpc"])))
        .required(),
    format("siderolink-url", "apiUrl", URL_WITHOUT_PATH),
];

fn uses_legacy_service(discovery: View<'_>) -> bool {
    discovery.get("enabled").bool() && !discovery.get("registries.service.disabled").bool()
}

/// Read as the target of an HTTP request, in which `#` starts no fragment. `host:443` passes, as a scheme.
fn is_request_root(text: &str) -> bool {
    let target = text.split('?').next().unwrap_or(text);
    target == "/"
        || url_is(target, |url| {
            !url.scheme.is_empty() && has_no_path(url) && !(target.contains('#') && url.opaque.is_empty())
        })
}

fn service_has_identity(check: &mut Check<'_>, config: View<'_>) {
    let Some(service) = check.first("DiscoveryServiceConfig") else { return };
    let legacy_parts = ["cluster.id", "cluster.secret"].iter().filter(|part| !config.get(part).is_zero()).count();
    if legacy_parts == 1 || (legacy_parts == 0 && check.first("DiscoveryIdentityConfig").is_none()) {
        check.report_lack(
            "DiscoveryIdentityConfig",
            service,
            "a discovery service needs a DiscoveryIdentityConfig, or both `cluster.id` and `cluster.secret`",
        );
    }
}

fn kubespan_finds_peers(check: &mut Check<'_>, config: View<'_>) {
    let (discovery, old) = (config.get("cluster.discovery"), config.get("machine.network.kubespan"));
    let (kubespan, finds_peers, needs) = if check.has(Change::LegacySectionsOptional) {
        let has_service = uses_legacy_service(discovery) || check.first("DiscoveryServiceConfig").is_some();
        (check.first("KubeSpanConfig").unwrap_or(old), has_service, "a discovery service")
    } else {
        let has_identity = !config.get("cluster.id").is_zero() && !config.get("cluster.secret").is_zero();
        (
            old,
            discovery.get("enabled").bool() && has_identity,
            "`cluster.discovery.enabled`, `cluster.id` and `cluster.secret`",
        )
    };
    if kubespan.get("enabled").bool() && !finds_peers {
        check.report(kubespan.get("enabled"), format!("KubeSpan needs {needs} to find its peers"));
    }
}
