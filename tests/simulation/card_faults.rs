//! A node whose card fails, refuses commands, or writes late.

use bareib_connectx::Fault;
use bareib_infiniband::wire::packet::Opcode;
use bareib_ipoib::{DownReason, LinkState};
use bareib_simulation::{Treatment, World};

use crate::{CONNECTED, DATAGRAM, MOMENT, SECOND};

const REFUSE_RST2INIT: Fault = Fault::FailCommand { opcode: 0x19, status: 1 };
const REFUSE_2ERR: Fault = Fault::FailCommand { opcode: 0x1e, status: 1 };

#[test]
fn q1_a_card_that_cannot_be_armed_is_reported_and_reset_without_spinning() {
    for (fault, cause) in
        [(Fault::FirmwareError, "fatal error"), (Fault::RegistersAllOnes, "all ones")]
    {
        let (mut world, [a, b]) = World::of([CONNECTED, CONNECTED]);
        let (near, far) = world.connect(a, b);
        world.transfer(&near, &far, 1 << 20, SECOND);
        let before = world[a].passes;
        world[a].inject(fault);
        world.run_until(2 * SECOND, |world| !world[a].is_up());
        // From here until it has started again, the driver refuses to arm the card.
        world.run_for(SECOND / 2);
        assert_eq!(world[a].link(), LinkState::Down(DownReason::CardFailed));
        let passes = world[a].passes - before;
        assert!(passes < 100 && world[a].is_asleep(), "{passes} passes");
        let transcript = world[a].transcript();
        assert!(transcript.lines().any(|it| it.contains("card failed: ") && it.contains(cause)));

        world.await_links();
        world.transfer(&near, &far, 1 << 20, 10 * SECOND);
        world.transfer(&far, &near, 1 << 20, 10 * SECOND);
        assert_eq!((world[a].count("failures"), world[a].machine.card().counters().resets), (1, 2));
    }
}

#[test]
fn q6_a_frame_is_not_read_while_its_payload_is_still_landing() {
    let (mut world, [a, b]) = World::of([CONNECTED, CONNECTED]);
    world.ping(a, b, 56);
    world[b].inject(Fault::LatePayloads);
    // Until the last packet is sent again, the buffer holds junk and has no completion.
    let mut is_first = true;
    let lost = world.tap(move |packet, note| {
        if packet.bth.opcode == Opcode::RC_SEND_LAST && std::mem::take(&mut is_first) {
            note(());
            return Treatment::Drop;
        }
        Treatment::Pass
    });
    let received = world[b].count("rx_connected");
    world[a].type_bytes(b"ping -c 1 -s 60000 10.0.0.2\r");
    world.run_until(MOMENT, |_| lost.try_recv().is_ok());
    for _ in 0..10 {
        world[b].wake();
        world.run_for(MOMENT);
    }
    assert_eq!(world[b].count("rx_connected"), received);
    world.run_until(SECOND, |world| {
        world[a].transcript().contains("1 packets transmitted, 1 received")
    });
}

#[test]
fn q6_bulk_data_is_whole_although_payloads_land_late() {
    for mode in [CONNECTED, DATAGRAM] {
        let (mut world, [a, b]) = World::of([mode, mode]);
        [a, b].into_iter().for_each(|host| world[host].inject(Fault::LatePayloads));
        let (near, far) = world.connect(a, b);
        world.transfer(&near, &far, 4 << 20, 100 * MOMENT);
        let damage = ["rx_malformed", "rx_unsupported", "ip_malformed", "ip_bad_checksum"];
        assert_eq!(damage.map(|name| world[a].count(name) + world[b].count(name)), [0; 4]);
    }
}

#[test]
fn q7_a_refusal_to_flush_a_live_queue_pair_is_logged_and_service_goes_on() {
    let (mut world, [a, b]) = World::of([CONNECTED, CONNECTED]);
    world.ping(a, b, 56);
    world[a].inject(REFUSE_2ERR);
    // The peer's new link address ends the connection to it.
    world.reboot(b, DATAGRAM);
    world.await_links();
    world.ping(b, a, 56);
    assert_eq!(world[a].transcript().matches("the firmware refused 2ERR_QP").count(), 1);
    assert_eq!(["commands_refused", "failures"].map(|name| world[a].count(name)), [1, 0]);
    world.run_until(10 * SECOND, |world| world[a].count("rc_connections") == 1);
}

#[test]
fn q7_stopping_a_queue_pair_that_never_left_reset_says_nothing_of_a_flush() {
    let (mut world, [a, b]) = World::of([CONNECTED, CONNECTED]);
    world[a].inject(REFUSE_RST2INIT);
    world[a].inject(REFUSE_2ERR);
    world.ping(a, b, 56);
    world.run_for(SECOND);
    let transcript = world[a].transcript();
    assert!(transcript.contains("refused RST2INIT_QP") && !transcript.contains("2ERR"));
    assert_eq!(["cm_broken", "failures"].map(|name| world[a].count(name)), [1, 0]);
    assert_eq!(world[a].count("rc_connections"), 2);
}

#[test]
fn q8_datagrams_flow_again_after_a_send_error() {
    let (mut world, [a, b]) = World::of([DATAGRAM, DATAGRAM]);
    world.ping(a, b, 56);
    world[a].inject(Fault::DatagramSendError);
    let (_, output) = world.command(a, "ping -c 3 -i 0.01 -W 0.1 10.0.0.2");
    assert!(output.contains("3 packets transmitted, 2 received"), "{output}");
    assert_eq!(["tx_errors", "send_buffers"].map(|name| world[a].count(name)), [1, 0]);
}
