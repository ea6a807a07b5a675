//! Signed requests in Fossil's sync protocol: pulling, pushing, user rows and unversioned files.

use std::io::Write;

use flate2::write::{ZlibDecoder, ZlibEncoder};
use hyper::{StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use sha1::{Digest, Sha1};

use super::artifact::{escape, hash_of};
use super::cards::{Reader, Reply, UserRow};
use super::fault::Fault;
use super::http::{Http, Timeout};
use super::settings::Skin;
use super::unversioned::{Catalog, Change, is_plain_name};

const CONTENT_TYPE: &str = "application/x-fossil";
/// Without this line the server withholds SHA3 artifacts.
const VERSION: &str = "pragma client-version 22100 20230226 192424\n";
/// A server lists its unversioned files to a client whose own set has another hash, as this one has.
const LIST_UNVERSIONED: &str = "pragma uv-hash 0000000000000000000000000000000000000000\n";
/// The bytes of files that share a message. Proxies commonly refuse a body over 1 MiB.
pub const BATCH: usize = 900 << 10;

/// A login's standing with one project.
#[derive(Debug)]
pub struct Sync {
    http: Http,
    project_code: String,
    login: String,
    secret: SecretString,
    pulls: Timeout,
    pushes: Timeout,
}

impl Sync {
    /// Learns the project's code, which every signature needs. The password is not tried yet.
    pub async fn connect(http: Http, login: &str, password: &SecretString) -> Result<Self, Fault> {
        let project_code = project_code(&http).await?;
        Ok(Self::new(http, project_code, login, password))
    }

    /// Another login's standing with the same project.
    pub fn as_user(&self, login: &str, password: &SecretString) -> Self {
        Self::new(self.http.clone(), self.project_code.clone(), login, password)
    }

    fn new(http: Http, project_code: String, login: &str, password: &SecretString) -> Self {
        let secret = stored_password(&project_code, login, password).into();
        Self {
            http,
            project_code,
            login: login.to_owned(),
            secret,
            pulls: Default::default(),
            pushes: Default::default(),
        }
    }

    /// The code that every clone of the project shares.
    pub fn project_code(&self) -> &str {
        &self.project_code
    }

    /// Asks for `wanted`, for the names of what is not in a cluster, and for the project's settings and
    /// what it shuns.
    pub async fn pull(&self, wanted: &[String]) -> Result<Reply, Fault> {
        let mut cards =
            format!("pull 0 {}\nreqconfig /project\nreqconfig /shun\n", self.project_code);
        cards.extend(wanted.iter().map(|hash| format!("gimme {hash}\n")));
        self.signed(cards.as_bytes(), None, &self.pulls).await
    }

    /// Pulls for another client, and writes the reply's cards as they are.
    pub async fn pull_into(&self, wanted: &[String], reply: &mut impl Write) -> Result<(), Fault> {
        let mut cards = format!("pull 0 {}\n", self.project_code);
        cards.extend(wanted.iter().map(|hash| format!("gimme {hash}\n")));
        send(&self.http, &self.sign(cards.as_bytes()), None, reply, &Timeout::longest()).await
    }

    /// Asks for the name of every public artifact, and for what the project shuns.
    pub async fn catalog(&self) -> Result<Reply, Fault> {
        let cards = format!("pragma send-catalog\npull 0 {}\nreqconfig /shun\n", self.project_code);
        self.signed(cards.as_bytes(), None, &self.pulls).await
    }

    /// Gives the server these artifacts. Giving one again changes nothing.
    pub async fn push(&self, artifacts: &[Vec<u8>]) -> Result<(), Fault> {
        let cards = push_cards(&self.project_code, artifacts);
        self.signed(&cards, None, &self.pushes).await.map(drop)
    }

    /// The same, for artifacts that have their names already.
    pub async fn push_named(&self, artifacts: &[(String, Vec<u8>)]) -> Result<(), Fault> {
        let named = artifacts.iter().map(|(hash, bytes)| (hash.clone(), bytes));
        self.signed(&named_cards(&self.project_code, named), None, &Timeout::longest())
            .await
            .map(drop)
    }

    /// Whether the server knows of an artifact that it has not been given, as in the middle of a push.
    pub async fn awaits_anything(&self) -> Result<bool, Fault> {
        let cards = format!("push 0 {}\n", self.project_code);
        Ok(self.signed(cards.as_bytes(), None, &self.pushes).await?.awaits)
    }

    /// Sets these columns of a user, who is made if missing, unless the row has been changed at or
    /// after `mtime`. Returns the row's time if it does not hold them afterwards.
    pub async fn offer_user(
        &self,
        login: &str,
        fields: &[(&str, &str)],
        mtime: i64,
    ) -> Result<Result<(), i64>, Fault> {
        let mut record = format!("{mtime} {}", quoted(login));
        record.extend(fields.iter().map(|(name, value)| format!(" {name} {}", quoted(value))));
        let cards = format!("config /user {}\n{record}\nreqconfig /user\n", record.len());
        let reply = self.signed(cards.as_bytes(), Some(login), &self.pushes).await?;
        let UserRow { mtime, fields: stored } = reply.user.unwrap_or_default();
        let holds =
            |(name, value): &(&str, &str)| stored.iter().any(|(n, v)| n == name && v == value);
        Ok(if fields.iter().all(holds) { Ok(()) } else { Err(mtime) })
    }

    /// Sets these columns of a user, at `mtime` or just after the row's last change.
    pub async fn set_user(
        &self,
        login: &str,
        fields: &[(&str, &str)],
        mtime: i64,
    ) -> Result<(), Fault> {
        let Err(stored) = self.offer_user(login, fields, mtime).await? else { return Ok(()) };
        let again = self.offer_user(login, fields, mtime.max(stored).saturating_add(1)).await?;
        again.map_err(|_| self.refused(format!("the user {login} cannot be changed")))
    }

    pub async fn skin(&self) -> Result<Skin, Fault> {
        Ok(self.signed(b"reqconfig /skin\n", None, &self.pulls).await?.skin)
    }

    /// The setting, if any, that keeps a ticket's page from showing comments in the field `icomment`.
    pub async fn hides_ticket_comments(&self) -> Result<Option<String>, Fault> {
        Ok(self.signed(b"reqconfig /ticket\n", None, &self.pulls).await?.without_icomment)
    }

    /// Gives a setting of the skin the value that `edit` makes of it, if any. `now` is in Unix seconds.
    /// Returns whether that has changed it.
    pub async fn edit_skin(
        &self,
        name: &str,
        now: i64,
        edit: impl Fn(Option<&str>) -> Option<String>,
    ) -> Result<bool, Fault> {
        let (old, changed) = self.skin().await?.remove(name).unzip();
        let Some(new) = edit(old.as_deref()).filter(|new| Some(new) != old.as_ref()) else {
            return Ok(false);
        };
        let mtime = now.max(changed.unwrap_or(0).saturating_add(1));
        let record = format!("{mtime} {} value {}", quoted(name), quoted(&new));
        let cards = format!("config /config {}\n{record}\nreqconfig /skin\n", record.len());
        let stored = self.signed(cards.as_bytes(), None, &self.pushes).await?.skin.remove(name);
        if stored.is_none_or(|(stored, _)| stored != new) {
            return Err(self.refused(format!("the setting {name} cannot be changed")));
        }
        Ok(true)
    }

    /// Lists the unversioned files, and says whether this login may write them.
    pub async fn unversioned(&self) -> Result<Catalog, Fault> {
        Ok(self.signed(LIST_UNVERSIONED.as_bytes(), None, &self.pulls).await?.unversioned)
    }

    /// Makes the server hold these unversioned files, in this order, whatever it held before.
    /// `now` is the server's time in Unix seconds. Without `y` the fault is [`Fault::Unauthorized`].
    pub async fn write_unversioned(&self, files: &[Change], now: i64) -> Result<(), Fault> {
        self.update_unversioned(self.unversioned().await?, files, now).await.map(drop)
    }

    /// As [`Self::write_unversioned`], but saves a request by starting from a catalog that the
    /// server gave earlier. Returns the newest one.
    pub async fn update_unversioned(
        &self,
        mut catalog: Catalog,
        files: &[Change],
        now: i64,
    ) -> Result<Catalog, Fault> {
        if let Some((name, _)) = files.iter().find(|(name, _)| !is_plain_name(name)) {
            return Err(self.refused(format!("{name} is no plain name for an unversioned file")));
        }
        // Fossil drops a write without a word if another is dated later, and 2.21 does so too if the
        // login lacks `y`. So each message ends by asking for the catalog, which shows what held.
        let mut tries = 0..3;
        loop {
            self.require_y(&catalog)?;
            let cards = catalog.cards(files, now);
            let Some(first) = cards.first() else { return Ok(catalog) };
            if tries.next().is_none() {
                return Err(self.refused(format!("{} cannot be replaced", first.name)));
            }
            let mut cards = cards.iter().peekable();
            while let Some(card) = cards.next() {
                let mut message = Vec::new();
                card.write(&mut message);
                while let Some(card) = cards.next_if(|it| message.len() + it.content.len() < BATCH)
                {
                    card.write(&mut message);
                }
                message.extend(LIST_UNVERSIONED.bytes());
                catalog = match self.signed(&message, None, &self.pushes).await {
                    Ok(reply) => reply.unversioned,
                    // Later releases answer a login that has lost `y` with an error of their own.
                    Err(fault @ Fault::Refused { .. }) => {
                        return self.require_y(&self.unversioned().await?).and(Err(fault));
                    }
                    Err(fault) => return Err(fault),
                };
                self.require_y(&catalog)?;
            }
        }
    }

    fn require_y(&self, catalog: &Catalog) -> Result<(), Fault> {
        catalog.may_write.then_some(()).ok_or_else(|| Fault::Unauthorized {
            url: self.http.url().to_string(),
            text: format!("{} lacks the capability `y`, which unversioned files need", self.login),
        })
    }

    fn sign(&self, cards: &[u8]) -> Vec<u8> {
        // The server keeps nonces in a unique column, so no two messages may be equal.
        let body = [format!("{VERSION}# {:032x}\n", fastrand::u128(..)).as_bytes(), cards].concat();
        let nonce = hex::encode(Sha1::digest(&body));
        let signature = hex::encode(Sha1::digest(nonce.clone() + self.secret.expose_secret()));
        let login = format!("login {} {nonce} {signature}\n", escape(&self.login));
        [login.as_bytes(), &body].concat()
    }

    async fn signed(
        &self,
        cards: &[u8],
        about: Option<&str>,
        timeout: &Timeout,
    ) -> Result<Reply, Fault> {
        let reply = exchange(&self.http, &self.sign(cards), None, about, timeout).await?;
        match &reply.error {
            Some(text) => Err(Fault::of_card(self.http.url().to_string(), &self.login, text)),
            None if reply.time.is_none() => {
                Err(self.http.unexpected("a sync reply that breaks off"))
            }
            None => Ok(reply),
        }
    }

    fn refused(&self, text: String) -> Fault {
        Fault::Refused { url: self.http.url().to_string(), text }
    }
}

/// Gives the server these artifacts on the strength of a web session, which needs no password.
pub async fn push_in_session(
    http: &Http,
    cookie: &SecretString,
    artifacts: &[Vec<u8>],
) -> Result<(), Fault> {
    let cards = push_cards(&project_code(http).await?, artifacts);
    let message = [VERSION.as_bytes(), &cards].concat();
    let reply = exchange(http, &message, Some(cookie), None, &Timeout::default()).await?;
    match reply.error {
        Some(text) => Err(Fault::of_card(http.url().to_string(), "this session", &text)),
        None => reply.time.map(drop).ok_or_else(|| http.unexpected("a sync reply that breaks off")),
    }
}

async fn project_code(http: &Http) -> Result<String, Fault> {
    let ask = format!("{VERSION}clone 3 999999999\n");
    let reply = exchange(http, ask.as_bytes(), None, None, &Timeout::default()).await?;
    reply.project_code.ok_or_else(|| http.unexpected("no project code"))
}

/// A literal of SQL, which is how a `config` card holds text.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn push_cards(project_code: &str, artifacts: &[Vec<u8>]) -> Vec<u8> {
    named_cards(project_code, artifacts.iter().map(|bytes| (hash_of(bytes), bytes)))
}

