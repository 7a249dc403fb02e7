//! The syntax of Go's `text/template`.

use super::Error;
use super::value::Value;

/// Parsing, running and translating all recurse, so nesting is bounded to keep a template from overflowing the stack.
const MAX_DEPTH: usize = 64;

/// What `{{-` and `-}}` trim. Go leaves Unicode's other spaces alone.
const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// Whether an action is written `{{-` and `-}}`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trim {
    pub before: bool,
    pub after: bool,
}

#[derive(Debug)]
pub enum Part {
    /// `shown` is what is left of `written` once the actions around it have trimmed it.
    Text {
        written: String,
        shown: String,
    },
    Comment(String, Trim),
    Action(Pipeline, Trim),
    Block(Block),
    Call(String, Option<Pipeline>),
    Break,
    Continue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyword {
    If,
    With,
    Range,
}

/// A block's first arm, then each `else if`, then its `else`.
#[derive(Debug)]
pub struct Block {
    pub arms: Vec<Arm>,
    pub end: Trim,
}

#[derive(Debug)]
pub struct Arm {
    pub head: Option<(Keyword, Pipeline)>,
    pub trim: Trim,
    pub body: Vec<Part>,
}

#[derive(Debug)]
pub struct Pipeline {
    /// Byte offset of the action.
    pub offset: usize,
    pub variables: Vec<String>,
    /// `=` rather than `:=`.
    pub reassigns: bool,
    pub commands: Vec<Vec<Operand>>,
}

#[derive(Debug)]
pub struct Operand {
    pub term: Term,
    pub fields: Vec<String>,
}

#[derive(Debug)]
pub enum Term {
    Dot,
    Variable(String),
    Function(String),
    Literal(Value),
    Group(Pipeline),
}

/// A template, and the bodies of its `define` and `block` actions by name.
pub struct Tree {
    pub parts: Vec<Part>,
    pub defined: Vec<(String, Vec<Part>)>,
}

pub fn parse(text: &str) -> Result<Tree, Error> {
    let mut parser = Parser { text, rest: text, trim_next: false, depth: 0, defined: Vec::new() };
    match parser.parts()? {
        (parts, Stop::Input) => Ok(Tree { parts, defined: parser.defined }),
        _ => Err(parser.error("`end` or `else` has no block to close")),
    }
}

/// What ended a run of parts.
enum Stop {
    Input,
    End(Trim),
    Else(Option<(Keyword, Pipeline)>, Trim),
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    /// Whether the last action ended in `-}}`.
    trim_next: bool,
    depth: usize,
    defined: Vec<(String, Vec<Part>)>,
}

impl<'a> Parser<'a> {
    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error { offset: self.offset(), message: message.into() }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn word(&mut self) -> &'a str {
        self.take_while(|c| c == '_' || c.is_alphanumeric())
    }

