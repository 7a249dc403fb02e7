//! Lets a template be rewritten like plain YAML.
//!
//! Expressions become words, and statements on lines of their own become comments. When the YAML is printed again,
//! each line is put back inside the `if` and `for` blocks that it stood in.
//!
//! Tags are found with a regular expression, not with Jinja's parser, and so some are misread, such as one with `}}`
//! inside a string. That is safe because nothing here is trusted. The solver renders the rewritten template with the
//! real engine for every node of the project, and compares each config with what it must be. After a misreading, the
//! section stays legacy or the run stops with nothing written. What the comparison cannot see is a branch that no node
//! takes, which is the job of [`Check`]. A construct that is not known here gives None, and the template is left as it is.

mod check;

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use talforge_config::yaml::{self, Node as Yaml};
use talforge_config::{Location, Source};

pub use check::{Check, asks_for_versions, unmoved_branches};

/// An expression, a statement, a Jinja comment, or a `raw` block on one line.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let raw = r"\{%[-+]?\s*raw\s*[-+]?%\}[^\n]*?\{%[-+]?\s*endraw\s*[-+]?%\}";
    Regex::new(&format!(r"(?s){raw}|\{{\{{.*?\}}\}}|\{{%.*?%\}}|\{{#.*?#\}}")).expect("the pattern is constant")
});
/// What stands in for a tag, by its number: a YAML comment or a plain word.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("#xtalforge([0-9]+)line|xtalforge([0-9]+)x").expect("constant"));

/// One arm of a block: `if`, `elif`, `else`, `for` or `with`.
struct Arm {
    /// The statements that lead into it, those of the block's earlier arms first.
    opening: Vec<String>,
    /// The `set` statements directly in it.
    settings: Vec<String>,
    closing: String,
    /// The position of the block's first arm.
    block: usize,
    /// The line of its statement.
    line: u32,
    /// Its statement's first word.
    word: String,
}

/// A printed line, with the arms that it is in and the line that it came from.
type Placed<'a> = (&'a [usize], u32, String);

/// What it takes to put a template's tags back.
#[derive(Default)]
pub struct Template {
    /// As they were written, by the number in their stand-in.
    tags: Vec<String>,
    arms: Vec<Arm>,
    /// `set` and `import` statements outside any block.
    preamble: Vec<String>,
    /// For each line, the arms that it is in.
    scopes: Vec<Vec<usize>>,
    /// The lines that are statements.
    statements: Vec<u32>,
    /// With stand-ins for the tags. All lines above are counted in this text, in which a tag has no line breaks.
    masked: String,
}

impl Template {
    /// The template as YAML. None if it is built in a way that cannot be taken apart.
    pub fn read(source: &Source) -> Option<(Self, Arc<Source>)> {
        let (mut template, text) = (Self::default(), source.text());
        let masked = TAG.replace_all(text, |found: &Captures| {
            let (tag, range) = (&found[0], found.get(0).map_or(0..0, |whole| whole.range()));
            let is_alone = ends_line(text[..range.start].chars().rev()) && ends_line(text[range.end..].chars());
            template.tags.push(tag.to_owned());
            let number = template.tags.len() - 1;
            let is_text = tag.starts_with("{{") || (tag.contains("endraw") && tag.matches("{%").count() > 1);
            // A remark after a value is no part of that value.
            let is_remark =
                tag.starts_with("{#") && text[range.end..].starts_with('\n') && text[..range.start].ends_with(' ');
            if (is_alone && !is_text) || is_remark {
                format!("#xtalforge{number}line")
            } else {
                format!("xtalforge{number}x")
            }
        });
        let masked = Source::new(source.name(), masked);
        let masked = if source.is_secret() { masked.to_secret() } else { masked };
        // Within a block scalar a stand-in is text, not a comment. It moves with its value and opens no block.
        let mut inside_text = HashSet::new();
        for mut document in yaml::parse(&masked).ok()? {
            document.visit_mut(&mut |node: &mut Yaml| {
                inside_text.extend(WORD.find_iter(node.text().unwrap_or_default()).map(|word| word.as_str().to_owned()))
            });
        }
        template.find_blocks(masked.text(), &inside_text)?;
        masked.text().clone_into(&mut template.masked);
        Some((template, masked))
    }

    /// None if the blocks do not pair up, or at a statement that may not be moved line by line, such as `macro`.
    fn find_blocks(&mut self, masked: &str, inside_text: &HashSet<String>) -> Option<()> {
        let mut open: Vec<usize> = Vec::new();
        for (line, number) in masked.lines().map(str::trim).zip(1..) {
            self.scopes.push(open.clone());
            let statement = self.unmask(line);
            if !line.starts_with("#xtalforge") || !statement.starts_with("{%") || inside_text.contains(line) {
                continue;
            }
            self.statements.push(number);
            let words = statement.trim_start_matches(['{', '%', '-', '+']).trim_start();
            let word = words.split(|character: char| !character.is_alphabetic()).next()?;
            let (opening, closing, block) = match word {
                "if" | "for" | "with" | "raw" => (Vec::new(), format!("{{% end{word} %}}"), self.arms.len()),
                "elif" | "else" => {
                    let earlier = self.arms.get(open.pop()?)?;
                    (earlier.opening.clone(), earlier.closing.clone(), earlier.block)
                }
                "endif" | "endfor" | "endwith" | "endraw" => {
                    open.pop()?;
                    continue;
                }
                "set" | "import" | "from" if word != "set" || statement.contains('=') => {
                    open.last().map_or(&mut self.preamble, |&arm| &mut self.arms[arm].settings).push(statement);
                    continue;
                }
                _ => return None,
            };
            open.push(self.arms.len());
            let (word, opening) = (word.to_owned(), [opening, vec![statement]].concat());
            self.arms.push(Arm { opening, settings: Vec::new(), closing, block, line: number, word });
        }
        open.is_empty().then_some(())
    }

