//! The list of cases. A new kind of traffic needs a [`Workload`], and a line here.

use super::kv;
use super::rig::{Member, Pair};
use super::verbs::{Bandwidth, Latency, SendCosts};
use super::workloads::{Boot, Crowded, Lossy, Rest, RoundTrip, Tcp, Udp, Workload};
use crate::commands::bench::Plan;
use crate::commands::bench::link::Link;
use crate::commands::bench::report::{Heading, Target};

const IMAGES: Pair = Pair { client: Member::ImageClient, server: Member::ImageServer };
const LINUXES: Pair = Pair { client: Member::LinuxClient, server: Member::LinuxServer };
const LINUX_TO_IMAGE: Pair = Pair { client: Member::LinuxClient, server: Member::ImageServer };
const CROWDED: Pair = Pair { client: Member::CrowdedClient, server: Member::CrowdedServer };

const GUESTS: Heading = Heading { title: "Under QEMU", sides: ["image", "Linux"], axis: None };

pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) heading: Heading,
    pub(crate) title: String,
    pub(crate) link: Link,
    pub(crate) target: Option<Target>,
    /// That of one of the workload's further figures, by its name.
    pub(super) further_target: Option<(&'static str, Target)>,
    pub(super) workload: Box<dyn Workload>,
    /// Who runs the workload for each side of the heading.
    sides: [Pair; 2],
}

impl Case {
    /// Image to image, against Linux to Linux.
    fn new(name: &str, title: &str, link: Link, workload: impl Workload + 'static) -> Self {
        Self {
            name: name.to_owned(),
            heading: GUESTS,
            title: title.to_owned(),
            link,
            target: None,
            further_target: None,
            workload: Box::new(workload),
            sides: [IMAGES, LINUXES],
        }
    }

    fn held_to(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    fn with_further_held_to(self, name: &'static str, target: Target) -> Self {
        Self { further_target: Some((name, target)), ..self }
    }

    /// Whether it takes too long for a quick look.
    pub(crate) fn is_slow(&self) -> bool {
        self.link.has_perftest || self.sides[0].server == Member::KvServer
    }

    /// The same Linux client, with each system as its server.
    fn with_linux_client(self) -> Self {
        Self { sides: [LINUX_TO_IMAGE, LINUXES], ..self }
    }

    fn in_sweep(self, title: &'static str, axis: &'static str) -> Self {
        Self { heading: Heading { title, axis: Some(axis), ..GUESTS }, ..self }
    }

    pub(super) fn pairs(&self, plan: &Plan) -> [Option<Pair>; 2] {
        self.sides.map(|pair| (plan.has_linux || !pair.server.is_linux()).then_some(pair))
    }

    /// Every guest that it needs.
    pub(super) fn members(&self, plan: &Plan) -> Vec<Member> {
        let pairs = self.pairs(plan).into_iter().flatten();
        pairs.flat_map(|pair| [pair.client, pair.server]).chain(self.workload.helper()).collect()
    }
}

pub(crate) fn cases() -> Vec<Case> {
    targets().into_iter().chain(verbs()).chain(key_value()).chain(sweeps()).collect()
}

fn targets() -> Vec<Case> {
    let (connected, datagram) = (Link::CONNECTED, Link::DATAGRAM);
    let mut cases = Vec::new();
    for (link @ Link { mode, .. }, bound) in [(connected, 5.0), (datagram, 8.0)] {
        for (streams, words) in [(1, "1 stream"), (2, "2 streams")] {
            let (name, title) = (format!("tcp-{mode}-{streams}"), format!("TCP, {mode}, {words}"));
            let case = Case::new(&name, &title, link, Tcp { streams, ..Tcp::PLAIN });
            cases.push(case.held_to(Target::AtLeast(bound)));
        }
    }
    for link @ Link { mode, .. } in [connected, datagram] {
        let (name, title) = (format!("linux-client-{mode}"), format!("TCP from Linux, {mode}"));
        let case = Case::new(&name, &title, link, Tcp::PLAIN).with_linux_client();
        cases.push(case.held_to(Target::AtLeast(1.2)));
    }
    let lossy = Lossy { loss: 0.001, traffic: Tcp::PLAIN };
    let crowded = Crowded { connections: 200, traffic: Tcp::PLAIN };
    cases.extend([
        Case::new("udp", "UDP received, 64 bytes", datagram, Udp { bytes: 64 })
            .held_to(Target::AtLeast(5.0)),
        Case::new("round-trip", "TCP round trip, 100 bytes", connected, RoundTrip)
            .held_to(Target::AtMost(0.5))
            .with_further_held_to("p999", Target::AtMost(0.1)),
        Case::new("boot", "QEMU start to first ping", datagram, Boot)
            .with_linux_client()
            .held_to(Target::AtMost(0.25)),
        Case::new("loss", "TCP, datagram, 0.1% loss", datagram, lossy).held_to(Target::Above(1.0)),
        Case::new(
            "heavy-loss",
            "TCP, datagram, 1% loss",
            datagram,
            Lossy { loss: 0.01, traffic: Tcp::PLAIN },
        )
        .held_to(Target::AtLeast(2.0)),
        Case {
            heading: Heading { title: "Idle connections", sides: ["200", "none"], axis: None },
            sides: [CROWDED, IMAGES],
            ..Case::new("idle", "TCP, datagram, two images", datagram, crowded)
                .held_to(Target::AtLeast(0.9))
        },
        Case::new("rest", "CPU of a guest at rest", connected, Rest),
    ]);
    cases
}

fn verbs() -> Vec<Case> {
    let operations = [("send", "Verbs send"), ("write", "RDMA write"), ("read", "RDMA read")];
    let rates = operations.map(|(operation, title)| {
        let (name, title) = (format!("verbs-bw-{operation}"), format!("{title}, 64 KiB"));
        Case::new(&name, &title, Link::VERBS, Bandwidth { operation }).held_to(Target::Above(1.0))
    });
    let times = operations.map(|(operation, title)| {
        let (name, title) = (format!("verbs-lat-{operation}"), format!("{title} latency, 2 bytes"));
        Case::new(&name, &title, Link::VERBS, Latency { operation }).held_to(Target::AtMost(0.9))
    });
    let costs = Case {
        heading: Heading { title: "A small send, with BlueFlame", ..GUESTS },
        sides: [
            Pair { client: Member::FlameImageClient, server: Member::FlameImageServer },
            Pair { client: Member::FlameLinuxClient, server: Member::FlameLinuxServer },
        ],
        ..Case::new("verbs-costs", "  register writes", Link::VERBS, SendCosts)
    };
    let costs =
        costs.held_to(Target::AtMost(1.0)).with_further_held_to("dma-reads", Target::AtMost(1.0));
    rates.into_iter().chain(times).chain([costs]).collect()
}

fn key_value() -> Vec<Case> {
    let case = |test: &'static str| Case {
        heading: Heading {
            title: "Server CPU for a request",
            sides: ["example", "Redis"],
            axis: None,
        },
        sides: [Member::KvServer, Member::RedisServer]
            .map(|server| Pair { client: Member::RedisClient, server }),
        ..Case::new(
            &format!("kv-{test}"),
            &test.to_uppercase(),
            Link::CONNECTED,
            kv::Requests { test },
        )
    };
    // The example's SET is answered only once it is on the drive, and Redis's is not.
    let cases =
        [case("get").held_to(Target::AtMost(0.2)), case("set").held_to(Target::AtMost(0.2))];
    cases.into_iter().filter(|_| std::path::Path::new(kv::EXAMPLE).is_dir()).collect()
}

