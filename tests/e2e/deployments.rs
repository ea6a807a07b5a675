//! Certificates, fronts, logins and skins as people have them. What cannot be served is named.

use std::fs;

use ocx_tests::{Artifact, CheckIn, Lab, Nginx, Order, Said, Server, example};

use crate::client::shell::Shell;
use crate::doctor::{assert_line, doctor};
use crate::init::{as_admin, bare, init};

/// What OpenSSL's stock configuration adds to a certificate of `req -x509`.
const STOCK: &str = "-addext basicConstraints=critical,CA:TRUE";

#[test]
fn a_self_signed_certificate_serves_the_node_its_mirror_a_run_and_the_client() {
    let lab = Lab::setup().self_signed(STOCK).network().start();
    let shell = Shell::new(&lab);
    let url = lab.server.url();
    let mut trusting_the_system = shell.ocx2(&["login", &url, "-u", "ada", "--password-stdin"]);
    let other = Lab::setup().self_signed(STOCK).start_server();
    trusting_the_system.env("SSL_CERT_FILE", other.dir().join("front.pem"));
    shell.spawn(trusting_the_system, b"x").finish().assert_ends(1, &["--ca-file", "self-signed"]);
    shell.log_in("ada", &[&url, "--ca-file", "../front.pem"]).output();

    let script = "touch new && fossil add new && fossil commit -m 'over TLS' --no-prompt";
    let order = Order::shell(script).in_checkout_of("trunk");
    let order = order.with("sandbox.network", ocx_tests::json!({"allow": []}));
    shell.run(&["create", "--wait", "--file", &shell.file(&order.json())]).output();
    assert_eq!(lab.server.query("SELECT user FROM event WHERE comment = 'over TLS'"), ["builder"]);
}

#[test]
fn a_self_signed_certificate_is_held_to_its_dates_and_to_the_hosts_that_it_lists() {
    let options = "-addext basicConstraints=critical,CA:TRUE -addext subjectAltName=DNS:localhost";
    let lab = Lab::setup().self_signed(options).start_all_but_nodes();
    let shell = Shell::new(&lab);
    let url = lab.server.url();
    let by_address = url.replace("localhost", "127.0.0.1");
    shell.log_in("ada", &[&by_address, "--ca-file", "../front.pem"]).assert_ends(1, &["name"]);

    let mut later = shell.command("faketime");
    later.args(["-f", "+9d"]).arg(lab.node().release.join("ocx2"));
    later.args(["login", &url, "-u", "ada", "--password-stdin", "--ca-file", "../front.pem"]);
    shell.spawn(later, b"x").finish().assert_ends(1, &["expired"]);
    assert!(lab.server.front.requests().is_empty());

    shell.log_in("ada", &[&url, "--ca-file", "../front.pem"]).output();
}

/// Checks that `doctor`, the node, `init` and the client each say all of `words` about `url`.
fn assert_all_say(lab: &Lab, url: &str, check: &str, words: &[&str]) {
    let config = fs::read_to_string(&lab.node().config).unwrap();
    fs::write(&lab.node().config, config.replace(&lab.server.url(), url)).unwrap();
    assert_line(&doctor(lab), &format!("FAIL  demo {check}"), words);

    let authority = lab.dir().join("ca.pem");
    let trust = ["--ca-file", authority.to_str().unwrap()];
    let trust = if authority.exists() { &trust[..] } else { &[] };
    Shell::new(lab).log_in("ada", &[&[url], trust].concat()).assert_ends(1, words);
    as_admin(lab, init(lab, url), "ada", trust).assert_failed(words);

    lab.node().spawn();
    lab.wait_for("the node to say so", || {
        words.iter().all(|word| lab.node().log().contains(word)).then_some(())
    });
    lab.node().crash();
    fs::write(&lab.node().config, config).unwrap();
}

