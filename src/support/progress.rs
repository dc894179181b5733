//! How work reports what it is doing, without knowing how that is shown.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::secrets::masking::Masker;

/// Its text is already masked.
pub enum Event {
    Info(String),
    Warning(String),
    /// Shown only with `-v`.
    Detail(String),
    /// Something is being waited for, or its reason has changed.
    Pending {
        task: u64,
        what: Pending,
    },
    Ended {
        task: u64,
        is_done: bool,
    },
}

pub trait Sink: Send + Sync {
    fn show(&self, event: Event);
}

#[derive(Clone)]
pub struct Progress {
    sink: Arc<dyn Sink>,
    masker: Masker,
    /// Tells environments apart when several run at once.
    prefix: String,
    pending: Arc<Mutex<BTreeMap<u64, Pending>>>,
}

/// Something that is being waited for, and the last known reason.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Pending {
    pub subject: String,
    pub reason: String,
}

/// One wait. It leaves the display when dropped.
pub struct Task {
    progress: Progress,
    id: u64,
    subject: String,
    is_done: bool,
}

impl Progress {
    pub fn new(sink: Arc<dyn Sink>, masker: Masker) -> Self {
        Self {
            sink,
            masker,
            prefix: String::new(),
            pending: Arc::default(),
        }
    }

    pub fn labelled(&self, label: &str) -> Self {
        Self {
            sink: self.sink.clone(),
            masker: self.masker.clone(),
            prefix: format!("[{label}] "),
            pending: Arc::default(),
        }
    }

    /// What is added to it is masked in all that the command prints.
    pub fn masker(&self) -> &Masker {
        &self.masker
    }

    fn line(&self, text: impl std::fmt::Display) -> String {
        format!("{}{}", self.prefix, self.masker.mask(&text.to_string()))
    }

    pub fn pending(&self) -> Vec<Pending> {
        self.board()
            .values()
            .cloned()
            .collect::<std::collections::BTreeSet<Pending>>()
            .into_iter()
            .collect()
    }

    fn board(&self) -> MutexGuard<'_, BTreeMap<u64, Pending>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn info(&self, text: impl std::fmt::Display) {
        self.sink.show(Event::Info(self.line(text)));
    }

    pub fn warn(&self, text: impl std::fmt::Display) {
        self.sink.show(Event::Warning(self.line(text)));
    }

    pub fn detail(&self, text: impl std::fmt::Display) {
        self.sink.show(Event::Detail(self.line(text)));
    }

    /// Shows nothing until it is given a reason.
    pub fn task(&self, subject: impl std::fmt::Display) -> Task {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Task {
            progress: self.clone(),
            id,
            subject: subject.to_string(),
            is_done: false,
        }
    }
}

impl Task {
    pub fn pending(&self, reason: impl Into<String>) {
        let (reason, subject) = (
            self.progress.masker.mask(&reason.into()),
            self.progress.line(&self.subject),
        );
        self.progress.board().insert(
            self.id,
            Pending {
                subject: self.subject.clone(),
                reason: reason.clone(),
            },
        );
        self.progress.sink.show(Event::Pending {
            task: self.id,
            what: Pending { subject, reason },
        });
    }

    pub fn done(mut self) {
        self.is_done = true;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if self.progress.board().remove(&self.id).is_some() {
            self.progress.sink.show(Event::Ended {
                task: self.id,
                is_done: self.is_done,
            });
        }
    }
}
