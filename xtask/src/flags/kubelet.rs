//! The fields of the kubelet's config, as paths such as `logging/format` and `evictionHard/*`, with their types.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::list::Facts;
use super::source::Source;
use crate::pack::syntax::{Field, Package, Type};

const PACKAGES: [&str; 3] = ["kubelet/config/v1beta1", "component-base/logs/api/v1", "component-base/tracing/api/v1"];

pub fn fields(source: &Source) -> Result<Facts> {
    let mut walk = Walk { packages: BTreeMap::new() };
    for folder in PACKAGES {
        walk.packages.insert(format!("k8s.io/{folder}"), source.package(folder)?);
    }
    let mut facts = Facts::new();
    walk.add(&Type::Named(format!("k8s.io/{}", PACKAGES[0]), "KubeletConfiguration".into()), "", &mut facts)?;
    facts.remove("");
    Ok(facts)
}

struct Walk {
    /// By import path.
    packages: BTreeMap<String, Package>,
}

impl Walk {
    fn add(&self, kind: &Type, path: &str, facts: &mut Facts) -> Result<()> {
        let word = match kind {
            Type::Pointer(target) => return self.add(target, path, facts),
            Type::Slice(item) => self.add(item, &below(path, "*"), facts).map(|()| "list")?,
            Type::Map(_, value) => self.add(value, &below(path, "*"), facts).map(|()| "map")?,
            Type::Struct(fields) => {
                fields.iter().try_for_each(|field| self.field(field, path, facts)).map(|()| "struct")?
            }
            Type::Named(from, name) => match (self.packages.get(from), name.as_str()) {
                (Some(package), _)
                    if package.methods.get(name).is_some_and(|all| all.contains_key("UnmarshalJSON")) =>
                {
                    "any"
                }
                (Some(package), _) => {
                    return self.add(package.types.get(name).with_context(|| format!("no type {name}"))?, path, facts);
                }
                (None, "bool") => "bool",
                (None, "string") => "string",
                (None, "float64") => "float",
                (None, "int32" | "int64" | "uint32") => "int",
                (None, "Duration") => "duration",
                // What is in these maps is not checked.
                (None, "ResourceList" | "Taint") => "map",
                (None, "QuantityValue") => "any",
                (None, _) => bail!("{path} has the new type {name}; name it in flags/kubelet.rs"),
            },
            Type::Other(text) => bail!("cannot read the type {text} of {path}"),
        };
        facts.insert(path.to_owned(), word.to_owned());
        Ok(())
    }

    fn field(&self, field: &Field, parent: &str, facts: &mut Facts) -> Result<()> {
        match field.tag("json").first().copied().unwrap_or_default() {
            "-" => {}
            "" if field.name == "TypeMeta" => {
                facts.extend(["apiVersion", "kind"].map(|name| (below(parent, name), "string".to_owned())));
            }
            "" if field.is_embedded => self.add(&field.kind, parent, facts)?,
            "" => bail!("the field {} has no name in JSON", field.name),
            name => self.add(&field.kind, &below(parent, name), facts)?,
        }
        Ok(())
    }
}

fn below(parent: &str, name: &str) -> String {
    format!("{parent}/{name}").trim_start_matches('/').to_owned()
}
