//! The data of the options that list and select metadata contexts.

use crate::wire::ALLOCATION_CONTEXT;

/// The export that such an option names, and whether it asks for `base:allocation`.
///
/// A list may also ask with no query at all, or with the name of a namespace.
pub(crate) fn parse(data: &[u8], is_list: bool) -> Option<(&[u8], bool)> {
    let (name, rest) = split_string(data)?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let count = u32::from_be_bytes(*count);
    let mut is_wanted = is_list && count == 0;
    for _ in 0..count {
        let (query, after) = split_string(rest)?;
        is_wanted |= query == ALLOCATION_CONTEXT || (is_list && query == b"base:");
        rest = after;
    }
    rest.is_empty().then_some((name, is_wanted))
}

/// A string behind its 32-bit length, and what follows it.
pub(crate) fn split_string(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let (bytes, rest) = data.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*bytes) as usize)
}
