//! A future that shares its task with a busy one, and is polled only when it has asked to be.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};

pub(crate) struct Seldom<F> {
    future: F,
    bell: Option<Arc<Bell>>,
}

struct Bell {
    rung: AtomicBool,
    task: Waker,
}

impl<F> Seldom<F> {
    pub fn new(future: F) -> Seldom<F> {
        Seldom { future, bell: None }
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Bell>) {
        self.rung.store(true, Release);
        self.task.wake_by_ref();
    }
}

impl<F: Future + Unpin> Future for Seldom<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        if self.bell.as_ref().is_some_and(|bell| !bell.rung.load(Acquire) && bell.task.will_wake(cx.waker()))
        {
            return Poll::Pending;
        }
        let bell = Arc::new(Bell { rung: AtomicBool::new(false), task: cx.waker().clone() });
        self.bell = Some(bell.clone());
        Pin::new(&mut self.future).poll(&mut Context::from_waker(&bell.into()))
    }
}
