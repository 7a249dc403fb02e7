//! The values that a Go template works on.

use std::collections::BTreeMap;
use std::fmt;

use talforge_config::go;
use talforge_config::yaml::Node;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
    /// Part of a machine config. It is keyed by YAML names, which templates spell as Go field names.
    Config(BTreeMap<String, Value>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl Value {
    /// The entries of a map. They are inserted one by one, since `collect` compiles a sort for each place that calls it.
    pub fn fields(entries: impl IntoIterator<Item = (impl Into<String>, Value)>) -> BTreeMap<String, Value> {
        let mut fields = BTreeMap::new();
        for (key, value) in entries {
            fields.insert(key.into(), value);
        }
        fields
    }

    pub fn map(entries: impl IntoIterator<Item = (impl Into<String>, Value)>) -> Self {
        Self::Map(Self::fields(entries))
    }

    pub fn from_data(node: &Node) -> Self {
        Self::from_json(&node.to_json(), Self::Map)
    }

    pub fn from_config(node: &Node) -> Self {
        Self::from_json(&node.to_json(), Self::Config)
    }

    pub(super) fn from_json(json: &serde_json::Value, map: fn(BTreeMap<String, Value>) -> Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Nil,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => number.as_i64().map_or(Self::Float(number.as_f64().unwrap_or(0.0)), Self::Int),
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(items) => Self::List(items.iter().map(|item| Self::from_json(item, map)).collect()),
            Json::Object(entries) => map(Self::fields(entries.iter().map(|(k, v)| (k, Self::from_json(v, map))))),
        }
    }

    pub(super) fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Nil => serde_json::Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Int(number) => (*number).into(),
            // Go writes 1.0 as `1`.
            Self::Float(number) if *number == *number as i64 as f64 => (*number as i64).into(),
            Self::Float(number) => (*number).into(),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(entries) | Self::Config(entries) => {
                entries.iter().map(|(key, value)| (key.clone(), value.to_json())).collect()
            }
        }
    }

    /// The value as Go reads it from JSON, where every number is a float.
    pub(super) fn with_floats(self) -> Self {
        match self {
            Self::Int(number) => Self::Float(number as f64),
            Self::List(items) => Self::List(items.into_iter().map(Self::with_floats).collect()),
            Self::Map(entries) => Self::map(entries.into_iter().map(|(key, value)| (key, value.with_floats()))),
            other => other,
        }
    }

    /// The same value with another text in place of every scalar that `hide` picks.
    pub(super) fn masked(&self, hide: &dyn Fn(&str) -> bool) -> Self {
        let mask = |entries: &BTreeMap<String, Value>| Self::fields(entries.iter().map(|(k, v)| (k, v.masked(hide))));
        match self {
            Self::List(items) => Self::List(items.iter().map(|item| item.masked(hide)).collect()),
            Self::Map(entries) => Self::Map(mask(entries)),
            Self::Config(entries) => Self::Config(mask(entries)),
            // Go prints a large float with an exponent, but its file is more likely to spell it out.
            Self::Float(number) if hide(&number.to_string()) => "masked".into(),
            scalar if hide(&scalar.to_string()) => "masked".into(),
            scalar => scalar.clone(),
        }
    }

    pub(super) fn entries(&self) -> Option<&BTreeMap<String, Value>> {
        match self {
            Self::Map(entries) | Self::Config(entries) => Some(entries),
            _ => None,
        }
    }

    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(entries) | Self::Config(entries) => !entries.is_empty(),
        }
    }

    /// Sprig's conversion, in which a text that is no whole number, such as `1.5`, is 0. `1.0` is one.
    pub(super) fn to_int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            Self::Float(number) => *number as i64,
            Self::Bool(flag) => i64::from(*flag),
            Self::Text(text) => {
                let whole = text
                    .split_once('.')
                    .filter(|(_, zeros)| !zeros.is_empty() && zeros.bytes().all(|digit| digit == b'0'));
                parse_int(whole.map_or(text, |(whole, _)| whole)).unwrap_or(0)
            }
            _ => 0,
        }
    }
}

/// Go's `%v`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("<nil>"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Float(number) => f.write_str(&go::float::format(*number)),
            Self::Text(text) => f.write_str(text),
            Self::List(items) => write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(" ")),
            Self::Map(entries) | Self::Config(entries) => {
                write!(f, "map[{}]", entries.iter().map(|(k, v)| format!("{k}:{v}")).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

/// An integer in Go's syntax, where a leading zero means octal.
pub(super) fn parse_int(text: &str) -> Option<i64> {
    let digits = text.trim_start_matches(['-', '+']).replace('_', "");
    let bases = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)];
    let based = bases.iter().find_map(|(prefix, base)| Some((digits.strip_prefix(prefix)?, *base)));
    let (digits, base) = based.filter(|(rest, _)| !rest.is_empty()).unwrap_or((&digits, 10));
    i64::from_str_radix(digits, base).ok().map(|number| if text.starts_with('-') { -number } else { number })
}

/// Go fields of the legacy document whose names do not end in their YAML key.
const IRREGULAR: [(&str, &str); 9] = [
    ("Name", "clusterName"),
    ("BootstrapToken", "token"),
    ("MachineNetwork", "network"),
    ("ClusterDiscoveryConfig", "discovery"),
    ("KubePrismSupport", "kubePrism"),
    ("HostDNSSupport", "hostDNS"),
    ("SharedIP", "ip"),
    ("DeviceSelector", "deviceSelector"),
    ("AdmissionControlConfig", "admissionControl"),
];

/// Finds a Go field among YAML keys. Talos names a field after its key, behind a prefix: `InstallImage` is `image`.
pub(super) fn config_field<'a>(entries: &'a BTreeMap<String, Value>, field: &str) -> Option<&'a Value> {
    let irregular = IRREGULAR.iter().find(|(name, _)| *name == field).and_then(|(_, key)| entries.get(*key));
    let lower = field.to_lowercase();
    let spellings = [lower.clone(), format!("{lower}s"), lower.strip_suffix("config").unwrap_or(&lower).to_owned()];
    let ends_in = |key: &str| spellings.iter().any(|spelling| spelling.ends_with(&key.to_lowercase()));
    let longest = || entries.iter().filter(|(key, _)| ends_in(key)).max_by_key(|(key, _)| key.len());
    entries.get(field).or(irregular).or_else(|| longest().map(|(_, value)| value))
}
