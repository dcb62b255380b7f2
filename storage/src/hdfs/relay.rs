//! Stands between hdfs-native and a secured NameNode, on loopback.
//!
//! That library agrees to any protection that a server offers, and to none at all. The relay sees its
//! handshake, which is in clear. It changes nothing, and knows no key.
//!
//! Invariant: the library hears of a success only if it has chosen as much as the settings ask for.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prost::Message;
use ryarn_config::Protection;
use ryarn_ipc::client::{RemoteError, message_in};
use ryarn_ipc::frame::{INITIATE, LAYERS, NEGOTIATE, SASL, SUCCESS, frame};
use ryarn_ipc::wire::{RequestHeader, ResponseHeader, Sasl};
use ryarn_process::sockets;
use ryarn_process::sync::lock;

use super::ipc::{dial, read_frame, receive};
use super::protection::{self, OF_CALLS};
use super::settings::{HdfsSettings, name_service_for};
use super::ticket::TAKES_NO_TICKET;

/// The status of an answer with which a server ends a connection.
const FATAL: i32 = 2;
const GREETING_BYTES: usize = 7;
/// The library tries the next NameNode after the first of these, and gives up after the second.
const AWAY: &str = "org.apache.hadoop.ipc.StandbyException";
const REFUSED: &str = "javax.security.sasl.SaslException";
/// Without it, a process that is out of descriptors would spin.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Relay {
    name_node: String,
    least: Protection,
    may_fall_back: bool,
}

/// The name service and the properties with which the library goes through relays.
pub(super) fn interpose(settings: &HdfsSettings) -> Result<(String, BTreeMap<String, String>)> {
    let (mut properties, mut name_nodes) =
        (settings.properties.clone(), settings.name_nodes.clone());
    // The library looks a lone NameNode's token up by the address that it dials.
    let service = match settings.is_name_service() {
        true => settings.server.clone(),
        false => name_service_for(&settings.server),
    };
    let stand_for_several =
        properties.remove(&format!("dfs.client.failover.resolve-needed.{service}"));
    if stand_for_several.is_some_and(|it| it.eq_ignore_ascii_case("true")) {
        let found = name_nodes.iter().flat_map(|it| it.to_socket_addrs()).flatten();
        name_nodes = found.filter(SocketAddr::is_ipv4).map(|it| it.to_string()).collect();
    }
    let ids: Vec<_> = (0..name_nodes.len()).map(|it| it.to_string()).collect();
    for (id, name_node) in ids.iter().zip(name_nodes) {
        let (least, may_fall_back) = (settings.protection_of_calls, settings.may_fall_back);
        let address = Relay { name_node, least, may_fall_back }.address();
        let address = address.context("cannot listen on loopback")?;
        properties.insert(format!("dfs.namenode.rpc-address.{service}.{id}"), address.to_string());
    }
    properties.insert(format!("dfs.ha.namenodes.{service}"), ids.join(","));
    Ok((service, properties))
}

impl Relay {
    /// A relay lasts as long as the process, since a reader may outlive its file system.
    fn address(self) -> Result<SocketAddr> {
        static RUNNING: Mutex<BTreeMap<Relay, SocketAddr>> = Mutex::new(BTreeMap::new());
        let mut running = lock(&RUNNING);
        if let Some(address) = running.get(&self) {
            return Ok(*address);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, relay) = (listener.local_addr()?, self.clone());
        thread::Builder::new().spawn(move || relay.listen(&listener, address))?;
        running.insert(self, address);
        Ok(address)
    }

    fn listen(&self, listener: &TcpListener, address: SocketAddr) {
        let own = nix::unistd::geteuid().as_raw();
        loop {
            let Ok((client, from)) = listener.accept() else {
                thread::sleep(PAUSE_AFTER_FAILURE);
                continue;
            };
            // Another account would gain nothing here, but could tie this process's threads up.
            if sockets::owner(from, address).is_none_or(|it| it == own) {
                let relay = self.clone();
                let _ = thread::Builder::new().spawn(move || relay.serve(client));
            }
        }
    }

