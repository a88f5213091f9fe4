//! An initiator behind one ordered stream, as with iSCSI: what cannot be taken holds up the rest.

use std::collections::{BTreeMap, VecDeque};

use bareib_platform::Instant;
use bareib_scsi::{
    Chunk, Command, DeliveryFailure, Event, FunctionResponse, Nexus, Response, Scsi, TaskId,
    Unsolicited,
};
use bareib_storage::Storage;

const NOW: Instant = Instant::ZERO;

enum Item {
    Command(Command, Vec<u8>),
    /// The start and the end of the unsolicited data of the task with this tag.
    Claim(u32),
    End(u32),
    Solicited(Chunk),
}

struct Task {
    id: TaskId,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    claimed: Option<Chunk>,
    solicited_to: Option<u32>,
}

/// How a task ended. It has no response if it was aborted.
#[derive(Debug)]
pub struct Outcome {
    pub response: Option<Response>,
    pub data: Vec<u8>,
}

pub struct Initiator {
    pub nexus: Nexus,
    pub outcomes: BTreeMap<u32, Outcome>,
    pub answers: Vec<FunctionResponse>,
    /// While set, nothing is taken from its stream.
    pub is_silent: bool,
    /// What becomes of the next data that it sends.
    pub failure: Option<DeliveryFailure>,
    stream: VecDeque<Item>,
    tasks: BTreeMap<u32, Task>,
    sending: Vec<Chunk>,
}

impl Initiator {
    pub fn new(nexus: Nexus) -> Self {
        Self {
            nexus,
            outcomes: BTreeMap::new(),
            answers: Vec::new(),
            is_silent: false,
            failure: None,
            stream: VecDeque::new(),
            tasks: BTreeMap::new(),
            sending: Vec::new(),
        }
    }

    /// If it `overtakes`, it comes between the last command and the end of that one's data.
    pub fn queue(&mut self, command: Command, data: Vec<u8>, overtakes: bool) {
        let overtaken = self.stream.pop_back_if(|it| overtakes && matches!(it, Item::End(_)));
        self.stream.push_back(Item::Command(command, data));
        let has_data = command.unsolicited_bytes > 0;
        self.stream.extend(has_data.then_some(Item::Claim(command.tag)));
        self.stream.extend(overtaken);
        self.stream.extend(has_data.then_some(Item::End(command.tag)));
    }

    pub fn is_done(&self) -> bool {
        self.stream.is_empty() && self.tasks.is_empty()
    }

    /// Returns whether anything was sent or received.
    pub fn pass(&mut self, scsi: &mut Scsi, storage: &mut Storage) -> bool {
        let mut has_moved = false;
        while !self.is_silent && self.receive(scsi, storage) {
            has_moved = true;
        }
        self.sending.drain(..).for_each(|chunk| scsi.sent(storage, &self.nexus, chunk));
        while let Some(event) = scsi.next_event(NOW, storage, &self.nexus) {
            self.act(scsi, storage, event);
            has_moved = true;
        }
        assert!(!scsi.has_events(&self.nexus));
        has_moved
    }

    pub fn close(mut self, scsi: &mut Scsi, storage: &mut Storage) {
        self.sending.drain(..).for_each(|chunk| scsi.sent(storage, &self.nexus, chunk));
        for id in self.tasks.values().map(|task| task.id).collect::<Vec<_>>() {
            self.give_back(scsi, storage, id);
        }
        scsi.close(storage, self.nexus);
    }

