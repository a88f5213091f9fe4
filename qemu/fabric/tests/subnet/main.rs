//! The fabric, driven through its cables by small stand-ins for adapters.

mod administrator;
mod capture;
mod hostile;
mod impairments;
mod manager;
mod performance;
mod policy;
mod switch;
mod tables;
mod tiers;
mod trunks;
