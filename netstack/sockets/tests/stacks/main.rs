//! Two stacks on an in-memory link, and one stack facing a scripted peer, on virtual time.

mod addresses;
mod defects;
mod echo;
mod fragments;
mod gro;
mod hostile;
mod icmp;
mod lifecycle;
mod offloads;
mod peer;
mod recovery;
mod rig;
mod shares;
mod transfer;
mod udp;
