//! Firewalls that shut out everybody. The project holds the other ports against the addresses of the fleet.

use crate::Code;
use crate::identity::TALOS_PORT;
use crate::validate::firewall::Firewall;
use crate::validate::network::has_kernel_argument;
use crate::validate::prelude::*;
use crate::validate::rules::ports;

pub(super) const LINTS: &[Subject] = &[
    whole(&[custom(Code::FIREWALL_CLOSES_PORT.name(), apis_are_open).help(OPEN_IT)]),
    kinds(
        &["NetworkRuleConfig"],
        &[custom(Code::FIREWALL_DROPS_REPLIES.name(), replies_get_in)
            .warning()
            .help("list only the ports that you mean, or use the default action `block`, which lets replies in")],
    ),
];

const OPEN_IT: &str = "list the port in a NetworkRuleConfig with the subnets of your nodes and of those who manage them; \
                       with the default action `accept`, every rule that has the port must list them";

/// A closed API server only warns, since the node itself still reaches it.
fn apis_are_open(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let Some(firewall) = Firewall::for_ports(config, &[TALOS_PORT, config.api_port()]) else { return };
    if config.has_kubespan()
        || check.first("SideroLinkConfig").is_some()
        || has_kernel_argument(config, check.machine(), &["siderolink.api"])
    {
        return;
    }
    let api_server = check.is(Machines::ControlPlanes).then(|| ("the API server", config.api_port(), false));
    for (service, port, is_certain) in [("the Talos API", TALOS_PORT, true)].into_iter().chain(api_server) {
        if let Some((gate, location)) = firewall.gate("tcp", port)
            && gate.is_shut()
        {
            check.report_if_certain(
                is_certain,
                location,
                format!("the firewall lets no other machine reach {service}"),
            );
        }
    }
}

/// With the default action `accept`, Talos keeps no track of connections, and judges a reply like any other packet.
fn replies_get_in(check: &mut Check<'_>, rule: View<'_>) {
    // Linux makes its own connections from these. A few of them in a rule, such as Talos's own, are rarely hit.
    const FIRST: i64 = 32768;
    const LAST: i64 = 60999;
    const MANY: i64 = 1000;
    let is_wide = |range: &View<'_>| {
        let range = ports(*range);
        LAST.min(*range.end()) - FIRST.max(*range.start()) >= MANY
    };
    let Some(range) = rule.get("portSelector.ports").items().find(is_wide) else { return };
    let blocks = check.config().view("NetworkDefaultActionConfig", "").get("ingress").str() == "block";
    let is_open = rule.get("ingress").items().any(|source| source.get("subnet").str().ends_with("/0"));
    if !blocks && !is_open {
        check.fail(
            range,
            "has the ports from which the node makes its own connections, so their replies are dropped too",
        );
    }
}
