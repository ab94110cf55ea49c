//! Each switch of the machine.

use crate::support::{graph, machine, run, time, try_run};
use costscope_model::simulation::{EntryKind, Machine};

const THREE: &str = "main: spark a priority=2, spark b priority=3, spark c priority=1, sleep 100; a: work 10; b: work 10; c: work 10";

#[test]
fn the_owner_takes_sparks_in_the_order_asked_for() {
    let order = |settings| run(THREE, 1, settings).order();
    assert_eq!(order(""), "a b c");
    assert_eq!(order("spark_order=newest"), "c b a");
    assert_eq!(order("spark_priorities=highest"), "b a c");
    assert_eq!(order("spark_priorities=inverted"), "c a b");
    assert_eq!(order("spark_priorities=ignored"), "a b c");
    assert_eq!(order("priority_last_resort=3"), "b a c");
    assert_eq!(order("priority_cutoff=2"), "a b");
    assert_eq!(order("eager_threads=true priority_scheduling=true"), "b a c");
    let random = |seed| {
        try_run(&graph(THREE), &machine("spark_priorities=random"), 1, seed).unwrap().order()
    };
    assert!((1..10).any(|seed| random(seed) != random(0)));
}

#[test]
fn a_thief_takes_the_oldest() {
    let busy = THREE.replace("sleep", "work");
    assert_eq!(run(&busy, 2, "spark_order=newest").order(), "a b c");
}

#[test]
fn a_spark_that_is_needed_first_is_run_inline_and_pruned() {
    let it = run("main: spark a, join a; a: work 5", 2, "latency=100").outcome;
    assert_eq!((it.cycles, it.statistics.threads, it.statistics.sparks_pruned), (5, 1, 1));
    let it = run("main: spark a, work 1, join a; a: work 500", 2, "latency=100").outcome;
    assert_eq!((it.cycles, it.statistics.sparks_withered), (501, 1));
}

#[test]
fn a_dropped_spark_still_runs_if_it_is_needed() {
    assert_eq!(time("main: spark a, work 10, join a; a: work 10", 2, "priority_cutoff=1"), 20);
    assert_eq!(
        time("main: spark a, work 10, wait e; a: work 10, signal e", 2, "priority_cutoff=1"),
        20
    );
}

#[test]
fn local_sparks_stay_and_posted_ones_take_one_latency() {
    assert_eq!(
        time("main: spark a local=true, work 10, join a; a: work 10", 2, "migration=true"),
        20
    );
    let (end, a) = run("main: spark a processor=6, work 99; a: work 10", 4, "latency=7").end("a");
    assert_eq!((end.processor, a.start, a.was_stolen), (2, 7, false));
}

#[test]
fn a_steal_takes_more_hops_on_a_busier_machine() {
    // With 4 of 9 idle: 4.5 - 4 * 3.5 / 8 = 2.75 hops. With 8 idle, one.
    let busy = "main: thread w, thread x, thread y, thread z, work 500, spark a, work 900; a: work 1; w: work 9999; x: work 9999; y: work 9999; z: work 9999";
    assert_eq!(run(busy, 9, "latency=100").end("a").1.start, 500 + 275);
    assert_eq!(run("main: spark a, work 900; a: work 1", 9, "latency=100").end("a").1.start, 100);
}

#[test]
fn real_requests_take_a_latency_each_way_and_may_miss() {
    let text = "main: spark a, work 9000; a: work 1";
    assert_eq!(run(text, 2, "latency=100 steal_requests=true").end("a").1.start, 200);
    assert!(run(text, 8, "latency=100 steal_requests=true").outcome.statistics.failed_steals > 0);
}

#[test]
fn outstanding_steals_are_limited() {
    let busy = THREE.replace("sleep 100", "work 1000");
    let start_of_c = |settings| run(&busy, 2, settings).end("c").1.start;
    assert_eq!(start_of_c("latency=100"), 3 * 100 + 2 * 10);
    assert_eq!(start_of_c("latency=100 outstanding_steals=0"), 100 + 2 * 10);
}

