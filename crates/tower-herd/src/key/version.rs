//! A version of the data that joins the key, and the probes that read it.

use std::fmt;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::part::encode_hash;
use crate::BoxError;
use crate::backend::CacheKey;
use crate::clock::Moment;
use crate::config::{self, checked_setter};
use crate::expiring::Expiring;
use crate::single_flight::{Leader, Role, SingleFlight};
use crate::task;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_LIMIT: usize = 8;
const MAX_GROUPS: usize = 1 << 16;
/// A longer version is digested, so that it cannot push a key past its limit.
const LONGEST_VERSION: usize = 64;

type Read = dyn Fn(&Parts) -> BoxFuture<'static, Result<Vec<u8>, BoxError>> + Send + Sync;
type Grouping = dyn Fn(&Parts) -> Vec<u8> + Send + Sync;
/// The tenant, and what else the requests that share a probe have in common.
type Group = (Vec<u8>, Vec<u8>);

/// Reads a version of the data for each request, such as a counter that every write raises in its
/// own transaction. The version joins the key, so the cache is as current as that version.
///
/// Requests for one key share probes, but only a probe that began after they arrived. If it fails,
/// the store is left alone, and the request is answered by a coalesced, limited fill.
///
/// ```
/// use std::time::Duration;
/// use tower_herd::{CacheLayer, DataVersion};
///
/// # async fn read_counter() -> std::io::Result<i64> { Ok(7) }
/// let version = DataVersion::new(|_request| read_counter()).shared_by(|_request| ());
/// let cache = CacheLayer::public().ttl(Duration::from_hours(1)).data_version(version);
/// ```
#[derive(Clone)]
pub struct DataVersion {
    read: Arc<Read>,
    grouping: Option<Arc<Grouping>>,
    interval: Duration,
    timeout: Duration,
    permits: Arc<Semaphore>,
    probes: Arc<Probes>,
}

struct Probes {
    /// Each gives `None` if it fails, and shows its waiters whether it has begun.
    under_way: SingleFlight<Group, Option<Bytes>, HasBegun>,
    recent: Mutex<Expiring<Group, Bytes>>,
    failing: AtomicBool,
}

type HasBegun = Arc<AtomicBool>;

impl Default for Probes {
    fn default() -> Self {
        Self { under_way: SingleFlight::new(MAX_GROUPS), recent: Mutex::default(), failing: AtomicBool::new(false) }
    }
}

impl DataVersion {
    /// `read` is given the request's head, and returns a future of the version.
    pub fn new<F, V, E>(read: impl Fn(&Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
        V: Hash,
        E: Into<BoxError>,
    {
        Self {
            read: Arc::new(move |head: &Parts| {
                read(head).map(|version| version.map(|version| encode_hash(&version)).map_err(Into::into)).boxed()
            }),
            grouping: None,
            interval: Duration::ZERO,
            timeout: DEFAULT_TIMEOUT,
            permits: Arc::new(Semaphore::new(DEFAULT_LIMIT)),
            probes: Arc::default(),
        }
    }

    /// Lets requests for different keys share a probe when `group` gives them the same value.
    /// `|_| ()` suits one version for all. Different tenants or users never share one.
    #[must_use]
    pub fn shared_by<T: Hash>(self, group: impl Fn(&Parts) -> T + Send + Sync + 'static) -> Self {
        Self { grouping: Some(Arc::new(move |head: &Parts| encode_hash(&group(head)))), probes: Arc::default(), ..self }
    }

    checked_setter! {
        /// Reuses a version for this long after its probe began. Responses may then be that much
        /// out of date. Default: zero.
        interval / try_interval(version, interval: Duration) {
            version.interval = config::duration("probe interval", interval)?;
            version.probes = Arc::default();
        }
    }

    checked_setter! {
        /// How long a probe may take. A request waits twice that at most. Default: 1 s.
        timeout / try_timeout(version, timeout: Duration) {
            version.timeout = config::positive_duration("probe timeout", timeout)?;
        }
    }

    checked_setter! {
        /// How many probes may run at once. Default: 8.
        limit / try_limit(version, limit: usize) {
            version.permits = Arc::new(Semaphore::new(config::positive("probe limit", limit)?.min(Semaphore::MAX_PERMITS)));
        }
    }

    /// The version for a request, or `None` if it could not be read.
    pub(crate) async fn read_for(&self, head: &Parts, key: &CacheKey) -> Option<Bytes> {
        let common = self.grouping.as_ref().map_or_else(|| key.as_bytes().to_vec(), |grouping| grouping(head));
        let group = (key.identity().unwrap_or_default().to_vec(), common);
        match self.recent(&group) {
            Some(recent) => Some(recent),
            None => tokio::time::timeout(self.timeout * 2, self.share_probe(group, head)).await.ok()?,
        }
    }

    fn recent(&self, group: &Group) -> Option<Bytes> {
        if self.interval.is_zero() { None } else { self.probes.recent.lock().get(group).cloned() }
    }

    /// Waits for a probe that begins after this call.
    async fn share_probe(&self, group: Group, head: &Parts) -> Option<Bytes> {
        let mut may_be_older = true;
        loop {
            let has_begun = HasBegun::default();
            let (waiter, is_older) = match self.probes.under_way.join(group.clone(), || Arc::clone(&has_begun)) {
                Role::Refused => return None,
                Role::Waiter(waiter, has_begun) => (waiter, may_be_older && has_begun.load(Ordering::SeqCst)),
                Role::Leader(leader) => {
                    let waiter = leader.waiter();
                    task::spawn(self.clone().probe(group.clone(), head.clone(), leader, has_begun));
                    (waiter, false)
                }
            };
            if let Some(version) = waiter.result().await.filter(|_| !is_older) {
                return version;
            }
            may_be_older = false;
        }
    }

    async fn probe(
        self,
        group: Group,
        head: Parts,
        leader: Leader<Group, Option<Bytes>, HasBegun>,
        has_begun: HasBegun,
    ) {
        // The permit comes first, so that a probe stays open to newcomers until it really begins.
        let _permit = self.permits.acquire().await;
        if !leader.has_waiters() {
            return;
        }
        has_begun.store(true, Ordering::SeqCst);
        if let Some(recent) = self.recent(&group) {
            return leader.finish(|| Some(recent));
        }
        let until = Moment::now() + self.interval;
        let version = self.read_within_timeout(head).await;
        if let Some(version) = version.clone().filter(|_| !self.interval.is_zero()) {
            self.probes.recent.lock().insert(group, version, until);
        }
        leader.finish(|| version);
    }

    async fn read_within_timeout(&self, head: Parts) -> Option<Bytes> {
        let read = AssertUnwindSafe(async move { (self.read)(&head).await }).catch_unwind();
        let version = match tokio::time::timeout(self.timeout, read).await {
            Ok(version) => version.unwrap_or_else(|_| Err("it panicked".into())),
            Err(_) => Err(format!("it took more than {:?}", self.timeout).into()),
        };
        let was_failing = self.probes.failing.swap(version.is_err(), Ordering::Relaxed);
        match version {
            Ok(version) if version.len() > LONGEST_VERSION => {
                Some([&b"#"[..], blake3::hash(&version).as_bytes()].concat().into())
            }
            Ok(version) => Some(version.into()),
            Err(_) if was_failing => None,
            Err(error) => {
                tracing::warn!(%error, "the data version could not be read; such requests are not answered from the store");
                None
            }
        }
    }
}

impl fmt::Debug for DataVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataVersion")
            .field("interval", &self.interval)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
