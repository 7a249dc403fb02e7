//! Feature gates: `on` or `off` by default, `locked` to that, and the gates that each `needs`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use regex::Regex;

use super::list::Facts;
use super::source::Source;

/// Every component registers nearly all of these, whether it uses them or not.
const PACKAGES: [&str; 8] = [
    "apiextensions-apiserver/pkg/features",
    "apiserver/pkg/features",
    "client-go/features",
    "component-base/logs/api/v1",
    "component-base/metrics/features",
    "component-base/zpages/features",
    "controller-manager/pkg/features",
    // Last, since it overrides the defaults of the others.
    "kubernetes/pkg/features",
];

/// From v1.33. It lacks client-go's gates and all dependencies, so it only shows that no package was missed.
const UPSTREAM_LIST: &str = "kubernetes/test/compatibility_lifecycle/reference/versioned_feature_list.yaml";

pub fn of_kubernetes(source: &Source, minor: u32) -> Result<Facts> {
    let (gates, constants) = read(source, &PACKAGES, minor)?;
    if source.path(UPSTREAM_LIST).exists() {
        let list = fs_err::read_to_string(source.path(UPSTREAM_LIST))?;
        for listed in list.lines().filter_map(|line| line.strip_prefix("- name: ")) {
            let name = constants.get(listed).and_then(|value| value.split('"').nth(1)).unwrap_or(listed);
            ensure!(gates.contains_key(name), "the gate {listed} is in none of the packages in flags/gates.rs");
        }
    }
    Ok(gates)
}

pub fn of_etcd(source: &Source, minor: u32) -> Result<Facts> {
    Ok(read(source, &["etcd/features"], minor)?.0)
}

/// The gates, and the constants of their packages.
fn read(source: &Source, folders: &[&str], minor: u32) -> Result<(Facts, BTreeMap<String, String>)> {
    let (mut constants, mut code) = (BTreeMap::new(), Vec::new());
    for folder in folders {
        let package = source.package(folder)?;
        code.extend(package.functions.into_iter().map(|(_, code)| code).chain(package.values.values().cloned()));
        constants.extend(package.values);
    }
    let name = |constant: &str| constants.get(constant)?.split('"').nth(1);
    // A key with one specification, a list of them, or a list of gates.
    let entry = Regex::new(r"([A-Za-z0-9_]+) : \{ ((?:\{[^{}]*\} (?:, )?)+|[^{}]*)\}")?;

    let mut gates = Facts::new();
    for found in code.iter().flat_map(|code| entry.captures_iter(code)).filter(|found| found[2].contains("Default :")) {
        let specification = found[2].split('}').rfind(|specification| is_in_force(specification, minor));
        let flag = |field| {
            let word = field_of(specification.unwrap_or_default(), field).unwrap_or_default();
            constants.get(word).map_or(word, String::as_str) == "true"
        };
        let facts = [if flag("Default") { "on" } else { "off" }, if flag("LockToDefault") { " locked" } else { "" }];
        gates.insert(name(&found[1]).with_context(|| format!("{} has no name", &found[1]))?.to_owned(), facts.concat());
    }

    let dependencies = constants.get("defaultKubernetesFeatureGateDependencies").map_or("", String::as_str);
    for found in entry.captures_iter(dependencies) {
        let needed: Vec<&str> = found[2].split(' ').filter_map(name).collect();
        if let Some(facts) = name(&found[1]).and_then(|gate| gates.get_mut(gate))
            && !needed.is_empty()
        {
            *facts += &format!(" needs {}", needed.join(" "));
        }
    }
    Ok((gates, constants))
}

/// A component stays compatible with the minor before its own, unless a flag says otherwise.
fn is_in_force(specification: &str, minor: u32) -> bool {
    let minor_of = |field| field_of(specification, field)?.split('"').nth(1)?.split('.').nth(1)?.parse::<u32>().ok();
    field_of(specification, "Default").is_some()
        && minor_of("Version").is_none_or(|since| since <= minor)
        && minor_of("MinCompatibilityVersion").is_none_or(|since| since < minor)
}

fn field_of<'a>(specification: &'a str, field: &str) -> Option<&'a str> {
    let mut fields = specification.split([',', '{']).filter_map(|field| field.trim().split_once(" : "));
    fields.find(|(name, _)| *name == field).map(|(_, value)| value)
}
