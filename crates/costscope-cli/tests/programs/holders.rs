//! `make` allocates every payload, and only the holders differ. Each line of output has a holder and
//! the KiB that it is to hold. Payloads that were moved away or dropped leave stale copies behind.

#![allow(static_mut_refs, dead_code)]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::future::Future;
use std::hint::black_box;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, RwLock, Weak, mpsc};
use std::task::{Context, Waker};

type Payload = Vec<u8>;

#[inline(never)]
fn make(kib: usize) -> Payload {
    black_box(vec![1; black_box(kib) << 10])
}

fn expect(holder: &str, kib: usize) {
    println!("{holder}\t{kib}");
}

/// Moves the payloads out of a container's reach, and leaves their bytes in its spare room.
fn leak(payloads: impl IntoIterator<Item = Payload>) {
    payloads.into_iter().for_each(|payload| std::mem::forget(black_box(payload)));
}

struct Entry {
    id: u64,
    body: Payload,
}

enum Shape {
    Empty,
    Number(u64),
    Full(Payload),
    Pair(u8, Box<Payload>),
}

trait Store: Send + Sync {}
impl Store for Entry {}

struct Ring {
    next: RefCell<Option<Rc<Ring>>>,
    payload: Payload,
}

struct Tree {
    children: Vec<Tree>,
    payload: Payload,
}

struct Halves {
    left: Left,
    right: Payload,
}
struct Left(Vec<Payload>);

static CACHE: LazyLock<Mutex<HashMap<u64, Entry>>> = LazyLock::new(Mutex::default);
static LIST: Mutex<Vec<Payload>> = Mutex::new(Vec::new());
static QUEUE: Mutex<VecDeque<Payload>> = Mutex::new(VecDeque::new());
static SORTED: RwLock<BTreeMap<u32, Entry>> = RwLock::new(BTreeMap::new());
static KEYS: OnceLock<(HashSet<Payload>, BTreeSet<Payload>, BinaryHeap<Payload>)> = OnceLock::new();
static LINKED: Mutex<LinkedList<Payload>> = Mutex::new(LinkedList::new());
static TEXT: Mutex<(String, Option<Box<str>>)> = Mutex::new((String::new(), None));
static SLICES: OnceLock<(Box<[Payload]>, Arc<[Payload]>)> = OnceLock::new();
static SHAPES: Mutex<Vec<Shape>> = Mutex::new(Vec::new());
static OBJECTS: OnceLock<(Box<dyn Store>, Arc<dyn Store>, Box<dyn Any + Send + Sync>)> = OnceLock::new();
static TREE: OnceLock<Tree> = OnceLock::new();
static RAW: AtomicPtr<Entry> = AtomicPtr::new(std::ptr::null_mut());
static HALVES: OnceLock<Halves> = OnceLock::new();
static FIRST: OnceLock<Arc<Payload>> = OnceLock::new();
static SECOND: OnceLock<Arc<Payload>> = OnceLock::new();
static CROWD: OnceLock<Arc<Payload>> = OnceLock::new();
static BORROWER: OnceLock<(&[u8], Weak<Payload>, AtomicPtr<u8>)> = OnceLock::new();
static LOCKED: OnceLock<Arc<Mutex<Payload>>> = OnceLock::new();
static LOCKED_OBJECT: OnceLock<Arc<Mutex<dyn Store>>> = OnceLock::new();
static CALLBACK: OnceLock<Box<dyn Fn() -> usize + Send + Sync>> = OnceLock::new();
static NUMBER: Mutex<usize> = Mutex::new(0);
static mut LAZY: Option<Box<dyn Any>> = None;
static mut FUTURES: Vec<Pin<Box<dyn Future<Output = ()>>>> = Vec::new();

thread_local! {
    static PER_THREAD: RefCell<Vec<Payload>> = RefCell::default();
    static WATCHER: Cell<std::rc::Weak<Ring>> = Cell::default();
}

fn entry(id: u64, kib: usize) -> Entry {
    Entry { id, body: make(kib) }
}

#[inline(never)]
fn containers() {
    let mut cache = CACHE.lock().unwrap();
    cache.extend((0..100).map(|id| (id, entry(id, 1))));
    leak((0..10).map(|id| cache.remove(&id).unwrap().body));
    expect("static holders::CACHE", 90);

    let mut list = LIST.lock().unwrap();
    list.extend((0..8).map(|_| make(2)));
    leak(list.drain(5..));
    expect("static holders::LIST", 10);

    let mut queue = QUEUE.lock().unwrap();
    *queue = VecDeque::with_capacity(8);
    queue.extend((0..8).map(|_| make(3)));
    leak(queue.drain(..5));
    queue.extend([make(3), make(3)]);
    expect("static holders::QUEUE", 15);

    let mut sorted = SORTED.write().unwrap();
    (0..300).for_each(|id| drop(sorted.insert(id, entry(0, 1))));
    leak((0..20).map(|_| sorted.pop_last().unwrap().1.body));
    expect("static holders::SORTED", 280);

    KEYS.get_or_init(|| ([make(4)].into(), [make(5)].into(), [make(7)].into()));
    expect("static holders::KEYS", 16);
    LINKED.lock().unwrap().extend([make(8), make(9)]);
    expect("static holders::LINKED", 17 + 3);
    let text = |kib| String::from_utf8(make(kib)).unwrap();
    *TEXT.lock().unwrap() = (text(6), Some(text(12).into()));
    expect("static holders::TEXT", 18);
    SLICES.get_or_init(|| ([make(4), make(5)].into(), [make(4), make(6)].into()));
    expect("static holders::SLICES", 19);

    let mut shapes = SHAPES.lock().unwrap();
    shapes.extend([Shape::Full(make(9)), Shape::Pair(1, make(11).into()), Shape::Full(make(4))]);
    let Shape::Full(payload) = &shapes[2] else { unreachable!() };
    let address = payload.as_ptr() as u64;
    unsafe { std::ptr::write(&mut shapes[2], Shape::Empty) };
    shapes.push(Shape::Number(address));
    *NUMBER.lock().unwrap() = address as usize;
    expect("static holders::SHAPES", 20);
    // An integer may be all that is left of a pointer.
    expect("static holders::NUMBER, static holders::SHAPES", 4);

    OBJECTS.get_or_init(|| (Box::new(entry(0, 6)), Arc::new(entry(0, 7)), Box::new(make(8))));
    expect("static holders::OBJECTS", 21);
    let leaf = || Tree { children: vec![], payload: make(2) };
    TREE.get_or_init(|| (0..5).fold(leaf(), |tree, _| Tree { children: vec![tree, leaf()], ..leaf() }));
    expect("static holders::TREE", 22);
    black_box(&RAW).store(Box::into_raw(Box::new(entry(0, 23))), Ordering::Relaxed);
    expect("static holders::RAW", 23);
    HALVES.get_or_init(|| Halves { left: Left(vec![make(10)]), right: make(14) });
    expect("static holders::HALVES", 24);
    PER_THREAD.with_borrow_mut(|own| own.push(make(25)));
    expect("thread-local holders::PER_THREAD", 25);
}

