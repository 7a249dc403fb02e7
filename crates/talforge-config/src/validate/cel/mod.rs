//! CEL expressions: parsed by the `cel` crate, and type-checked here as Talos does before it evaluates them.

mod checker;
mod environment;
mod functions;
mod selector;
#[cfg(test)]
mod tests;
mod types;

use cel::parser::PrattParser;

use self::checker::Checker;
pub(super) use self::environment::Environment;
pub(super) use self::selector::{Term, terms};
use super::changes::Release;
use super::memo::Memo;
use crate::Pack;

// The limits of the parser in Talos.
const MAX_CHARACTERS: usize = 100_000;
const MAX_DEPTH: u16 = 250;

/// Talos refuses a chain longer than its depth limit. The `cel` crate would take quadratic time over one.
const MAX_CHAINED_CALLS: usize = 1000;

/// What is wrong with an expression, if anything.
pub(super) fn fault(text: &str, environment: Environment, release: Release) -> Option<String> {
    thread_local!(static FAULTS: Memo<Option<String>> = Memo::default());
    FAULTS.with(|memo| {
        memo.recall((text, environment, release), || {
            with_room(text, || compile(text, environment, release).map(drop)).err()
        })
    })
}

/// Checks the expression of a rollout's gate, over `object` and `status`, and hands it to `work` on a stack that has room
/// to evaluate it.
pub fn with_gate_expression<T: Send>(
    text: &str,
    work: impl FnOnce(&cel::IdedExpr) -> Result<T, String> + Send,
) -> Result<T, String> {
    with_room(text, || work(&compile(text, Environment::Gate, Release::of(Pack::newest().release()))?))
}

/// Parsing recurses, and a caller's stack may be too small for an expression that nests deeply.
fn with_room<T: Send>(text: &str, work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    // Every level of nesting needs punctuation, so an expression with little of it is shallow and needs no thread.
    const FEW: usize = 32;
    const STACK_BYTES: usize = 64 << 20;
    if text.bytes().filter(u8::is_ascii_punctuation).count() <= FEW {
        return work();
    }
    let finished = std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok()?.join().ok()
    });
    finished.unwrap_or_else(|| Err("it is too large to check here".to_owned()))
}

fn chained_calls(text: &str) -> usize {
    text.split([')', ']']).filter(|rest| rest.trim_start().starts_with('.')).count()
}

fn compile(text: &str, environment: Environment, release: Release) -> Result<cel::IdedExpr, String> {
    if text.chars().count() > MAX_CHARACTERS {
        return Err(format!("it has more than {MAX_CHARACTERS} characters"));
    }
    if chained_calls(text) > MAX_CHAINED_CALLS {
        return Err(format!("it chains more than {MAX_CHAINED_CALLS} calls"));
    }
    let parser = PrattParser::new()
        .max_recursion_depth(MAX_DEPTH)
        .enable_optional_syntax(environment.has_optionals())
        .enable_ident_escape_syntax(true);
    // The parser's own messages quote the text, which may hold a secret.
    let expression = parser.parse(text).map_err(|faults| match faults.errors.first().map(|fault| fault.pos) {
        Some((1, column)) => format!("its syntax breaks at character {column}"),
        Some((line @ 2.., column)) => format!("its syntax breaks at character {column} of its line {line}"),
        _ => "its syntax is broken, or nested too deeply".to_owned(),
    })?;
    let (found, wanted) = (Checker::new(environment, release).result(&expression)?, environment.result());
    // The fields of a Kubernetes object have no type until it is read.
    let is_open = environment == Environment::Gate && found == types::Type::Dyn;
    if found == wanted || is_open { Ok(expression) } else { Err(format!("it gives {found}, not {wanted}")) }
}
