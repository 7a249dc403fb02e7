//! Translates a Go template into MiniJinja.

use std::collections::HashSet;

use super::syntax::{Block, Keyword, Operand, Part, Pipeline, Term, Trim};
use super::value::Value;

/// What the source tool's words are in a talforge template.
pub struct Vocabulary<'a> {
    /// The expression for a path of fields from the template's data.
    pub field: &'a dyn Fn(&[String]) -> Option<String>,
    /// The text between actions.
    pub text: &'a dyn Fn(&str) -> Option<String>,
}

/// A template that prints exactly `text`.
pub fn literal(text: &str) -> String {
    let mut template = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('{') {
        let could_open = after.is_empty() || after.starts_with(['{', '%', '#']);
        template += before;
        template += if could_open { "{% raw %}{{% endraw %}" } else { "{" };
        rest = after;
    }
    template + rest
}

/// `base.key`, or `base["key"]` for a key that is no name.
pub fn member(base: &str, key: &str) -> String {
    let is_name =
        !key.starts_with(|c: char| c.is_ascii_digit()) && key.chars().all(|c| c == '_' || c.is_ascii_alphanumeric());
    if is_name && !key.is_empty() { format!("{base}.{key}") } else { format!("{base}[{}]", string(key)) }
}

fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Renames a variable that would hide one of talforge's names, or be a keyword.
fn variable(name: &str) -> String {
    const TAKEN: [&str; 14] =
        ["cluster", "node", "nodes", "vars", "caps", "file", "loop", "range", "in", "is", "not", "and", "or", "self"];
    if TAKEN.contains(&name) { format!("{name}_") } else { name.to_owned() }
}

/// The result only aims at the same output. The two languages differ in details, so the import renders it for every
/// node before it writes it.
pub fn translate(parts: &[Part], vocabulary: &Vocabulary, ranged_maps: &HashSet<usize>) -> Option<String> {
    let mut translator = Translator { vocabulary, ranged_maps, dots: Vec::new(), out: String::new() };
    translator.parts(parts)?;
    Some(translator.out)
}

/// How tightly an expression binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Operator,
    Filter,
    Atom,
}

#[derive(Clone)]
struct Expression {
    text: String,
    binding: Binding,
    /// Go gives nil for a missing key where a talforge template fails.
    may_be_missing: bool,
}

impl Expression {
    fn new(binding: Binding, text: String) -> Self {
        Self { text, binding, may_be_missing: false }
    }

    fn bound(&self, binding: Binding) -> String {
        if self.binding >= binding { self.text.clone() } else { format!("({})", self.text) }
    }

    fn operand(&self) -> String {
        if self.may_be_missing { self.filter("default(none)").text } else { self.bound(Binding::Filter) }
    }

    fn whole(&self) -> String {
        if self.may_be_missing { self.operand() } else { self.text.clone() }
    }

    fn filter(&self, filter: &str) -> Self {
        Self::new(Binding::Filter, format!("{} | {filter}", self.bound(Binding::Filter)))
    }
}

struct Translator<'a> {
    vocabulary: &'a Vocabulary<'a>,
    ranged_maps: &'a HashSet<usize>,
    /// What `.` stands for inside each `range` and `with`.
    dots: Vec<String>,
    out: String,
}

