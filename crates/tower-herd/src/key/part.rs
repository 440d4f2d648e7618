//! Users' values as parts of a key.

use core::fmt::NumBuffer;
use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;

use crate::backend::KeyBuf;

const BYTES: u8 = b'b';
const TEXT: u8 = b't';

/// A value that can go into a key: a tenant, a user, or what [`key_with`](crate::CacheLayer::key_with) adds.
///
/// Keys outlive a release in Redis, so a value must write the same bytes in every release of your
/// program. That is why this is not `Hash`, which writes an enum's variant by its position.
///
/// It is implemented for integers, strings, bytes, header values, booleans, and options, lists and
/// tuples of these. The feature `uuid` adds UUIDs. For a type of your own, write its parts in turn:
///
/// ```
/// use tower_herd::{KeyPart, KeyWriter};
///
/// enum Role { Viewer, Editor { desk: u32 } }
///
/// impl KeyPart for Role {
///     fn write_to(&self, key: &mut KeyWriter<'_>) {
///         match self {
///             Self::Viewer => "viewer".write_to(key),
///             Self::Editor { desk } => ("editor", desk).write_to(key),
///         }
///     }
/// }
/// ```
///
/// Deriving `Hash` is not enough:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, Hash)]
/// enum Role { Viewer, Admin }
///
/// tower_herd::CacheLayer::public().key_with(|request| request.extensions.get::<Role>().copied());
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a cache key",
    label = "it does not implement `KeyPart`",
    note = "return its parts instead, such as `user.id` or `(tenant.id, tenant.region.clone())`",
    note = "for an enum, return a name for each variant: `match role {{ Role::Viewer => \"viewer\", Role::Admin => \"admin\" }}`",
    note = "or write `impl KeyPart for {Self} {{ fn write_to(&self, key: &mut KeyWriter<'_>) {{ self.name().write_to(key) }} }}`",
    note = "a `Uuid` needs the `uuid` feature of tower-herd"
)]
pub trait KeyPart {
    /// Writes all that tells this value from the others of its type.
    fn write_to(&self, key: &mut KeyWriter<'_>);

    /// Writes the members of a list, after its length. Only integers do this another way.
    fn write_all_to(members: &[Self], key: &mut KeyWriter<'_>)
    where
        Self: Sized,
    {
        members.iter().for_each(|member| member.write_to(key));
    }
}

/// The key that a [`KeyPart`] is written to. It keeps the parts apart, so `("ab", "c")` is not `("a", "bc")`.
pub struct KeyWriter<'a>(&'a mut KeyBuf);

impl KeyWriter<'_> {
    #[inline]
    fn token(&mut self, kind: u8, content: &[u8]) {
        let [low, high] = (content.len() as u16).to_le_bytes();
        self.0.write(&[kind, low, high]);
        self.0.write(content);
    }
}

impl fmt::Debug for KeyWriter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyWriter").finish_non_exhaustive()
    }
}

#[inline]
pub(crate) fn write(part: &impl KeyPart, key: &mut KeyBuf) {
    part.write_to(&mut KeyWriter(key));
}

/// The bytes that `part` has in a key.
pub(crate) fn encode(part: &impl KeyPart) -> Vec<u8> {
    let mut key = KeyBuf::default();
    write(part, &mut key);
    key.as_bytes().to_vec()
}

