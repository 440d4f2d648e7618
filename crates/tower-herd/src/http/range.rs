//! Byte ranges (RFC 9110 §14), cut from a whole response without copying.

use core::fmt::NumBuffer;
use std::collections::VecDeque;
use std::io::Write;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};

use super::body::{CachedBody, Polled};
use super::source::BodyError;
use crate::BoxError;
use crate::{fields, numbers};

/// Answers `Range` with a 206 or a 416. The whole response is also a correct answer, and is given
/// for a malformed header, an unknown length, and ranges that overlap or go backward.
pub(crate) fn answer(ranges: &HeaderValue, response: Response<CachedBody>) -> Response<CachedBody> {
    let length = response.body().size_hint().exact().or_else(|| fields::content_length(response.headers()));
    let Some((length, ranges)) = length.and_then(|length| Some((length, parse(ranges, length)?))) else {
        return response;
    };
    let ranges = match ranges {
        Ok(ranges) if !ranges.is_empty() && ranges.array_windows().all(|[one, next]| one.end() < next.start()) => {
            ranges
        }
        Err(RangeUnsatisfiableError::Unsatisfiable) => return unsatisfiable(response, length),
        _ => return response,
    };

    let (mut head, body) = response.into_parts();
    let body = match (ranges.as_slice(), body) {
        ([only], body) => {
            if let Some(value) = content_range(only, length) {
                let _ = head.headers.try_insert(header::CONTENT_RANGE, value);
            }
            match body {
                CachedBody::Whole(bytes) => CachedBody::Whole(cut(&bytes, only)),
                body => Excerpts::of(body, [Piece::Range(only.clone())].into()),
            }
        }
        (several, body) => Excerpts::of(body, multipart(&mut head, several, length)),
    };
    head.status = StatusCode::PARTIAL_CONTENT;
    let _ = head.headers.try_insert(header::CONTENT_LENGTH, numbers::header_value(body.size_hint().lower()));
    Response::from_parts(head, body)
}

/// The part of `whole` that `ranges` names and its `Content-Range`, if it names one that exists.
pub(crate) fn single(ranges: &HeaderValue, whole: &Bytes) -> Option<(Bytes, HeaderValue)> {
    let length = whole.len() as u64;
    let [only] = &parse(ranges, length)?.ok()?[..] else { return None };
    Some((cut(whole, only), content_range(only, length)?))
}

/// Whether a request has a `Range` that may leave something out.
pub(crate) fn asks_for_part(request: &HeaderMap) -> bool {
    request.get(header::RANGE).is_some_and(|ranges| !ranges.as_bytes().trim_ascii().eq_ignore_ascii_case(b"bytes=0-"))
}

/// The length of the whole, as the `Content-Range` of a 206 or a 416 tells it.
pub(crate) fn whole_length(response: &HeaderMap) -> Option<u64> {
    fields::members(response, header::CONTENT_RANGE, b'/').nth(1).and_then(fields::number)
}

fn parse(ranges: &HeaderValue, length: u64) -> Option<Result<Vec<RangeInclusive<u64>>, RangeUnsatisfiableError>> {
    let ranges = ranges.to_str().ok()?.trim_ascii();
    let parsed = match ranges.starts_with("bytes") {
        true => parse_range_header(ranges),
        false => parse_range_header(&ranges.to_ascii_lowercase()),
    };
    Some(parsed.and_then(|ranges| ranges.validate(length)))
}

fn cut(whole: &Bytes, range: &RangeInclusive<u64>) -> Bytes {
    whole.slice(*range.start() as usize..=*range.end() as usize)
}

fn content_range(range: &RangeInclusive<u64>, length: u64) -> Option<HeaderValue> {
    let mut text = arrayvec::ArrayString::<80>::new();
    for (before, number) in [("bytes ", *range.start()), ("-", *range.end()), ("/", length)] {
        text.push_str(before);
        text.push_str(number.format_into(&mut NumBuffer::new()));
    }
    HeaderValue::from_str(&text).ok()
}

