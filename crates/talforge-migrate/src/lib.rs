//! Moves a project's nodes to a later contract, and proves that their configs still mean the same.
//!
//! Each node's finished config is translated whole, which says what it must become. The fragments are then translated
//! one by one and rendered. Where the two differ, a new default is cancelled or a section is left in its legacy form,
//! and the rendering is repeated until nothing differs.

mod change;
mod compare;
mod fragment;
mod json_patch;
mod layout;
mod manifest;
mod remedy;
mod report;
mod roots;
mod solver;
mod subject;
mod template;
#[cfg(test)]
mod tests;

use talforge_config::{Code, Contract, Diagnostic, Diagnostics};
use talforge_project::{Node, Project};

pub use change::{FileChange, Plan};
pub use layout::links;

pub struct Request<'a> {
    pub contract: Contract,
    pub nodes: &'a [&'a Node],
    /// Also move `machine.network.interfaces`, which ends DHCP on the links that it does not name.
    pub links: bool,
}

/// The changes to make. Nothing is written.
pub fn plan(project: &Project, request: &Request) -> Result<Plan, Diagnostics> {
    let contract = request.contract.known().map_err(|error| refusal(error.to_string()))?;
    let moving: Vec<_> = request.nodes.iter().copied().filter(|node| node.settings.contract < contract).collect();
    let ahead =
        request.nodes.iter().filter(|node| moving.is_empty() && node.settings.contract > contract).map(|node| {
            refusal(format!("a contract only moves forward, and this one is past {contract}"))
                .at(node.location_of("contract"))
                .node(&node.name)
        });
    let too_old = moving.iter().filter(|node| node.settings.talos.contract() < contract).map(|node| {
        refusal(format!("Talos {} cannot read contract {contract}", node.settings.talos))
            .at(node.location_of("talos"))
            .node(&node.name)
            .help("raise `talos` and roll that out first, or pick other nodes with `-n`")
    });
    let errors: Diagnostics = ahead.chain(too_old).collect();
    if !errors.is_empty() {
        return Err(errors.grouped());
    }
    if moving.is_empty() {
        return Ok(Plan::empty(project));
    }
    solver::solve(project, &Request { nodes: &moving, ..*request }).map_err(|errors| project.redact(errors).grouped())
}

fn refusal(message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(Code::MIGRATE, message)
}