/// The digest of all salts so far, so that a long one costs a hit nothing.
pub(crate) fn add_salt(earlier: [u8; 16], salt: &[u8]) -> [u8; 16] {
    let digest = blake3::Hasher::new().update(&earlier).update(salt).finalize();
    std::array::from_fn(|index| digest.as_bytes()[index])
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl KeyPart for $type {
            #[inline]
            fn write_to(&self, key: &mut KeyWriter<'_>) {
                // As decimal text, so that a purge finds its tenant whatever the integer's width.
                key.token(TEXT, self.format_into(&mut NumBuffer::new()).as_bytes());
            }

            fn write_all_to(members: &[Self], key: &mut KeyWriter<'_>) {
                key.token(BYTES, &[]);
                let start = key.0.len();
                members.iter().for_each(|member| key.0.write(&member.to_le_bytes()));
                key.0.end_part(start);
            }
        }

        impl KeyPart for NonZero<$type> {
            #[inline]
            fn write_to(&self, key: &mut KeyWriter<'_>) {
                self.get().write_to(key);
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

/// Implements `KeyPart` for types that are written as another value is.
macro_rules! written_as {
    ($([$($generics:tt)*] $type:ty => |$value:ident| $other:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> KeyPart for $type {
            #[inline]
            fn write_to(&self, key: &mut KeyWriter<'_>) {
                let $value = self;
                $other.write_to(key);
            }
        }
    )*};
}

written_as! {
    [] bool => |value| u8::from(*value);
    [] char => |value| u32::from(*value);
    [] String => |value| value[..];
    [] Bytes => |value| value[..];
    [] HeaderValue => |value| value.as_bytes();
    [T: KeyPart] Vec<T> => |value| value[..];
    [T: KeyPart, const N: usize] [T; N] => |value| value[..];
    [T: KeyPart + ?Sized] &T => |value| **value;
    [T: KeyPart + ?Sized] Box<T> => |value| **value;
    [T: KeyPart + ?Sized] Arc<T> => |value| **value;
    [T: KeyPart + ?Sized] Rc<T> => |value| **value;
    [T: KeyPart + ToOwned + ?Sized] Cow<'_, T> => |value| **value;
}

impl KeyPart for str {
    #[inline]
    fn write_to(&self, key: &mut KeyWriter<'_>) {
        key.token(TEXT, self.as_bytes());
    }
}

impl<T: KeyPart> KeyPart for [T] {
    fn write_to(&self, key: &mut KeyWriter<'_>) {
        self.len().write_to(key);
        T::write_all_to(self, key);
    }
}

impl<T: KeyPart> KeyPart for Option<T> {
    #[inline]
    fn write_to(&self, key: &mut KeyWriter<'_>) {
        self.is_some().write_to(key);
        self.iter().for_each(|value| value.write_to(key));
    }
}

#[cfg(feature = "uuid")]
impl KeyPart for uuid::Uuid {
    #[inline]
    fn write_to(&self, key: &mut KeyWriter<'_>) {
        key.token(BYTES, self.as_bytes());
    }
}

macro_rules! tuples {
    () => {
        impl KeyPart for () {
            fn write_to(&self, _: &mut KeyWriter<'_>) {}
        }
    };
    ($first:ident $($member:ident)*) => {
        impl<$first: KeyPart, $($member: KeyPart),*> KeyPart for ($first, $($member,)*) {
            #[inline]
            #[allow(non_snake_case, reason = "each member is named for its type")]
            fn write_to(&self, key: &mut KeyWriter<'_>) {
                let ($first, $($member,)*) = self;
                $first.write_to(key);
                $($member.write_to(key);)*
            }
        }
        tuples!($($member)*);
    };
}

tuples!(A B C D E F G H I J K L);

/// The bytes of a data version. It names no audience, so any `Hash` will do.
pub(super) fn encode_hash(value: &impl Hash) -> Vec<u8> {
    let mut key = KeyBuf::default();
    value.hash(&mut Recorder { key: KeyWriter(&mut key), open_bytes: None });
    key.as_bytes().to_vec()
}

/// Writes each call of a `Hash` implementation as a token. Nothing is lost or digested.
struct Recorder<'a> {
    key: KeyWriter<'a>,
    /// Where the last token begins, if it is bytes that a `str`'s terminator may yet turn to text.
    open_bytes: Option<usize>,
}

macro_rules! record_integers {
    ($($method:ident: $type:ty),*) => {
        $(fn $method(&mut self, value: $type) {
            self.open_bytes = None;
            value.write_to(&mut self.key);
        })*
    };
}

impl Hasher for Recorder<'_> {
    fn write(&mut self, bytes: &[u8]) {
        self.open_bytes = Some(self.key.0.len());
        self.key.token(BYTES, bytes);
    }

    fn write_u8(&mut self, value: u8) {
        match self.open_bytes.take() {
            Some(start) if value == 0xff => self.key.0.as_bytes_mut()[start] = TEXT,
            _ => value.write_to(&mut self.key),
        }
    }

    record_integers!(
        write_u16: u16, write_u32: u32, write_u64: u64, write_u128: u128, write_usize: usize,
        write_i8: i8, write_i16: i16, write_i32: i32, write_i64: i64, write_i128: i128, write_isize: isize
    );

    /// Only a `Hash` implementation that digests part of itself would call this.
    fn finish(&self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| blake3::hash(self.key.0.as_bytes()).as_bytes()[index]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Format version 1 was written by way of `Hash`.
    #[test]
    fn every_part_has_the_bytes_that_it_has_in_stored_keys() {
        macro_rules! check {
            ($($part:expr),* $(,)?) => {$(assert_eq!(encode(&$part), encode_hash(&$part), stringify!($part));)*};
        }
        check![0_u8, 255_u8, -7_i8, u64::MAX, i128::MIN, 7_usize, NonZero::new(7_u32).unwrap(), true, false, 'é', ()];
        check!["", "clinic", String::from("café"), Arc::<str>::from("a"), Cow::Borrowed("a"), Box::new(7), Rc::new(7)];
        check![
            *b"ab",
            b"".to_vec(),
            Bytes::from_static(b"\xff"),
            HeaderValue::from_static("a"),
            vec!["a", "b"],
            [1_u32, 2]
        ];
        check![None::<u8>, Some("a"), Some(None::<u8>), (7, "a"), ("a", 255_u8, Some(b"b".to_vec()), (true,))];
        #[cfg(feature = "uuid")]
        check![uuid::Uuid::from_u128(7)];
        assert_eq!(encode(&(7_u8, "ab", Some(*b"c"))), b"t\x01\x007t\x02\0abt\x01\x001t\x01\x001b\x01\0c");
    }
}
