//! Finds the calls that define flags in the tokens of a Go function.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::Regex;

use super::list::Facts;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|`[^`]*`|[^ ]+"#).expect("a regex"));

/// The methods of `flag` and `pflag`, such as `Bool`, `Int32Var`, `StringSliceVarP` and `VarPF`.
static METHOD: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = "Bool|Bytes|Count|Duration|Float|Func|IP|Int|String|Text|Time|Uint";
    Regex::new(&format!(
        "^(?:({kinds})[0-9]*(Slice|Array|ToString|ToInt|ToInt64|Net|Mask|Hex|Base64)?)?(Var)?(?:PF?)?$"
    ))
    .expect("a regex")
});

/// Each flag with the type of its value, where that is a simple one. `values` are the package's constants.
pub fn find(code: &str, values: &BTreeMap<String, String>) -> Result<Facts> {
    let tokens: Vec<&str> = TOKEN.find_iter(code).map(|token| token.as_str()).collect();
    let mut flags = Facts::new();
    for (index, window) in tokens.windows(4).enumerate().filter(|(_, window)| window[3] == "(") {
        let arguments = arguments(&tokens[index + 4..]);
        let (position, kind) = match (&window[..3], METHOD.captures(window[2])) {
            // A name, a default and a usage, or a variable, a name and a usage.
            ([_, ".", _], Some(method)) if arguments.len() >= 3 => {
                let simple = method.get(1).filter(|_| method.get(2).is_none());
                (usize::from(method.get(3).is_some()), simple.map_or("", |kind| kind.as_str()))
            }
            // These take a flag from another set, or name that of the feature gates.
            (["globalflag", ".", "Register"] | [_, ".", "AddFlag"], _) if arguments.len() == 2 => (1, ""),
            ([_, before, "register" | "registerDeprecated"], _) if *before != "func" && arguments.len() >= 3 => (2, ""),
            _ => continue,
        };
        let kind = match kind {
            "Bool" => "bool",
            "Duration" => "duration",
            "Float" => "float",
            "Int" | "Uint" => "int",
            _ => "",
        };
        flags.extend(names(arguments[position], values)?.into_iter().map(|name| (name, kind.to_owned())));
    }
    Ok(flags)
}

/// `tokens` start after a call's opening parenthesis.
fn arguments<'a>(tokens: &'a [&'a str]) -> Vec<&'a [&'a str]> {
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0);
    for (index, token) in tokens.iter().enumerate() {
        match *token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" if depth > 0 => depth -= 1,
            "," | ")" if depth == 0 => {
                arguments.extend((start < index).then(|| &tokens[start..index]));
                start = index + 1;
                if *token == ")" {
                    break;
                }
            }
            _ => {}
        }
    }
    arguments
}

/// What the expression for a flag's name stands for.
fn names(expression: &[&str], values: &BTreeMap<String, String>) -> Result<Vec<String>> {
    let strings = |code: &str| -> Vec<String> { code.split('"').skip(1).step_by(2).map(str::to_owned).collect() };
    Ok(match expression {
        [literal] if literal.starts_with('"') => strings(literal),
        [constant] if values.get(*constant).is_some_and(|value| strings(value).len() == 1) => {
            strings(&values[*constant])
        }
        // etcd goes through a list of flags that it accepts and ignores.
        ["f"] if values.contains_key("ignored") => strings(&values["ignored"]),
        // The API server's audit log and audit webhook share their options.
        ["fmt", ".", "Sprintf", "(", pattern, ",", "pluginName", ")"] => {
            ["log", "webhook"].map(|plugin| pattern.trim_matches('"').replace("%s", plugin)).into()
        }
        ["cadvisorflags", ".", "HousekeepingInterval"] => vec!["housekeeping-interval".to_owned()],
        _ => bail!("cannot tell the name of the flag `{}`; teach flags/definitions.rs", expression.concat()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_types_are_found_and_an_unknown_name_stops() {
        let values = BTreeMap::from([("nameOfB".to_owned(), r#""b""#.to_owned())]);
        let code = r#"func add ( ) { fs . Int32Var ( & a , "a" , f ( 1 , 2 ) , "x ) , y" ) fs . Var ( g ( & b , 1 ) , nameOfB , "" , )
            fs . BoolSlice ( "c" , nil , "" ) d . String ( ) }"#;
        let found = find(code, &values).unwrap();
        assert!(found.iter().map(|(name, kind)| format!("{name}:{kind}")).eq(["a:int", "b:", "c:"]), "{found:?}");
        assert!(find(r#"{ fs . BoolVar ( & a , prefix + "a" , true , "" ) }"#, &values).is_err());
    }
}
