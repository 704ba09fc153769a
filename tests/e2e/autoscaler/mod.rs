//! Tests under the real cluster-autoscaler. `.ci/run` knows them by this module's name.

mod bill;
mod chart;
mod choice;
mod cks;
mod cloudstack;
mod cost;
mod defaults;
mod failover;
mod fence;
mod hetzner;
mod lifecycle;
mod live;
mod on_call;
mod once;
mod replacement;
mod sizes;
mod take_over;
mod tutorial;