#[inline(never)]
fn sharing() {
    let shared = FIRST.get_or_init(|| Arc::new(make(26)));
    SECOND.get_or_init(|| shared.clone());
    expect("static holders::FIRST, static holders::SECOND", 26);
    let owned = LIST.lock().unwrap()[0].as_mut_ptr();
    BORROWER.get_or_init(|| (&HALVES.get().unwrap().right, Arc::downgrade(shared), owned.into()));

    let crowd = CROWD.get_or_init(|| Arc::new(make(27)));
    macro_rules! join_the_crowd {
        ($($name:ident)*) => {$(
            static $name: OnceLock<Arc<Payload>> = OnceLock::new();
            $name.get_or_init(|| crowd.clone());
        )*};
    }
    join_the_crowd!(A B C D E F G H);
    expect("MANY", 27);
}

#[inline(never)]
fn locks() {
    LOCKED.set(Arc::new(Mutex::new(make(28)))).unwrap();
    expect("mutable Mutex<Vec<u8>> from holders::locks", 28);
    assert!(LOCKED_OBJECT.set(Arc::new(Mutex::new(entry(0, 29)))).is_ok());
    expect("mutable Mutex<holders::Entry> from holders::locks", 29);
}

#[inline(never)]
fn subscribe() {
    let captured = make(30);
    assert!(CALLBACK.set(Box::new(move || captured.len())).is_ok());
    expect("thunk holders::subscribe", 30);
}

#[inline(never)]
fn defer() {
    let captured = make(31);
    unsafe { LAZY = Some(Box::new(LazyLock::new(move || captured.len()))) };
    black_box(unsafe { &raw const LAZY });
    expect("thunk holders::defer", 31);
}

/// It moves one argument on, and keeps the other.
async fn stuck(kept: Payload, moved: Payload) {
    LINKED.lock().unwrap().push_back(moved);
    let local = make(12);
    std::future::pending::<()>().await;
    black_box((kept, local));
}

#[inline(never)]
fn suspend() {
    let mut future = Box::pin(stuck(make(20), make(3)));
    assert!(future.as_mut().poll(&mut Context::from_waker(&idle_waker())).is_pending());
    unsafe { FUTURES.push(future) };
    expect("thunk holders::stuck", 32);
}

#[inline(never)]
fn cycle() {
    let first = Rc::new(Ring { next: None.into(), payload: make(100) });
    let second = Rc::new(Ring { next: Some(first.clone()).into(), payload: make(200) });
    WATCHER.set(Rc::downgrade(&first));
    *first.next.borrow_mut() = Some(second);
    // With what the containers let go of.
    expect("UNREACHABLE", 300 + 10 + 6 + 15 + 20);
}

#[inline(never)]
fn worker(given: Payload, ready: mpsc::Sender<()>) {
    let own = vec![given, make(14)];
    black_box(&own);
    ready.send(()).unwrap();
    loop {
        std::thread::park();
        black_box(&own);
    }
}

/// Leaves no stale pointer below the caller's frame.
#[inline(never)]
fn wipe_stack() {
    black_box([0u8; 1 << 16]);
}

fn main() {
    for step in [containers, sharing, locks, subscribe, defer, suspend, cycle] {
        black_box(step)();
    }
    wipe_stack();
    let (given, (ready, is_ready)) = (make(20), mpsc::channel());
    black_box(&given);
    std::thread::spawn(move || worker(given, ready));
    // `recv` allocates only if it has to wait, and the blocks must be the same in every run.
    while is_ready.try_recv().is_err() {
        std::thread::yield_now();
    }
    expect("stack holders::worker (own)", 34);

    let local = [entry(0, 35)];
    expect("stack holders::main (local)", 35);
    black_box(&local);
    std::process::exit(black_box(0));
}

/// Rust 1.75 has no `Waker::noop`.
fn idle_waker() -> Waker {
    use std::task::{RawWaker, RawWakerVTable};
    const IDLE: RawWaker = RawWaker::new(std::ptr::null(), &RawWakerVTable::new(|_| IDLE, |_| (), |_| (), |_| ()));
    unsafe { Waker::from_raw(IDLE) }
}
