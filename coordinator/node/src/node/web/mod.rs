//! The read-only web page: which address leads where, and who may open it.
//!
//! Whatever reads the store or the disk, or writes HTML of any size, is done off the tasks' thread,
//! for one request at a time.

mod access;
mod chart;
mod files;
mod html;
mod list;
mod log;
mod paint;
mod route;
mod run;

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use hyper::{Method, StatusCode, header};
use tokio::sync::{Mutex, Semaphore};

use self::access::Access;
use self::html::View;
use self::route::{Part, Query, Route};
use super::http::{Request, Response, plain, respond, unless_reading, with};
use super::{Node, blocking, health};
use crate::store::Reader;
use ocx_core::config::{Config, WebConfig};

/// So that slow downloads leave connections for pages.
const MAX_DOWNLOADS: usize = 16;

/// The page under one configuration.
#[derive(Debug)]
pub struct Site {
    access: Arc<Access>,
    reader: Arc<Mutex<Reader>>,
    downloads: Arc<Semaphore>,
}

impl Site {
    /// Reads the operator's token, and opens the store.
    pub fn open(node: &Node, config: &Config, web: &WebConfig) -> Result<Self> {
        Ok(Self {
            access: Access::new(node.secret.clone(), &config.name, web)?.into(),
            reader: Mutex::new(Reader::open(&config.paths().store())?).into(),
            downloads: Semaphore::new(MAX_DOWNLOADS).into(),
        })
    }

    /// The work keeps its turn even if its client hangs up, so work cannot pile up.
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reader = self.reader.clone().lock_owned().await;
        blocking(move || work(&reader)).await
    }
}

/// Answers a request to `web.listen`.
pub async fn answer(node: &Rc<Node>, request: Request) -> Response {
    let Some(site) = node.ports.borrow().site.clone() else {
        return plain(StatusCode::SERVICE_UNAVAILABLE, "The page is off just now.");
    };
    dispatch(node, &site, request).await.unwrap_or_else(|error| {
        // The address holds a run's key, so it is never logged.
        let text = format!("{error:#}");
        if node.warned.borrow_mut().insert(format!("page: {}", super::trouble::kind(&text))) {
            tracing::warn!("cannot make a page: {text}");
        }
        plain(StatusCode::INTERNAL_SERVER_ERROR, "The node cannot make this page; see its log.")
    })
}

async fn dispatch(node: &Rc<Node>, site: &Site, request: Request) -> Result<Response> {
    let (access, now) = (site.access.clone(), node.clock.now());
    let is_operator = access.is_operator(request.headers(), now.date);
    let route = Route::of(&access.base, request.uri().path());
    let query = Query::of(request.uri().query().unwrap_or_default());
    let view = View { config: node.config(), access, now, is_operator };
    match (&route, request.method()) {
        (Some(Route::SignIn), &Method::POST) => return Ok(access::sign_in(&view, request).await),
        (Some(Route::SignOut), &Method::POST) => return Ok(access::sign_out(&view)),
        _ => {}
    }
    if let Some(refusal) = unless_reading(&request) {
        return Ok(refusal);
    }
    match route {
        Some(Route::Asset(media_type, text)) => Ok(respond(StatusCode::OK, media_type, text)),
        Some(Route::List) if is_operator => {
            let status = health::status(node).await;
            site.in_turn(move |reader| list::page(&view, reader, &status, &query)).await
        }
        Some(Route::List) => Ok(access::form(&view, None)),
        Some(Route::SignIn | Route::SignOut) => Ok(to_list(&view)),
        Some(Route::Run { id, key, part }) if view.access.opens(&id, &key) => {
            let paths = view.config.paths();
            let (path, name) = match part {
                Part::Page => {
                    return site.in_turn(move |reader| run::page(&view, reader, &id, &query)).await;
                }
                Part::Log => (paths.log(&id), format!("{id:.12}.log")),
                Part::File(name) => (paths.files(&id).join(&name), name),
            };
            let download = files::download(&site.downloads, path, &name).await?;
            Ok(download.unwrap_or_else(|| view.not_found()))
        }
        Some(Route::Run { .. }) | None => Ok(view.not_found()),
    }
}

fn to_list(view: &View) -> Response {
    with(plain(StatusCode::SEE_OTHER, "See the list."), header::LOCATION, &view.url(""))
}
