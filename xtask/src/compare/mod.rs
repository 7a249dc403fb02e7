//! Compares talforge with Talos's own Go module on random patches.

pub mod answers;
mod case;
mod patches;
mod talos;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use talforge_config::{Config, Diagnostic, Diagnostics, Pack, Source, Version, validate};
use talforge_secrets::bundle;

use self::case::Case;
use self::talos::{Answer, Outcome};

#[derive(clap::Args)]
pub struct Options {
    /// Releases, such as v1.14.1
    #[arg(required = true)]
    releases: Vec<Version>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Cases for each release
    #[arg(long, default_value_t = 2000)]
    count: usize,
    /// How many disagreements to print in full
    #[arg(long, default_value_t = 5)]
    show: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let (secrets, mut disagreements) = (bundle::quick(), 0);
    for release in &options.releases {
        let (pack, mut rng) = (Pack::for_release(release)?, fastrand::Rng::with_seed(options.seed));
        let cases: Vec<Case> = (0..options.count).map(|_| Case::draw(pack, &mut rng)).collect();
        let answers = talos::ask(release, &bundle::to_yaml(&secrets), &cases)?;

        let mut outcomes = BTreeMap::<_, usize>::new();
        for (case, answer) in cases.iter().zip(&answers) {
            *outcomes.entry(answer.outcome).or_default() += 1;
            let Some(fault) = disagreement(case, case.render(release, &secrets)?, answer) else { continue };
            disagreements += 1;
            if disagreements <= options.show {
                println!("== {release}, contract {}, {}, {}: {fault}", case.contract, case.role, case.mode);
                for patch in &case.patches {
                    println!("-- patch\n{patch}");
                }
            }
        }
        println!("{release}: {outcomes:?}");
    }
    ensure!(disagreements == 0, "talforge and Talos disagree on {disagreements} cases");
    Ok(())
}

/// None if they agree, or if Talos crashes: talforge is then free to give an error or a result.
fn disagreement(case: &Case, ours: Result<Config, Diagnostics>, talos: &Answer) -> Option<String> {
    let config = match (ours, talos.outcome) {
        (_, Outcome::Crashes) | (Err(_), Outcome::Refuses) => return None,
        (Ok(_), Outcome::Refuses) => return Some(format!("only Talos refuses: {}", talos.reason)),
        (Err(errors), _) => return Some(format!("only talforge refuses: {errors}")),
        (Ok(config), _) => config,
    };
    let text = config.to_yaml();
    if text != talos.config {
        return Some(format!("the output differs from Talos's (-)\n{}", diffy::create_patch(&talos.config, &text)));
    }
    // Talos validates what it reads back, and loses a little of some strings on the way.
    let errors = Config::load(&Source::new("output", text), config.release())
        .map_or_else(|errors| errors.0, |config| validate(&config, case.mode));
    match (errors.into_iter().find(Diagnostic::is_error), talos.outcome) {
        (Some(error), Outcome::Valid) => Some(format!("only talforge finds it invalid: {error}")),
        (None, Outcome::Invalid) => Some(format!("only Talos finds it invalid: {}", talos.reason)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_reads_back_equal_on_every_release() {
        let (secrets, mut rng, mut compared) = (bundle::quick(), fastrand::Rng::with_seed(1), 0);
        for pack in Pack::all() {
            for _ in 0..60 {
                let case = Case::draw(pack, &mut rng);
                let Ok(config) = case.render(pack.release(), &secrets).unwrap() else { continue };
                let printed = config.to_yaml();
                let read = Config::load(&Source::new("printed", &printed), pack.release());
                // Like Talos, talforge loses some leading blanks of a block, and prints an enum's nameless zero.
                let has_leading_blank =
                    case.patches.iter().any(|patch| patch.contains("|2") || patch.contains("\"\\n\""));
                if has_leading_blank || printed.contains("(0)") {
                    continue;
                }
                assert_eq!(read.map(|read| read.to_yaml()).as_ref(), Ok(&printed), "{:#?}", case.patches);
                compared += 1;
            }
        }
        assert!(compared > 200, "{compared}");
    }

    #[test]
    fn mangled_patches_never_panic() {
        const SPLINTERS: [&str; 16] = [
            "&a ",
            "*a",
            "<<: ",
            "[",
            "{",
            "]",
            "'",
            "\"",
            "\\'",
            "#",
            "\t",
            "|",
            "!!binary ",
            "---\n",
            "? ",
            "é\u{85}",
        ];
        let (secrets, mut rng, mut refused) = (bundle::quick(), fastrand::Rng::with_seed(1), 0);
        for _ in 0..1500 {
            let pack = Pack::all().nth(rng.usize(..Pack::all().count())).unwrap();
            let mut case = Case::draw(pack, &mut rng);
            let text = case.patches.last_mut().unwrap();
            for _ in 0..rng.usize(1..3) {
                let start = text.floor_char_boundary(rng.usize(..=text.len()));
                let end = text.floor_char_boundary(start + rng.usize(..3));
                text.replace_range(start..end, rng.choice(SPLINTERS).unwrap());
            }
            match case.render(pack.release(), &secrets).unwrap() {
                Ok(config) => drop((config.to_yaml(), validate(&config, case.mode))),
                Err(_) => refused += 1,
            }
        }
        assert!((500..1480).contains(&refused), "{refused}");
    }
}
