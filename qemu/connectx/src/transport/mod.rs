//! Queue pairs, and the packets that they send and receive.

pub(crate) mod context;
mod datagram;
mod dispatch;
pub(crate) mod qp;
mod requester;
mod responder;
pub(crate) mod schedule;
