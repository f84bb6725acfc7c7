use std::{
    pin::{Pin, pin},
    sync::{Arc, OnceLock},
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
};

use tokio::{sync::oneshot, task::coop::unconstrained};

use super::error::{GateError, StopReason};

/// Set once, when the gate stops.
pub(super) type StopSignal = Arc<OnceLock<Arc<StopReason>>>;

/// A gate's pending response, to `.await` or to [`wait`](Self::wait) for. Dropping it cancels
/// nothing.
#[must_use]
pub struct Reply<T> {
    receiver: oneshot::Receiver<Result<T, GateError>>,
    stopped: StopSignal,
}

/// The sending end of a [`Reply`]. Dropping it yields [`GateError::Stopped`].
pub(super) type Responder<T> = oneshot::Sender<Result<T, GateError>>;

impl<T> Reply<T> {
    pub(super) fn channel(stopped: StopSignal) -> (Responder<T>, Self) {
        let (responder, receiver) = oneshot::channel();
        (responder, Self { receiver, stopped })
    }

    pub(super) fn from_error(error: GateError) -> Self {
        let (responder, reply) = Self::channel(Arc::default());
        let _ = responder.send(Err(error));
        reply
    }

    /// Blocks until the response arrives, and returns it. Async code should `.await` instead,
    /// since this also blocks the other tasks of its thread.
    ///
    /// # Errors
    ///
    /// Returns the operation's error, or [`GateError::Stopped`] if the gate stopped first.
    pub fn wait(self) -> Result<T, GateError> {
        let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
        // A Tokio task that has exhausted its budget is not woken until it yields to the runtime.
        let mut reply = pin!(unconstrained(self));
        loop {
            match reply.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return result,
                Poll::Pending => thread::park(),
            }
        }
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T, GateError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result = Pin::new(&mut self.receiver).poll(context);
        result.map(|result| result.unwrap_or_else(|_| Err(build_stopped_error(&self.stopped))))
    }
}

fn build_stopped_error(signal: &StopSignal) -> GateError {
    GateError::Stopped(
        signal
            .get()
            .cloned()
            .unwrap_or_else(|| Arc::new(StopReason::Panicked)),
    )
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, time::Duration};

    use super::*;

    /// More than the budget of 128 operations that Tokio gives a task between two yields.
    const REPLY_COUNT: usize = 300;

    #[test]
    fn wait_returns_each_response_inside_a_runtime() {
        let (result_sender, result_receiver) = mpsc::channel();
        let wait_for_response = |index| {
            let (responder, reply) = Reply::channel(Arc::default());
            thread::spawn(move || drop(responder.send(Ok(index))));
            reply.wait().unwrap()
        };
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().build();
            let task = async { Vec::from_iter((0..REPLY_COUNT).map(wait_for_response)) };
            result_sender.send(runtime.unwrap().block_on(task)).unwrap();
        });
        let responses = result_receiver.recv_timeout(Duration::from_secs(60));
        assert_eq!(responses.unwrap(), Vec::from_iter(0..REPLY_COUNT));
    }

    #[test]
    fn wait_fails_if_the_responder_is_dropped() {
        let (_, reply) = Reply::<()>::channel(Arc::default());
        assert!(matches!(reply.wait(), Err(GateError::Stopped(_))));
    }
}
