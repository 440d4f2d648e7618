//! Cached values: the protection that pages have, for any async function.

mod check;
#[cfg(feature = "serde")]
mod codec;
mod error;
mod kind;
#[cfg(feature = "serde")]
mod shape;
#[cfg(feature = "serde")]
mod shared;

use std::any::type_name;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{Request, Response, Uri};
use tower::util::BoxCloneService;

pub use self::error::ValueError;
use self::kind::{Found, Function, Made};
pub(crate) use self::kind::{Lifetimes, Value};
use crate::BoxError;
use crate::audit::Sample;
use crate::backend::{CacheKey, KeyBuf, Label, Object, Scope, Store};
use crate::clock::Moment;
use crate::config::{self, checked_setter};
use crate::control::{Control, Handle, Purge, PurgeError, Warm};
use crate::engine::{self, Answer, Carried, Config, Dependency, Purpose};
use crate::key::{self, KeyPart};
use crate::observe::{Outcome, Reason};
use crate::purge::{Scopes, named_tag, note_name};

/// What a value is taken to hold beyond `size_of`, when nothing says better.
const ASSUMED_HEAP_BYTES: usize = 4 << 10;

type Tagger<K, V> = Arc<dyn Fn(&K, &V) -> Scopes + Send + Sync>;
type Weigher<V> = Arc<dyn Fn(&V) -> usize + Send + Sync>;
type Decoder = fn(&[u8]) -> Option<Arc<dyn std::any::Any + Send + Sync>>;
type Encoder<V> = fn(&V) -> Result<Bytes, BoxError>;

/// The cached results of one async function, by key. Make it with [`Herd::values`](crate::Herd::values),
/// and keep it in your state: it is cheap to clone.
///
/// A value has what a page has: one fill for all who ask at once, a stale copy during a refresh or a
/// failure, jitter, the herd's fill limit and its purges. A page or a value whose fill reads it is
/// purged with it, and does not outlive it. A clone that a fill makes reads for that fill in any task,
/// so give such a clone to a task that you spawn.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
/// use tower_herd::Herd;
///
/// struct Product { name: String }
/// # async fn load(_: u64) -> std::io::Result<Product> { Ok(Product { name: "Anvil".into() }) }
///
/// let products = Herd::new().values::<u64, Product>("product").ttl(Duration::from_hours(1));
/// let product = products.get_or_fill(42, || load(42)).await?;
/// assert_eq!(product.name, "Anvil");
/// products.purge(42).await?;
/// # Ok(()) }
/// ```
pub struct Values<K, V>(Arc<Settings<K, V>>, Carried);

struct Settings<K, V> {
    config: Arc<Config<Value>>,
    control: Arc<Control>,
    name: Arc<str>,
    /// A digest of the type of the values and of all salts.
    salt: [u8; 16],
    tags: Option<Tagger<K, V>>,
    size: Option<Weigher<V>>,
    codec: Option<(Encoder<V>, Decoder)>,
    /// Set if copies are checked.
    equal: Option<check::Equal>,
    /// The herd's store, whose shared tier the values use once they are shared.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    herd: Store,
}

impl<K: KeyPart + Send + 'static, V: Send + Sync + 'static> Values<K, V> {
    pub(crate) fn new(name: &str, config: Config<Value>, control: Arc<Control>, herd: Store) -> Self {
        note_name(Scope::values(name.as_bytes()), format!("values {name}").as_bytes());
        let (config, name) = (Arc::new(config), name.into());
        let settings =
            Settings { config, control, name, salt: [0; 16], tags: None, size: None, codec: None, equal: None, herd };
        // Two types under one name must not be taken for each other.
        Self(Arc::new(settings), Carried::default()).salt(type_name::<V>())
    }

    fn settings_mut(&mut self) -> &mut Settings<K, V> {
        Arc::make_mut(&mut self.0)
    }

    fn config_mut(&mut self) -> &mut Config<Value> {
        Arc::make_mut(&mut self.settings_mut().config)
    }

    checked_setter! {
        /// How long a value is fresh. Without it, callers who ask at once share a run, and nothing is stored.
        ttl / try_ttl(values, ttl: Duration) {
            values.config_mut().rules.ttl = Some(config::duration("ttl", ttl)?);
        }
    }

    checked_setter! {
        /// How long past its expiry a value is given out while one refresh runs. Default: a tenth of
        /// `ttl`, and 5 minutes at most.
        stale_for / try_stale_for(values, window: Duration) {
            values.config_mut().rules.stale_for = Some(config::duration("stale_for", window)?);
        }
    }

