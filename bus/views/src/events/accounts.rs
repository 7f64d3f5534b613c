//! The events of usage and of tools, in words.

use crewbus_protocol::{tools, usage};

use super::first_line;

pub fn about_usage(event: usage::Event) -> Option<String> {
    use usage::Event::*;
    Some(match event {
        UsageWhileDisabled { .. } => "has spent while it is disabled".to_owned(),
        PricesSet { .. } => "changed the table of prices".to_owned(),
        BudgetSet { budget } => format!("set the budget {}: {budget}", budget.id),
        BudgetRemoved { id } => format!("removed the budget {id}"),
        BudgetWarning { budget } => format!("has a budget nearly spent: {budget}"),
        BudgetExceeded { budget } => format!("has a budget spent: {budget}"),
        BudgetHasUnpricedTokens { id } => format!("has tokens with no price, which the budget {id} cannot see"),
        UsageCounted { .. } | MeterRead { .. } | ChannelsReset { .. } | ClockSet { .. } | BudgetEnforced { .. } => {
            return None;
        }
    })
}

pub fn about_tool(event: tools::Event) -> Option<String> {
    use tools::Event::*;
    Some(match event {
        ToolPublished { tool, .. } => format!("published {}", tool.reference()),
        ToolDeprecated { tool_id, replaced_by, .. } => format!("deprecated {tool_id} for {replaced_by}"),
        ToolCalled { call } => {
            let failure = call.error.map(|error| format!(", which failed with {}", error.code)).unwrap_or_default();
            format!("called {}@{}{failure}", call.tool_id, call.version)
        }
        ToolRefused { reason, .. } => format!("was refused a tool: {}", first_line(&reason)),
        ToolCallBegan { .. } => return None,
    })
}