fn sweeps() -> Vec<Case> {
    let (connected, datagram) = (Link::CONNECTED, Link::DATAGRAM);
    let mut cases = Vec::new();
    let mut add = |sweep: &str, point: u32, link, workload, (title, axis)| {
        let case = Case::new(&format!("{sweep}-{point}"), &point.to_string(), link, Tcp::PLAIN);
        cases.push(Case { workload, ..case }.in_sweep(title, axis));
    };
    for mtu in [2044, 8188, 32764, 65520] {
        let (link, heading) = (Link { mtu, ..connected }, ("TCP by MTU, connected", "MTU, bytes"));
        add("mtu-connected", mtu, link, Box::new(Tcp::PLAIN), heading);
    }
    for mtu in [1280, 2044] {
        let (link, heading) = (Link { mtu, ..datagram }, ("TCP by MTU, datagram", "MTU, bytes"));
        add("mtu-datagram", mtu, link, Box::new(Tcp::PLAIN), heading);
    }
    for bytes in [64, 256, 1024, 2016] {
        let heading = ("UDP by size, datagram", "message, bytes");
        add("size", bytes, datagram, Box::new(Udp { bytes }), heading);
    }
    for kib in [128, 256, 1024, 4096] {
        let tcp = Tcp { window_kib: Some(kib), ..Tcp::PLAIN };
        add("window", kib, connected, Box::new(tcp), ("TCP by window, connected", "window, KiB"));
    }
    for (link, title) in
        [(connected, "TCP by streams, connected"), (datagram, "TCP by streams, datagram")]
    {
        for streams in [1, 4, 16] {
            let tcp = Box::new(Tcp { streams, ..Tcp::PLAIN });
            add(&format!("streams-{}", link.mode), streams, link, tcp, (title, "streams"));
        }
    }
    cases
}
