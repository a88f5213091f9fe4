//! Scenario files: nodes, and the steps to run on them. All is checked before anything boots.

mod command;
mod disks;
mod document;
mod exports;
mod fault;
mod files;
mod gateway;
mod iso;
mod keys;
mod linux;
mod node;
mod passthrough;
mod step;
mod switches;
#[cfg(test)]
mod tests;
mod transfers;

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

pub(crate) use command::Command;
pub(crate) use disks::{Drive, MAX_DRIVES, Namespace};
use document::{Field, Mistake, Parsed, line_at};
pub(crate) use exports::{overrides, quoted};
pub(crate) use fault::{Cables, Fault};
pub(crate) use files::GuestFile;
pub(crate) use gateway::{Forward, Gateway, ISCSI_PORT, NVME_PORT};
pub(crate) use iso::{Firmware, Iso, Medium};
pub(crate) use linux::Linux;
pub(crate) use node::{APPLIANCE_MIB, DEFAULT_MIB, Node, Os, check_name, find as find_node};
pub(crate) use passthrough::require_fabric;
pub(crate) use step::{Action, Readiness, Step};
pub(crate) use switches::Switches;
pub(crate) use transfers::{Collected, Share};

use crate::error::{Cannot, Error, Result};
use crate::host::is_same_file;
use crate::subnet::guid_of;
use crate::text::decode;

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_NODES: usize = 32;

#[derive(Debug)]
pub(crate) struct Scenario {
    /// Where it was read from, unless a command made it.
    pub(crate) file: Option<PathBuf>,
    pub(crate) manager: Manager,
    pub(crate) gateway: Option<Gateway>,
    pub(crate) switches: Switches,
    /// The external ones come last, so that the others can be numbered as their guests are.
    pub(crate) nodes: Vec<Node>,
    pub(crate) steps: Vec<Step>,
}

/// Who manages the subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manager {
    Builtin,
    /// OpenSM, on the node with this index.
    OpenSm(usize),
    None,
}

impl Scenario {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .cannot(format_args!("read {name}"))?;
        let scenario = Self::parse(&name, &bytes, path.parent().unwrap_or(Path::new("")))?;
        Ok(Self { file: Some(path.to_owned()), ..scenario })
    }

    /// Reads a scenario that messages call `name`, and whose paths are relative to `folder`.
    pub(crate) fn parse(name: &str, bytes: &[u8], folder: &Path) -> Result<Self> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Error::Setup(format!("{name}: a scenario is 1 MiB at most")));
        }
        let text = decode(bytes).replace("\r\n", "\n").replace('\r', "\n");
        Self::from_text(&text, folder).map_err(|Mistake { offset, message }| {
            Error::Setup(format!("{name}:{}: {message}", line_at(text.as_bytes(), offset)))
        })
    }

    fn from_text(text: &str, folder: &Path) -> Parsed<Self> {
        let document = Field::document(text)?;
        let [sm, nodes, steps, host, switch] =
            document.fields(["sm", "node", "step", "host", "switch"])?;
        let switches = switch.as_ref().map_or(Ok(Switches::default()), Switches::parse)?;

        let tables = nodes.map_or(Ok(Vec::new()), |nodes| nodes.entries())?;
        if tables.is_empty() {
            return Err(document.mistake("there is no node: add a table such as [node.a]"));
        }
        if let Some(extra) = tables.get(MAX_NODES) {
            return Err(extra.mistake(format!("a scenario has {MAX_NODES} nodes at most")));
        }
        let mut nodes = Vec::new();
        for table in &tables {
            nodes.push(Node::parse(table, folder, &switches, &nodes)?);
        }
        for (table, node) in tables.iter().zip(&nodes) {
            if let Some(iso) = &node.iso {
                iso.check_unwritten(&nodes).map_err(|cause| table.mistake(cause))?;
            }
        }
        nodes.sort_by_key(Node::is_external);
        let manager = sm.map_or(Ok(Manager::Builtin), |sm| manager(&sm, &nodes))?;
        if let Some((field, name)) = switch.zip(switches.unreachable())
            && manager != Manager::None
        {
            return Err(field.mistake(format!(
                "no cable leads from switch {} to {name}, so one manager cannot reach both: add \
                 `cables`, or set sm = \"none\" and start a manager on each",
                switches.names[0]
            )));
        }
        let gateway = host.map(|host| Gateway::parse(&host, &nodes)).transpose()?;

        let mut scenario = Self { file: None, manager, gateway, switches, nodes, steps: vec![] };
        // Steps come in the order of the file, so their lines are counted in one pass.
        let (mut offset, mut line) = (0, 1);
        for table in steps.iter().flat_map(Field::items) {
            let rest = text.as_bytes().get(offset..).unwrap_or_default();
            line += line_at(rest, table.offset.saturating_sub(offset)) - 1;
            offset = table.offset;
            scenario.steps.push(Step::parse(&table, line, &scenario)?);
        }
        Ok(scenario)
    }

    /// Fails if a run that wrote its own output to `path` would overwrite what it reads.
    pub(crate) fn check_output(&self, path: &Path) -> Result<()> {
        let own = self.file.as_deref().map(|file| (file, "the scenario"));
        let mut inputs = own.into_iter().chain(self.nodes.iter().flat_map(Node::inputs));
        inputs.find(|(input, _)| is_same_file(path, input)).map_or(Ok(()), |(_, what)| {
            Err(format!("that is {what}")).cannot(format_args!("write {}", path.display()))
        })
    }

    pub(crate) fn has_storage(&self) -> bool {
        self.nodes.iter().any(Node::has_storage)
    }

    /// A step in full.
    pub(crate) fn spell_out(&self, step: &Step) -> String {
        let name = |node: &usize| &self.nodes[*node].name;
        match &step.action {
            Action::Run(Command { node, text, .. }) => format!("{}$ {}", name(node), text.trim()),
            Action::Start { command: Command { node, text, .. }, .. } => {
                format!("{}& {}", name(node), text.trim())
            }
            Action::Join { node, name: step } => format!("{}: waiting for {step}", name(node)),
            Action::Expect { node, pattern } => format!("{}: waiting for `{pattern}`", name(node)),
            Action::AwaitLink { node, up } => {
                format!("{}: waiting for link {}", name(node), if *up { "up" } else { "down" })
            }
            Action::Fault { words, .. } => format!("fault: {words}"),
        }
    }

    /// A step in one line.
    pub(crate) fn describe(&self, step: &Step) -> String {
        let text = self.spell_out(step);
        text.split_once('\n').map_or(text.clone(), |(first, _)| format!("{first} ..."))
    }

    /// Whether the steps wait for this node's link.
    pub(crate) fn awaits_link(&self, node: &Node) -> bool {
        let reports_link = matches!(node.os, Os::Bareib { .. } | Os::Linux(_));
        node.wait && self.manager != Manager::None && reports_link
    }

    /// How many steps run in the background on the node with this index.
    pub(crate) fn background_steps(&self, node: usize) -> usize {
        let actions = self.steps.iter().map(|step| &step.action);
        actions.filter(|it| matches!(it, Action::Start { .. }) && it.node() == Some(node)).count()
    }
}

