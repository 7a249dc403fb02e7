//! `talforge logs`.

use std::io;

use clap::Args;
use serde::Serialize;
use talforge_ops::LogRequest;

use crate::context::{Context, Exit, Outcome};
use crate::flags::{Nodes, Reach};
use crate::printer::printable;

#[derive(Args)]
#[command(after_help = "Examples:
  talforge logs -n cp-1
  talforge logs -n cp-1 kube-apiserver --tail 50
  talforge logs -n worker-1 kubelet --follow")]
pub struct Logs {
    /// `kernel`, a service such as `etcd` or `kubelet`, or a pod by the start of its name
    #[arg(value_name = "SOURCE", default_value = "kernel")]
    name: String,
    /// Only the last N lines
    #[arg(long, value_name = "N")]
    tail: Option<u32>,
    /// Go on with new lines, until Ctrl-C
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Serialize)]
struct Json<'a> {
    line: &'a str,
}

impl Logs {
    pub fn run(self, context: &Context) -> Outcome {
        let (scope, out) = (self.reach.scope(&self.nodes), &context.out);
        let request = LogRequest { name: self.name, tail: self.tail, follow: self.follow };
        let mut show = |line: &str| {
            let line = printable(&line.replace('\t', "    "));
            let printed =
                if out.is_json() { out.print_json_line(&Json { line: &line }) } else { out.print(line + "\n") };
            printed.map_err(io::Error::other)
        };
        context.block_on(async { Ok(context.ops().logs(&scope, &request, &mut show).await?) })?;
        Ok(Exit::Done)
    }
}
