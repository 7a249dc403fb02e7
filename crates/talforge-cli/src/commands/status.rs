//! `talforge status`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use talforge_config::count;
use talforge_ops::Scope;
use talforge_rollout::status::{self, Behind, Drift, NodeStatus};

use crate::context::{Context, Exit, Outcome};
use crate::flags::{Nodes, Reach, duration};
use crate::fleet::{self, Kind, Row};
use crate::printer::{names, table};

const NO_RENDER: &str = "the project does not render, so only releases of Talos are compared";

#[derive(Args)]
#[command(after_help = "Examples:
  talforge status
  talforge status --role worker --json
  talforge status --recursive --watch -C clusters")]
pub struct Status {
    /// Exit with status 3 if anything is behind the project, and with 1 if anything is unwell
    #[arg(long)]
    exit_code: bool,
    /// Show every project under -C, with a row for each
    #[arg(long, conflicts_with_all = Reach::FOR_ONE_CLUSTER)]
    recursive: bool,
    /// Look again and again, and show each change, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// The pause between two looks
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "2s", requires = "watch")]
    interval: Duration,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    reach: Reach,
}

impl Status {
    pub fn run(self, context: &Context) -> Outcome {
        let Self { exit_code, recursive, watch, interval, nodes, reach } = self;
        let scope = reach.scope(&nodes);
        let look = move |context: &Context, project| -> anyhow::Result<Row> {
            let scope = Scope { connections: context.connections(), project, ..scope.clone() };
            let status = context.block_on(async { Ok(context.ops().status(&scope).await?) })?;
            if context.out.is_json() {
                context.out.print_json(&status)?;
            } else if !recursive || context.out.is_verbose() {
                context.out.print(text(&status))?;
            }
            let (exit, result) = verdict(&status, exit_code);
            Ok(Row { exit, result, summary: summary(&status) })
        };
        if watch {
            fleet::watch(context, recursive, interval, Arc::new(look))
        } else if recursive {
            fleet::run(context, Kind::Live, &|context| look(context, None))
        } else {
            Ok(look(context, None)?.exit)
        }
    }
}

/// Without `exit_code` only silence fails.
fn verdict(status: &status::Status, exit_code: bool) -> (Exit, &'static str) {
    if !status.nodes.iter().all(|node| node.answers) {
        return (Exit::Failed, "silent");
    }
    let is_compared = status.nodes.iter().all(|node| node.drift.unknown.is_empty())
        && status.pools.iter().all(|pool| pool.nodes.is_some());
    let (exit, result) = match status {
        status::Status { well: false, .. } => (Exit::Failed, "unwell"),
        status::Status { project_renders: false, .. } => (Exit::Failed, "invalid"),
        status::Status { behind: true, .. } => (Exit::Differences, "behind"),
        _ => (Exit::Done, if is_compared { "current" } else { "unknown" }),
    };
    (if exit_code { exit } else { Exit::Done }, result)
}

/// The cluster on one line.
fn summary(status: &status::Status) -> String {
    let nodes = &status.nodes;
    let those = |is_meant: &dyn Fn(&NodeStatus) -> bool| -> Vec<String> {
        nodes.iter().filter(|node| is_meant(node)).map(|node| node.name.clone()).collect()
    };
    let mut parts = vec![format!("{} of {} Ready", those(&|node| node.ready).len(), count(nodes.len(), "node"))];
    let mut add = |what: &str, list: Vec<String>| {
        if !list.is_empty() {
            parts.push(format!("{what} {}", names(&list)));
        }
    };
    let answering = || nodes.iter().filter(|node| node.answers);
    add("Talos", distinct(answering().filter_map(|node| node.talos.as_ref())));
    add("kubelet", distinct(nodes.iter().filter_map(|node| node.kubelet.as_ref())));
    add("silent:", those(&|node| !node.answers));
    add("unwell:", those(&|node| node.answers && !node.well));
    let behind = answering().flat_map(|node| &node.drift.behind).map(|behind| area(behind.component));
    add(&format!("{} behind in", those(&|node| node.answers && !node.drift.behind.is_empty()).len()), distinct(behind));
    add("unknown:", distinct(answering().flat_map(|node| &node.drift.unknown).map(|component| area(component))));
    add("unlisted:", status.unlisted.clone());
    for pool in &status.pools {
        let size = pool.nodes.map(|nodes| format!("{}, {} behind", count(nodes, "Node"), pool.behind));
        parts.push(format!("pool {}: {}", pool.name, size.as_deref().unwrap_or("unknown")));
    }
    let etcd = status.etcd.as_ref();
    let troubles = [
        (etcd.is_none(), "no quorum of etcd is seen"),
        (etcd.is_some_and(|etcd| etcd.healthy < etcd.members || !etcd.alarms.is_empty()), "etcd is not whole"),
        (status.kubernetes_error.is_some(), "no word from Kubernetes"),
        (!status.project_renders, "the project does not render"),
    ];
    parts.extend(troubles.into_iter().filter(|(is_so, _)| *is_so).map(|(_, trouble)| trouble.to_owned()));
    parts.join("; ")
}

