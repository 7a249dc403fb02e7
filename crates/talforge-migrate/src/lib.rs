//! Moves a project's nodes to a later contract, and proves that their configs still mean the same.
//!
//! Each node's finished config is translated whole, which says what it must become. The fragments are then translated
//! one by one and rendered. Where the two differ, a new default is cancelled or a section is left in its legacy form,
//! and the rendering is repeated until nothing differs.
//!
//! So translating a fragment may go wrong, and the comparison catches it. It cannot catch a wrong row in the table of
//! sections, which both sides use. A test holds that table against what Talos's own code reads from either layout.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.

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
mod survey;
mod template;
#[cfg(test)]
mod tests;

use talforge_config::{Code, Contract, Diagnostic, Diagnostics};
use talforge_project::{Node, Project};

pub use change::{FileChange, Plan, undo_unfinished};
pub use layout::{links, suggest_new_form};

/// Which nodes to move, and how far.
pub struct Request<'a> {
    /// The contract that they are to have. Each node's `talos` must be that release or a later one.
    pub contract: Contract,
    /// Those that have the contract already are passed over.
    pub nodes: &'a [&'a Node],
    /// Also move `machine.network.interfaces`, which ends DHCP on the links that it does not name.
    pub links: bool,
}

/// The changes to make, checked against every node of the project. Nothing is written before [`Plan::write`].
pub fn plan(project: &Project, request: &Request) -> Result<Plan, Diagnostics> {
    let contract = request.contract.known().map_err(|error| refusal(error.to_string()))?;
    let moving: Vec<_> = request.nodes.iter().copied().filter(|node| node.settings.contract < contract).collect();
    let mut errors = Diagnostics::default();
    // In a mixed fleet, nodes that are further on are no mistake. They are one if the request moves nothing.
    if moving.is_empty() {
        for node in request.nodes.iter().filter(|node| node.settings.contract > contract) {
            let error = refusal(format!("a contract only moves forward, and this one is past {contract}"));
            errors.push(error.at(node.location_of("contract")).node(&node.name));
        }
    }
    for node in moving.iter().filter(|node| node.settings.talos.contract() < contract) {
        let error = refusal(format!("Talos {} cannot read contract {contract}", node.settings.talos))
            .help("raise `talos` and roll that out first, or pick other nodes with `-n`");
        errors.push(error.at(node.location_of("talos")).node(&node.name));
    }
    for node in moving.iter().filter(|node| !node.settings.base) {
        let error =
            refusal("a node without a base has the layout that its fragments write, so there is nothing to move")
                .help("edit its whole config, and raise `contract` with it");
        errors.push(error.at(node.location_of("base")).node(&node.name));
    }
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
