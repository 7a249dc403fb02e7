//! Reads a timeline back from its text.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use talforge_api::Code;

use crate::recording::questions::QUESTIONS;
use crate::recording::timeline::{Answer, Mode, Moment, Timeline};

pub fn parse(text: &str) -> Result<Timeline> {
    let mut parts = HashMap::new();
    for line in text.lines().filter_map(|line| line.strip_prefix("    ")) {
        let (number, part) = line.split_once(' ').context("a part has no number")?;
        parts.insert(number, serde_json::from_str(part)?);
    }
    let (mut timeline, mut answers) = (Timeline::default(), BTreeMap::new());
    for block in format!("\n{text}").split("\nat ").skip(1) {
        let mut lines = block.lines().filter(|line| !line.starts_with("    "));
        let (second, mode) = lines.next().and_then(|line| line.split_once(' ')).context("a moment has no mode")?;
        let modes = [Mode::Silent, Mode::Maintenance, Mode::Configured];
        let mode = modes.into_iter().find(|known| known.name() == mode).context("an unknown mode")?;
        for line in lines {
            let (name, text) = line.trim_start().split_once(' ').context("a question has no answer")?;
            let question = QUESTIONS.iter().find(|question| question.name == name);
            answers.insert(question.with_context(|| format!("nothing asks for {name}"))?.name, answer(text, &parts)?);
        }
        let answers = if mode == Mode::Silent { BTreeMap::new() } else { answers.clone() };
        timeline.0.push((second.parse()?, Moment { mode, answers }));
    }
    Ok(timeline)
}

fn answer(text: &str, parts: &HashMap<&str, Value>) -> Result<Answer> {
    match text.split_once(' ').unwrap_or((text, "")) {
        ("?", "") => Ok(Answer::None),
        ("=", numbers) => {
            let part = |number| parts.get(number).cloned().with_context(|| format!("there is no part {number}"));
            Ok(Answer::Parts(numbers.split_whitespace().map(part).collect::<Result<_>>()?))
        }
        ("!", refusal) => {
            let (name, message) = refusal.split_once(' ').context("a refusal has no message")?;
            let code = (1..=16).map(Code::from).find(|code| format!("{code:?}") == name);
            Ok(Answer::Refused(code.context("an unknown code")?, serde_json::from_str(message)?))
        }
        _ => bail!("`{text}` is not an answer"),
    }
}
