//! Two stacks on an in-memory link, and one stack facing a scripted peer, on virtual time.

mod defects;
mod echo;
mod hostile;
mod lifecycle;
mod peer;
mod rig;
mod transfer;
