//! Checks the repository's Markdown files against the program, the chart and one another.
//!
//! `UPDATE_DOCS=1 cargo test --test manual` rewrites the generated parts of the reference.

mod command_lines;
mod generated;
mod links;
mod page;
mod program;
mod source_paths;
mod yaml_blocks;
