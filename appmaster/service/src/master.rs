//! The event loop around the core: the SDK's events in, and its calls and the checks out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ryarn_appmaster::{AppMaster, Ask, Error, Event, Message, Running};
use ryarn_common::Time;
use serde::Serialize;
use tokio::time::Instant;

use crate::core::{Action, Core, HookKey, Input, Key, Location};
use crate::probe::Prober;
use crate::tasks::Tasks;
use crate::{Answer, Config, Request};

/// The SDK's limit.
const MAX_STATUS_BYTES: usize = 64 << 10;
/// Inputs are gathered for this long before each step, and longer in a large service, because a
/// step looks at every replica.
const BATCH_INTERVAL: Duration = Duration::from_millis(2);
const BATCH_INTERVAL_PER_REPLICA: Duration = Duration::from_micros(200);

struct EventLoop {
    master: AppMaster,
    core: Core,
    prober: Prober,
    check_key: String,
    last_checkpoint: String,
    /// The instance that each ask of the master's own is for.
    trials: BTreeMap<u64, Key>,
    trials_made: u64,
    began: Instant,
}

/// Runs the master of the container that this process is in.
pub async fn main() -> Result<(), Error> {
    run(AppMaster::from_env().await?).await
}

/// What it cannot read ends only this attempt, so the replicas run on until a master can.
async fn run(master: AppMaster) -> Result<(), Error> {
    let config: Config = serde_json::from_str(master.config()).map_err(|error| {
        Error::Invalid(format!("cannot read the service's definition: {error}"))
    })?;
    let found =
        |it: &Running| (it.task.as_ref().and_then(|it| Key::of(&it.key)), location_of(it.clone()));
    // A `before_update` is adopted when it is started again.
    let is_instance =
        |it: &&Running| it.task.as_ref().is_none_or(|it| HookKey::of(&it.key).is_none());
    let running = master.containers().filter(is_instance).map(found).collect();
    let (application, facts) = (master.attempt().application, master.service_facts().clone());
    let core = Core::new(application, &config, master.restored(), running, facts, Time::wall());
    let mut event_loop = EventLoop {
        core: core.map_err(Error::Invalid)?,
        master,
        prober: Prober::new(&config.key),
        check_key: config.key,
        last_checkpoint: String::new(),
        trials: BTreeMap::new(),
        trials_made: 0,
        began: Instant::now(),
    };
    let mut next_step = Some(Instant::now());
    while !event_loop.core.has_stopped() {
        event_loop.act();
        let step = async {
            match next_step {
                Some(at) => tokio::time::sleep_until(at).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = step => {
                next_step = event_loop.step()?;
                continue;
            }
            event = event_loop.master.wait() => event_loop.on_event(event?)?,
            (probe, result) = event_loop.prober.next() => event_loop.tell(Input::Checked(probe, result)),
        }
        let replicas: u32 =
            event_loop.core.definition().components.values().map(|it| it.replicas).sum();
        let soon = Instant::now() + BATCH_INTERVAL + BATCH_INTERVAL_PER_REPLICA * replicas;
        next_step = Some(next_step.map_or(soon, |at| at.min(soon)));
    }
    event_loop.master.succeed().await
}

fn location_of(running: Running) -> Location {
    let Running { container, node, ports, address, .. } = running;
    Location { container, node, ports, address }
}

fn encode<T: Serialize>(answer: &Answer<T>) -> String {
    serde_json::to_string(answer).expect("plain data")
}

impl EventLoop {
    fn tell(&mut self, input: Input) {
        self.core.handle(self.began.elapsed(), input);
    }

    fn on_event(&mut self, event: Event) -> Result<(), Error> {
        let input = match event {
            Event::Started { key, running } => {
                Key::of(&key).map(|key| Input::Started(key, location_of(running)))
            }
            Event::Exited { key, exit } => match HookKey::of(&key) {
                Some(key) => Some(Input::HookExited(key, exit.exit)),
                None => Key::of(&key).map(|key| Input::Exited(key, exit.exit)),
            },
            Event::Granted(grant) => {
                self.master.release(grant.container);
                self.trials.remove(&grant.key).map(Input::RoomFound)
            }
            Event::ServiceChanged => Some(Input::Facts(self.master.service_facts().clone())),
            Event::Interrupted { key, .. } => Key::of(&key).map(Input::Interrupted),
            Event::ContainerExited(exit) => {
                exit.ran.map(|it| Input::Missed(it.container, exit.exit))
            }
            Event::Preempting(container) => Some(Input::Preempting(container)),
            Event::Cramped(container) => Some(Input::Cramped(container, true)),
            Event::Resized { container, .. } => Some(Input::Cramped(container, false)),
            Event::NodeDraining(node) => Some(Input::NodeDraining(node)),
            Event::NodeResumed(node) => Some(Input::NodeResumed(node)),
            Event::CheckpointSaved(serial) => Some(Input::Saved(serial)),
            Event::Measured(usage) => {
                Some(Input::Measured(usage.into_iter().map(|(id, it)| (id, it.vcores)).collect()))
            }
            Event::Message(message) => return self.on_message(message),
            _ => None,
        };
        input.into_iter().for_each(|input| self.tell(input));
        Ok(())
    }

    fn on_message(&mut self, message: Message) -> Result<(), Error> {
        let answer = match serde_json::from_str(&message.text) {
            Ok(Request::Status) => encode(&Ok(self.core.status())),
            Ok(Request::Definition) => encode(&Ok(self.core.definition())),
            Ok(Request::KnowsState) => encode(&Ok(())),
            Ok(Request::Do(command)) => match self.core.command(self.began.elapsed(), command) {
                Ok(accepted) => return self.save(Some((message, encode(&Ok(accepted))))),
                refused => encode(&refused),
            },
            Err(error) => encode::<()>(&Err(format!(
                "the service's master cannot read the request ({error:.200}); use the same version \
                 of ryarn as its nodes"
            ))),
        };
        self.master.answer(message, answer)
    }

    fn step(&mut self) -> Result<Option<Instant>, Error> {
        let next = self.core.step(self.began.elapsed());
        self.act();
        self.try_other_nodes();
        self.save(None)?;
        let status = self.core.status();
        let count = |sums: (u32, u32), it: &crate::ComponentStatus| {
            (sums.0 + it.up_to_date, sums.1 + it.desired)
        };
        let (done, desired) = status.components.iter().fold((0, 0), count);
        self.master.set_progress(if done < desired { done as f32 / desired as f32 } else { 1.0 });
        self.master.publish(status.abridged_to(MAX_STATUS_BYTES))?;
        Ok(next.and_then(|at| self.began.checked_add(at)))
    }

    /// Saves the state if it has changed, and with it the names that follow from it.
    fn save(&mut self, answer: Option<(Message, String)>) -> Result<(), Error> {
        let checkpoint = self.core.checkpoint();
        if checkpoint == self.last_checkpoint && answer.is_none() {
            return Ok(());
        }
        let Self { master, core, .. } = self;
        let templates = core.definitions().flat_map(|it| it.components.values());
        let files = templates.flat_map(|it| &it.template.launch.files);
        master.keep_uploads(files.map(|it| it.digest).collect::<BTreeSet<_>>())?;
        master.publish_names(core.names())?;
        master.forget_groups(|group| match HookKey::of(&group.into()) {
            Some(key) => !core.may_run(&key),
            None => Key::of(&group.into()).is_none_or(|key| !core.is_current(&key)),
        });
        core.saving(match answer {
            Some((message, answer)) => {
                master.checkpoint_and_answer(&checkpoint, message, answer)?
            }
            None => master.checkpoint(&checkpoint)?,
        });
        self.last_checkpoint = checkpoint;
        Ok(())
    }

    fn act(&mut self) {
        for action in std::mem::take(&mut self.core.actions) {
            match action {
                Action::Start(key) => self.master.restart(&key, self.tasks().instance(&key)),
                Action::StartHook(key) => self.master.start(&key, self.tasks().hook(&key)),
                Action::StopHook(key) => self.master.stop(&key),
                Action::Stop(key) => self.master.stop(&key),
                Action::Release(container) => self.master.release(container),
                Action::Check(probe) => self.prober.begin(probe),
                Action::Measure => self.master.measure(),
                Action::Explain(decision) => self.master.explain(decision),
            }
        }
    }

    /// Asks for room for each instance that a drain would strand, only to learn that there is some.
    fn try_other_nodes(&mut self) {
        let stranded = self.core.stranded();
        for (key, _) in self.trials.extract_if(.., |_, it| !stranded.contains(it)) {
            self.master.ask(Ask::new(key, Default::default(), 0));
        }
        for instance in stranded {
            if self.trials.values().all(|it| *it != instance) {
                let mut ask = self.tasks().trial(&instance);
                self.trials_made += 1;
                ask.key = self.trials_made;
                self.trials.insert(ask.key, instance);
                self.master.ask(ask);
            }
        }
    }

    fn tasks(&self) -> Tasks<'_> {
        let domain = self.master.dns_name().unwrap_or_default();
        Tasks { core: &self.core, domain, check_key: &self.check_key }
    }
}

