//! From MiniJinja's errors to findings.

use std::sync::Arc;

use minijinja::{Error, ErrorKind};
use talforge_config::{Code, Diagnostic, Location, Source};

use super::texts::Texts;
use super::{Reads, context, too_much_work};
use crate::Node;

/// An error that takes a finished finding through MiniJinja.
pub(super) fn carrying(finding: Diagnostic) -> Error {
    Error::from(ErrorKind::InvalidOperation).with_source(finding)
}

pub(super) fn plain(error: &Error, detail: Option<&str>) -> String {
    match detail {
        None if error.kind() == ErrorKind::TemplateNotFound => "cannot read this file".to_owned(),
        Some(detail) if error.kind() == ErrorKind::TemplateNotFound => detail.to_owned(),
        Some(detail) => format!("{}: {detail}", error.kind()),
        None => error.kind().to_string(),
    }
}

pub(super) fn explain(error: &Error, texts: &Texts, template: &Arc<Source>, node: &Node, reads: &Reads) -> Diagnostic {
    // The innermost error is the one inside an included file.
    let causes = std::iter::successors(Some(error), |&error| std::error::Error::source(error)?.downcast_ref());
    let error = causes.last().unwrap_or(error);
    let text = error.name().and_then(|name| texts.named(name));
    let location = text.map_or_else(|| Location::new(template, 1, 1), |text| text.location_of(error));
    if let Some(finding) = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<Diagnostic>()) {
        return finding.clone().at(finding.location.as_ref().unwrap_or(&location));
    }
    // The others may quote a value, which may have been made from a secret.
    let quotes_only_names = matches!(
        error.kind(),
        ErrorKind::UndefinedError | ErrorKind::SyntaxError | ErrorKind::UnknownFilter | ErrorKind::UnknownFunction
    );
    let message = plain(error, if quotes_only_names || !reads.secret { error.detail() } else { None });
    let found = match error.kind() {
        ErrorKind::OutOfFuel => too_much_work(),
        ErrorKind::InvalidOperation | ErrorKind::CannotUnpack => Diagnostic::error(Code::TEMPLATE_VALUE, message),
        // Such as the second half of a text that was split.
        ErrorKind::UndefinedError if error.detail().is_none_or(|detail| detail.contains(['|', '['])) => {
            Diagnostic::error(Code::TEMPLATE_VALUE, message)
        }
        ErrorKind::UndefinedError => {
            let found = Diagnostic::error(Code::TEMPLATE_UNDEFINED, error.detail().unwrap_or_default());
            context::suggest_name(found, error.detail().unwrap_or_default(), node)
        }
        ErrorKind::UnknownFilter if error.detail().is_some_and(|detail| detail.contains("safe")) => {
            Diagnostic::error(Code::TEMPLATE, message).help("a value needs no marking, and text cannot become YAML")
        }
        _ => Diagnostic::error(Code::TEMPLATE, message),
    };
    found.at(&location)
}
