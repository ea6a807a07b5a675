//! The read-only web page: which address leads where, and who may open it.
//!
//! Whatever reads the store or the disk, or writes HTML of any size, is done off the tasks' thread,
//! for one request at a time.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use hyper::{Method, StatusCode};
use ocx_core::config::{Config, WebConfig};
use ocx_core::ids::RunId;
use ocx_core::secret::Secret;
use tokio::sync::{Mutex, Semaphore};

use super::access::Access;
use super::html::View;
use super::http::{HttpRequest, Response, plain, respond, unless_reading};
use super::route::{Part, Query, Route};
use super::{check, files, list, run, sign_in};
use crate::clock::Clock;
use crate::status::Monitor;
use crate::store::Reader;
use crate::tasks::blocking;
use crate::trouble::{self, Warned};

/// So that slow downloads leave connections for pages.
const MAX_DOWNLOADS: usize = 16;

/// The page under one configuration.
#[derive(Debug)]
pub struct Site {
    config: Arc<Config>,
    clock: Clock,
    monitor: Rc<Monitor>,
    warned: Warned,
    access: Arc<Access>,
    reader: Arc<Mutex<Reader>>,
    downloads: Arc<Semaphore>,
}

impl Site {
    /// Reads the operator's token, and opens the store.
    pub fn open(
        config: &Arc<Config>,
        web: &WebConfig,
        secret: Secret,
        clock: Clock,
        monitor: Rc<Monitor>,
    ) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            clock,
            monitor,
            warned: Warned::default(),
            access: Access::new(secret, &config.name, web)?.into(),
            reader: Mutex::new(Reader::open(&config.paths().store())?).into(),
            downloads: Semaphore::new(MAX_DOWNLOADS).into(),
        })
    }

    /// The work keeps its permit even if its client hangs up, so work cannot pile up.
    async fn with_permit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reader = self.reader.clone().lock_owned().await;
        blocking(move || work(&reader)).await
    }

    /// Whether a run's key alone opens this part of it.
    async fn may_share(&self, id: &RunId, part: &Part) -> Result<bool> {
        let id = id.clone();
        let part = part.clone();
        self.with_permit(move |reader| match (reader.run(&id)?, part) {
            (None, part) => Ok(part == Part::Page),
            (Some((run, _)), Part::File(name)) if !run.may_share(&name) => Ok(false),
            (Some((run, _)), _) => reader.may_show(&run),
        })
        .await
    }

    /// Answers a request to `web.listen`.
    pub async fn answer(&self, request: HttpRequest) -> Response {
        self.dispatch(request).await.unwrap_or_else(|error| {
            // The address holds a run's key, so it is never logged.
            let text = format!("{error:#}");
            self.warned.once(trouble::kind(&text), format_args!("cannot make a page: {text}"));
            plain(StatusCode::INTERNAL_SERVER_ERROR, "The node cannot make this page; see its log.")
        })
    }

    async fn dispatch(&self, request: HttpRequest) -> Result<Response> {
        let access = self.access.clone();
        let now = self.clock.now();
        let is_operator = access.is_operator(request.headers(), now.date);
        let route = Route::of(&access.base, request.uri().path());
        let query = Query::of(request.uri().query().unwrap_or_default());
        let view = View { config: self.config.clone(), access, now, is_operator };
        match (&route, request.method()) {
            (Some(Route::SignIn), &Method::POST) => {
                return Ok(sign_in::sign_in(&view, request).await);
            }
            (Some(Route::SignOut), &Method::POST) => return Ok(sign_in::sign_out(&view)),
            _ => {}
        }
        if let Some(refusal) = unless_reading(&request) {
            return Ok(refusal);
        }
        match route {
            Some(Route::Asset(media_type, text)) => Ok(respond(StatusCode::OK, media_type, text)),
            Some(Route::List) if is_operator => {
                if let Some((project, checkin)) = query.check() {
                    let project = project.as_str().into();
                    let checkin = checkin.into();
                    return self
                        .with_permit(move |it| check::page(&view, it, &project, &checkin))
                        .await;
                }
                let status = self.monitor.for_visitor().await;
                self.with_permit(move |reader| list::page(&view, reader, &status, &query)).await
            }
            Some(Route::List) => Ok(sign_in::form(&view, None)),
            Some(Route::SignIn | Route::SignOut) => Ok(view.to_list()),
            Some(Route::Run { id, key, part }) if view.access.opens(&id, &key) => {
                if !is_operator && !self.may_share(&id, &part).await? {
                    return Ok(view.not_found());
                }
                let paths = view.config.paths();
                let (path, name) = match part {
                    Part::Page => {
                        return self
                            .with_permit(move |reader| run::page(&view, reader, &id, &query))
                            .await;
                    }
                    Part::Log => (paths.log(&id), format!("{id:.12}.log")),
                    Part::File(name) => (paths.files(&id).join(&name), name),
                };
                let download = files::download(&self.downloads, path, &name).await?;
                Ok(download.unwrap_or_else(|| view.not_found()))
            }
            Some(Route::Run { .. }) | None => Ok(view.not_found()),
        }
    }
}
