//! The messages of am_rm.proto.

use super::*;

messages! {
    MasterUpdate {
        measure, decisions,
        register, grants_seen, asks, releases, progress, status, checkpoint, unregister, endpoint,
        names, uploads, answers, commits, declines, subscription, revive, watch_cell, cell_seen,
        resizes, unplaced
    }
    Unplaced { asks }
    Register { held }
    Held { container, node, task, ports, address }
    Checkpoint { serial, data, exits_covered }
    Unregister { final_status, diagnostics, exit_status }
    MasterNotice {
        measured,
        registered, nodes, grants, exits, preempted, refusals, checkpoint_saved, unregistered,
        listening, messages, cell, commits, lapsed, offers, rescinded, service, stopping, resized,
        cramped
    }
    ServiceFacts { secrets, pins }
    Measurement { container, usage }
    Pin { component, index, node }
    Registered { attempt, config, task_files, task_env, checkpoint, running, heartbeat, dns_name }
    Granted { sequence, key, container, node, resources, token }
    Exited { sequence, container, node, task, exit }
    AskRefusal { key, message }
    Offer { id, node, rack, labels, resources, revocable, expires_in }
    Decline { offer, refuse_for }
    Commit { serial, claims, all_or_nothing, offer }
    NodeClaim { ask, node, version, preempt }
    CommitAnswer { serial, lost }
    LostClaim { key, cause, message }
    CellChanges { version, snapshot, nodes }
    NodeView { id, version, rack, labels, open, capacity, free, revocable, occupants }
    Occupant { handle, band, reserved, preemptable, container }
}

enums! {
    Loss {
        NoRoom, Changed, UnknownNode, NodeClosed, Rules, Limit, NotPreemptable, Together,
        StaleOffer, Repeated, Invalid
    }
}
