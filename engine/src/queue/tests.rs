use std::collections::HashSet;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;

use super::{Priority::*, *};

const SECOND: Duration = Duration::from_secs(1);

fn drain(queue: &Arc<Queue<u32>>) -> Vec<u32> {
    std::iter::from_fn(|| queue.try_take().ok().map(|taken| taken.key)).collect()
}

#[tokio::test(start_paused = true)]
async fn any_number_of_adds_during_a_run_cause_exactly_one_more() {
    let queue = Queue::new(None);
    queue.add(&1, Change);
    let running = queue.take().await;
    (0..5).for_each(|_| queue.add(&1, Change));
    assert!(queue.try_take().is_err());
    drop(running);
    assert_eq!(drain(&queue), [1]);
}

#[tokio::test(start_paused = true)]
async fn changes_go_first_and_a_promoted_key_goes_to_the_back_of_them() {
    let queue = Queue::new(None);
    [(1, Background), (2, Background), (3, Change), (2, Change), (3, Background)]
        .iter()
        .for_each(|(key, level)| queue.add(key, *level));
    assert_eq!(drain(&queue), [3, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_earlier_deadline_wins_and_a_plain_add_uses_up_the_timer() {
    let (queue, start) = (Queue::new(None), Instant::now());
    [9, 3, 6].iter().for_each(|seconds| queue.add_after(&1, Change, SECOND * *seconds));
    drop(queue.take().await);
    assert_eq!(start.elapsed(), 3 * SECOND);
    queue.add_after(&1, Change, SECOND);
    queue.add(&1, Background);
    assert_eq!(queue.take().await.priority, Change);
    tokio::time::advance(60 * SECOND).await;
    assert!(drain(&queue).is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_aged_backlog_gets_one_turn_in_four() {
    let queue = Queue::new(None);
    (100..200).for_each(|key| queue.add(&key, Background));
    tokio::time::advance(AGED_AFTER).await;
    (1..=6).for_each(|key| queue.add(&key, Change));
    assert_eq!(drain(&queue)[..8], [1, 2, 3, 100, 4, 5, 6, 101]);
}

#[tokio::test(start_paused = true)]
async fn the_largest_delay_neither_fires_nor_overflows() {
    let queue = Queue::new(None);
    queue.add_after(&1, Change, Duration::MAX);
    assert!(tokio::time::timeout(86_400 * SECOND, queue.take()).await.is_err());
    queue.cancel_delay(&1);
    assert!(queue.state.lock().entries.is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_bucket_goes_into_debt_after_its_burst() {
    let limiter = Backoff::default();
    let delays: Vec<u128> = (0..102).map(|_| limiter.delay(0).as_millis()).collect();
    assert_eq!(delays[99..], [5, 100, 200]);
    tokio::time::advance(SECOND).await;
    assert_eq!(limiter.delay(0).as_millis(), 5);
}

#[test]
fn vectors_of_the_exponential_limiter() {
    let file: Value = serde_json::from_str(include_str!("../../../tests/vectors/queue.json")).unwrap();
    let cases = file["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let millis = |field: &str| Duration::from_millis(case["input"][field].as_u64().unwrap());
        let (limiter, retries) = (Backoff::new(millis("baseMs"), millis("maxMs")), Retries::default());
        let mut delays = Vec::new();
        for step in case["input"]["steps"].as_array().unwrap() {
            let key = step["key"].as_str().unwrap();
            match step["op"].as_str().unwrap() {
                "fail" => delays.extend(
                    (0..step["times"].as_u64().unwrap()).map(|_| retries.fail(&key, &limiter).as_millis() as u64),
                ),
                "forget" => retries.forget(&key),
                other => panic!("unknown step {other}"),
            }
        }
        assert_eq!(Value::from(delays), case["expected"]["delaysMs"], "{}", case["name"]);
        for (key, count) in case["expected"]["failures"].as_object().unwrap() {
            assert_eq!(*count, retries.count(&key.as_str()), "{}", case["name"]);
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Add(u32, bool, u64),
    Take,
    Finish(usize),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (0..6_u32, any::<bool>(), prop_oneof![Just(0), 0..3000_u64])
            .prop_map(|(key, urgent, ms)| Step::Add(key, urgent, ms)),
        Just(Step::Take),
        (0..6_usize).prop_map(Step::Finish),
        (0..1500_u64).prop_map(Step::Wait),
    ]
}

fn on_paused_clock(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_key_is_lost_early_or_with_two_workers(steps in prop::collection::vec(step(), 0..200)) {
        on_paused_clock(async {
            let queue = Queue::new(None);
            let (mut owed, mut running) = (HashMap::<u32, Instant>::new(), Vec::<Taken<u32>>::new());
            for step in steps {
                match step {
                    Step::Add(key, urgent, ms) => {
                        let delay = Duration::from_millis(ms);
                        queue.add_after(&key, if urgent { Change } else { Background }, delay);
                        let due = Instant::now() + delay;
                        owed.entry(key).and_modify(|earlier| *earlier = due.min(*earlier)).or_insert(due);
                    }
                    Step::Take => {
                        let busy = |key: &u32| running.iter().any(|taken| taken.key == *key);
                        let due: Vec<u32> = owed.iter().filter(|(key, due)| **due <= Instant::now() && !busy(key)).map(|(key, _)| *key).collect();
                        let taken = queue.try_take().ok();
                        assert!(taken.as_ref().map_or(due.is_empty(), |taken| due.contains(&taken.key)));
                        running.extend(taken.inspect(|taken| assert!(owed.remove(&taken.key).is_some())));
                    }
                    Step::Finish(which) if which < running.len() => drop(running.remove(which)),
                    Step::Finish(_) => {}
                    Step::Wait(ms) => tokio::time::advance(Duration::from_millis(ms)).await,
                }
            }
            running.clear();
            tokio::time::advance(3 * SECOND).await;
            assert_eq!(drain(&queue).into_iter().collect::<HashSet<_>>(), owed.into_keys().collect());
        });
    }

    #[test]
    fn no_key_starves_under_constant_changes(backlog in 1..50_u32, hot in 1..10_u32) {
        on_paused_clock(async {
            let queue = Queue::new(None);
            (0..backlog).for_each(|key| queue.add(&(1000 + key), Background));
            tokio::time::advance(AGED_AFTER).await;
            let mut served = HashSet::new();
            for _ in 0..AGED_TURN * backlog.max(hot) {
                (0..hot).for_each(|key| queue.add(&key, Change));
                served.insert(queue.take().await.key);
            }
            assert_eq!(served.len() as u32, backlog + hot);
        });
    }

    #[test]
    fn backoff_never_falls_and_never_passes_its_cap(base in 0..10_000_u64, max in 0..u64::MAX, failures in 0..u32::MAX) {
        let limiter = Backoff::new(Duration::from_millis(base), Duration::from_millis(max));
        for count in [failures % 80, failures] {
            prop_assert!(limiter.delay(count) <= limiter.delay(count + 1));
            prop_assert!(limiter.delay(count) <= Duration::from_millis(max));
        }
    }
}
