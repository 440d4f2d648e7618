//! The handle by which a running cache is steered.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use http_body::Body;
use tokio::time::Instant;

use super::{Control, Purge, PurgeError, Warm, WarmRequests};
use crate::audit::{Explanation, Report};
use crate::backend::{Backend, MemoryBackend, Store};
use crate::http::body::has_content;
use crate::observe::{Event, Stats};

const FLUSH_POLL: Duration = Duration::from_millis(2);

/// Purges, warms and switches a cache, and reports what it has done. Cheap to clone.
///
/// A handle does not own the service, so it can go in the state of the router that it controls.
/// The handler of a write also finds it in the request's extensions.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), tower_herd::PurgeError> {
/// use tower_herd::{CacheLayer, Handle, Purge};
///
/// let (products, search) = (CacheLayer::public(), CacheLayer::public());
/// products.handle().purge(Purge::path("/products/42")).await?;
///
/// let all = Handle::group([products.handle(), search.handle()]);
/// all.disable();
/// assert_eq!(all.stats().purges, 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Handle(Arc<[Arc<Control>]>);

impl Handle {
    pub(crate) fn of(control: &Arc<Control>) -> Self {
        Self(Arc::new([Arc::clone(control)]))
    }

    /// One handle for several layers.
    pub fn group(handles: impl IntoIterator<Item = Self>) -> Self {
        let mut controls: Vec<_> = handles.into_iter().flat_map(|handle| handle.0.to_vec()).collect();
        controls.sort_by_key(Arc::as_ptr);
        controls.dedup_by(|left, right| Arc::ptr_eq(left, right));
        Self(controls.into())
    }

    /// One store for each `id`. Stores can share a purge log and not their memory, or the reverse.
    fn stores_by<Id: Ord>(&self, id: impl Fn(&Store) -> Id) -> Vec<Store> {
        let mut stores: Vec<Store> = self.0.iter().flat_map(|control| control.stores()).collect();
        stores.sort_by_key(&id);
        stores.dedup_by_key(|store| id(store));
        stores
    }

    /// One store for each memory backend.
    pub(super) fn memories(&self) -> Vec<Store> {
        self.stores_by(|store| store.memory().map(MemoryBackend::id))
    }

    /// Purges the backend, for every layer that shares it and on every instance.
    ///
    /// Once this returns, no new request gets the old value from this instance or from the shared
    /// backend. It costs the same whatever it covers, and works while the cache is switched off.
    ///
    /// # Errors
    ///
    /// If the name is invalid, or a shared backend could not be reached. In the second case the
    /// purge holds here, and is sent when the backend is back.
    pub async fn purge(&self, purge: Purge) -> Result<(), PurgeError> {
        let purge = purge.resolve()?;
        self.0.iter().for_each(|control| control.observer.lock().count(Event::Purge));
        let deliveries: Vec<_> =
            self.stores_by(|store| store.log().id()).iter().map(|store| store.purge(&purge)).collect();
        join_all(deliveries).await.into_iter().collect::<Result<(), _>>()?;
        if self.0.iter().any(|control| control.expects_other_instances.swap(false, Ordering::Relaxed)) {
            Box::pin(self.warn_if_unused()).await;
        }
        Ok(())
    }

    async fn warn_if_unused(&self) {
        for store in self.stores_by(|store| store.log().id()) {
            if let Some(fleet) = store.shared().and_then(Backend::fleet)
                && fleet.is_unused().await.unwrap_or(false)
            {
                tracing::warn!(
                    "nothing is stored in this worker's backend, so its purges may reach no page. \
                     Check that its address and its namespace are those of the service"
                );
            }
        }
    }

    /// Waits until every purge that was made here has reached the shared backend, and every write
    /// that failed or whose client left has made its own. Await it before the process ends, once the server has stopped.
    ///
    /// # Errors
    ///
    /// [`PurgeError::Undelivered`], with how many remain, if that takes longer than `timeout`.
    pub async fn flush(&self, timeout: Duration) -> Result<(), PurgeError> {
        let (began, stores) = (Instant::now(), self.stores_by(|store| store.log().id()));
        loop {
            // The writes first, because one that ends leaves its purge to be delivered.
            let writes: usize = self.0.iter().map(|control| control.unfinished_writes()).sum();
            match writes + stores.iter().map(Store::undelivered_purges).sum::<usize>() {
                0 => return Ok(()),
                count if began.elapsed() >= timeout => return Err(PurgeError::Undelivered { count }),
                _ => tokio::time::sleep(FLUSH_POLL).await,
            }
        }
    }

