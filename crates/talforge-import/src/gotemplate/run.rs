//! Runs a Go template.

use std::collections::{BTreeSet, HashSet};

use talforge_config::go;

use super::functions;
use super::syntax::{Arm, Block, Keyword, Operand, Part, Pipeline, Term, Tree};
use super::value::{Value, config_field};
use super::{Environment, Error};

// A template comes from someone's repository, and can loop or call itself without end.
const MAX_STEPS: usize = 1_000_000;
const MAX_CALL_DEPTH: usize = 16;
pub const MAX_OUTPUT: usize = 16 << 20;

/// What a run printed, and what it learned on the way.
#[derive(Default)]
pub struct Run {
    pub text: String,
    /// Offsets of the `range` actions that went over a map.
    pub ranged_maps: HashSet<usize>,
    /// Fields that were printed although the machine config does not set them.
    pub unset: BTreeSet<String>,
}

pub fn run(tree: &Tree, data: &Value, environment: Environment) -> Result<Run, Error> {
    let variables = vec![(String::new(), data.clone())];
    let mut runner = Runner { tree, environment, variables, steps: 0, calls: 0, missed: None, run: Run::default() };
    runner.parts(&tree.parts, data)?;
    Ok(runner.run)
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

struct Runner<'a> {
    tree: &'a Tree,
    environment: Environment<'a>,
    /// Innermost last. The one without a name is `$`.
    variables: Vec<(String, Value)>,
    steps: usize,
    calls: usize,
    /// The last field of the machine config that the current action asked for in vain.
    missed: Option<String>,
    run: Run,
}

