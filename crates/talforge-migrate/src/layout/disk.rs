//! The legacy install disk and its selector, as a CEL expression.

use talforge_config::go;
use talforge_config::yaml::Node;

/// Selector keys that are patterns, with the disk's property that they match.
const PATTERNS: [(&str, &str); 6] = [
    ("uuid", "uuid"),
    ("wwid", "wwid"),
    ("model", "model"),
    ("serial", "serial"),
    ("modalias", "modalias"),
    ("busPath", "bus_path"),
];

/// What Talos itself makes of a `diskSelector`. None if it has a key that Talos no longer matches by.
pub(super) fn selector_match(get: impl Fn(&str) -> Option<Node>) -> Option<String> {
    let text = |key: &str| get(key).and_then(|value| value.text().map(str::to_owned));
    let mut tests = Vec::new();
    if let Some(size) = text("size") {
        let amount = size.trim().trim_start_matches(['<', '>', '=']);
        let operator = size.trim().strip_suffix(amount).filter(|operator| !operator.is_empty()).unwrap_or("==");
        tests.push(format!("disk.size {operator} {}u", go::bytes::parse(amount.trim())?));
    }
    let glob = |(key, property): &(&str, &str)| Some(format!("glob({}, disk.{property})", string(&text(key)?)));
    tests.extend(PATTERNS.iter().filter_map(glob));
    if let Some(kind) = text("type") {
        tests.push(String::from(match kind.as_str() {
            "nvme" => "disk.transport == \"nvme\"",
            "sd" => "disk.transport == \"mmc\"",
            "hdd" => "disk.rotational",
            "ssd" => "!disk.rotational",
            _ => return None,
        }));
    }
    tests.push("disk.transport != \"\" && !disk.readonly && !disk.cdrom".to_owned());
    text("name").is_none().then(|| tests.join(" && "))
}

fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
