//! Lists and then watches one kind of object at the real API server.
//!
//! kube's own watcher reconnects silently when a connection dies. davit has to know at once that
//! its view is stale, so every wait here has a deadline and every failure ends the stream.

use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::task::yield_now;

use super::api::{OnChange, Result};
use super::link::{with_timeout, with_timeout_of};
use crate::fleet::{Change, Record};
use crate::scheduling::ObjectName;

/// Pages are small, because an object takes 10 kB or more and no RPC is answered while one is parsed.
const OBJECTS_PER_PAGE: u32 = 100;
/// The API server ends each watch after this many seconds, which shows that it is still there.
const WATCH_SECONDS: u32 = 20;
const MAX_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);

/// An object of which davit keeps a record.
pub trait Watched: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {
    /// A field selector for the objects that matter.
    const FIELDS: &str = "";

    fn into_record(self) -> Record;
}

/// Reports every object and then every change, until a call fails.
pub async fn follow<K: Watched>(api: kube::Api<K>, on_change: OnChange<'_>) -> Result<Infallible> {
    let mut version = list(&api, on_change).await?;
    let params = WatchParams::default()
        .fields(K::FIELDS)
        .timeout(WATCH_SECONDS);

    loop {
        let events = with_timeout(api.watch(&params, &version)).await?;
        let mut events = pin!(events);
        on_change(Change::Following);

        while let Some(event) = with_timeout_of(MAX_SILENCE, events.try_next()).await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    version = object.resource_version().unwrap_or_default();
                    on_change(Change::Put(name_of(&object), object.into_record()));
                }
                WatchEvent::Deleted(object) => {
                    version = object.resource_version().unwrap_or_default();
                    on_change(Change::Removed(name_of(&object)));
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }

            // All events of a burst are ready at once, and they must not starve the RPCs on this thread.
            yield_now().await;
        }
    }
}

/// Reports every object, and returns the resourceVersion of the listing.
pub async fn list<K: Watched>(api: &kube::Api<K>, on_change: OnChange<'_>) -> Result<String> {
    let mut params = ListParams::default()
        .fields(K::FIELDS)
        .limit(OBJECTS_PER_PAGE);

    loop {
        let page = with_timeout(api.list(&params)).await?;
        if params.continue_token.is_none() {
            on_change(Change::ListingBegins);
        }
        for object in page.items {
            on_change(Change::Put(name_of(&object), object.into_record()));
        }

        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            on_change(Change::ListingEnds);
            return Ok(page.metadata.resource_version.unwrap_or_default());
        }
    }
}

fn name_of(object: &impl Resource) -> ObjectName {
    ObjectName::new(object.namespace().unwrap_or_default(), object.name_any())
}
