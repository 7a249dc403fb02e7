//! The bootstrap manifests that a control plane is going to have under a config, as far as that can be told.

use serde_json::Value;
use talforge_api::{Manifest, ManifestSource};
use talforge_config::{Component, Config, Source, yaml};

use crate::kubernetes::ObjectId;

const PROXY: &str = "10-kube-proxy";

#[derive(Default)]
pub(super) struct Forecast {
    pub objects: Vec<Value>,
    /// The manifests whose objects are not known. With any, nothing is known to have left the manifests.
    pub gaps: Vec<String>,
}

impl Forecast {
    /// `present` is what Talos has made of the config `old`.
    pub(super) fn new(present: &[Manifest], old: &Config, new: &Config) -> Self {
        let find = |source: ManifestSource| present.iter().find(|manifest| manifest.source == source);
        let mut forecast = Self::default();
        forecast.add_built_in(present, old, new);
        for url in new.manifest_urls() {
            // An empty answer is more likely a fault of the server than a wish to have everything deleted.
            match find(ManifestSource::Url(url.to_owned())).filter(|manifest| !manifest.objects.is_empty()) {
                Some(manifest) => forecast.objects.extend_from_slice(&manifest.objects),
                None => forecast.gaps.push("a manifest by URL that Talos has not fetched".to_owned()),
            }
        }
        let before = old.inline_manifests();
        for (name, text) in new.inline_manifests() {
            let Some(objects) = parse(text) else {
                forecast.gaps.push(format!("the inline manifest {name}, which cannot be read"));
                continue;
            };
            // Talos's own reading comes first, unless it is of an earlier text, which it keeps if it cannot read this.
            let is_current = |manifest: &&Manifest| {
                before.contains(&(name, text))
                    && manifest.objects.iter().map(ObjectId::of).eq(objects.iter().map(ObjectId::of))
            };
            let read = find(ManifestSource::Inline(name.to_owned())).filter(is_current);
            forecast.objects.extend(read.map_or(objects, |manifest| manifest.objects.clone()));
        }
        forecast.gaps.dedup();
        forecast
    }

    fn add_built_in(&mut self, present: &[Manifest], old: &Config, new: &Config) {
        // By the start of their ids, which have been the same since v1.3.
        let switches = [
            ("05-flannel", new.has_flannel()),
            (PROXY, Component::Proxy.is_enabled(new)),
            ("11-core-dns", new.has_core_dns()),
            ("11-kube-config-in-cluster", true),
        ];
        let built_in = present.iter().filter_map(|manifest| match &manifest.source {
            ManifestSource::BuiltIn(id) => Some((id, &manifest.objects)),
            _ => None,
        });
        for (start, is_on) in switches {
            if is_on && !built_in.clone().any(|(id, _)| id.starts_with(start)) {
                self.gaps.push(format!("Talos's manifest {start}, which it has yet to make"));
            }
        }
        let [before, image] = [old, new].map(|config| Component::Proxy.image(config).map(|image| image.reference));
        let new_image = image.filter(|image| before.as_ref() != Some(image));
        for (id, objects) in built_in {
            if switches.iter().any(|(start, is_on)| !is_on && id.starts_with(start)) {
                continue;
            }
            for mut object in objects.iter().cloned() {
                if let Some(image) = new_image.as_deref().filter(|_| id == PROXY)
                    && let Some(field) = object.pointer_mut("/spec/template/spec/containers/0/image")
                {
                    *field = image.into();
                }
                self.objects.push(object);
            }
        }
    }
}

/// As Talos does, it passes over empty documents and unwraps lists. `None` unless all the rest are objects.
fn parse(text: &str) -> Option<Vec<Value>> {
    let mut objects = Vec::new();
    for document in yaml::parse(&Source::secret("a manifest", text)).ok()? {
        match document.to_json() {
            Value::Null => {}
            Value::Object(fields) if fields.is_empty() => {}
            document => match document["items"].as_array() {
                Some(items) => objects.extend_from_slice(items),
                None => objects.push(document),
            },
        }
    }
    let is_named = |object: &Value| {
        [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]].into_iter().all(Value::is_string)
    };
    objects.iter().all(is_named).then_some(objects)
}
