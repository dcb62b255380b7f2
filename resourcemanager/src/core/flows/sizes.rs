//! How asks get their sizes, what containers teach of them, and the way of a resize.

use std::time::Duration;

use ryarn_common::protocol::ContainerUsage;
use ryarn_common::{
    ApplicationId, Ask, ContainerId, Growth, NodeId, Reservation, Resize, Resized, Size, Vcores,
};

use crate::core::Core;
use crate::core::applications::{PINNED, RESIZED, SIZED};
use crate::core::containers::{Completed, Resizing};
use crate::core::sizes::{Finding, round_up, show};
use crate::core::timers::Timer;
use crate::core::validation::check_size;

impl Core {
    pub(super) fn size_ask(&mut self, id: ApplicationId, ask: &mut Ask, is_master: bool) {
        if let Some(words) =
            self.sizes.size(&self.cx, &mut self.cell, &self.apps[id], ask, is_master)
        {
            self.apps.note_size(&self.cx, id, SIZED, None, words);
        }
    }

    /// Call it when an application has been admitted or recovered.
    pub(super) fn size_master(&mut self, id: ApplicationId) {
        let spec = self.apps[id].spec();
        if !spec.master_auto.is_off() && !spec.unmanaged {
            let mut ask = Ask::new(0, spec.master_resources.clone(), 1);
            (ask.placement, ask.auto) = (spec.master_placement.clone(), spec.master_auto);
            self.size_ask(id, &mut ask, true);
        }
    }

    fn observe(&mut self, id: ApplicationId, kind: u64, finding: Finding) {
        for words in self.sizes.observe(&mut self.cx, &mut self.cell, &self.apps[id], kind, finding)
        {
            self.apps.note_size(&self.cx, id, SIZED, None, words);
        }
    }

    pub(super) fn on_usage(&mut self, node: &NodeId, measured: &ContainerUsage) {
        let Some(container) = self.containers.get(measured.container) else { return };
        let has_peaked = measured.peak_memory > container.peak_memory();
        // Nobody needs advice on a limit that the cluster chooses.
        let wants_advice = container.sizing().ceiling.memory == Size::ZERO;
        if let Some((container, used, evidence)) =
            self.containers.on_usage(&self.cx, node, measured)
        {
            let peak = evidence.filter(|_| wants_advice).map(|it| (measured.peak_memory, it));
            self.apps.on_usage(&mut self.cx, container, used, peak);
            self.learn_from_usage(measured, has_peaked);
        }
    }

    /// A service is judged by what it uses in each interval, and a job by its tasks' whole lives.
    fn learn_from_usage(&mut self, measured: &ContainerUsage, has_peaked: bool) {
        let (id, usage) = (measured.container, measured.usage);
        let (container, app) = (&self.containers[id], id.application());
        let (sizing, limit) =
            (*container.sizing(), Reservation::from(&container.report().resources));
        if sizing.kind == 0 {
            return;
        }
        let mut used = Reservation::new(measured.peak_memory, Vcores::ZERO);
        if self.apps[app].service().is_some() {
            used =
                Reservation::new(if has_peaked { used.memory } else { usage.memory }, usage.vcores);
            if self.cx.timers.due_at(&Timer::ReviewSizes(app)).is_none() {
                self.cx.set_timer(Timer::ReviewSizes(app), self.cx.config.resize_interval);
            }
        }
        self.observe(app, sizing.kind, Finding { used, ..Finding::default() });
        // Vcores are a weight and no cap, so a container can use more, and nothing is lost if this fails.
        let vcores = round_up(0, usage.vcores.millis()).vcores.min(sizing.ceiling.vcores);
        if vcores > limit.vcores && usage.vcores.as_f64() > 1.25 * limit.vcores.as_f64() {
            let cause = format!("it used {} vcores", usage.vcores);
            let _ = self.resize(id, Reservation::new(limit.memory, vcores), cause);
        }
    }

    pub(super) fn learn_from_exit(
        &mut self,
        Completed { report, exit, sizing, was_evicted, .. }: &Completed,
    ) {
        let (app, life) = (report.id.application(), self.cx.now.since(report.granted_at));
        let mean = exit.cpu_millis as f64 / life.max(Duration::from_millis(1)).as_secs_f64();
        let mut finding = Finding {
            used: Reservation::new(exit.peak_memory, Vcores::from_millis(mean as u64)),
            outgrown: if exit.has_outgrown() { exit.peak_memory } else { Size::ZERO },
            was_evicted: *was_evicted && sizing.expected.is_some(),
        };
        // A replica's peak may be of long ago.
        if self.apps[app].service().is_some() && !exit.has_outgrown() {
            finding.used = Reservation::default();
        }
        self.observe(app, sizing.kind, finding);
    }

    /// Learns from an application once its outcome is decided and its sized containers have gone.
    pub(super) fn learn_from_run(&mut self, id: ApplicationId) {
        let app = &self.apps[id];
        if app.record().outcome.is_some()
            && self.sizes.follows(id)
            && app.containers().iter().all(|it| self.containers[*it].sizing().kind == 0)
        {
            self.cx.timers.cancel(Timer::ReviewSizes(id));
            self.sizes.conclude(&mut self.cx, app);
        }
    }

    /// Shrinks the replicas whose automatic memory limits are well above what they have used.
    pub(in crate::core) fn review_sizes(&mut self, app: ApplicationId) {
        let Some(live) = self.apps.active(app).map(|it| it.containers().clone()) else { return };
        let limits = self.sizes.review(&mut self.cx, &mut self.cell, app);
        for id in live {
            let (sizing, own) =
                (self.containers[id].sizing(), &self.containers[id].report().resources);
            if let Some((memory, grounds)) = limits.get(&sizing.kind)
                && sizing.ceiling.memory > Size::ZERO
                && memory.bytes() <= own.memory.bytes() / 4 * 3
            {
                let _ = self.resize(id, Reservation::new(*memory, own.vcores), grounds.clone());
            }
        }
    }

