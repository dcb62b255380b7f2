//! Storing secrets, and telling services' masters which versions and which volumes they have.

use ryarn_common::ApplicationId;
use ryarn_common::protocol::ServiceFacts;

use crate::core::Core;
use crate::records::Sealed;
use crate::refusal::Refusal;

impl Core {
    pub(super) fn tell_service_facts(&mut self, id: ApplicationId) {
        let Some(name) = self.apps.active(id).and_then(|it| it.service()) else { return };
        let facts = ServiceFacts {
            secrets: self.secrets.versions(&name.user),
            pins: self.volumes.pins(name),
        };
        self.masters.notify(&mut self.cx, id, |it| it.service = Some(facts));
    }

    pub(super) fn tell_services_of(&mut self, user: &str) {
        let own = self.services.iter().filter(|it| it.name.user == user).map(|it| it.application);
        own.collect::<Vec<_>>().into_iter().for_each(|id| self.tell_service_facts(id));
    }

    /// A checkpoint is its master's own text, but a version is a long number, which it can only spell out.
    pub(super) fn put_secret(
        &mut self,
        user: &str,
        name: String,
        value: Sealed,
    ) -> Result<(), Refusal> {
        let Self { cx, secrets, services, masters, apps, .. } = self;
        let own = services.iter().filter(|it| it.name.user == user);
        let checkpoints: Vec<_> = own
            .filter_map(|it| match apps.is_running(it.application) {
                true => masters.checkpoint(it.application),
                false => it.checkpoint.as_ref(),
            })
            .collect();
        let is_in_use =
            |version: u64| checkpoints.iter().any(|it| it.contains(&version.to_string()));
        secrets.put(cx, user, name, value, is_in_use)
    }
}
