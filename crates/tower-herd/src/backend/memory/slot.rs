//! An entry as memory keeps it: small, and with what a hit reads side by side.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use super::buffers::{Buffers, LastSample, ShardedBuffers};
use super::packed_life::PackedLife;
use super::template::{Form, Template, Templates, Values};
use crate::backend::{CacheKey, Content, Entry, Life, Object, PurgeLog, Scope, Vary};
use crate::clock::{AtomicMoment, Moment};
use crate::fields;
use crate::purge::Watch;

/// What an entry costs beyond its bytes: the slot, its place in both tables, and its path's record.
/// Measured under churn, when the tables are being copied and the allocator has holes.
const ENTRY_OVERHEAD: usize = 1200;
const TRAILER_OVERHEAD: usize = 128;
const SCOPE_OVERHEAD: usize = 40;
/// Scopes past these are mostly tags, which may each have a record that no other entry shares.
const USUAL_SCOPES: usize = 5;
/// A record's place in a table that churn keeps less than half full.
const RECORD_OVERHEAD: usize = 120;
const CHUNK_OVERHEAD: usize = 64;
/// Sliding expiry moves in this many steps, so that hits on a hot key seldom write to shared memory.
const SLIDING_STEPS: u32 = 1024;
/// Hits are counted only this far, so that those on a hot key do not write to shared memory.
const MAX_COUNTED_HITS: u8 = 15;
const LONGEST_UNCONFIRMED_INTERVAL: Duration = Duration::from_mins(5);

/// What decides when a stale copy is refreshed, and how soon it gets a permit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    /// How often it was read while it was fresh, up to a small number.
    pub(crate) hits: usize,
    /// Set if it is stale only because a purge could have gone unheard: when its refresh is due.
    pub(crate) unconfirmed_refresh_at: Option<Moment>,
}

#[repr(C)]
pub(crate) struct Slot {
    pub(super) key: CacheKey,
    /// The life's own, as sliding expiry has moved it.
    fresh_until: AtomicMoment,
    template: Arc<Template>,
    /// How much the eviction order has lately been told of this slot's reads.
    pub(super) told: AtomicU32,
    last_sample: LastSample,
    hits: AtomicU8,
    watch: Watch,
    value: Option<Arc<dyn Any + Send + Sync>>,
    buffers: ShardedBuffers,
    life: PackedLife,
    stored_at: Moment,
    id: u64,
    pub(super) weight: u32,
    /// Tells it from the slots that came just before and after it under one hash.
    pub(super) serial: u32,
}

impl Slot {
    pub(super) fn new(entry: &Entry, watch: Watch, templates: &mut Templates, serial: u32, now: Moment) -> Self {
        let (template, own_values) = templates.split(entry);
        let weight = entry.size()
            + ENTRY_OVERHEAD
            + entry.object().map_or(0, |object| object.size.min(u32::MAX as usize))
            + template.weight()
            + own_values.capacity() * size_of::<HeaderValue>()
            + entry.content.trailers.as_ref().map_or(0, |trailers| trailers.capacity() * TRAILER_OVERHEAD)
            + entry.scopes.len() * SCOPE_OVERHEAD
            + entry.scopes.len().saturating_sub(USUAL_SCOPES) * RECORD_OVERHEAD
            + entry.content.chunks.len().saturating_sub(1) * CHUNK_OVERHEAD;
        Self {
            key: entry.key.clone(),
            fresh_until: AtomicMoment::new(entry.life.fresh_until),
            template,
            told: AtomicU32::new(0),
            weight: weight.try_into().unwrap_or(u32::MAX),
            last_sample: LastSample::default(),
            watch,
            value: entry.object().map(|object| Arc::clone(&object.value)),
            buffers: ShardedBuffers::new(Buffers { own_values, content: entry.content.clone() }),
            life: PackedLife::of(&entry.life),
            stored_at: now,
            id: entry.id,
            serial,
            hits: AtomicU8::new(0),
        }
    }

    /// A slot that another log watches would not hear of this backend's purges.
    #[inline]
    pub(super) fn holds(&self, key: &[u8], log: &PurgeLog) -> bool {
        // The key's bytes and their reference count are two trips to memory. Reading the count now
        // lets them overlap, where the clone that follows would wait for its own.
        std::hint::black_box(self.key.0.is_unique());
        self.key.as_bytes() == key && self.watch.log().is(log)
    }

    /// Whether it is fresh. If so, sliding expiry renews it.
    #[inline]
    pub(super) fn hit(&self, now: Moment) -> bool {
        let fresh_until = self.fresh_until.get();
        let fresh = now < fresh_until
            && self.watch.stale_from().is_some_and(|softened| now < softened)
            && (now < self.watch.confirmed_until(self.stored_at) || now < self.unconfirmed_from());
        if !fresh {
            return false;
        }
        let hits = self.hits.load(Ordering::Relaxed);
        if hits < MAX_COUNTED_HITS {
            self.hits.store(hits + 1, Ordering::Relaxed);
        }
        if self.life.slides() {
            self.slide(fresh_until, now);
        }
        true
    }

