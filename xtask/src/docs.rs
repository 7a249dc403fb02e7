//! Generates the command reference from the binary's help, and checks the links between pages.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use regex::Regex;

use crate::workspace;

#[derive(clap::Args)]
pub struct Options {
    /// Fail if the committed reference differs
    #[arg(long)]
    check: bool,
    /// The binary to ask, instead of a new build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

const HEAD: &str = "# Commands\n\n<!-- Made by `cargo xtask docs`. Do not edit. -->\n\n\
    Data goes to standard output; progress and messages go to standard error. The exit status is 0 for done, 1 for \
    failed,\n2 for wrong usage and 3 for differences found with `--exit-code`. The global options work with every \
    command.\n";

pub fn run(options: &Options) -> Result<()> {
    let binary = options.binary.clone().map_or_else(|| workspace::build("dev"), Ok)?;
    workspace::generate("docs/commands.md", &(HEAD.to_owned() + &sections(&binary, &[])?), options.check)?;
    for folder in ["", "docs", "docs/guides"] {
        for entry in fs_err::read_dir(workspace::path(folder))? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "md") {
                check_links(&path)?;
            }
        }
    }
    Ok(())
}

/// The help of a command, and then of those under it.
fn sections(binary: &Path, words: &[&str]) -> Result<String> {
    // Help shows the values of variables, and follows the terminal's width.
    let help = workspace::output(Command::new(binary).args(words).arg("--help").env_clear())?;
    // The top level has its commands under several headings.
    let first = if words.is_empty() { "Start:" } else { "Commands:" };
    let listed = help.lines().skip_while(|line| *line != first);
    let listed = listed.take_while(|line| if words.is_empty() { *line != "Global options:" } else { !line.is_empty() });
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).collect();
    let title = [&["talforge"], words].concat().join(" ");
    ensure!(!names.is_empty() || help.contains("\nExample"), "the help of `{title}` has no example");

    let mut text = format!("\n## {title}\n\n```text\n{}\n```\n", without_repeats(&help, words.is_empty()));
    for name in names {
        text += &sections(binary, &[words, &[name]].concat())?;
    }
    Ok(text)
}

/// Only the top level keeps the global options.
fn without_repeats(help: &str, is_top: bool) -> String {
    let mut is_repeat = false;
    let lines = help.lines().map(str::trim_end).filter(|line| {
        if line.starts_with(|first: char| !first.is_whitespace()) {
            is_repeat = !is_top && *line == "Global options:";
        }
        !is_repeat
    });
    lines.collect::<Vec<_>>().join("\n").trim_end().to_owned()
}

fn check_links(page: &Path) -> Result<()> {
    let text = fs_err::read_to_string(page)?;
    for link in Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)")?.captures_iter(&text) {
        let target = if link[1].is_empty() { page.to_owned() } else { page.with_file_name(&link[1]) };
        let is_there = match link.get(2) {
            Some(anchor) => {
                fs_err::read_to_string(&target)?.lines().any(|line| slug(line).as_deref() == Some(anchor.as_str()))
            }
            None => target.exists(),
        };
        ensure!(is_there, "{} has a broken link: {}", page.display(), &link[0]);
    }
    Ok(())
}

/// The anchor of a heading.
fn slug(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    Some(title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""))
}
