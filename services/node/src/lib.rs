//! The stock bareib node: the list of built-in services, on an mlx4 card and NVMe drives.
//!
//! A [`Node`] takes its clock, memory, PCI functions and terminal from its caller, so the same code
//! runs on bare metal and in a host process.
//!
//! ```
//! use bareib_node::{Activity, Node, Settings, Terminal};
//! use bareib_platform::{Arena, Instant, PciFunction};
//!
//! /// Serves a RAM disk, until the console asks for a reboot or for power off.
//! fn serve(
//!     functions: impl Iterator<Item = impl PciFunction>,
//!     memory: Arena,
//!     terminal: &mut impl Terminal,
//!     clock: impl Fn() -> Instant,
//!     sleep: impl Fn(Option<Instant>),
//! ) -> Result<(), Box<dyn core::error::Error>> {
//!     let mut settings = Settings::for_bare_metal();
//!     settings.apply(b"ip=10.0.0.1/24 export.scratch=ram:64M allow=10.0.0.0/24")?;
//!     let mut node = Node::start(&settings, functions, memory, clock().as_nanos())?;
//!     loop {
//!         match node.poll(clock(), terminal) {
//!             Activity::Idle { until } => sleep(until),
//!             Activity::Reboot | Activity::PowerOff => return Ok(()),
//!             _ => {}
//!         }
//!     }
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub use bareib_runtime::{Activity, Entropy, MachineSettings, SettingsError, StartError, Terminal};

/// The built-in services, in the order in which they are polled and `help` lists their commands.
pub type Stock = (
    bareib_shell::Overview,
    bareib_shell::Ping,
    bareib_perf::Iperf,
    bareib_perftest::Perftest,
    bareib_shell::SelfTest,
    bareib_monitor::Http,
    bareib_echo::Discard,
    bareib_echo::Echo,
    bareib_nbd::Nbd,
    bareib_iscsi::Iscsi,
    bareib_nvmf::Nvmf,
    bareib_admin::Admin,
    bareib_monitor::Watch,
    bareib_ssh::Ssh,
    bareib_ntp::Ntp,
    bareib_syslog::Syslog,
);

/// The settings of a node that runs the built-in services.
pub type Settings = bareib_runtime::Settings<Stock>;

/// One machine with one mlx4 card. It runs the services that its settings are for.
pub type Node<P> = bareib_runtime::Runtime<bareib_mlx4::Mlx4<P>, bareib_nvme::Nvme<P>>;