    /// Switches the cache off in this process: nothing is read from the store, written to it or
    /// shared. The fill limit stays on, and so do purges.
    pub fn disable(&self) {
        self.switch(false);
    }

    /// Switches the cache back on.
    pub fn enable(&self) {
        self.switch(true);
    }

    fn switch(&self, enabled: bool) {
        for control in self.0.iter().filter(|control| control.enabled.swap(enabled, Ordering::SeqCst) != enabled) {
            tracing::info!(layer = control.observer.lock().name(), enabled, "the cache was switched");
        }
    }

    /// Whether every layer of this handle is on.
    #[must_use]
    pub fn is_enabled(&self) -> bool {
        self.0.iter().all(|control| control.enabled.load(Ordering::SeqCst))
    }

    /// The counters, summed over the handle's layers.
    #[must_use]
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        self.0.iter().for_each(|control| control.observer.lock().add_to(&mut stats));
        for usage in self.memories().iter().map(Store::usage) {
            stats.entries += usage.entries;
            stats.bytes += usage.bytes;
            stats.evictions += usage.evictions;
        }
        stats.backend_errors = self.stores_by(Store::id).iter().map(Store::errors).sum();
        stats
    }

    /// For each route: its hit ratio, why requests were not cached, its mismatches and its busiest keys,
    /// each with what to change. It covers this process since it began.
    ///
    /// ```
    /// let cache = tower_herd::CacheLayer::public().dry_run();
    /// println!("{}", cache.handle().report());
    /// ```
    #[must_use]
    pub fn report(&self) -> Report {
        Report::new(self.0.iter().flat_map(|control| control.ledger.report()).collect())
    }

    /// What the cache would do with `request`, and why. It runs no handler and changes nothing.
    ///
    /// No middleware runs either, so give the request the host, the headers and the extensions that it has
    /// when it gets to the layer. `None` if no layer of this handle is in a service. A stack that is
    /// made by hand is known only once it has had a request.
    ///
    /// ```
    /// # async fn run(handle: tower_herd::Handle) -> Result<(), http::Error> {
    /// let request = http::Request::get("/products/42").header("host", "shop.example").body(String::new())?;
    /// if let Some(explanation) = handle.explain(request).await {
    ///     println!("{explanation}");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn explain<B: Body>(&self, request: Request<B>) -> Option<Explanation> {
        let (head, has_content) = {
            let (head, body) = request.into_parts();
            (head, has_content(&body))
        };
        for route in self.0.iter().filter_map(|control| control.ledger.route_of(head.uri.path())) {
            if let Some(explaining) = route.layer.as_ref().and_then(|layer| layer.explain(head.clone(), has_content)) {
                return Some(Explanation { route: Some(route.name.to_string()), ..explaining.await });
            }
        }
        // Its route has not been sampled, so the likeliest layer is one that has a copy for it.
        let mut layers: Vec<_> = self.0.iter().flat_map(|control| control.ledger.layers()).collect();
        layers.sort_by_key(|layer| layer.id().map(|[config, policy, depth]| [depth, config, policy]));
        layers.dedup_by_key(|layer| layer.id());
        let explanations = join_all(layers.iter().filter_map(|layer| layer.explain(head.clone(), has_content))).await;
        explanations.into_iter().min_by_key(|explanation| explanation.copy.is_none())
    }

    /// Fills the keys of `requests`, an iterator or a stream, by sending them through `service`.
    /// Nothing happens until the result is awaited.
    pub fn warm<'a, S, B, Kind>(&self, service: S, requests: impl WarmRequests<'a, B, Kind>) -> Warm<'a, S, B> {
        Warm::new(self.clone(), service, requests.into_stream())
    }
}
