//! The Helm chart, under the real helm, promtool and API server.

mod autoscaler_flags;
mod command_line;
mod config;
mod control_plane;
mod helm;
mod install;
mod monitoring;
mod platform;
mod refusals;
mod render;
mod schema;
mod values;
