//! The real program against the simulated clouds.

mod browser;
mod check;
mod controls;
mod demo;
mod field;
mod init;
mod page;
mod pipeline;
mod plan;
mod priorities;
mod purge;
mod render;
mod replacement;
mod requirements;
mod serving;
mod setup;
mod status;
mod trial;
mod world;
