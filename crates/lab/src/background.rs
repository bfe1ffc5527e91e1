//! The one thread that lives exactly as long as its lab. It runs the responders and starts the agents.

use std::io;
use std::process::{Child, Command};
use std::sync::mpsc;
use std::thread::JoinHandle;

use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

pub struct Background {
    pub handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Background {
    pub fn start() -> io::Result<Background> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread =
            std::thread::Builder::new().name("lab".into()).spawn(move || drop(runtime.block_on(stopped)))?;
        Ok(Background { handle, running: Some((stop, thread)) })
    }

    /// A child's death signal comes when the thread that started it ends, so the caller's will not do.
    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let (sender, receiver) = mpsc::channel();
        // A program that was just written is busy while another thread's new child still holds it open.
        let busy = |outcome: &io::Result<Child>| {
            outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ExecutableFileBusy)
        };
        self.handle.spawn(async move {
            let spawned = crate::poll(|| Some(command.spawn()).filter(|outcome| !busy(outcome)));
            sender.send(spawned.unwrap_or(Err(io::ErrorKind::ExecutableFileBusy.into())))
        });
        receiver.recv().map_err(io::Error::other)?
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
