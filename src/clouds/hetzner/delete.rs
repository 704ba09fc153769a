//! Deletes one server, after reading that it is still ours.

use hcloud::models::action::Status;

use super::api::{self, Acted, Id};
use super::client::Call;
use super::project::Project;
use super::refusal;
use crate::backend::{Fence, Result};
use crate::model::{Class, CloudError, Machine};

impl Project {
    pub async fn delete_server(&self, machine: &Machine, fence: &dyn Fence) -> Result<()> {
        let Some(id) = api::parse_id(&machine.id) else {
            return Ok(());
        };
        let Some(server) = self.server(id).await? else {
            self.forget(id).await;
            return Ok(());
        };
        let Some(current) = self.own(&server).await? else {
            let message = format!(
                "server {} no longer carries this cluster's marks, so davit leaves it alone",
                server.name
            );
            return Err(CloudError::new(Class::Invalid, message));
        };
        let settings = self.groups.get(&current.group);
        let pool = settings.map_or(&[][..], |settings| &settings.primary_ips);
        self.addresses.keep_that_of(&server, pool).await?;
        self.spread.note_server(&server);

        // The server is gone with the reply. Should the action fail later, `changed` shows it.
        let call = Call::new("DELETE /servers/{id}").id(id);
        match self.client.send_fenced(call, fence).await {
            Ok(Acted { action }) if action.status == Status::Error => {
                return Err(refusal::of_action(&action));
            }
            Err(refusal) if !refusal.is_absence_of("server") => return Err(refusal.into()),
            _ => {}
        }
        self.addresses.note_freed(&server);
        self.forget(id).await;
        Ok(())
    }

    async fn forget(&self, id: Id) {
        self.progress.forget(id);
        for scope in self.scopes() {
            scope.roster.remove(&id);
        }
        self.spread.vacate(id).await;
    }
}
