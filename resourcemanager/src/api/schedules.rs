//! Adding, changing and listing schedules.

use ryarn_common::{Schedule, ScheduleReport};

use super::{Api, Caller, Refusal};
use crate::blocking::blocking;
use crate::core::Addition;
use crate::core::requests::{AddSchedule, PauseSchedule, RemoveSchedule, ResumeSchedule};
use crate::records::ScheduleName;

impl Api {
    pub(crate) async fn add_schedule(
        &self,
        caller: &Caller,
        schedule: Schedule,
        replace: bool,
    ) -> Result<ScheduleReport, Refusal> {
        let limit = (!caller.has_admin_token).then_some(self.shared.schedules_per_user);
        let addition = Box::new(blocking(move || Addition::new(schedule, replace, limit)).await??);
        self.check_spec(caller, &addition.schedule.job).await?;
        let name = ScheduleName::new(&caller.user, &addition.schedule.name);
        let standing = self.auth().standing(&caller.user).await;
        self.request(caller, AddSchedule { addition, standing }).await?;
        self.schedule(name).await
    }

    async fn schedule(&self, name: ScheduleName) -> Result<ScheduleReport, Refusal> {
        self.engine.ask(move |core| core.schedule(&name)).await?
    }

    /// The caller's own, or for an admin everybody's.
    pub async fn schedules(&self, caller: Caller) -> Result<Vec<ScheduleReport>, Refusal> {
        self.engine.ask(move |core| core.schedules(&caller)).await
    }

    /// Its owner and admins may do this.
    pub async fn pause_schedule(
        &self,
        caller: &Caller,
        name: ScheduleName,
    ) -> Result<ScheduleReport, Refusal> {
        self.request(caller, PauseSchedule { name: name.clone() }).await?;
        self.schedule(name).await
    }

    /// Its owner and admins may do this.
    pub async fn resume_schedule(
        &self,
        caller: &Caller,
        name: ScheduleName,
    ) -> Result<ScheduleReport, Refusal> {
        // Nobody else may have the system look up a name.
        if name.user != caller.user {
            self.require_admin(caller.clone()).await?;
        }
        let standing = self.auth().standing(&name.user).await;
        self.request(caller, ResumeSchedule { name: name.clone(), standing }).await?;
        self.schedule(name).await
    }

    pub(crate) async fn remove_schedule(
        &self,
        caller: &Caller,
        name: ScheduleName,
    ) -> Result<(), Refusal> {
        self.request(caller, RemoveSchedule { name }).await
    }
}
