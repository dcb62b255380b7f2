//! A master's asks, and the grants that answer them.
//!
//! Invariant: an ask's count is absolute, and the grants that are still on their way are taken off
//! it, so repeating an ask changes nothing.

use ryarn_common::protocol::{AskRefusal, Granted, MAX_UNPLACED};
use ryarn_common::token::Secret;
use ryarn_common::{ApplicationId, Ask, ContainerReport, Time};
use ryarn_scheduler::cell::Cell;

use super::{Master, Masters};
use crate::core::context::Context;
use crate::core::validation::{check_ask, check_placed_ask};

/// Empties an ask that is not valid, and returns why.
fn empty_if_invalid(ask: &mut Ask, check: fn(&Ask) -> Result<(), String>) -> Option<String> {
    let refusal = check(ask).err().filter(|_| ask.count > 0)?;
    ask.count = 0;
    Some(refusal)
}

impl Master {
    fn note_ask(&mut self, now: Time, key: u64, count: u32) {
        if count == 0 {
            self.asked_at.remove(&key);
        } else {
            self.asked_at.entry(key).or_insert((now, 0)).1 = count;
        }
    }
}

impl Masters {
    /// The master has seen this many of its stream's grants.
    pub(crate) fn on_grants_seen(&mut self, id: ApplicationId, seen: u64) {
        if let Some(stream) = &mut self.master(id).stream {
            let unseen = stream.grants_sent.saturating_sub(seen) as usize;
            stream.unseen_grants.drain(..stream.unseen_grants.len().saturating_sub(unseen));
        }
    }

    pub(crate) fn on_ask(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        id: ApplicationId,
        mut ask: Ask,
    ) {
        let (master, key) = (self.master(id), ask.key);
        let unseen = master.stream.iter().flat_map(|stream| &stream.unseen_grants);
        ask.count = ask.count.saturating_sub(unseen.filter(|it| **it == key).count() as u32);
        let invalid = empty_if_invalid(&mut ask, check_ask);
        master.note_ask(cx.now, key, ask.count);
        let refused = cell.set_ask(id, ask).err().inspect(|_| master.note_ask(cx.now, key, 0));
        self.refuse_ask(cx, id, key, invalid.or(refused.map(|it| it.to_string())));
    }

    pub(crate) fn on_subscription(
        &self,
        cx: &mut Context,
        cell: &mut Cell,
        id: ApplicationId,
        mut ask: Ask,
    ) {
        let (key, invalid) = (ask.key, empty_if_invalid(&mut ask, check_placed_ask));
        let refused = cell.subscribe(id, ask).err();
        self.refuse_ask(cx, id, key, invalid.or(refused.map(|it| it.to_string())));
    }

    pub(crate) fn on_unplaced(
        &self,
        cx: &mut Context,
        cell: &mut Cell,
        id: ApplicationId,
        mut asks: Vec<Ask>,
    ) {
        asks.truncate(MAX_UNPLACED);
        for ask in &mut asks {
            self.refuse_ask(cx, id, ask.key, empty_if_invalid(ask, check_placed_ask));
        }
        for (key, refusal) in cell.set_unplaced(id, asks) {
            self.refuse_ask(cx, id, key, Some(refusal.to_string()));
        }
    }

    fn refuse_ask(&self, cx: &mut Context, id: ApplicationId, key: u64, cause: Option<String>) {
        if let Some(message) = cause {
            self.notify(cx, id, |notice| notice.refusals.push(AskRefusal::new(key, message)));
        }
    }

    /// Tells a master of a grant for the ask with this key. Returns since when that was asked for.
    pub(crate) fn tell_grant(
        &mut self,
        cx: &mut Context,
        key: u64,
        container: &ContainerReport,
        token: &Secret,
    ) -> Option<Time> {
        let master = self.master(container.id.application());
        if let Some(stream) = &mut master.stream {
            stream.grants_sent += 1;
            stream.unseen_grants.push_back(key);
        }
        if let Some(stream) = master.stream.as_ref().filter(|it| it.is_open) {
            cx.out.to_masters.entry(stream.id).or_default().grants.push(Granted {
                sequence: stream.grants_sent,
                key,
                container: container.id,
                node: container.node.clone(),
                resources: container.resources.clone(),
                token: token.clone(),
            });
        }
        let (since, count) = *master.asked_at.get(&key)?;
        master.note_ask(cx.now, key, count - 1);
        Some(since)
    }
}
