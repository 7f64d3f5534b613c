// The parts of the bus's JSON that the page reads. The schemas have the rest.

type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>;
type Tone = "good" | "active" | "warn" | "bad" | "quiet";

interface Ruling {
  to: string;
  source: string;
  by: string;
  reason: string | null;
  ts: string;
}

interface Snapshot {
  agentId: string;
  name: string;
  version: string | null;
  protocols: string[];
  capabilities: string[];
  lifecycle: string;
  lifecycleReason: string | null;
  health: string;
  governance: string;
  tasks: Record<string, string>;
  conversations: Record<string, { state: string; role: string | null; mediated?: boolean }>;
  floorSince: Record<string, string>;
  peerReports: Record<string, { state: string; reason: string | null; ts: string }>;
  governanceHistory: Ruling[];
  quarantineEnforced: boolean;
  guardrailGap: boolean;
  metrics: Record<string, unknown>;
  activity: string | null;
  stale: boolean;
  monitored: boolean;
  lastEventAgeSec: number;
}

interface Card {
  id: string;
  title: string;
  holder: string | null;
  fence: number | null;
  note: string | null;
}

interface Lease {
  holder: string;
  resources: string[];
  since: string;
  task_id?: string;
  shared?: boolean;
  revoked?: boolean;
  place?: { worktree: string };
}

interface Need {
  kind: string;
  id: string;
  summary: string;
  next: string;
}

interface Status {
  needs_you: Need[];
  warnings: string[];
  tasks: Record<string, number>;
  agents: Snapshot[];
  paused: string[];
  claimed: Card[];
  leases: Lease[];
  waiters: { agent: string; resources: string[]; since: string }[];
}

interface Question {
  by: string;
  effects: (string | null)[];
  asked: {
    escalation_id: string;
    escalation_type: string;
    raised_at: string;
    blocks: number;
    task_id?: string;
    recommendation?: string;
    deadline_for_decision?: string;
    situation: { summary: string; impact: string; root_cause?: string; what_has_been_tried?: string };
    options: { label: string; description: string; tradeoff: string; estimated_time?: string; risk_level?: string }[];
  };
}

interface Told {
  cursor: string;
  ts: string;
  agent: string;
  by: string | null;
  service: string;
  kind: string;
  text: string | null;
  task: string | null;
  lifecycle: string | null;
}

interface Update {
  questions: Question[];
  reviews: Card[];
  names: string[];
  events: Told[];
  movesTasks: boolean;
}

type Overview = Status & Update & { at: number };

interface Hello {
  workspace: string;
  member: { name: string; roles: string[] };
}

interface Row {
  id: string;
  title: string;
  state: string;
  holder: string | null;
  priority: string;
  waits_for: string[];
  is_critical?: boolean;
}

interface Evidence {
  before: string;
  after: string;
}

interface Task extends Row {
  fence: number | null;
  attempts: number;
  chain: string[];
  created_at: string;
  due?: string;
  to?: string;
  origin?: { task_id: string; title: string };
  files: string[];
  after: string[];
  parents: string[];
  check?: string;
  check_command?: string;
  criteria?: string;
  context?: string;
  progress?: string;
  submission?: { commit: string | null; summary: string | null; needs_review: string | null; evidence?: Evidence };
  history: {
    agent: string;
    outcome: string;
    output: string;
    commit: string | null;
    verified_by: string | null;
    ended_at: string;
    evidence?: Evidence;
  }[];
  result?: string;
  inquiries?: { asked_by: string; question: string; answered_by: string | null; answer: string | null }[];
  decisions: { question: string; label: string; note: string | null }[];
}

interface Spending {
  day?: string;
  agent_id?: string;
  model?: string;
  tokens_in: number;
  tokens_out: number;
  cost_usd: number | null;
  unpriced_tokens: number;
  running_ms: number;
}

interface Costs {
  rows: Spending[];
  total: Spending;
}

interface Budget {
  id: string;
  agent_id: string | null;
  task_id: string | null;
  unit: "usd" | "tokens" | "ms";
  limit: number;
  extra: number;
  spent: number;
  unpriced_tokens: number;
  ends_at: string | null;
  state: string;
}

interface Confidence {
  confidence: number | null;
  samples: number;
  standing: string;
}

interface Defined {
  agent: { liveness: string; autonomy: string; over_budget: string | null; last_decision_at: string | null };
  definition: {
    agent_id: string;
    title?: string;
    description?: string;
    runtime?: string;
    model?: string;
    permissions: Record<string, boolean>;
    scope?: string;
    targets?: string[];
    tool_set: string[];
    schedule?: string;
    idle_behavior: string;
  };
  definition_path: string | null;
  revision: number;
  skills: { slug: string }[];
  transition: { reason: string; timestamp: string } | null;
}

interface PromptVersion {
  prompt_id: string;
  version: number;
  stage: string;
  base: { prompt_id: string; version: number } | null;
  changelog: string | null;
  reason: string | null;
  staged_at: string;
  gate: { run_id: number; summary: string } | null;
  results: { decisions: number; accepted: number; corrected: number };
}
interface PromptSummary {
  prompt_id: string;
  live: PromptVersion | null;
  latest: number;
  latest_stage: string;
}
