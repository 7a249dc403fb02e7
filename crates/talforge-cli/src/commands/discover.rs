//! `talforge discover`.

use std::time::Duration;

use clap::Args;
use serde::Serialize;
use talforge_api::{Address, Fingerprint};
use talforge_config::{Diagnostic, Diagnostics};
use talforge_rollout::discover::{Disk, Hardware, Link, discover};

use crate::context::{Context, Exit, Outcome};
use crate::flags::duration;
use crate::printer::style::BOLD;
use crate::printer::table;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  talforge discover 192.168.1.57 192.168.1.58\n  talforge discover --json 192.168.1.57"
)]
pub struct Discover {
    /// A host, or host:port
    #[arg(value_name = "ADDRESS", required = true, value_delimiter = ',')]
    addresses: Vec<Address>,
    /// Trust only the key that the machine prints on its console
    #[arg(long)]
    fingerprint: Option<Fingerprint>,
    /// How long to wait for one answer
    #[arg(long, visible_alias = "timeout", value_name = "DURATION", value_parser = duration, default_value = "10s")]
    call_timeout: Duration,
}

#[derive(Serialize)]
struct Json<'a> {
    address: String,
    hardware: Option<&'a Hardware>,
    error: Option<String>,
}

impl Discover {
    pub fn run(self, context: &Context) -> Outcome {
        let found =
            context.block_on(async { Ok(discover(&self.addresses, self.fingerprint, self.call_timeout).await) })?;
        let machines = || self.addresses.iter().zip(&found);
        if context.out.is_json() {
            let entries = machines().map(|(address, found)| Json {
                address: address.to_string(),
                hardware: found.as_ref().ok(),
                error: found.as_ref().err().map(ToString::to_string),
            });
            context.out.print_json(&entries.collect::<Vec<_>>())?;
        } else {
            let texts = machines().filter_map(|(address, found)| Some(text(address, found.as_ref().ok()?)));
            context.out.print(texts.collect::<Vec<_>>().join("\n"))?;
        }
        let errors: Diagnostics =
            found.iter().filter_map(|found| Some(Diagnostic::error(None, found.as_ref().err()?.to_string()))).collect();
        context.out.report(&errors);
        Ok(if errors.is_empty() { Exit::Done } else { Exit::Failed })
    }
}

fn text(address: &Address, hardware: &Hardware) -> String {
    let talos = hardware.talos.as_ref().map_or_else(String::new, |talos| format!("  Talos {talos}"));
    let uuid = hardware.uuid.as_ref().map_or_else(String::new, |uuid| format!("  uuid {uuid}"));
    let disks = table(
        ["DISK", "SIZE", "TYPE", "MODEL", "SERIAL", "NOTE"],
        &hardware.disks.iter().map(disk).collect::<Vec<_>>(),
        "  ",
    );
    let links =
        table(["LINK", "MAC", "STATE", "MTU", "DRIVER"], &hardware.links.iter().map(link).collect::<Vec<_>>(), "  ");
    format!("{BOLD}{address}{BOLD:#}{talos}{uuid}\n{disks}\n{links}")
}

fn disk(disk: &Disk) -> [String; 6] {
    let note = match disk {
        Disk { system: true, .. } => "Talos is installed here",
        Disk { read_only: true, .. } => "read-only",
        _ => "",
    };
    let size = indicatif::DecimalBytes(disk.size).to_string();
    [&disk.path, &size, disk.kind, &disk.model, &disk.serial, note].map(str::to_owned)
}

fn link(link: &Link) -> [String; 5] {
    let state = if link.up { "up" } else { "down" };
    [&link.name, link.mac.as_deref().unwrap_or_default(), state, &link.mtu.to_string(), &link.driver].map(str::to_owned)
}
