//! Deletes one server, after checking that davit still owns it.

use hcloud::models::action::Status;

use super::api::{self, Acted, Id};
use super::client::Call;
use super::project::Project;
use super::refusal;
use crate::backend::{Fence, Result, invalid};
use crate::model::Machine;

impl Project {
    pub async fn delete_server(&self, machine: &Machine, fence: &dyn Fence) -> Result<()> {
        let Some(id) = api::parse_id(&machine.id) else {
            return Ok(());
        };
        let Some(server) = self.server(id).await? else {
            self.forget(id).await;
            return Ok(());
        };
        let Some(current) = self.recognise(&server).await? else {
            return Err(invalid(format!(
                "server {} no longer has this cluster's ownership labels, so davit will not \
                 delete it",
                server.name
            )));
        };

        let settings = self.groups.get(&current.group);
        let pool = settings.map_or(&[][..], |settings| &settings.primary_ips);
        self.addresses.preserve_address_of(&server, pool).await?;
        self.spread.note_server(&server);

        // Hetzner stops listing the server as soon as it replies. If the delete action fails later,
        // the server reappears and `changed` reports it.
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
