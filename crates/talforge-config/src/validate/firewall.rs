//! Whom a node's firewall lets reach a port.

use std::net::IpAddr;

use super::claims::documents;
use super::rules::ports;
use super::subnets::{Subnets, kubernetes_subnets};
use crate::go::netip::Prefix;
use crate::{Config, Location, View};

/// The rules of a config that has a firewall. Traffic over KubeSpan and SideroLink passes them all.
pub struct Firewall {
    /// The default action, if it is `block`.
    blocks: Option<Location>,
    rules: Vec<Rule>,
}

struct Rule {
    protocol: String,
    ports: Vec<(std::ops::RangeInclusive<i64>, Location)>,
    sources: Sources,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Sources {
    /// Without those that hold only pods, Services or loopback, from which no other machine comes.
    subnets: Vec<Prefix>,
    except: Vec<Prefix>,
}

/// The rules that name one port. Two equal gates let the same addresses through.
#[derive(PartialEq, Eq, Hash)]
pub struct Gate<'a> {
    /// With the default action `block`, one rule can let an address in. With `accept`, one can keep it out.
    blocks: bool,
    rules: Vec<&'a Sources>,
}

impl Firewall {
    /// None if it lets everything in.
    pub(super) fn of(config: &Config) -> Option<Self> {
        Self::of_rules(config, |_| true)
    }

    /// With only the rules that have one of these ports, which is all that their gates depend on.
    pub(super) fn for_ports(config: &Config, wanted: &[u16]) -> Option<Self> {
        let has_one = |range: View<'_>| {
            let range = ports(range);
            wanted.iter().any(|&port| range.contains(&port.into()))
        };
        Self::of_rules(config, |rule| rule.get("portSelector.ports").items().any(has_one))
    }

    fn of_rules(config: &Config, is_kept: impl Fn(&View<'_>) -> bool) -> Option<Self> {
        let action = config.view("NetworkDefaultActionConfig", "").get("ingress");
        let blocks = (action.str() == "block").then(|| action.location().clone());
        let mut rules = documents(config, &["NetworkRuleConfig"]).filter(is_kept).peekable();
        if blocks.is_none() && rules.peek().is_none() {
            return None;
        }
        let kubernetes = kubernetes_subnets(config);
        let rule = |rule: View<'_>| {
            let ingress = rule.get("ingress").items();
            let subnets = ingress.clone().filter_map(|source| Prefix::parse(source.get("subnet").str()));
            let is_outside = |subnet: &Prefix| !subnet.ip.is_loopback() && kubernetes.around(*subnet).is_none();
            let sources = Sources {
                subnets: subnets.filter(is_outside).collect(),
                except: ingress.filter_map(|source| Prefix::parse(source.get("except").str())).collect(),
            };
            let ranges = rule.get("portSelector.ports").items().map(|range| (ports(range), range.location().clone()));
            Rule { protocol: rule.get("portSelector.protocol").str().to_owned(), ports: ranges.collect(), sources }
        };
        Some(Self { blocks, rules: rules.map(rule).collect() })
    }

    /// The rules for a port of `tcp` or `udp`, and the line of the last, or else of the default action. None if the
    /// port is open to all.
    pub fn gate(&self, protocol: &str, port: u16) -> Option<(Gate<'_>, &Location)> {
        let (mut rules, mut location) = (Vec::new(), self.blocks.as_ref());
        for rule in self.rules.iter().filter(|rule| rule.protocol == protocol) {
            if let Some((_, line)) = rule.ports.iter().find(|(range, _)| range.contains(&port.into())) {
                rules.push(&rule.sources);
                location = Some(line);
            }
        }
        Some((Gate { blocks: self.blocks.is_some(), rules }, location?))
    }
}

impl Gate<'_> {
    /// A test of whether an address gets through.
    pub fn admits(&self) -> impl Fn(IpAddr) -> bool + use<> {
        let sets = |rule: &&Sources| [&rule.subnets, &rule.except].map(|list| Subnets::of(list.iter().copied()));
        let (blocks, rules) = (self.blocks, self.rules.iter().map(sets).collect::<Vec<_>>());
        move |ip| {
            let mut verdicts = rules.iter().map(|[subnets, except]| subnets.contains(ip) && !except.contains(ip));
            if blocks { verdicts.any(|admits| admits) } else { verdicts.all(|admits| admits) }
        }
    }

    /// Whether no other machine gets through, whatever its address.
    pub fn is_shut(&self) -> bool {
        let mut subnets = self.rules.iter().flat_map(|rule| &rule.subnets);
        if self.blocks || self.rules.len() == 1 {
            return subnets.next().is_none();
        }
        // Subnets that have an address in common lie within one another, so the smallest lies in all.
        let rules: Vec<Subnets> = self.rules.iter().map(|rule| Subnets::of(rule.subnets.iter().copied())).collect();
        !subnets.any(|&subnet| rules.iter().all(|rule| rule.around(subnet).is_some()))
    }

    /// What to change so that more gets through.
    pub fn help(&self) -> &'static str {
        if self.blocks {
            "with the default action `block`, a NetworkRuleConfig must list the port and the subnets that need it"
        } else {
            "add the subnets that need it to every rule that has this port: each one drops what it does not list"
        }
    }
}
