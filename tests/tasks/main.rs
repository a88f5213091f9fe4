//! `async` tasks on simulated nodes.

mod disks;
mod rdma;
mod sockets;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bareib_app::tasks::{Builder, Error, Executor, MAX_TASKS, yield_now};
use bareib_app::{Context, Needs, Next, Service, Setup, StartError};
use bareib_hosted::MachineConfig;
use bareib_simulation::{HostId, World};
use bareib_sockets::BufferSize;

const SECOND: Duration = Duration::from_secs(1);
/// Time for every link to come up.
const BOOT: Duration = Duration::from_secs(10);

type Plan = Box<dyn FnOnce(&mut Builder<'_, '_>)>;

thread_local! {
    /// What the next node to start is to run.
    static PLAN: RefCell<Option<Plan>> = const { RefCell::new(None) };
}

struct Planned(Executor);

impl Service for Planned {
    type Settings = ();

    const USES_DISKS: bool = true;

    fn needs(_: &(), needs: &mut Needs) {
        needs.connections(BufferSize::Small, 200);
    }

    fn start(_: &(), setup: &mut Setup<'_>) -> Result<Self, StartError> {
        let mut tasks = Builder::new(setup)?;
        PLAN.take().unwrap()(&mut tasks);
        Ok(Self(tasks.build()))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Next {
        self.0.poll(context)
    }
}

/// Adds a node, which has a drive if it has an export.
fn add(
    world: &mut World,
    settings: &str,
    plan: impl FnOnce(&mut Builder<'_, '_>) + 'static,
) -> HostId {
    PLAN.set(Some(Box::new(plan)));
    let mut config = MachineConfig::default();
    if settings.contains("export.") {
        config.drives = vec![Default::default()];
        config.drives[0].serial = "DATA".into();
    }
    world.add_running::<Planned>(settings, config)
}

/// Adds a node, and runs the world until the future that `plan` gives has ended there.
fn run<F: Future<Output = ()> + 'static>(
    world: &mut World,
    settings: &str,
    plan: impl FnOnce(&mut Builder<'_, '_>) -> F + 'static,
) -> HostId {
    let is_done = Rc::new(Cell::new(false));
    let flag = is_done.clone();
    let host = add(world, settings, move |tasks| {
        let (future, handle) = (plan(tasks), tasks.handle());
        let main = async move {
            handle.sleep(BOOT).await;
            future.await;
            flag.set(true);
        };
        tasks.spawn("main", main).unwrap();
    });
    world.run_until(BOOT + 20 * SECOND, |_| is_done.get());
    host
}

async fn counted<F: Future>(polls: &Cell<usize>, future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|task| {
        polls.update(|it| it + 1);
        future.as_mut().poll(task)
    })
    .await
}

#[test]
fn timers_wake_on_time_and_not_once_dropped() {
    run(&mut World::default(), "", |tasks| {
        let handle = tasks.handle();
        async move {
            let (start, polls) = (handle.now(), Cell::new(0));
            assert_eq!(handle.timeout(SECOND, yield_now()).await, Ok(()));
            counted(&polls, handle.sleep(2 * SECOND)).await;
            let late = handle.timeout(SECOND, handle.sleep(5 * SECOND)).await;
            assert_eq!(late, Err(Error::TimedOut));
            counted(&polls, embassy_time::Timer::after_secs(6)).await;
            assert_eq!((polls.get(), (handle.now() - start).as_millis() / 10), (4, 900));
        }
    });
}

#[test]
fn the_log_crate_reaches_the_console_from_start_up_and_from_tasks() {
    let mut world = World::default();
    let host = run(&mut world, "", |_| {
        log::info!("starting");
        async {
            log::warn!("running");
            log::debug!("hidden");
        }
    });
    let log = world[host].transcript();
    assert!(log.contains("tasks: starting") && log.contains("tasks: warning: running"), "{log}");
    assert!(!log.contains("hidden"));
}

#[test]
fn tasks_take_turns_at_a_mutex_even_if_one_gives_up() {
    run(&mut World::default(), "", |tasks| {
        let (order, handle) = (tasks.mutex(Vec::new()).unwrap(), tasks.handle());
        for task in 0..4 {
            let turns = async move {
                if task == 1 {
                    assert!(handle.timeout(SECOND / 2, order.lock()).await.is_err());
                    return;
                }
                for _ in 0..2 {
                    let mut order = order.lock().await;
                    handle.sleep(SECOND).await;
                    order.push(task);
                }
            };
            tasks.spawn("turns", turns).unwrap();
        }
        async move { assert_eq!(*order.lock().await, [0, 2, 3, 0, 2, 3]) }
    });
}

#[test]
fn mistakes_at_start_up_are_named() {
    add(&mut World::default(), "", |tasks| {
        let error = tasks.listen(7, BufferSize::Small, 2000).err().unwrap();
        assert_eq!(error.to_string(), "2000 connections are wanted of a pool that has 208");
        assert!(tasks.disk("kv").err().unwrap().to_string().contains("set export.kv="));
        (0..MAX_TASKS).for_each(|_| tasks.spawn("many", async {}).unwrap());
        assert!(tasks.spawn("more", async {}).unwrap_err().to_string().contains("1024 tasks"));
    });
}
