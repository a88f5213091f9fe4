//! `bareib serve`: an appliance on disk files, reached through loopback ports.

mod directions;
mod plan;
mod ssh;

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bareib_storage::{PoolFault, Unavailable};
use plan::Plan;

use super::built_in;
use crate::error::{Cannot, Error, Result};
use crate::scenario::ISCSI_PORT;
use crate::session::{Host, Options, Session};
use crate::stdio::{print, try_note};
use crate::units;

/// Longer than the image waits for a drive.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const START_CHECK_INTERVAL: Duration = Duration::from_millis(100);

const CACHE_MODES: [&str; 2] = ["writethrough", "writeback"];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Raw disk files. Each becomes an export that is named after it
    #[arg(required_unless_present = "pool", value_name = "DISK")]
    disks: Vec<PathBuf>,
    /// A disk file to keep volumes in, which are managed over SSH. The pool is named after it
    #[arg(long, value_name = "FILE", conflicts_with = "read_only")]
    pool: Option<PathBuf>,
    /// The Ed25519 public keys that may log in [default: ~/.ssh/id_ed25519.pub]
    #[arg(long, value_name = "FILE", requires = "pool")]
    ssh_key: Option<PathBuf>,
    /// The loopback port for SSH
    #[arg(long, default_value_t = 2222, value_name = "PORT")]
    ssh_port: u16,
    /// Refuse writes, and open the files for reading only
    #[arg(long)]
    read_only: bool,
    /// When a write is synced to this host's disk: before it is acknowledged, or when the client asks
    #[arg(long, default_value = CACHE_MODES[0], value_parser = CACHE_MODES, value_name = "MODE")]
    cache: String,
    /// Serve a file's bytes as they are, even if it looks like a qcow2, VMDK, VDI or VHD image
    #[arg(long)]
    raw: bool,
    /// The loopback port for NBD; 0 picks a free one
    #[arg(long, default_value_t = plan::NBD_PORT, value_name = "PORT")]
    nbd_port: u16,
    /// The loopback port for iSCSI
    #[arg(long, default_value_t = ISCSI_PORT, value_name = "PORT")]
    iscsi_port: u16,
    /// The loopback port for NVMe over TCP [default: 4420, or a free one if that is taken or
    /// another port is 0]
    #[arg(long, value_name = "PORT")]
    nvme_port: Option<u16>,
    /// The loopback port for the status page
    #[arg(long, default_value_t = 8080, value_name = "PORT")]
    http_port: u16,
    /// Let every user of this host connect, and not only this one and root
    #[arg(long)]
    any_user: bool,
    /// Ask initiators for the USER:SECRET in this file. NBD and NVMe cannot check it, and are then off
    #[arg(long, value_name = "FILE")]
    chap_file: Option<PathBuf>,
    /// Prove the USER:SECRET in this file to initiators that ask
    #[arg(long, value_name = "FILE", requires = "chap_file")]
    chap_mutual_file: Option<PathBuf>,
    /// The block size of all disks: 512 or 4096
    #[arg(long, default_value = "512", value_name = "BYTES", value_parser = units::block_bytes)]
    block_size: u32,
    /// The appliance's name, which is part of its targets' and subsystems' names
    #[arg(long, default_value = "store")]
    name: String,
    /// Copy the appliance's console to standard error
    #[arg(long, short)]
    verbose: bool,
}

impl Arguments {
    /// In the order of the node's drives.
    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.disks.iter().chain(&self.pool)
    }
}

pub(crate) fn serve(arguments: &Arguments) -> Result<()> {
    let plan = Plan::new(arguments)?;
    check_ports(&plan)?;
    let options =
        Options { verbose: arguments.verbose, any_user: arguments.any_user, ..Options::default() };
    let outcome = Session::run(&Host::prepare()?, &plan.scenario, options, |session| {
        await_exports(session, &plan)?;
        let pool_state = plan.pool.as_ref().map(|_| await_pool(session)).transpose()?;
        let directions = directions::text(arguments, &plan, session.forwarded(), pool_state);
        print(format!("ready\n{directions}"));
        try_note("serving until interrupted");
        session.stay_up_until(|_| false)
    });
    // With write-back, what was acknowledged may be only in the host's cache.
    let written = arguments.files().filter(|_| !arguments.read_only);
    outcome.and(written.map(|path| sync(path)).fold(Ok(()), Result::and))
}

/// Comes before QEMU is fetched, and names the option that would help.
fn check_ports(plan: &Plan) -> Result<()> {
    let listen = |service: &plan::Service| {
        let plan::Service { option, host_port: port, .. } = service;
        TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).map_err(|cause| {
            Error::Setup(format!(
                "cannot listen on 127.0.0.1:{port}: {cause}; choose another port with {option}"
            ))
        })
    };
    plan.services.iter().map(listen).collect::<Result<Vec<_>>>().map(drop)
}

/// The link may be up before the drives are.
fn await_exports(session: &mut Session, plan: &Plan) -> Result<()> {
    let deadline = Instant::now() + START_TIMEOUT;
    // A volume that is not served is no reason to stop, since the cure is a command.
    let volume = plan.pool.as_ref().map(|(name, _)| format!("pool:{name} is not served: "));
    loop {
        let report = built_in::run(session, 0, "status", START_TIMEOUT)?;
        let mut unserved = report.lines().filter(|line| line.contains(" is not served: "));
        match unserved.find(|line| volume.as_ref().is_none_or(|it| !line.contains(it))) {
            None => return Ok(()),
            Some(line) if line.contains("is starting") && Instant::now() < deadline => {
                std::thread::sleep(START_CHECK_INTERVAL);
            }
            Some(line) => return Err(Error::Failed(line.into())),
        }
    }
}

/// Returns what the node says of its pool, once it has read it. One that it cannot use is no reason
/// to stop, since the cure is a command.
fn await_pool(session: &mut Session) -> Result<String> {
    let deadline = Instant::now() + START_TIMEOUT;
    let waits =
        [PoolFault::Loading, PoolFault::Drive(Unavailable::Starting)].map(|it| it.to_string());
    loop {
        let report = built_in::run(session, 0, "pool list", START_TIMEOUT)?;
        if Instant::now() > deadline || !waits.iter().any(|wait| report.contains(wait)) {
            return Ok(report.trim().to_owned());
        }
        std::thread::sleep(START_CHECK_INTERVAL);
    }
}

fn sync(path: &Path) -> Result<()> {
    match File::open(path) {
        // It has been moved or deleted meanwhile, which is its owner's business.
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
        file => file.and_then(|it| it.sync_data()).cannot(format_args!("flush {}", path.display())),
    }
}
