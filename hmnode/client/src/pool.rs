//! A bounded set of connection tasks.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;

/// When it is full the oldest task goes, so idle connections cannot lock a new one out.
pub struct Pool {
    limit: usize,
    tasks: Mutex<VecDeque<AbortHandle>>,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { limit, tasks: Mutex::default() }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock().expect("nothing panics under this lock");
        tasks.retain(|task| !task.is_finished());
        if tasks.len() >= self.limit {
            tasks.pop_front().inspect(AbortHandle::abort);
        }
        tasks.push_back(tokio::spawn(task).abort_handle());
    }
}

/// The next connection. Other tasks get a turn first, so a flood neither starves them nor pushes
/// a connection out of its pool before it has been read.
pub async fn next_connection(listener: &TcpListener) -> TcpStream {
    loop {
        tokio::task::yield_now().await;
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of descriptors, most likely. Trying again at once would spin.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
