//! Scalars with a syntax of their own, read into the form in which Talos prints them.

use std::sync::Arc;

use crate::go::netip::{Addr, AddrPort, Prefix, port_number};
use crate::pack::{Codec, Pack};
use crate::value::Data;
use crate::yaml::{Dialect, Node};
use crate::{Capability, go};

/// What `talosctl get machineconfig` shows in place of a key.
const REDACTED_KEY: &str = "******";

/// None if Talos refuses the text. Sizes keep their spelling, as they do in Talos.
pub(super) fn decode(codec: Codec, text: Arc<str>, pack: &Pack) -> Option<Data> {
    let printed = match codec {
        Codec::DiskSize => return disk_size(&text),
        Codec::PortRange => return port_range(&text),
        Codec::SizeCondition => size_condition(text.trim())?.to_owned(),
        _ if text.is_empty() => String::new(),
        Codec::Base64Key if *text == *REDACTED_KEY => return Some(Data::Text(text)),
        Codec::Base64 | Codec::Base64Key => go::base64::encode(go::base64::decode(&text)?),
        Codec::Url | Codec::Endpoint => go::url::parse(&text)?.to_string(),
        Codec::ByteSize | Codec::Size => return is_size(&text, codec == Codec::Size, pack).then_some(Data::Text(text)),
        Codec::Mac => hex::decode(text.replace(':', ""))
            .ok()?
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<Vec<_>>()
            .join(":"),
        Codec::Address => Addr::parse(&text)?.to_string(),
        Codec::Prefix => Prefix::parse(&text)?.to_string(),
        Codec::AddressPort => AddrPort::parse(&text)?.to_string(),
        // These are not read from a string, and `Decoder::scalar` has dealt with them.
        Codec::Cel | Codec::Duration | Codec::FileMode => return None,
    };
    Some(Data::Text(printed.into()))
}

/// Older go-yaml fills the Go type behind a codec from an empty collection, without asking the codec.
pub(super) fn takes_empty(codec: Codec, node: &Node, dialect: Dialect) -> bool {
    let fits = match codec {
        Codec::ByteSize | Codec::Size | Codec::Cel | Codec::Address | Codec::Prefix | Codec::AddressPort => {
            node.is_map()
        }
        Codec::Mac => node.is_seq(),
        _ => false,
    };
    fits && dialect < Dialect::V4Rc4 && node.entries().is_empty() && node.items().is_empty()
}

/// Talos prints a size in decimal units if it reads back the same, and else in bytes.
fn disk_size(text: &str) -> Option<Data> {
    let bytes = go::bytes::parse(text)?;
    let rounded = go::bytes::format(bytes);
    let is_exact = bytes % 1000 == 0 && go::bytes::parse(&rounded) == Some(bytes);
    Some(if is_exact { Data::Text(rounded.into()) } else { Data::Int(bytes.into()) })
}

/// A range of one port prints as a number.
fn port_range(text: &str) -> Option<Data> {
    let (low, high) = text.split_once('-')?;
    let (low, high) = (port_number(low)?, port_number(high)?);
    Some(if low == high { Data::Int(low.into()) } else { Data::Text(format!("{low}-{high}").into()) })
}

/// Talos's pattern is anchored only at the end and its dot matches no line break, so only the last line counts.
fn size_condition(text: &str) -> Option<&str> {
    let last_line = text.rsplit('\n').next()?;
    let size = [">=", "<=", ">", "<", "=="].iter().find_map(|operator| last_line.strip_prefix(operator));
    go::bytes::parse(size.unwrap_or(last_line).trim()).map(|_| text)
}

fn is_size(text: &str, takes_percent: bool, pack: &Pack) -> bool {
    let size = if pack.has(Capability::NegativeSizes) { text.strip_prefix('-').unwrap_or(text) } else { text };
    match size.strip_suffix('%') {
        Some(percent) if takes_percent => {
            // Talos refuses what is below 0 or above 100, and NaN is neither.
            percent.parse::<f64>().is_ok_and(|percent| percent.is_nan() || (0.0..=100.0).contains(&percent))
        }
        _ => go::bytes::parse(size).is_some(),
    }
}

pub(super) fn expectation(codec: Codec) -> &'static str {
    match codec {
        Codec::Duration => "a duration such as 90s or 1h30m",
        Codec::FileMode => "a file mode such as 0o644",
        Codec::Base64 | Codec::Base64Key => "base64",
        Codec::Url | Codec::Endpoint => "a URL such as https://example.com:6443",
        Codec::DiskSize | Codec::ByteSize => "a size such as 10GiB",
        Codec::SizeCondition => "a size or a comparison such as '>= 100GB'",
        Codec::Size => "a size such as 10GiB or 50%",
        Codec::Cel => "a CEL expression",
        Codec::PortRange => "a port or a range such as 8000-8080",
        Codec::Mac => "a MAC address such as 52:54:00:ab:cd:ef",
        Codec::Address => "an IP address",
        Codec::Prefix => "an IP address with a prefix length, such as 10.0.0.1/24",
        Codec::AddressPort => "an IP address and a port, such as 10.0.0.1:51820",
    }
}
