//! Asking `op` or `vals` for many references at once.

use std::path::Path;

use talforge_config::yaml::{self, Node};
use talforge_config::{Code, Diagnostic, Location, Source};

use super::{Reference, Scheme, program};
use crate::pki;

/// The value of each, in order. None is empty.
pub(super) fn ask(
    scheme: Scheme,
    references: &[&(Reference, Location)],
    folder: &Path,
) -> Result<Vec<String>, Diagnostic> {
    let (name, texts) = (scheme.name(), references.iter().map(|(reference, _)| reference.text.as_str()));
    // `op inject` fills a text, and a value may hold anything but a word that nobody could know.
    let boundary = format!("\n{}\n", hex::encode(pki::random::<16>()?));
    let (arguments, input): (&[&str], String) = match scheme {
        Scheme::Op => (&["inject"], texts.fold(boundary.clone(), |all, text| all + "{{ " + text + " }}" + &boundary)),
        Scheme::Vals => {
            let entries = texts.enumerate().map(|(index, text)| (key(index), Node::string(text)));
            (&["eval", "-f", "-"], yaml::print(&[Node::map(entries)], 2))
        }
    };
    let words: Vec<String> = [name].iter().chain(arguments).map(|word| (*word).to_owned()).collect();
    let output = program::run(&words, Some(input), folder).map_err(|failure| {
        let is_named = |(reference, _): &&&(Reference, Location)| {
            reference.text.split_once("://").is_some_and(|(_, path)| failure.said.contains(path))
        };
        // One reference may be the start of another.
        match (references.iter().filter(is_named).max_by_key(|(reference, _)| reference.text.len()), references) {
            (Some((_, place)), _) | (None, [(_, place)]) => failure.error.at(place),
            _ => failure.error,
        }
    })?;

    let garbled =
        || Diagnostic::error(Code::STORE, format!("`{name}` printed something other than what it was asked for"));
    let output = String::from_utf8(output).map_err(|_| garbled())?;
    let values: Vec<Option<String>> = match scheme {
        Scheme::Op => {
            let parts: Vec<&str> = output.split(&boundary).collect();
            let [_, values @ .., _] = parts.as_slice() else { return Err(garbled()) };
            values.iter().map(|value| Some((*value).to_owned())).collect()
        }
        Scheme::Vals => {
            let documents = yaml::parse(&Source::secret(name, output)).map_err(|_| garbled())?;
            let entries = documents.first().map(Node::entries).unwrap_or_default();
            let is_in_order = entries.iter().enumerate().all(|(index, (name, _))| name.text() == Some(&key(index)));
            entries.iter().filter(|_| is_in_order).map(|(_, value)| value.text().map(str::to_owned)).collect()
        }
    };
    if values.len() != references.len() {
        return Err(garbled());
    }
    let checked = references.iter().zip(values).map(|((reference, place), value)| {
        let fault = match value {
            Some(value) if value.trim().is_empty() => "gives an empty value for this reference",
            Some(value) if value.contains(&reference.text) => "does not take this for a reference",
            Some(value) => return Ok(value),
            None => "gives no text for this reference; name one field of the secret",
        };
        Err(Diagnostic::error(Code::STORE, format!("`{name}` {fault}")).at(place))
    });
    checked.collect()
}

/// vals sorts the keys that it prints.
fn key(index: usize) -> String {
    format!("r{index:09}")
}
