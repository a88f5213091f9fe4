//! Why the socket layer refuses, or a stream ends.

/// Why a port, a connection, a datagram or an echo request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The machine has no address of that family and scope.
    #[error("this machine has no IP address of that kind; set one with ip= or ip6=")]
    NoAddress,
    /// The peer is this machine, a group, or port 0.
    #[error("the destination is not another host")]
    BadDestination,
    /// The port is 0, or has a listener.
    #[error("the port is not free")]
    PortInUse,
    /// The pool, or the table of listeners, is used up.
    #[error("too many connections")]
    Exhausted,
    /// The data does not fit in one datagram.
    #[error("message too long")]
    TooLarge,
    /// Too many datagrams wait to be sent.
    #[error("the send queue is full")]
    QueueFull,
}

/// Why no more data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// This direction has ended in good order.
    #[error("the connection was closed")]
    Finished,
    /// Nothing listens on the peer's port.
    #[error("connection refused")]
    Refused,
    /// The peer aborted.
    #[error("connection reset by peer")]
    Reset,
    /// The peer fell silent.
    #[error("connection timed out")]
    TimedOut,
    /// The link found no way to the peer.
    #[error("no route to host")]
    Unreachable,
    /// Our end's address was taken away.
    #[error("this machine no longer has the connection's address")]
    AddressLost,
    /// The peer's address had more than its share of connections when another needed one.
    #[error("its address had too many connections, and another client needed one")]
    Evicted,
}
