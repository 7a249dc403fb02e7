//! `talforge status`.

use clap::Args;
use talforge_rollout::status::{self, NodeStatus};

use crate::context::{Context, Exit, Outcome};
use crate::flags::{Nodes, Reach};
use crate::printer::table;

#[derive(Args)]
#[command(after_help = "Examples:\n  talforge status\n  talforge status --role worker --json")]
pub struct Status {
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    reach: Reach,
}

impl Status {
    pub fn run(self, context: &Context) -> Outcome {
        let scope = self.reach.scope(&self.nodes);
        let status = context.block_on(async { Ok(context.ops().status(&scope).await?) })?;
        if context.out.is_json() {
            context.out.print_json(&status)?;
        } else {
            context.out.print(text(&status))?;
        }
        Ok(if status.nodes.iter().all(|node| node.answers) { Exit::Done } else { Exit::Failed })
    }
}

pub fn text(status: &status::Status) -> String {
    let heading = ["NODE", "ROLE", "ADDRESS", "STATE", "TALOS", "SCHEMATIC", "KUBELET", "ETCD"];
    let mut text = table(heading, &status.nodes.iter().map(row).collect::<Vec<_>>(), "");
    let mut remarks: Vec<String> = status
        .nodes
        .iter()
        .flat_map(|node| node.remarks.iter().map(|remark| format!("{}: {remark}", node.name)))
        .collect();
    remarks.extend(status.etcd.iter().flat_map(|etcd| &etcd.alarms).map(|alarm| format!("etcd has an alarm: {alarm}")));
    remarks.extend(status.unlisted.iter().map(|name| format!("{name} is in the cluster but not in the project")));
    remarks.extend(status.kubernetes_error.clone());
    if !remarks.is_empty() {
        text += &format!("\n{}\n", remarks.join("\n"));
    }
    text
}

fn row(node: &NodeStatus) -> [String; 8] {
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
    ]
}
