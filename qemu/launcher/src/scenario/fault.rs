//! The words of a `fault` step.

use std::time::Duration;

use bareib_connectx::Fault as CardFault;
use bareib_fabric::{Impairment, MAX_DELAY, PacketClass, RATES};
use bareib_infiniband::{Lid, PortNumber};

use super::node::{self, Node};
use super::passthrough::{require_fabric, require_model};
use super::switches::Switches;
use super::{Manager, Scenario};
use crate::subnet::Boot;
use crate::text::unknown;
use crate::units;

/// Each fault, and what follows its name.
const FORMS: [(&str, &str); 14] = [
    ("link-down", " NODE[:PORT] | SWITCH/SWITCH[:N]"),
    ("link-up", " NODE[:PORT] | SWITCH/SWITCH[:N]"),
    ("reboot", " NODE"),
    ("power-cut", " NODE"),
    ("card-fatal", " NODE"),
    ("card-vanish", " NODE"),
    ("card-hang", " NODE OPCODE"),
    ("drive-warning", " NODE nvmeN WARNING"),
    ("sm-stop", ""),
    ("sm-start", ""),
    ("lid-change", " NODE[:PORT] LID"),
    ("sm-lid-change", " LID"),
    ("impair", " [CABLES] [class=CLASS] [loss=N%] [delay=TIME] [rate=RATE] [seed=N]"),
    ("impair-end", ""),
];

const CLASSES: [(&str, PacketClass); 8] = [
    ("all", PacketClass::All),
    ("smp", PacketClass::Smp),
    ("sa", PacketClass::Sa),
    ("cm", PacketClass::Cm),
    ("multicast", PacketClass::Multicast),
    ("ud", PacketClass::Ud),
    ("rc", PacketClass::Rc),
    ("uc", PacketClass::Uc),
];

/// With their bits in NVMe's Critical Warning field.
const DRIVE_WARNINGS: [(&str, u8); 6] = [
    ("none", 0),
    ("spare", 0x01),
    ("temperature", 0x02),
    ("reliability", 0x04),
    ("read-only", 0x08),
    ("backup", 0x10),
];

/// Each `node` is an index into the scenario's nodes.
#[derive(Debug, PartialEq)]
pub(crate) enum Fault {
    Cable {
        cables: Cables,
        plugged: bool,
    },
    Restart {
        node: usize,
        boot: Boot,
    },
    Card {
        node: usize,
        fault: CardFault,
    },
    DriveWarning {
        node: usize,
        drive: usize,
        bits: u8,
    },
    Manager {
        runs: bool,
    },
    Lid {
        node: usize,
        port: PortNumber,
        lid: Lid,
    },
    BuiltinManagerLid(Lid),
    /// Without `cables`, on every link.
    Impair {
        cables: Option<Cables>,
        impairment: Impairment,
    },
    EndImpairments,
}

/// At least one cable.
#[derive(Debug, PartialEq)]
pub(crate) enum Cables {
    OfNode {
        node: usize,
        ports: Vec<PortNumber>,
    },
    /// Indices into the scenario's cables between switches.
    Trunks(Vec<usize>),
}

