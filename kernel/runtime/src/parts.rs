//! The parts of a node that its services use, and how one service at a time is lent them.

use bareib_infiniband::Card;
use bareib_platform::{Drive, Instant};
use bareib_sockets::Sockets;

use crate::commands::Shell;
use crate::console::Consoles;
use crate::context::Pass;
use crate::disks::Disks;
use crate::network::Network;
use crate::scheduler::{Entry, Lender};
use crate::{Console, Context, Entropy, LogBook, NodeSettings, Terminal};

/// What services are lent.
pub(crate) struct Parts<C: Card, D, const DISKS: bool> {
    pub(crate) settings: NodeSettings,
    pub(crate) network: Network<C>,
    pub(crate) sockets: Sockets,
    pub(crate) disks: Option<Disks<D>>,
    pub(crate) consoles: Consoles,
    pub(crate) book: LogBook,
    /// The settings as they may be shown.
    pub(crate) shown_settings: &'static str,
    pub(crate) entropy: Entropy,
    /// How long the CPU has been halted for lack of work, and since when it is so now.
    pub(crate) asleep: (core::time::Duration, Option<Instant>),
}

/// The parts during one pass.
pub(crate) struct Lending<'a, C: Card, D, const DISKS: bool> {
    pub(crate) parts: &'a mut Parts<C, D, DISKS>,
    pub(crate) terminal: &'a mut dyn Terminal,
    pub(crate) now: Instant,
    pub(crate) pass: Pass,
}

impl<C: Card, D: Drive, const DISKS: bool> Parts<C, D, DISKS> {
    #[inline(always)]
    pub(crate) fn disks(&self) -> Option<&Disks<D>> {
        self.disks.as_ref().filter(|_| DISKS)
    }

    #[inline(always)]
    pub(crate) fn disks_mut(&mut self) -> Option<&mut Disks<D>> {
        self.disks.as_mut().filter(|_| DISKS)
    }

    pub(crate) fn console<'a>(
        &'a mut self,
        terminal: &'a mut dyn Terminal,
        now: Instant,
    ) -> Console<'a> {
        Console::new((&mut self.consoles, &self.book), terminal, now)
    }

    #[inline]
    pub(crate) fn drives(&self) -> usize {
        self.disks().map_or(0, |disks| disks.drives.0.len())
    }

    #[inline]
    pub(crate) fn are_disks_idle(&self) -> bool {
        self.disks().is_none_or(|disks| disks.storage.is_idle())
    }
}

impl<C: Card, D: Drive, const DISKS: bool> Lender for Lending<'_, C, D, DISKS> {
    #[inline]
    fn lend<'a>(&'a mut self, tag: u32, others: [&'a [Entry]; 2]) -> Context<'a> {
        let Parts {
            settings,
            network,
            sockets,
            disks,
            consoles,
            book,
            shown_settings,
            entropy,
            asleep,
        } = self.parts;
        sockets.set_tag(tag);
        let (storage, disks) = match disks {
            Some(Disks { storage, drives, .. }) if DISKS => (Some(storage), Some(&*drives as _)),
            _ => (None, None),
        };
        Context {
            now: self.now,
            sockets,
            storage,
            interface: network,
            console: Console {
                all: consoles,
                book,
                terminal: self.terminal,
                now: self.now,
                user: tag,
            },
            entropy: *entropy,
            pass: self.pass,
            asleep: asleep.0,
            settings,
            shown_settings,
            disks,
            others,
        }
    }
}

impl<C: Card, D: Drive, const DISKS: bool> Shell for Lending<'_, C, D, DISKS> {
    fn console(&mut self) -> Console<'_> {
        self.parts.console(self.terminal, self.now)
    }
}
