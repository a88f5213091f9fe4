//! Queue pairs, and the packets that they send and receive.

pub(crate) mod context;
mod datagram;
mod dispatch;
mod failure;
pub(crate) mod qp;
mod replies;
mod requester;
mod responder;
mod responses;
pub(crate) mod schedule;
mod unreliable;
mod writes;