    checked_setter! {
        /// How long past its expiry a value is given out in place of an error. Default: as `stale_for`.
        stale_if_error / try_stale_if_error(values, window: Duration) {
            values.config_mut().rules.stale_if_error = Some(config::duration("stale_if_error", window)?);
        }
    }

    checked_setter! {
        /// Multiplies each lifetime by a random factor between `1 - spread` and 1. Default: 0.2.
        jitter / try_jitter(values, spread: f64) {
            values.config_mut().jitter = config::fraction("jitter", spread)?;
        }
    }

    checked_setter! {
        /// How long a caller may wait for a fill. Past it the function's future is dropped. Default: 60 s.
        fill_timeout / try_fill_timeout(values, timeout: Duration) {
            values.config_mut().fill_timeout = config::positive_duration("fill_timeout", timeout)?;
        }
    }

    /// Adds a constant to every key, such as a [`source_hash!`](crate::source_hash). A new salt leaves
    /// the old values behind, and purges reach those of every salt. Salts add up.
    #[must_use]
    pub fn salt(mut self, salt: impl AsRef<[u8]>) -> Self {
        self.settings_mut().salt = key::add_salt(self.0.salt, salt.as_ref());
        self
    }

    /// Gives each value the tags by which [`Purge::tag`] finds it, and all that was made from it.
    #[must_use]
    pub fn tags<I>(mut self, tags: impl Fn(&K, &V) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        let scopes = move |key: &K, value: &V| {
            tags(key, value).into_iter().map(|tag| named_tag(tag.as_ref().as_bytes().trim_ascii())).collect()
        };
        self.settings_mut().tags = Some(Arc::new(scopes));
        self
    }

    /// Says how many bytes a value holds on the heap, for the memory budget. Default: the length of
    /// its encoding if it is shared, or else 4 KiB. Set it for values that are much larger.
    #[must_use]
    pub fn size_with(mut self, size: impl Fn(&V) -> usize + Send + Sync + 'static) -> Self {
        self.settings_mut().size = Some(Arc::new(size));
        #[cfg(feature = "serde")]
        self.attach_shared_tier();
        self
    }

    /// Keeps the values in the herd's shared backend too, so that the fleet makes one fill for a key.
    /// It does nothing in a herd that has none.
    ///
    /// A value that another release wrote with other fields, variants or types is a miss. Serde
    /// cannot see a change of meaning, or a field that it skips: use a [`salt`](Self::salt) for those.
    #[cfg(feature = "serde")]
    #[must_use]
    pub fn shared(mut self) -> Self
    where
        V: serde::Serialize + serde::de::DeserializeOwned,
    {
        if self.0.herd.shared().is_none() {
            return self;
        }
        self.settings_mut().codec = Some((codec::encode::<V>, codec::decode::<V>));
        self.attach_shared_tier();
        // Memory may also hold the same values unshared, and those have no encoding.
        self.salt("shared")
    }

    /// Makes the shared tier decode and weigh values as the settings now say, if they are shared.
    #[cfg(feature = "serde")]
    fn attach_shared_tier(&mut self) {
        let Some((backend, (_, decode))) = self.0.herd.shared().cloned().zip(self.0.codec) else { return };
        let weigh = self.0.size.clone();
        let open = move |encoded: &[u8]| {
            let value = decode(encoded)?;
            let on_heap = weigh.as_ref().zip(value.downcast_ref()).map_or(encoded.len(), |(weigh, value)| weigh(value));
            Some(Object { value, size: size_of::<V>().saturating_add(on_heap) })
        };
        let config = self.config_mut();
        config.store = config.store.with_shared(Arc::new(shared::Decoding::new(backend, Arc::new(open))));
    }

    /// Shares nothing, and learns what it would have done, as [`CacheLayer::dry_run`](crate::CacheLayer::dry_run)
    /// does. Every call runs its own function, in its own task. The values are kept, but only to be compared.
    #[must_use]
    pub fn dry_run(mut self) -> Self
    where
        V: PartialEq,
    {
        self.settings_mut().equal = Some(check::equal::<V>);
        self.config_mut().auditor.dry_run();
        self
    }

