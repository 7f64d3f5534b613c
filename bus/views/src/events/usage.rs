//! The events of the `usage` and `tools` services, in words.

use crewbus_protocol::{tools, usage};

use super::first_line;

pub fn describe_usage(event: usage::Event) -> Option<String> {
    use usage::Event::*;

    let sentence = match event {
        UsageWhileDisabled { .. } => "has reported usage although it is disabled".to_owned(),
        PricesSet { .. } => "changed the table of prices".to_owned(),
        BudgetSet { budget } => format!("set the budget {}: {budget}", budget.id),
        BudgetRemoved { id } => format!("removed the budget {id}"),
        BudgetWarning { budget } => format!("has nearly used up a budget: {budget}"),
        BudgetExceeded { budget } => format!("has used up a budget: {budget}"),
        BudgetHasUnpricedTokens { id } => {
            format!("used tokens that have no price, so the budget {id} cannot count them")
        }
        UsageCounted { .. }
        | MeterRead { .. }
        | ChannelsReset { .. }
        | ClockSet { .. }
        | AttemptOutcomeSet { .. }
        | BudgetEnforced { .. } => return None,
    };
    Some(sentence)
}

pub fn describe_tools(event: tools::Event) -> Option<String> {
    use tools::Event::*;

    let sentence = match event {
        ToolPublished { tool, .. } => format!("published {}", tool.reference()),
        ToolDeprecated { tool_id, replaced_by, .. } => format!("deprecated {tool_id} in favour of {replaced_by}"),
        ToolCalled { call } => match &call.error {
            Some(error) => format!("called {}@{}, which failed with {}", call.tool_id, call.version, error.code),
            None => format!("called {}@{}", call.tool_id, call.version),
        },
        ToolRefused { reason, .. } => format!("was not allowed to call a tool: {}", first_line(&reason)),
        ToolCallBegan { .. } => return None,
    };
    Some(sentence)
}
