//! Sends records through a queue or a drained `Vec` to holders that are drawn at random. The function that
//! makes a record's text is named after the true holder.
//!
//! The arguments are a seed, the number of records, and that of a batch.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::{Arc, LazyLock, Mutex, mpsc};

#[cfg(mimalloc)]
use mimalloc::MiMalloc as Inner;

#[cfg(all(line, mimalloc))]
#[global_allocator]
static ALLOC: stackspy::Allocator<Inner> = stackspy::Allocator::new(Inner);
#[cfg(all(line, not(mimalloc)))]
#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
#[cfg(all(not(line), mimalloc))]
#[global_allocator]
static ALLOC: Inner = Inner;

struct Record {
    destination: usize,
    text: Vec<u8>,
}

trait Kept: Send {}
impl Kept for Record {}

struct Link {
    _record: Record,
    next: RefCell<Option<Rc<Link>>>,
}

struct SharedLink {
    _record: Record,
    next: Mutex<Option<Arc<SharedLink>>>,
}

macro_rules! makers {
    ($($name:ident)*) => {
        $(#[inline(never)]
        fn $name(size: usize) -> Vec<u8> {
            // The name keeps the compiler from merging these functions.
            black_box(stringify!($name));
            black_box(vec![1; size])
        })*
        const MAKERS: &[fn(usize) -> Vec<u8>] = &[$($name),*];
    };
}

makers!(for_list for_deque for_map for_tree for_boxes for_counted for_shared for_channel for_buffers for_task for_local
    for_nobody for_cycle for_shared_cycle for_dropping);

static QUEUE: Mutex<VecDeque<Record>> = Mutex::new(VecDeque::new());
static STAGE: Mutex<Vec<Record>> = Mutex::new(Vec::new());

static LIST: Mutex<Vec<Record>> = Mutex::new(Vec::new());
static DEQUE: Mutex<VecDeque<Record>> = Mutex::new(VecDeque::new());
static MAP: LazyLock<Mutex<HashMap<u64, Record>>> = LazyLock::new(Mutex::default);
static TREE: Mutex<BTreeMap<u64, Record>> = Mutex::new(BTreeMap::new());
static BOXES: Mutex<Vec<Box<dyn Kept>>> = Mutex::new(Vec::new());
static SHARED: Mutex<Vec<Arc<Record>>> = Mutex::new(Vec::new());
static BUFFERS: Mutex<Vec<bytes::Bytes>> = Mutex::new(Vec::new());
static CHANNEL: LazyLock<(mpsc::Sender<Record>, Mutex<mpsc::Receiver<Record>>)> =
    LazyLock::new(|| {
        let (sender, receiver) = mpsc::channel();
        (sender, Mutex::new(receiver))
    });
static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_current_thread().build().unwrap());

thread_local! {
    // It has no destructor, which would free its blocks before the last scan.
    static COUNTED: RefCell<std::mem::ManuallyDrop<Vec<Rc<Record>>>> = const { RefCell::new(std::mem::ManuallyDrop::new(Vec::new())) };
}

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }
}

async fn waits_for_ever(record: Record) {
    std::future::pending::<()>().await;
    black_box(record);
}

#[inline(never)]
fn deliver(record: Record, random: &mut Random, local: &mut Vec<Record>) {
    let key = random.below(1 << 30) as u64;
    match record.destination {
        0 => LIST.lock().unwrap().push(record),
        1 => DEQUE.lock().unwrap().push_front(record),
        2 => drop(MAP.lock().unwrap().insert(key, record)),
        3 => drop(TREE.lock().unwrap().insert(key, record)),
        4 => BOXES.lock().unwrap().push(Box::new(record)),
        5 => COUNTED.with_borrow_mut(|all| all.push(Rc::new(record))),
        6 => SHARED.lock().unwrap().extend([Arc::new(record)].iter().cycle().take(2).cloned()),
        7 => CHANNEL.0.send(record).unwrap(),
        8 => {
            BUFFERS.lock().unwrap().push(bytes::Bytes::from(record.text).slice(key as usize % 20..))
        }
        9 => drop(RUNTIME.spawn(waits_for_ever(record))),
        10 => local.push(record),
        11 => std::mem::forget(black_box(record)),
        12 => {
            let first = Rc::new(Link { _record: record, next: RefCell::new(None) });
            *first.next.borrow_mut() = Some(first.clone());
            black_box(first);
        }
        13 => {
            let first = Arc::new(SharedLink { _record: record, next: Mutex::new(None) });
            let filler = Record { destination: 0, text: Vec::new() };
            *first.next.lock().unwrap() = Some(Arc::new(SharedLink {
                _record: filler,
                next: Mutex::new(Some(first.clone())),
            }));
        }
        _ => drop(record),
    }
}

#[inline(never)]
fn pass_batch(count: usize, random: &mut Random, local: &mut Vec<Record>) {
    for _ in 0..count {
        let destination = random.below(MAKERS.len());
        let record = Record { destination, text: MAKERS[destination](24 + random.below(400)) };
        match random.below(2) {
            0 => QUEUE.lock().unwrap().push_back(record),
            _ => STAGE.lock().unwrap().push(record),
        }
    }
    while let Some(record) = { QUEUE.lock().unwrap().pop_front() } {
        deliver(record, random, local);
    }
    for record in STAGE.lock().unwrap().drain(..) {
        deliver(record, random, local);
    }
}

#[inline(never)]
fn owns_a_local(seed: u64, records: usize, batch: usize) {
    let (mut random, mut local) = (Random(seed), Vec::new());
    for _ in 0..records / batch {
        pass_batch(batch, &mut random, &mut local);
    }
    // Tasks start in order, so all have started when this one has.
    RUNTIME.block_on(RUNTIME.spawn(async {})).unwrap();
    // Freeing this makes the peak that is scanned.
    drop(black_box(vec![1u8; records * 400]));
    black_box(&local);
}

fn main() {
    let numbers =
        Vec::from_iter(std::env::args().skip(1).map(|word| word.parse::<usize>().unwrap()));
    owns_a_local(numbers[0] as u64, numbers[1], numbers[2]);
}
