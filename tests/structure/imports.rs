//! Which files of a crate name which others' items. It reads tokens, so it sees into macros too.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path's segments. A module's are counted from the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// Every path in it, in a `use` or in code.
    paths: Vec<Segments>,
    /// The names that its `use` items bring in.
    imported: BTreeMap<String, Segments>,
}

pub struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    pub fn read(root: &Path) -> Self {
        let mut modules = BTreeMap::new();
        let mut unread = vec![(Segments::new(), root.to_owned())];
        while let Some((name, file)) = unread.pop() {
            let mut module = Module::default();
            module.scan(std::fs::read_to_string(&file).unwrap().parse().unwrap());
            for child in &module.children {
                let child = [&name[..], std::slice::from_ref(child)].concat();
                let stem = root.with_file_name(child.join("/"));
                let files = [stem.with_extension("rs"), stem.join("mod.rs")];
                let file = files.into_iter().find(|it| it.exists());
                unread.push((child, file.unwrap_or_else(|| panic!("no file for {stem:?}"))));
            }
            modules.insert(name, module);
        }
        Self(modules)
    }

    /// The shortest circle through each module that is in one and not yet shown.
    pub fn circles(&self) -> Vec<String> {
        let mut circles = Vec::new();
        let mut shown = BTreeSet::new();
        for start in self.0.keys() {
            if !shown.contains(start)
                && let Some(circle) = self.circle_through(start)
            {
                let name =
                    |it: &Segments| if it.is_empty() { "crate".into() } else { it.join("::") };
                circles.push(circle.iter().map(name).collect::<Vec<_>>().join(" -> "));
                shown.extend(circle);
            }
        }
        circles
    }

    fn circle_through(&self, start: &Segments) -> Option<Vec<Segments>> {
        let mut routes = VecDeque::from([vec![start.clone()]]);
        let mut seen = BTreeSet::new();
        while let Some(route) = routes.pop_front() {
            let last = route.last()?;
            for next in self.0[last].paths.iter().filter_map(|path| self.home(last, path)) {
                if next != *last && seen.insert(next.clone()) {
                    let longer = [&route[..], std::slice::from_ref(&next)].concat();
                    if next == *start {
                        return Some(longer);
                    }
                    routes.push_back(longer);
                }
            }
        }
        None
    }

    /// The module that defines the item that `path` names in `from`, through any re-exports.
    /// `None` for another crate's item, and for a module, whose name alone uses nothing of it.
    fn home(&self, from: &Segments, path: &[String]) -> Option<Segments> {
        let (first, rest) = path.split_first()?;
        let module = &self.0[from];
        match first.as_str() {
            "crate" => self.home(&Segments::new(), rest),
            "super" => self.home(&from.split_last()?.1.to_vec(), rest),
            "self" => self.home(from, rest),
            // A function may share its module's name.
            _ if module.children.contains(first)
                && !(rest.is_empty() && module.imported.contains_key(first)) =>
            {
                self.home(&[from, &path[..1]].concat(), rest)
            }
            _ => match module.imported.get(first) {
                Some(source) if source[0] == *first && !module.children.contains(first) => None,
                Some(source) => {
                    self.home(from, &[source, rest].concat()).filter(|home| home != from)
                }
                None => Some(from.clone()),
            },
        }
    }
}

impl Module {
    fn scan(&mut self, tokens: TokenStream) {
        let mut tokens = tokens.into_iter().peekable();
        let mut path = Segments::new();
        let mut colons = 0;
        let mut is_for_tests = false;
        while let Some(token) = tokens.next() {
            if is_mark(&token, ':') {
                colons += 1;
                continue;
            }
            let goes_on = colons == 2 && matches!(token, TokenTree::Ident(_));
            colons = 0;
            if !goes_on {
                self.paths.extend(Some(std::mem::take(&mut path)).filter(|it| it.len() > 1));
            }
            match token {
                TokenTree::Ident(word) if word == "use" => {
                    let tree: Vec<_> = tokens.by_ref().take_while(|it| !is_mark(it, ';')).collect();
                    self.import(Segments::new(), &tree);
                    is_for_tests = false;
                }
                TokenTree::Ident(word) if word == "mod" => {
                    let name = tokens.next().unwrap().to_string();
                    let is_file = tokens.peek().is_some_and(|it| is_mark(it, ';'));
                    if std::mem::take(&mut is_for_tests) {
                        tokens.next();
                    } else if is_file {
                        self.children.push(name);
                    }
                }
                TokenTree::Ident(word) => path.push(word.to_string()),
                TokenTree::Group(group) if group.to_string().replace(' ', "") == "[cfg(test)]" => {
                    is_for_tests = true;
                }
                TokenTree::Group(group) => {
                    is_for_tests &= group.delimiter() != Delimiter::Brace;
                    self.scan(group.stream());
                }
                _ => {}
            }
        }
        self.paths.extend(Some(path).filter(|it| it.len() > 1));
    }

    fn import(&mut self, mut path: Segments, tree: &[TokenTree]) {
        let mut alias = None;
        for (index, token) in tree.iter().enumerate() {
            match token {
                TokenTree::Group(group) => {
                    let list: Vec<_> = group.stream().into_iter().collect();
                    for tree in list.split(|it| is_mark(it, ',')).filter(|it| !it.is_empty()) {
                        self.import(path.clone(), tree);
                    }
                    return;
                }
                TokenTree::Ident(word) if word == "as" => {
                    alias = Some(tree[index + 1].to_string());
                    break;
                }
                TokenTree::Ident(word) if word == "self" => {}
                _ if is_mark(token, ':') => {}
                _ => path.push(token.to_string()),
            }
        }
        if let Some(name) = alias.or(path.last().cloned()).filter(|name| name != "*") {
            self.imported.insert(name, path.clone());
        }
        self.paths.push(path);
    }
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == mark)
}
