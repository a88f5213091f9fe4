//! A web server. All of its HTTP is the `edge-http` crate, which knows nothing of bareib.

#![no_std]
#![no_main]

use core::fmt::{Debug, Display};

use bareib_app::sockets::BufferSize;
use bareib_app::tasks::embedded_io_async::{Read, Write};
use bareib_app::tasks::{Builder, Executor, edge_nal};
use bareib_app::{Context, Needs, Next, Service, Setup, StartError};
use edge_http::Method;
use edge_http::io::Error;
use edge_http::io::server::{Connection, Handler, Server};

const CLIENTS: usize = 16;
/// How long a client may be silent between requests, and may take over one.
const IDLE_MILLIS: u32 = 3_000;
const REQUEST_MILLIS: u32 = 30_000;

struct Web(Executor);

impl Service for Web {
    type Settings = ();

    fn needs(_: &(), needs: &mut Needs) {
        needs.connections(BufferSize::Small, 4 * CLIENTS);
    }

    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        let mut tasks = Builder::new(setup)?;
        let listener = tasks.listen(80, BufferSize::Small, CLIENTS)?;
        tasks.spawn("web", async move {
            let pages = edge_nal::WithTimeout::new(REQUEST_MILLIS, Pages);
            let mut server = Server::<CLIENTS>::new();
            if let Err(error) = server.run(Some(IDLE_MILLIS), listener, pages).await {
                log::error!("{error}");
            }
        })?;
        log::info!("serving port 80");
        Ok(Self(tasks.build()))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        self.0.poll(context)
    }
}

struct Pages;

impl Handler for Pages {
    type Error<E: Debug> = Error<E>;

    async fn handle<T: Read + Write, const N: usize>(
        &self,
        _: impl Display + Copy,
        connection: &mut Connection<'_, T, N>,
    ) -> Result<(), Error<T::Error>> {
        let request = connection.headers()?;
        let (status, reason, body) = match (request.method, request.path) {
            (Method::Get, "/") => (200, "OK", "Hello from bareib\n"),
            (Method::Get, _) => (404, "Not Found", "There is no such page\n"),
            _ => (405, "Method Not Allowed", ""),
        };
        let headers = [("Content-Type", "text/plain"), ("Allow", "GET")];
        connection.initiate_response(status, Some(reason), &headers).await?;
        connection.write_all(body.as_bytes()).await
    }
}

bareib_app::main!(Web);
