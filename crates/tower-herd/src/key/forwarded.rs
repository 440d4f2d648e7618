//! The address that the client used, as proxies tell it.

use core::fmt::NumBuffer;

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::backend::{KeyBuf, Label};
use crate::fields;

const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// It names the proxy, and would give each replica of one a key of its own. So a fill goes without it.
pub(super) const SERVER: HeaderName = HeaderName::from_static("x-forwarded-server");

pub(super) fn write(headers: &HeaderMap, key: &mut KeyBuf) {
    for (name, label) in [(HOST, "host:"), (PROTO, "proto:")] {
        for line in headers.get_all(name) {
            key.part_with(Label::Forwarded, |key| {
                [label.as_bytes(), line.as_bytes()].iter().for_each(|bytes| key.write(bytes))
            });
        }
    }
    // `for` and `by` name the client and the hop, and would give each a key of its own.
    for (hop, element) in fields::members(headers, header::FORWARDED, b',').enumerate() {
        for pair in element.split(|byte| *byte == b';') {
            let (name, _) = fields::name_and_value(pair);
            if !name.eq_ignore_ascii_case(b"for") && !name.eq_ignore_ascii_case(b"by") {
                key.part_with(Label::Forwarded, |key| {
                    [hop.format_into(&mut NumBuffer::new()).as_bytes(), b":", pair]
                        .iter()
                        .for_each(|bytes| key.write(bytes))
                });
            }
        }
    }
}

/// Whether a line says no more than `X-Forwarded-Proto` does, as most load balancers' lines do.
pub(super) fn repeats_protocol(headers: &HeaderMap, name: &HeaderName, line: &HeaderValue) -> bool {
    let (plain, secure) = match name.as_str() {
        "x-forwarded-port" => ("80", "443"),
        "x-forwarded-ssl" | "front-end-https" => ("off", "on"),
        "cf-visitor" => (r#"{"scheme":"http"}"#, r#"{"scheme":"https"}"#),
        "x-forwarded-scheme" | "x-forwarded-protocol" | "x-scheme" | "x-url-scheme" | "cloudfront-forwarded-proto" => {
            ("http", "https")
        }
        _ => return false,
    };
    match fields::single(headers, PROTO).map(HeaderValue::as_bytes) {
        Some(b"http") => line == plain,
        Some(b"https") => line == secure,
        _ => false,
    }
}
