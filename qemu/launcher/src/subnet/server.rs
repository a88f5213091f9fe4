//! The one thread that serves every QEMU and keeps the fabric's time.
//!
//! It takes all the doorbells that wait, carries their packets, and then raises the interrupts. So
//! a send passes through no second thread, and a doorbell that comes meanwhile wakes nobody.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use bareib_platform::Instant;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use super::connection::Connection;
use super::device::Device;
use super::hub::Hub;
use super::{Fabric, GuestBus};

/// One QEMU, from before it connects until it goes. Its card runs on, in memory that stays mapped.
pub(super) struct Client {
    node: String,
    device: Device,
    listener: UnixListener,
    connection: Option<Connection>,
    /// Whether the card is reset when its QEMU goes, and waits for another.
    is_reusable: bool,
    /// Dropping it ends the [`Service`].
    _service: Sender<()>,
}

/// The serving of a card to one QEMU.
pub(crate) struct Service(Receiver<()>);

impl Service {
    /// Waits until that QEMU has gone, and the card has seen all that it sent.
    pub(crate) fn wait_for_end(self) {
        while self.0.recv().is_ok() {}
    }
}

impl Client {
    pub(super) fn new(
        node: &str,
        device: Device,
        listener: UnixListener,
        is_reusable: bool,
    ) -> (Self, Service) {
        let (node, (_service, receiver)) = (node.to_owned(), channel());
        (
            Self { node, device, listener, connection: None, is_reusable, _service },
            Service(receiver),
        )
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.connection.as_ref().map_or(self.listener.as_fd(), Connection::as_fd)
    }

    /// Deals with what its socket is ready for. Returns whether there is more to serve.
    fn serve(&mut self, fabric: &mut Fabric, now: Instant) -> io::Result<bool> {
        let Some(connection) = &mut self.connection else {
            self.connection = Some(Connection::new(self.listener.accept()?.0));
            return Ok(true);
        };
        let is_there = connection.receive()?;
        connection.answer(|request, reply| self.device.handle(fabric, now, request, reply))?;
        if !is_there && self.is_reusable {
            let card = fabric.adapter_mut(self.device.card);
            card.reset();
            (*card.bus_mut(), self.connection) = (GuestBus::default(), None);
        }
        Ok(is_there || self.is_reusable)
    }
}

/// Runs until the hub is stopped and every QEMU has gone, as one aborts if its socket closes first.
pub(super) fn run(hub: &Hub) -> io::Result<()> {
    let (mut clients, mut ready) = (Vec::<Client>::new(), Vec::new());
    loop {
        let (mut state, now) = (hub.lock(), hub.now());
        let mut last_served = None;
        // Backwards, so that a removal leaves the other places as they are.
        while let Some(place) = ready.pop() {
            let client: &mut Client = &mut clients[place];
            last_served = Some(client.device.card);
            let outcome = client.serve(&mut state.fabric, now);
            if let Err(cause) = &outcome {
                state.fail(Some(client.node.clone()), format!("vfio-user failed: {cause}"));
            }
            if !outcome.unwrap_or(false) {
                clients.remove(place);
            }
        }
        let is_busy = state.fabric.poll(now);
        state.raise_interrupts(last_served);
        state.alarm = if is_busy { Some(Instant::ZERO) } else { state.fabric.poll_at() };

        clients.append(&mut state.new_clients);
        if state.is_stopped {
            clients.retain(|client| client.connection.is_some());
            if clients.is_empty() {
                return Ok(());
            }
        }
        let alarm = state.alarm;
        drop(state);
        wait(hub, &clients, alarm.map(|due| due - hub.now()), &mut ready)?;
    }
}

/// Sleeps until the hub rings, `timeout` ends or clients are ready, whose indices it lists.
fn wait(
    hub: &Hub,
    clients: &[Client],
    timeout: Option<Duration>,
    ready: &mut Vec<usize>,
) -> io::Result<()> {
    let descriptors = clients.iter().map(Client::descriptor).chain([hub.bell()]);
    let mut watched: Vec<_> =
        descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match rustix::event::poll(&mut watched, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(cause) => return Err(cause.into()),
    }
    ready.extend((0..watched.len()).filter(|&place| !watched[place].revents().is_empty()));
    if ready.pop_if(|place| *place == clients.len()).is_some() {
        rustix::io::read(hub.bell(), &mut [0; 8])?;
    }
    Ok(())
}