    /// The value for `key`. If no copy can be used, `fill` makes it, once for all who ask meanwhile.
    ///
    /// `fill` runs in a task of its own, so that it outlives a caller who leaves. It may be dropped
    /// without being called, or be called after this returns, to refresh a stale copy.
    ///
    /// # Errors
    ///
    /// If the fill fails, and no stale copy may be given in its place.
    pub async fn get_or_fill<F, E>(
        &self,
        key: K,
        fill: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Arc<V>, ValueError>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let sample = self.0.config.auditor.sample(|ledger| ledger.route(&self.0.name, || None));
        match self.hit(&key, sample.as_ref()) {
            Some(value) => Ok(value),
            // Boxed, so that a hit does not carry room for it.
            None => Box::pin(self.serve(key, Purpose::Client, sample, fill)).await.1,
        }
    }

    #[inline]
    fn hit(&self, key: &K, sample: Option<&Sample>) -> Option<Arc<V>> {
        let config = &*self.0.config;
        let may_hit = config.enabled.load(Ordering::Relaxed) && !sample.is_some_and(|sample| sample.is_checked);
        let (memory, now) = (config.store.memory().filter(|_| may_hit)?.reader(), Moment::now());
        let mut buffer = KeyBuf::default();
        self.write_key(key, &mut buffer);
        let slot = engine::hit(&memory, config.store.log(), &mut buffer, now, |_, _| {})?;
        let value = Arc::clone(slot.value()?).downcast().ok()?;
        config.observer.hit(CacheKey::describe(buffer.as_bytes()), now);
        if let Some(sample) = sample {
            sample.count(Outcome::HIT, buffer.as_bytes(), Vec::new());
        }
        self.1.note(config.store.log(), slot.scopes(), || slot.life());
        Some(value)
    }

    #[inline]
    fn write_key(&self, key: &K, buffer: &mut KeyBuf) {
        buffer.part(Label::Salt, &self.0.salt);
        buffer.part(Label::Value, self.0.name.as_bytes());
        buffer.part_with(Label::Custom, |buffer| key::write(key, buffer));
    }

    /// One that is too long is left out, and the value then bypasses.
    fn key_of(&self, key: &K) -> (CacheKey, Option<Reason>) {
        let mut buffer = KeyBuf::default();
        self.write_key(key, &mut buffer);
        let is_too_long = buffer.is_too_long();
        if is_too_long {
            buffer = KeyBuf::default();
            buffer.part(Label::Value, self.0.name.as_bytes());
        }
        (buffer.to_key(), is_too_long.then_some(Reason::KeyTooLong))
    }

