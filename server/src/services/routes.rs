//! The HTTP routes that the table of services names. Each set checks its callers' tokens itself.

use axum::Router;

use super::context::RouteContext;

/// MCP and the dashboard have no service of their own, so they count as parts of the gateway.
pub fn mcp_and_dashboard(context: &RouteContext) -> Router {
    let mcp = crewbus_mcp::http::routes(context.clients.clone());
    let dashboard = crewbus_dashboard::routes(context.clients.clone());
    mcp.merge(dashboard)
}

pub fn a2a(context: &RouteContext) -> Router {
    let process = context.process;
    crewbus_a2a::routes(
        process.connections.clone(),
        process.default_workspace.clone(),
        context.clients.clone(),
        context.public_url.clone(),
        process.a2a_settings(&process.default_workspace),
    )
}

pub fn ofp(context: &RouteContext) -> Router {
    crewbus_ofp::routes(context.clients.clone())
}