impl Translator<'_> {
    fn tag(&mut self, [open, close]: [&str; 2], content: &str, trim: Trim) {
        let dash = |trims| if trims { "-" } else { "" };
        self.out += &format!("{open}{} {content} {}{close}", dash(trim.before), dash(trim.after));
    }

    fn statement(&mut self, content: &str, trim: Trim) {
        self.tag(["{%", "%}"], content, trim);
    }

    fn parts(&mut self, parts: &[Part]) -> Option<()> {
        for part in parts {
            match part {
                Part::Text { written, .. } => self.out += &(self.vocabulary.text)(written)?,
                Part::Comment(text, trim) => self.tag(["{#", "#}"], &text.trim().replace("#}", "# }"), *trim),
                Part::Action(pipeline, trim) => self.action(pipeline, *trim)?,
                Part::Block(block) => self.block(block)?,
                Part::Call(..) | Part::Break | Part::Continue => return None,
            }
        }
        Some(())
    }

    fn action(&mut self, pipeline: &Pipeline, trim: Trim) -> Option<()> {
        if let [name] = pipeline.variables.as_slice() {
            // An assignment does not outlive a MiniJinja loop.
            if pipeline.reassigns && !self.dots.is_empty() {
                return None;
            }
            let value = self.pipe(&pipeline.commands)?;
            self.statement(&format!("set {} = {}", variable(name), value.whole()), trim);
            return Some(());
        }
        match self.quoted(&pipeline.commands) {
            Some(value) if !trim.before && !trim.after => self.out += &format!("\"{{{{ {} }}}}\"", value.text),
            _ => self.tag(["{{", "}}"], &self.pipe(&pipeline.commands)?.text, trim),
        }
        Some(())
    }

    /// The value that a pipeline ends by quoting.
    fn quoted(&self, commands: &[Vec<Operand>]) -> Option<Expression> {
        let (last, before) = commands.split_last()?;
        let (Operand { term: Term::Function(name), .. }, arguments) = last.split_first()? else { return None };
        match (name.as_str(), arguments) {
            ("quote" | "squote", []) => self.pipe(before),
            ("quote" | "squote", [value]) if before.is_empty() => self.operand(value),
            _ => None,
        }
    }

    fn block(&mut self, block: &Block) -> Option<()> {
        let mut end = "endif";
        for (index, arm) in block.arms.iter().enumerate() {
            let depth = self.dots.len();
            let statement = match &arm.head {
                None => "else".to_owned(),
                Some((Keyword::Range, pipeline)) if index == 0 => {
                    end = "endfor";
                    self.range(pipeline)?
                }
                Some((keyword @ (Keyword::If | Keyword::With), pipeline)) if pipeline.variables.is_empty() => {
                    let test = self.pipe(&pipeline.commands)?;
                    self.dots.extend((*keyword == Keyword::With).then(|| test.bound(Binding::Atom)));
                    format!("{} {}", if index == 0 { "if" } else { "elif" }, test.whole())
                }
                Some(_) => return None,
            };
            self.statement(&statement, arm.trim);
            self.parts(&arm.body)?;
            self.dots.truncate(depth);
        }
        self.statement(end, block.end);
        Some(())
    }

    fn range(&mut self, pipeline: &Pipeline) -> Option<String> {
        let mut items = self.pipe(&pipeline.commands)?;
        let is_map = self.ranged_maps.contains(&pipeline.offset);
        if items.may_be_missing {
            items = items.filter(if is_map { "default({})" } else { "default([])" });
        }
        let mut names = pipeline.variables.iter().rev().map(|name| variable(name));
        let item = names.next().unwrap_or_else(|| format!("item{}", "_".repeat(self.dots.len())));
        self.dots.push(item.clone());
        Some(match (names.next(), is_map) {
            (key, true) => {
                let sorted = items.filter("dictsort(case_sensitive=true)");
                format!("for {}, {item} in {}", key.as_deref().unwrap_or("_"), sorted.text)
            }
            (Some(index), false) => format!("for {item} in {} %}}{{% set {index} = loop.index0", items.text),
            (None, false) => format!("for {item} in {}", items.text),
        })
    }

    fn pipe(&self, commands: &[Vec<Operand>]) -> Option<Expression> {
        let mut piped = None;
        for command in commands {
            piped = Some(match command.as_slice() {
                [Operand { term: Term::Function(name), .. }, operands @ ..] => {
                    let mut arguments: Vec<_> = operands.iter().map(|o| self.operand(o)).collect::<Option<_>>()?;
                    arguments.extend(piped);
                    function(name, &arguments)?
                }
                [operand] => self.operand(operand)?,
                _ => return None,
            });
        }
        piped
    }

    fn operand(&self, operand: &Operand) -> Option<Expression> {
        let atom = |text| Expression::new(Binding::Atom, text);
        let base = match (&operand.term, self.dots.last()) {
            (Term::Dot, Some(dot)) => atom(dot.clone()),
            (Term::Variable(name), _) if !name.is_empty() => atom(variable(name)),
            (Term::Dot | Term::Variable(_), _) => return (self.vocabulary.field)(&operand.fields).map(enclosed),
            (Term::Literal(Value::Nil), _) => atom("none".into()),
            (Term::Literal(value), _) => atom(value.to_json().to_string()),
            (Term::Function(name), _) => function(name, &[])?,
            (Term::Group(pipeline), _) => self.pipe(&pipeline.commands)?,
        };
        Some(operand.fields.iter().fold(base, |base, field| atom(member(&base.bound(Binding::Atom), field))))
    }
}

fn enclosed(text: String) -> Expression {
    Expression::new(if text.contains(' ') { Binding::Operator } else { Binding::Atom }, text)
}

/// The text of an argument that is a string literal.
fn constant(argument: &Expression) -> Option<String> {
    serde_json::from_str(&argument.text).ok()
}

