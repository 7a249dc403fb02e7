//! `talforge versions`.

use std::fmt::Write;

use serde::Serialize;
use talforge_config::{Capability, Contract, Pack, Version, compatibility};

use crate::context::{Context, Exit, Outcome};

#[derive(Serialize)]
struct Json {
    packs: Vec<JsonPack>,
    capabilities: Vec<JsonCapability>,
}

#[derive(Serialize)]
struct JsonPack {
    contract: Contract,
    release: &'static Version,
    kubernetes: JsonRange,
    kinds: Vec<&'static str>,
}

#[derive(Serialize)]
struct JsonRange {
    oldest: String,
    newest: String,
}

#[derive(Serialize)]
struct JsonCapability {
    name: &'static str,
    since: Contract,
    meaning: &'static str,
}

pub fn run(context: &Context) -> Outcome {
    let packs = Pack::all().filter_map(|pack| {
        let minors = &compatibility::of(pack.release())?.kubernetes;
        Some((pack, format!("v1.{}", minors.start()), format!("v1.{}", minors.end())))
    });
    if context.out.is_json() {
        let packs = packs.map(|(pack, oldest, newest)| JsonPack {
            contract: pack.release().contract(),
            release: pack.release(),
            kubernetes: JsonRange { oldest, newest },
            kinds: pack.kinds().iter().map(|kind| kind.name).collect(),
        });
        let capabilities = Capability::NAMED.iter().map(|(capability, name, meaning)| JsonCapability {
            name,
            since: capability.since(),
            meaning,
        });
        context.out.print_json(&Json { packs: packs.collect(), capabilities: capabilities.collect() })?;
        return Ok(Exit::Done);
    }

    let mut text = "CONTRACT  PACK MADE FROM  KUBERNETES      KINDS\n".to_owned();
    for (pack, oldest, newest) in packs {
        let release = pack.release();
        writeln!(text, "{:<9} {release:<15} {oldest} to {newest}  {}", release.contract(), pack.kinds().len())?;
    }
    writeln!(text, "\n{:<24} SINCE  MEANING", "CAPABILITY")?;
    for (capability, name, meaning) in Capability::NAMED {
        writeln!(text, "{name:<24} {:<6} {meaning}", capability.since())?;
    }
    context.out.print(text).map(|()| Exit::Done)
}
