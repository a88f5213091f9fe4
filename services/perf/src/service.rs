//! The servers and the console's clients as a service of a node.

use core::task::Poll;

use bareib_platform::earliest;
use bareib_runtime::{
    Admission, Arguments, Command, Context, Key, Next, Service, Setup, StartError, exit,
    parse_switch,
};
use bareib_sockets::AllowList;
use bareib_sockets::Port::{Tcp, Udp};

use crate::{Client, Servers};

const ADMISSION: Admission = Admission {
    service: "iperf",
    ports: &[Tcp(5001), Udp(5001), Tcp(5201), Udp(5201)],
    key: "iperf.allow",
};

/// The commands `iperf` and `iperf3`, and both servers unless the settings say `iperf=off`.
pub struct Iperf {
    servers: Option<Servers>,
    /// With the name of its command.
    client: Option<(&'static str, Client)>,
}

/// The settings `iperf` and `iperf.allow`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IperfSettings {
    is_off: bool,
    allow: Option<AllowList>,
}

impl Service for Iperf {
    type Settings = IperfSettings;

    const KEYS: &'static [Key<IperfSettings>] = &[
        Key::switch("iperf", |settings, value| parse_switch(value).map(|it| settings.is_off = !it)),
        Key::subnets(ADMISSION.key, |settings, value| {
            AllowList::parse(value).map(|it| settings.allow = Some(it))
        }),
    ];
    const COMMANDS: &'static [Command] = &[
        Command::new(
            "iperf",
            "-c ADDR [-p PORT] [-t SECONDS] [-P STREAMS] [-i SECONDS] [-l BYTES] [-w BYTES] [-N] \
             [-u [-b RATE]] [--bounceback [--bounceback-request BYTES]]",
            "run an iperf2 test over TCP or UDP, or time requests and replies",
        ),
        Command::new(
            "iperf3",
            "-c ADDR [-p PORT] [-t SECONDS] [-P STREAMS] [-i SECONDS] [-l BYTES] [-w BYTES] [-N] \
             [-u [-b RATE]] [-R | --bidir]",
            "run an iperf3 test over TCP or UDP; both iperf servers listen unless iperf=off",
        ),
    ];

    fn start(settings: &IperfSettings, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        if settings.is_off {
            return Ok(Self { servers: None, client: None });
        }
        setup.admit(&ADMISSION, settings.allow.clone())?;
        Ok(Self { servers: Some(Servers::new(setup.sockets)?), client: None })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        let Context { now, sockets, console, .. } = context;
        if let Some((name, client)) = &mut self.client
            && let Poll::Ready(result) = client.poll(*now, sockets, console)
        {
            let status = console.judge(name, result);
            console.finish(status);
            self.client = None;
        }
        self.servers.iter_mut().for_each(|it| it.poll(*now, sockets, &mut console.log_writer()));
        let client_at = self.client.as_ref().and_then(|(_, client)| client.poll_at());
        earliest([client_at, self.servers.as_ref().and_then(Servers::poll_at)]).into()
    }

    fn command(
        &mut self,
        name: &'static str,
        words: Arguments<'_>,
        context: &mut Context<'_>,
    ) -> Poll<u8> {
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
        exit::INTERRUPTED
    }
}
