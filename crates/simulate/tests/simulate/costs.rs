//! Each of the 21 costs, with all others at zero.

use crate::support::{graph, machine, run, time, try_run};

/// On two processors, `a` is stolen and has ended when main needs it. That is three messages.
const FETCHES: &str = "main: spark a, work 1000, join a; a: work 100";
/// On two processors, main blocks until `a` ends.
const BLOCKS: &str = "main: spark a, work 10, join a; a: work 100";
/// On one processor, main blocks and the processor goes on to `a`.
const SWITCHES: &str = "main: thread a, join a; a: work 100";

fn start_of_a_and_end(settings: &str) -> (u64, u64) {
    let run = run(FETCHES, 2, settings);
    (run.end("a").1.start, run.outcome.cycles)
}

#[test]
fn with_no_costs_only_work_takes_time() {
    assert_eq!(
        [time(FETCHES, 2, ""), time(BLOCKS, 2, ""), time(SWITCHES, 1, "")],
        [1000, 100, 100]
    );
}

#[test]
fn latency_delays_each_message() {
    assert_eq!(start_of_a_and_end("latency=10"), (10, 1000 + 2 * 10));
}

#[test]
fn latency_sets_the_costs_that_derive_from_it() {
    let costs = machine("gunblocktime=1 latency=400").costs;
    assert_eq!((costs.gunblocktime, costs.fetchtime), (400, 800));
    assert_eq!(machine("latency=400 gunblocktime=1").costs.gunblocktime, 1);
}

#[test]
fn additional_latency_is_paid_four_times_by_a_migration_only() {
    assert_eq!(time(BLOCKS, 2, "additional_latency=25 eager_threads=true"), 4 * 25 + 100);
    assert_eq!(time(BLOCKS, 2, "additional_latency=25"), 100);
}

#[test]
fn fetchtime_is_reported_and_moves_no_clock() {
    let run = run(FETCHES, 2, "fetchtime=500");
    let main = run.end("main").1;
    assert_eq!((run.outcome.cycles, main.fetch_time, main.fetches), (1000, 500, 1));
}

#[test]
fn lunblocktime_is_paid_by_the_waker_for_each_waiter() {
    let one = "main: spark a, wait e, work 10; a: work 100, signal e";
    assert_eq!(time(one, 1, "lunblocktime=7"), 100 + 7 + 10);
    let two = "main: spark b, spark a, wait e, work 10; b: wait e; a: work 100, signal e";
    assert_eq!(time(two, 1, "lunblocktime=7"), 100 + 2 * 7 + 10);
}

#[test]
fn gunblocktime_delays_a_waiter_on_another_processor() {
    let run = run(BLOCKS, 2, "gunblocktime=50");
    assert_eq!((run.outcome.cycles, run.end("main").1.blocked_time), (100 + 50, 90 + 50));
    assert_eq!(time(SWITCHES, 1, "gunblocktime=50"), 100);
}

#[test]
fn mpacktime_is_paid_before_each_send() {
    assert_eq!(start_of_a_and_end("mpacktime=7"), (7, 1000 + 3 * 7));
}

#[test]
fn munpacktime_is_paid_on_each_arrival() {
    assert_eq!(start_of_a_and_end("munpacktime=7"), (7, 1000 + 2 * 7));
}

#[test]
fn mtidytime_holds_up_the_sender_and_not_the_message() {
    // Main tidies after the spark and after its request. The owner's tidying does not hold up the
    // reply.
    assert_eq!(start_of_a_and_end("mtidytime=7"), (0, 1000 + 2 * 7));
}

#[test]
fn threadcreatetime_is_paid_only_for_a_spark_that_is_used() {
    assert_eq!(time(BLOCKS, 2, "threadcreatetime=30"), 30 + 100);
    assert_eq!(time(BLOCKS, 1, "threadcreatetime=30"), 10 + 100);
}

#[test]
fn threadqueuetime_is_paid_on_a_start_and_on_a_resume() {
    assert_eq!(time(BLOCKS, 2, "threadqueuetime=12"), 12 + 100 + 12);
}

