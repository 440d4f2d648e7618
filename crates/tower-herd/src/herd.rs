//! `Herd`: one backend, one fill limit and one handle for a service.

use std::any::type_name;
use std::sync::Arc;
use std::time::Duration;

use http::Extensions;

use crate::backend::{Backend, MemoryBackend};
use crate::config::{self, ConfigError, checked_setter};
use crate::control::Handle;
use crate::engine::{Coalescer, Config, Refreshes};
use crate::key::KeyPart;
use crate::layer::{CacheKeyLayer, CacheLayer, FillConcurrencyLayer};
use crate::values::{Lifetimes, Value, Values};

/// The cache of a whole service. The layers and values that are made from it share its backend, its
/// fill limit and its [`Handle`], so one purge reaches them all.
///
/// Give it its settings first, and then make layers and values from it. Clones are the same herd.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), tower_herd::PurgeError> {
/// use std::time::Duration;
/// use tower_herd::{FillConcurrencyLayer, Herd, Purge};
///
/// let hour = Duration::from_hours(1);
/// let herd = Herd::new().fill_limit(FillConcurrencyLayer::new(8));
///
/// let pages = herd.public().ttl(hour);
/// let prices = herd.values::<u64, u32>("price").ttl(hour);
///
/// herd.handle().purge(Purge::tag("listings")).await?;
/// herd.handle().flush(Duration::from_secs(5)).await?; // before the process ends
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Herd {
    /// Every layer is a clone of this one.
    layer: CacheLayer,
    /// Where values stay if the backend does not begin with memory.
    memory: Arc<std::sync::OnceLock<MemoryBackend>>,
    flights: Coalescer<Value>,
    refreshes: Arc<Refreshes<Value>>,
}

impl Herd {
    /// A herd with 256 MiB of memory and 64 fills at once.
    #[must_use]
    pub fn new() -> Self {
        Self {
            layer: CacheLayer::public(),
            memory: Arc::default(),
            flights: Coalescer::new(),
            refreshes: Arc::default(),
        }
    }

    /// The herd of a process that serves no pages, and purges those of the instances that share `backend`.
    ///
    /// Its first purge logs a warning if nothing is stored in that backend, as under a misspelt namespace.
    ///
    /// # Errors
    ///
    /// If `backend` is not shared between processes. No purge could then reach a page.
    pub fn worker<B: Backend>(backend: B) -> Result<Self, ConfigError> {
        if backend.fleet().is_none() {
            let rule = "a worker's purges reach other processes only through a shared one, such as Redis";
            return Err(ConfigError::new("backend for a worker", type_name::<B>(), rule));
        }
        let herd = Self::new().backend(backend);
        herd.layer.control().expect_other_instances();
        Ok(herd)
    }

    /// Where pages and shared values are kept. Values also stay in its memory, if it begins with a
    /// [`MemoryBackend`], or else in 256 MiB of their own.
    #[must_use]
    pub fn backend(self, backend: impl Backend) -> Self {
        Self { layer: self.layer.backend(backend), ..self }
    }

    /// How many fills, of pages and values together, may run at once.
    #[must_use]
    pub fn fill_limit(self, limit: FillConcurrencyLayer) -> Self {
        Self { layer: self.layer.fill_limit(limit), ..self }
    }

    checked_setter! {
        /// How far the database that fills read may be behind the one that is written.
        /// See [`StaleWhileRevalidateLayer::replica_lag`](crate::StaleWhileRevalidateLayer::replica_lag).
        replica_lag / try_replica_lag(herd, lag: Duration) {
            herd.layer = herd.layer.try_replica_lag(lag)?;
        }
    }

    /// Puts every layer that is made from it in a [dry run](CacheLayer::dry_run). Values have
    /// [a setting of their own](Values::dry_run).
    #[must_use]
    pub fn dry_run(self) -> Self {
        Self { layer: self.layer.dry_run(), ..self }
    }

    /// A layer whose responses everyone shares. See [`CacheLayer::public`].
    #[must_use]
    pub fn public(&self) -> CacheLayer {
        self.layer.clone()
    }

    /// A layer whose responses the members of one tenant share. See [`CacheKeyLayer::per_tenant`].
    #[must_use]
    pub fn per_tenant<T: KeyPart>(
        &self,
        tenant: impl Fn(&Extensions) -> Option<T> + Send + Sync + 'static,
    ) -> CacheLayer {
        self.public().with_keys(CacheKeyLayer::per_tenant(tenant))
    }

    /// A layer under which each user has their own responses. See [`CacheKeyLayer::per_user`].
    #[must_use]
    pub fn per_user<T: KeyPart>(&self, user: impl Fn(&Extensions) -> Option<T> + Send + Sync + 'static) -> CacheLayer {
        self.public().with_keys(CacheKeyLayer::per_user(user))
    }

    /// The cached results of a function from `K` to `V`. `name` tells them from the herd's other
    /// values, in keys and purges on every instance, and is their `layer` label in logs and metrics.
    ///
    /// # Panics
    ///
    /// If [`try_values`](Self::try_values) would fail.
    #[must_use]
    #[track_caller]
    pub fn values<K: KeyPart + Send + 'static, V: Send + Sync + 'static>(&self, name: &str) -> Values<K, V> {
        config::or_panic(self.try_values(name))
    }

    /// [`values`](Self::values), for a name read at run time.
    ///
    /// # Errors
    ///
    /// If `name` is empty, or longer than 128 bytes.
    pub fn try_values<K: KeyPart + Send + 'static, V: Send + Sync + 'static>(
        &self,
        name: &str,
    ) -> Result<Values<K, V>, ConfigError> {
        let name = name.trim();
        if !(1..=128).contains(&name.len()) {
            return Err(ConfigError::new("name of values", name, "it must be from 1 to 128 bytes long"));
        }
        let pages = self.layer.config();
        let memory = pages.store.memory().unwrap_or_else(|| self.memory.get_or_init(MemoryBackend::default));
        let config = Config {
            enabled: Arc::clone(&pages.enabled),
            observer: pages.observer.renamed(name),
            auditor: pages.auditor.sibling(),
            coalescer: Some(self.flights.clone()),
            jitter: pages.jitter,
            limiter: pages.limiter.clone(),
            replica_lag: pages.replica_lag,
            refreshes: Arc::clone(&self.refreshes),
            ..Config::new(pages.store.in_memory(memory.clone()), Lifetimes::default())
        };
        Ok(Values::new(name, config, Arc::clone(self.layer.control()), pages.store.clone()))
    }

    /// The handle that purges, warms and switches every layer and value of the herd, and reads their counters.
    #[must_use]
    pub fn handle(&self) -> Handle {
        self.layer.handle()
    }
}

impl Default for Herd {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Herd {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Herd").field(self.layer.config()).finish()
    }
}
