//! A stored response.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use smallvec::SmallVec;

use super::{CacheKey, Content, Life, Ownership, Scope, Vary, format};
use crate::clock::Moment;
use crate::{fields, numbers};

/// A body up to this size shares one buffer with its key and headers, so that a hit touches little memory.
const LARGEST_PACKED_BODY: usize = 8 << 10;

/// A response as a [`Backend`](super::Backend) keeps it. Clones share the body.
#[derive(Clone)]
pub struct Entry {
    pub(super) key: CacheKey,
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) content: Content,
    pub(crate) life: Life,
    /// Set on a vary record, which is no response: it says what chooses among the variants of its key.
    pub(super) vary_record: Option<Vary>,
    /// Sorted, without repeats.
    pub(crate) scopes: Arc<[Scope]>,
    pub(super) id: u64,
    /// Set on a cached value, which is no response. Its content is its encoding, if it has one.
    pub(super) object: Option<Box<Object>>,
}

/// A cached value as the program uses it.
#[derive(Clone)]
pub(crate) struct Object {
    pub(crate) value: Arc<dyn Any + Send + Sync>,
    /// The bytes that it is charged.
    pub(crate) size: usize,
}

impl Entry {
    /// The version of the bytes that [`encode`](Self::encode) writes. Put it in the names of your
    /// keys, so that two releases can run side by side.
    pub const FORMAT_VERSION: u8 = 1;

    /// The most bytes that an encoded entry can have.
    pub const MAX_ENCODED_BYTES: usize = 256 << 20;

    /// An entry for a backend's tests, as the layers would make it. It is fresh for `ttl`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_herd::backend::{CacheKey, Entry};
    ///
    /// let minute = Duration::from_mins(1);
    /// let entry = Entry::new(CacheKey::for_path("/products/42"), http::Response::new("Anvil"), minute)
    ///     .stale_for(minute)
    ///     .tag("product:42");
    /// assert!(entry.is_fresh() && entry.keep_for() > minute);
    /// ```
    #[must_use]
    pub fn new(key: CacheKey, response: Response<impl Into<Bytes>>, ttl: Duration) -> Self {
        let (scopes, life) = (Scope::sorted(key.scopes()), Life::until(Moment::now() + ttl));
        let (head, body) = response.into_parts();
        Self::assemble(key, scopes, life, head.status, head.headers, body.into().into())
    }

    /// Keeps the entry for `window` past its freshness, to be served stale.
    #[must_use]
    pub fn stale_for(mut self, window: Duration) -> Self {
        let end = self.life.fresh_until + window;
        self.life = Life { serve_until: end, keep_until: end, stale_for: window, stale_if_error: window, ..self.life };
        self
    }

    /// Adds the scope of a [tag](crate::Tags).
    #[must_use]
    pub fn tag(mut self, tag: impl AsRef<str>) -> Self {
        let tag = Scope::tag(tag.as_ref().as_bytes().trim_ascii());
        self.scopes = Scope::sorted(self.scopes.iter().copied().chain([tag]).collect());
        self
    }

    pub(crate) fn assemble(
        key: CacheKey,
        scopes: Arc<[Scope]>,
        life: Life,
        status: StatusCode,
        headers: HeaderMap,
        content: Content,
    ) -> Self {
        Self { key, status, headers, content, life, vary_record: None, scopes, id: rand::random(), object: None }
    }

    pub(crate) fn with_object(self, object: Object) -> Self {
        Self { object: Some(Box::new(object)), ..self }
    }

    pub(crate) fn object(&self) -> Option<&Object> {
        self.object.as_deref()
    }

