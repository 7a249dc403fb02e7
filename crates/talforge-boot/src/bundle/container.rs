//! Describes a container image that is saved as a tar file, in the terms of a registry.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use talforge_config::Pin;

use crate::measure::Measure;
use crate::package::{Compression, read_up_to};

pub(super) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(super) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(super) const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
pub(super) const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
/// The most of a member that is kept to be read as JSON.
const LARGEST_JSON: usize = 1 << 20;

pub(super) struct Container {
    pub architecture: Value,
    /// As text, because a registry knows a manifest by the digest of its exact bytes.
    pub manifest: String,
    /// The config and the layers, each with its offset in the tar file.
    pub blobs: Vec<(u64, Pin)>,
}

struct Member {
    offset: u64,
    content: Pin,
    start: Vec<u8>,
}

/// An entry of `manifest.json`, as `docker save` writes it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Vec<String>,
}

impl Container {
    pub fn read(path: &Path) -> io::Result<Self> {
        let members = members(path)?;
        let member = |name: &str| members.get(name).ok_or_else(|| io::Error::other(format!("it has no {name}")));
        let [saved]: [Saved; 1] = serde_json::from_slice(&member("manifest.json")?.start)?;
        let config = member(&saved.config)?;
        let layers = saved.layers.iter().map(|name| member(name)).collect::<io::Result<Vec<_>>>()?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": descriptor(CONFIG, &config.content),
            "layers": Value::from_iter(layers.iter().map(|layer| descriptor(&layer_type(&layer.start), &layer.content))),
        });
        Ok(Self {
            architecture: serde_json::from_slice::<Value>(&config.start)?["architecture"].clone(),
            manifest: manifest.to_string(),
            blobs: layers.into_iter().chain([config]).map(|member| (member.offset, member.content.clone())).collect(),
        })
    }

    /// One reference for all architectures, as the factory serves it. Of the entries that the reference has so far,
    /// those for other architectures stay.
    pub fn index(containers: &[Self], mut entries: Vec<Value>) -> String {
        let entry = |container: &Self| {
            let mut entry = descriptor(MANIFEST, &Measure::of(&container.manifest));
            entry["platform"] = json!({"os": "linux", "architecture": container.architecture});
            entry
        };
        entries.retain(|old| containers.iter().all(|new| new.architecture != old["platform"]["architecture"]));
        entries.extend(containers.iter().map(entry));
        entries.sort_by_key(|entry| entry["platform"]["architecture"].to_string());
        json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}).to_string()
    }
}

fn members(path: &Path) -> io::Result<HashMap<String, Member>> {
    let mut members = HashMap::new();
    for member in tar::Archive::new(fs_err::File::open(path)?).entries()? {
        let mut member = member?;
        let (name, offset) = (String::from_utf8_lossy(&member.path_bytes()).into_owned(), member.raw_file_position());
        // A larger member is a layer, of which four bytes tell gzip from zstd.
        let kept = if member.size() <= LARGEST_JSON as u64 { LARGEST_JSON } else { 4 };
        let start = read_up_to(&mut member, kept)?;
        let content = Measure::copy(&mut start.chain(member), &mut io::sink())?;
        members.insert(name.trim_start_matches("./").to_owned(), Member { offset, content, start });
    }
    Ok(members)
}

fn descriptor(media_type: &str, content: &Pin) -> Value {
    json!({"mediaType": media_type, "digest": content.digest, "size": content.size})
}

fn layer_type(start: &[u8]) -> String {
    match Compression::of_bytes(start) {
        Some(Compression::Gzip) => format!("{LAYER}+gzip"),
        Some(Compression::Zstd) => format!("{LAYER}+zstd"),
        _ => LAYER.to_owned(),
    }
}
