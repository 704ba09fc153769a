//! A Node, as far as it decides which pods can run on it.

use super::Labels;
use crate::model::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Text,
    pub labels: Labels,
}