impl Fault {
    /// Reads `text`, which is in lower case.
    pub(super) fn parse(
        text: &str,
        Scenario { nodes, switches, manager, .. }: &Scenario,
    ) -> Result<Self, String> {
        let mut text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for sign in ["=", ":", "/"] {
            text = text.replace(&format!(" {sign}"), sign).replace(&format!("{sign} "), sign);
        }
        let text = text.replace(" %", "%");
        let cables = |target| Cables::parse(target, nodes, switches);
        let words: Vec<_> = text.split(' ').collect();
        let fault = match words[..] {
            [name @ ("link-down" | "link-up"), target] => {
                Self::Cable { cables: cables(target)?, plugged: name == "link-up" }
            }
            [name @ ("reboot" | "power-cut"), target] => {
                let node = owner(target, nodes)?;
                nodes[node].require_guest("this fault")?;
                // Linux's driver takes an owned card for another function's, and leaves it alone.
                let is_warm = name == "reboot" && !nodes[node].is_linux();
                Self::Restart { node, boot: if is_warm { Boot::Warm } else { Boot::Cold } }
            }
            [""] => return Err("it is empty".into()),
            ["card-fatal", target] => Self::card(target, nodes, CardFault::FirmwareError)?,
            ["card-vanish", target] => Self::card(target, nodes, CardFault::RegistersAllOnes)?,
            ["card-hang", target, number] => {
                Self::card(target, nodes, CardFault::HangCommand { opcode: opcode(number)? })?
            }
            ["drive-warning", name, drive, warning] => {
                let node = node::find(nodes, name)?;
                let index = drive.strip_prefix("nvme").and_then(|it| it.parse().ok());
                let index = index.filter(|&it| it < nodes[node].drives.len());
                let drive = index.ok_or_else(|| format!("node {name} has no drive {drive:?}"))?;
                Self::DriveWarning {
                    node,
                    drive,
                    bits: choose("warning", warning, &DRIVE_WARNINGS)?,
                }
            }
            [name @ ("sm-stop" | "sm-start")] => Self::Manager { runs: name == "sm-start" },
            ["lid-change", target, number] => {
                let (node, ports) = named_ports(target, nodes)?;
                Self::Lid { node, port: ports[0], lid: lid(number)? }
            }
            ["sm-lid-change", number] => match *manager {
                Manager::OpenSm(node) => {
                    Self::Lid { node, port: nodes[node].first_port(), lid: lid(number)? }
                }
                Manager::Builtin | Manager::None => Self::BuiltinManagerLid(lid(number)?),
            },
            ["impair", target, ref settings @ ..] if !target.contains('=') => {
                Self::Impair { cables: Some(cables(target)?), impairment: impairment(settings)? }
            }
            ["impair", ref settings @ ..] => {
                Self::Impair { cables: None, impairment: impairment(settings)? }
            }
            ["impair-end"] => Self::EndImpairments,
            _ => {
                return Err(format!(
                    "write it as `{}{}`",
                    words[0],
                    choose("fault", words[0], &FORMS)?
                ));
            }
        };
        match fault {
            Self::Restart { .. } | Self::DriveWarning { .. } => {}
            Self::Manager { .. } if matches!(manager, Manager::OpenSm(_)) => {}
            _ => require_fabric(nodes, "this fault")?,
        }
        Ok(fault)
    }

    fn card(target: &str, nodes: &[Node], fault: CardFault) -> Result<Self, String> {
        let node = owner(target, nodes)?;
        ports_of(&nodes[node])?;
        Ok(Self::Card { node, fault })
    }
}

impl Cables {
    fn parse(target: &str, nodes: &[Node], switches: &Switches) -> Result<Self, String> {
        let (name, number) = numbered(target);
        let Some((one, other)) = name.split_once('/') else {
            return named_ports(target, nodes).map(|(node, ports)| Self::OfNode { node, ports });
        };
        let trunks = switches.between(switches.find(one)?, switches.find(other)?);
        let nth = |number: &str| trunks.get(number.parse::<usize>().ok()?.checked_sub(1)?);
        match number {
            _ if trunks.is_empty() => Err(format!("no cable joins {one} and {other}")),
            None => Ok(Self::Trunks(trunks)),
            Some(number) => nth(number).map(|trunk| Self::Trunks(vec![*trunk])).ok_or_else(|| {
                format!("the cables between {one} and {other} are numbered 1 to {}", trunks.len())
            }),
        }
    }
}

fn numbered(target: &str) -> (&str, Option<&str>) {
    target.split_once(':').map_or((target, None), |(name, number)| (name, Some(number)))
}

