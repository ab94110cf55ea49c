include!("common.rs");
scenarios!(mutex, rwlock, parking_mutex, parking_rwlock, sleeping, reading, unlocked);

use std::hint::black_box;
use std::io::{Read, Write};
use std::sync::{Condvar, Mutex, RwLock};
use std::thread;
use std::time::Duration;

/// Sixteen threads each do this twenty times.
fn in_rounds(work: impl Fn() + Sync) {
    thread::scope(|scope| {
        let all = Vec::from_iter((0..16).map(|_| scope.spawn(|| (0..20).for_each(|_| work()))));
        all.into_iter().for_each(|it| it.join().unwrap());
    });
}

fn mutex() {
    let lock = Mutex::new(0);
    in_rounds(|| {
        burn(0.5);
        let _guard = lock.lock().unwrap();
        burn(0.5);
    });
}

fn rwlock() {
    let lock = RwLock::new(0);
    in_rounds(|| {
        (lock.read().unwrap(), burn(0.01));
        burn(0.49);
        let _guard = lock.write().unwrap();
        burn(0.5);
    });
}

fn parking_mutex() {
    static LOCK: parking_lot::Mutex<u8> = parking_lot::Mutex::new(0);
    in_rounds(|| {
        burn(0.5);
        let _guard = LOCK.lock();
        burn(0.5);
    });
}

fn parking_rwlock() {
    let lock = parking_lot::RwLock::new(0);
    in_rounds(|| {
        (lock.read(), burn(0.01));
        burn(0.49);
        let _guard = lock.write();
        burn(0.5);
    });
}

fn sleeping() {
    let lock = Mutex::new(0);
    in_rounds(|| {
        let (_guard, inner) = (lock.lock().unwrap(), Mutex::new(0));
        thread::sleep(Duration::from_micros(500));
        drop(Condvar::new().wait_timeout(inner.lock().unwrap(), Duration::from_micros(500)));
    });
}

fn reading() {
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    thread::spawn(move || loop {
        if far.read(&mut [0]).unwrap() == 0 {
            break;
        }
        thread::sleep(Duration::from_millis(1));
        far.write_all(b"x").unwrap();
    });
    let lock = Mutex::new(near);
    in_rounds(|| {
        let mut socket = lock.lock().unwrap();
        socket.write_all(b"?").unwrap();
        socket.read_exact(&mut [0]).unwrap();
    });
}

fn unlocked() {
    in_rounds(|| burn(black_box(1.0)));
}
