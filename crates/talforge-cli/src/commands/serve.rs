//! `talforge serve`.

use std::collections::BTreeMap;

use clap::Args;
use serde::Serialize;
use talforge_ops::Serving;

use crate::context::{Context, Exit, Outcome};
use crate::flags::{NetworkBoot, Nodes, StoreArgs};
use crate::signal::stop_signal;

#[derive(Args)]
#[command(after_help = "Examples:\n  sudo talforge serve --interface eth0\n  \
    talforge serve --http-only --listen 10.0.0.2:8080")]
pub struct Serve {
    /// Also serve configs, which installs each machine as it boots. Whoever knows a listed MAC can fetch its secrets
    #[arg(long)]
    configs: bool,
    #[command(flatten)]
    network: NetworkBoot,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    store: StoreArgs,
}

/// The first line of the JSON.
#[derive(Serialize)]
#[serde(tag = "event", rename = "listening")]
struct Listening {
    url: String,
    interface: Option<String>,
    serials: BTreeMap<String, String>,
}

impl Serve {
    pub async fn run(self, context: &Context) -> Outcome {
        let ops = context.ops_with(&self.store);
        let prepared = ops.prepare_serving(|| self.network.bind(), &self.nodes.selection(), self.configs).await?;
        let (url, interface) = (prepared.listener().origin(), prepared.listener().interface().map(str::to_owned));
        let listening = Listening { url, interface, serials: prepared.serials.clone() };

        // Before it says that it serves, since a script may stop it at once.
        let stop = stop_signal()?;
        let serving = prepared.start()?;
        // A serial number holds the URL of a config, for the user to give to the machine.
        if context.out.is_json() {
            context.out.reveal(serde_json::to_string(&listening)? + "\n")?;
        } else {
            for (node, serial) in &listening.serials {
                context.out.reveal(format!("{node} {serial}\n"))?;
            }
        }
        tokio::select! {
            outcome = attend(context, serving) => outcome,
            () = stop => Ok(Exit::Done),
        }
    }
}

async fn attend(context: &Context, mut serving: Serving) -> Outcome {
    while let Some(event) = serving.next_event().await {
        if context.out.is_json() {
            context.out.print_json_line(&event)?;
        } else {
            context.out.say(event);
        }
    }
    Ok(Exit::Done)
}