#[test]
fn the_victim_is_random_unless_the_earliest_is_asked_for() {
    let text = "main: thread x, thread y, work 1, spark a, work 99; x: work 1, spark b, work 99; y: work 5; a: work 1; b: work 1";
    let firsts = |settings| {
        let first =
            |seed| try_run(&graph(text), &machine(settings), 3, seed).unwrap().end("a").1.start;
        (0..20).map(first).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!((firsts(""), firsts("earliest_victim=true")), ([5, 6].into(), [5].into()));
}

#[test]
fn only_with_migration_does_a_queued_thread_move() {
    let text = "main: spark hog local=true, sleep 10, work 10; hog: work 1000";
    assert_eq!([time(text, 2, ""), time(text, 2, "migration=true")], [1010, 20]);
    // Five packs, a latency and five unpacks.
    let dear = "migration=true mpacktime=3 latency=20 munpacktime=7 mtidytime=1000";
    assert_eq!(time(text, 2, dear), 10 + 15 + 20 + 35 + 10);
}

#[test]
fn threads_may_be_stolen_before_sparks() {
    let text = "main: thread x, spark hog local=true, sleep 10, work 1; x: work 20; hog: spark s, work 1000; s: work 100";
    assert_eq!([time(text, 2, "migration=true"), time(text, 2, "threads_first=true")], [121, 21]);
}

#[test]
fn fair_scheduling_rotates_at_the_end_of_each_slice() {
    let text = "main: thread a, work 2500, join a; a: work 500";
    assert_eq!(run(text, 1, "").end("a").0.time, 3000);
    let fair = run(text, 1, "fair=true threadcontextswitchtime=150");
    assert_eq!((fair.end("a").0.time, fair.outcome.statistics.yields), (1000 + 150 + 500, 1));
}

#[test]
fn data_comes_an_object_at_a_time_or_in_bulk() {
    let text = "main: spark a data_bytes=320, work 99999; a: work 1";
    let end =
        |settings| run(text, 2, &format!("latency=100 munpacktime=1 {settings}")).end("a").0.time;
    // The spark takes 101. A round trip takes 201, and 1 for each of the ten objects.
    assert_eq!(end(""), 101 + 10 * 201 + 10 + 1);
    assert_eq!(end("bulk_fetch=true"), 101 + 201 + 10 + 1);
    assert_eq!(end("bulk_fetch=true packet_size=4"), 101 + 3 * 201 + 10 + 1);
    assert_eq!(end("bulk_fetch=true packet_thunks=5"), 101 + 2 * 201 + 10 + 1);
}

#[test]
fn a_result_is_copied_once() {
    let text = "main: spark a, work 1000, join a, join a; a: work 1";
    assert_eq!(time(text, 2, "latency=100"), 1200);
}

#[test]
fn a_fetch_chases_data_whose_thread_has_migrated() {
    // Main moves from 0 to 2 before the request of `a` lands on 0.
    let text = "main: spark a data_bytes=8 processor=1 local=true, thread busy processor=1, spark hog local=true, sleep 1, work 9999; a: work 1; busy: work 500; hog: work 9999";
    let run = run(text, 3, "latency=100 migration=true fetchtime=7");
    assert_eq!((run.outcome.statistics.fetch_misses, run.end("a").1.fetch_time), (1, 14));
    assert_eq!(run.end("a").0.time, 600 + 3 * 100 + 1);
    assert!(run.debug.contains("thunkStealing [700]: the data of task 1 left PE 0 for PE 2"));
}

#[test]
fn each_strategy_allows_more_while_a_fetch_is_pending() {
    // From 1000 to 1200 or later, main fetches. Processor 1 has a spark to spare.
    let text = "main: spark far, work 999, thread queued processor=0, spark own local=true, work 1, join far, work 1; \
        far: thread hog processor=1; queued: work 1; own: work 1; \
        hog: spark spare, work 9999; spare: work 1";
    let done = |strategy| {
        let run = run(
            text,
            2,
            &format!(
                "latency=100 asynchronous_fetch=true migration=true fetch_strategy={strategy}"
            ),
        );
        let reply =
            run.log.iter().position(|it| matches!(it.what, EntryKind::Reply { .. })).unwrap();
        let works = run.log[..reply].iter().filter(|it| it.processor == 0 && it.time >= 1000);
        works.filter(|it| matches!(it.what, EntryKind::Work { .. })).count()
    };
    assert_eq!([0, 1, 2, 3].map(done), [0, 1, 2, 3]);

    let text = "main: spark far, work 1000, join far; far: spark t; t: spark hog local=true, sleep 1, work 1; hog: work 9999";
    let migrations = |strategy| {
        let settings =
            format!("latency=100 asynchronous_fetch=true migration=true fetch_strategy={strategy}");
        run(text, 2, &settings).outcome.statistics.migrations
    };
    assert_eq!([3, 4].map(migrations), [0, 1]);
}

#[test]
fn sparks_with_local_data_may_be_preferred() {
    let text = "main: spark far processor=1 data_bytes=8 local=true, thread t processor=1, work 999; t: work 5, spark near local=true, work 5; far: work 1; near: work 1";
    assert!(run(text, 2, "").order().ends_with("far near"));
    assert!(run(text, 2, "prefer_local_data=true").order().ends_with("near far"));
}

#[test]
fn light_mode_has_a_processor_for_each_spark_and_no_costs() {
    let text = "main: spark a, spark b data_bytes=999, work 10, join a, join b; a: work 100; b: instructions load";
    let run = try_run(&graph(text), &Machine::gransim(), 0, 0).unwrap();
    assert_eq!((run.outcome.cycles, run.outcome.processors), (400, 3));
}

#[test]
fn the_system_shares_processors_among_threads_without_migration() {
    let text = "main: thread a, thread b, thread c, join a, join b, join c; a: work 6000; b: work 6000; c: work 6000";
    let shared = time(text, 2, "os_threads=true time_slice=100");
    assert!((9000..9200).contains(&shared), "{shared}");
    assert_eq!([time(text, 2, ""), time(text, 3, "os_threads=true")], [12_000, 6000]);
}

#[test]
fn a_task_starts_once_all_that_it_needs_has_fired() {
    let text = "main: spark c, spark a, spark b, join c; c: needs x, needs y, work 1; a: work 10, signal y; b: work 30, signal x";
    assert_eq!(run(text, 4, "").end("c").1.start, 30);
}

#[test]
fn a_lock_admits_many_readers_or_one_writer() {
    let with = |a: &str, b: &str| {
        let text = format!(
            "main: spark a, spark b, work 1, join a, join b; a: {a} l, work 10, unlock l; b: work 4, {b} l, work 10, unlock l"
        );
        let outcome = run(&text, 3, "").outcome;
        (outcome.cycles, outcome.locks.iter().map(|it| it.waited).sum::<u128>(), outcome.locked_out)
    };
    assert_eq!(with("lock", "lock"), (20, 6, 6));
    assert_eq!(with("lock_shared", "lock"), (20, 6, 6));
    assert_eq!(with("lock", "lock_shared"), (20, 6, 6));
    assert_eq!(with("lock_shared", "lock_shared"), (14, 0, 0));
    assert_eq!(time("main: lock l, lock l, work 3, unlock l, unlock l", 1, ""), 3);
}
