//! The card, driven byte by byte. Tests are named after the rules in `docs/card-model.md`.

mod commands;
mod connections;
mod datagrams;
mod faults;
mod features;
mod management;
mod memory;
mod offloads;
mod queues;
mod random;
mod rdma_loss;
mod rdma_requests;
mod rdma_service;
mod registration;
mod send_entries;
mod unreliable;
mod windows;
