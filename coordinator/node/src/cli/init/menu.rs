//! The entry in the project's main menu that leads to the node's board.

use ocx_protocol::board;

/// What Fossil shows while the setting `mainmenu` is unset, since only a setup user can ask it for
/// that. Each entry is a label, a path, who sees it, and on which screens.
const STOCK: [[&str; 4]; 12] = [
    ["Home", "/home", "*", "{}"],
    ["Timeline", "/timeline", "{o r j}", "{}"],
    ["Files", "/dir?ci=tip", "oh", "desktoponly"],
    ["Branches", "/brlist", "o", "wideonly"],
    ["Tags", "/taglist", "o", "wideonly"],
    ["Forum", "/forum", "{@2 3 4 5 6}", "wideonly"],
    ["Chat", "/chat", "C", "wideonly"],
    ["Tickets", "/ticket", "r", "wideonly"],
    ["Wiki", "/wiki", "j", "wideonly"],
    ["Admin", "/setup", "{a s}", "desktoponly"],
    ["Logout", "/logout", "L", "wideonly"],
    ["Login", "/login", "!L", "wideonly"],
];

/// `menu` with an entry for the board of `node`, or `None` if it has one.
pub fn with_board(menu: Option<&str>, node: &str) -> Option<String> {
    let stock = STOCK.map(|entry| entry.join(" ") + "\n").concat();
    let menu = menu.unwrap_or(&stock);
    let directory = format!("/uv/{}", board::directory(node));
    if menu.contains(&directory) {
        return None;
    }
    let label =
        if menu.contains("/uv/ocx/") { format!("{{Checks on {node}}}") } else { "Checks".into() };
    let entry = format!("{label} {directory}{} o {{}}", board::FRONT_PAGE);
    let mut lines: Vec<&str> = menu.lines().collect();
    // The menu is one list of words. Only where each line is one entry is there a safe place inside it.
    let is_neighbour = |line: &&str| {
        let path = line.split_whitespace().nth(1).unwrap_or_default();
        let is_whole = line.matches('{').count() == line.matches('}').count();
        is_whole && line.split_whitespace().count() >= 4 && path.starts_with("/timeline")
    };
    let place = lines.iter().position(is_neighbour).map_or(lines.len(), |at| at + 1);
    lines.insert(place, &entry);
    Some(lines.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_gets_one_entry_and_the_rest_of_the_menu_stays() {
        let one = with_board(None, "a").unwrap();
        assert!(one.contains("{o r j} {}\nChecks /uv/ocx/a/index.md o {}\nFiles "));
        assert_eq!(with_board(Some(&one), "a"), None);
        assert!(with_board(Some(&one), "b").unwrap().contains("\n{Checks on b} /uv/ocx/b/"));
        let own = with_board(Some("Log /timeline\r\n * {}"), "a").unwrap();
        assert_eq!(own, "Log /timeline\n * {}\nChecks /uv/ocx/a/index.md o {}\n");
    }
}
