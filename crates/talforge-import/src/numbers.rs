//! Scalars that change when Go reads YAML without types and writes it again, as both source tools do.

use talforge_config::yaml::{Kind, Node, Style, Typed};
use talforge_config::{Code, Diagnostic, go};

/// Keys that hold a number, whose spelling is therefore best kept.
const NUMERIC_KEYS: [&str; 2] = ["permissions", "mode"];

/// Gives each such scalar the text that the nodes really got, and returns those scalars with a warning for each.
pub fn respell(node: &mut Node, tool: &str, changed: &mut Vec<(Node, Diagnostic)>) {
    let spelling = spelling(node);
    match &mut node.kind {
        Kind::Scalar(scalar) => {
            if let Some(text) = spelling.filter(|text| *text != scalar.text) {
                let message = format!("{tool} reads this as a number, a flag or a date, and so writes it differently");
                let help = "the project keeps what the nodes got; put the first spelling in quotes if that was meant";
                scalar.text = text;
                changed.push((
                    node.clone(),
                    Diagnostic::warning(Code::IMPORT_RESPELLED, message).at(&node.location).help(help),
                ));
            }
        }
        Kind::Seq(items) => {
            for item in items {
                respell(item, tool, changed);
            }
        }
        Kind::Map(entries) => {
            for (key, value) in entries {
                if !NUMERIC_KEYS.contains(&key.text().unwrap_or_default()) || value.as_int().is_none() {
                    respell(value, tool, changed);
                }
            }
        }
        Kind::Alias(target) => respell(std::sync::Arc::make_mut(target), tool, &mut Vec::new()),
    }
}

fn spelling(node: &Node) -> Option<String> {
    node.scalar().filter(|scalar| scalar.style == Style::Plain && scalar.tag.is_none())?;
    match node.typed()? {
        Typed::Bool(flag) => Some(flag.to_string()),
        Typed::Int(number) => Some(number.to_string()),
        Typed::Float(number) if number.is_finite() => Some(go::float::format(number)),
        Typed::Timestamp(text) => Some(text),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use talforge_config::{Source, yaml};

    use super::*;

    #[test]
    fn numbers_are_written_as_go_writes_them() {
        let text = "{a: 1.10, b: 0123, c: '0123', d: 1e7, e: True, permissions: 0o644, f: 2024-01-02, g: 7}";
        let mut node = yaml::parse(&Source::new("test", text)).unwrap().remove(0);
        let mut changed = Vec::new();
        respell(&mut node, "topf", &mut changed);
        let texts: Vec<_> = changed.iter().filter_map(|(node, _)| node.text()).collect();
        assert_eq!(texts, ["1.1", "83", "1e+07", "true", "2024-01-02T00:00:00Z"]);
    }
}
