//! Sessions over a stream and a drive that do what each test tells them to.

mod extents;
mod handshake;
mod messages;
mod random;
mod requests;
mod rig;
mod sharing;
