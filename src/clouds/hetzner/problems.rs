//! Names in a group that the project does not have, and other reasons why a member cannot grow.

use itertools::Itertools;

use super::api::{self, Resource};
use crate::backend::{Result, invalid};
use crate::model::{CloudError, nearest};

/// Gathers a member's faults, so that one check shows them all.
#[derive(Default)]
pub struct Faults(Vec<CloudError>);

impl Faults {
    pub fn take<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|fault| self.0.push(fault)).ok()
    }

    /// A list that could not be read is a fault only for a member that names something in it.
    pub fn list<'a, T>(&mut self, all: &'a Result<T>, wanted: &[String]) -> Option<&'a T> {
        match wanted {
            [] => all.as_ref().ok(),
            _ => self.take(all.as_ref().map_err(Clone::clone)),
        }
    }

    pub fn find_each<'a, T: Resource>(
        &mut self,
        noun: &str,
        all: &'a Result<Vec<T>>,
        of: &[String],
    ) -> Vec<&'a T> {
        let all = self.list(all, of);
        all.map_or_else(Vec::new, |all| self.find_among(noun, all, of))
    }

    pub fn find_among<'a, T: Resource>(
        &mut self,
        noun: &str,
        all: &'a [T],
        of: &[String],
    ) -> Vec<&'a T> {
        let found = of.iter().filter_map(|it| self.take(find(noun, all, it)));
        // One thing may be given both by name and by id.
        found.unique_by(|item| item.id()).collect()
    }

    /// A failed call decides the class, so that an incomplete offer is never taken for a whole one.
    pub fn into_problem(self) -> Option<CloudError> {
        let failed_call = self.0.iter().find(|fault| !fault.class.is_verdict());
        let class = failed_call.or(self.0.first())?.class;
        Some(CloudError::new(class, self.0.iter().join(". ")))
    }
}

pub fn find<'a, T: Resource>(noun: &str, all: &'a [T], reference: &str) -> Result<&'a T> {
    api::pick(all, reference).ok_or_else(|| {
        let near = nearest(reference, all.iter().map(Resource::name));
        invalid(format!("there is no {noun} {reference:?}; {near}"))
    })
}
