//! The filters that a [rewritten](super::rewrite) template calls. They stand between the template and MiniJinja's own
//! filters, tests and operators, which would take a block or a spelled number for an object that is like no other.

mod lists;
mod text;

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, Expression, State, Value, context, tests};
use talforge_config::go;

use super::block::{self, Block, Content, Output, Part};
use super::printed::{Form, Printed};
use super::texts::Place;
use super::values::{self, Spelled};
use super::{charge, compare, failure};

/// The filters that a template may name, by what has to be done before MiniJinja's own of that name can run.
#[derive(Clone, Copy)]
enum Family {
    /// It hands its value on, or asks only whether it is true.
    Passing,
    /// It keeps apart the parts of a block.
    Edit,
    Text,
    Number,
    /// It takes any attribute or filter that it names to each item of a list.
    List,
    Other,
}

fn family(name: &str) -> Option<Family> {
    Some(match name {
        "default" | "d" | "bool" => Family::Passing,
        "indent" | "trim" | "upper" | "lower" | "replace" => Family::Edit,
        "string" | "title" | "capitalize" | "split" | "lines" | "format" | "pprint" | "join" | "tojson" => Family::Text,
        "b64encode" | "b64decode" => Family::Text,
        "abs" | "round" => Family::Number,
        "map" | "select" | "reject" | "selectattr" | "rejectattr" => Family::List,
        "sort" | "min" | "max" | "unique" | "groupby" | "sum" | "chain" => Family::List,
        "length" | "count" | "int" | "float" | "attr" | "first" | "last" | "list" | "reverse" => Family::Other,
        "items" | "dictsort" | "batch" | "slice" | "zip" => Family::Other,
        _ => return None,
    })
}

pub(super) fn install(environment: &mut Environment<'static>) {
    // It would show the numbers that stand for what has been printed.
    environment.remove_global("debug");
    environment.add_filter("b64encode", |text: &str| go::base64::encode(text));
    environment.add_filter("b64decode", |text: &str| {
        let text = go::base64::decode(text).and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(|| failure("b64decode needs base64 of UTF-8 text"))
    });

    environment.add_filter("own", |text: String, place: u64| {
        block::print(Output::Part(Part { place: Some(Place::from(place)), content: Content::Own(text) }))
    });
    environment.add_filter("print", print);
    environment.set_formatter(|out, _, value| match value.as_str() {
        Some(written) if value.is_safe() => Ok(out.write_str(written)?),
        _ => Err(block::unprinted()),
    });
    environment.add_filter("block", block::from_capture);
    environment.add_filter("flat", values::flat);
    environment.add_filter("number", values::number);
    environment.add_filter("eager", values::eager);
    environment.add_filter("stored", |state: &State, value: Value, in_namespace: bool| {
        values::check_stored(state, &value, in_namespace, 0).map(|()| value)
    });
    environment.add_filter("concat", |state: &State, left: Value, right: Value| text::join(state, &[left, right]));
    environment.add_filter("add", add);
    environment.add_filter("compare", compare_chain);
    environment.add_filter("apply", apply);
    environment.add_filter("test", test);
    // For `select` and its relatives, where an item that lacks the attribute is like no value.
    environment.add_test("passes", |state: &mut State, value: Value, name: String, args: Rest<Value>| {
        match compare::operator(&name) {
            Some(operator) if value.is_undefined() => Ok(operator == "!="),
            _ => test(state, value, name, args),
        }
    });
}

fn print(state: &State, value: Value, place: u64) -> Result<Value, Error> {
    let place = Place::from(place);
    if let Some(block) = value.downcast_object::<Block>() {
        charge(state, block.parts.len(), 0)?;
        return Ok(block::print(Output::Block(block, place)));
    }
    values::require_defined(state, &value)?;
    if value.is_undefined() {
        return Ok(Value::from_safe_string(String::new()));
    }
    let part = Part::value(Printed::new(values::to_node(state, &value, 0)?, Form::Typed));
    Ok(block::print(Output::Part(Part { place: Some(place), ..part })))
}

/// `a < b <= c`, as `a | compare("<", b, "<=", c)`.
fn compare_chain(state: &State, first: Value, rest: Rest<Value>) -> Result<bool, Error> {
    let mut left = &first;
    for [operator, right] in rest.as_chunks().0 {
        if !compare::holds(state, left, operator.as_str().unwrap_or_default(), right)? {
            return Ok(false);
        }
        left = right;
    }
    Ok(true)
}

fn add(state: &State, left: Value, right: Value) -> Result<Value, Error> {
    // MiniJinja offers its own `+` only as a template's expression.
    static PLAIN: LazyLock<Environment<'static>> = LazyLock::new(Environment::empty);
    static SUM: LazyLock<Option<Expression<'static, 'static>>> =
        LazyLock::new(|| PLAIN.compile_expression("a + b").ok());

    values::require_defined(state, &left)?;
    values::require_defined(state, &right)?;
    let is_text = |value: &Value| value.kind() == ValueKind::String || value.downcast_object_ref::<Block>().is_some();
    let is_written = |value: &Value| is_text(value) || value.downcast_object_ref::<Spelled>().is_some();
    if (is_text(&left) || is_text(&right)) && is_written(&left) && is_written(&right) {
        return text::join(state, &[left, right]);
    }
    // A list that grows is copied only at every few dozenth `+`.
    charge(state, right.len().unwrap_or(0), left.len().unwrap_or(0))?;
    let sum = SUM.as_ref().ok_or_else(|| failure("cannot add"))?;
    let operands = context! { a => values::number(&left)?, b => values::number(&right)? };
    // A new error takes the place in the template.
    sum.eval(operands).map_err(|error| Error::new(error.kind(), error.detail().unwrap_or_default().to_owned()))
}

fn apply(state: &mut State, value: Value, name: String, args: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let unknown = || Error::new(ErrorKind::UnknownFilter, format!("filter {name} is unknown"));
    let args = args.into_values();
    let result = match family(&name).ok_or_else(unknown)? {
        Family::Passing => builtin(state, &name, value, &args),
        Family::Edit => text::edit(state, &name, &value, &args),
        Family::Text => text::apply(state, &name, value, &args),
        Family::Number => builtin(state, &name, values::number(&value)?, &args),
        Family::List => lists::apply(state, &name, &value, &args),
        Family::Other => builtin(state, &name, values::flat(&value)?, &all_flat(&args)?),
    };
    values::eager(state, result?)
}

fn builtin(state: &mut State, name: &str, value: Value, args: &[Value]) -> Result<Value, Error> {
    state.apply_filter(name, &[&[value], args].concat())
}

fn all_flat(args: &[Value]) -> Result<Vec<Value>, Error> {
    args.iter().map(values::flat).collect()
}

fn test(state: &mut State, value: Value, name: String, args: Rest<Value>) -> Result<bool, Error> {
    if let (Some(operator), [other]) = (compare::operator(&name), &args[..]) {
        return compare::holds(state, &value, operator, other);
    }
    let value = match name.as_str() {
        "filter" => return Ok(values::flat(&value)?.as_str().and_then(family).is_some()),
        "defined" | "undefined" | "none" => value,
        "number" | "integer" | "int" | "float" | "string" | "odd" | "even" | "divisibleby" => values::number(&value)?,
        _ if tests::is_test(state, &name) && name != "passes" => values::flat(&value)?,
        _ => return Err(Error::new(ErrorKind::UnknownTest, format!("test {name} is unknown"))),
    };
    state.perform_test(&name, &[vec![value], all_flat(&args)?].concat())
}
