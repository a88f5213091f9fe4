//! A key-value store that keeps its data on the export `kv`, for Redis clients.

#![cfg_attr(not(test), no_std, no_main)]

extern crate alloc;

mod resp;
mod store;

use alloc::string::ToString;
use core::task::Poll;

use bareib_app::sockets::BufferSize;
use bareib_app::tasks::{Builder, Error, Executor, TcpStream};
use bareib_app::{
    Arguments, Command, Context, Key, Metrics, Needs, Next, Service, Setup, StartError, exit, heap,
};

use crate::resp::{Malformed, Reply};
use crate::store::{DISK_FAILED, RECORD_BYTES, Refusal, Store};

const PORT: u16 = 6379;
const CLIENTS: usize = 256;
const REQUEST_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq)]
struct Settings {
    max_keys: u16,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_keys: 4096 }
    }
}

impl Settings {
    /// Twice each record, and the words of each client's request at their shortest.
    fn heap_bytes(&self) -> usize {
        usize::from(self.max_keys) * 2 * RECORD_BYTES + CLIENTS * 10 * REQUEST_BYTES
    }
}

struct Kv {
    tasks: Executor,
    store: &'static Store,
}

impl Service for Kv {
    type Settings = Settings;

    const KEYS: &'static [Key<Settings>] = &[Key {
        name: "kv.max-keys",
        expected: "a number from 1 to 65535",
        set: |settings, value| {
            value.parse().ok().filter(|&it| it > 0).map(|it| settings.max_keys = it)
        },
    }];
    const COMMANDS: &'static [Command] = &[Command::new("get", "KEY", "show a key's value")];
    const USES_DISKS: bool = true;

    fn needs(settings: &Settings, needs: &mut Needs) {
        // Those of clients that have just left take a moment to close.
        needs.connections(BufferSize::Small, 2 * CLIENTS);
        needs.memory(settings.heap_bytes());
    }

    fn start(settings: &Settings, setup: &mut Setup<'_>) -> Result<Self, StartError> {
        heap::grow(setup.arena, settings.heap_bytes())?;
        let mut tasks = Builder::new(setup)?;
        let store = Store::start(&mut tasks, settings.max_keys.into())?;
        let listener = tasks.listen(PORT, BufferSize::Small, CLIENTS)?;
        tasks.serve("kv client", listener, async move |it: &TcpStream| session(store, it).await)?;
        Ok(Self { tasks: tasks.build(), store })
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        self.tasks.poll(context)
    }

    fn metrics(&self, out: &mut Metrics<'_>) {
        out.gauge("kv_keys", "Keys in the store.", self.store.len());
        out.counter("kv_writes", "Changes written to the disk.", self.store.writes.get());
    }

    fn command(&mut self, name: &str, mut words: Arguments<'_>, it: &mut Context<'_>) -> Poll<u8> {
        let (Some(key), None) = (words.next(), words.next()) else {
            return it.console.complain(name, "takes one key", exit::BAD_USAGE).into();
        };
        let value = self.store.get(key.as_bytes()).ok_or("there is no such key");
        let shown = value.map(|value| it.console.print(format_args!("{}\n", value.escape_ascii())));
        it.console.judge(name, shown).into()
    }
}

async fn session(store: &Store, stream: &TcpStream) -> Result<(), Error> {
    let (mut input, mut filled) = ([0; REQUEST_BYTES], 0);
    let complaint = loop {
        match resp::parse(&input[..filled]) {
            Ok(Some((words, bytes))) => {
                if let [name, arguments @ ..] = &words[..] {
                    let reply = execute(store, name, arguments).await.unwrap_or_else(Reply::Error);
                    stream.write_all(&reply.to_bytes()).await?;
                }
                input.copy_within(bytes..filled, 0);
                filled -= bytes;
            }
            Ok(None) if filled == REQUEST_BYTES => break "the request is too long",
            Ok(None) => match stream.read(&mut input[filled..]).await? {
                0 => return Ok(()),
                bytes => filled += bytes,
            },
            Err(Malformed) => break "protocol error",
        }
    };
    stream.write_all(&Reply::Error(complaint).to_bytes()).await
}

async fn execute(store: &Store, name: &[u8], arguments: &[&[u8]]) -> Result<Reply, Refusal> {
    store.is_loaded().await.then_some(()).ok_or(DISK_FAILED)?;
    Ok(match (&name.to_ascii_uppercase()[..], arguments) {
        (b"PING", []) => Reply::Status("PONG"),
        (b"DBSIZE", []) => Reply::Integer(store.len() as i64),
        (b"GET", [key]) => Reply::Value(store.get(key)),
        (b"DEL", [key]) => Reply::Integer(store.remove(key).await?.into()),
        (b"SET", [key, value]) => {
            store.set(key, |_| Ok(value.to_vec())).await?;
            Reply::Status("OK")
        }
        (b"INCR", [key]) => {
            let mut sum = 0;
            let increment = store.set(key, |old| {
                let old = old.map_or(Some(0_i64), |digits| resp::number(&digits));
                sum = old.and_then(|it| it.checked_add(1)).ok_or("the value is not an integer")?;
                Ok(sum.to_string().into())
            });
            increment.await?;
            Reply::Integer(sum)
        }
        _ => return Err("unknown command, or wrong number of arguments"),
    })
}

bareib_app::main!(bareib_shell::Shell, Kv);
