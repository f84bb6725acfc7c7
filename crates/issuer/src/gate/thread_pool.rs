//! A thread pool with one thread per call in progress, so that a slow call delays no other.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, SendError, SyncSender},
    },
    thread,
};

use parking_lot::Mutex;

/// Spawning a thread costs about as much as a signature, so this many idle threads are retained.
const MAX_IDLE_THREADS: usize = 16;

type Call = Box<dyn FnOnce() + Send>;

/// Dropping the pool ends the idle threads, and each busy one after its call.
#[derive(Default)]
pub(super) struct ThreadPool {
    idle: Arc<Mutex<Vec<SyncSender<Call>>>>,
}

impl ThreadPool {
    /// Returns the number of threads, each of which holds one weak reference to `idle`.
    pub(super) fn thread_count(&self) -> usize {
        Arc::weak_count(&self.idle)
    }

    pub(super) fn run(&self, call: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let call: Call = Box::new(call);
        let idle_thread = self.idle.lock().pop();
        let send_result = match idle_thread {
            Some(thread) => thread.send(call),
            None => Err(SendError(call)),
        };
        let Err(SendError(first_call)) = send_result else {
            return Ok(());
        };
        let idle = Arc::downgrade(&self.idle);
        let wait_for_next = move || {
            let (sender, receiver) = mpsc::sync_channel(1);
            let idle = idle.upgrade()?;
            let mut idle_threads = idle.lock();
            (idle_threads.len() < MAX_IDLE_THREADS).then(|| idle_threads.push(sender))?;
            drop(idle_threads);
            drop(idle);
            receiver.recv().ok()
        };
        let work = move || {
            [first_call]
                .into_iter()
                .chain(std::iter::from_fn(wait_for_next))
                .for_each(|call| call())
        };
        thread::Builder::new()
            .name("gate-worker".into())
            .spawn(work)
            .map(drop)
    }
}
