//! Each kind of await gets its time, at its line.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_lite::future::{self, poll_fn};
use futures_lite::io::AsyncReadExt as _;
use hyper_util::rt::TokioIo;
use stackspy::View;
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, Notify, RwLock, Semaphore, mpsc, oneshot};
use tokio::time::sleep;

use crate::report::{MS, Report, WAIT, awaits_of, builder, here, later, one_at_a_time};

/// Both ends of a connection on loopback. The first does not block.
fn connection() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    near.set_nonblocking(true).unwrap();
    (near, listener.accept().unwrap().0)
}

#[test]
fn tokios_locks_and_semaphore() {
    let (report, [mutex, rwlock, semaphore]) = awaits_of(async {
        let (mutex, rwlock) = (Arc::new(Mutex::new(())), Arc::new(RwLock::new(())));
        let semaphore = Arc::new(Semaphore::new(1));
        let held = mutex.clone().try_lock_owned();
        later(|| drop(held));
        let at_mutex = here().after(mutex.lock().await);
        let held = rwlock.clone().try_write_owned();
        later(|| drop(held));
        let at_rwlock = here().after(rwlock.read().await);
        let held = semaphore.clone().try_acquire_owned();
        later(|| drop(held));
        [at_mutex, at_rwlock, here().after(semaphore.acquire().await)]
    });
    report.assert_wait("lock: Mutex::lock in", &mutex, WAIT);
    report.assert_wait("lock: RwLock::read in", &rwlock, WAIT);
    report.assert_wait("semaphore: Semaphore::acquire in", &semaphore, WAIT);
}

#[test]
fn tokios_channels_and_notify() {
    let (report, [received, sent, once, notified]) = awaits_of(async {
        let (sender, mut receiver) = mpsc::channel(1);
        let other = sender.clone();
        later(move || other.try_send(()).unwrap());
        let received = here().after(receiver.recv().await);
        sender.try_send(()).unwrap();
        later(move || receiver.try_recv().unwrap());
        let sent = here().after(sender.send(()).await);
        let (sender, receiver) = oneshot::channel();
        later(|| sender.send(()).unwrap());
        let once = here().after(receiver.await);
        let notify = Arc::new(Notify::new());
        let other = notify.clone();
        later(move || other.notify_one());
        [received, sent, once, here().after(notify.notified().await)]
    });
    report.assert_wait("channel: Receiver::recv in", &received, WAIT);
    report.assert_wait("channel: Sender::send in", &sent, WAIT);
    report.assert_wait("channel: Receiver in", &once, WAIT);
    report.assert_wait("event: Notified in", &notified, WAIT);
}

#[test]
fn tokios_timer_task_and_socket() {
    let (report, [slept, joined, read]) = awaits_of(async {
        // The first capture of a stack is slow, and the timer would run meanwhile.
        sleep(MS).await;
        let slept = here().after(sleep(2 * WAIT).await);
        let joined = here().after(later(|| ()).await);
        let (near, mut far) = connection();
        let mut near = tokio::net::TcpStream::from_std(near).unwrap();
        later(move || far.write_all(b"!").unwrap());
        [slept, joined, here().after(near.read_u8().await)]
    });
    report.assert_wait("timer: Sleep in", &slept, WAIT);
    report.assert_wait("task: JoinHandle in", &joined, WAIT);
    report.assert_wait("I/O: ", &read, WAIT);
}

#[test]
fn a_hyper_client() {
    let (near, far) = connection();
    let server = std::thread::spawn(move || {
        BufReader::new(&far).lines().find(|line| line.as_ref().unwrap().is_empty());
        std::thread::sleep(WAIT);
        (&far).write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    });
    let (report, answered) = awaits_of(async {
        let near = TokioIo::new(tokio::net::TcpStream::from_std(near).unwrap());
        let (mut client, connection) = hyper::client::conn::http1::handshake(near).await.unwrap();
        tokio::spawn(connection);
        let request = hyper::Request::new(String::new());
        here().after(client.send_request(request).await.unwrap())
    });
    server.join().unwrap();
    report.assert_wait("I/O: SendRequest::send_request in", &answered, WAIT);
}

#[test]
fn smols_timer_lock_task_and_socket() {
    let (_turn, spy) = (one_at_a_time(), builder(View::Awaits).start());
    let (executor, mutex) =
        (async_executor::LocalExecutor::new(), Arc::new(async_lock::Mutex::new(())));
    let later = |work: Box<dyn FnOnce()>| {
        executor.spawn(async {
            async_io::Timer::after(WAIT).await;
            work();
        })
    };
    let [slept, locked, joined, read] = future::block_on(executor.run(stackspy::wrap(async {
        let joined = here().after(later(Box::new(|| ())).await);
        let slept = here().after(async_io::Timer::after(2 * WAIT).await);
        let held = mutex.try_lock_arc();
        later(Box::new(|| drop(held))).detach();
        let locked = here().after(mutex.lock().await);
        let (near, mut far) = connection();
        let mut near = async_io::Async::new(near).unwrap();
        later(Box::new(move || far.write_all(b"!").unwrap())).detach();
        [slept, locked, joined, here().after(near.read(&mut [0]).await)]
    })));
    let report = Report::of(&spy.close());
    report.assert_wait("timer: Timer in", &slept, WAIT);
    report.assert_wait("lock: Lock in", &locked, WAIT);
    report.assert_wait("task: Task in", &joined, WAIT);
    report.assert_wait("I/O: ", &read, WAIT);
}

/// async-io wakes the waker that it replaces, so wakers that always differ would spin.
#[test]
fn a_socket_of_smols_that_is_polled_again_wakes_nothing() {
    #[derive(Default)]
    struct Wakes(AtomicUsize);
    impl std::task::Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    let (_turn, _spy) = (one_at_a_time(), builder(View::Awaits).start());
    let ((one, _far), (other, _other_far)) = (connection(), connection());
    let sockets = [one, other].map(|socket| async_io::Async::new(socket).unwrap());
    let [one, other] = sockets.each_ref().map(|it| poll_fn(|context| it.poll_readable(context)));
    let mut both = std::pin::pin!(stackspy::wrap(future::zip(one, other)));
    let wakes = Arc::new(Wakes::default());
    let waker = wakes.clone().into();
    for _ in 0..10 {
        assert!(both.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
    }
    assert_eq!(wakes.0.load(Relaxed), 0);
}

#[test]
fn a_second_await_on_one_socket_gets_its_own_time() {
    let (report, read) = awaits_of(async {
        let (near, mut far) = connection();
        let mut near = tokio::net::TcpStream::from_std(near).unwrap();
        assert!(tokio::time::timeout(MS, near.read_u8()).await.is_err());
        later(move || far.write_all(b"!").unwrap());
        here().after(near.read_u8().await)
    });
    report.assert_wait("I/O: ", &read, WAIT);
}
