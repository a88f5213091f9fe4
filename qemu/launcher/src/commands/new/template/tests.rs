use bareib_simulation::fault_simulation::{Exchange, check_service};

/// Each seed makes a subnet, pulls cables, loses packets and reboots nodes, all on virtual time.
#[test]
fn it_echoes_under_faults() {
    let exchange = Exchange {
        port: 7,
        request: b"hello\n",
        reply: b"hello\n",
    };
    check_service::<super::Echo>(0..4, "", exchange);
}
