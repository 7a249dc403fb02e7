//! Works out the type of a parsed expression.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, MapExpr, SelectExpr};

use super::environment::{self, Environment, Names};
use super::functions::{self, Signature};
use super::types::{Bindings, Generic, Type, joined, list, map, optional};
use crate::nearest;
use crate::validate::changes::Release;

/// A type, or why the expression has none.
type Typed = Result<Type, String>;

/// Protobuf's own type and enum names start with one of these. They are taken on trust.
const PACKAGES: [&str; 3] = ["talos", "google", "common"];

pub(super) struct Checker<'a> {
    environment: Environment,
    release: Release,
    bindings: Bindings,
    /// The variables of the macros around the present expression, the innermost last.
    locals: Vec<(&'a str, Type)>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(environment: Environment, release: Release) -> Self {
        Self { environment, release, bindings: Bindings::default(), locals: Vec::new() }
    }

    pub(super) fn result(&mut self, expression: &'a IdedExpr) -> Typed {
        let found = match &expression.expr {
            Expr::Literal(value) => Ok(literal(value)),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) => self.select(select),
            Expr::Call(call) => self.call(call),
            Expr::List(items) => self.list(items),
            Expr::Map(entries) => self.map(entries),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Struct(message) if message.type_name.contains('.') => Ok(Type::Dyn),
            Expr::Struct(message) => Err(format!("there is no type `{}`", message.type_name)),
            Expr::Unspecified => Err("it is incomplete".to_owned()),
        };
        Ok(self.bindings.resolve(&found?))
    }

    fn variable(&self, name: &str) -> Typed {
        let local = self.locals.iter().rev().find(|(local, _)| *local == name).map(|(_, of)| of.clone());
        let name = name.trim_start_matches('.');
        local.or_else(|| self.environment.variable(name)).ok_or_else(|| {
            let hint = suggestion(name, &self.environment.variables());
            format!("there is no variable `{name}`{}", hint.as_deref().unwrap_or("; text needs quotes"))
        })
    }

    fn select(&mut self, select: &'a SelectExpr) -> Typed {
        if root(&select.operand).is_some_and(|name| PACKAGES.contains(&name) && self.variable(name).is_err()) {
            return Ok(Type::Dyn);
        }
        let operand = self.result(&select.operand)?;
        let found = self.field(&operand, &select.field)?;
        Ok(if select.test { Type::Bool } else { found })
    }

    fn field(&self, operand: &Type, name: &str) -> Typed {
        match (operand, operand.parameters(Generic::Optional), operand.parameters(Generic::Map)) {
            (_, [value], _) => self.field(value, name).map(optional),
            (_, _, [_, value]) => Ok(value.clone()),
            (Type::Dyn | Type::Variable(_), ..) => Ok(Type::Dyn),
            (Type::Message(message), ..) => {
                let fields = environment::fields(message, self.release);
                environment::find(&fields, name).ok_or_else(|| {
                    format!("a {message} has no field `{name}`{}", suggestion(name, &fields).unwrap_or_default())
                })
            }
            _ => Err(format!("{operand} has no fields, so no `{name}`")),
        }
    }

    fn call(&mut self, call: &'a CallExpr) -> Typed {
        let (name, environment) = (call.func_name.as_str(), self.environment);
        let (receiver, signatures) = match (name, call.target.as_deref(), call.args.as_slice()) {
            ("_?._", None, [operand, field]) => return self.optional_field(operand, field),
            ("optMap" | "optFlatMap", Some(target), [variable, body]) if environment.has_optionals() => {
                return self.optional_map(name, target, variable, body);
            }
            (_, None, _) => (None, functions::function(name.trim_start_matches('.'), environment, self.release)),
            (_, Some(target), _) if root(target) == Some("optional") => {
                (None, functions::function(&format!("optional.{name}"), environment, self.release))
            }
            (_, Some(target), _) => (Some(target), functions::method(name, environment)),
        };
        let mut arguments = Vec::new();
        for argument in receiver.into_iter().chain(&call.args) {
            arguments.push(self.result(argument)?);
        }
        self.overload(name, &signatures, &arguments)
    }

    /// Where several signatures fit, as they do for `dyn`, and their results differ, the result is `dyn`.
    fn overload(&mut self, name: &str, signatures: &[Signature], arguments: &[Type]) -> Typed {
        let mut result = None;
        for (wanted, gives) in signatures {
            let first = self.bindings.reserve(functions::PARAMETERS);
            let wanted: Vec<Type> = wanted.iter().map(|of| of.shifted(first)).collect();
            if self.bindings.fit(arguments, &wanted) {
                let gives = self.bindings.resolve(&gives.shifted(first));
                result = Some(if result.is_none_or(|other| other == gives) { gives } else { Type::Dyn });
            }
        }
        result.ok_or_else(|| match signatures {
            [] => format!("there is no function `{name}` here"),
            _ => mismatch(name, arguments),
        })
    }

    fn optional_field(&mut self, operand: &'a IdedExpr, field: &IdedExpr) -> Typed {
        let Expr::Literal(LiteralValue::String(name)) = &field.expr else {
            return Err("`.?` needs a field's name".to_owned());
        };
        let operand = self.result(operand)?;
        self.field(operand.parameters(Generic::Optional).first().unwrap_or(&operand), name).map(optional)
    }

    fn optional_map(&mut self, name: &str, target: &'a IdedExpr, variable: &'a IdedExpr, body: &'a IdedExpr) -> Typed {
        let Expr::Ident(variable) = &variable.expr else {
            return Err(format!("`{name}` needs a variable's name first"));
        };
        let value = self.unwrapped(target)?;
        self.locals.push((variable, value));
        let mapped = if name == "optMap" { self.result(body) } else { self.unwrapped(body) };
        self.locals.pop();
        mapped.map(optional)
    }

    /// The type inside an optional.
    fn unwrapped(&mut self, expression: &'a IdedExpr) -> Typed {
        let found = self.result(expression)?;
        match found.parameters(Generic::Optional) {
            [value] => Ok(value.clone()),
            _ if found == Type::Dyn => Ok(found),
            _ => Err(format!("{found} stands where an optional must")),
        }
    }

    /// Adds an item's type to that of the items before it. Mixed items make a list or map of `dyn`.
    fn join(&mut self, before: Option<Type>, item: &'a IdedExpr, is_optional: bool) -> Result<Option<Type>, String> {
        let item = if is_optional { self.unwrapped(item) } else { self.result(item) }?;
        Ok(Some(match before {
            None => item,
            Some(before) if self.bindings.fit(std::slice::from_ref(&before), std::slice::from_ref(&item)) => {
                before.most_general(item)
            }
            Some(_) => Type::Dyn,
        }))
    }

    fn list(&mut self, items: &'a ListExpr) -> Typed {
        let mut of = None;
        for (index, item) in items.elements.iter().enumerate() {
            of = self.join(of, item, items.optional_indices.binary_search(&index).is_ok())?;
        }
        Ok(list(of.unwrap_or_else(|| self.bindings.unknown())))
    }

    fn map(&mut self, entries: &'a MapExpr) -> Typed {
        let (mut keys, mut values) = (None, None);
        for entry in &entries.entries {
            if let EntryExpr::MapEntry(entry) = &entry.expr {
                keys = self.join(keys, &entry.key, false)?;
                values = self.join(values, &entry.value, entry.optional)?;
            }
        }
        Ok(map(keys.unwrap_or_else(|| self.bindings.unknown()), values.unwrap_or_else(|| self.bindings.unknown())))
    }

    /// What `exists`, `all`, `map` and the like expand to.
    fn comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Typed {
        let item = match self.result(&comprehension.iter_range)? {
            Type::Generic(Generic::List | Generic::Map, parts) => parts.into_iter().next().unwrap_or(Type::Dyn),
            Type::Dyn | Type::Variable(_) => Type::Dyn,
            other => return Err(format!("{other} has no items to go through")),
        };
        let total = self.result(&comprehension.accu_init)?;
        self.locals.extend([(comprehension.accu_var.as_str(), total.clone()), (&comprehension.iter_var, item)]);
        let step = self.result(&comprehension.loop_step)?;
        self.locals.pop();
        self.bindings.fit(&[total], &[step]);
        let result = self.result(&comprehension.result);
        self.locals.pop();
        result
    }
}

