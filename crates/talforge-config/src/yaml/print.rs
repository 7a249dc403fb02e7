//! Prints trees as block-style YAML.

use super::{Dialect, Emitter, Kind, Node, Quoting, Slot, Style, Typed, emit, scalar_style};

/// Keys keep their order, aliases are written out, and documents are joined by `---`.
pub fn print(documents: &[Node], indent: usize) -> String {
    let mut emitter = Emitter::new(indent, Dialect::NEUTRAL);
    for document in documents {
        emitter.begin_document();
        write(&mut emitter, document, Slot::ROOT);
    }
    emitter.finish()
}

/// One line that reads back as exactly this string, in block and flow context alike.
pub fn quote(text: &str) -> String {
    let is_plain = scalar_style::choose(text, Quoting::String, Dialect::NEUTRAL) == Style::Plain;
    if is_plain && !text.contains([',', '[', ']', '{', '}', '?']) && !text.starts_with(':') {
        return text.to_owned();
    }
    let mut quoted = String::new();
    emit::double_quoted(&mut quoted, text);
    quoted
}

fn write(emitter: &mut Emitter, node: &Node, slot: Slot) {
    match &node.kind {
        Kind::Alias(target) => write(emitter, target, slot),
        Kind::Seq(items) => emitter.seq(slot, items, write),
        Kind::Map(_) => {
            let entries = node.merged_entries().into_iter().map(|(key, value)| {
                let (text, quoting) = text_of(key);
                (text, quoting, value)
            });
            emitter.map(slot, entries, write);
        }
        Kind::Scalar(scalar) if scalar.tag.as_deref() == Some("!!binary") && is_base64(&scalar.text) => {
            emitter.binary(slot, &scalar.text.replace('\n', ""));
        }
        Kind::Scalar(_) => {
            let (text, quoting) = text_of(node);
            emitter.scalar(slot, text, quoting);
        }
    }
}

fn is_base64(text: &str) -> bool {
    crate::go::base64::decode(text).is_some_and(|bytes| !bytes.is_empty())
}

fn text_of(node: &Node) -> (&str, Quoting) {
    match (node.text(), node.typed()) {
        (Some(text), Some(Typed::Str)) => (text, Quoting::String),
        (text, _) => (text.unwrap_or("null"), Quoting::Never),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Source;

    fn text() -> impl Strategy<Value = String> {
        let pieces =
            ["\n", " ", "\t", "a", "#", ": ", "-", "'", "\"", "1", "é", "🚀", "\r", "\\", "null", "[", ",", "?"];
        proptest::collection::vec(proptest::sample::select(pieces.to_vec()), 0..6).prop_map(|pieces| pieces.concat())
    }

    fn tree() -> impl Strategy<Value = Node> {
        text().prop_map(Node::string).prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                proptest::collection::vec(inner.clone(), 0..3).prop_map(Node::seq),
                proptest::collection::btree_map(text(), inner, 0..3).prop_map(Node::map),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_printed_reads_back_equal(value in tree()) {
            let document = Node::map([("key", value)]);
            let printed = print(std::slice::from_ref(&document), 2);
            let read = crate::yaml::parse(&Source::new("printed", &printed)).map(|read| read[0].to_json());
            prop_assert_eq!(read, Ok(document.to_json()), "{}", printed);
        }

        #[test]
        fn quoted_text_stays_text(text in text()) {
            let read = crate::yaml::parse(&Source::new("quoted", format!("a: {0}\nb: [{0}]", quote(&text)))).unwrap();
            prop_assert_eq!(read[0].to_json(), serde_json::json!({"a": text, "b": [text]}));
        }
    }
}