fn manager(field: &Field, nodes: &[Node]) -> Parsed<Manager> {
    let choices =
        [("builtin", Some(Manager::Builtin)), ("opensm", None), ("none", Some(Manager::None))];
    if let Some(manager) = field.choice(&choices)? {
        return Ok(manager);
    }
    let refuse = |why| Err(field.mistake(format!("OpenSM runs on the first linux node, {why}")));
    match nodes.iter().enumerate().find(|(_, node)| node.is_linux()) {
        None => refuse("and there is none"),
        Some((_, host)) if !host.has_card() => refuse("which has no card"),
        Some((_, host)) if host.card.is_none() && nodes.iter().any(|it| it.card.is_some()) => {
            refuse("whose card is real, so the emulated cards would have no manager")
        }
        Some((index, _)) => Ok(Manager::OpenSm(index)),
    }
}

/// One line for the subnet manager, each node, each namespace and each step.
impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.manager {
            Manager::Builtin => writeln!(f, "sm: builtin")?,
            Manager::OpenSm(index) => writeln!(f, "sm: opensm on {}", self.nodes[index].name)?,
            Manager::None => writeln!(f, "sm: none")?,
        }
        let Switches { names, trunks } = &self.switches;
        for &[one, other] in trunks {
            writeln!(f, "cable {}/{}", names[one], names[other])?;
        }
        for node in &self.nodes {
            let os = match &node.os {
                Os::Bareib { .. } => "bareib".to_owned(),
                Os::Linux(linux) if linux.has_iommu => format!("linux ({}), IOMMU", linux.suite),
                Os::Linux(linux) => format!("linux ({})", linux.suite),
                Os::Custom { .. } => "custom".to_owned(),
                Os::External { .. } => "external".to_owned(),
            };
            let card = match (&node.card, node.passthrough) {
                (Some(_), _) => format!("GUID {:#018x}", guid_of(&node.name).0),
                (None, Some(address)) => format!("the host's card {address}"),
                (None, None) => "no card".to_owned(),
            };
            writeln!(f, "node {}: {os}, {} MiB, {card}", node.name, node.memory_mib)?;
            if names.len() > 1 {
                node.switches
                    .iter()
                    .try_for_each(|it| writeln!(f, "  on switch {}", names[*it]))?;
            }
            if let Some(app) = &node.app {
                writeln!(f, "  runs the application in {}", app.folder().display())?;
            }
            node.iso
                .iter()
                .try_for_each(|iso| writeln!(f, "  boots {iso}, under {}", node.firmware))?;
            for (index, Drive { serial, namespaces }) in node.drives.iter().enumerate() {
                for (namespace, id) in namespaces.iter().zip(1..) {
                    writeln!(f, "  nvme{index}n{id} (serial:{serial}/{id}): {namespace}")?;
                }
            }
        }
        if let Some(gateway) = &self.gateway {
            let (ip, guid) = (gateway.address.address(), guid_of(Gateway::NAME).0);
            writeln!(f, "host: {ip}, GUID {guid:#018x}")?;
            for Forward { listen, label, .. } in &gateway.forwards {
                writeln!(f, "forward {listen} to {label}")?;
            }
        }
        self.steps.iter().try_for_each(|step| writeln!(f, "{}", self.describe(step)))
    }
}
