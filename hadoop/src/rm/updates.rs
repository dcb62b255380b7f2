//! Hadoop's container updates, as native resizes.
//!
//! Invariant: each request gets one answer, unless its container ends or a later request replaces
//! it. As in Hadoop, an increase waits until there is room for it.

use std::collections::BTreeMap;

use ryarn_common::{ContainerId, NodeId, Reservation, Resize, Resized, Resources, Size};

use crate::credentials::Ticket;
use crate::wire::{self, AllocateResponse, UpdateError, UpdateRequest, UpdatedContainer};

const INCREASE: i32 = 0;
const DECREASE: i32 = 1;
/// Hadoop's own words, which masters compare with.
const UNKNOWN: &str = "INVALID_CONTAINER_ID";
const OUT_OF_RANGE: &str = "RESOURCE_OUTSIDE_ALLOWED_RANGE";

/// What a master was told of one of its containers.
pub(super) struct Described {
    pub(super) node: NodeId,
    pub(super) size: Resources,
    /// Without its token.
    pub(super) container: wire::Container,
}

#[derive(Default)]
pub(super) struct Updates {
    pending: BTreeMap<ContainerId, Pending>,
}

struct Pending {
    request: UpdateRequest,
    size: Reservation,
    is_sent: bool,
}

impl Updates {
    /// `sizes` are the least memory and the largest container.
    pub(super) fn add(
        &mut self,
        request: UpdateRequest,
        held: Option<&Described>,
        (least, largest): (Size, &Resources),
        news: &mut AllocateResponse,
    ) {
        let check = || {
            let held = held.ok_or(UNKNOWN)?;
            let wanted = request.size.as_ref().and_then(|it| it.to_size(least).ok());
            let mut size = held.size.clone();
            wanted.iter().for_each(|it| size.resize(it.into()));
            let is_in_range = match request.kind {
                INCREASE => {
                    held.size.fits_in(&size)
                        && size.memory <= largest.memory
                        && size.vcores <= largest.vcores.max(held.size.vcores)
                }
                DECREASE => size.fits_in(&held.size),
                _ => return Err("ryarn cannot change a container's execution type"),
            };
            match wanted.filter(|_| is_in_range).ok_or(OUT_OF_RANGE)? {
                it if it.named.is_empty() || it.named == size.named => Ok(Reservation::from(&size)),
                _ => Err("ryarn can change only a container's memory and vcores"),
            }
        };
        match check() {
            Ok(size) => {
                self.pending.insert(request.id.into(), Pending { request, size, is_sent: false });
            }
            Err(reason) => news.update_errors.push(UpdateError { reason: reason.into(), request }),
        }
    }

    /// The new requests, and those that have found no room so far.
    pub(super) fn take_resizes(&mut self) -> Vec<Resize> {
        let unsent = self.pending.iter_mut().filter(|(_, it)| !it.is_sent);
        let send = |(container, it): (&ContainerId, &mut Pending)| {
            it.is_sent = true;
            Resize { container: *container, size: it.size }
        };
        unsent.map(send).collect()
    }

    pub(super) fn on_resized(
        &mut self,
        resized: Resized,
        held: &mut Described,
        news: &mut AllocateResponse,
    ) {
        held.size.resize(resized.size);
        let Some(mut pending) = self.pending.remove(&resized.container) else { return };
        if resized.size == pending.size {
            let container = wire::Container {
                size: (&held.size).into(),
                version: Some(pending.request.version.wrapping_add(1)),
                token: Some(Ticket::of_update(resized.container, held.node.as_str())),
                ..held.container.clone()
            };
            news.updated.push(UpdatedContainer { kind: pending.request.kind, container });
        } else if let Some(reason) = resized.refusal.filter(|_| pending.request.kind == DECREASE) {
            news.update_errors.push(UpdateError { reason, request: pending.request });
        } else {
            pending.is_sent = false;
            self.pending.insert(resized.container, pending);
        }
    }

    pub(super) fn on_exit(&mut self, container: ContainerId) {
        self.pending.remove(&container);
    }
}