#[test]
fn threadcontextswitchtime_is_paid_to_go_on_to_a_queued_thread() {
    assert_eq!(time(SWITCHES, 1, "threadcontextswitchtime=150"), 150 + 100);
    assert_eq!(time(BLOCKS, 2, "threadcontextswitchtime=150"), 100);
}

#[test]
fn descheduling_and_scheduling_count_only_through_the_switch() {
    assert_eq!(time(SWITCHES, 1, "threaddescheduletime=30"), 30 + 100);
    assert_eq!(time(SWITCHES, 1, "threadscheduletime=40"), 40 + 100);
    let both = "threaddescheduletime=30 threadscheduletime=40";
    assert_eq!(time(SWITCHES, 1, both), 70 + 100);
    assert_eq!(time(SWITCHES, 1, &format!("{both} threadcontextswitchtime=0")), 100);
}

#[test]
fn each_kind_of_instruction_has_its_cost() {
    let kinds = [("arith", 1), ("branch", 2), ("load", 4), ("store", 4), ("float", 1)];
    for (kind, default) in kinds {
        let hundred = format!("main: instructions {kind}");
        for (changed, _) in kinds {
            let run = run(&hundred, 1, &format!("{changed}_cost=9"));
            let expected = 100 * if changed == kind { 9 } else { default };
            assert_eq!((run.outcome.cycles, run.end("main").1.run_time), (expected, expected));
        }
    }
}

#[test]
fn heapalloc_cost_is_paid_for_each_allocation_whatever_its_size() {
    let counted = "main: instructions arith allocations=3 bytes=8000";
    assert_eq!(
        [time(counted, 1, ""), time(counted, 1, "heapalloc_cost=50")],
        [100 + 33, 100 + 150]
    );
    assert_eq!(run(counted, 1, "").end("main").1.heap_words, 1000);
    // Measured time already holds the default of 11.
    let timed = "main: work 1000 allocations=3";
    assert_eq!([time(timed, 1, ""), time(timed, 1, "heapalloc_cost=50")], [1000, 1000 - 33 + 150]);
}

#[test]
fn measured_time_is_rescaled_by_the_nearest_sampled_mix() {
    let mut graph = graph("main: work 1000, work 1000 site=loads");
    let time =
        |graph: &_, settings| try_run(graph, &machine(settings), 1, 0).unwrap().outcome.cycles;
    // The assumed mix costs 225 at the defaults, of which loads are 100.
    assert_eq!(time(&graph, "load_cost=13"), 2 * 2000);
    graph.mixes.insert(None, [4, 0, 1, 0, 0]);
    assert_eq!(time(&graph, "load_cost=8"), 2 * 1500);
    graph.mixes.insert(Some(costscope_model::TaskSiteId(2)), [0, 0, 7, 0, 0]);
    assert_eq!([time(&graph, "load_cost=8"), time(&graph, "")], [1500 + 2000, 2000]);
}

#[test]
fn pri_spark_overhead_is_paid_for_each_entry_passed() {
    let sparks = |[a, b, c]: [u32; 3]| {
        format!(
            "main: spark a priority={a}, spark b priority={b}, spark c priority={c}; a: work 1; b: work 1; c: work 1"
        )
    };
    let sorted = "pri_spark_overhead=5 spark_priorities=highest";
    assert_eq!(time(&sparks([3, 2, 1]), 1, sorted), (1 + 2) * 5);
    assert_eq!(time(&sparks([1, 2, 3]), 1, sorted), 0);
    assert_eq!(time(&sparks([3, 2, 1]), 1, "pri_spark_overhead=5"), 0);
}

#[test]
fn pri_sched_overhead_is_paid_for_each_entry_passed() {
    let threads = "main: thread a priority=3, thread b priority=1, thread c priority=2; a: work 1; b: work 1; c: work 1";
    assert_eq!(time(threads, 1, "pri_sched_overhead=5 priority_scheduling=true"), (1 + 1) * 5);
    assert_eq!(time(threads, 1, "pri_sched_overhead=5"), 0);
}

#[test]
fn the_clock_rate_turns_time_into_cycles() {
    assert_eq!(time(FETCHES, 2, "clock_ghz=3 latency=10"), 3000 + 20);
}
