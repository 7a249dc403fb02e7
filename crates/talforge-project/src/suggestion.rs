//! Help for a misspelled name.

use talforge_config::{Diagnostic, nearest};

/// More choices than this are not worth listing.
const SHORT_LIST: usize = 12;

/// Adds the nearest of `known` as help, or else all of them if they are few.
pub(crate) fn suggest<'a>(error: Diagnostic, name: &str, known: impl IntoIterator<Item = &'a str>) -> Diagnostic {
    let mut known: Vec<&str> = known.into_iter().collect();
    if let Some(near) = nearest(name, known.iter().copied()) {
        return error.help(format!("did you mean `{near}`?"));
    }
    known.sort_unstable();
    known.dedup();
    match known.len() {
        1..=SHORT_LIST => error.help(format!("the choices are {}", known.join(", "))),
        _ => error,
    }
}
