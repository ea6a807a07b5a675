//! A worker that a test plays, message by message.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme, StreamOwned,
};
use serde_json::{Value, json};

use super::spec::Spec;
use crate::daemon::wait_for;

/// One connection to a node. Once the node has hung up, what is sent is lost and each reply is `null`.
pub struct Played(StreamOwned<ClientConnection, TcpStream>);

impl Played {
    /// Connects to where `spec` says, and says nothing yet.
    pub fn connect(spec: &Spec) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which no test needs")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyNode))
            .with_no_client_auth();
        let tls = ClientConnection::new(config.into(), "ocx-node".try_into().unwrap()).unwrap();
        let stream = TcpStream::connect(spec.option("node")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(StreamOwned::new(tls, stream))
    }

    /// An honest first message, from the host `played`.
    pub fn hello(spec: &Spec) -> Value {
        json!({
            "speaks": [2], "release": "played", "run": spec.run(), "token": spec.token(),
            "key": "the played worker's key", "host": "played",
        })
    }

    /// Connects with `hello`, until the answer is not `later`. Gives that answer too.
    #[track_caller]
    pub fn greet(spec: &Spec, hello: &Value) -> (Self, Value) {
        wait_for("an answer to a hello", || {
            let mut played = Self::connect(spec);
            let answer = played.ask(hello);
            (!answer.is_null() && answer["later"].is_null()).then_some((played, answer))
        })
    }

    /// Claims the job, or connects anew to the one that it has claimed.
    #[track_caller]
    pub fn claim(spec: &Spec) -> Self {
        let (played, answer) = Self::greet(spec, &Self::hello(spec));
        assert!(answer["welcome"].is_object(), "{answer}");
        played
    }

    /// Claims it, and reports that its first step has begun.
    #[track_caller]
    pub fn begin(spec: &Spec) -> Self {
        let mut played = Self::claim(spec);
        assert_eq!(played.report(json!({"begun": 1})), "done");
        played
    }

    /// Sends bytes as they are.
    pub fn send_raw(&mut self, bytes: &[u8]) {
        let _ = self.0.write_all(bytes).and_then(|()| self.0.flush());
    }

    /// Sends a message.
    pub fn send(&mut self, message: &Value) {
        let json = message.to_string();
        let length = u32::try_from(json.len()).unwrap().to_be_bytes();
        self.send_raw(&[&length, json.as_bytes()].concat());
    }

    /// The next message.
    pub fn receive(&mut self) -> Value {
        let mut length = [0; 4];
        let Ok(()) = self.0.read_exact(&mut length) else { return Value::Null };
        serde_json::from_slice(&self.bytes(u32::from_be_bytes(length).into())).unwrap()
    }

    fn bytes(&mut self, count: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        (&mut self.0).take(count).read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// Sends a message, and gives the reply.
    pub fn ask(&mut self, message: &Value) -> Value {
        self.send(message);
        self.receive()
    }

    /// Says how far it is.
    pub fn report(&mut self, progress: Value) -> Value {
        self.ask(&json!({"progress": progress}))
    }

    /// Says that the job's one step has exited with this code.
    pub fn exit(&mut self, code: i32) -> Value {
        self.report(json!({"begun": 1, "end": {"reason": "exited", "exit": code}}))
    }

    /// Fetches the archive of its workspace.
    #[track_caller]
    pub fn inputs(&mut self) -> Vec<u8> {
        let size = wait_for("the inputs", || {
            let reply = self.ask(&"inputs".into());
            reply["later"].is_null().then(|| reply["inputs"]["bytes"].as_u64().unwrap())
        });
        self.bytes(size)
    }

    /// Sends a piece of its log.
    pub fn log(&mut self, at: u64, bytes: &[u8]) -> Value {
        self.send(&json!({"log": {"at": at, "bytes": bytes.len()}}));
        self.send_raw(bytes);
        self.receive()
    }

    /// Sends files, each a path and its text, to `keep` or to `publish`.
    pub fn files(&mut self, purpose: &str, files: &[(&str, &str)]) -> Value {
        self.send(&json!({"files": {"purpose": purpose, "count": files.len()}}));
        for (path, text) in files {
            self.send(&json!({"path": path, "is_executable": false, "bytes": text.len()}));
            self.send_raw(text.as_bytes());
        }
        self.receive()
    }
}

/// It connects only to a lab's own node. The real worker is the one to check a pin.
#[derive(Debug)]
struct AnyNode;

impl ServerCertVerifier for AnyNode {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("a node speaks only TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
