//! The guests, which boot once and serve every case.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::kv;
use crate::commands::bench::link::Link;
use crate::commands::bench::{Plan, toml_string};
use crate::commands::built_in;
use crate::error::Result;
use crate::guest::Guest;
use crate::scenario::{Action, Fault, Scenario};
use crate::session::Session;

/// What a command may take beyond the time that it is told to run for.
const SPARE_TIME: Duration = Duration::from_secs(120);

/// The same for both systems.
const MEMORY: &str = "512M";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Member {
    ImageServer,
    ImageClient,
    LinuxServer,
    LinuxClient,
    /// Two more images, which hold idle connections.
    CrowdedServer,
    CrowdedClient,
    /// Both systems on a card that has BlueFlame. QEMU traps each word of such a copy, so only what
    /// is counted runs on these, and nothing that is timed.
    FlameImageServer,
    FlameImageClient,
    FlameLinuxServer,
    FlameLinuxClient,
    /// The key-value example, stock Redis, and a client for both.
    KvServer,
    RedisServer,
    RedisClient,
}

impl Member {
    pub(super) fn is_linux(self) -> bool {
        matches!(
            self,
            Self::LinuxServer
                | Self::LinuxClient
                | Self::FlameLinuxServer
                | Self::FlameLinuxClient
                | Self::RedisServer
                | Self::RedisClient
        )
    }

    /// Its link, if that is the same in all of its cases.
    fn only_link(self) -> Option<Link> {
        (self >= Self::FlameImageServer).then_some(if self >= Self::KvServer {
            Link::CONNECTED
        } else {
            Link::VERBS
        })
    }

    /// What its node has beyond a system, memory and settings.
    fn further_keys(self) -> String {
        match self {
            Self::KvServer => {
                format!(", app = {}, disks = [{{ size = '16M' }}]", toml_string(kv::EXAMPLE))
            }
            Self::RedisServer | Self::RedisClient => {
                ", packages = ['redis-server', 'redis-tools']".into()
            }
            _ if self >= Self::FlameImageServer => ", card = 'connectx3-full'".into(),
            _ => String::new(),
        }
    }

