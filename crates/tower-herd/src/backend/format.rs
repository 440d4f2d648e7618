//! An entry as bytes, for a backend that keeps it outside the process. `docs/stored-format.md`
//! gives the layout.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::{CacheKey, Content, Entry, Life, Scope, Vary};
use crate::clock::Moment;
use crate::fields;

const MAGIC: [u8; 4] = [b'H', b'R', b'D', Entry::FORMAT_VERSION];
/// The magic, and the checksum of all that follows.
const PREAMBLE: usize = 8;

const IS_VARY_RECORD: u8 = 1;
const HAS_TRAILERS: u8 = 2;
const HAS_OWN_TTL: u8 = 4;
const SENDS_NO_AGE: u8 = 8;

/// The most unused room that a decoded entry keeps alive. Giving back less is not worth a call to the allocator.
const MAX_SLACK: usize = 256;

pub(super) fn encode(entry: &Entry) -> Option<Vec<u8>> {
    if entry.size() > Entry::MAX_ENCODED_BYTES {
        return None;
    }
    let (life, trailers) = (&entry.life, entry.content.trailers.as_deref());
    let mut bytes = Vec::new();
    bytes.put_slice(&MAGIC);
    bytes.put_u32_le(0);
    bytes.put_u64_le(entry.id);
    bytes.put_u16_le(entry.status.as_u16());
    let flags = [
        (entry.vary_record.is_some(), IS_VARY_RECORD),
        (trailers.is_some(), HAS_TRAILERS),
        (life.own_ttl.is_some(), HAS_OWN_TTL),
        (!life.sends_age, SENDS_NO_AGE),
    ];
    bytes.put_u8(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum());

    let before_end = [life.born, life.fresh_until, life.serve_until].map(|moment| life.keep_until.since(moment));
    let received = life.received.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    for span in before_end.into_iter().chain([
        life.stale_for,
        life.stale_if_error,
        life.slide,
        life.own_ttl.unwrap_or_default(),
        received,
    ]) {
        bytes.put_u64_le(span.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    put_sized(&mut bytes, entry.key.as_bytes());
    bytes.put_u16_le(entry.scopes.len().try_into().ok()?);
    entry.scopes.iter().for_each(|scope| bytes.put_u64_le(scope.to_bits()));
    match &entry.vary_record {
        Some(vary) => put_fields(&mut bytes, vary.names().iter().map(|name| (&header::VARY, name.as_ref())).collect())?,
        None => put_fields(&mut bytes, own_fields(&entry.headers))?,
    }
    if let Some(trailers) = trailers {
        put_fields(&mut bytes, trailers.iter().map(|(name, value)| (name, value.as_bytes())).collect())?;
    }
    bytes.reserve_exact(entry.content.len());
    entry.content.chunks.iter().for_each(|chunk| bytes.put_slice(chunk));

    let checksum = crc32fast::hash(&bytes[PREAMBLE..]);
    bytes[MAGIC.len()..PREAMBLE].copy_from_slice(&checksum.to_le_bytes());
    (bytes.len() <= Entry::MAX_ENCODED_BYTES).then_some(bytes)
}

pub(super) fn decode(key: &CacheKey, mut bytes: Vec<u8>, keep_for: Duration) -> Option<Entry> {
    let (checksum, checked) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
    if bytes.len() > Entry::MAX_ENCODED_BYTES || crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
        return None;
    }
    if bytes.capacity() - bytes.len() > MAX_SLACK {
        bytes.shrink_to_fit();
    }
    let buffer = Bytes::from(bytes);
    let mut reader = Reader { buffer: &buffer, rest: &buffer[PREAMBLE..] };
    let id = reader.u64()?;
    let status = StatusCode::from_u16(reader.u16()?).ok()?;
    let [flags] = reader.array()?;
    let life = reader.life(Moment::now() + keep_for, flags)?;
    let key = CacheKey(buffer.slice_ref(reader.sized().filter(|stored| *stored == key.as_bytes())?));
    let scopes = reader.scopes()?;

    let fields = reader.fields()?;
    let (headers, vary_record) =
        if flags & IS_VARY_RECORD != 0 { (HeaderMap::new(), Some(Vary::of(&fields)?)) } else { (fields, None) };
    let trailers = if flags & HAS_TRAILERS != 0 { Some(Box::new(reader.fields()?)) } else { None };
    let content = Content { chunks: [buffer.slice_ref(reader.rest)].into(), trailers };
    Some(Entry { key, status, headers, content, life, vary_record, scopes, id, object: None })
}

/// The fields in their order, but for `Age`, which follows from the entry's life.
fn own_fields(headers: &HeaderMap) -> Vec<(&HeaderName, &[u8])> {
    headers.iter().filter(|(name, _)| **name != header::AGE).map(|(name, value)| (name, value.as_bytes())).collect()
}

fn put_sized(bytes: &mut Vec<u8>, part: &[u8]) {
    bytes.put_u32_le(part.len() as u32);
    bytes.put_slice(part);
}

fn put_fields(bytes: &mut Vec<u8>, fields: Vec<(&HeaderName, &[u8])>) -> Option<()> {
    bytes.put_u16_le(fields.len().try_into().ok()?);
    for (name, value) in fields {
        put_sized(bytes, name.as_ref());
        put_sized(bytes, value);
    }
    Some(())
}

struct Reader<'a> {
    buffer: &'a Bytes,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn span(&mut self) -> Option<Duration> {
        self.u64().map(Duration::from_nanos)
    }

    fn sized(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?);
        self.rest.split_off(..length as usize)
    }

    fn life(&mut self, keep_until: Moment, flags: u8) -> Option<Life> {
        Some(Life {
            keep_until,
            sends_age: flags & SENDS_NO_AGE == 0,
            born: keep_until - self.span()?,
            fresh_until: keep_until - self.span()?,
            serve_until: keep_until - self.span()?,
            stale_for: self.span()?,
            stale_if_error: self.span()?,
            slide: self.span()?,
            // The span is there whatever the flag says, so it must always be read.
            own_ttl: (flags & HAS_OWN_TTL != 0).then_some(self.span()?),
            received: SystemTime::UNIX_EPOCH.checked_add(self.span()?)?,
        })
    }

    fn scopes(&mut self) -> Option<Arc<[Scope]>> {
        let count = usize::from(self.u16()?);
        let (words, _) = self.rest.split_off(..count * size_of::<u64>())?.as_chunks();
        let scopes: Arc<[Scope]> = words.iter().map(|word| Scope::from_bits(u64::from_le_bytes(*word))).collect();
        scopes.is_sorted_by(|left, right| left < right).then_some(scopes)
    }

    fn fields(&mut self) -> Option<HeaderMap> {
        let count = usize::from(self.u16()?);
        // With room for the two that a hit adds.
        let mut fields = HeaderMap::try_with_capacity(count.min(1024) + 2).ok()?;
        for _ in 0..count {
            let (name, value) = (HeaderName::from_lowercase(self.sized()?).ok()?, self.sized()?);
            let value = fields::constant(value)
                .or_else(|| HeaderValue::from_maybe_shared(self.buffer.slice_ref(value)).ok())?;
            fields.try_append(name, value).ok()?;
        }
        Some(fields)
    }
}

#[cfg(test)]
mod tests;
