include!("common.rs");
scenarios!(serial, joins, scoped, indexed, unindexed, threads, barriers, locks, own_pool);

use costscope::rayon::Sparks;
use costscope::task::{self, Spark};
use rayon::prelude::*;
use std::thread;

fn serial() {
    burn(60.0);
    let job = |_| Spark::named("row").priority(7).data_bytes(4096).run(|| (take(100), burn(10.0)));
    Vec::from_iter((0..64).map(job)).into_iter().for_each(|row| drop(row.join()));
}

fn tree(depth: u32) {
    match depth {
        0 => burn(2.5),
        _ => drop(costscope::rayon::join(|| tree(depth - 1), || tree(depth - 1))),
    }
}

fn joins() {
    tree(8);
    burn(60.0);
}

fn scoped() {
    costscope::rayon::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|scope| (0..16).for_each(|_| scope.spawn(|_| burn(2.5))));
        }
    });
    burn(60.0);
}

fn indexed() {
    let all: Vec<_> = (0..256).into_par_iter().with_max_len(1).map(|it| (burn(2.5), it).1).sparks().collect();
    assert_eq!(all, Vec::from_iter(0..256));
    burn(60.0);
}

fn unindexed() {
    let pairs = (0..128).into_par_iter().with_max_len(1).flat_map(|it| [it, it]);
    assert_eq!(pairs.sparks().map(|it| (burn(2.5), it).1).sum::<i32>(), 127 * 128);
    burn(60.0);
}

fn on_each_core(work: impl Fn(usize, usize) + Sync) {
    let (cores, work) = (thread::available_parallelism().unwrap().get(), &work);
    thread::scope(|scope| {
        let all = Vec::from_iter((0..cores).map(|index| scope.spawn(move || work(index, cores))));
        all.into_iter().for_each(|it| it.join().unwrap());
    });
}

/// Only the end of the scope waits for these threads.
fn threads() {
    let cores = thread::available_parallelism().unwrap().get();
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(|| burn(640.0 / cores as f64)))));
    burn(60.0);
}

fn barriers() {
    let barrier = std::sync::Barrier::new(thread::available_parallelism().unwrap().get());
    on_each_core(|index, cores| {
        for round in 0..48 {
            burn(if round % cores == index { 2.0 } else { 0.5 });
            barrier.wait();
        }
    });
}

fn locks() {
    let mutex = std::sync::Mutex::new(());
    on_each_core(|_, cores| {
        for _ in 0..640 / cores {
            burn(0.8);
            let _guard = task::holding(&mutex, mutex.lock().unwrap());
            burn(0.2);
        }
    });
}

fn own_pool() {
    let (jobs, queue) = std::sync::mpsc::channel::<task::Task>();
    let worker = thread::spawn(move || task::waiting(|| queue.iter().for_each(|it| it.run(|| burn(10.0)))));
    let tasks = Vec::from_iter((0..64).map(|_| Spark::named("job").spawn()));
    tasks.iter().for_each(|&it| jobs.send(it).unwrap());
    drop(jobs);
    task::waiting(|| worker.join()).unwrap();
    tasks.into_iter().for_each(|it| it.join());
    burn(60.0);
}
