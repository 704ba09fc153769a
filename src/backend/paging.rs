//! Reads listings from clouds that page by offset over live data, and detects changes cheaply.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::Result;
use crate::model::{Class, CloudError};

const MAX_REPEATS: u32 = 2;
/// Stops a server that always announces another page.
const MAX_PAGES: u32 = 10_000;
/// How often a page is retried after an unknown outcome.
const PAGE_RETRIES: u32 = 4;
/// How often a page is retried while the API budget is used up.
const THROTTLED_PAGE_RETRIES: u32 = 20;
const LONGEST_PAGE_PAUSE: Duration = Duration::from_secs(15);

pub struct Page<T> {
    /// The rows that the caller keeps.
    pub items: Vec<T>,
    /// The number of rows on all pages, kept or not, if the cloud reports it.
    pub total: Option<u64>,
    pub is_last: bool,
}

/// Reads the pages from 1 to the last.
///
/// A delete between two pages shifts a live row past the reader, so the listing is repeated when
/// the total falls on the way. The last attempt is returned even if its total fell too, and the
/// result may hold a row twice.
pub async fn read_all<T, F>(mut read_page: impl FnMut(u32) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<Page<T>>>,
{
    let mut repeats = 0;
    'listing: loop {
        let mut items = Vec::new();
        let mut total = None;

        for number in 1..=MAX_PAGES {
            let page = read_with_retries(number, &mut read_page).await?;
            let has_shrunk = page.total.is_some() && page.total < total;
            if has_shrunk && repeats < MAX_REPEATS {
                repeats += 1;
                continue 'listing;
            }

            total = page.total;
            items.extend(page.items);
            if page.is_last {
                return Ok(items);
            }
        }

        let message = format!("the listing did not end after {MAX_PAGES} pages");
        return Err(CloudError::new(Class::Unknown, message));
    }
}

/// Retries a page after a transient failure, so that the pages before it are not wasted.
async fn read_with_retries<T, F>(number: u32, read: &mut impl FnMut(u32) -> F) -> Result<Page<T>>
where
    F: Future<Output = Result<Page<T>>>,
{
    let mut failures = 0;
    loop {
        let error = match read(number).await {
            Ok(page) => return Ok(page),
            Err(error) => error,
        };

        let retries = match error.class {
            Class::Throttled => THROTTLED_PAGE_RETRIES,
            Class::Unknown => PAGE_RETRIES,
            _ => 0,
        };
        if number == 1 || failures >= retries {
            return Err(error);
        }

        let pause = Duration::from_secs(1 << failures);
        sleep(pause.min(LONGEST_PAGE_PAUSE)).await;
        failures += 1;
    }
}

/// The ids that a listing would return if nobody else had changed anything.
///
/// Comparing it with the total and the newest row of a one-item page detects changes in one call.
#[derive(Default)]
pub struct KnownIds<Id>(Mutex<Option<BTreeSet<Id>>>);

impl<Id: Ord> KnownIds<Id> {
    /// Replaces the ids with those of every row of a listing, ours or not.
    pub fn reset(&self, ids: impl IntoIterator<Item = Id>) {
        *self.0.lock() = Some(ids.into_iter().collect());
    }

    pub fn add(&self, id: Id) {
        if let Some(ids) = &mut *self.0.lock() {
            ids.insert(id);
        }
    }

    pub fn remove(&self, id: &Id) {
        if let Some(ids) = &mut *self.0.lock() {
            ids.remove(id);
        }
    }

    /// The number of rows, or `None` before the first listing.
    pub fn count(&self) -> Option<u64> {
        self.0.lock().as_ref().map(|ids| ids.len() as u64)
    }

    /// Whether the cloud's rows differ from the known ones.
    ///
    /// A delete changes the total. If a create hides that, the newest row is an unknown one.
    pub fn differs(&self, total: u64, newest: Option<&Id>) -> bool {
        let is_known = |id| self.0.lock().as_ref().is_some_and(|ids| ids.contains(id));
        self.count() != Some(total) || newest.is_some_and(|id| !is_known(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists two rows a page, and deletes the first row before each of the first `deletes` second
    /// pages.
    async fn list(mut rows: Vec<u32>, mut deletes: u32) -> (Vec<u32>, u32) {
        let mut calls = 0;
        let listed = read_all(|number| {
            calls += 1;
            if number == 2 && deletes > 0 {
                deletes -= 1;
                rows.remove(0);
            }

            let start = (number as usize - 1) * 2;
            std::future::ready(Ok(Page {
                items: rows.iter().skip(start).take(2).copied().collect(),
                total: Some(rows.len() as u64),
                is_last: start + 2 >= rows.len(),
            }))
        });

        (listed.await.unwrap(), calls)
    }

    #[tokio::test]
    async fn a_falling_total_repeats_the_listing() {
        assert_eq!(list(vec![1, 2, 3, 4, 5], 1).await, (vec![2, 3, 4, 5], 4));
    }

    #[tokio::test]
    async fn the_third_attempt_stands() {
        assert_eq!(list((1..=7).collect(), 9).await, (vec![3, 4, 6, 7], 6));
    }

    #[tokio::test(start_paused = true)]
    async fn a_listing_resumes_at_the_page_that_failed_until_its_retries_are_spent() {
        for (failures, calls, is_whole) in [(2, 5, true), (9, 6, false)] {
            let mut asked = Vec::new();
            let listed = read_all(|number| {
                asked.push(number);
                if number == 2 && asked.len() <= 1 + failures {
                    return std::future::ready(Err(CloudError::new(Class::Unknown, "502")));
                }
                std::future::ready(Ok(Page {
                    items: vec![number],
                    total: Some(3),
                    is_last: number == 3,
                }))
            });

            assert_eq!(listed.await.ok(), is_whole.then(|| vec![1, 2, 3]));
            assert_eq!(asked.len(), calls);
            assert!(!asked[1..].contains(&1));
        }
    }

    #[test]
    fn a_replaced_machine_shows_in_the_newest_row() {
        let roster = KnownIds::default();
        assert!(roster.differs(0, None));

        roster.reset([1, 2]);
        roster.add(3);
        roster.remove(&1);

        assert!(!roster.differs(2, Some(&3)));
        assert!(roster.differs(2, Some(&4)));
        assert!(roster.differs(1, Some(&3)));
    }
}
