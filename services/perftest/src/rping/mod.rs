//! `rping`, which tries a connection made by IP address with sends, reads and writes.

mod exchange;
mod options;

use core::task::Poll;

use bareib_platform::{Arena, Instant, earliest};
use bareib_rdma::{Access, Declarations, DeclareError, PRIVATE_DATA_BYTES, PoolConfig};

use self::exchange::{Exchange, Offer, Regions};
pub(crate) use self::options::Options;
use self::options::{PORT, SIZES};
use crate::Error;
use crate::host::Host;
use crate::scratch::Scratch;

const SERVICE: &str = "rping";
/// An answer, and the next transfer before that has been acknowledged. One message is awaited.
const DEPTHS: (usize, usize) = (2, 1);

pub(crate) struct Service {
    scratch: Scratch,
    regions: Regions,
    /// The console's command, until its pings have begun.
    command: Option<Options>,
    /// With whether it is the console's.
    exchange: Option<(Exchange, bool)>,
}

impl Service {
    pub(crate) fn new(
        rdma: &mut Declarations<'_>,
        arena: &mut Arena,
    ) -> Result<Self, DeclareError> {
        let mut config = PoolConfig::new(1, DEPTHS.0, DEPTHS.1);
        (config.listen, config.access) = (Some(PORT), Access::READ | Access::WRITE);
        let scratch = Scratch::new(rdma, arena, config, *SIZES.end())?;
        let (inbox, outbox) =
            (rdma.region(arena, Offer::BYTES)?, rdma.region(arena, Offer::BYTES)?);
        let regions = Regions { data: scratch.region, inbox, outbox };
        Ok(Self { scratch, regions, command: None, exchange: None })
    }

    pub(crate) fn start(&mut self, host: &mut Host<'_, '_>, options: Options) -> Result<(), Error> {
        host.check_command(options.server.map(|server| server.ip()), self.exchange.is_some())?;
        if options.server.is_none() {
            host.output.print(format_args!("rping: waiting for a client on port {PORT}\n"));
        }
        self.command = Some(options);
        Ok(())
    }

    pub(crate) fn interrupt(&mut self, host: &mut Host<'_, '_>) {
        self.command = None;
        if let Some((_, true)) = self.exchange {
            self.end(host, Err(Error::Interrupted));
        }
    }

    pub(crate) fn poll(&mut self, host: &mut Host<'_, '_>) {
        if let Some((exchange, _)) = &mut self.exchange
            && let Poll::Ready(outcome) = exchange.poll(host)
        {
            self.end(host, outcome);
        }
        // Until the region is clean, the next client's request waits.
        if !self.scratch.tidy(host.rdma) {
            return;
        }
        let (pool, no_words) = (self.scratch.pool, &[0; PRIVATE_DATA_BYTES]);
        if let Some(options @ Options { server: Some(server), .. }) = self.command {
            self.command = None;
            match host.rdma.connect(pool, server, no_words) {
                Some(connection) => {
                    self.exchange =
                        Some((Exchange::new(host, connection, self.regions, options), true));
                }
                None => host.conclude(SERVICE, server.ip(), true, Err(Error::Busy)),
            }
        }
        // A client that has just left must not make us turn the next one away.
        while !self.exchange.as_ref().is_some_and(|(exchange, _)| exchange.is_closing(host))
            && let Some(connection) = host.rdma.next_request(pool)
        {
            let client = host.rdma.peer(&connection).ip();
            if host.admits(SERVICE, client, self.exchange.is_some()) {
                host.rdma.accept(&connection, no_words);
                let command = self.command.take();
                let exchange =
                    Exchange::new(host, connection, self.regions, command.unwrap_or_default());
                self.exchange = Some((exchange, command.is_some()));
            } else {
                self.scratch.retire(host.rdma, connection);
            }
        }
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        let deadline = self.exchange.as_ref().map(|(exchange, _)| exchange.deadline);
        earliest([deadline, self.scratch.poll_at()])
    }

    fn end(&mut self, host: &mut Host<'_, '_>, outcome: Result<(), Error>) {
        let Some((exchange, is_command)) = self.exchange.take() else { return };
        let peer = host.rdma.peer(&exchange.connection).ip();
        let summary =
            format_args!("{} pings of {} bytes", exchange.pings(), exchange.options.bytes);
        match outcome {
            Ok(()) if is_command => host.output.print(format_args!("{summary}\n")),
            Ok(()) => host.log(SERVICE, peer, &summary),
            Err(_) => {}
        }
        host.conclude(SERVICE, peer, is_command, outcome);
        self.scratch.retire(host.rdma, exchange.connection);
        self.scratch.give_back(*SIZES.end());
    }
}