#[test]
fn basic_authentication_in_front_is_refused_by_name_and_the_remedy_works() {
    let lab = Lab::setup().https().below_a_sub_path().start_all_but_nodes();
    let behind = lab.server.front.address();
    let guarded = |but: &str| {
        let location = format!(
            "location /demo {{
                 auth_basic staff; auth_basic_user_file /dev/null; {but}
                 proxy_pass https://{behind}; proxy_set_header Host $http_host;
             }}"
        );
        Nginx::serving(&lab, &location)
    };
    let Some(nginx) = guarded("") else { return };
    assert_all_say(&lab, &nginx.url(), "server", &["HTTP authentication", "Basic", "satisfy any"]);

    drop(nginx);
    fs::remove_dir_all(lab.dir().join("nginx")).unwrap();
    let nginx = guarded("satisfy any; allow 127.0.0.1;").unwrap();
    lab.node().edit_config(&lab.server.url(), &nginx.url());
    lab.node().start();
    lab.admin().posts_run(example("check.md")).output();
}

#[test]
fn redirect_to_https_is_named_for_a_plain_address() {
    let lab = Lab::setup().start_all_but_nodes();
    for (level, check) in [("1", "login"), ("2", "server")] {
        lab.server.set("redirect-to-https", level);
        assert_all_say(&lab, &lab.server.url(), check, &["redirect-to-https", "https:// address"]);
    }
}

#[test]
fn redirect_to_https_is_named_where_fossil_does_not_know_of_the_tls_in_front() {
    let lab = Lab::setup().https().start_all_but_nodes();
    let plain = Lab::setup().below_a_sub_path();
    let plain = plain.start_server();
    plain.server.set("redirect-to-https", "1");
    let behind = plain.server.front.address();
    let location = format!(
        "location /demo {{ proxy_pass http://{behind}; proxy_set_header Host $http_host; }}"
    );
    let Some(nginx) = Nginx::serving(&lab, &location) else { return };
    assert_all_say(&lab, &nginx.url(), "login", &["redirect-to-https", "--https"]);
}