impl Runner<'_> {
    fn parts(&mut self, parts: &[Part], dot: &Value) -> Result<Flow, Error> {
        for part in parts {
            self.steps += 1;
            if self.steps > MAX_STEPS || self.run.text.len() > MAX_OUTPUT || self.calls > MAX_CALL_DEPTH {
                return Err(Error { offset: 0, message: "it runs too long or prints too much".into() });
            }
            match part {
                Part::Text { shown, .. } => self.run.text += shown,
                Part::Comment(..) => {}
                Part::Action(pipeline, _) => self.print(pipeline, dot)?,
                Part::Call(name, argument) => self.call(name, argument.as_ref(), dot)?,
                Part::Break => return Ok(Flow::Break),
                Part::Continue => return Ok(Flow::Continue),
                Part::Block(block) => {
                    let scope = self.variables.len();
                    let flow = self.block(block, dot)?;
                    self.variables.truncate(scope);
                    if flow != Flow::Next {
                        return Ok(flow);
                    }
                }
            }
        }
        Ok(Flow::Next)
    }

    fn print(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<(), Error> {
        self.missed = None;
        let value = self.assigned(pipeline, dot)?;
        if pipeline.variables.is_empty() {
            let text = if value == Value::Nil { "<no value>".into() } else { value.to_string() };
            if text.is_empty() {
                self.run.unset.extend(self.missed.take());
            }
            self.run.text += &text;
        }
        Ok(())
    }

    fn call(&mut self, name: &str, argument: Option<&Pipeline>, dot: &Value) -> Result<(), Error> {
        let tree = self.tree;
        let Some((_, body)) = tree.defined.iter().rfind(|(defined, _)| defined == name) else {
            return Err(Error { offset: 0, message: format!("it defines no template `{name}`") });
        };
        let dot = argument.map_or(Ok(Value::Nil), |argument| self.value(argument, dot))?;
        // In Go, a called template sees none of its caller's variables.
        let outer = std::mem::replace(&mut self.variables, vec![(String::new(), dot.clone())]);
        self.calls += 1;
        self.parts(body, &dot)?;
        self.calls -= 1;
        self.variables = outer;
        Ok(())
    }

    fn block(&mut self, block: &Block, dot: &Value) -> Result<Flow, Error> {
        for arm in &block.arms {
            let Some((keyword, pipeline)) = &arm.head else { return self.parts(&arm.body, dot) };
            if *keyword == Keyword::Range {
                if self.range(arm, pipeline, dot)? {
                    break;
                }
                continue;
            }
            let value = self.assigned(pipeline, dot)?;
            if value.is_true() {
                return self.parts(&arm.body, if *keyword == Keyword::With { &value } else { dot });
            }
        }
        Ok(Flow::Next)
    }

    /// Returns whether there was any item.
    fn range(&mut self, arm: &Arm, pipeline: &Pipeline, dot: &Value) -> Result<bool, Error> {
        let items: Vec<(Value, Value)> = match self.value(pipeline, dot)? {
            Value::List(items) => (0..).map(Value::Int).zip(items).collect(),
            Value::Int(count) => (0..count).take(MAX_STEPS).map(|i| (Value::Int(i), Value::Int(i))).collect(),
            Value::Map(entries) | Value::Config(entries) => {
                self.run.ranged_maps.insert(pipeline.offset);
                entries.into_iter().map(|(key, value)| (Value::Text(key), value)).collect()
            }
            value if !value.is_true() => Vec::new(),
            _ => return Err(Error { offset: pipeline.offset, message: "`range` needs a list or a map".into() }),
        };
        let scope = self.variables.len();
        for (key, item) in &items {
            // A single variable gets the item. Of two, the first gets the key.
            for (name, value) in pipeline.variables.iter().rev().zip([item, key]) {
                self.bind(name, value, pipeline.reassigns);
            }
            let flow = self.parts(&arm.body, item)?;
            self.variables.truncate(scope);
            if flow == Flow::Break {
                break;
            }
        }
        Ok(!items.is_empty())
    }

    fn assigned(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<Value, Error> {
        let value = self.value(pipeline, dot)?;
        for name in &pipeline.variables {
            self.bind(name, &value, pipeline.reassigns);
        }
        Ok(value)
    }

    /// `=` changes the innermost variable of that name, and `:=` declares one that hides it.
    fn bind(&mut self, name: &str, value: &Value, reassigns: bool) {
        match self.variables.iter_mut().rfind(|(known, _)| known == name) {
            Some((_, slot)) if reassigns => *slot = value.clone(),
            _ => self.variables.push((name.to_owned(), value.clone())),
        }
    }

    fn value(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<Value, Error> {
        self.pipe(pipeline, dot).map_err(|message| Error { offset: pipeline.offset, message })
    }

    fn pipe(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<Value, String> {
        let mut piped = None;
        for command in &pipeline.commands {
            piped = Some(match command.as_slice() {
                [Operand { term: Term::Function(name), .. }, operands @ ..] => {
                    self.apply(name, operands, piped, dot)?
                }
                [operand] if piped.is_none() => self.operand(operand, dot)?,
                _ => return Err("only a function takes arguments".into()),
            });
        }
        Ok(piped.unwrap_or(Value::Nil))
    }

    fn apply(&mut self, name: &str, operands: &[Operand], piped: Option<Value>, dot: &Value) -> Result<Value, String> {
        let mut arguments = Vec::new();
        for operand in operands {
            let value = self.operand(operand, dot)?;
            // Go evaluates no further argument, so one that would fail does no harm.
            if (name == "and" && !value.is_true()) || (name == "or" && value.is_true()) {
                return Ok(value);
            }
            arguments.push(value);
        }
        arguments.extend(piped);
        functions::call(name, &arguments, self.environment)
    }

    fn operand(&mut self, operand: &Operand, dot: &Value) -> Result<Value, String> {
        let owned;
        let mut value = match &operand.term {
            Term::Dot => dot,
            Term::Literal(value) => value,
            Term::Variable(name) => match self.variables.iter().rfind(|(known, _)| known == name) {
                Some((_, value)) => value,
                None => return Err(format!("`${name}` is not declared")),
            },
            Term::Function(name) => {
                owned = functions::call(name, &[], self.environment)?;
                &owned
            }
            Term::Group(pipeline) => {
                owned = self.pipe(pipeline, dot)?;
                &owned
            }
        };
        for field in &operand.fields {
            value = match value {
                Value::Map(entries) => entries.get(field).ok_or_else(|| format!("there is no key `{field}`"))?,
                Value::Config(entries) => match config_field(entries, field) {
                    Some(value) => value,
                    None => {
                        // In Go the config is a struct, where a field that is not set still has a zero value.
                        self.missed = Some(format!(".{}", operand.fields.join(".")));
                        return Ok("".into());
                    }
                },
                Value::Text(text) => return text_method(text, field),
                _ => return Err(format!("`{field}` is read from a value that has no fields")),
            };
        }
        Ok(value.clone())
    }
}

/// The methods of the addresses and URLs that the data holds as text.
fn text_method(text: &str, method: &str) -> Result<Value, String> {
    let url = go::url::parse(text).filter(|url| !url.host.is_empty());
    Ok(match (method, &url) {
        ("String" | "URL", _) => text.into(),
        ("Is4", None) => Value::Bool(!text.contains(':')),
        ("Is6", None) => Value::Bool(text.contains(':')),
        ("Host", Some(url)) => url.host.as_str().into(),
        ("Hostname", Some(url)) => url.hostname().into(),
        ("Port", Some(url)) => url.port().into(),
        _ => return Err(format!("`{method}` is read from a value that has no fields")),
    })
}
