//! Header templates: what the heads of many entries have in common.
//!
//! A route's responses have the same header names, and the same values for fields such as
//! `Content-Type`. So the map is kept once, where it stays in the processor's cache, and an entry
//! keeps only the values that are its own. A template is freed with its last entry.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use smallvec::SmallVec;

use crate::backend::{Entry, KeyBuf, Vary};
use crate::observe::{CACHE_STATUS, Outcome};
use crate::{fields, numbers, sharded};

/// The budget does not count shared templates, so they are few and small. Any other belongs to its entry.
const MAX_SHARED: usize = 256;
const MAX_SHARED_SIGNATURE: usize = 1024;
const TEMPLATE_OVERHEAD: usize = 768;
/// A field's place in the template's list, and in each of its maps.
const FIELD_OVERHEAD: usize = 320;

#[allow(clippy::declare_interior_mutable_const, reason = "a static value has no count to share")]
const BLANK: HeaderValue = HeaderValue::from_static("");

pub(super) type OwnValues = SmallVec<HeaderValue, 1>;

/// Which response is made from an entry.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Form {
    Whole,
    NotModified,
    /// A 206 with one range.
    Partial,
}

/// Where the value of a field comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Template,
    Age,
    Length,
    Range,
    Own(u32),
}

type Field = (HeaderName, HeaderValue, Source);

/// What a template is filled in with.
pub(super) struct Values<'a> {
    pub(super) age: u64,
    pub(super) length: u64,
    pub(super) range: Option<HeaderValue>,
    pub(super) own: &'a [HeaderValue],
}

/// The shared templates of one backend, by the hash of their signature.
#[derive(Default)]
pub(super) struct Templates(HashMap<u64, Weak<Template>>);

impl Templates {
    /// Splits an entry's head into its template and its own values.
    pub(super) fn split(&mut self, entry: &Entry) -> (Arc<Template>, OwnValues) {
        let mut signature = KeyBuf::default();
        let own_values = write_signature(entry, &mut signature);
        let signature = signature.as_bytes();
        let hash = self.0.hasher().hash_one(signature);
        let known = self.0.get(&hash).and_then(Weak::upgrade);
        if let Some(template) = known.filter(|template| *template.signature == *signature) {
            return (template, own_values);
        }
        self.0.retain(|_, template| template.strong_count() > 0);
        let is_shared = self.0.len() < MAX_SHARED && signature.len() <= MAX_SHARED_SIGNATURE;
        let template = Arc::new(Template::new(entry, if is_shared { signature } else { &[] }));
        if is_shared {
            self.0.insert(hash, Arc::downgrade(&template));
        }
        (template, own_values)
    }
}

/// The fields of an entry but `Age`, each with the source of its value.
fn sources(entry: &Entry) -> impl Iterator<Item = (&HeaderName, &HeaderValue, Source)> {
    let (length, mut own) = (entry.content.len() as u64, 0..);
    entry.headers.iter().filter(|(name, _)| **name != header::AGE).filter_map(move |(name, value)| {
        let source = match name.as_str() {
            // A route chooses these, so they have few values.
            "accept-ranges" | "cache-control" | "content-encoding" | "content-language" | "content-type" | "vary" => {
                Source::Template
            }
            "content-length" if length < numbers::CONSTANTS && fields::number(value.as_bytes()) == Some(length) => {
                Source::Length
            }
            _ => Source::Own(own.next()?),
        };
        Some((name, value, source))
    })
}

/// Writes what entries must have in common to share a template. Names and values hold none of its separators.
fn write_signature(entry: &Entry, signature: &mut KeyBuf) -> OwnValues {
    let mut own_values = OwnValues::new();
    signature.write(&entry.status.as_u16().to_le_bytes());
    signature.write(&[entry.life.sends_age.into()]);
    for (name, value, source) in sources(entry) {
        signature.write(name.as_ref());
        match source {
            Source::Template => [b"\n", value.as_bytes()].into_iter().for_each(|bytes| signature.write(bytes)),
            Source::Own(_) => own_values.push(value.clone()),
            _ => signature.write(b"\r"),
        }
        signature.write(b"\0");
    }
    for name in entry.vary_record.iter().flat_map(Vary::names) {
        signature.write(b"\x01");
        signature.write(name.as_ref());
    }
    own_values.shrink_to_fit();
    own_values
}

pub(super) struct Template {
    pub(super) vary_record: Option<Vary>,
    /// The heads of each [`Form`], for each shard of threads: a hit counts references to their values.
    heads: Box<[Heads]>,
    pub(super) status: StatusCode,
    pub(super) sends_age: bool,
    pub(super) media_type: Option<Box<[u8]>>,
    /// Which of an entry's own values is its one `ETag`.
    pub(super) entity_tag: Option<usize>,
    fields: Box<[Field]>,
    /// Empty unless it is shared.
    signature: Box<[u8]>,
}

type Heads = [OnceLock<Option<Box<Head>>>; 3];

impl Template {
    fn new(entry: &Entry, signature: &[u8]) -> Self {
        let fields: Box<[Field]> =
            sources(entry).map(|(name, value, source)| copy_field(name, value, source)).collect();
        let tags: Vec<Source> = fields.iter().filter(|(name, ..)| name == header::ETAG).map(|field| field.2).collect();
        let shards = if signature.is_empty() { 1 } else { sharded::SHARDS };
        Self {
            vary_record: entry.vary_record.clone(),
            heads: (0..shards).map(|_| Heads::default()).collect(),
            status: entry.status,
            sends_age: entry.life.sends_age,
            media_type: fields::media_type(&entry.headers).map(Box::from),
            entity_tag: if let [Source::Own(index)] = tags[..] { Some(index as usize) } else { None },
            fields,
            signature: signature.into(),
        }
    }

