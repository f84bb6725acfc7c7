//! Batches the requests that reach one worker together, to amortise their fixed costs.
//!
//! There is no timer, so a single request proceeds immediately.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use actix_web::{rt, web::Bytes};
use cedulon_core::{format::Hash, scitt::wire::Problem};
use cedulon_log::{Log, Registration};
use tokio::sync::oneshot;

use super::storage::{read_blocking, storage_unavailable, with_storage_timeout};
use crate::failure::HttpError;

/// Bounds the duration of one event loop iteration, and the latency of a batch's first statement.
const MAX_BATCH_SIZE: usize = 128;

type Receipt = Vec<u8>;
type PendingRequests<Q, A> = RefCell<Vec<(Q, ReplySender<A>)>>;
type ReplySender<T> = oneshot::Sender<Result<T, Problem>>;

/// Batches the statements of one event loop iteration. A batch shares one field inversion, and one
/// wake-up to and from the sequencer.
pub(super) struct SubmissionBatcher {
    log: Arc<Log>,
    waiting: PendingRequests<Bytes, Registration>,
}

impl SubmissionBatcher {
    pub(super) fn new(log: Arc<Log>) -> Rc<Self> {
        let waiting = RefCell::default();
        Rc::new(Self { log, waiting })
    }

    pub(super) async fn register(
        self: &Rc<Self>,
        statement: Bytes,
    ) -> Result<Registration, Problem> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.waiting.borrow_mut().push((statement, reply_sender));
        let count = self.waiting.borrow().len();
        if count == MAX_BATCH_SIZE {
            self.submit();
        } else if count == 1 {
            let batcher = self.clone();
            rt::spawn(async move {
                rt::task::yield_now().await;
                batcher.submit();
            });
        }
        reply_receiver.await.map_err(|_| storage_unavailable().0)?
    }

    fn submit(&self) {
        let (statements, replies): (Vec<_>, Vec<_>) = self.waiting.borrow_mut().drain(..).unzip();
        if statements.is_empty() {
            return;
        }
        let (result_sender, result_receiver) = oneshot::channel();
        (self.log).submit(&statements, move |results| _ = result_sender.send(results));
        rt::spawn(async move {
            let results = with_storage_timeout(result_receiver)
                .await
                .map(Result::unwrap_or_default);
            reply_to_all(replies, results);
        });
    }
}

/// Batches the receipt requests that arrive while the previous batch is read. A batch shares one
/// blocking task and its database round trips.
pub(super) struct ReceiptBatcher {
    log: Arc<Log>,
    waiting: PendingRequests<Hash, Option<Receipt>>,
    is_reading: Cell<bool>,
}

impl ReceiptBatcher {
    pub(super) fn new(log: Arc<Log>) -> Rc<Self> {
        Rc::new(Self {
            log,
            waiting: RefCell::default(),
            is_reading: Cell::new(false),
        })
    }

    pub(super) async fn read_receipt(
        self: &Rc<Self>,
        id: Hash,
    ) -> Result<Option<Receipt>, Problem> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.waiting.borrow_mut().push((id, reply_sender));
        if !self.is_reading.replace(true) {
            rt::spawn(self.clone().read_until_idle());
        }
        reply_receiver.await.map_err(|_| storage_unavailable().0)?
    }

    async fn read_until_idle(self: Rc<Self>) {
        rt::task::yield_now().await;
        while !self.waiting.borrow().is_empty() {
            let (ids, replies): (Vec<_>, Vec<_>) = self.waiting.take().into_iter().unzip();
            match read_blocking(&self.log, move |log| log.read_receipts(&ids)).await {
                // Unavailable storage would make the next batch wait for another timeout.
                Err(error) if error.0.status == 503 => {
                    let queued = self.waiting.take().into_iter().map(|(_, reply)| reply);
                    reply_to_all(replies.into_iter().chain(queued), Err(error));
                }
                receipts => reply_to_all(replies, receipts),
            }
        }
        self.is_reading.set(false);
    }
}

fn reply_to_all<T>(
    replies: impl IntoIterator<Item = ReplySender<T>>,
    results: Result<Vec<T>, HttpError>,
) {
    let replies = replies.into_iter();
    match results {
        Ok(results) => {
            (replies.zip(results)).for_each(|(reply, result)| _ = reply.send(Ok(result)))
        }
        Err(error) => replies.for_each(|reply| _ = reply.send(Err(error.0.clone()))),
    }
}