    /// Doubles the limit of a container that is about to pass it, or else adds a quarter.
    pub(super) fn on_growth(
        &mut self,
        node: &NodeId,
        Growth { container: id, used, limit }: Growth,
    ) {
        let Some(container) = self.containers.get(id).filter(|it| it.report().node == *node) else {
            return;
        };
        let (sizing, own) = (*container.sizing(), Reservation::from(&container.report().resources));
        if own.memory != limit || limit >= sizing.ceiling.memory || container.resizing().is_some() {
            return;
        }
        let mut obstacle = String::new();
        for more in [limit.bytes(), limit.bytes() / 4] {
            let memory =
                round_up(limit.bytes().saturating_add(more), 0).memory.min(sizing.ceiling.memory);
            let cause = format!("it had reached {used}");
            match self.resize(id, Reservation::new(memory, own.vcores), cause) {
                Ok(()) => return,
                Err(cause) => obstacle = cause,
            }
        }
        let words = format!("cannot grow from {limit}: it has reached {used}, but {obstacle}");
        self.note_resize(id, &words);
        // A fast climb may level off, but a replica that stays so near its limit should be replaced.
        let app = id.application();
        if self.apps[app].service().is_some()
            && used.bytes() > limit.bytes() / 5 * 4
            && !self.containers[id].report().master
        {
            self.observe(app, sizing.kind, Finding { outgrown: limit, ..Finding::default() });
            self.masters.notify(&mut self.cx, app, |it| it.cramped.push(id));
        }
    }

    pub(super) fn on_resize_wanted(
        &mut self,
        app: ApplicationId,
        Resize { container: id, size }: Resize,
    ) {
        let Some(container) = self.containers.get(id).filter(|_| id.application() == app) else {
            return;
        };
        let own = Reservation::from(&container.report().resources);
        let refusal = match container.resizing() {
            // The master has lost its stream, and says it again.
            Some(pending) if pending.to == size => return,
            None if own == size => None,
            _ => match check_size(&size.into())
                .and_then(|()| self.resize(id, size, "its master asked".into()))
            {
                Ok(()) => return,
                Err(cause) => Some(cause),
            },
        };
        let answer = Resized { container: id, size: own, refusal };
        self.masters.notify(&mut self.cx, app, |it| it.resized.push(answer));
    }

    /// Books any growth at once, and has the node set the limits.
    fn resize(&mut self, id: ContainerId, to: Reservation, cause: String) -> Result<(), String> {
        let container = &self.containers[id];
        let obstacle = container.obstacle_to_resize(&self.nodes).map(String::from);
        obstacle.or_else(|| self.cell.obstacle_to_resize(id, to)).map_or(Ok(()), Err)?;
        let from = Reservation::from(&container.report().resources);
        self.book_size(id, from.most(to));
        self.containers.begin_resize(&mut self.cx, &self.nodes, id, Resizing { from, to, cause });
        Ok(())
    }

    /// The node's word stands, also for a resize that an earlier ResourceManager began.
    pub(super) fn on_resized(&mut self, node: &NodeId, resized: Resized) {
        let (id, size) = (resized.container, resized.size);
        if self.containers.get(id).is_none_or(|it| it.report().node != *node) {
            return;
        }
        match self.containers.end_resize(id, size, resized.refusal.is_some()) {
            Some(Resizing { from, to, cause }) => {
                let (from, to) = (show(from), show(to));
                self.note_resize(
                    id,
                    &match &resized.refusal {
                        None => format!("went from {from} to {to} in place: {cause}"),
                        Some(refusal) => format!("cannot go from {from} to {to}: {refusal}"),
                    },
                );
            }
            None if self.containers[id].resizing().is_some() => return,
            None => {}
        }
        self.book_size(id, size);
        self.masters.notify(&mut self.cx, id.application(), |it| it.resized.push(resized));
    }

    /// The report by which a container was booked may have been older than its last resize.
    pub(super) fn follow_size(&mut self, id: ContainerId, on_node: Reservation) {
        let container = &self.containers[id];
        let booked = Reservation::from(&container.report().resources);
        let size = if container.resizing().is_some() { booked.most(on_node) } else { on_node };
        if size != booked {
            self.book_size(id, size);
        }
    }

    fn book_size(&mut self, id: ContainerId, size: Reservation) {
        if let Some(change) = self.containers.book_size(&mut self.cell, id, size) {
            self.apps.rebook(&self.cx, id, change);
        }
    }

    fn note_resize(&mut self, id: ContainerId, words: &str) {
        self.note_on_container(id, RESIZED, words);
    }

    /// A node names a container's cores in every report, and only the first makes a note.
    pub(super) fn note_cores(&mut self, id: ContainerId, cores: &str) {
        if self.containers[id].report().state == ryarn_common::ContainerState::Granted {
            self.note_on_container(id, PINNED, &format!("has {cores}"));
        }
    }

    fn note_on_container(&mut self, id: ContainerId, kind: &str, words: &str) {
        let report = self.containers[id].report();
        let words = match &report.task {
            _ if report.master => format!("the master {words}"),
            Some(task) => format!("task {} {words}", task.key),
            None => format!("{id} {words}"),
        };
        self.apps.note_size(&self.cx, id.application(), kind, Some(id), words);
    }
}
