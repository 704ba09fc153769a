//! Collects the reasons why a member cannot be ordered, such as names that the project does not
//! have.

use itertools::Itertools;

use super::api::{self, Resource};
use crate::backend::{Result, invalid};
use crate::model::{CloudError, nearest};

/// All the problems of one member, so that a single check can report them together.
#[derive(Default)]
pub struct Problems(Vec<CloudError>);

impl Problems {
    /// Returns the value, or records the error.
    pub fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.0.push(problem);
                None
            }
        }
    }

    /// Returns a listing if it could be read. A failed one is a problem only for a member that
    /// refers to something in it.
    pub fn check_listing<'a, T>(
        &mut self,
        listing: &'a Result<T>,
        references: &[String],
    ) -> Option<&'a T> {
        if let Err(error) = listing
            && !references.is_empty()
        {
            self.0.push(error.clone());
        }
        listing.as_ref().ok()
    }

    /// Like `find_among`, for a listing that may have failed.
    pub fn find_each<'a, T: Resource>(
        &mut self,
        noun: &str,
        listing: &'a Result<Vec<T>>,
        references: &[String],
    ) -> Vec<&'a T> {
        match self.check_listing(listing, references) {
            Some(all) => self.find_among(noun, all, references),
            None => Vec::new(),
        }
    }

    /// Returns the resources that exist, and records a problem for each that does not.
    pub fn find_among<'a, T: Resource>(
        &mut self,
        noun: &str,
        all: &'a [T],
        references: &[String],
    ) -> Vec<&'a T> {
        references
            .iter()
            .filter_map(|reference| self.check(find(noun, all, reference)))
            // The config may give one resource both by name and by id.
            .unique_by(|resource| resource.id())
            .collect()
    }

    /// Joins the problems into one error.
    ///
    /// A failed call decides its class, so that an incomplete offer is never taken for a final one.
    pub fn into_error(self) -> Option<CloudError> {
        let failed_call = self.0.iter().find(|problem| !problem.class.is_final());
        let class = failed_call.or(self.0.first())?.class;
        Some(CloudError::new(class, self.0.iter().join(". ")))
    }
}

/// Finds a resource by name or id. The error suggests the most similar names.
pub fn find<'a, T: Resource>(noun: &str, all: &'a [T], reference: &str) -> Result<&'a T> {
    api::pick(all, reference).ok_or_else(|| {
        let suggestions = nearest(reference, all.iter().map(Resource::name));
        invalid(format!("there is no {noun} {reference:?}; {suggestions}"))
    })
}