    fn serve(&self, mut client: TcpStream) -> Result<()> {
        client.set_nodelay(true)?;
        let greeting = receive(&mut client, GREETING_BYTES)?;
        let server = match self.shake_hands(&mut client, &greeting) {
            Ok(server) => server,
            Err((class, error)) => {
                let (class, message) =
                    (Some(class.into()), Some(format!("{}: {error:#}", self.name_node)));
                let header = ResponseHeader { status: FATAL, class, message, ..Default::default() };
                return Ok(client.write_all(&frame(&[&header.encode_length_delimited_to_vec()]))?);
            }
        };
        server.set_read_timeout(None)?;
        let carry = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = std::io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        };
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || carry(&server, &client))?;
            carry(&client, &server);
            Ok(())
        })
    }

    /// A failure comes with the class of exception that the client is to hear of.
    fn shake_hands(
        &self,
        client: &mut TcpStream,
        greeting: &[u8],
    ) -> Result<TcpStream, (&'static str, anyhow::Error)> {
        let away = |error| (AWAY, error);
        let pass_on = |to: &mut TcpStream, bytes: &[u8]| Ok(to.write_all(&frame(&[bytes]))?);
        let mut step = read_frame(client).map_err(away)?;
        let mut server = dial(&self.name_node).map_err(away)?;
        server.write_all(greeting).map_err(|it| away(it.into()))?;
        let mut choice = Choice::default();
        loop {
            let answer = pass_on(&mut server, &step).and_then(|()| read_frame(&mut server));
            let answer = answer.map_err(away)?;
            let is_over = self.judge(&mut choice, &step, &answer).map_err(|it| (REFUSED, it))?;
            pass_on(client, &answer).map_err(away)?;
            if is_over {
                return Ok(server);
            }
            step = read_frame(client).map_err(away)?;
        }
    }

    /// Whether the handshake ends with this answer. It fails unless the client may see the answer.
    fn judge(&self, choice: &mut Choice, mut step: &[u8], answer: &[u8]) -> Result<bool> {
        ensure!(
            RequestHeader::decode_length_delimited(&mut step)?.call == SASL,
            "SASL was cut short"
        );
        choice.note(Sasl::decode_length_delimited(step)?);
        let answer = match message_in(answer) {
            // The library gives the connection up.
            Err(error) if error.is::<RemoteError>() => return Ok(true),
            message => Sasl::decode(message?)?,
        };
        let offers_none =
            answer.state == NEGOTIATE && answer.auths.iter().any(|it| it.method == "SIMPLE");
        if offers_none || answer.state == SUCCESS && choice.method.is_empty() {
            ensure!(self.may_fall_back, TAKES_NO_TICKET);
            return Ok(true);
        }
        if answer.state == SUCCESS {
            // The library checks this proof only if there is one.
            let has_proof = choice.method != "TOKEN" || answer.token.is_some();
            ensure!(has_proof, "it has not proved that it knows the token");
            protection::require(self.least, choice.protection, OF_CALLS)?;
        }
        Ok(answer.state == SUCCESS)
    }
}

/// What the client has chosen so far.
#[derive(Default)]
struct Choice {
    method: String,
    protection: Option<Protection>,
}

impl Choice {
    fn note(&mut self, step: Sasl) {
        if step.state == INITIATE {
            self.method = step.auths.first().map(|it| it.method.clone()).unwrap_or_default();
        }
        self.protection = match self.method.as_str() {
            "TOKEN" => chosen_with_a_token(step.token()),
            _ => chosen_with_a_ticket(step.token()),
        };
    }
}

/// The response repeats words of the server's, so a second mention of the quality voids it.
fn chosen_with_a_token(response: &[u8]) -> Option<Protection> {
    let mut mentions = str::from_utf8(response).ok()?.split(",qop=").skip(1);
    let quality = mentions.next()?.split(',').next()?;
    protection::of_quality(quality).filter(|_| mentions.next().is_none())
}

