//! Masking what a worker sends. A worker masks the secrets that its job names, and is told no other.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use ocx_core::pool::Progress;
use ocx_protocol::report::Reason;

use crate::keeper::mask::Masker;

/// Adds `bytes` to a log of this `size`. The worker goes by offsets in the log, so no length changes. A
/// secret that began in an earlier piece is overwritten there too.
pub fn append(masker: &Masker, log: &File, size: u64, bytes: &[u8]) -> io::Result<()> {
    let before = masker.margin().min(size.try_into().unwrap_or(usize::MAX));
    let from = size - before as u64;
    let mut window = vec![0; before];
    log.read_exact_at(&mut window, from)?;
    window.extend_from_slice(bytes);
    masker.overwrite(&mut window);
    log.write_all_at(&window, from)
}

/// Masks all the words in a report.
pub fn report(masker: &Masker, progress: &mut Progress) {
    if masker.is_empty() {
        return;
    }
    let mut texts = Vec::from_iter(&mut progress.notes);
    texts.extend(progress.fault.as_mut().map(|fault| &mut fault.why));
    if let Some(Reason::Refused { why } | Reason::Failed { why, .. } | Reason::Lost { why }) =
        &mut progress.end
    {
        texts.push(why);
    }
    if let Some(kept) = &mut progress.output {
        // The worker may have cut through a secret, so the two lines that it has cut are left out.
        if kept.left_out > 0 {
            let head_end = kept.head.rfind('\n').map_or(0, |at| at + 1);
            let tail_start = kept.tail.find('\n').map_or(kept.tail.len(), |at| at + 1);
            let dropped = kept.head.len() - head_end + tail_start;
            kept.left_out = kept.left_out.saturating_add(dropped as u64);
            kept.head.truncate(head_end);
            kept.tail.drain(..tail_start);
        }
        texts.extend([&mut kept.head, &mut kept.tail]);
    }
    for text in texts {
        *text = masker.text(text);
    }
}

#[cfg(test)]
mod tests {
    use ocx_protocol::report::Kept;

    use super::*;

    fn masker() -> Masker {
        Masker::new(&["the-secret".into()]).unwrap()
    }

    #[test]
    fn a_secret_is_overwritten_across_two_pieces_of_a_log() {
        let log = tempfile::NamedTempFile::new().unwrap();
        append(&masker(), log.as_file(), 0, b"<the-").unwrap();
        append(&masker(), log.as_file(), 5, b"secret>").unwrap();
        assert_eq!(std::fs::read_to_string(log).unwrap(), "<[masked]**>");
    }

    #[test]
    fn no_part_of_a_secret_stays_at_the_cut_in_a_steps_output() {
        let kept = |head: &str, left_out, tail: &str| {
            Some(Kept { head: head.into(), left_out, tail: tail.into() })
        };
        let output = kept("the-secret\nthe-sec", 10, "ret\nend");
        let mut progress =
            Progress { output, notes: vec!["kept the-secret".into()], ..Progress::default() };
        report(&masker(), &mut progress);
        assert_eq!(progress.output, kept("[masked]\n", 21, "end"));
        assert_eq!(progress.notes, ["kept [masked]"]);
    }
}
