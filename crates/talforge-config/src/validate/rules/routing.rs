//! Routes, routing rules, BGP, the firewall and network probes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    kinds(&["BlackholeRouteConfig"], &[format("blackhole-prefix", "name", CIDR).required()]),
    kinds(&["RoutingRuleConfig"], ROUTING_RULE),
    kinds(&["BGPInstanceConfig"], BGP),
    kinds(&["NetworkRuleConfig"], FIREWALL),
    kinds(&["TCPProbeConfig", "HTTPProbeConfig"], PROBE),
    kinds(&["TCPProbeConfig"], &[required("probe-target", "endpoint")]),
    kinds(
        &["HTTPProbeConfig"],
        &[format("probe-target", "url", WEB_URL).required(), format("probe-target", "url", URL_WITH_HOST)],
    ),
];

const ROUTING_RULE: &[Rule] = &[
    format(
        "routing-rule-priority",
        "name",
        &text("a priority: a number other than 0, 32500, 32766 and 32767", is_free_priority),
    )
    .required(),
    required("routing-rule-target", "table")
        .when(|rule| matches!(rule.get("action").str(), "" | "unspec" | "unicast"))
        .help("name a table, or an `action` that needs none"),
    forbid("routing-rule-mask", "fwMask", "needs `fwMark`").when(|rule| rule.get("fwMark").is_zero()),
];

const BGP: &[Rule] = &[
    NAME,
    required("bgp-asn", "localASN"),
    format("bgp-router-id", "routerID", &text("an IPv4 address", |text| !text.contains(':'))),
    refuse(
        "bgp-no-neighbors",
        "neighbors",
        |bgp| bgp.get("neighbors").is_zero(),
        "is empty, so this instance has no peers",
    )
    .warning(),
    within("neighbors.*", NEIGHBOR),
    custom("bgp-neighbor-repeated", neighbors_differ),
    forbid("bgp-bfd-in-vrf", "neighbors.*.bfd", "cannot be used by an instance with a `vrf`")
        .when(|bgp| !bgp.get("vrf").is_zero()),
    within("importRoutes.*", IMPORT),
    unique("bgp-import-source", "importRoutes", "bgpInstance"),
    custom("bgp-import-source", imports_come_from_others),
    custom("bgp-import-overlap", imports_do_not_overlap),
];

const NEIGHBOR: &[Rule] = &[
    either("bgp-neighbor-identity", "address", "link"),
    excludes("bgp-neighbor-identity", "address", "link"),
    format("bgp-timer", "holdTime", NOT_NEGATIVE),
    format("bgp-timer", "bfd.transmitInterval", NOT_NEGATIVE),
    format("bgp-timer", "bfd.receiveInterval", NOT_NEGATIVE),
];

const IMPORT: &[Rule] = &[
    required("bgp-import-source", "bgpInstance"),
    required("bgp-import-prefix", "prefixes"),
    format("bgp-import-prefix", "prefixes.*", NETWORK),
];

const FIREWALL: &[Rule] = &[
    NAME,
    required("firewall-ports", "portSelector.ports"),
    within(
        "portSelector.ports.*",
        &[refuse("firewall-ports", "", |range| ports(range).is_empty(), "must start at its lower port")],
    ),
    custom("firewall-ports-overlap", ports_do_not_overlap),
    required("firewall-subnet", "ingress.*.subnet"),
];

const PROBE: &[Rule] = &[
    NAME,
    format("probe-timing", "timeout", NOT_NEGATIVE),
    format("probe-timing", "interval", NOT_NEGATIVE),
    at_least("probe-threshold", "failureThreshold", 0),
];

fn is_free_priority(text: &str) -> bool {
    !text.starts_with('+') && text.parse::<u32>().is_ok_and(|priority| ![0, 32500, 32766, 32767].contains(&priority))
}

fn neighbors_differ(check: &mut Check<'_>, bgp: View<'_>) {
    let mut seen = HashMap::new();
    for name in bgp.get("neighbors").items().flat_map(|neighbor| [neighbor.get("address"), neighbor.get("link")]) {
        if let Some(earlier) = seen.insert(name.str(), name)
            && !name.is_zero()
        {
            check.fail_beside(name, "names a neighbor a second time", earlier);
        }
    }
}

fn imports_come_from_others(check: &mut Check<'_>, bgp: View<'_>) {
    for source in bgp.get("importRoutes").items().map(|import| import.get("bgpInstance")) {
        if !source.is_zero() && source.str() == bgp.get("name").str() {
            check.fail(source, "must be another instance than this one");
        }
    }
}

fn imports_do_not_overlap(check: &mut Check<'_>, bgp: View<'_>) {
    let prefixes = bgp.get("importRoutes").items().flat_map(|import| import.get("prefixes").items());
    report_overlaps(
        check,
        prefixes.filter_map(|prefix| Some((addresses(Prefix::parse(prefix.str())?), prefix))).collect(),
    );
}

/// The family comes first, so that IPv4 and IPv6 never overlap.
fn addresses(prefix: Prefix) -> RangeInclusive<(u8, u128)> {
    let first = match prefix.masked().ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    let host_part = u128::MAX.checked_shr(128 - u32::from(prefix.width() - prefix.bits)).unwrap_or(0);
    (prefix.width(), first)..=(prefix.width(), first | host_part)
}

fn ports_do_not_overlap(check: &mut Check<'_>, rule: View<'_>) {
    report_overlaps(check, rule.get("portSelector.ports").items().map(|range| (ports(range), range)).collect());
}

/// A single port is a number, and a range is text.
pub(in crate::validate) fn ports(range: View<'_>) -> RangeInclusive<i64> {
    let bounds = range.str().split_once('-').and_then(|(low, high)| Some(low.parse().ok()?..=high.parse().ok()?));
    bounds.unwrap_or(range.int()..=range.int())
}

/// In order of their starts, a span overlaps an earlier one exactly if it overlaps the one that reaches furthest. So a
/// list of thousands needs no comparison of every pair.
fn report_overlaps<T: Ord + Copy>(check: &mut Check<'_>, mut spans: Vec<(RangeInclusive<T>, View<'_>)>) {
    spans.sort_by_key(|(span, _)| *span.start());
    let mut widest: Option<(T, View<'_>)> = None;
    for (span, place) in spans {
        if let Some((end, other)) = widest
            && *span.start() <= end
        {
            check.fail_beside(place, "overlaps another entry", other);
        }
        if widest.is_none_or(|(end, _)| end < *span.end()) {
            widest = Some((*span.end(), place));
        }
    }
}
