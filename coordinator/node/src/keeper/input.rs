//! A process's standard input. Lines wait in a file, so one that never reads blocks nothing.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::sync::mpsc::{self, Sender};
use std::thread;

const FILE: &str = "input";

/// Dropping it closes the pipe, once all that was added has gone in.
#[derive(Debug)]
pub struct Input {
    last: i64,
    file: File,
    grown: Sender<()>,
}

impl Input {
    /// Feeds `pipe` from a thread of its own.
    pub fn new(mut pipe: PipeWriter) -> io::Result<Self> {
        let file = File::create(FILE)?;
        let mut reader = File::open(FILE)?;
        // It may hold a password.
        fs::remove_file(FILE)?;
        let (grown, news) = mpsc::channel();
        thread::spawn(move || {
            news.iter().try_for_each(|()| io::copy(&mut reader, &mut pipe).map(drop))
        });
        Ok(Self { last: -1, file, grown })
    }

    /// Adds a line, unless one with this number or a higher has been added.
    pub fn add(&mut self, number: i64, line: &str) -> io::Result<()> {
        if number > self.last {
            self.file.write_all(line.as_bytes())?;
            self.last = number;
            // A process may close its input, and the thread has then ended.
            let _ = self.grown.send(());
        }
        Ok(())
    }
}
