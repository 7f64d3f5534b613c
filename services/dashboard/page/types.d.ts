// The types that the page's scripts import. Those of the bus's requests and replies are generated from `schemas/`.
// This file adds the page's own, and the shapes that only the routes under `/dashboard/` send.

import type {
  AgentSnapshot,
  Escalation,
  Lease,
  LeaseWaiter,
  Member,
  Task,
  TaskState,
  TaskSummary,
  Verbs,
} from "./generated.js";

export type * from "./generated.js";

/** A verb that is listed in `requests.json`, such as `delegation/show`. */
export type Verb = keyof Verbs;
export type RequestOf<V extends Verb> = Verbs[V]["request"];
export type ReplyOf<V extends Verb> = Verbs[V]["reply"];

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
  stacks: { repository: string; repository_name: string | null }[];
}

/** The second half of each update of the feed. */
export interface Update {
  questions: OpenEscalation[];
  reviews: TaskSummary[];
  /** The names in the registry. An agent can report its state without being one of them. */
  names: string[];
  /** The events since the last update, newest first. */
  events: FeedEvent[];
  /** Whether any of those events is about a task. */
  movesTasks: boolean;
}

/** The latest update, which every view is given. `receivedAt` is in milliseconds since the epoch. */
export type Overview = Status & Update & { receivedAt: number };

export interface OpenEscalation {
  /** `blocks` is how many unfinished tasks wait for the decision. */
  asked: Escalation & { blocks: number };
  /** Who asked, in words. */
  by: string;
  /** For each option, what the bus does if it is chosen, such as "this retries t-1". */
  effects: (string | null)[];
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
}

/** The reply of `/dashboard/timeline`. */
export interface Timeline {
  /** Newest first. */
  events: FeedEvent[];
  /** Whether looking further back in the ledger could find more. */
  hasEarlier: boolean;
}

/** An unfinished task, as `/dashboard/graph` sends it. A whole `Task` also fits. */
export interface TaskNode extends Pick<Task, "id" | "title" | "state" | "holder" | "priority" | "waits_for"> {
  is_critical?: boolean;
}
