//! What a disk selector says for certain about the disks that it matches.

use std::collections::BTreeSet;
use std::rc::Rc;

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue, operators};

use super::{Environment, compile, with_room};
use crate::Pack;
use crate::validate::changes::Release;
use crate::validate::memo::Memo;

/// A field of `disk` and the value that it has. `symlinks` holds its value, and `system_disk` counts as a field.
pub(in crate::validate) type Term = (String, String);

/// The terms that the expression joins with `&&`. Whatever else it says only narrows it further, and is left out.
pub(in crate::validate) fn terms(text: &str) -> Rc<BTreeSet<Term>> {
    thread_local!(static TERMS: Memo<Rc<BTreeSet<Term>>> = Memo::default());
    let read = || {
        let expression = compile(text, Environment::Disk, Release::of(Pack::newest().release()))?;
        let (mut pending, mut terms) = (vec![&expression], BTreeSet::new());
        while let Some(part) = pending.pop() {
            match &part.expr {
                Expr::Call(call) if call.func_name == operators::LOGICAL_AND => pending.extend(&call.args),
                _ => terms.extend(term(part).map(|(field, value)| (field.to_owned(), value.to_owned()))),
            }
        }
        Ok(terms)
    };
    // Talos's own rule reports an expression that does not compile.
    TERMS.with(|memo| memo.recall(text, || Rc::new(with_room(text, read).unwrap_or_default())))
}

fn term(part: &IdedExpr) -> Option<(&str, &str)> {
    let Expr::Call(call) = &part.expr else { return Some((field(part)?, "true")) };
    match (call.func_name.as_str(), call.args.as_slice()) {
        (operators::LOGICAL_NOT, [flag]) => Some((field(flag)?, "false")),
        (operators::EQUALS | operators::IN, [left, right]) => {
            field(left).zip(literal(right)).or_else(|| field(right).zip(literal(left)))
        }
        _ => None,
    }
}

fn field(part: &IdedExpr) -> Option<&str> {
    match &part.expr {
        Expr::Ident(name) => Some(name),
        Expr::Select(select) if !select.test && matches!(select.operand.expr, Expr::Ident(_)) => Some(&select.field),
        _ => None,
    }
}

fn literal(part: &IdedExpr) -> Option<&str> {
    match &part.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        Expr::Literal(LiteralValue::Boolean(flag)) => Some(if **flag { "true" } else { "false" }),
        _ => None,
    }
}