fn named_cards<'a>(
    project_code: &str,
    artifacts: impl Iterator<Item = (String, &'a Vec<u8>)>,
) -> Vec<u8> {
    let mut cards = format!("push 0 {project_code}\n").into_bytes();
    for (hash, bytes) in artifacts {
        cards.extend(format!("file {hash} {}\n", bytes.len()).bytes());
        cards.extend(bytes);
    }
    cards
}

/// What a server stores in place of a password. It is enough to sync with.
pub fn stored_password(project_code: &str, login: &str, password: &SecretString) -> String {
    hex::encode(Sha1::digest(format!("{project_code}/{login}/{}", password.expose_secret())))
}

async fn exchange(
    http: &Http,
    message: &[u8],
    cookie: Option<&SecretString>,
    about: Option<&str>,
    timeout: &Timeout,
) -> Result<Reply, Fault> {
    let mut reader = Reader::new(about);
    send(http, message, cookie, &mut reader, timeout).await.map(|()| reader.finish())
}

/// Both ways, a message is its length in four bytes and then a zlib stream.
async fn send(
    http: &Http,
    message: &[u8],
    cookie: Option<&SecretString>,
    reader: &mut impl Write,
    timeout: &Timeout,
) -> Result<(), Fault> {
    let garbled = |cause: std::io::Error| http.unexpected(cause);
    let length = u32::try_from(message.len()).unwrap_or(u32::MAX).to_be_bytes();
    let mut packed = ZlibEncoder::new(length.to_vec(), flate2::Compression::fast());
    let body = packed.write_all(message).and_then(|()| packed.finish()).map_err(garbled)?;
    let mut headers = vec![(header::CONTENT_TYPE, CONTENT_TYPE)];
    headers.extend(cookie.map(|cookie| (header::COOKIE, cookie.expose_secret())));
    let mut answer = http.send("/xfer", &headers, Some(body), timeout).await?;
    if answer.status != StatusCode::OK {
        return Err(answer.fault());
    }
    let kind = answer.header(header::CONTENT_TYPE).split(';').next().unwrap_or_default();
    match kind {
        CONTENT_TYPE => {
            let mut inflater = ZlibDecoder::new(reader);
            let mut length_left = length.len();
            while let Some(chunk) = answer.chunk().await? {
                let skipped = length_left.min(chunk.len());
                length_left -= skipped;
                // A byte may inflate to a thousand, so other tasks may run between pieces.
                for piece in chunk[skipped..].chunks(8192) {
                    inflater.write_all(piece).map_err(garbled)?;
                    tokio::task::yield_now().await;
                }
            }
            inflater.finish().map_err(garbled)?;
        }
        "application/x-fossil-uncompressed" => {
            while let Some(chunk) = answer.chunk().await? {
                reader.write_all(&chunk).map_err(garbled)?;
            }
        }
        other => return Err(http.unexpected(format_args!("a sync reply of type {other:?}"))),
    }
    Ok(())
}