#[cfg(test)]
mod tests {
    use ryarn_appmaster::testing::FakeCluster;

    use super::*;
    use crate::{Accepted, Command, Component, Definition};

    fn definition(version: u32) -> Definition {
        let mut pod = Component { replicas: 2, ..Component::default() };
        pod.template.shape.rank = version as i32;
        Definition { name: "shop".into(), components: [("shop/pod".into(), pod)].into() }
    }

    async fn ask<T: serde::de::DeserializeOwned>(cluster: &FakeCluster, request: Request) -> T {
        let answer = cluster.send(serde_json::to_string(&request).unwrap()).await;
        serde_json::from_str::<Answer<T>>(&answer).unwrap().unwrap()
    }

    #[tokio::test]
    async fn the_checkpoint_does_not_grow_with_updates() {
        let config = Config { definition: definition(0), key: "key".into() };
        let cluster = FakeCluster::new(9).config(serde_json::to_string(&config).unwrap());
        let master = run(cluster.master().await.unwrap());
        let user = async {
            let mut sizes = Vec::new();
            for version in 10..90 {
                let apply = Request::Do(Command::Apply(definition(version)));
                let _: Accepted = ask(&cluster, apply).await;
                while ask::<crate::Status>(&cluster, Request::Status).await.state
                    != crate::State::Stable
                {
                    tokio::time::sleep(BATCH_INTERVAL).await;
                }
                let _: Accepted =
                    ask(&cluster, Request::Do(Command::Apply(definition(version)))).await;
                sizes.push(cluster.checkpoint().unwrap().len());
            }
            let _: Accepted = ask(&cluster, Request::Do(Command::Stop)).await;
            sizes
        };
        let (ended, sizes) = tokio::join!(master, user);
        assert_eq!((ended, cluster.running().len()), (Ok(()), 0));
        assert!(cluster.launches().len() >= 160);
        // It grows until it has all the answers that are saved. After that, one revision more or less
        // may be in it, as the master drops it a moment later.
        assert!(sizes[79] < sizes[39] * 5 / 4, "{sizes:?}");
    }
}
