//! The signatures of CEL's operators and functions, and of those that Talos adds.

use super::environment::Environment;
use super::types::Type::{self, *};
use super::types::{list, map, optional};
use crate::validate::changes::{Change, Release};

/// Arguments and result. A method's first argument is its receiver.
pub(super) type Signature = (Vec<Type>, Type);

/// How many type parameters a signature may use.
pub(super) const PARAMETERS: usize = 2;
const A: Type = Variable(0);
const B: Type = Variable(1);

fn one<const N: usize>(arguments: [Type; N], result: Type) -> Vec<Signature> {
    vec![(arguments.into(), result)]
}

fn from_each(types: &[Type], result: &Type) -> Vec<Signature> {
    types.iter().map(|from| (vec![from.clone()], result.clone())).collect()
}

fn arithmetic(types: &[Type]) -> Vec<Signature> {
    types.iter().map(|of| (vec![of.clone(), of.clone()], of.clone())).collect()
}

/// Numbers of different types do not compare: `disk.size > 100` needs a `u`.
fn ordering() -> Vec<Signature> {
    [Bool, Int, Uint, Double, String, Bytes, Timestamp, Duration].map(|of| (vec![of.clone(), of], Bool)).into()
}

fn size() -> Vec<Signature> {
    from_each(&[Bytes, String, list(A), map(A, B)], &Int)
}

fn operator(name: &str) -> Vec<Signature> {
    let later = || one([Timestamp, Duration], Timestamp);
    let index = |wrap: fn(Type) -> Type| [one([list(A), Int], wrap(A)), one([map(A, B), A], wrap(B))].concat();
    let optional_index =
        || [one([optional(list(A)), Int], optional(A)), one([optional(map(A, B)), A], optional(B))].concat();
    match name {
        "!_" | "@not_strictly_false" => one([Bool], Bool),
        "_&&_" | "_||_" => one([Bool, Bool], Bool),
        "_?_:_" => one([Bool, A, A], A),
        "_==_" | "_!=_" => one([A, A], Bool),
        "_<_" | "_<=_" | "_>_" | "_>=_" => ordering(),
        "-_" => [one([Int], Int), one([Double], Double)].concat(),
        "_+_" => {
            let same = arithmetic(&[Int, Uint, Double, String, Bytes, Duration, list(A)]);
            [same, later(), one([Duration, Timestamp], Timestamp)].concat()
        }
        "_-_" => [arithmetic(&[Int, Uint, Double, Duration]), later(), one([Timestamp, Timestamp], Duration)].concat(),
        "_*_" | "_/_" => arithmetic(&[Int, Uint, Double]),
        "_%_" => arithmetic(&[Int, Uint]),
        "@in" => [one([A, list(A)], Bool), one([A, map(A, B)], Bool)].concat(),
        "_[_]" => [index(|item| item), optional_index()].concat(),
        "_[?_]" => [index(optional), optional_index()].concat(),
        _ => Vec::new(),
    }
}

/// The signatures of `name(…)`; none if there is no such function.
pub(super) fn function(name: &str, environment: Environment, release: Release) -> Vec<Signature> {
    match name {
        "size" => size(),
        "matches" => one([String, String], Bool),
        "type" => one([A], Meta),
        "dyn" => one([A], Dyn),
        "bool" => from_each(&[Bool, String], &Bool),
        "bytes" => from_each(&[Bytes, String], &Bytes),
        "double" => from_each(&[Double, Int, Uint, String], &Double),
        "uint" => from_each(&[Double, Int, Uint, String], &Uint),
        "int" => from_each(&[Double, Int, Uint, String, Duration, Timestamp], &Int),
        "string" => from_each(&[Bool, Bytes, Double, Int, Uint, String, Duration, Timestamp], &String),
        "timestamp" => from_each(&[Timestamp, Int, String], &Timestamp),
        "duration" if release.has(Change::CelNoDurationFromInt) => from_each(&[Duration, String], &Duration),
        "duration" => from_each(&[Duration, String, Int], &Duration),
        "optional.of" | "optional.ofNonZeroValue" if environment.has_optionals() => one([A], optional(A)),
        "optional.none" if environment.has_optionals() => one([], optional(A)),
        "optional.unwrap" if environment.has_optionals() => one([list(optional(A))], list(A)),
        "glob" if environment.has_glob(release) => one([String, String], Bool),
        "mac" if environment == Environment::Link => one([Bytes], String),
        "multiply_qos_vectors" if environment == Environment::OomTrigger => {
            one([map(Dyn, Double), map(Dyn, Double)], Double)
        }
        _ => operator(name),
    }
}

/// The signatures of `receiver.name(…)`; none if there is no such method.
pub(super) fn method(name: &str, environment: Environment) -> Vec<Signature> {
    let calendar = || [one([Timestamp], Int), one([Timestamp, String], Int)].concat();
    match name {
        "size" => size(),
        "contains" | "startsWith" | "endsWith" | "matches" => one([String, String], Bool),
        "getFullYear" | "getMonth" | "getDate" | "getDayOfYear" | "getDayOfMonth" | "getDayOfWeek" => calendar(),
        "getHours" | "getMinutes" | "getSeconds" | "getMilliseconds" => [calendar(), one([Duration], Int)].concat(),
        _ if !environment.has_optionals() => Vec::new(),
        "value" => one([optional(A)], A),
        "hasValue" => one([optional(A)], Bool),
        "or" => one([optional(A), optional(A)], optional(A)),
        "orValue" => one([optional(A), A], A),
        "first" | "last" => one([list(A)], optional(A)),
        "unwrapOpt" => one([list(optional(A))], list(A)),
        _ => Vec::new(),
    }
}
