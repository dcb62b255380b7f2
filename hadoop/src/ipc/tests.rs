//! Whole connections, in memory.

use std::sync::Mutex;

use prost::Message;
use ryarn_common::Time;
use ryarn_common::token::{Key, Secret, Subject};
use ryarn_config::Protection;
use ryarn_ipc::frame::*;
use ryarn_ipc::wire::{ConnectionContext, RequestHeader, ResponseHeader, Sasl, connection_context};
use tokio::io::{DuplexStream, duplex};

use super::handshake::MAX_HANDSHAKE_FRAME_BYTES;
use super::*;
use crate::exception::Answer;
use crate::fuzz;
use crate::wire;

/// Echoes each call's body, and notes who made it.
#[derive(Default)]
struct Echo {
    key: Key,
    is_trusting: bool,
    least: Protection,
    callers: Mutex<Vec<Identity>>,
}

impl Service for Echo {
    fn least_protection(&self) -> Protection {
        self.least
    }

    fn allow(&self, _: Protection) -> Answer<()> {
        Ok(())
    }

    async fn token(&self, identifier: &str) -> Answer<Secret> {
        let token = self.key.complete(identifier);
        self.key.verify(&token, Time::from_millis(5)).map(|_| token).map_err(invalid_token)
    }

    async fn believe(&self, _: &str) -> Answer<()> {
        if self.is_trusting { Ok(()) } else { Err(Class::AccessControl.says("get a token")) }
    }

    async fn call(&self, who: &Identity, call: Call<'_>) -> Answer<Vec<u8>> {
        self.callers.lock().unwrap().push(who.clone());
        reply(call.read::<wire::Done>()?)
    }
}

fn request(call: i32, parts: &[Vec<u8>]) -> Vec<u8> {
    let header = RequestHeader { call, ..Default::default() }.encode_length_delimited_to_vec();
    frame(&[&header, &parts.concat()])
}

fn sasl(state: i32, token: Option<String>) -> Vec<u8> {
    let message = Sasl { state, token: token.map(Into::into), auths: Vec::new() };
    request(SASL, &[message.encode_length_delimited_to_vec()])
}

/// What follows SASL: a context, a ping and one call.
fn greeting_and_call() -> Vec<u8> {
    let context = ConnectionContext {
        user: connection_context::User { name: Some("ada".into()) },
        protocol: None,
    };
    let method = MethodHeader { method: "m".into(), protocol: "p".into(), version: 1 };
    let call = [method.encode_length_delimited_to_vec(), reply(wire::Done { done: true }).unwrap()];
    let context = request(CONTEXT, &[context.encode_length_delimited_to_vec()]);
    [context, request(PING, &[]), request(7, &call)].concat()
}

fn simple() -> Vec<u8> {
    [&b"hrpc\x09\0\0"[..], &greeting_and_call()].concat()
}

async fn response(stream: &mut DuplexStream) -> Option<(ResponseHeader, Vec<u8>)> {
    let mut frame = vec![0; stream.read_u32().await.ok()? as usize];
    stream.read_exact(&mut frame).await.unwrap();
    let mut body = &frame[..];
    Some((take(&mut body).unwrap(), body.into()))
}

/// Sends the bytes and no more, and returns the headers of all that is answered.
async fn finish(mut stream: DuplexStream, bytes: &[u8]) -> Vec<ResponseHeader> {
    stream.write_all(bytes).await.unwrap();
    stream.shutdown().await.unwrap();
    let mut headers = Vec::new();
    while let Some((header, _)) = response(&mut stream).await {
        headers.push(header);
    }
    headers
}

async fn talk(service: &Echo, bytes: &[u8]) -> Vec<ResponseHeader> {
    let (client, server) = duplex(1 << 20);
    tokio::join!(finish(client, bytes), serve(server, service)).0
}

/// Whatever protection it chooses, it sends its call in clear.
async fn talk_with(service: &Echo, token: &Secret, chosen: Protection) -> Vec<ResponseHeader> {
    let (mut client, server) = duplex(1 << 20);
    let client = async {
        client.write_all(&[&b"hrpc\x09\0\xdf"[..], &sasl(NEGOTIATE, None)].concat()).await.unwrap();
        let offer: Sasl = take(&mut &response(&mut client).await.unwrap().1[..]).unwrap();
        let challenge = digest::directives(str::from_utf8(offer.auths[0].challenge()).unwrap());
        let token = wire::Token::new(token, "", "");
        let nonce = &challenge.unwrap()["nonce"];
        let proof = digest::Response::of_client(&token, nonce, chosen).to_text(nonce);
        finish(client, &[sasl(INITIATE, Some(proof)), greeting_and_call()].concat()).await
    };
    tokio::join!(client, serve(server, service)).0
}

/// Each answer's call, status and detail, and its class without the package.
fn brief(headers: &[ResponseHeader]) -> Vec<(i32, i32, i32, &str)> {
    let briefs = headers
        .iter()
        .map(|it| (it.call as i32, it.status, it.detail(), it.class().rsplit('.').next().unwrap()));
    briefs.collect()
}