fn set(head: &mut Parts, name: header::HeaderName, text: String) {
    if let Ok(value) = HeaderValue::try_from(text) {
        let _ = head.headers.try_insert(name, value);
    }
}

fn unsatisfiable(response: Response<CachedBody>, length: u64) -> Response<CachedBody> {
    let (mut head, _) = response.into_parts();
    head.status = StatusCode::RANGE_NOT_SATISFIABLE;
    // With the resource's lifetime on it, a cache downstream could store this error in its place.
    for name in
        [header::CACHE_CONTROL, header::EXPIRES, header::CONTENT_LENGTH, header::CONTENT_TYPE, header::CONTENT_ENCODING]
    {
        head.headers.remove(name);
    }
    set(&mut head, header::CONTENT_RANGE, format!("bytes */{length}"));
    Response::from_parts(head, CachedBody::default())
}

fn multipart(head: &mut Parts, ranges: &[RangeInclusive<u64>], length: u64) -> VecDeque<Piece> {
    let boundary = format!("{:032x}", rand::random::<u128>());
    let mut pieces = VecDeque::new();
    for range in ranges {
        let mut text = format!("\r\n--{boundary}\r\n").into_bytes();
        if let Some(media_type) = head.headers.get(header::CONTENT_TYPE) {
            text.extend([b"Content-Type: ", media_type.as_bytes(), b"\r\n"].concat());
        }
        let _ = write!(text, "Content-Range: bytes {}-{}/{length}\r\n\r\n", range.start(), range.end());
        pieces.extend([Piece::Text(text.into()), Piece::Range(range.clone())]);
    }
    pieces.push_back(Piece::Text(format!("\r\n--{boundary}--\r\n").into()));
    set(head, header::CONTENT_TYPE, format!("multipart/byteranges; boundary={boundary}"));
    pieces
}

enum Piece {
    Text(Bytes),
    Range(RangeInclusive<u64>),
}

/// Ascending ranges of a body, with text between them.
struct Excerpts {
    whole: CachedBody,
    pieces: VecDeque<Piece>,
    unread: Bytes,
    /// Where `unread` begins in the whole body.
    offset: u64,
}

impl Excerpts {
    fn of(whole: CachedBody, pieces: VecDeque<Piece>) -> CachedBody {
        CachedBody::stream(Self { whole, pieces, unread: Bytes::new(), offset: 0 })
    }
}

impl Body for Excerpts {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        loop {
            let range = match this.pieces.front_mut() {
                None => return Poll::Ready(None),
                Some(Piece::Range(range)) => range,
                Some(Piece::Text(text)) => {
                    let text = std::mem::take(text);
                    this.pieces.pop_front();
                    return Poll::Ready(Some(Ok(Frame::data(text))));
                }
            };
            let skipped = (range.start() - this.offset).min(this.unread.len() as u64);
            this.unread.advance(skipped as usize);
            this.offset += skipped;
            if this.unread.is_empty() {
                // Skipping far into a body that is always ready must not hold the thread.
                let budget = ready!(tokio::task::coop::poll_proceed(cx));
                let frame = ready!(Pin::new(&mut this.whole).poll_frame(cx)).ok_or(BodyError::WrongLength)??;
                budget.made_progress();
                this.unread = frame.into_data().unwrap_or_default();
                continue;
            }
            let taken = (range.end() + 1 - this.offset).min(this.unread.len() as u64);
            this.offset += taken;
            *range = this.offset..=*range.end();
            if RangeInclusive::is_empty(range) {
                this.pieces.pop_front();
            }
            return Poll::Ready(Some(Ok(Frame::data(this.unread.split_to(taken as usize)))));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        let lengths = self.pieces.iter().map(|piece| match piece {
            Piece::Text(text) => text.len() as u64,
            Piece::Range(range) => range.end() + 1 - range.start(),
        });
        SizeHint::with_exact(lengths.sum())
    }
}
