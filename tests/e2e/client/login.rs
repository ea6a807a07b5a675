//! Logging in, and choosing among servers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ocx_tests::{Server, files_below, fossil};

use super::*;

#[test]
fn a_login_is_kept_in_a_private_file_without_the_password_until_logout() {
    let lab = quiet_lab();
    let shell = Shell::of(&lab, WEB);
    let config = shell.home.path().join(".config/ocx");
    let files = || files_below(&config).into_iter().filter(|it| it.is_file()).collect::<Vec<_>>();

    let [file] = &files()[..] else { panic!("{:?}", files()) };
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!fs::read_to_string(file).unwrap().contains(&Server::password(WEB)));

    shell.run(&["logout"]).output();
    assert!(files().is_empty());
    shell.run(&["runs"]).assert_ends(1, &["ocx2 login"]);
}

#[test]
fn a_password_is_not_repeated_when_it_is_wrong_or_in_the_address() {
    let lab = quiet_lab();
    let shell = Shell::new(&lab);
    let url = lab.server.url();
    let with_password = url.replace("://", "://wendy:hunter2@");
    for (outcome, words) in [
        (shell.feed(&["login", &url, "-u", WEB, "--password-stdin"], b"hunter2"), "refuses"),
        (shell.run(&["login", &with_password]), "holds a login"),
        (shell.run(&["runs", "--server", &with_password]), "holds a login"),
        (shell.run(&["login", &url, "-u", WEB]), "--password-stdin"),
    ] {
        outcome.assert_ends(1, &[words]);
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
    assert!(!shell.home.path().join(".config").exists());
}

#[test]
fn at_a_terminal_the_login_is_asked_for_and_the_password_is_not_shown() {
    let lab = quiet_lab();
    let shell = Shell::new(&lab);
    let mut terminal = shell.at_terminal(&["login", &lab.server.url()]);
    terminal.answers("Login on", WEB);
    terminal.types_password_of(WEB);

    let (code, screen) = terminal.finish();
    assert!(code == 0 && !screen.contains(&Server::password(WEB)), "{screen}");
    assert_eq!(shell.run(&["runs", "--json"]).line(), "[]");
}

#[test]
fn an_expired_session_posts_nothing_even_where_strangers_may_and_can_be_renewed() {
    let lab = quiet_lab();
    let shell = Shell::of(&lab, WEB);
    lab.server.execute("UPDATE user SET cap = '234' WHERE login = 'nobody'");
    lab.server.execute("UPDATE user SET cexpire = 1 WHERE login = 'wendy'");
    let post = ["post", "--title", "Hello", "Anyone?"];

    shell.run(&post).assert_ends(1, &["expired", "ocx2 login"]);
    assert!(lab.server.posts().is_empty());

    let mut terminal = shell.at_terminal(&post);
    terminal.types_password_of(WEB);
    assert_eq!(terminal.finish().0, 0);
    assert_eq!(lab.post(&shell.run(&post).line()).sender, WEB);
}

#[test]
fn among_servers_an_address_or_the_option_or_the_checkout_chooses() {
    let one = quiet_lab();
    let two = with_users(setup().below_a_sub_path().start_all_but_nodes());
    let shell = Shell::of(&one, WEB);
    let remote = two.server.url().replace("://", "://pete:password-of-pete@");
    let mut clone = shell.command(fossil());
    clone.args(["clone", "--save-http-password", &remote, "--workdir", "tree"]);
    shell.spawn(clone, b"").finish().output();
    let in_checkout = |arguments: &[&str], input: &str| {
        let mut command = shell.ocx2(arguments);
        command.current_dir(shell.home.path().join("tree"));
        shell.spawn(command, input.as_bytes()).finish()
    };
    let post = ["post", "--title", "Hello"];

    in_checkout(&post, "text").assert_ends(1, &["not logged in", &two.server.url()]);
    in_checkout(&["login", "--password-stdin"], "password-of-pete\r\n").output();
    let first = two.post(&in_checkout(&post, "text").line());
    assert_eq!(first.sender, PUSHER);

    shell.feed(&post, b"text").assert_ends(1, &["several servers", &one.server.url()]);
    let named = shell.run(&["post", "--server", &one.server.url(), "--title", "Hello", "text"]);
    assert_eq!(one.post(&named.line()).sender, WEB);
    let address = format!("{}/forumpost/{:.10}", two.server.url(), first.hash);
    let reply = two.post(&shell.run(&["post", "--in", &address, "text"]).line());
    assert_eq!(reply.in_reply_to, Some(first.hash));
}

#[test]
fn a_private_authority_is_trusted_only_when_it_is_named() {
    let lab = with_users(setup().https().below_a_sub_path().start_all_but_nodes());
    let shell = Shell::new(&lab);
    let url = lab.server.url();
    let authority = lab.dir().join("ca.pem");

    let mut trusting_another = shell.ocx2(&["login", &url, "-u", WEB, "--password-stdin"]);
    trusting_another.env("SSL_CERT_FILE", lab.dir().join("front.pem"));
    shell.spawn(trusting_another, b"x").finish().assert_ends(1, &["--ca-file"]);
    assert!(lab.server.front.requests().is_empty());

    let mut by_variable = shell.ocx2(&["login", &url, "-u", WEB, "--password-stdin"]);
    by_variable.env("SSL_CERT_FILE", &authority);
    shell.spawn(by_variable, b"password-of-wendy").finish().output();

    shell.log_in(WEB, &[&url, "--ca-file", "../ca.pem"]).output();
    assert_eq!(lab.post(&shell.run(&["post", "--title", "Hello", "text"]).line()).sender, WEB);
}