#[tokio::test]
async fn only_a_good_token_is_let_in() {
    let service = Echo { key: Key::generate(1), ..Default::default() };
    let ada = Subject::User { name: "ada".into(), admin: false };
    let good = service.key.sign(&ada, Time::from_millis(6));
    let expired = service.key.sign(&ada, Time::from_millis(5));
    let foreign = Key::generate(1).sign(&ada, Time::from_millis(6));
    for token in [expired, foreign, Secret::new("a.b")] {
        let answers = talk_with(&service, &token, service.least).await;
        assert_eq!(brief(&answers), [(SASL, 2, 15, "SecretManager$InvalidToken")]);
    }
    assert_eq!(
        brief(&talk_with(&service, &good, service.least).await),
        [(SASL, 0, 0, ""), (7, 0, 0, "")]
    );
    assert_eq!(*service.callers.lock().unwrap(), [Identity::Token(good)]);
}

#[tokio::test]
async fn no_call_is_served_with_less_than_the_protection_required() {
    let least = Protection::Privacy;
    let service = Echo { key: Key::generate(1), is_trusting: true, least, ..Default::default() };
    let token = service.key.sign(&Subject::Metrics, Time::from_millis(6));
    for chosen in [Protection::Authentication, Protection::Integrity] {
        assert_eq!(
            brief(&talk_with(&service, &token, chosen).await),
            [(SASL, 2, 15, "AccessControlException")]
        );
    }
    assert!(talk(&service, &simple()).await[0].message().contains("requires privacy"));
    talk_with(&service, &token, least).await;
    assert_eq!(*service.callers.lock().unwrap(), []);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, who) = (
        listener.local_addr().unwrap(),
        client::Credential::Token(wire::Token::new(&token, "", "")),
    );
    let call = async {
        let mut client = client::Client::connect(address, "p", who).await.unwrap();
        client.call("m", &wire::Done { done: true }).await.unwrap()
    };
    let answer =
        tokio::join!(call, async { serve(listener.accept().await.unwrap().0, &service).await }).0;
    assert!(wire::Done::decode(&*answer).unwrap().done);
}

#[tokio::test]
async fn a_claimed_name_counts_only_where_it_is_trusted() {
    let wary = Echo::default();
    assert_eq!(brief(&talk(&wary, &simple()).await), [(PING, 2, 15, "AccessControlException")]);
    let trusting = Echo { is_trusting: true, ..Default::default() };
    assert_eq!(brief(&talk(&trusting, &simple()).await), [(7, 0, 0, "")]);
    assert_eq!(*trusting.callers.lock().unwrap(), [Identity::Claimed("ada".into())]);
}

#[tokio::test]
async fn a_wrong_version_and_a_cut_or_oversized_frame_end_the_connection() {
    let service = Echo { is_trusting: true, ..Default::default() };
    let old = talk(&service, b"hrpc\x04\0\0").await;
    assert_eq!(brief(&old), [(NO_CALL, 2, 14, "RPC$VersionMismatch")]);
    let announcing = |before: &[u8], bytes: usize| [before, &(bytes as u32).to_be_bytes()].concat();
    for (bytes, cause) in [
        (simple()[..20].to_vec(), "was cut at 9"),
        (announcing(&simple()[..7], MAX_HANDSHAKE_FRAME_BYTES + 1), "may have 65536 bytes"),
        (announcing(&simple(), MAX_FRAME_BYTES + 1), "may have 8388608 bytes"),
    ] {
        let last = talk(&service, &bytes).await.pop().unwrap();
        assert!(last.message().contains(cause), "{last:?}");
        assert_eq!(brief(&[last]), [(NO_CALL, 2, 12, "RpcServerException")]);
    }
}

#[tokio::test]
async fn a_client_that_stalls_in_a_frame_is_sent_away() {
    let service = Echo { is_trusting: true, ..Default::default() };
    for sent in [5, 20, simple().len() - 1] {
        let (mut client, server) = duplex(1 << 20);
        client.write_all(&simple()[..sent]).await.unwrap();
        let wait = async move { response(&mut client).await.unwrap().0 };
        let last = tokio::join!(wait, serve_within(Duration::from_millis(10), server, &service)).0;
        assert!(last.status == 2 && last.message().contains("took more than"), "{last:?}");
    }
}

#[tokio::test]
async fn fuzz_no_bytes_get_past_the_handshake_or_hang_a_connection() {
    let proof = r#"username="YQ==",cnonce="c",response=0"#.to_owned();
    let opening = [b"hrpc\x09\0\xdf".to_vec(), sasl(NEGOTIATE, None), sasl(INITIATE, Some(proof))];
    let with_sasl = [opening.concat(), greeting_and_call()].concat();
    let (wary, trusting) = (Echo::default(), Echo { is_trusting: true, ..Default::default() });
    for good in [simple(), with_sasl] {
        for (seed, bytes) in fuzz::mutations(&good) {
            talk(&wary, &bytes).await;
            assert_eq!(*wary.callers.lock().unwrap(), [], "seed {seed}");
            let answers = talk(&trusting, &bytes).await;
            assert!(answers.iter().rev().skip(1).all(|it| it.status != 2), "seed {seed}");
        }
    }
}