fn function(name: &str, arguments: &[Expression]) -> Option<Expression> {
    let operator = |text| Expression::new(Binding::Operator, text);
    let each =
        |show: fn(&Expression) -> String, separator| arguments.iter().map(show).collect::<Vec<_>>().join(separator);
    let integer = |argument: &Expression| match argument.text.parse::<i64>() {
        Ok(_) => argument.text.clone(),
        Err(_) => argument.filter("int").text,
    };
    let infix = [("and", " and "), ("or", " or "), ("coalesce", " or "), ("eq", " == "), ("ne", " != "), ("lt", " < ")];
    let infix = infix.into_iter().chain([("le", " <= "), ("gt", " > "), ("ge", " >= "), ("print", " ~ ")]);
    let arithmetic = [("add", " + "), ("sub", " - "), ("mul", " * "), ("div", " // "), ("mod", " % ")];
    let mut filters = [("len", "length"), ("toString", "string"), ("int", "int"), ("int64", "int"), ("atoi", "int")]
        .into_iter()
        .chain([("b64enc", "b64encode"), ("b64dec", "b64decode"), ("toJson", "tojson"), ("sortAlpha", "sort")])
        .chain(["upper", "lower", "title", "trim", "first", "last"].map(|same| (same, same)));
    let sign = infix.into_iter().find(|(known, _)| *known == name).map(|(_, sign)| sign);
    let calculation = arithmetic.into_iter().find(|(known, _)| *known == name).map(|(_, sign)| sign);
    Some(match (name, arguments) {
        ("eq", [left, right @ ..]) if right.len() > 1 => {
            operator(format!("{} in {}", left.operand(), function("list", right)?.text))
        }
        (_, [_, _, ..]) if sign.is_some() => operator(each(Expression::operand, sign?)),
        (_, [_, _, ..]) if calculation.is_some() => {
            operator(arguments.iter().map(integer).collect::<Vec<_>>().join(calculation?))
        }
        ("add1", [number]) => operator(format!("{} + 1", integer(number))),
        ("not" | "empty", [value]) => operator(format!("not {}", value.operand())),
        ("default", [fallback, value]) => value.filter(&format!("default({}, true)", fallback.whole())),
        ("ternary", [yes, no, test]) => {
            operator(format!("{} if {} else {}", yes.operand(), test.operand(), no.operand()))
        }
        ("contains" | "has", [part, whole]) | ("hasKey", [whole, part]) => {
            operator(format!("{} in {}", part.operand(), whole.operand()))
        }
        ("hasPrefix", [prefix, text]) => {
            operator(format!("{} is startingwith({})", text.bound(Binding::Atom), prefix.text))
        }
        ("hasSuffix", [suffix, text]) => {
            operator(format!("{} is endingwith({})", text.bound(Binding::Atom), suffix.text))
        }
        ("replace", [old, new, text]) => text.filter(&format!("replace({}, {})", old.text, new.text)),
        ("splitList", [separator, text]) => text.filter(&format!("split({})", separator.text)),
        ("join", [separator, items]) => items.filter(&format!("join({})", separator.text)),
        ("indent", [width, text]) => text.filter(&format!("indent({}, true)", width.text)),
        ("list" | "tuple", _) => Expression::new(Binding::Atom, format!("[{}]", each(Expression::whole, ", "))),
        ("until", [count]) => Expression::new(Binding::Atom, format!("range({})", count.text)),
        ("env", [name]) => Expression::new(Binding::Atom, member("vars", &constant(name)?)),
        ("index" | "get", [base, keys @ ..]) => {
            let step = |base: String, key: &Expression| match constant(key) {
                Some(key) => member(&base, &key),
                None => format!("{base}[{}]", key.text),
            };
            Expression {
                text: keys.iter().fold(base.bound(Binding::Atom), step),
                binding: Binding::Atom,
                may_be_missing: true,
            }
        }
        ("printf", [format, values @ ..]) => concatenation(&constant(format)?, values)?,
        (_, [value]) => value.filter(filters.find(|(known, _)| *known == name)?.1),
        _ => return None,
    })
}

/// A `printf` whose verbs only print their values.
fn concatenation(format: &str, values: &[Expression]) -> Option<Expression> {
    if let ("%s" | "%v", [value]) = (format, values) {
        return Some(value.filter("string"));
    }
    let mut texts = format.split('%');
    let mut parts = vec![string(texts.next()?)];
    let mut values = values.iter();
    for text in texts {
        parts.extend([values.next()?.operand(), string(text.strip_prefix(['s', 'd', 'v'])?)]);
    }
    parts.retain(|part| part != "\"\"");
    (parts.len() > 1).then(|| Expression::new(Binding::Operator, parts.join(" ~ ")))
}