    fn skip_space(&mut self) {
        self.take_while(char::is_whitespace);
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.error(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn parts(&mut self) -> Result<(Vec<Part>, Stop), Error> {
        let mut parts = Vec::new();
        loop {
            let (written, rest) = self.rest.split_at(self.rest.find("{{").unwrap_or(self.rest.len()));
            self.rest = rest;
            let opened = self.eat("{{");
            let before = opened && SPACE.iter().any(|space| self.eat(&format!("-{space}")));
            let shown = if self.trim_next { written.trim_start_matches(SPACE) } else { written };
            let shown = if before { shown.trim_end_matches(SPACE) } else { shown };
            parts.push(Part::Text { written: written.into(), shown: shown.into() });
            if !opened {
                return Ok((parts, Stop::Input));
            }
            if let Some(stop) = self.action(before, &mut parts)? {
                return Ok((parts, stop));
            }
        }
    }

    fn action(&mut self, before: bool, parts: &mut Vec<Part>) -> Result<Option<Stop>, Error> {
        if self.eat("/*") {
            let (comment, rest) = self.rest.split_once("*/").ok_or_else(|| self.error("a comment is not closed"))?;
            self.rest = rest;
            parts.push(Part::Comment(comment.into(), self.close(before)?));
            return Ok(None);
        }
        if let Some(head) = self.head()? {
            let trim = self.close(before)?;
            parts.push(Part::Block(self.nested(|parser| parser.block(Some(head), trim))?));
            return Ok(None);
        }
        let start = self.rest;
        match self.word() {
            "end" => return Ok(Some(Stop::End(self.close(before)?))),
            "else" => return Ok(Some(Stop::Else(self.head()?, self.close(before)?))),
            word @ ("break" | "continue") => {
                self.close(before)?;
                parts.push(if word == "break" { Part::Break } else { Part::Continue });
            }
            word @ ("define" | "template" | "block") => self.named(word, before, parts)?,
            _ => {
                self.rest = start;
                parts.push(Part::Action(self.pipeline()?, self.close(before)?));
            }
        }
        Ok(None)
    }

    fn named(&mut self, word: &str, before: bool, parts: &mut Vec<Part>) -> Result<(), Error> {
        self.skip_space();
        let Term::Literal(Value::Text(name)) = self.term()? else {
            return Err(self.error(format!("`{word}` needs a name in quotes")));
        };
        let argument = if self.at_end() { None } else { Some(self.pipeline()?) };
        self.close(before)?;
        if word != "template" {
            let (body, Stop::End(_)) = self.nested(Self::parts)? else {
                return Err(self.error(format!("`{word}` has no `end`")));
            };
            self.defined.push((name.clone(), body));
        }
        if word != "define" {
            parts.push(Part::Call(name, argument));
        }
        Ok(())
    }

    fn head(&mut self) -> Result<Option<(Keyword, Pipeline)>, Error> {
        self.skip_space();
        let start = self.rest;
        let keyword = match self.word() {
            "if" => Keyword::If,
            "with" => Keyword::With,
            "range" => Keyword::Range,
            _ => {
                self.rest = start;
                return Ok(None);
            }
        };
        Ok(Some((keyword, self.pipeline()?)))
    }

    fn block(&mut self, mut head: Option<(Keyword, Pipeline)>, mut trim: Trim) -> Result<Block, Error> {
        let mut arms = Vec::new();
        loop {
            let (body, stop) = self.parts()?;
            arms.push(Arm { head, trim, body });
            match stop {
                Stop::Input => return Err(self.error("a block has no `end`")),
                Stop::End(end) => return Ok(Block { arms, end }),
                Stop::Else(next, next_trim) => (head, trim) = (next, next_trim),
            }
        }
    }

    fn close(&mut self, before: bool) -> Result<Trim, Error> {
        self.skip_space();
        self.trim_next = self.eat("-}}");
        if !self.trim_next && !self.eat("}}") {
            return Err(self.error("an action is not closed with `}}`"));
        }
        Ok(Trim { before, after: self.trim_next })
    }

    fn at_end(&mut self) -> bool {
        self.skip_space();
        self.rest.is_empty() || ["}}", "-}}", ")", "|"].iter().any(|end| self.rest.starts_with(end))
    }

    fn pipeline(&mut self) -> Result<Pipeline, Error> {
        let offset = self.offset();
        let (variables, reassigns) = self.declaration();
        let mut commands = Vec::new();
        loop {
            let mut operands = Vec::new();
            while !self.at_end() {
                operands.push(self.operand()?);
            }
            if operands.is_empty() {
                return Err(self.error("a value is missing"));
            }
            commands.push(operands);
            if !self.eat("|") {
                return Ok(Pipeline { offset, variables, reassigns, commands });
            }
        }
    }

    /// The variables before `:=` or `=`, and whether it is `=`. It consumes nothing if there are none.
    fn declaration(&mut self) -> (Vec<String>, bool) {
        let start = self.rest;
        let mut variables = Vec::new();
        self.skip_space();
        while self.eat("$") {
            variables.push(self.word().to_owned());
            self.skip_space();
            if self.eat(":=") {
                return (variables, false);
            }
            if self.eat("=") {
                return (variables, true);
            }
            if !self.eat(",") {
                break;
            }
            self.skip_space();
        }
        self.rest = start;
        (Vec::new(), false)
    }

    fn operand(&mut self) -> Result<Operand, Error> {
        let term = if self.rest.starts_with('.') { Term::Dot } else { self.term()? };
        let mut fields = Vec::new();
        while self.eat(".") {
            fields.extend(Some(self.word().to_owned()).filter(|field| !field.is_empty()));
        }
        Ok(Operand { term, fields })
    }

    fn term(&mut self) -> Result<Term, Error> {
        if self.eat("$") {
            return Ok(Term::Variable(self.word().into()));
        }
        if self.eat("(") {
            let group = self.nested(Self::pipeline)?;
            return if self.eat(")") { Ok(Term::Group(group)) } else { Err(self.error("`(` is not closed")) };
        }
        if self.eat("`") {
            let text = self.take_while(|c| c != '`');
            self.eat("`");
            return Ok(Term::Literal(text.into()));
        }
        if self.eat("\"") {
            return self.quoted().map(|text| Term::Literal(Value::Text(text)));
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '+') {
            let digits = self.take_while(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
            let number = super::value::parse_int(digits).map(Value::Int).or(digits.parse().ok().map(Value::Float));
            return number.map(Term::Literal).ok_or_else(|| self.error("a number is malformed"));
        }
        Ok(match self.word() {
            "" => return Err(self.error("an action holds a character that is no part of Go's templates")),
            "true" => Term::Literal(Value::Bool(true)),
            "false" => Term::Literal(Value::Bool(false)),
            "nil" => Term::Literal(Value::Nil),
            name => Term::Function(name.into()),
        })
    }

    fn quoted(&mut self) -> Result<String, Error> {
        let mut text = String::new();
        loop {
            text += self.take_while(|c| !matches!(c, '"' | '\\' | '\n'));
            if self.eat("\"") {
                return Ok(text);
            }
            let escapes = [("\\n", '\n'), ("\\t", '\t'), ("\\r", '\r'), ("\\\"", '"'), ("\\\\", '\\')];
            match escapes.into_iter().find(|(escape, _)| self.eat(escape)) {
                Some((_, character)) => text.push(character),
                None => return Err(self.error("a string is not closed, or holds an unknown escape")),
            }
        }
    }
}
