//! A read-only HTTP service: status page, JSON and Prometheus metrics.
//!
//! A connection carries one request. Its response is written whole into a buffer of its own at one
//! moment, and sent from there, so it is consistent however slowly the client reads.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod json;
mod metrics;
mod request;
mod response;
mod server;
mod source;
mod text;

pub use server::{Counters, Monitor, PORT, StartError};
pub use source::{Gauge, LinkUp, Neighbour, Source};
