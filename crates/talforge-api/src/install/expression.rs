//! Evaluating a disk selector that is written in CEL.

use std::collections::HashMap;
use std::sync::Arc;

use cel::extractors::This;
use cel::parser::PrattParser;
use cel::{Context, ExecutionError, Value};
use talforge_config::go;

use super::glob;
use crate::BlockDevice;
use crate::error::printable;

/// As in Talos.
const MAX_DEPTH: u16 = 250;
/// Parsing and evaluating recurse, and the caller's stack may be small.
const STACK_BYTES: usize = 64 << 20;

/// Talos tries every disk, also those that cannot be written, and gives up if the expression fails on any.
pub(super) fn first_match<'a>(text: &str, disks: &'a [BlockDevice]) -> Result<Option<&'a BlockDevice>, String> {
    let verdicts = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, || evaluate(text, disks)).ok()?.join().ok()
    });
    let verdicts = verdicts.ok_or("it is too large")??;
    Ok(disks.iter().zip(verdicts).find(|(_, matches)| *matches).map(|(disk, _)| disk))
}

fn evaluate(text: &str, disks: &[BlockDevice]) -> Result<Vec<bool>, String> {
    // To Talos a disk is a message, which lacks its empty fields. Here it is a map, which has them all.
    if text.split_whitespace().collect::<String>().contains("has(") {
        return Err("compare the field with its empty value instead of using has()".to_owned());
    }
    let parser = PrattParser::new().max_recursion_depth(MAX_DEPTH).enable_ident_escape_syntax(true);
    let expression = parser.parse(text).map_err(|_| "its syntax is broken")?;
    let mut context = environment();
    let mut verdicts = Vec::new();
    for disk in disks {
        context.add_variable_from_value("disk", fields(disk));
        match context.resolve(&expression) {
            Ok(Value::Bool(matches)) => verdicts.push(matches),
            Ok(_) => return Err("it gives neither true nor false".to_owned()),
            Err(error) => return Err(printable(&error.to_string())),
        }
    }
    Ok(verdicts)
}

fn environment<'a>() -> Context<'a, 'a> {
    let mut context = Context::default();
    context.add_variable_from_value("system_disk", false);
    let units = [("kB", "KiB"), ("MB", "MiB"), ("GB", "GiB"), ("TB", "TiB"), ("PB", "PiB"), ("EB", "EiB")];
    for (power, (metric, binary)) in (1..).zip(units) {
        context.add_variable_from_value(metric, 1000u64.pow(power));
        context.add_variable_from_value(binary, 1024u64.pow(power));
    }
    // Adding a function fails only if the crate has it already, as it has `matches` with its feature `regex`.
    let _ = context.add_function("glob", |pattern: Arc<String>, text: Arc<String>| glob(&pattern, &text));
    let _ = context.add_function("matches", matches);
    context
}

fn matches(This(text): This<Arc<String>>, pattern: Arc<String>) -> Result<bool, ExecutionError> {
    let pattern = regex::Regex::new(&pattern).map_err(|error| ExecutionError::function_error("matches", error))?;
    Ok(pattern.is_match(&text))
}

fn fields(disk: &BlockDevice) -> HashMap<&'static str, Value> {
    HashMap::from([
        ("dev_path", disk.path.clone().into()),
        ("size", disk.size.into()),
        ("pretty_size", go::bytes::format(disk.size).into()),
        ("io_size", disk.io_size.into()),
        ("sector_size", disk.sector_size.into()),
        ("readonly", disk.read_only.into()),
        ("cdrom", disk.cdrom.into()),
        ("rotational", disk.rotational.into()),
        ("model", disk.model.clone().into()),
        ("serial", disk.serial.clone().into()),
        ("modalias", disk.modalias.clone().into()),
        ("uuid", disk.uuid.clone().into()),
        ("wwid", disk.wwid.clone().into()),
        ("bus_path", disk.bus_path.clone().into()),
        ("sub_system", disk.sub_system.clone().into()),
        ("transport", disk.transport.clone().into()),
        ("firmware_version", disk.firmware_version.clone().into()),
        ("secondary_disks", disk.secondary_disks.clone().into()),
        ("symlinks", disk.symlinks.clone().into()),
    ])
}
