//! Measures how deep a template's syntax tree will be, before anything recurses through it.
//!
//! MiniJinja limits how far brackets and blocks nest. But each `elif`, and each operator or filter in a row, also adds
//! a level, and enough of those overflow the stack, which ends the process.

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use crate::limits;

/// What a template has too many of, and the offset at which that became so.
pub(super) enum TooDeep {
    Branches(usize),
    Expression(usize),
}

/// What stands within one pair of brackets.
#[derive(Default)]
struct Level {
    /// Of the items before the last comma.
    tallest_item: usize,
    /// Since the last comma.
    operators: usize,
    tallest_operand: usize,
    /// Of the operand that is being read.
    operand: usize,
}

impl Level {
    fn height(&self) -> usize {
        self.tallest_item.max(self.operators + self.tallest_operand.max(self.operand))
    }
}

/// The most `elif` branches that are open at once. Text that cannot be read ends the count, and is left to the parser.
pub(super) fn measure(text: &str, syntax: &SyntaxConfig) -> Result<usize, TooDeep> {
    let (mut open_ifs, mut branches, mut most) = (Vec::new(), 0, 0);
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let mut starts_tag = false;
    for (token, span) in tokenize(text, false, syntax.clone()).map_while(Result::ok) {
        match token {
            Token::Ident("if") if starts_tag => open_ifs.push(branches),
            Token::Ident("elif") if starts_tag => branches += 1,
            Token::Ident("endif") if starts_tag => branches = open_ifs.pop().unwrap_or(0),
            Token::BlockStart | Token::VariableStart => (level, outer) = Default::default(),
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => outer.push(std::mem::take(&mut level)),
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                let inner = level.height();
                level = outer.pop().unwrap_or_default();
                level.operand = level.operand.max(inner) + 1;
            }
            Token::Dot => level.operand += 1,
            Token::Comma => level = Level { tallest_item: level.height(), ..Level::default() },
            Token::Ident("and" | "or" | "not" | "if" | "is")
            | Token::Pipe
            | Token::Tilde
            | Token::Plus
            | Token::Minus
            | Token::Mul
            | Token::Div
            | Token::FloorDiv
            | Token::Pow
            | Token::Mod => {
                level.operators += 1;
                level.tallest_operand = level.tallest_operand.max(std::mem::take(&mut level.operand));
            }
            _ => {}
        }
        starts_tag = matches!(token, Token::BlockStart);
        most = branches.max(most);
        if branches > limits::TEMPLATE_BRANCHES {
            return Err(TooDeep::Branches(span.start_offset as usize));
        }
        if level.height() + outer.len() > limits::EXPRESSION_DEPTH {
            return Err(TooDeep::Expression(span.start_offset as usize));
        }
    }
    Ok(most)
}