#[test]
fn a_login_with_spaces_is_obeyed_as_itself_and_as_nobody_else() {
    let lab = Lab::setup().user("builder", r#"started_by = ["Ann Lee"]"#).start();
    let imitator = "ada at 127.0.0.1.";
    lab.server.add_users(&[("Ann Lee", "234"), (imitator, "234"), ("ada ", "234")]);

    let shell = Shell::of(&lab, "Ann Lee");
    let file = shell.file(&Order::shell("echo obeyed").json());
    assert_eq!(shell.run(&["create", "--wait", "--file", &file]).output(), "obeyed\n");
    for login in [imitator, "ada "] {
        lab.user(login).posts_run(Order::shell("true")).assert_refused(&["may not start runs"]);
    }
    let rights = Said::by(lab.node().command(0).args(["doctor", "--user", "Ann Lee"]));
    rights.assert_succeeded(&["may start runs as builder"]);
}

#[test]
fn an_e_mail_address_logs_a_person_in_and_is_named_as_no_login_for_a_node() {
    let give_address = |lab: &Lab, login: &str| {
        let address = format!("{login}@example.org");
        lab.server
            .execute(&format!("UPDATE user SET info = '<{address}>' WHERE login = '{login}'"));
        address
    };
    let lab = bare(Lab::setup());
    let shell = Shell::new(&lab);
    let url = lab.server.url();
    let address = give_address(&lab, "ada");
    let password = Server::password("ada");
    let login = ["login", &url, "-u", &address, "--password-stdin"];
    shell.feed(&login, password.as_bytes()).assert_ends(0, &["as ada."]);
    assert_eq!(lab.post(&shell.run(&["post", "--title", "Hello", "text"]).line()).sender, "ada");

    let mut command = init(&lab, &url);
    command.args(["--name", "lab-1", "--user", "builder", "--admin", &address]);
    let said = Said::by(command.args(["--admin-password-file", &shell.file(&password)]));
    said.assert_succeeded(&["Made the node's login"]);

    let address = give_address(&lab, "lab-1");
    lab.node().edit_config("\nlogin = \"lab-1\"", &format!("\nlogin = {address:?}"));
    assert_line(&doctor(&lab), "FAIL  project login", &["e-mail address", "`login` to \"lab-1\""]);
}

/// Markup of each kind that some page is searched for.
const HEADER: &str = r#"<h2>$<title></h2><ul>
<li>Home</li>
</ul><div class="content"><input type="password" name="p"><input name="utc">
<a href='setup_uedit?id=1'>carol</a><td>s<td><p class="generalError">Beta!</p>
<p>Currently logged in as <b>someone</b><table><tr><td>Built a day ago</td></table>
<input type="hidden" name="csrf" value="0"><h1>Tags and Properties for all</h1></div>"#;
const FOOTER: &str = "<ul>\n<li>About</ul><a href='setup_uedit?id=1'>carol</a><td>s<td>";

fn assert_served_in_its_skin(lab: &Lab) {
    assert!(lab.admin().reads("home").contains("Beta!"));
    lab.node().start();
    assert_line(&doctor(lab), "ok    demo receipts", &[]);

    let shell = Shell::of(lab, "ada");
    let file = shell.file(&Order::shell("echo obeyed").json());
    assert_eq!(shell.run(&["create", "--wait", "--file", &file]).output(), "obeyed\n");
    assert_eq!(shell.run(&["runs", "--json"]).json()[0]["state"], "passed");
    shell.run(&["runs", "--of", "trunk"]).assert_ends(4, &[]);

    lab.user("carol").posts_run(Order::shell("true")).assert_refused(&["may not start runs"]);
    let post = Artifact::thread("ada", &Order::shell("true").to_string());
    lab.admin().commits(CheckIn::after(&lab.trunk).file("patch", &post.text));
    lab.run(lab.post(&post.hash())).assert_refused(&["committed"]);
}

#[test]
fn a_projects_own_skin_misleads_nothing() {
    let lab = Lab::setup().start_all_but_nodes();
    lab.server.set("header", HEADER);
    lab.server.set("footer", &format!("{FOOTER}<p>Received on good terms</p>"));
    assert_served_in_its_skin(&lab);
}

#[test]
fn a_skin_that_the_server_forces_misleads_nothing_or_is_named() {
    let lab = Lab::setup().start_all_but_nodes();
    let skin = lab.dir().join("skin");
    fs::create_dir(&skin).unwrap();
    fs::write(skin.join("header.txt"), HEADER).unwrap();
    fs::write(skin.join("footer.txt"), FOOTER).unwrap();
    lab.server.stop();
    lab.server.start_with(&["--skin", skin.to_str().unwrap()]);
    assert_served_in_its_skin(&lab);

    fs::write(skin.join("footer.txt"), "<p>Received on good terms</p>").unwrap();
    assert_line(&doctor(&lab), "FAIL  demo receipts", &["--skin"]);
}

#[test]
fn a_ticket_schema_without_icomment_is_named_by_doctor_and_the_client() {
    let lab = Lab::setup().start_all_but_nodes();
    let ticket = lab.admin().opens_ticket("A fault.");
    assert_line(&doctor(&lab), "ok    demo tickets", &[]);

    lab.server.execute("ALTER TABLE ticketchng DROP COLUMN icomment");
    let schema = lab.server.query("SELECT sql || ';' FROM sqlite_schema WHERE name GLOB 'ticket*'");
    lab.server.set("ticket-table", &schema.join("\n"));
    assert_line(&doctor(&lab), "warn  demo tickets", &["ticket-table", "icomment", "/tktsetup"]);
    let commented = Shell::of(&lab, "ada").run(&["post", "--in", &ticket.hash, "text"]);
    commented.assert_ends(1, &["ticket-table", "icomment"]);
}
