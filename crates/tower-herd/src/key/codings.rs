//! `Accept-Encoding` in one spelling, so that those which mean the same get the same key.

use core::fmt::NumBuffer;
use std::cmp::Reverse;

use http::{HeaderMap, header};
use smallvec::SmallVec;

use crate::backend::KeyBuf;
use crate::fields;

/// In the order that browsers send, so that theirs is the one spelling. Stored keys depend on it.
const USUAL: [&[u8]; 4] = [b"gzip", b"deflate", b"br", b"zstd"];

/// Writes the codings with `separator` between them.
pub(super) fn write(request: &HeaderMap, separator: &[u8], key: &mut KeyBuf) {
    let mut codings = SmallVec::<(Reverse<u16>, usize, &[u8]), 8>::new();
    for member in fields::members(request, header::ACCEPT_ENCODING, b',') {
        // What cannot be read stays as it is, and so equals only itself.
        let (name, weight) = fields::weighted(member).unwrap_or((member, fields::FULL_WEIGHT));
        let place = USUAL.iter().position(|usual| usual.eq_ignore_ascii_case(name));
        codings.push((Reverse(weight), place.unwrap_or(USUAL.len()), place.map_or(name, |place| USUAL[place])));
    }
    codings.sort_unstable_by(|left, right| {
        (left.0, left.1).cmp(&(right.0, right.1)).then_with(|| lower_case(left.2).cmp(lower_case(right.2)))
    });
    codings.dedup_by(|left, right| left.0 == right.0 && left.2.eq_ignore_ascii_case(right.2));

    let are_equal = codings.iter().all(|(weight, ..)| *weight == codings[0].0 && weight.0 > 0);
    for (index, (Reverse(weight), _, name)) in codings.iter().enumerate() {
        if index > 0 {
            key.write(separator);
        }
        let start = key.len();
        key.write(name);
        key.as_bytes_mut()[start..].make_ascii_lowercase();
        if !are_equal && *weight < fields::FULL_WEIGHT {
            // No header holds a zero byte, so this is unlike any member that could not be read.
            key.write(b"\0");
            key.write(weight.format_into(&mut NumBuffer::new()).as_bytes());
        }
    }
}

fn lower_case(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().map(u8::to_ascii_lowercase)
}