    fn slide(&self, fresh_until: Moment, now: Moment) {
        if let Some(renewed) = self.life.unpack(fresh_until, self.template.sends_age).slid(now, SLIDING_STEPS) {
            self.fresh_until.set(renewed);
        }
    }

    #[inline]
    pub(super) fn note_sampled_hit(&self, now: Moment) {
        self.buffers.note_sampled_hit(&self.last_sample, now.since(self.life.born));
    }

    #[inline]
    pub(crate) fn vary_record(&self) -> Option<&Vary> {
        self.template.vary_record.as_ref()
    }

    #[inline]
    pub(crate) fn status(&self) -> StatusCode {
        self.template.status
    }

    #[inline]
    pub(crate) fn media_type(&self) -> Option<&[u8]> {
        self.template.media_type.as_deref()
    }

    pub(crate) fn value(&self) -> Option<&Arc<dyn Any + Send + Sync>> {
        self.value.as_ref()
    }

    pub(crate) fn scopes(&self) -> &[Scope] {
        self.watch.scopes()
    }

    pub(crate) fn life(&self) -> Life {
        self.life.unpack(self.fresh_until.get(), self.template.sends_age)
    }

    pub(crate) fn received(&self) -> SystemTime {
        self.life.received()
    }

    pub(crate) fn entity_tag(&self) -> Option<&[u8]> {
        self.template.entity_tag.map(|index| self.buffers.for_this_thread().own_values[index].as_bytes())
    }

    #[inline]
    pub(crate) fn content(&self) -> &Content {
        &self.buffers.for_this_thread().content
    }

    /// The response to a hit, with the body that `body` makes. `None` if it has to be made from the entry.
    ///
    /// `part` is the length and the `Content-Range` of a [`Form::Partial`].
    #[inline(always)]
    pub(crate) fn response<B>(
        &self,
        form: Form,
        now: Moment,
        part: Option<(u64, HeaderValue)>,
        body: impl FnOnce(&Content) -> B,
    ) -> Option<Response<B>> {
        let (head, buffers) = (self.template.head(form)?, self.buffers.for_this_thread());
        let mut values = self.values(buffers, now);
        if let Some((length, range)) = part {
            (values.length, values.range) = (length, Some(range));
        }
        Some(head.response(values, body(&buffers.content)))
    }

    #[inline]
    fn values<'a>(&self, buffers: &'a Buffers, now: Moment) -> Values<'a> {
        Values {
            age: now.since(self.life.born).as_secs(),
            length: buffers.content.len() as u64,
            range: None,
            own: &buffers.own_values,
        }
    }

    /// The entry with its freshness as it stands, or `None` if it is purged or of no more use.
    pub(super) fn current(&self, now: Moment) -> Option<Entry> {
        let mut life = self.life.unpack(self.fresh_until.get().min(self.watch.stale_from()?), self.template.sends_age);
        if life.keep_until <= now {
            return None;
        }
        let buffers = &self.buffers.buffers;
        let headers = self.template.headers(self.values(buffers, now))?;
        let unconfirmed = self.unconfirmed_from();
        if unconfirmed <= now && unconfirmed < life.fresh_until {
            // It asks for a refresh early, but is served for as long as it would have been.
            let lost = if must_revalidate(&headers) { Duration::ZERO } else { life.fresh_until.since(unconfirmed) };
            life.fresh_until = unconfirmed;
            life.stale_for += lost;
            life.stale_if_error += lost;
        }
        Some(Entry {
            key: self.key.clone(),
            status: self.template.status,
            headers,
            content: buffers.content.clone(),
            life,
            vary_record: self.template.vary_record.clone(),
            scopes: Arc::clone(self.watch.scopes()),
            id: self.id,
            object: self.value.clone().map(|value| Box::new(Object { value, size: self.weight as usize })),
        })
    }

    /// `None` if it holds another entry than `id`.
    pub(super) fn history(&self, id: u64, now: Moment) -> Option<History> {
        let is_within_lifetime = now < self.fresh_until.get().min(self.watch.stale_from()?);
        // A copy that was made a minute into an outage is kept for a minute, so the intervals double.
        let interval = self.stored_at.since(self.watch.log().confirmed_until()).min(LONGEST_UNCONFIRMED_INTERVAL);
        (self.id == id).then(|| History {
            hits: self.hits.load(Ordering::Relaxed).into(),
            unconfirmed_refresh_at: is_within_lifetime.then(|| self.stored_at + interval),
        })
    }

    /// When the copy turns stale because a purge elsewhere could have gone unheard. The entry's
    /// random id spreads that moment, so that an outage does not expire everything together.
    fn unconfirmed_from(&self) -> Moment {
        let spread = PurgeLog::TRUST * (self.id % 1024) as u32 / 1024;
        self.watch.confirmed_until(self.stored_at).max(self.stored_at + PurgeLog::TRUST) + spread
    }
}

/// Whether a response may never be served stale (RFC 9111 §4.2.4).
fn must_revalidate(headers: &HeaderMap) -> bool {
    fields::members(headers, header::CACHE_CONTROL, b',').any(|directive| {
        directive.eq_ignore_ascii_case(b"must-revalidate") || directive.eq_ignore_ascii_case(b"proxy-revalidate")
    })
}