    /// Puts the tags back in place of their stand-ins.
    pub fn unmask(&self, text: &str) -> String {
        let tag = |found: &Captures| {
            let number = found.get(1).or(found.get(2)).and_then(|number| number.as_str().parse::<usize>().ok());
            number.and_then(|number| self.tags.get(number)).cloned().unwrap_or_else(|| found[0].to_owned())
        };
        WORD.replace_all(text, tag).into_owned()
    }

    pub fn is_statement(&self, line: u32) -> bool {
        self.statements.binary_search(&line).is_ok()
    }

    /// Whether two places are in different arms of one block.
    pub fn are_alternatives(&self, one: &Location, other: &Location) -> bool {
        let [one, other] = [one, other].map(|place| place.line().and_then(|line| self.scope(line)).unwrap_or_default());
        let parting = one.iter().zip(other).find(|(one, other)| one != other);
        parting.is_some_and(|(&one, &other)| self.arms[one].block == self.arms[other].block)
    }

    /// The template for printed lines, each with the line that it came from.
    pub fn write(&self, lines: Vec<(u32, String)>) -> String {
        let (mut out, mut open) = (self.preamble.clone(), &[][..]);
        for (scope, _, text) in self.place(lines) {
            self.enter(&mut open, scope, &mut out);
            out.push(self.unmask(&text));
        }
        self.enter(&mut open, &[], &mut out);
        out.into_iter().map(|line| line + "\n").collect()
    }

    /// Finds the arms that each printed line belongs in.
    fn place(&self, mut lines: Vec<(u32, String)>) -> Vec<Placed<'_>> {
        lines.retain(|(origin, text)| !(self.is_statement(*origin) && text.trim_start().starts_with('#')));
        let mut out: Vec<Placed> = Vec::new();
        for (index, document) in lines.split(|(_, text)| text == "---").enumerate() {
            let whole = self.common(document);
            if index > 0 || !whole.is_empty() {
                out.push((whole, 0, "---".to_owned()));
            }
            for (position, (origin, text)) in document.iter().enumerate() {
                let under = document[position + 1..]
                    .iter()
                    .take_while(|(_, next)| next.is_empty() || depth(next) > depth(text));
                let open = out.last().map_or(&[][..], |(scope, ..)| scope);
                // A line that the move made has no origin. A heading goes with the lines under it, a top-level key with
                // its document, and anything else with the line before.
                let scope = match self.scope(*origin) {
                    _ if text.starts_with("apiVersion:") => whole,
                    _ if text.is_empty() => open,
                    Some(scope) => scope,
                    None if text.ends_with(':') => self.common(&document[position + 1..=position + under.count()]),
                    None if depth(text) == 0 => whole,
                    None => open,
                };
                out.push((scope, *origin, text.clone()));
            }
        }
        out
    }

    fn scope(&self, line: u32) -> Option<&[usize]> {
        self.scopes.get((line as usize).checked_sub(1)?).map(Vec::as_slice)
    }

    /// The arms that all of these lines are in. A heading counts only where there is nothing else.
    fn common(&self, lines: &[(u32, String)]) -> &[usize] {
        let of = |wanted: fn(&str) -> bool| {
            let scopes = lines.iter().filter(|(_, text)| wanted(text)).filter_map(|(origin, _)| self.scope(*origin));
            scopes.reduce(|a, b| &a[..shared(a, b)])
        };
        let is_content =
            |text: &str| !(text.is_empty() || text.trim_start().starts_with('#') || text.starts_with("apiVersion:"));
        of(is_content).or_else(|| of(|text| text.starts_with("apiVersion:"))).unwrap_or_default()
    }

    /// Closes and opens blocks until exactly `wanted` are open.
    fn enter<'a>(&'a self, open: &mut &'a [usize], wanted: &'a [usize], out: &mut Vec<String>) {
        let same = shared(open, wanted);
        let arms = |scope: &'a [usize]| scope[same..].iter().map(|&arm| &self.arms[arm]);
        // From one arm to a later one of the same block, the block stays open.
        let passed = arms(open)
            .zip(arms(wanted))
            .next()
            .filter(|(a, b)| a.block == b.block && a.opening.len() < b.opening.len());
        let skipped = passed.map_or(0, |(from, _)| from.opening.len());
        out.extend(arms(open).skip(usize::from(passed.is_some())).rev().map(|arm| arm.closing.clone()));
        for (index, arm) in arms(wanted).enumerate() {
            out.extend(arm.opening.iter().skip(if index == 0 { skipped } else { 0 }).chain(&arm.settings).cloned());
        }
        *open = wanted;
    }
}

/// Whether only blanks come before the next line break.
fn ends_line(characters: impl Iterator<Item = char>) -> bool {
    characters.take_while(|&character| character != '\n').all(char::is_whitespace)
}

fn shared(a: &[usize], b: &[usize]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// How far a line is indented. A dash counts, since a list may stand flush with its key.
fn depth(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '-']).len()
}

/// Plain YAML as a template that gives exactly it.
pub fn escaped(text: &str) -> String {
    if ["{{", "{%", "{#"].iter().any(|mark| text.contains(mark)) {
        format!("{{% raw %}}\n{text}{{% endraw %}}\n")
    } else {
        text.to_owned()
    }
}
