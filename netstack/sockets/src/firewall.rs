//! Who may reach which port. To any other peer the port is closed.

use core::net::IpAddr;
use core::time::Duration;

use bareib_platform::{Instant, RateLimit};

use crate::{AllowList, OpenError, Sockets};

const MAX_RULES: usize = 48;
/// How many denials are reported at once, and are remembered so as not to repeat them.
const BURST: usize = 8;
/// A client that keeps trying is reported this often, and leaves the log to the others meanwhile.
const REPEAT_INTERVAL: Duration = Duration::from_secs(60);

/// A port of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// That of a listener.
    Tcp(u16),
    /// That of a socket from [`Sockets::bind_udp`].
    Udp(u16),
}

/// The peers that may open a connection to a port, or send it datagrams. By default, all may.
///
/// It has no say over pings, or over the connections that we open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Firewall {
    everywhere: Option<AllowList>,
    rules: heapless::Vec<(&'static [Port], AllowList), MAX_RULES>,
}

impl Firewall {
    /// Admits the peers in `everywhere` to every port. Without that list, a port is open to all
    /// until a rule names it.
    pub fn new(everywhere: Option<AllowList>) -> Self {
        Self { everywhere, rules: heapless::Vec::new() }
    }

    /// Adds a rule that admits `peers` to `ports`. There can be 48.
    pub fn admit(&mut self, ports: &'static [Port], peers: AllowList) -> Result<(), OpenError> {
        self.rules.push((ports, peers)).map_err(|_| OpenError::Exhausted)
    }

    #[inline]
    fn admits(&self, peer: IpAddr, port: Port) -> bool {
        let mut lists = self.rules.iter().filter(|rule| rule.0.contains(&port)).map(|rule| &rule.1);
        let is_admitted_anyway = match &self.everywhere {
            Some(everywhere) => everywhere.contains(peer),
            None => lists.clone().next().is_none(),
        };
        is_admitted_anyway || lists.any(|peers| peers.contains(peer))
    }
}

/// Lists that admit further peers to some ports, and that can change while the node runs.
#[derive(Default)]
pub struct ChangingRules {
    /// The ports that they are for.
    pub ports: heapless::Vec<&'static [Port], MAX_RULES>,
    /// The lists, of which the unused ones are empty.
    pub lists: &'static mut [AllowList],
}

impl ChangingRules {
    fn admit(&self, peer: IpAddr, port: Port) -> bool {
        self.ports.iter().any(|ports| ports.contains(&port))
            && self.lists.iter().any(|peers| peers.contains(peer))
    }
}

/// An attempt that the firewall has turned away from a port in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Denial {
    /// Who made it.
    pub peer: IpAddr,
    /// Where.
    pub port: Port,
}

/// The denials that are worth a line in a log.
#[derive(Default)]
pub(crate) struct Denials {
    unread: heapless::Deque<Denial, BURST>,
    recent: heapless::HistoryBuf<(Denial, Instant), BURST>,
    limit: RateLimit<{ BURST as u32 }, 1000>,
}

impl Sockets {
    /// Replaces the firewall. Connections that are open stay so.
    pub fn set_firewall(&mut self, firewall: Firewall) {
        self.firewall = firewall;
    }

    /// What admits peers beside the firewall. Connections that are open stay so when it changes.
    pub fn changing_rules(&mut self) -> &mut ChangingRules {
        &mut self.changing_rules
    }

    /// Whether the firewall lets `peer` reach `port`.
    #[inline]
    pub fn admits(&self, peer: IpAddr, port: Port) -> bool {
        self.firewall.admits(peer, port) || self.changing_rules.admit(peer, port)
    }

    /// The next denial to log: eight at once and then one a second, and the same one once a minute.
    /// The counters have them all.
    #[inline]
    pub fn next_denial(&mut self) -> Option<Denial> {
        self.denials.unread.pop_front()
    }

    /// Whether `peer` may reach `port`. If not, that is recorded.
    #[inline]
    pub(crate) fn passes_firewall(&mut self, now: Instant, peer: IpAddr, port: Port) -> bool {
        let is_admitted = self.admits(peer, port);
        if !is_admitted {
            self.deny(now, Denial { peer, port });
        }
        is_admitted
    }

    #[cold]
    fn deny(&mut self, now: Instant, denial: Denial) {
        match denial.port {
            Port::Tcp(_) => self.counters.tcp_denied += 1,
            Port::Udp(_) => self.counters.udp_denied += 1,
        }
        let Denials { unread, recent, limit } = &mut self.denials;
        let is_repeated = recent.iter().any(|&(it, at)| it == denial && now < at + REPEAT_INTERVAL);
        if !is_repeated && limit.admits(now) && unread.push_back(denial).is_ok() {
            recent.write((denial, now));
        }
    }
}
