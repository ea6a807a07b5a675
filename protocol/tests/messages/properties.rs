//! Promises that hold for any text. The seed is fixed, so a failure repeats.

use std::time::Duration;

use ocx_protocol::{
    order::nodes_named,
    report::{self, Kept, Reason, Report, Stream},
    units::{Size, Span},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;

/// Text made of the pieces that matter to fences, JSON and values, whole messages among them.
fn markup() -> impl Strategy<Value = String> {
    let pieces = "```|```json|~~~JSON|~~~|\n|\n|\r|    | |\t|> |- |\u{feff}|é|“|\"|\\|$$|run|{|[|,|*1 byte left out*";
    let messages = [
        format!("\n{}", fenced(stop("lab-1"))),
        stop("lab-1").to_string(),
        report::queued("lab-1", HASH, ""),
    ];
    let pieces: Vec<_> = pieces.split('|').map(String::from).chain(messages).collect();
    prop::collection::vec(select(pieces), 0..16).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(512)
    })]

    #[test]
    fn a_posted_run_reads_back_equal(text in markup()) {
        let mut run = run_in(CHECK).unwrap();
        run.objective += &text;
        run.process.command.push(text);
        let post = run.to_post();
        prop_assert_eq!(post.replace("\\`", "").matches('`').count(), 6);
        let orders = orders_for(&post, "lab-1");
        prop_assert_eq!((orders.run, orders.stops), (Some(Ok(run)), vec![]));
    }

    #[test]
    fn a_damaged_run_is_refused_on_a_line_of_its_post(at in 0..CHECK.len(), cut in 0..4_usize, text in markup()) {
        let post = format!("{}{text}{}", &CHECK[..at], CHECK.get(at + cut..).unwrap_or_default());
        match orders_for(&post, "lab-1").run {
            Some(Err(refusal)) => {
                let lines = 1..=post.split(['\r', '\n']).count();
                prop_assert!(lines.contains(&(refusal.line.unwrap() as usize)), "{refusal:?}");
            }
            Some(Ok(run)) => if let Ok(Resolved { values, .. }) = resolve(&run, &context()) {
                prop_assert!(values["tree"].starts_with("/work/"));
            },
            None => {}
        }
    }

    #[test]
    fn nothing_relayed_or_noted_is_a_message(text in markup()) {
        for post in [report::relayed(&text), report::relayed(&text).trim().into(), report::note(None, &text)] {
            prop_assert!(orders_for(&post, "lab-1").is_empty() && report::reports_in(&post).is_empty());
        }
    }

    #[test]
    fn a_reason_is_one_report_and_no_order(why in markup()) {
        let reason = Reason::Refused { why };
        let post = report::ended("lab-1", HASH, &reason, None);
        let reports: Vec<_> = report::reports_in(&post).into_iter().map(|it| it.report).collect();
        prop_assert_eq!((reports, nodes_named(&post)), (vec![Report::Ended(reason)], vec![]));
    }

    #[test]
    fn logs_hold_no_message_and_read_back_equal(head in markup(), tail in markup(), left_out in 1..3_u64, turn: Option<u64>) {
        let post = report::logs(HASH, turn, Stream::Stdout, &Kept { head: head.clone(), left_out, tail: tail.clone() });
        prop_assert!(ocx_protocol::fence::json_blocks(&post).is_empty());
        let [head, tail] = [head, tail].map(|text| text.replace("\r\n", "\n").replace('\r', "\n"));
        prop_assert_eq!(report::logs_in(&post), Some(report::Log { run: HASH[..12].into(), turn, stream: Stream::Stdout, kept: Kept { head, left_out, tail } }));
    }

    #[test]
    fn units_read_back_equal(number in 0..1_u64 << 20, scale in select(vec![1, 1000, 1024, 999_999_937, 1 << 30])) {
        let size = Size(number * scale);
let span = Span(Duration::from_nanos(number * scale));
        prop_assert_eq!((size.to_string().parse(), span.to_string().parse()), (Ok(size), Ok(span)));
    }
}
