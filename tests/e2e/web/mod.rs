//! The web page, over plain HTTP and in a browser.

mod access;
mod browser;
mod content;
mod steps;

use ocx_tests::{Lab, Reply, Run, Setup, Site};

const TOKEN: &str = "the-operators-token-0123456789";

/// A lab whose node serves the page.
struct Served {
    lab: Lab,
    site: Site,
}

impl Served {
    fn start() -> Self {
        Self::with(Lab::setup())
    }

    fn with(setup: Setup) -> Self {
        let served = Self::unstarted(setup);
        served.lab.node().start();
        served
    }

    fn unstarted(setup: Setup) -> Self {
        let site = Site::reserve();
        let setup = setup.table("web", &site.listen()).table("web", "token_file = 'token'");
        let served = Self { lab: setup.start_all_but_nodes(), site };
        served.set_token(TOKEN);
        served
    }

    fn set_token(&self, token: &str) {
        self.lab.node().private_file("token", &format!("{token}\n"));
    }

    fn as_operator(&self, path: &str) -> Reply {
        self.site.send("GET", path, &[&format!("Authorization: Bearer {TOKEN}")], "")
    }
}

/// The address in the link that `started` has.
#[track_caller]
fn link_of(run: &Run) -> String {
    run.wait_for_message("started");
    let posts = run.answers();
    let link = posts.iter().find_map(|post| post.text.split_once("[Live log](")?.1.split_once(')'));
    link.expect("`started` has no link").0.to_owned()
}

/// The same without its scheme and host.
#[track_caller]
fn path_of(run: &Run) -> String {
    format!("/{}", link_of(run).splitn(4, '/').last().unwrap())
}
