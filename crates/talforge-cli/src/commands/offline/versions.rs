//! `talforge versions`.

use std::fmt::Write;

use serde_json::json;
use talforge_config::{Capability, Pack, compatibility};

use crate::context::{Context, Exit, Outcome};

pub fn run(context: &Context) -> Outcome {
    let packs = Pack::all().filter_map(|pack| {
        let minors = &compatibility::of(pack.release())?.kubernetes;
        Some((pack, format!("v1.{}", minors.start()), format!("v1.{}", minors.end())))
    });
    if context.json() {
        let packs = packs.map(|(pack, oldest, newest)| {
            json!({
                "contract": pack.release().contract(),
                "release": pack.release(),
                "kubernetes": {"oldest": oldest, "newest": newest},
                "kinds": pack.kinds().iter().map(|kind| kind.name).collect::<Vec<_>>(),
            })
        });
        let capabilities = Capability::NAMED
            .iter()
            .map(|(capability, name, meaning)| json!({"name": name, "since": capability.since(), "meaning": meaning}));
        context.write_json(&json!({"packs": Vec::from_iter(packs), "capabilities": Vec::from_iter(capabilities)}))?;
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
    context.write(text).map(|()| Exit::Done)
}