fn literal(value: &LiteralValue) -> Type {
    match value {
        LiteralValue::Boolean(_) => Type::Bool,
        LiteralValue::Bytes(_) => Type::Bytes,
        LiteralValue::Double(_) => Type::Double,
        LiteralValue::Int(_) => Type::Int,
        LiteralValue::Null => Type::Null,
        LiteralValue::String(_) => Type::String,
        LiteralValue::UInt(_) => Type::Uint,
    }
}

/// The `a` of `a` or `a.b.c`.
fn root(mut expression: &IdedExpr) -> Option<&str> {
    loop {
        match &expression.expr {
            Expr::Select(select) => expression = &select.operand,
            Expr::Ident(name) => return Some(name),
            _ => return None,
        }
    }
}

fn suggestion(name: &str, known: &Names) -> Option<String> {
    let known = known.iter().flat_map(|(names, _)| names.split_ascii_whitespace());
    nearest(name, known).map(|nearest| format!("; did you mean `{nearest}`?"))
}

fn mismatch(name: &str, arguments: &[Type]) -> String {
    let is_operator = name.starts_with(['_', '@', '!', '-']);
    let name = if is_operator { name.replace(['_', '@'], "") } else { name.to_owned() };
    let hint = match arguments {
        [Type::Int, Type::Uint] | [Type::Uint, Type::Int] => "; an unsigned number is written `100u`",
        [Type::Int, Type::Double] | [Type::Double, Type::Int] => "; a double is written `100.0`",
        _ => "",
    };
    format!("`{name}` does not take ({}){hint}", joined(arguments))
}