    fn receive(&mut self, scsi: &mut Scsi, storage: &mut Storage) -> bool {
        let Some(item) = self.stream.pop_front() else { return false };
        match item {
            Item::Command(command, outgoing) => {
                let Some(id) = scsi.start(NOW, storage, &self.nexus, &command) else {
                    panic!("the initiator has too many tasks");
                };
                let task =
                    Task { id, outgoing, incoming: vec![], claimed: None, solicited_to: None };
                self.tasks.insert(command.tag, task);
            }
            Item::Claim(tag) => {
                let Some(task) = self.tasks.get_mut(&tag) else { return true };
                match scsi.claim_unsolicited(storage, &self.nexus, task.id) {
                    Unsolicited::Fill(chunk) => task.claimed = Some(chunk),
                    Unsolicited::Discard => {}
                    Unsolicited::Wait => {
                        self.stream.push_front(item);
                        return false;
                    }
                    other => panic!("an unknown answer: {other:?}"),
                }
            }
            Item::End(tag) => {
                let Some(task) = self.tasks.get_mut(&tag) else { return true };
                let mut chunk = task.claimed.take();
                let filled = chunk.as_mut().map_or(0, |chunk| fill(chunk, &task.outgoing));
                let filled = self.failure.take().map_or(Ok(filled), Err);
                scsi.end_unsolicited(NOW, storage, &self.nexus, task.id, chunk, filled);
            }
            Item::Solicited(mut chunk) => {
                let (_, task) = self.task(chunk.task());
                fill(&mut chunk, &task.outgoing);
                scsi.received(
                    NOW,
                    storage,
                    &self.nexus,
                    chunk,
                    self.failure.take().map_or(Ok(()), Err),
                );
            }
        }
        true
    }

    fn act(&mut self, scsi: &mut Scsi, storage: &mut Storage, event: Event) {
        match event {
            Event::Send { chunk, response } => {
                let (_, task) = self.task(chunk.task());
                assert!(chunk.offset() as usize == task.incoming.len() && !chunk.data().is_empty());
                task.incoming.extend(chunk.data());
                self.sending.push(chunk);
                response.into_iter().for_each(|it| self.end(it.task, Some(it)));
            }
            Event::Receive(chunk) => {
                let end = chunk.offset() + chunk.data().len() as u32;
                let last_end = self.task(chunk.task()).1.solicited_to.replace(end);
                assert!(last_end.is_none_or(|it| it == chunk.offset()) && end > chunk.offset());
                self.stream.push_back(Item::Solicited(chunk));
            }
            Event::Respond(response) => self.end(response.task, Some(response)),
            Event::Recall(id) => self.give_back(scsi, storage, id),
            Event::Aborted(id) => self.end(id, None),
            Event::Managed { response, .. } => self.answers.push(response),
            other => panic!("an unknown event: {other:?}"),
        }
    }

    fn give_back(&mut self, scsi: &mut Scsi, storage: &mut Storage, id: TaskId) {
        const FAILURE: DeliveryFailure = DeliveryFailure::Other;
        if let Some(chunk) = self.task(id).1.claimed.take() {
            scsi.end_unsolicited(NOW, storage, &self.nexus, id, Some(chunk), Err(FAILURE));
        }
        for item in std::mem::take(&mut self.stream) {
            match item {
                Item::Solicited(chunk) if chunk.task() == id => {
                    scsi.received(NOW, storage, &self.nexus, chunk, Err(FAILURE));
                }
                other => self.stream.push_back(other),
            }
        }
    }

    fn task(&mut self, id: TaskId) -> (&u32, &mut Task) {
        self.tasks.iter_mut().find(|(_, task)| task.id == id).expect("the task has ended")
    }

    fn end(&mut self, id: TaskId, response: Option<Response>) {
        let tag = *self.task(id).0;
        assert!(response.is_none_or(|it| it.tag == tag));
        let task = self.tasks.remove(&tag).unwrap();
        assert!(task.claimed.is_none());
        self.outcomes.insert(tag, Outcome { response, data: task.incoming });
    }
}

fn fill(chunk: &mut Chunk, data: &[u8]) -> usize {
    let (start, length) = (chunk.offset() as usize, chunk.data().len());
    chunk.data_mut().copy_from_slice(&data[start..start + length]);
    length
}
