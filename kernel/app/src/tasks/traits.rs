//! The traits of `embedded-io-async` and `edge-nal`, through which other crates use our sockets.

use core::net::SocketAddr;

use edge_nal::{
    Close, Readable, TcpAccept, TcpConnect, TcpShutdown, TcpSplit, UdpReceive, UdpSend, UdpSplit,
};
use embedded_io_async::{ErrorType, Read, Write};

use super::{Error, TcpConnector, TcpListener, TcpStream, UdpSocket};

/// A shared reference serves as either half of a stream.
macro_rules! streams {
    ($($stream:ty),+) => {$(
        impl ErrorType for $stream {
            type Error = Error;
        }

        impl Read for $stream {
            async fn read(&mut self, out: &mut [u8]) -> Result<usize, Error> {
                TcpStream::read(self, out).await
            }
        }

        impl Readable for $stream {
            async fn readable(&mut self) -> Result<(), Error> {
                TcpStream::readable(self).await
            }
        }

        impl Write for $stream {
            async fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
                TcpStream::write(self, bytes).await
            }

            async fn flush(&mut self) -> Result<(), Error> {
                TcpStream::flush(self).await
            }
        }

        impl TcpShutdown for $stream {
            async fn close(&mut self, what: Close) -> Result<(), Error> {
                if what != Close::Write {
                    self.stop_reading();
                }
                if what != Close::Read {
                    self.finish();
                }
                Ok(())
            }

            async fn abort(&mut self) -> Result<(), Error> {
                TcpStream::abort(self);
                Ok(())
            }
        }

        impl TcpSplit for $stream {
            type Read<'a> = &'a TcpStream where Self: 'a;
            type Write<'a> = &'a TcpStream where Self: 'a;

            fn split(&mut self) -> (&TcpStream, &TcpStream) {
                (self, self)
            }
        }
    )+};
}

streams!(TcpStream, &TcpStream);

impl TcpAccept for TcpListener {
    type Error = Error;
    type Socket<'a> = TcpStream;

    async fn accept(&self) -> Result<(SocketAddr, TcpStream), Error> {
        let stream = Self::accept(self).await;
        Ok((stream.peer_address(), stream))
    }
}

impl TcpConnect for TcpConnector {
    type Error = Error;
    type Socket<'a> = TcpStream;

    async fn connect(&self, peer: SocketAddr) -> Result<TcpStream, Error> {
        Self::connect(self, peer).await
    }
}

impl ErrorType for UdpSocket {
    type Error = Error;
}

impl UdpReceive for UdpSocket {
    async fn receive(&mut self, out: &mut [u8]) -> Result<(usize, SocketAddr), Error> {
        let datagram = Self::receive(self, out).await;
        // Callers slice their buffer by it, as they may on a hosted socket.
        Ok((datagram.bytes.min(out.len()), datagram.peer))
    }
}

impl UdpSend for UdpSocket {
    async fn send(&mut self, peer: SocketAddr, data: &[u8]) -> Result<(), Error> {
        Self::send(self, peer, data).await
    }
}

impl Readable for UdpSocket {
    async fn readable(&mut self) -> Result<(), Error> {
        Self::readable(self).await;
        Ok(())
    }
}

impl UdpSplit for UdpSocket {
    type Receive<'a> = Self;
    type Send<'a> = Self;

    fn split(&mut self) -> (Self, Self) {
        (*self, *self)
    }
}
