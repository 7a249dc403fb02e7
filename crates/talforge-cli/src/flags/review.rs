//! The flag of the commands that review a project.

use clap::Args;

#[derive(Args, Clone, Copy, Default)]
pub struct Review {
    /// Ask the project's secret stores, which runs the programs that it names
    #[arg(long)]
    pub resolve: bool,
}