fn distinct<T: Ord + ToString>(items: impl Iterator<Item = T>) -> Vec<String> {
    items.collect::<BTreeSet<_>>().iter().map(T::to_string).collect()
}

/// One word for the four components that a control plane's config decides, which would not fit a row.
fn area(component: &str) -> &str {
    if component.starts_with("kube-") { "control-plane" } else { component }
}

pub fn text(status: &status::Status) -> String {
    let heading = ["NODE", "ROLE", "ADDRESS", "STATE", "TALOS", "SCHEMATIC", "KUBELET", "ETCD", "PROJECT"];
    let mut text = table(heading, &status.nodes.iter().map(row).collect::<Vec<_>>(), "");
    let mut remarks: Vec<String> = status
        .nodes
        .iter()
        .flat_map(|node| node.remarks.iter().map(|remark| format!("{}: {remark}", node.name)))
        .collect();
    remarks.extend(status.etcd.iter().flat_map(|etcd| &etcd.alarms).map(|alarm| format!("etcd has an alarm: {alarm}")));
    remarks.extend(status.unlisted.iter().map(|name| format!("{name} is in the cluster but not in the project")));
    remarks.extend(status.kubernetes_error.clone());
    remarks.extend((!status.project_renders).then(|| format!("{NO_RENDER}; `talforge validate` says why")));
    remarks.extend(releases_behind(&status.nodes));
    remarks.extend(status.pools.iter().map(|pool| pool.to_string().trim_end().to_owned()));
    if !remarks.is_empty() {
        text += &format!("\n{}\n", remarks.join("\n"));
    }
    text
}

fn row(node: &NodeStatus) -> [String; 9] {
    let state = match node.state.as_str() {
        "running" if node.ready => "Ready",
        "running" => "NotReady",
        other => other,
    };
    [
        node.name.clone(),
        node.role.to_string(),
        node.address.clone(),
        format!("{state}{}", if node.cordoned { ",cordoned" } else { "" }),
        node.talos.as_ref().map(ToString::to_string).unwrap_or_default(),
        node.schematic.as_ref().map(|id| format!("{id:.8}")).unwrap_or_default(),
        node.kubelet.clone().unwrap_or_default(),
        node.etcd.unwrap_or_default().to_owned(),
        if node.answers { standing(&node.drift) } else { "unknown".to_owned() },
    ]
}

fn standing(drift: &Drift) -> String {
    let behind = drift.behind.iter().map(|behind| behind.component).collect();
    let list = |(word, components): (&str, Vec<&str>)| {
        let mut areas: Vec<_> = components.into_iter().map(area).collect();
        areas.dedup();
        (!areas.is_empty()).then(|| format!("{word}: {}", areas.join(", ")))
    };
    let parts: Vec<_> = [("behind", behind), ("unknown", drift.unknown.clone())].into_iter().filter_map(list).collect();
    if parts.is_empty() { "current".to_owned() } else { parts.join("; ") }
}

/// A line for each release or schematic that is behind, with the nodes that run it.
fn releases_behind(nodes: &[NodeStatus]) -> Vec<String> {
    let mut groups: Vec<(&Behind, Vec<String>)> = Vec::new();
    for (node, behind) in nodes.iter().flat_map(|node| node.drift.behind.iter().map(move |behind| (node, behind))) {
        match groups.iter_mut().find(|(known, _)| *known == behind) {
            Some((_, names)) => names.push(node.name.clone()),
            None => groups.push((behind, vec![node.name.clone()])),
        }
    }
    let line = |(behind, nodes): (&Behind, Vec<String>)| {
        let (from, to) = behind.from.as_ref().zip(behind.to.as_ref())?;
        let width = if behind.component == "schematic" { 8 } else { from.len().max(to.len()) };
        Some(format!("{} is {from:.width$} and the project has {to:.width$}: {}", behind.component, names(&nodes)))
    };
    groups.into_iter().filter_map(line).collect()
}
