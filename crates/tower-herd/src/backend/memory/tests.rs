//! A hit is put together from a header template and an entry's own values, and must be what the handler gave.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use papaya::Guard;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tower::{Layer, ServiceExt, service_fn};

use super::MemoryBackend;
use crate::backend::{CacheKey, Entry, Store};
use crate::clock::Moment;
use crate::http::body::CachedBody;
use crate::http::{conditional, hit, implied};
use crate::observe::{CACHE_STATUS, Outcome};
use crate::{CacheLayer, Served};

const NAMES: [&str; 9] =
    ["content-type", "content-language", "server", "cache-status", "etag", "link", "x-a", "x_b", "content-range"];
const VALUES: [&[u8]; 8] = [b"", b"own", b"text/plain", b"a,\tb", b"caf\xe9", b"\"1\"", b"W/\"1\"", b"\"\xff\""];
const TAGS: [&[u8]; 5] = [b"\"1\"", b"W/\"1\"", b"\"2\", \"\xff\"", b"*", b""];
const RANGES: [&[u8]; 8] =
    [b"bytes=0-0", b"bytes=2-", b"bytes=-3", b"bytes=-99", b"BYTES=1-99", b"bytes=99-", b"bytes=3-1", b"lines=1-2"];

/// A response, read to its end.
#[derive(Clone, Debug, PartialEq)]
struct Page {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    trailers: Option<HeaderMap>,
}

impl Page {
    fn generate(random: &mut StdRng) -> Self {
        let status = StatusCode::from_u16(*[200, 200, 200, 203, 301, 404].choose(random).unwrap()).unwrap();
        let body = Bytes::from_static(&b"0123456789"[..random.random_range(0..=10)]);
        let trailers = random.random_ratio(1, 5).then(|| fields(random, &["x-sum", "x-a"], &VALUES, 1..4));
        let mut headers = fields(random, &NAMES, &VALUES, 0..8);
        if trailers.is_none() {
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        Self { status, headers, body, trailers }
    }

    fn response(&self, is_head: bool) -> Response<Body> {
        let trailers = self.trailers.clone().map(Frame::trailers);
        let frames = self.body.chunks(4).map(|chunk| Frame::data(self.body.slice_ref(chunk))).chain(trailers);
        let frames: Vec<_> = frames.filter(|_| !is_head).map(Ok::<_, Infallible>).collect();
        let mut response = Response::new(Body::new(StreamBody::new(futures_util::stream::iter(frames))));
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers.clone());
        response
    }

    async fn read<B: http_body::Body<Error: std::fmt::Debug>>(response: Response<B>) -> Self {
        let (head, body) = response.into_parts();
        let body = body.collect().await.unwrap();
        Self { status: head.status, headers: head.headers, trailers: body.trailers().cloned(), body: body.to_bytes() }
    }

    /// Fills a new cache with it, checks the hits, and gives that cache's memory.
    async fn fill_and_hit(&self, methods: &[Method]) -> MemoryBackend {
        let (memory, page) = (MemoryBackend::default(), self.clone());
        let cache = CacheLayer::public().ttl(std::time::Duration::from_mins(1)).backend(memory.clone());
        let service = cache.layer(service_fn(move |request: Request<Body>| {
            std::future::ready(Ok::<_, Infallible>(page.response(request.method() == Method::HEAD)))
        }));
        let send = async |method: &Method| {
            service.clone().oneshot(Request::builder().method(method).body(Body::empty()).unwrap()).await.unwrap()
        };
        Self::read(send(&methods[0]).await).await;
        for method in methods {
            // The paused clock moves once the fill has been stored.
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            let hit = send(method).await;
            assert_eq!(Outcome::of(&hit).map(|outcome| outcome.served()), Some(Served::Hit), "{self:?}");
            let mut expected = Self::read(self.response(method == Method::HEAD)).await;
            implied::add_vary(&mut expected.headers, &HeaderMap::new(), &[]);
            expected.headers.append(CACHE_STATUS, Outcome::HIT.header_value());
            assert_eq!(Self::read(hit).await, expected, "{method}");
        }
        memory
    }
}

fn fields(random: &mut StdRng, names: &[&'static str], values: &[&[u8]], count: std::ops::Range<usize>) -> HeaderMap {
    let mut fields = HeaderMap::new();
    for _ in 0..random.random_range(count) {
        fields.append(*names.choose(random).unwrap(), HeaderValue::from_bytes(values.choose(random).unwrap()).unwrap());
    }
    fields
}

fn only_entry(memory: &MemoryBackend) -> Entry {
    memory.0.table.slots.pin().values().next().unwrap().current(Moment::now()).unwrap()
}

/// Gives how many 304s and how many 206s were made the short way.
async fn check_generated_pages(seeds: std::ops::Range<u64>) -> [usize; 2] {
    let mut short_answers = [0; 2];
    for mut random in seeds.map(StdRng::seed_from_u64) {
        let page = Page::generate(&mut random);
        page.fill_and_hit(&[Method::HEAD]).await;
        let memory = page.fill_and_hit(&[Method::GET, Method::HEAD]).await;
        let (entry, now) = (only_entry(&memory), Moment::now());
        for _ in 0..20 {
            let mut request = fields(&mut random, &["range"], &RANGES, 0..3);
            request.extend(fields(&mut random, &["if-none-match", "if-range"], &TAGS, 0..2));
            let is_head = random.random_ratio(1, 4);
            let short = hit::short_response(
                memory.0.table.slots.pin().values().next().unwrap(),
                &request,
                is_head,
                now,
                |body| body,
            );
            let Some(short) = short else { continue };
            short_answers[usize::from(short.status() == StatusCode::PARTIAL_CONTENT)] += 1;
            let mut whole = entry.clone().into_response(now).map(|content| CachedBody::from(&content));
            Outcome::HIT.stamp(whole.headers_mut());
            let general = conditional::answer(&request, is_head, whole, entry.life.received);
            assert_eq!(Page::read(short).await, Page::read(general).await, "{request:?} for {page:?}");
        }
    }
    short_answers
}

#[tokio::test(start_paused = true)]
async fn a_hit_is_what_the_handler_gave() {
    let short_answers = check_generated_pages(0..200).await;
    assert!(short_answers.iter().all(|count| *count > 50), "{short_answers:?}");
}

#[tokio::test(start_paused = true)]
async fn a_thousand_lifetimes_do_not_use_the_shared_templates_up_for_good() {
    let memory = MemoryBackend::default();
    let store = Store::new(memory.clone());
    // Gives the entry's key, and what it is charged.
    let put = async |max_age: u32| {
        let (key, before) = (CacheKey::for_path(&format!("/{max_age}")), memory.usage().bytes);
        let response =
            Response::builder().header(header::CACHE_CONTROL, format!("max-age={max_age}")).body("").unwrap();
        let entry = Entry::new(key.clone(), response, std::time::Duration::from_mins(1));
        assert!(store.put_local(&entry, store.log().position(), None).await);
        assert_eq!(memory.read(&key, store.log()).unwrap().headers, entry.headers);
        (key, memory.usage().bytes - before)
    };
    let mut entries = Vec::new();
    for max_age in 1000..2000 {
        entries.push(put(max_age).await);
    }
    let (shared, own) = (entries[0].1, entries[999].1);
    assert!(shared < own, "a template that is not shared is charged to its entry: {shared} and {own}");

    entries.iter().for_each(|(key, _)| memory.delete(key));
    memory.0.table.slots.guard().flush();
    assert_eq!(put(2000).await.1, shared);
}
