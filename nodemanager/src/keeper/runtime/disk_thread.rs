//! The keeper's second thread, which waits for the work disk so that the event loop never does.
//!
//! Invariant: once it has started, this thread neither allocates nor frees. The event loop forks
//! without the C library's help, so a child would wait for ever for an allocator's lock that this
//! thread held. The event loop therefore makes and drops every job, and the thread fills it in.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use ryarn_process::sync::lock;

use super::disk_job::DiskJob;
use super::token::DISK;
use crate::descriptors::leave_table;

const STACK_BYTES: usize = 256 << 10;

/// The thread has one batch at a time, so that a busy keeper wakes it once for many jobs.
pub(super) struct DiskThread {
    shared: Arc<Shared>,
    queued: Vec<DiskJob>,
    is_busy: bool,
}

struct Shared {
    /// Neither side holds the lock across a job.
    batch: Mutex<Batch>,
    changed: Condvar,
    /// Wakes the event loop when a batch is done. Epoll reports each write, so it is never read.
    done: EventFd,
}

enum Batch {
    None,
    Given(Vec<DiskJob>),
    Done(Vec<DiskJob>),
}

impl DiskThread {
    /// The thread takes the caller's signal mask.
    pub(super) fn start(epoll: &Epoll) -> io::Result<Self> {
        let done = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        epoll.add(&done, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, DISK))?;
        let batch = Mutex::new(Batch::Given(Vec::new()));
        let shared = Arc::new(Shared { batch, changed: Condvar::new(), done });
        let (own, builder) = (shared.clone(), std::thread::Builder::new());
        builder.name("ryarn-disk".into()).stack_size(STACK_BYTES).spawn(move || own.serve())?;
        // A thread allocates as it starts, which is over once it has done the empty batch.
        let mut thread = Self { shared, queued: Vec::new(), is_busy: true };
        thread.finish();
        Ok(thread)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Jobs are done in the order in which they were queued.
    pub(super) fn queue(&mut self, job: DiskJob) {
        self.queued.push(job);
    }

    pub(super) fn queue_length(&self) -> usize {
        self.queued.len()
    }

    /// Gives the thread what is queued, unless it is busy.
    pub(super) fn submit(&mut self) {
        if !self.is_busy && !self.queued.is_empty() {
            self.is_busy = true;
            self.shared.put(Batch::Given(std::mem::take(&mut self.queued)));
        }
    }

    pub(super) fn take_done(&mut self) -> Vec<DiskJob> {
        let mut batch = lock(&self.shared.batch);
        let Batch::Done(jobs) = &mut *batch else { return Vec::new() };
        let jobs = std::mem::take(jobs);
        (*batch, self.is_busy) = (Batch::None, false);
        jobs
    }

    /// Waits until every job is done, and drops the outcomes.
    pub(super) fn finish(&mut self) {
        self.submit();
        while self.is_busy {
            drop(self.shared.wait_for(|it| matches!(it, Batch::Done(_))));
            self.take_done();
            self.submit();
        }
    }
}

impl Shared {
    fn serve(&self) {
        // A child must get no copy of an open log, since closing that can wait for the disk too.
        leave_table(self.done.as_raw_fd());
        loop {
            let mut given = self.wait_for(|it| matches!(it, Batch::Given(_)));
            let Batch::Given(mut jobs) = std::mem::replace(&mut *given, Batch::None) else {
                continue;
            };
            drop(given);
            jobs.iter_mut().for_each(DiskJob::perform);
            self.put(Batch::Done(jobs));
            let _ = self.done.write(1);
        }
    }

    fn put(&self, batch: Batch) {
        *lock(&self.batch) = batch;
        self.changed.notify_one();
    }

    fn wait_for(&self, is_awaited: fn(&Batch) -> bool) -> MutexGuard<'_, Batch> {
        let waited = self.changed.wait_while(lock(&self.batch), |it| !is_awaited(it));
        waited.unwrap_or_else(PoisonError::into_inner)
    }
}
