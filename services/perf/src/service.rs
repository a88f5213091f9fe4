//! The servers and the console's clients as a service of a node.

use core::task::Poll;

use bareib_platform::earliest;
use bareib_runtime::{
    Admission, Arguments, Command, Context, Key, Needs, Next, Service, Setup, StartError, exit,
    parse_switch,
};
use bareib_sockets::AllowList;
use bareib_sockets::Port::{Tcp, Udp};

use crate::{Client, Error, MAX_STREAMS, Servers, UsageError, iperf3, options};

/// How many iperf3 servers the settings can add.
const MAX_PORTS: usize = 8;

const ADMISSION: Admission = Admission {
    service: "iperf",
    ports: &[Tcp(5001), Udp(5001), Tcp(5201), Udp(5201)],
    key: "iperf.allow",
};

/// The commands `iperf` and `iperf3`, and both servers unless the settings say `iperf=off`.
pub struct Iperf {
    servers: Option<Servers>,
    /// The console's iperf3 server, and then those of `iperf.ports`.
    others: &'static mut [iperf3::Server],
    /// With the name of its command.
    client: Option<(&'static str, Client)>,
}

/// The settings `iperf`, `iperf.allow` and `iperf.ports`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IperfSettings {
    is_off: bool,
    allow: Option<AllowList>,
    ports: heapless::Vec<u16, MAX_PORTS>,
}

/// Reads `5202,5210-5212`. Port 5201 is always served, so it may be named or not.
fn parse_ports(text: &str) -> Option<heapless::Vec<u16, MAX_PORTS>> {
    let mut ports = heapless::Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        if range.is_empty() || range.contains(&0) {
            return None;
        }
        for port in range.filter(|&port| port != iperf3::PORT) {
            if !ports.contains(&port) {
                ports.push(port).ok()?;
            }
        }
    }
    Some(ports)
}

impl Service for Iperf {
    type Settings = IperfSettings;

