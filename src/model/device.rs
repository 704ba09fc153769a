//! Devices that a DRA driver publishes for a Node.

use std::collections::BTreeMap;

use super::Quantity;

/// A number of identical devices of one driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Devices {
    pub driver: String,
    pub count: u32,
    pub attributes: BTreeMap<String, Attribute>,
    pub capacity: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(String),
    Version(String),
}
