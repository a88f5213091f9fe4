//! Taking connections, and moving each from its request to the end of its response.

use core::ops::Range;
use core::time::Duration;

use bareib_platform::{Arena, Instant, OutOfMemory, counters};
use bareib_sockets::{BufferSize, ConnectionTable, OpenError, Session, Sockets, StreamError, Turn};

use crate::request::{self, Answer, MAX_HEAD_BYTES, Refusal, Request};
use crate::source::Snapshot;
use crate::{Source, response};

/// The TCP port of the service.
pub const PORT: u16 = 80;

/// With these, one address leaves other services some of the eight small socket buffers.
const MAX_CLIENTS: usize = 4;
const BACKLOG: usize = 2;

/// 512 neighbours take at most 100 KiB of JSON. The rest is for counters, and for growth.
const BUFFER_BYTES: usize = 192 << 10;

/// The metrics of an export with the longest name and large counts, or of four sessions.
const EXPORT_BYTES: usize = 10 << 10;
/// Both limits are for the whole, so that a trickle of bytes does not extend them. A scrape that
/// waits for idle clients to be dropped still ends within Prometheus's default of 10 s.
const REQUEST_LIMIT: Duration = Duration::from_secs(3);
const RESPONSE_LIMIT: Duration = Duration::from_secs(10);

counters! {
    /// What the HTTP service has done, and what it has given up.
    pub struct Counters {
        /// HTTP requests that were answered, with any status.
        http_requests: routine,
        /// HTTP requests that were malformed, too large, or for an unknown path or method.
        http_refused,
        /// HTTP clients dropped for being too slow to send a request or to take the response.
        http_timeouts,
        /// HTTP connections that failed before the response was sent.
        http_broken,
        /// HTTP responses that were larger than their buffer.
        http_overflows,
    }
}

/// Why the service cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// There is no room for its buffers.
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    /// It cannot have its port.
    #[error(transparent)]
    Listen(#[from] OpenError),
}

/// The HTTP service.
pub struct Monitor {
    clients: ConnectionTable<Phase>,
    /// For each slot: the request, and then the response.
    buffers: &'static mut [&'static mut [u8]],
    counters: Counters,
}

enum Phase {
    Reading { received_bytes: usize },
    Writing { unsent: Range<usize> },
}

impl Default for Phase {
    fn default() -> Self {
        Self::Reading { received_bytes: 0 }
    }
}

impl Monitor {
    /// Listens on [`PORT`], and takes about 768 KiB from `arena`.
    pub fn new(sockets: &mut Sockets, arena: &mut Arena) -> Result<Self, StartError> {
        Self::for_exports(sockets, arena, 0)
    }

    /// The same, with room for the metrics of so many exports.
    pub(crate) fn for_exports(
        sockets: &mut Sockets,
        arena: &mut Arena,
        exports: usize,
    ) -> Result<Self, StartError> {
        let bytes = BUFFER_BYTES + exports * EXPORT_BYTES;
        let buffers = arena.table(MAX_CLIENTS, |arena, _| arena.bytes(bytes))?;
        let listener = sockets.listen(PORT, BufferSize::Small, BACKLOG)?;
        let clients = ConnectionTable::new(arena, listener, MAX_CLIENTS)?;
        Ok(Self { clients, buffers, counters: Counters::default() })
    }

    /// Serves clients as far as their buffers allow. `now` is the time since boot.
    ///
    /// `node` is read only on a pass that completes a request.
    pub fn poll(&mut self, now: Instant, sockets: &mut Sockets, node: &impl Source) {
        let Self { clients, buffers, counters } = self;
        // No turn asks for another, and `poll_at` has the deadlines.
        _ = clients.serve(now, sockets, |sockets, client| {
            client.deadline.get_or_insert(now + REQUEST_LIMIT);
            let outcome = serve(client, now, buffers[client.slot()], sockets, node, counters);
            Ok(match outcome {
                Ok(true) => Turn::Close,
                Ok(false) if Some(now) < client.deadline => Turn::Wait,
                Ok(false) => {
                    counters.http_timeouts += 1;
                    Turn::Abort
                }
                Err(_) => {
                    counters.http_broken += 1;
                    Turn::Abort
                }
            })
        });
    }

    /// When [`poll`](Self::poll) is due even if no packet arrives.
    pub fn poll_at(&self) -> Option<Instant> {
        self.clients.poll_at()
    }

    /// What has been served and dropped. Responses include these by themselves.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }
}

/// Returns whether there is nothing more to send.
fn serve(
    client: &mut Session<Phase>,
    now: Instant,
    buffer: &mut [u8],
    sockets: &mut Sockets,
    node: &impl Source,
    counters: &mut Counters,
) -> Result<bool, StreamError> {
    loop {
        match &mut client.state {
            Phase::Reading { received_bytes } => {
                let room = &mut buffer[*received_bytes..MAX_HEAD_BYTES];
                let has_ended = match sockets.receive_slice(&client.connection, room) {
                    Ok(0) => return Ok(false),
                    Ok(count) => {
                        *received_bytes += count;
                        false
                    }
                    // Port checks and browsers open connections that they never use.
                    Err(StreamError::Finished) if *received_bytes == 0 => return Ok(true),
                    Err(StreamError::Finished) => true,
                    Err(cause) => return Err(cause),
                };
                if let Some(request) = request::parse(&buffer[..*received_bytes], has_ended) {
                    let unsent = respond(now, request, buffer, sockets, node, counters);
                    client.state = Phase::Writing { unsent };
                    client.deadline = Some(now + RESPONSE_LIMIT);
                }
            }
            Phase::Writing { unsent } => {
                unsent.start += sockets.send_slice(&client.connection, &buffer[unsent.clone()])?;
                return Ok(unsent.start == unsent.end);
            }
        }
    }
}

/// Writes the response into `buffer`, and returns where it lies.
#[cold]
fn respond(
    now: Instant,
    request: Request,
    buffer: &mut [u8],
    sockets: &Sockets,
    node: &impl Source,
    counters: &mut Counters,
) -> Range<usize> {
    counters.http_requests += 1;
    counters.http_refused += u64::from(matches!(request.answer, Answer::Refusal(_)));
    let snapshot = Snapshot { now, node, sockets, own_counters: counters };
    if let Ok(whole) = response::write(buffer, request, &snapshot) {
        return whole;
    }
    let request = Request { answer: Answer::Refusal(Refusal::ResponseTooLarge), ..request };
    let apology = response::write(buffer, request, &snapshot).expect("a refusal is short");
    counters.http_overflows += 1;
    apology
}
