//! Writes a template anew, so that everything that it prints, compares or joins passes through [`super::filters`].
//!
//! MiniJinja has no hooks for its operators. So `a{{ b ~ c }}` is run as
//! `{{ "a"|own(0) }}{{ b|concat(c)|print(4) }}`, where the numbers are places in the template. The template's own
//! filters become arguments, as in `b|apply("upper")`, so it cannot call any of ours.

mod depth;
mod expression;
mod statement;

use minijinja::machinery::{Span, parse};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Error, ErrorKind};

use self::depth::TooDeep;
use super::texts::Place;
use crate::limits;

/// The parser recurses for each `elif`. Past this many it gets a thread with room for all that are allowed.
const FEW_BRANCHES: usize = 50;
const LARGE_STACK: usize = 128 << 20;

/// What MiniJinja runs in place of a template.
pub(super) struct Program {
    pub text: String,
    /// Offsets in `text`, in order, each with the offset in the template that it stands for.
    marks: Vec<(usize, usize)>,
}

impl Program {
    pub fn offset_in_template(&self, offset: usize) -> usize {
        let after = self.marks.partition_point(|&(start, _)| start <= offset);
        after.checked_sub(1).map_or(0, |index| self.marks[index].1)
    }
}

/// Why a template cannot be run.
pub(super) enum Refusal {
    /// Its places are in the template itself.
    Syntax(Error),
    /// What there is too much of, and where.
    Limit(String, usize),
}

/// `number` tells the template from the project's others.
pub(super) fn rewrite(name: &str, source: &str, number: u32) -> Result<Program, Refusal> {
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build().map_err(Refusal::Syntax)?;
    let branches = depth::measure(source, &syntax).map_err(|excess| match excess {
        TooDeep::Branches(at) => Refusal::Limit(format!("{} `elif` branches", limits::TEMPLATE_BRANCHES), at),
        TooDeep::Expression(at) => {
            Refusal::Limit(format!("{} operators, filters and brackets in a row", limits::EXPRESSION_DEPTH), at)
        }
    })?;
    let work = || {
        let program = Program { text: String::new(), marks: Vec::new() };
        let mut writer =
            Writer { source, number, program, bound: Vec::new(), free: Vec::new(), is_shared: false, shared_parts: 0 };
        writer.statement(&parse(source, name, syntax.clone())?);
        Ok(writer.program)
    };
    let outcome = if branches <= FEW_BRANCHES {
        work()
    } else {
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(LARGE_STACK).spawn_scoped(scope, work);
            let outcome = thread.ok().and_then(|thread| thread.join().ok());
            outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::SyntaxError, "there is no memory to read it")))
        })
    };
    outcome.map_err(Refusal::Syntax)
}

struct Writer<'a> {
    source: &'a str,
    number: u32,
    program: Program,
    /// The names that loops and `set` have bound at this point.
    bound: Vec<String>,
    /// The names that were read while not bound. [`EFFECT`] stands for anything that does more than read.
    free: Vec<String>,
    /// What is being written lies within a [shared](super::shared) part, so no part of it need be one.
    is_shared: bool,
    shared_parts: usize,
}

const EFFECT: &str = "!";

impl Writer<'_> {
    fn write(&mut self, text: &str) {
        self.program.text.push_str(text);
    }

    /// An error in what is written next belongs at `span`.
    fn mark(&mut self, span: Span) {
        self.program.marks.push((self.program.text.len(), span.start_offset as usize));
    }

    fn place(&self, offset: usize) -> u64 {
        Place::new(self.number, offset).into()
    }

    fn note_effect(&mut self) {
        self.free.push(EFFECT.to_owned());
    }

    /// Whether what `write` writes works on `nodes`, and gives the same for every node. Nothing stays written.
    fn can_share(&mut self, write: impl FnOnce(&mut Self)) -> bool {
        if self.is_shared {
            return false;
        }
        let (length, marks) = (self.program.text.len(), self.program.marks.len());
        let (bound, free) = (std::mem::take(&mut self.bound), std::mem::take(&mut self.free));
        self.shared(write);
        self.program.text.truncate(length);
        self.program.marks.truncate(marks);
        self.bound = bound;
        let names = std::mem::replace(&mut self.free, free);
        names.iter().any(|name| name == "nodes") && names.iter().all(|name| name == "nodes" || name == "cluster")
    }

    fn shared(&mut self, write: impl FnOnce(&mut Self)) {
        self.is_shared = true;
        write(self);
        self.is_shared = false;
    }

    /// The condition that a new shared part's result is known.
    fn recall(&mut self) -> String {
        self.shared_parts += 1;
        format!("nodes|recall(cluster, {})", self.place(self.shared_parts))
    }
}