    pub(super) fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(192, 168, 77, 1 + self as u8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pair {
    pub(super) client: Member,
    pub(super) server: Member,
}

/// What one run found.
#[derive(Default)]
pub(super) struct Sample {
    pub(super) value: f64,
    /// The part of the CPU time that the cards' models and the fabric took.
    pub(super) model_percent: Option<f64>,
    /// One for each of the workload's [further figures](super::workloads::Workload::further).
    pub(super) further: Vec<f64>,
}

/// The members on one fabric. A Linux node takes the link's MTU later, from [`Rig::set_link`].
pub(super) fn scenario(members: &[Member], link: Link, plan: &Plan) -> Result<Scenario> {
    let nodes = members.iter().map(|member| {
        let link = member.only_link().unwrap_or(link);
        let (os, words) = match member.is_linux() {
            true => ("linux", format!("mode={}", link.mode)),
            false if *member == Member::KvServer => {
                ("bareib", format!("{} {}\n{}", link.settings(), kv::SETTINGS, plan.settings))
            }
            false => ("bareib", format!("{}\n{}", link.settings(), plan.settings)),
        };
        let args = toml_string(&format!("ip={}/24 {words}", member.address()));
        format!(
            "node.{member:?} = {{ os = '{os}', memory = '{MEMORY}', args = {args}{} }}\n",
            member.further_keys()
        )
    });
    built_in::scenario(&nodes.collect::<String>())
}

pub(super) struct Rig<'a, 'b> {
    session: &'a mut Session<'b>,
    plan: &'a Plan,
    /// In the order of the scenario's nodes, as `links` is.
    members: &'a [Member],
    /// `None` if it has to be set up again whatever the next case's link is.
    links: Vec<Option<Link>>,
    /// What each pair has done since a link last changed.
    uses: Vec<(Pair, &'static str)>,
}

impl<'a, 'b> Rig<'a, 'b> {
    /// `session` runs the [`scenario`] of the other arguments.
    pub(super) fn new(
        session: &'a mut Session<'b>,
        members: &'a [Member],
        link: Link,
        plan: &'a Plan,
    ) -> Self {
        let is_set_up = |member: &Member| !member.is_linux() || link.has_default_mtu();
        let links =
            members.iter().map(|it| it.only_link().or(is_set_up(it).then_some(link))).collect();
        Self { session, plan, members, links, uses: Vec::new() }
    }

    pub(super) fn linux_release(&mut self) -> Result<Option<String>> {
        let linux = self.members.iter().find(|member| member.is_linux());
        linux.map(|linux| Ok(self.command(*linux, "uname -r")?.trim().to_owned())).transpose()
    }

    /// An image boots again, and Linux takes its interface down and up. Both forget their peers.
    pub(super) fn set_link(&mut self, members: &[Member], link: Link) -> Result<()> {
        let scenario = scenario(self.members, link, self.plan)?;
        for &member in members {
            let node = self.node(member);
            if self.links[node].replace(link) == Some(link) {
                continue;
            }
            self.uses.clear();
            if member.is_linux() {
                let Link { mode, mtu, .. } = link;
                let script = format!(
                    "ip link set ib0 down && echo {mode} >$ib0/mode && \
                     ip link set ib0 mtu {mtu} up && await_link up"
                );
                self.command(member, &Guest::duty(&script))?;
            } else {
                self.session.replace(node, &scenario.nodes[node])?;
            }
        }
        self.session.await_ready()
    }

    pub(super) fn is_first_use(&mut self, pair: Pair, purpose: &'static str) -> bool {
        let is_first = !self.uses.contains(&(pair, purpose));
        self.uses.extend(is_first.then_some((pair, purpose)));
        is_first
    }

    pub(super) fn command(&mut self, member: Member, command: &str) -> Result<String> {
        self.run(member, command, 0)
    }

    /// Runs a command that takes `seconds`, and has `read` find the figures in its output.
    pub(super) fn measure(
        &mut self,
        pair: Pair,
        (command, seconds): (&str, u32),
        read: impl FnOnce(&str) -> Option<Vec<f64>>,
    ) -> Result<Sample> {
        let before = self.cpu_times(pair)?;
        let output = self.run(pair.client, command, seconds)?;
        let [guests, model] = self.cpu_times_since(pair, before)?;
        let mut further = read(&output).ok_or_else(|| {
            built_in::no_result(format_args!("`{command}` on {:?}", pair.client), &output)
        })?;
        Ok(Sample {
            value: further.remove(0),
            model_percent: percent(model, guests + model),
            further,
        })
    }

    /// The register writes, DMA reads and interrupts of a member's card so far.
    pub(super) fn card_costs(&self, member: Member) -> [u64; 3] {
        self.session.card_costs(self.node(member))
    }

    /// What a member's emulated CPU has used so far.
    pub(super) fn processor_time(&self, member: Member) -> Result<Duration> {
        self.session.processor_meter(self.node(member))()
    }

    /// Leaves the guests alone, and finds how much of a core each of the pair takes with its card.
    pub(super) fn rest(&mut self, pair: Pair, seconds: u32) -> Result<Sample> {
        let (before, start) = (self.cpu_times(pair)?, std::time::Instant::now());
        self.session.wait(Duration::from_secs(seconds.into()))?;
        let [guests, model] = self.cpu_times_since(pair, before)?;
        let each = guests / 2 + model / self.members.len() as u32;
        Ok(Sample { value: percent(each, start.elapsed()).unwrap_or(0.0), ..Sample::default() })
    }

    /// Boots the server afresh while the client runs `script`, and returns the time from QEMU's
    /// start until the script prints `sign`.
    pub(super) fn time_boot(&mut self, pair: Pair, script: &str, sign: &str) -> Result<Duration> {
        let (node, watcher) = (self.node(pair.server), self.node(pair.client));
        let link = self.links[node].expect("the case has set its link");
        let scenario = scenario(self.members, link, self.plan)?;
        let watch = (watcher, script, sign);
        self.session.time_boot(node, &scenario.nodes[node], watch, SPARE_TIME)
    }

    pub(super) fn inject(&mut self, fault: Fault) -> Result<()> {
        let action = Action::Fault { words: format!("{fault:?}"), fault };
        built_in::step(self.session, action, SPARE_TIME).map(drop)
    }

    fn run(&mut self, member: Member, command: &str, seconds: u32) -> Result<String> {
        let node = self.node(member);
        let timeout = Duration::from_secs(seconds.into()) + SPARE_TIME;
        built_in::run(self.session, node, command, timeout)
    }

    /// Of the pair's two QEMUs, and of all cards' models with the fabric.
    fn cpu_times(&self, pair: Pair) -> Result<[Duration; 2]> {
        let of = |member| self.session.guest_cpu_time(self.node(member));
        Ok([of(pair.client)? + of(pair.server)?, self.session.model_cpu_time()?])
    }

    fn cpu_times_since(&self, pair: Pair, before: [Duration; 2]) -> Result<[Duration; 2]> {
        let now = self.cpu_times(pair)?;
        Ok([0, 1].map(|index| now[index].saturating_sub(before[index])))
    }

    fn node(&self, member: Member) -> usize {
        self.members.iter().position(|it| *it == member).expect("the case has named its members")
    }
}

fn percent(part: Duration, whole: Duration) -> Option<f64> {
    (!whole.is_zero()).then(|| 100.0 * part.div_duration_f64(whole))
}
