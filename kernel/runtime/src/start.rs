//! Start-up: sharing out the machine, and starting each service.

use bareib_infiniband::Card;
use bareib_platform::{Arena, Drive, Instant};
use bareib_rdma::{Declarations, DeclareError};
use bareib_storage::{MAX_DRIVES, Storage};

use crate::admission::Admissions;
use crate::capacities::{Capacities, card_bytes};
use crate::cards::Cards;
use crate::console::Consoles;
use crate::disks::Disks;
use crate::network::Network;
use crate::parts::Parts;
use crate::scheduler::Scheduler;
use crate::{LogBook, Needs, Runtime, Services, Settings, Setup, StartError, commands};

/// Reserves what the caller needs for itself.
type Declare<'a> = &'a mut dyn FnMut(&mut Declarations<'_>, &mut Arena) -> Result<(), DeclareError>;

impl<C: Card, D: Drive<Function = C::Function>, const DISKS: bool> Runtime<C, D, DISKS> {
    /// Starts the services that `settings` is for. It takes the cards and drives among `functions`,
    /// which are in PCI order, and all the memory that it will ever need. It uses the first card
    /// that can speak InfiniBand, unless `card=` names one.
    ///
    /// The card comes up during the first few seconds of [`poll`](Self::poll). `seed` picks ports
    /// and sequence numbers, and should differ from boot to boot.
    ///
    /// # Panics
    ///
    /// If a service uses disks, and `DISKS` is false.
    pub fn start<L: Services>(
        settings: &Settings<L>,
        functions: impl IntoIterator<Item = C::Function>,
        arena: Arena,
        seed: u64,
    ) -> Result<Self, StartError> {
        Self::start_with(settings, functions, arena, seed, |_, _| Ok(()))
    }

    /// The same, and `declare` reserves RDMA pools, regions and memory for the caller, which uses
    /// them between passes.
    pub fn start_with<L: Services>(
        settings: &Settings<L>,
        functions: impl IntoIterator<Item = C::Function>,
        arena: Arena,
        seed: u64,
        mut declare: impl FnMut(&mut Declarations<'_>, &mut Arena) -> Result<(), DeclareError>,
    ) -> Result<Self, StartError> {
        assert!(DISKS || !L::ANY_USES_DISKS, "a service uses disks, but the runtime has none");
        check_unique(Settings::<L>::key_names())?;
        let (node, free_bytes, mut needs) = (&settings.node, arena.free_bytes(), Needs::NONE);
        L::add_needs(&settings.services, node, &mut needs);
        let ram_bytes = if L::ANY_USES_DISKS { settings.storage.ram_bytes() } else { 0 };
        let capacities = Capacities::choose(node, &needs, free_bytes, ram_bytes)?;
        Self::assemble(settings, &capacities, functions, arena, seed, &mut declare)
            .map_err(|error| capacities.explain(error, node, free_bytes))
    }

    fn assemble<L: Services>(
        settings: &Settings<L>,
        capacities: &Capacities,
        functions: impl IntoIterator<Item = C::Function>,
        mut arena: Arena,
        seed: u64,
        declare: Declare<'_>,
    ) -> Result<Self, StartError> {
        let node = &settings.node;
        let mut cards = Cards::new(node.machine.card);
        let (mut drives, mut surplus_drives) = (heapless::Vec::<_, MAX_DRIVES>::new(), 0);
        for function in functions {
            if L::ANY_USES_DISKS && D::is_supported(&function) {
                if let Err(function) = drives.push(function) {
                    D::cut_off(function);
                    surplus_drives += 1;
                }
            } else if C::is_supported(&function) {
                cards.add(function, &mut arena);
            }
        }
        let (mut network, mut sockets) =
            Network::<C>::start(node, capacities, cards, &mut arena, seed)?;
        let mut disks = None;
        if L::ANY_USES_DISKS {
            let mut storage = Storage::new(&mut arena, &settings.storage, capacities.storage)?;
            node.name().into_iter().for_each(|name| storage.set_node_name(name));
            if !settings.storage.pools().is_empty() {
                sockets.changing_rules().lists = arena.defaults(bareib_storage::MAX_VOLUMES)?;
            }
            disks = Some(Disks::new(storage, drives, surplus_drives, &mut arena)?);
        }
        let (mut admissions, mut scheduler) = (Admissions::new(node)?, Scheduler::default());
        let (book, mut consoles) = (LogBook::new(&mut arena)?, Consoles::default());
        let shown_settings = arena.bytes(settings.shown.text().len())?;
        shown_settings.copy_from_slice(settings.shown.text().as_bytes());
        let shown_settings = str::from_utf8(shown_settings).expect("it is a copy of text");
        let mut setup = Setup {
            arena: &mut arena,
            sockets: &mut sockets,
            storage: disks.as_ref().map(|disks| &disks.storage),
            node,
            seed: fastrand::Rng::with_seed(!seed).u64(..),
            reserved_bytes: card_bytes(C::FIRMWARE_BYTES, node) + capacities.announced_bytes,
            exports: &settings.storage,
            endpoints: &mut network.endpoints,
            verbs: &mut network.card,
            admissions: &mut admissions,
            scheduler: &mut scheduler,
            consoles: &mut consoles,
        };
        L::start_all(&settings.services, &mut setup)?;
        let (mut rdma, memory) = setup.rdma();
        declare(&mut rdma, memory)?;
        check_unique(commands::all(scheduler.services()).map(|(_, command)| command.name))?;
        admissions.install(&mut sockets);
        network.power_on(arena, node)?;
        let settings = node.clone();
        Ok(Self {
            parts: Parts {
                asleep: Default::default(),
                settings,
                network,
                sockets,
                disks,
                consoles,
                book,
                shown_settings,
                entropy: || None,
            },
            scheduler,
            admissions,
            shutdown: None,
            shutdown_at: None,
            has_greeted: false,
            quiet_until: Instant::ZERO,
            busy_poll_until: Instant::ZERO,
            nap_until: Instant::ZERO,
        })
    }
}

fn check_unique(mut names: impl Iterator<Item = &'static str> + Clone) -> Result<(), StartError> {
    while let Some(name) = names.next() {
        if names.clone().any(|other| other.eq_ignore_ascii_case(name)) {
            return Err(StartError::NameTaken(name));
        }
    }
    Ok(())
}
