//! Commands, as people type them.

use ocx_protocol::command::{BUILT_IN, Command, command_for, named_for};

fn command(text: &str) -> Option<Command> {
    command_for(text, "lab-1")
}

fn retry(words: &[&str]) -> Option<Command> {
    Some(Command::Retry(words.iter().map(|word| word.to_string()).collect()))
}

#[test]
fn the_way_of_typing_does_not_matter() {
    for text in [
        "@lab-1 retry Trunk",
        "@Lab-1: RETRY Trunk\r\nIt was the disk.",
        "\u{feff}\r\n \n  @lab-1,retry\tTrunk.  ",
        "`@lab-1 retry Trunk`.",
        "`@lab-1` retry `Trunk`!",
        "@lab-1\u{a0}retry: “Trunk”",
        "@lab-1 retry Trunk\r@lab-1 stop",
    ] {
        assert_eq!(command(text), retry(&["Trunk"]), "{text:?}");
    }
}

#[test]
fn what_is_not_said_to_this_node_is_no_command() {
    for text in [
        "",
        "@lab-10 retry",
        "@lab-1.b retry",
        "@lab-1-b retry",
        "@lab-é retry",
        "@lab-1's log is odd",
        "@lab-1’s log is odd",
        "lab-1 retry",
        "> @lab-1 retry",
        "Try this:\n@lab-1 retry",
        "```\n@lab-1 retry\n```",
    ] {
        assert_eq!(command(text), None, "{text:?}");
    }
}

#[test]
fn a_jobs_name_is_one_word() {
    let words = ["v1.2", "test (CC=gcc, O=2)", "lint", "a (F=$(x)  y)", "b (E=)"];
    assert_eq!(
        command("@lab-1 retry v1.2 test (CC=gcc, O=2), lint a(F=$(x)  y) b (E=)."),
        retry(&words)
    );
    let check = Command::Check { of: "my branch".into(), jobs: vec!["lint".into()] };
    assert_eq!(command("@lab-1 check \"my branch\" lint"), Some(check));
    assert_eq!(command("@lab-1 retry"), retry(&[]));
}

#[test]
fn a_hash_is_taken_as_fossil_shows_it() {
    assert_eq!(
        command("@lab-1 approve [3F9A1C07BE]"),
        Some(Command::Approve("3f9a1c07be".into(), None))
    );
    assert_eq!(command("@lab-1 stop 3F9A1C"), Some(Command::Stop(Some("3f9a1c".into()))));
    assert_eq!(command("@lab-1 stop."), Some(Command::Stop(None)));
}

#[test]
fn wrong_arguments_get_the_right_form_and_are_not_repeated() {
    let long = format!("retry {}", "trunk ".repeat(1000));
    for (line, remedy) in [
        ("check", "a branch, tag or check-in"),
        ("approve", "10 digits"),
        ("approve trunk", "10 digits"),
        ("approve 3f9a1c07b", "10 digits"),
        ("approve 3f9a1c07be live 3f9a1c07bf", "one check-in"),
        ("stop trunk", "one run's id"),
        (&long, "over 2048 bytes"),
    ] {
        let Some(Command::Malformed(said)) = command(&format!("@lab-1 {line}")) else {
            panic!("{line}")
        };
        assert!(said.contains(remedy) && !said.contains("trunk"), "{said}");
    }
}

#[test]
fn any_other_word_is_unknown_however_long_the_talk() {
    for text in ["@lab-1", "@lab-1.", "@lab-1?\nretry", "@lab-1 Help me"] {
        assert_eq!(command(text), Some(Command::Help), "{text}");
    }
    let talk = format!("@lab-1, Please, {}", "read this ".repeat(1000));
    assert_eq!(command(&talk), Some(Command::Unknown("Please".into())));
    let Some(Command::Unknown(word)) = command(&format!("@lab-1 {}", "x".repeat(9999))) else {
        panic!()
    };
    assert!(word.len() < 100);
}

#[test]
fn a_named_commands_words_are_the_whole_rest_of_the_post() {
    for (text, words) in [
        ("@lab-1 agent please fix this.", "please fix this."),
        ("\u{feff}\r\n@Lab-1: Agent, fix\r\n\r\n    this\r\n", "fix\n\n    this"),
        ("@lab-1 agent\nfix `x`", "fix `x`"),
        ("`@lab-1 agent` fix `x`", "fix `x`"),
        ("`@lab-1 agent fix it`", "fix it"),
        ("@lab-1 agent .gitignore is wrong", ".gitignore is wrong"),
        ("@lab-1\u{a0}agent\u{a0}répare $$run$$", "répare $$run$$"),
        ("@lab-1 agent", ""),
        ("`@lab-1 agent` !\n", ""),
    ] {
        let named = named_for(text, "lab-1").unwrap();
        assert_eq!((&*named.name, &*named.words), ("agent", words), "{text:?}");
        assert!(matches!(command(text), Some(Command::Unknown(_))), "{text:?}");
    }
    for text in ["@lab-1", "@lab-1\nagent", "@lab-10 agent", "@lab-1 agent.json is wrong"] {
        assert_eq!(named_for(text, "lab-1"), None, "{text:?}");
    }
    for text in BUILT_IN.map(|word| format!("@lab-1 {word} it")) {
        assert_eq!(named_for(&text, "lab-1"), None);
        assert!(!matches!(command(&text), Some(Command::Unknown(_))), "{text}");
    }
}
