//! Shares the processor. Guests yield on every tick, their time is counted, and one that computes
//! for long moves to low-priority threads, where it delays nothing but its like.

use std::{
    future::poll_fn,
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    task::Poll,
    thread::Thread,
    time::Duration,
};

use futures::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Handle};
use tokio_util::task::AbortOnDropHandle;

const TICK: Duration = Duration::from_millis(2);
/// While no guest computes for long. Most runs end, or wait on the server, long before a tick, and each
/// tick costs a thread's wake-up.
const LAZY_TICK: Duration = Duration::from_millis(10);
/// Ticks that stay quick after a long poll.
const QUICK_TICKS: u32 = 25;
/// Processor time that a run gets on the engine's own threads.
pub(super) const ALLOWANCE: Duration = Duration::from_millis(10);
/// A webhook's, which is larger because a request to the API server is waiting.
pub(super) const WEBHOOK_ALLOWANCE: Duration = Duration::from_millis(250);
/// What each wait adds to that, so that a run that mostly talks to the server stays there. It is
/// below a tick, so yielding earns less than it costs.
const ALLOWANCE_PER_WAIT: Duration = Duration::from_millis(1);

pub(super) struct Scheduler {
    running: Arc<AtomicUsize>,
    /// A poll was long since the ticker last looked.
    contended: Arc<AtomicBool>,
    ticker: Thread,
    slow_lane: OnceLock<Option<tokio::runtime::Runtime>>,
}

/// The run used up its processor time.
pub(super) struct OutOfTime;

struct Meter<T> {
    work: BoxFuture<'static, T>,
    used: Duration,
    allowed: Duration,
    contended: Arc<AtomicBool>,
}

impl<T> Meter<T> {
    /// Polls the work until it ends, or until `enough`.
    async fn run_until(&mut self, home: Option<&Handle>, enough: impl Fn(&Self) -> bool) -> Option<T> {
        poll_fn(|context| {
            // Connections and timers that host calls make must belong to the engine's own runtime.
            let _entered = home.map(Handle::enter);
            let began = thread_time();
            let polled = self.work.as_mut().poll(context);
            let took = thread_time().saturating_sub(began);
            self.used += took;
            if took > TICK / 2 {
                self.contended.store(true, Ordering::Relaxed);
            }
            self.allowed += ALLOWANCE_PER_WAIT;
            match polled {
                Poll::Pending if enough(self) => Poll::Ready(None),
                polled => polled.map(Some),
            }
        })
        .await
    }
}

/// Unlike the wall clock, this does not charge a run for a busy machine.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Scheduler {
    pub fn new(engine: &wasmtime::Engine) -> io::Result<Self> {
        let running = Arc::new(AtomicUsize::new(0));
        let contended = Arc::new(AtomicBool::new(false));
        let (engine, watched, hurried) = (engine.weak(), Arc::downgrade(&running), contended.clone());
        // A thread of its own, because guests that do not yield could keep a task from ever ticking.
        let ticker = std::thread::Builder::new().name("epoch".into()).spawn(move || {
            let mut quick_ticks = 0_u32;
            while let Some(running) = watched.upgrade().map(|running| running.load(Ordering::Acquire)) {
                if running == 0 {
                    std::thread::park_timeout(Duration::from_secs(60));
                }
                quick_ticks =
                    if hurried.swap(false, Ordering::Relaxed) { QUICK_TICKS } else { quick_ticks.saturating_sub(1) };
                std::thread::sleep(if quick_ticks > 0 { TICK } else { LAZY_TICK });
                engine.upgrade().inspect(|engine| engine.increment_epoch());
            }
        })?;
        Ok(Self { running, contended, ticker: ticker.thread().clone(), slow_lane: OnceLock::new() })
    }

    /// Also returns the time used. `heavy` remembers whether the module's last run belonged in the slow lane, so that its next
    /// can start there.
    pub async fn run<T: Send + 'static>(
        &self,
        work: BoxFuture<'static, T>,
        allowance: Duration,
        limit: Duration,
        heavy: &Arc<AtomicBool>,
    ) -> (Result<T, OutOfTime>, Duration) {
        let ticking = Ticking::begin(self);
        let work = Box::pin(async move {
            let _ticking = ticking;
            work.await
        });
        let mut meter = Meter { work, used: Duration::ZERO, allowed: allowance, contended: self.contended.clone() };
        if !heavy.load(Ordering::Relaxed) {
            if let Some(result) = meter.run_until(None, |meter| meter.used > meter.allowed.min(limit)).await {
                heavy.fetch_or(meter.used > meter.allowed, Ordering::Relaxed);
                return (Ok(result), meter.used);
            }
            heavy.store(true, Ordering::Relaxed);
        }
        let (home, heavy) = (Handle::current(), heavy.clone());
        let lane =
            self.slow_lane.get_or_init(slow_lane).as_ref().map_or_else(Handle::current, |lane| lane.handle().clone());
        let rest = lane.spawn(async move {
            let result = meter.run_until(Some(&home), |meter| meter.used > limit).await;
            heavy.store(result.is_none() || meter.used > meter.allowed, Ordering::Relaxed);
            (result.ok_or(OutOfTime), meter.used)
        });
        match AbortOnDropHandle::new(rest).await {
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            ended => ended.unwrap_or((Err(OutOfTime), limit)),
        }
    }
}

fn slow_lane() -> Option<tokio::runtime::Runtime> {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2).max(1);
    // Only Linux gives each thread a priority of its own.
    let yield_to_others = || {
        #[cfg(target_os = "linux")]
        rustix::process::nice(10).ok();
    };
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("slow-guests").on_thread_start(yield_to_others);
    // Each poll takes a whole tick, so new work must be looked for at every one.
    builder.global_queue_interval(1).event_interval(1).build().ok()
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.slow_lane.take().flatten().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

/// Keeps the ticker awake.
struct Ticking(Arc<AtomicUsize>);

impl Ticking {
    fn begin(scheduler: &Scheduler) -> Self {
        if scheduler.running.fetch_add(1, Ordering::AcqRel) == 0 {
            scheduler.ticker.unpark();
        }
        Self(scheduler.running.clone())
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}
