//! A body that has ended.

use bytes::{BufMut, Bytes};
use http::HeaderMap;
use memmap2::MmapOptions;
use smallvec::SmallVec;

const LEAST_LARGE_BODY: usize = 1 << 20;
/// Large chunks of a large body are kept as they are. Joining them would double its memory.
const LEAST_KEPT_CHUNK: usize = 4 << 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct Content {
    pub(crate) chunks: SmallVec<Bytes, 1>,
    pub(crate) trailers: Option<Box<HeaderMap>>,
}

/// What the chunks of a body keep alive, which decides whether they are copied for storing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// They may be slices of far larger buffers.
    Borrowed,
    /// Only themselves.
    Owned,
    /// They are those of the entry that a 304 has renewed.
    Stored,
}

impl Content {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }

    /// Makes the chunks take no more memory than their bytes need. `None` if there is no memory.
    pub(super) fn compact(&mut self, ownership: Ownership) -> Option<()> {
        let length = self.len();
        let has_large_chunks = length >= LEAST_LARGE_BODY.max(self.chunks.len() * LEAST_KEPT_CHUNK);
        if ownership == Ownership::Stored || (ownership == Ownership::Owned && has_large_chunks) {
            return Some(());
        }
        let whole = match self.chunks.as_mut_slice() {
            chunks if length >= LEAST_LARGE_BODY => copy_to_own_pages(chunks, length)?,
            // This takes over a buffer that nobody else holds, as a handler's usually is, and copies any other.
            [only] => Vec::from(std::mem::take(only)).into_boxed_slice().into(),
            chunks => chunks.concat().into(),
        };
        self.chunks = [whole].into();
        Some(())
    }
}

impl From<Bytes> for Content {
    fn from(whole: Bytes) -> Self {
        Self { chunks: [whole].into(), trailers: None }
    }
}

/// An allocator keeps the holes that large blocks leave, per thread, which takes a process far past
/// its budget. Pages of their own go back to the system when the entry does.
fn copy_to_own_pages(chunks: &[Bytes], length: usize) -> Option<Bytes> {
    let mut pages = MmapOptions::new().len(length).populate().map_anon().ok()?;
    let mut unwritten = &mut pages[..];
    chunks.iter().for_each(|chunk| unwritten.put_slice(chunk));
    Some(Bytes::from_owner(pages))
}
