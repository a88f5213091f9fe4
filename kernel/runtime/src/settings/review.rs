//! What a tool needs in order to find the mistakes that one image cannot see.

use core::net::IpAddr;

use bareib_infiniband::PKey;

use super::words::{Words, lines};
use super::{LinkSettings, Settings};
use crate::Services;

impl<L: Services> Settings<L> {
    /// The line, counted from 1, on which `text` sets `key`.
    pub fn line_of(text: &str, key: &str) -> Option<u32> {
        lines(text.as_bytes()).zip(1..).find_map(|(line, number)| {
            let mut words = Words::new(line).ok()?;
            loop {
                match words.next_key()? {
                    found if found.eq_ignore_ascii_case(key) => return Some(number),
                    other => words.value(other).ok()?,
                };
            }
        })
    }

    /// The addresses in `ip=` and `ip6=`, each with the partition that it is used in.
    pub fn fixed_addresses(&self) -> impl Iterator<Item = (IpAddr, PKey)> {
        self.node.links.interfaces().flat_map(|LinkSettings { config, .. }| {
            let ip = config.address.map(|own| IpAddr::V4(own.address()));
            let ip6 = config.address6.map(|own| IpAddr::V6(own.address()));
            ip.into_iter().chain(ip6).map(move |ip| (ip, config.pkey))
        })
    }
}
