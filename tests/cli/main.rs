//! The real program against the simulated clouds.

mod browser;
mod check;
mod demo;
mod page;
mod priorities;
mod render;
mod replacement;
mod requirements;
mod serving;
mod status;
mod trial;
mod world;
