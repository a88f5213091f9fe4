//! `--bounceback`: requests and replies over one TCP connection, one at a time.

mod message;
mod requester;
mod responder;

use core::ops::RangeInclusive;

pub(crate) use requester::Requester;
pub(super) use responder::Responder;

/// The stock server wants four bytes beyond the header.
pub(crate) const REQUEST_SIZES: RangeInclusive<usize> =
    message::HEADER_BYTES + 4..=message::MAX_BYTES;
