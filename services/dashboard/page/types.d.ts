// The types that the page's scripts import. Those of the bus's requests and replies are generated from `schemas/`.
// This file adds the page's own, and the shapes that only the routes under `/dashboard/` send.

import type {
  AgentSnapshot,
  Budget,
  DiffSummary,
  Escalation,
  Lease,
  LeaseWaiter,
  Mail,
  Member,
  RegisteredAgent,
  ReworkRequest,
  StackSummary,
  Target,
  Task,
  TaskState,
  TaskSummary,
  Usage,
  Verbs,
} from "./generated.js";

export type * from "./generated.js";

/** A verb that is listed in `requests.json`, such as `delegation/show`. */
export type Verb = keyof Verbs;
export type RequestOf<V extends Verb> = Verbs[V]["request"];
export type ReplyOf<V extends Verb> = Verbs[V]["reply"];

/** Sends the request of an action, so that it takes effect once. */
export type Send = <V extends Verb>(verb: V, body: RequestOf<V>) => Promise<ReplyOf<V>>;

export type TestEvidence = NonNullable<Task["tests"]>;

/** What can go inside an element. `false`, `null`, `undefined` and `""` draw nothing. */
export type Child = Node | string | number | false | null | undefined | Child[];
export type Attributes = Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>;

/** The colour and the shape with which a state is shown. Each is also a CSS class. */
export type Tone = "good" | "active" | "warn" | "bad" | "neutral";

/** The latest result of a fetch. It has neither field until the first one ends. */
export interface Fetched<T> {
  value?: T;
  error?: string;
}

/** The first message of `/dashboard/feed`, which says who is signed in. */
export interface Viewer {
  workspace: string;
  member: Member;
}

/** Something that waits for the Chief. */
export interface Need {
  kind: "decision" | "review" | "question" | "stuck" | "proposal" | "policy" | "agent" | "gap";
  id: string;
  summary: string;
  /** The command that deals with it. */
  next: string;
}

/** The first half of each update of the feed: the fields of `crewbus status --json` that the page reads. */
export interface Status {
  needs_you: Need[];
  warnings: string[];
  /** How many tasks are in each state. */
  tasks: Partial<Record<TaskState, number>>;
  /** Those that most need attention come first. */
  agents: AgentSnapshot[];
  paused: string[];
  claimed: TaskSummary[];
  leases: Lease[];
  waiters: LeaseWaiter[];
  stacks: StackSummary[];
}

/** The second half of each update of the feed. */
export interface Update {
  questions: OpenEscalation[];
  reviews: TaskSummary[];
  /** An agent can report its state without being registered. */
  registered: Registration[];
  /** The viewer's oldest unread messages. */
  mail: Mail[];
  /** The budgets that stop work, and that no open question is about. */
  spent_budgets: Budget[];
  file_waits: FileWait[];
  /** The events since the last update, newest first. */
  events: FeedEvent[];
  /** Whether events are missing just before those, and just after them. */
  has_gap_before: boolean;
  has_gap_after: boolean;
  /** Where a new connection should go on from. */
  cursor: string;
  /** Whether any task may have changed. */
  moves_tasks: boolean;
}

/** The latest update, which every view is given. */
export interface Overview extends Status, Update {
  /** In milliseconds since the epoch. */
  receivedAt: number;
  /** `registered`, by name. */
  registrations: Map<string, Registration>;
}

export interface Registration extends Pick<RegisteredAgent, "liveness" | "over_budget"> {
  name: string;
}

/** A ready task that cannot start, because of the lease with this fence on this resource. */
export interface FileWait {
  task_id: string;
  title: string;
  target: Target | null;
  resource: string;
  fence: number;
}

export interface OpenEscalation {
  /** `blocks` is how many unfinished tasks wait for the decision. */
  asked: Escalation & { blocks: number };
  /** Who asked, in words. */
  by: string;
  /** One for each of its options. */
  options: OptionDetails[];
}

export interface OptionDetails {
  /** What the bus does if it is chosen, such as "this retries t-1". */
  effect: string | null;
  is_irreversible: boolean;
  needs_note: boolean;
}

/** An event of the ledger, as `/dashboard/feed` and `/dashboard/timeline` send it. */
export interface FeedEvent {
  cursor: string;
  ts: string;
  agent: string;
  /** Who acted in the agent's name, if someone else did. */
  by: string | null;
  service: string;
  kind: string;
  /** The event in words. An event that has none is only drawn in a timeline's chart. */
  text: string | null;
  task: string | null;
  /** The lifecycle state that the agent entered. */
  lifecycle: string | null;
  /** The stack from which a task has shipped. */
  stack?: { repository: string; base: string } | null;
}

/** The reply of `/dashboard/timeline`. */
export interface Timeline {
  /** Newest first. */
  events: FeedEvent[];
  /** Whether looking further back in the ledger could find more. */
  hasEarlier: boolean;
}

/** A task in a list, as `/dashboard/search` sends it. */
export interface TaskRow
  extends Pick<Task, "id" | "title" | "state" | "holder" | "priority" | "shipping" | "reverted_by"> {
  target?: Target | null;
  waits_for?: string[];
  is_critical?: boolean;
}

/** An unfinished task, as `/dashboard/graph` sends it. */
export interface TaskNode extends TaskRow {
  waits_for: string[];
}

/** The reply of `/dashboard/review`. `bus/views/src/review.rs` explains its fields. */
export interface StackReview {
  stack: StackSummary;
  tasks: TaskReview[];
  awaiting_rework: string[];
}

export interface TaskReview extends Pick<Task, "id" | "title" | "criteria" | "created_at" | "summary"> {
  commit: string;
  author: string | null;
  proof: string[];
  risks: { kind: string; label: string; text: string }[];
  diff: DiffSummary | null;
  cost: Usage | null;
  last_rework: ReworkRequest | null;
  needs: string[];
  is_offered: boolean;
  stayed_because: string | null;
}

/** A stretch of one line, as `/dashboard/highlight` sends it. Plain text has an empty style. */
export interface Token {
  length: number;
  style: string;
}

/** The reply of `/dashboard/prompt-changes`. */
export type PromptChanges = Record<"left" | "right", { text: string; is_changed: boolean }[]>;