    /// Moves the key, the header values and the body to buffers of the entry's own, so that it keeps
    /// no connection's buffer alive. `None` if there is no memory.
    pub(crate) fn pack(&mut self, ownership: Ownership) -> Option<()> {
        let packs_body = ownership != Ownership::Stored && self.content.len() <= LARGEST_PACKED_BODY;
        if !packs_body {
            self.content.compact(ownership)?;
        }
        let Content { chunks, trailers } = &mut self.content;
        let mut values = SmallVec::<&mut HeaderValue, 16>::new();
        for value in [&mut self.headers].into_iter().chain(trailers.as_deref_mut()).flat_map(HeaderMap::values_mut) {
            match fields::constant(value.as_bytes()) {
                Some(constant) => *value = constant,
                None => values.push(value),
            }
        }

        let mut pieces = SmallVec::<&[u8], 16>::from([self.key.as_bytes()]);
        pieces.extend(values.iter().map(|value| value.as_bytes()));
        pieces.extend(chunks.iter().filter(|_| packs_body).map(|chunk| &chunk[..]));
        let mut buffer = Bytes::from(pieces.concat());
        drop(pieces);
        self.key = CacheKey(buffer.split_to(self.key.0.len()));
        for value in values {
            *value = HeaderValue::from_maybe_shared(buffer.split_to(value.len())).ok()?;
        }
        if packs_body {
            *chunks = [buffer].into();
        }
        Some(())
    }

    /// The key that it is stored under.
    #[must_use]
    #[inline]
    pub fn key(&self) -> &CacheKey {
        &self.key
    }

    /// A random number that tells this fill's result from every other.
    #[must_use]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The scopes whose purge covers it.
    #[must_use]
    pub fn scopes(&self) -> &[Scope] {
        &self.scopes
    }

    /// Whether it can be served without a refresh.
    #[must_use]
    pub fn is_fresh(&self) -> bool {
        self.life.is_fresh(Moment::now())
    }

    /// How much longer it is fresh.
    #[must_use]
    pub fn fresh_for(&self) -> Duration {
        self.life.fresh_until.since(Moment::now())
    }

    /// How much longer it is of any use, stale or for revalidation.
    #[must_use]
    pub fn keep_for(&self) -> Duration {
        self.life.keep_until.since(Moment::now())
    }

    /// Ends its freshness at the time of a soft purge that was made `ago`.
    pub fn expire(&mut self, ago: Duration) {
        self.life.fresh_until = self.life.fresh_until.min(Moment::now() - ago);
    }

    /// The bytes of its key, headers and body.
    #[must_use]
    pub fn size(&self) -> usize {
        let fields = self.headers.iter().chain(self.content.trailers.iter().flat_map(|trailers| trailers.iter()));
        self.key.0.len()
            + self.content.len()
            + fields.map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
    }

    /// The entry as bytes, or `None` if they would be more than [`MAX_ENCODED_BYTES`](Self::MAX_ENCODED_BYTES).
    ///
    /// Its lifetimes are written relative to its end, so no clock is shared. Store the bytes to
    /// expire after [`keep_for`](Self::keep_for).
    #[must_use]
    pub fn encode(&self) -> Option<Vec<u8>> {
        format::encode(self)
    }

    /// The entry that [`encode`](Self::encode) gave these `bytes` for, with `keep_for` left to live.
    ///
    /// It is `None`, which a backend reports as a miss, if they are cut short, damaged, of another
    /// version or for another `key`. The entry uses `bytes` without copying them.
    #[must_use]
    pub fn decode(key: &CacheKey, bytes: Vec<u8>, keep_for: Duration) -> Option<Self> {
        format::decode(key, bytes, keep_for)
    }

    pub(crate) fn vary_record(&self) -> Option<&Vary> {
        self.vary_record.as_ref()
    }

    /// What the response itself says that it varies by.
    pub(crate) fn vary(&self) -> Vary {
        Vary::of(&self.headers).unwrap_or_default()
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.status
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub(crate) fn content(&self) -> &Content {
        &self.content
    }

    /// The response, with the `Age` that it has at `now` if it sends one.
    pub(crate) fn into_response(mut self, now: Moment) -> Response<Content> {
        if self.life.sends_age {
            let _ = self.headers.try_insert(header::AGE, numbers::header_value(now.since(self.life.born).as_secs()));
        } else {
            self.headers.remove(header::AGE);
        }
        fields::response(self.status, self.headers, self.content)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("key", &self.key)
            .field("status", &self.status)
            .field("size", &self.size())
            .field("fresh_for", &self.fresh_for())
            .finish_non_exhaustive()
    }
}
