//! Completions that no sound card would write.

use std::collections::BTreeSet;

use bareib_infiniband::verbs::{Completion, Destination, ReceiveQueue};

use super::*;
use crate::layout::Cqe;
use crate::layout::fixtures::connectx3_limits;
use crate::plan::Plan;
use crate::ports::Ports;
use crate::ring::CompletionQueue;
use crate::{Counters, test_arena};

const BUFFER_BYTES: usize = 100;

#[test]
fn whatever_the_card_says_each_buffer_comes_back_once_and_no_length_exceeds_it() {
    let mut arena = test_arena();
    let mut queues = Queues::new(&mut arena).unwrap();
    let srq = queues.declare_srq(&mut arena, 5).unwrap();
    let [datagram, connection] = [QpKind::Datagram, QpKind::Connected(srq)]
        .map(|kind| queues.declare_qp(&mut arena, QpConfig::new(kind, 5, 5)).unwrap());
    let mut cq = CompletionQueue::new(&mut arena, 12_000).unwrap();
    let numbers = Plan::new(&connectx3_limits(), &queues.needs(), 8 << 20).unwrap().numbers;
    queues.translate(numbers, |_| MttOffset(0));
    let mut spare: Vec<_> = (0..20).map(|_| arena.dma(BUFFER_BYTES, 1).unwrap()).collect();
    let (mut random, mut counters) = (fastrand::Rng::with_seed(3), Counters::default());
    let (ports, to) = (Ports::default(), Destination::default());
    let mut believed = 0;

    for _ in 0..3000 {
        queues.restart_srq(0, |_| MttOffset(0));
        for (id, destination, queue) in [
            (datagram, Some(&to), ReceiveQueue::Own(datagram)),
            (connection, None, ReceiveQueue::Shared(srq)),
        ] {
            queues.qps[id].state = QpState::Ready;
            queues.qps[id].progress = Default::default();
            queues.qps[id].send.restart();
            for _ in 0..5 {
                queues.post_send(id, spare.pop().unwrap(), 1, destination, &ports).unwrap();
                queues.post_receive(queue, spare.pop().unwrap()).unwrap();
            }
        }
        let mut returned = Vec::new();
        'trusted: for _ in 0..4 {
            cq.push(Cqe {
                qpn: Qpn(numbers.first_qpn.0 - 1 + random.u32(0..4)),
                bytes: random.choice([0, 100, 101, u32::MAX]).unwrap(),
                wqe_index: random.choice([0, 1, 2, 3, 4, 7, 8, u16::MAX]).unwrap(),
                opcode: random.choice([1, 0x1e]).unwrap(),
                ..Cqe::from_bytes(&core::array::from_fn(|_| random.u8(..)))
            });
            loop {
                let Ok(next) = queues.next_completion(&mut cq, &mut counters) else {
                    break 'trusted;
                };
                let Some(completion) = next else { break };
                returned.push(completion);
            }
        }
        believed += returned.len();
        queues.abandon();
        assert!(queues.next_after_failure().is_none(), "the card has not been stopped yet");
        queues.return_everything();
        returned.extend(core::iter::from_fn(|| queues.next_after_failure()));

        for completion in returned {
            spare.push(match completion {
                Completion::Received { buffer, result, .. } => {
                    assert!(result.ok().is_none_or(|arrival| arrival.bytes <= BUFFER_BYTES));
                    buffer
                }
                Completion::Sent { buffer, .. } => buffer,
                other => panic!("{other:?}"),
            });
        }
        assert_eq!(spare.iter().map(|it| it.address()).collect::<BTreeSet<_>>().len(), 20);
        assert_eq!([datagram, connection].map(|id| queues.state(id)), [QpState::Stopped; 2]);
    }
    assert!(believed > 1000);
}