/// The last step is four bytes, signed but not encrypted, of which the first is the choice.
fn chosen_with_a_ticket(wrapped: &[u8]) -> Option<Protection> {
    let at = match wrapped {
        // They follow the header (RFC 4121).
        [5, 4, _, _, _, _, 0, 0, ..] => 16,
        // With an older cipher they come last, before the padding (RFC 1964).
        [0x60, .., padding] => wrapped.len().checked_sub(4 + usize::from(*padding))?,
        _ => return None,
    };
    LAYERS.into_iter().find(|it| wrapped.get(at) == Some(&it.1)).map(|it| it.0)
}

#[cfg(test)]
mod tests {
    use ryarn_ipc::wire::sasl::Auth;

    use super::*;
    use crate::{Access, Storage};

    fn sasl(state: i32, method: &str, token: Option<&[u8]>) -> Vec<u8> {
        let offer = Auth { method: method.into(), ..Auth::default() };
        let auths = Vec::from_iter((!method.is_empty()).then_some(offer));
        Sasl { state, token: token.map(Into::into), auths }.encode_length_delimited_to_vec()
    }

    fn answer(state: i32, method: &str, token: Option<&[u8]>) -> Vec<u8> {
        [vec![0], sasl(state, method, token)].concat()
    }

    #[test]
    fn a_success_is_passed_on_only_after_the_choice_that_was_asked_for() {
        let ticket =
            |bit| [&[5, 4, 0, 255, 0, 12, 0, 0][..], &[0; 8], &[bit, 0, 0, 0], &[7; 12]].concat();
        let old_ticket = |bit| vec![0x60, 9, 9, bit, 0, 0, 0, 1];
        let digest = |words: &str| format!("nonce=\"a\",qop={words},charset=utf-8").into_bytes();
        for (method, chosen, proof, is_passed) in [
            ("KERBEROS", ticket(4), None, true),
            ("KERBEROS", ticket(2), None, true),
            ("KERBEROS", ticket(1), None, false),
            ("KERBEROS", old_ticket(4), None, true),
            ("KERBEROS", old_ticket(1), None, false),
            ("KERBEROS", Vec::new(), Some(&b"early"[..]), false),
            ("TOKEN", digest("auth-conf"), Some(b"proof"), true),
            ("TOKEN", digest("auth-conf"), None, false),
            ("TOKEN", digest("auth"), Some(b"proof"), false),
            ("TOKEN", digest("auth-conf,qop=auth"), Some(b"proof"), false),
        ] {
            let (name_node, least) = (String::new(), Protection::Integrity);
            let relay = Relay { name_node, least, may_fall_back: true };
            // The header says that it is SASL's.
            let step = [vec![2, 0x18, 65], sasl(INITIATE, method, Some(&chosen))].concat();
            let judged = relay.judge(&mut Choice::default(), &step, &answer(SUCCESS, "", proof));
            assert_eq!(judged.ok(), is_passed.then_some(true), "{method} {chosen:?}");
        }
    }

    /// Whether the library makes a call to a NameNode that gives this first answer, and its error.
    fn call_after(first: Vec<u8>, may_fall_back: bool) -> (bool, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let at = format!("hdfs://{}/a", listener.local_addr().unwrap()).parse().unwrap();
        let name_node = thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            receive(&mut stream, GREETING_BYTES).and_then(|_| read_frame(&mut stream)).unwrap();
            stream.write_all(&frame(&[&first])).unwrap();
            read_frame(&mut stream).is_ok()
        });
        let mut access = Access::default();
        let settings = [
            (crate::access::AUTHENTICATION, "kerberos".into()),
            (crate::access::FALLBACK, may_fall_back.to_string()),
            ("dfs.client.failover.max.attempts", "0".into()),
        ];
        access.hdfs.properties = settings.map(|(key, value)| (key.into(), value)).into();
        let error = Storage::new(access).stat(&at).err().unwrap();
        (name_node.join().unwrap(), format!("{error:#}"))
    }

    #[test]
    fn a_name_node_without_kerberos_hears_nothing_unless_that_is_allowed() {
        for first in [answer(SUCCESS, "", None), answer(NEGOTIATE, "SIMPLE", None)] {
            let (is_called, error) = call_after(first.clone(), false);
            assert!(!is_called && error.contains("takes no ticket"), "{error}");
            assert!(call_after(first, true).0);
        }
    }
}
