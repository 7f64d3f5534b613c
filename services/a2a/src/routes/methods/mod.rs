//! Carries out A2A's methods, as requests to the `a2a` service that are made with the caller's own token.

mod push_configs;
mod send;
mod tasks;

use a2a::A2AError;
use axum::http::HeaderMap;
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, TaskId,
    a2a::{Dialect, InboundTask, Show},
    schema, shorten,
};

use super::{
    bindings::{Call, Method},
    cards::{AgentCards, CardFormat},
    error::RequestError,
    response::MethodResult,
};
use crate::{dialect::Shape, settings::Setting};

/// How much of an invalid task id an error quotes.
const MAX_QUOTED_ID_CHARS: usize = 60;

/// Handles one request of one caller.
pub struct MethodHandler<'a> {
    /// It is connected with the caller's token.
    pub client: Client,
    /// The exposed agent whose address the caller used.
    pub agent: Option<Name>,
    pub dialect: Dialect,
    pub headers: &'a HeaderMap,
    pub cards: &'a AgentCards,
    pub settings: &'a Setting,
}

impl MethodHandler<'_> {
    pub async fn handle(&self, call: Call) -> Result<MethodResult, RequestError> {
        let params = &call.params;
        match call.method {
            Method::SendMessage => self.send_message(schema::read(params)?).await,
            Method::SendStreamingMessage => self.send_streaming_message(schema::read(params)?).await,
            Method::GetTask => self.get_task(schema::read(params)?).await,
            Method::ListTasks => self.list_tasks(schema::read(params)?).await,
            Method::CancelTask => self.cancel_task(schema::read(params)?).await,
            Method::SubscribeToTask => self.subscribe_to_task(schema::read(params)?).await,
            Method::SetPushConfig => self.set_push_config(schema::read(params)?).await,
            Method::GetPushConfig => self.get_push_config(schema::read(params)?).await,
            Method::ListPushConfigs => self.list_push_configs(schema::read(params)?).await,
            Method::DeletePushConfig => self.delete_push_config(schema::read(params)?).await,
            Method::GetExtendedCard => self.get_extended_card().await,
        }
    }

    async fn get_extended_card(&self) -> Result<MethodResult, RequestError> {
        let format = if self.dialect.is_old() { CardFormat::WithOldFields } else { CardFormat::Current };
        let card = self.cards.card_for_caller(&self.client, self.agent.as_ref(), self.headers, format).await?;
        Ok(MethodResult::Single(Shape::Other, card))
    }

    async fn read_task(&self, id: &str) -> Result<InboundTask, RequestError> {
        let request = Show { id: parse_task_id(id)?, revision: None };
        Ok(self.client.call(&request).await?.task)
    }
}

/// To a caller an id is opaque, so one that is not valid is simply not found.
fn parse_task_id(id: &str) -> Result<TaskId, A2AError> {
    id.parse().map_err(|_| A2AError::task_not_found(&shorten(id, MAX_QUOTED_ID_CHARS)))
}

fn parse_history_length(length: Option<i32>) -> Result<Option<usize>, A2AError> {
    length.map(usize::try_from).transpose().map_err(|_| A2AError::invalid_params("historyLength must not be negative"))
}
