//! A file whose pages come from a source that can fail, and during whose reads the other CPUs carry on.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pagoda_vm::{Frame, IoError, Object, ObjectId, PageSource, Quota};

use super::Driver;
use crate::hardware::PAGE;
use crate::machine::Model;
use crate::op::FILE_PAGES;
use crate::ports::Processor;

/// The first word of the source's page `index`. No write stores so high a value.
pub(super) fn original(index: usize) -> u64 {
    (1 << 48) + index as u64
}

struct Source;

impl<P: Processor> PageSource<Model<P>> for Source {
    fn read(&self, first: u64, frames: &[Frame<Model<P>>]) -> Result<(), IoError> {
        let board = Model::<P>::board();
        for (index, frame) in (first as usize..).zip(frames) {
            frame.write(0, &original(index).to_le_bytes());
            board.offer_turn(u8::MAX);
        }
        if board.chance(board.failures.get()) { Err(IoError) } else { Ok(()) }
    }
}

/// Returns a file whose pages are all clean, and hold what [`original`] gives.
pub(super) fn file<P: Processor>() -> Arc<Object<Model<P>>> {
    // A quota lives for ever, and the worlds of different threads must not use up each other's.
    static QUOTAS: [Quota; 256] = [const { Quota::new() }; _];
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed) % QUOTAS.len());
    let (quota, len) = (&QUOTAS[OWN.with(|it| *it)], FILE_PAGES as u64 * PAGE);
    Object::with_source(ObjectId::fresh(), "file", quota, || 1, len, Box::new(Source))
        .expect("too little RAM")
}

impl<P: Processor> Driver<P> {
    /// Reads a page as `read` does, while other CPUs write to the files. The reference is asked only
    /// afterwards, since they write to the page in place.
    pub(super) fn read_file(&mut self, file: usize, index: usize) {
        self.files_are_open = true;
        let page = self.call(|| self.handles.files[file].page(index as u64));
        self.files_are_open = false;
        let Some(page) = self.expect_of_file(page) else { return };
        let mut word = [0; 8];
        page.inspect(|frame| frame.read(0, &mut word));
        let found = u64::from_le_bytes(word);
        let expected =
            self.checker().reference.objects.files[file].get(index).copied().unwrap_or(0);
        if found != expected {
            self.fail(format_args!("reads {found:#x} from a file in place of {expected:#x}"));
        }
    }
}