    /// What it adds to the weight of its entry.
    pub(super) fn weight(&self) -> usize {
        let weight = |(name, value, _): &Field| FIELD_OVERHEAD + 2 * (name.as_str().len() + value.len());
        if self.signature.is_empty() { TEMPLATE_OVERHEAD + self.fields.iter().map(weight).sum::<usize>() } else { 0 }
    }

    /// The headers of the entry that was split. `None` if they do not fit in a map.
    pub(super) fn headers(&self, mut values: Values<'_>) -> Option<HeaderMap> {
        let mut headers = HeaderMap::try_with_capacity(self.fields.len().min(1024) + 2).ok()?;
        for (name, value, source) in &self.fields {
            headers.try_append(name, values.get(*source).unwrap_or_else(|| value.clone())).ok()?;
        }
        Some(headers)
    }

    /// The head of a hit. `None` if the entry has no such form, or it is not worth keeping.
    #[inline(always)]
    pub(super) fn head(&self, form: Form) -> Option<&Head> {
        let heads = &self.heads[sharded::current() & (self.heads.len() - 1)];
        heads[form as usize].get_or_init(|| self.make_head(form).map(Box::new)).as_deref()
    }

    #[cold]
    fn make_head(&self, form: Form) -> Option<Head> {
        let extent = [(header::CONTENT_RANGE, BLANK, Source::Range), (header::CONTENT_LENGTH, BLANK, Source::Length)];
        let (status, left_off, added): (_, &[HeaderName], &[Field]) = match form {
            Form::Whole => (self.status, &[], &[]),
            _ if self.status != StatusCode::OK || self.signature.is_empty() => return None,
            Form::NotModified => (StatusCode::NOT_MODIFIED, &fields::LEFT_OFF_A_304, &[]),
            Form::Partial => (StatusCode::PARTIAL_CONTENT, &[header::CONTENT_RANGE, header::CONTENT_LENGTH], &extent),
        };
        let kept = self.fields.iter().filter(|(name, ..)| !left_off.contains(name));
        let age = (header::AGE, BLANK, Source::Age);
        let fields = self.sends_age.then_some(&age).into_iter().chain(added).chain(kept);
        let head = Head::new(status, fields.map(|(name, value, source)| copy_field(name, value, *source)))?;
        (!matches!(form, Form::Partial) || !fields::refuses_ranges(&head.parts.headers)).then_some(head)
    }
}

/// A field that shares no buffer, and so no reference count, with the one given.
fn copy_field(name: &HeaderName, value: &HeaderValue, source: Source) -> Field {
    let copy = || HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
    let value =
        if source == Source::Template { fields::constant(value.as_bytes()).unwrap_or_else(copy) } else { BLANK };
    (HeaderName::from_lowercase(name.as_ref()).unwrap_or_else(|_| name.clone()), value, source)
}

impl Values<'_> {
    #[inline(always)]
    fn get(&mut self, source: Source) -> Option<HeaderValue> {
        match source {
            Source::Template => None,
            Source::Age => Some(numbers::header_value(self.age)),
            Source::Length => Some(numbers::header_value(self.length)),
            Source::Range => self.range.take(),
            Source::Own(index) => Some(self.own[index as usize].clone()),
        }
    }
}

/// A response head that is ready to send, but for its blanks.
pub(super) struct Head {
    parts: Parts,
    /// In the order of the map's values, up to the last blank.
    sources: Box<[Source]>,
}

impl Head {
    fn new(status: StatusCode, fields: impl Iterator<Item = Field>) -> Option<Self> {
        let mut fields: Vec<Field> = fields.collect();
        // A map lists the values of one name together, and the cache's own stamp is the last of its name.
        let upstream = fields.iter().rposition(|(name, ..)| name == CACHE_STATUS).map_or(fields.len(), |last| last + 1);
        fields.insert(upstream, (CACHE_STATUS, Outcome::HIT.header_value(), Source::Template));
        let blanks = fields.iter().rposition(|field| field.2 != Source::Template).map_or(0, |last| last + 1);
        let sources = fields[..blanks].iter().map(|field| field.2).collect();
        let mut headers = HeaderMap::new();
        for (name, value, _) in fields {
            headers.try_append(name, value).ok()?;
        }
        // A clone has no spare room.
        Some(Self { parts: fields::response(status, headers.clone(), ()).into_parts().0, sources })
    }

    /// The blanks are filled last. A response that is moved just after it was put together stalls the processor.
    #[inline(always)]
    pub(super) fn response<B>(&self, mut values: Values<'_>, body: B) -> Response<B> {
        let mut response = Response::from_parts(self.parts.clone(), body);
        // In place, because `insert` would grow the map.
        for (source, blank) in self.sources.iter().zip(response.headers_mut().values_mut()) {
            if let Some(value) = values.get(*source) {
                // A blank is static, and dropping it would be a call that does nothing.
                std::mem::forget(std::mem::replace(blank, value));
            }
        }
        response
    }
}