    async fn serve<F, E>(
        &self,
        key: K,
        purpose: Purpose,
        sample: Option<Sample>,
        fill: impl FnOnce() -> F + Send + 'static,
    ) -> (Outcome, Result<Arc<V>, ValueError>)
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let Settings { config, control, name, equal, .. } = &*self.0;
        let (log, nesting) = (config.store.log(), self.1.resume());
        control.register();
        let (cache_key, too_long) = self.key_of(&key);
        // A page that gives up on the value, or does without it, is still to be made again when it changes.
        nesting.note(Dependency::on_value(log, &cache_key.scopes(), None));
        let settings = Arc::clone(&self.0);
        let function = Function(Box::pin(async move {
            let value = fill().await.map_err(Into::into);
            Ok::<_, Infallible>(value.map(|value| settings.describe(&key, value)))
        }));
        let bypass = too_long.or((!config.enabled.load(Ordering::Relaxed)).then_some(Reason::Disabled));
        let request = engine::Request::new(
            config.for_dry_run().unwrap_or_else(|| Arc::clone(config)),
            Value,
            cache_key.clone(),
            log.clone(),
            nesting.clone(),
        );
        let Answer { outcome, result: Ok(found) } = match (request.map(Arc::new), bypass) {
            (Ok(request), None) => match sample.clone().filter(|sample| sample.is_checked).zip(*equal) {
                Some((sample, equal)) => Box::pin(check::serve(request, sample, equal, function)).await,
                None => engine::serve(&request, purpose, function).await,
            },
            (Ok(request), Some(reason)) if !config.auditor.is_dry_run() => {
                Box::pin(engine::bypass(request, reason, function)).await
            }
            // There is no runtime for a fill, this call is already inside the fill of its key, or a dry run must shed nobody.
            (Err(reason), _) | (_, Some(reason)) => {
                config.observer.bypass(reason, Vec::new);
                let Ok(made) = nesting.clone().scope(function.0).await;
                let found = made.map(|Made { object, tags, .. }| {
                    Found::unstored(object.value, cache_key.scopes().into_iter().chain(tags).collect())
                });
                (Outcome::bypass(reason), found.map_err(|error| ValueError::Function(error.into()).into())).into()
            }
        };
        sample.iter().for_each(|sample| sample.count(outcome, cache_key.as_bytes(), Vec::new()));
        match &found {
            Ok(found) => nesting.note(Dependency::on_value(log, &found.scopes, Some(&found.life))),
            Err(failure) => nesting.note_fill(&failure.nesting),
        }
        let other_type =
            |_| ValueError::Function(BoxError::from(format!("two types of value are named {name:?}")).into());
        (outcome, found.map_err(|failure| failure.error).and_then(|found| found.value.downcast().map_err(other_type)))
    }

    /// Purges the value for `key`, and every page and value that was made from it, on every instance.
    ///
    /// # Errors
    ///
    /// As [`Handle::purge`].
    pub async fn purge(&self, key: K) -> Result<(), PurgeError> {
        let purge = self.purge_of(&key);
        drop(key);
        Handle::of(&self.0.control).purge(purge).await
    }

    /// The purge of the value for `key`, to make [soft](Purge::soft) or to return from a write in [`Purges`](crate::Purges).
    pub fn purge_of(&self, key: &K) -> Purge {
        Purge::hard([Scope::value(self.0.name.as_bytes(), &key::encode(key))])
    }

    /// The purge of all these values.
    pub fn purge_of_all(&self) -> Purge {
        Purge::hard([Scope::values(self.0.name.as_bytes())])
    }

    /// Fills `keys` before an instance takes traffic, as [`Handle::warm`] does pages. Nothing happens
    /// until the result is awaited. The settings for hosts, headers and extensions do not apply.
    pub fn warm<'a, F, E>(
        &self,
        keys: impl IntoIterator<Item = K, IntoIter: Send + 'a>,
        fill: impl Fn(K) -> F + Clone + Send + 'static,
    ) -> Warm<'a, BoxCloneService<Request<K>, Response<()>, ValueError>, K>
    where
        K: Clone,
        F: Future<Output = Result<V, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let values = self.clone();
        let service = tower::service_fn(move |request: Request<K>| {
            let (values, fill, key) = (values.clone(), fill.clone(), request.into_body());
            async move {
                let (outcome, value) = values.serve(key.clone(), Purpose::WarmUp, None, move || fill(key)).await;
                let mut response = Response::new(());
                outcome.stamp(response.headers_mut());
                value.map(|_| response)
            }
        });
        let uri = Uri::try_from(format!("/{}", self.0.name)).unwrap_or_default();
        let requests = futures_util::stream::iter(keys).map(move |key| {
            let mut request = Request::new(key);
            *request.uri_mut() = uri.clone();
            request
        });
        Handle::of(&self.0.control).warm(BoxCloneService::new(service), requests)
    }
}

impl<K: KeyPart + Send + 'static, V: PartialEq + Send + Sync + 'static> Values<K, V> {
    checked_setter! {
        /// Runs the function of this share of hits behind the caller, and drops a copy that differs, as
        /// [`CacheLayer::verify`](crate::CacheLayer::verify) does. Default: 0.
        verify / try_verify(values, fraction: f64) {
            values.settings_mut().equal = Some(check::equal::<V>);
            values.config_mut().auditor.verify(config::fraction("share to verify", fraction)?);
        }
    }
}

impl<K, V: Send + Sync + 'static> Settings<K, V> {
    fn describe(&self, key: &K, value: V) -> Made {
        let encoded = self.codec.map(|(encode, _)| encode(&value)).transpose().map_err(|error| {
            tracing::error!(values = &*self.name, %error, "a shared value cannot be encoded, so it is not stored");
            Reason::Malformed
        });
        let unknown = || encoded.as_ref().ok().and_then(Option::as_ref).map_or(ASSUMED_HEAP_BYTES, Bytes::len);
        let size = size_of::<V>().saturating_add(self.size.as_ref().map_or_else(unknown, |size| size(&value)));
        let tags = self.tags.as_ref().map(|tags| tags(key, &value)).unwrap_or_default();
        Made { object: Object { value: Arc::new(value), size }, tags, encoded: encoded.map(Option::unwrap_or_default) }
    }
}

impl<K, V> Clone for Settings<K, V> {
    fn clone(&self) -> Self {
        Self {
            config: Arc::clone(&self.config),
            control: Arc::clone(&self.control),
            name: Arc::clone(&self.name),
            tags: self.tags.clone(),
            size: self.size.clone(),
            herd: self.herd.clone(),
            ..*self
        }
    }
}

impl<K, V> Clone for Values<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), self.1.renewed())
    }
}

impl<K, V> fmt::Debug for Values<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Values").field(&self.0.config).finish()
    }
}