/// The node and the InfiniBand ports that `NODE` or `NODE:PORT` names: at least one.
fn named_ports(target: &str, nodes: &[Node]) -> Result<(usize, Vec<PortNumber>), String> {
    let (name, number) = numbered(target);
    let node = node::find(nodes, name)?;
    let mut ports = ports_of(&nodes[node])?;
    ports.retain(|port| number.is_none_or(|number| number.parse() == Ok(port.0)));
    match (ports.is_empty(), number) {
        (false, _) => Ok((node, ports)),
        (true, None) => Err(format!("node {name} has no InfiniBand port")),
        (true, Some(number)) => Err(format!("node {name} has no InfiniBand port {number:?}")),
    }
}

/// The node that `NODE` or `NODE:PORT` names.
fn owner(target: &str, nodes: &[Node]) -> Result<usize, String> {
    match target.contains(':') {
        true => named_ports(target, nodes).map(|(node, _)| node),
        false => node::find(nodes, target),
    }
}

fn ports_of(node: &Node) -> Result<Vec<PortNumber>, String> {
    require_model(node, "this fault")?;
    let card = node.card.as_ref().ok_or_else(|| format!("node {} has no card", node.name))?;
    Ok(card.infiniband_ports().collect())
}

fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    let chosen = choices.iter().find(|(name, _)| *name == word);
    chosen.map(|(_, value)| *value).ok_or_else(|| unknown(what, word, &names))
}

fn number(text: &str) -> Option<u16> {
    text.strip_prefix("0x").map_or(text.parse(), |hex| u16::from_str_radix(hex, 16)).ok()
}

fn opcode(text: &str) -> Result<u16, String> {
    let opcode = number(text).filter(|number| *number <= 0xfff);
    opcode.ok_or_else(|| format!("{text:?} is not a command's opcode, from 0 to 0xfff"))
}

fn lid(text: &str) -> Result<Lid, String> {
    let lid = number(text).filter(|number| (1..0xc000).contains(number)).map(Lid);
    lid.ok_or_else(|| format!("{text:?} is not a unicast LID, from 1 to 49151"))
}

fn impairment(settings: &[&str]) -> Result<Impairment, String> {
    let (mut impairment, mut seen) = (Impairment::default(), Vec::new());
    for setting in settings {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        match key {
            _ if seen.contains(&key) => return Err(format!("`{key}=` is given twice")),
            "class" => impairment.class = choose("class", value, &CLASSES)?,
            "loss" => impairment.loss = loss(value)?,
            "delay" => impairment.delay = delay(value)?,
            "rate" => impairment.rate = rate(value)?,
            "seed" => {
                impairment.seed = value.parse().map_err(|_| format!("{value:?} is not a seed"))?
            }
            _ => return Err(unknown("setting", key, &["class", "loss", "delay", "rate", "seed"])),
        }
        seen.push(key);
    }
    match seen.iter().any(|key| ["loss", "delay", "rate"].contains(key)) {
        true => Ok(impairment),
        false => Err("`impair` needs `loss=`, `delay=` or `rate=`".into()),
    }
}

/// A bare `1` could mean 1% or all, so only zero may go without the sign.
fn loss(text: &str) -> Result<f64, String> {
    let percent = text.strip_suffix('%').or((text == "0").then_some(text));
    let percent = percent.and_then(|it| it.parse().ok()).filter(|it| (0.0..=100.0).contains(it));
    let loss = percent.map(|percent: f64| percent / 100.0);
    loss.ok_or_else(|| format!("{text:?} is not a loss from 0% to 100%"))
}

fn delay(text: &str) -> Result<Duration, String> {
    if matches!(text, "0" | "0s" | "0ms") {
        return Ok(Duration::ZERO);
    }
    let delay = Some(units::duration(text)?).filter(|delay| *delay <= MAX_DELAY);
    delay.ok_or_else(|| format!("a delay is {MAX_DELAY:?} at most"))
}

fn rate(text: &str) -> Result<Option<u64>, String> {
    match units::bits_per_second(text)? {
        0 => Ok(None),
        rate if RATES.contains(&rate) => Ok(Some(rate)),
        _ => Err(format!("{text:?} is not between 1 Mbit/s and 1000 Gbit/s")),
    }
}