    const KEYS: &'static [Key<IperfSettings>] = &[
        Key::switch("iperf", |settings, value| parse_switch(value).map(|it| settings.is_off = !it)),
        Key::subnets(ADMISSION.key, |settings, value| {
            AllowList::parse(value).map(|it| settings.allow = Some(it))
        }),
        Key {
            name: "iperf.ports",
            expected: "up to 8 ports beside 5201, such as 5202,5210-5212",
            set: |settings, value| parse_ports(value).map(|it| settings.ports = it),
        },
    ];
    const COMMANDS: &'static [Command] = &[
        Command::new(
            "iperf",
            "-c ADDR [-p PORT] [-t SECONDS | -n BYTES] [-P STREAMS] [-i SECONDS] [-l BYTES] \
             [-w BYTES] [-N] [-u] [-b RATE] [-R | --full-duplex | -d | -r [-L PORT]] [--json] \
             [--bounceback [--bounceback-request BYTES]]",
            "run an iperf2 test over TCP or UDP, or time requests and replies",
        ),
        Command::new(
            "iperf3",
            "-c ADDR [-p PORT] [-t SECONDS | -n BYTES | -k BLOCKS] [-P STREAMS] [-i SECONDS] \
             [-l BYTES] [-w BYTES] [-N] [-u] [-b RATE] [-R | --bidir] [--json] | -s -p PORT",
            "run an iperf3 test over TCP or UDP; both iperf servers listen unless iperf=off",
        ),
    ];

    fn needs(settings: &IperfSettings, needs: &mut Needs) {
        needs.spare_connections(if settings.is_off { 0 } else { MAX_STREAMS });
    }

    fn start(settings: &IperfSettings, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        if settings.is_off {
            return Ok(Self { servers: None, others: &mut [], client: None });
        }
        let ports = settings.ports.iter().flat_map(|&port| [Tcp(port), Udp(port)]);
        let mut ports = ADMISSION.ports.iter().copied().chain(ports);
        let ports = setup.arena.table(ports.clone().count(), |_, _| {
            Ok::<_, StartError>(ports.next().unwrap_or(Tcp(0)))
        })?;
        let ports: &'static [_] = ports;
        let admission: &'static [_] =
            setup.arena.table(1, |_, _| Ok::<_, StartError>(Admission { ports, ..ADMISSION }))?;
        setup.admit(&admission[0], settings.allow.clone())?;
        let others = setup.arena.table(1 + settings.ports.len(), |_, _| {
            Ok::<_, StartError>(iperf3::Server::default())
        })?;
        for (server, &port) in others[1..].iter_mut().zip(&settings.ports) {
            server.listen(setup.sockets, port)?;
        }
        Ok(Self { servers: Some(Servers::new(setup.sockets)?), others, client: None })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let Context { now, asleep, sockets, console, .. } = context;
        if let Some((name, client)) = &mut self.client
            && let Poll::Ready(result) = client.poll(*now, sockets, console)
        {
            let status =
                if client.has_told_failure() { exit::FAILURE } else { console.judge(name, result) };
            console.finish(status);
            self.client = None;
        }
        let mut due_at = self.client.as_ref().and_then(|(_, client)| client.poll_at());
        let (Some(servers), [own, others @ ..]) = (&mut self.servers, &mut *self.others) else {
            return due_at.into();
        };
        if let Some(outcome) = own.poll((*now, *asleep), sockets, console) {
            own.stop(*now, sockets, console);
            console.finish(outcome.map_or(exit::FAILURE, |()| exit::SUCCESS));
        }
        servers.asleep = *asleep;
        servers.poll(*now, sockets, &mut console.log_writer());
        for server in others {
            _ = server.poll((*now, *asleep), sockets, &mut console.log_writer());
            due_at = earliest([due_at, server.poll_at()]);
        }
        earliest([due_at, own.poll_at(), servers.poll_at()]).into()
    }

    fn command(
        &mut self,
        name: &'static str,
        words: Arguments<'_>,
        context: &mut Context<'_>,
    ) -> Poll<u8> {
        if let Some(port) = options::server_port(words.clone()).filter(|_| name == "iperf3") {
            return self.serve_once(port, context);
        }
        match if name == "iperf" { Client::iperf2(words) } else { Client::iperf3(words) } {
            Ok(client) => self.client = Some((name, client)),
            Err(error) => {
                return Poll::Ready(context.console.complain(name, error, exit::BAD_USAGE));
            }
        }
        Poll::Pending
    }

    fn interrupt(&mut self, context: &mut Context<'_>) -> u8 {
        self.client.take().into_iter().for_each(|(_, mut client)| client.abort(context.sockets));
        if let Some(own) = self.others.first_mut() {
            own.stop(context.now, context.sockets, &mut context.console);
        }
        exit::INTERRUPTED
    }
}

impl Iperf {
    /// `iperf3 -s`.
    fn serve_once(&mut self, port: Result<u16, UsageError>, context: &mut Context<'_>) -> Poll<u8> {
        let Context { sockets, console, .. } = context;
        Poll::Ready(match (port, self.others.first_mut()) {
            (Err(error), _) => console.complain("iperf3", error, exit::BAD_USAGE),
            (_, None) => {
                console.complain("iperf3", "iperf=off has turned the servers off", exit::FAILURE)
            }
            (Ok(iperf3::PORT), _) => console.complain(
                "iperf3",
                "the server on port 5201 is always listening; name another with -p",
                exit::BAD_USAGE,
            ),
            (Ok(port), Some(server)) => match server.listen(sockets, port) {
                Err(error) => console.complain("iperf3", Error::Listen(error), exit::FAILURE),
                Ok(()) => {
                    console.print(format_args!("Server listening on {port}, for one test\n"));
                    return Poll::Pending;
                }
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ports_are_listed_or_in_ranges() {
        assert_eq!(parse_ports("5201-5203, 80,5202").unwrap(), [5202, 5203, 80]);
        assert_eq!(["", "0", "9-8", "1-9", "65536", "1,,2"].map(parse_ports), [const { None }; 6]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_port_is_zero_or_served_twice(text in "((520)?[0-9][-, ]?){0,6}") {
            let ports = parse_ports(&text).unwrap_or_default();
            for (index, port) in ports.iter().enumerate() {
                prop_assert!(![0, iperf3::PORT].contains(port) && !ports[..index].contains(port));
            }
        }
    }
}
