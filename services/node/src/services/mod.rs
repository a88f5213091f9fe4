//! The servers that a node runs.

mod admission;
mod discard;
mod tcp_echo;

use bareib_monitor::Monitor;
use bareib_perf::Servers;
use bareib_perftest::Bench;
use bareib_platform::{Arena, Counter, Instant, PciFunction, earliest};
use bareib_rdma::Declarations;
use bareib_sockets::{Sockets, UdpEcho};

use self::discard::Discard;
use self::tcp_echo::TcpEcho;
use crate::appliance::Appliance;
use crate::console::Screen;
use crate::network::Network;
use crate::{Settings, StartError};

pub(crate) struct Services {
    iperf: Option<Servers>,
    pub(crate) rdma_bench: Option<Bench>,
    monitor: Option<Monitor>,
    discard: Option<Discard>,
    tcp_echo: Option<TcpEcho>,
    udp_echo: Option<UdpEcho>,
}

impl Services {
    pub(crate) fn start(
        settings: &Settings,
        (sockets, mut rdma): (&mut Sockets, Declarations<'_>),
        arena: &mut Arena,
    ) -> Result<Self, StartError> {
        sockets.set_firewall(admission::firewall(settings)?);
        let monitor = settings.http.then(|| Monitor::new(sockets, arena)).transpose();
        let rdma_bench = settings.rdma_bench.then(|| {
            Bench::new::<StartError>(
                settings.storage.access.allow.clone(),
                sockets,
                &mut rdma,
                arena,
            )
        });
        Ok(Self {
            rdma_bench: rdma_bench.transpose()?,
            monitor: monitor.map_err(|error| match error {
                bareib_monitor::StartError::Memory(error) => StartError::Memory(error),
                error => StartError::Monitor(error),
            })?,
            iperf: settings.iperf.then(|| Servers::new(sockets)).transpose()?,
            discard: settings.discard.then(|| Discard::new(sockets, arena)).transpose()?,
            tcp_echo: settings.echo.then(|| TcpEcho::new(sockets, arena)).transpose()?,
            udp_echo: settings.echo.then(|| UdpEcho::new(sockets)).transpose()?,
        })
    }

    #[inline]
    pub(crate) fn poll<P: PciFunction>(
        &mut self,
        screen: &mut Screen<'_>,
        settings: &Settings,
        network: &mut Network<P>,
        appliance: &Appliance<P>,
    ) {
        let now = screen.now;
        let (mut report, sockets) = network.report_and_sockets(now, settings, appliance);
        report.rdma_bench = self.rdma_bench.as_ref();
        while let Some(denial) = sockets.next_denial() {
            admission::log(screen, denial);
        }
        self.iperf.iter_mut().for_each(|iperf| iperf.poll(now, sockets, &mut screen.log_writer()));
        self.monitor.iter_mut().for_each(|monitor| monitor.poll(now, sockets, &report));
        self.discard.iter_mut().for_each(|discard| discard.poll(now, sockets));
        self.tcp_echo.iter_mut().for_each(|echo| echo.poll(now, sockets));
        self.udp_echo.iter_mut().for_each(|echo| echo.poll(now, sockets));
        if let Some(bench) = &mut self.rdma_bench {
            let (sockets, mut rdma) = network.transports(now);
            bench.poll(now, sockets, &mut rdma, screen);
        }
    }

    pub(crate) fn poll_at(&self) -> Option<Instant> {
        earliest([
            self.iperf.as_ref().and_then(Servers::poll_at),
            self.monitor.as_ref().and_then(Monitor::poll_at),
            self.rdma_bench.as_ref().and_then(Bench::poll_at),
        ])
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = Counter> + use<> {
        let monitor = self.monitor.as_ref().map(|monitor| monitor.counters().described());
        let bench = self.rdma_bench.as_ref().map(|bench| bench.counters().described());
        monitor.into_iter().flatten().chain(bench.into_iter().flatten())
    }
}
