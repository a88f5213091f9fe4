//! The fabric, driven through its cables by small stand-ins for adapters.

mod administrator;
mod capture;
mod hostile;
mod manager;
mod rig;
mod switch;
