// Generated from `schemas/` by `scripts/generate_types.py`. Do not edit it.

export type Artifact =
  | {
      kind: "transcript";
      fence: number;
    }
  | {
      kind: "checks";
      fence: number;
    }
  | {
      kind: "work";
      fence: number;
    }
  | {
      kind: "diff";
      commit: string;
    }
  | {
      kind: "since_rework";
      commit: string;
    };
export type Priority = "low" | "normal" | "high" | "critical";
export type TaskState = "blocked" | "ready" | "claimed" | "verifying" | "done" | "failed" | "canceled" | "abandoned";
export type Role =
  "agent" | "judge" | "guardrail" | "supervisor" | "operator" | "observer" | "adapter" | "chief" | "guest";

export interface Verbs {
  "artifacts/read": {
    request: {
      id: string;
      artifact: Artifact;
      page?: number;
      skip_lines?: number;
      summary_only?: boolean;
    };
    reply: {
      text: string;
      pages: number;
      summary?: DiffSummary | null;
    };
  };
  "delegation/add": {
    request: {
      title: string;
      to?: string | null;
      needs?: string[];
      after?: string[];
      parent?: string | null;
      files?: string[];
      repository?: string | null;
      repository_name?: string | null;
      base?: string | null;
      check?: string | null;
      check_command?: string | null;
      changes_tests?: boolean;
      criteria?: string | null;
      context?: string | null;
      priority?: Priority | null;
      ttl_ms?: number | null;
      assumes?: string[];
      estimate_ms?: number | null;
      scope?: string | null;
      due?: string | null;
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/approve": {
    request: {
      stack: {
        repository: string;
        base: string;
      };
      tasks: {
        id: string;
        commit: string;
      }[];
    };
    reply: {
      stack?: StackSummary | null;
    };
  };
  "delegation/cancel": {
    request: {
      id: string;
      reason?: string | null;
      dependents?: boolean;
      fence?: number | null;
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/impact": {
    request: {
      groups: string[][];
    };
    reply: {
      counts: number[];
    };
  };
  "delegation/reopen": {
    request: {
      id: string;
      answer?: {
        escalation_id: string;
        question: string;
        label: string;
        description: string;
        note?: string | null;
      } | null;
      restart?: boolean;
      fence?: number | null;
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/reply": {
    request: {
      id: string;
      answer: string;
      fence?: number | null;
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/rework": {
    request: {
      id: string;
      commit?: string | null;
      note?: string | null;
      comments?: LineComment[];
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/show": {
    request: {
      id: string;
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/stop": {
    request: {
      id: string;
      reason?: string | null;
      fence?: number | null;
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/tell": {
    request: {
      id: string;
      text: string;
      fence?: number | null;
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/update": {
    request: {
      id: string;
      title?: string | null;
      context?: string | null;
      files?: string[] | null;
      after?: string[] | null;
      check?: string | null;
      check_command?: string | null;
      changes_tests?: boolean | null;
      priority?: Priority | null;
      due?: string | null;
      no_due?: boolean;
      to?: string | null;
      anyone?: boolean;
      criteria?: string | null;
      fence?: number | null;
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/verify": {
    request: {
      id: string;
      fence: number;
      passed: boolean;
      evidence: string;
      merge?: {
        repository: string;
        branch?: string | null;
        base: string;
        commit: string;
      } | null;
      tests?: {
        ran?: number | null;
        new_count: number;
        new: {
          name: string;
          without_change?: ("fails" | "passes" | "unknown") | null;
        }[];
        changed_files: string[];
        weakened?: string[];
        old_tests_pass?: boolean | null;
      } | null;
      concern?: ("changed_tests" | "intermittent_failure" | "fails_other_check" | "unfinished") | null;
    };
    reply: {
      task: Task;
      overlaps?: {
        task_id: string;
        resource: string;
      }[];
    };
  };
  "delegation/why": {
    request: {
      id: string;
    };
    reply: {
      reasons: string[];
    };
  };
  "escalation/decide": {
    request: {
      id: string;
      label: string;
      note?: string | null;
    };
    reply: {
      escalation: Escalation;
      problems?: string[];
    };
  };
  "lease/force": {
    request: {
      resources: string[];
      fence?: number | null;
    };
    reply: {
      leases: Lease[];
      waiters?: LeaseWaiter[];
      cursor?: string | null;
    };
  };
  "mail/ack": {
    request: {
      message_ids: string[];
    };
    reply: {
      acknowledged: number;
    };
  };
  "mail/send": {
    request: {
      message_id: string;
      timestamp: string;
      from_agent: string;
      to_agent: string;
      message_type:
        | "status_update"
        | "task_complete"
        | "task_failed"
        | "escalation"
        | "blocker_detected"
        | "verification_request"
        | "verification_result"
        | "conflict_alert"
        | "assumption_failed";
      priority?: Priority;
      payload: {
        summary?: string;
        details?: string;
        affected_workstreams?: string[];
        options?: {
          description?: string;
          tradeoffs?: string;
          estimated_effort?: string;
          [k: string]: unknown;
        }[];
        requires_decision?: boolean;
        [k: string]: unknown;
      };
      [k: string]: unknown;
    };
    reply: {
      message: Mail;
      acted: boolean;
    };
  };
  "memory/trust": {
    request: {
      agent_id: string;
    };
    reply: {
      agent_id: string;
      kinds: {
        [k: string]: Confidence;
      };
    };
  };
  "ofp/list": {
    request: {
      cursor?: string | null;
    };
    reply: {
      conversations: Conversation[];
      cursor?: string | null;
    };
  };
  "ofp/show": {
    request: {
      id: string;
      after?: number;
      as_envelopes?: boolean;
    };
    reply: {
      conversation: Conversation;
      lines: {
        number: number;
        at: string;
        from: string;
        to?: string | null;
        event: {
          eventType:
            | "utterance"
            | "invite"
            | "acceptInvite"
            | "declineInvite"
            | "uninvite"
            | "bye"
            | "getManifests"
            | "publishManifests"
            | "requestFloor"
            | "grantFloor"
            | "revokeFloor"
            | "yieldFloor";
          to?: {
            speakerUri?: string | null;
            serviceUrl?: string | null;
            private?: boolean;
          } | null;
          reason?: string | null;
          parameters?: {
            [k: string]: unknown;
          };
        };
        is_approved: boolean;
        fate: "passed" | "delegated" | "dropped";
        heard_by: string[];
        why?: string | null;
      }[];
      after: number;
      envelopes?: unknown[];
    };
  };
  "prompts/history": {
    request: {
      prompt_id: string;
    };
    reply: {
      versions: PromptVersion[];
    };
  };
  "prompts/list": {
    request: {
      cursor?: string | null;
    };
    reply: {
      prompts: PromptSummary[];
      cursor?: string | null;
    };
  };
  "registry/definition": {
    request: {
      name: string;
      revision?: number | null;
    };
    reply: {
      agent: RegisteredAgent;
      definition: {
        agent_id: string;
        name?: string | null;
        title?: string | null;
        description?: string | null;
        instructions?: string | null;
        version?: string | null;
        runtime?: string | null;
        provider?: string | null;
        model?: string | null;
        tool_set?: string[];
        prompt_set?: string[];
        calibration_profile?: {
          [k: string]: number;
        };
        features?: {
          feature_id: string;
          description: string;
        }[];
        memory_config?: string | null;
        eval_suite?: string | null;
        business_function?: string | null;
        capabilities?: string[];
        permissions?: {
          canCreateAgents?: boolean;
          canAssignTasks?: boolean;
          canEditSkills?: boolean;
          canEditAgentFiles?: boolean;
          canSpend?: boolean;
          canCommitToRepo?: boolean;
          canOpenPullRequests?: boolean;
          canCallExternalTools?: boolean;
        };
        autonomy?: "restricted" | "supervised" | "full";
        scope?: string | null;
        targets?: string[] | null;
        budget?: {
          intervalUnit: "month" | "unlimited";
          capCents: number;
          currency?: string;
          allowOverage?: boolean;
        } | null;
        pause_after_failures?: number | null;
        schedule?: string | null;
        idle_behavior?: "propose" | "noop" | "observe";
        interactive?: boolean;
        skills?: {
          slug: string;
          injectIntoAgent?: boolean;
          priority?: number;
        }[];
        max_skill_context_tokens?: number;
        metadata?: {
          [k: string]: unknown;
        };
      };
      format: "definition" | "manifest" | "template" | "subagent" | "generated";
      definition_path?: string | null;
      revision: number;
      applied_by: string;
      applied_at: string;
      skills: {
        slug: string;
        text: string;
        tokens: number;
        by: string;
      }[];
      unbound: string[];
      evidence: {
        since: string;
        last_active_at?: string | null;
        calibration_profile: {
          [k: string]: number;
        };
        current: {
          from: string;
          to: string;
          kinds: {
            [k: string]: {
              decisions?: number;
              errors?: number;
              accepted?: number;
              corrected?: number;
            };
          };
        };
        recovery: {
          from: string;
          to: string;
          kinds: {
            [k: string]: {
              decisions?: number;
              errors?: number;
              accepted?: number;
              corrected?: number;
            };
          };
        }[];
        thresholds: {
          ghost_activity_days?: number;
          degraded_to_disabled_days?: number;
          calibration_window_days?: number;
          recovery_windows?: number;
          min_samples?: number;
          error_rate?: number;
          recovery_accuracy?: number;
          disable_error_rate?: number;
          disable_accuracy?: number;
          trust?: number;
          judge_accuracy?: number;
          promote_after?: number;
        };
      };
      transition?: {
        from_state: "active" | "degraded" | "disabled" | "retired";
        to_state: "active" | "degraded" | "disabled" | "retired";
        trigger:
          | "calibration_degradation"
          | "error_rate_exceeded"
          | "ghost_detection"
          | "recovery"
          | "degraded_too_long"
          | "auto_disable"
          | "re_enabled"
          | "retirement"
          | "registry_deletion";
        timestamp: string;
        autonomy: "restricted" | "supervised" | "full";
        reason: string;
        disable_reason?: string | null;
        re_enable_reason?: string | null;
        retire_reason?: string | null;
        reviewer?: string | null;
        evidence?: {
          since: string;
          last_active_at?: string | null;
          calibration_profile: {
            [k: string]: number;
          };
          current: {
            from: string;
            to: string;
            kinds: {
              [k: string]: {
                decisions?: number;
                errors?: number;
                accepted?: number;
                corrected?: number;
              };
            };
          };
          recovery: {
            from: string;
            to: string;
            kinds: {
              [k: string]: {
                decisions?: number;
                errors?: number;
                accepted?: number;
                corrected?: number;
              };
            };
          }[];
          thresholds: {
            ghost_activity_days?: number;
            degraded_to_disabled_days?: number;
            calibration_window_days?: number;
            recovery_windows?: number;
            min_samples?: number;
            error_rate?: number;
            recovery_accuracy?: number;
            disable_error_rate?: number;
            disable_accuracy?: number;
            trust?: number;
            judge_accuracy?: number;
            promote_after?: number;
          };
        } | null;
      } | null;
    };
  };
  "registry/enable": {
    request: {
      name: string;
      reason?: string | null;
    };
    reply: {
      agent: RegisteredAgent;
    };
  };
  "registry/pause": {
    request: {
      name: string;
      reason?: string | null;
    };
    reply: {
      agent: RegisteredAgent;
    };
  };
  "registry/resume": {
    request: {
      name: string;
      reason?: string | null;
    };
    reply: {
      agent: RegisteredAgent;
    };
  };
  "status/govern": {
    request: {
      agent_id: string;
      to: "normal" | "sandboxed" | "quarantined" | "policy-violation" | "under-review";
      reason?: string | null;
    };
    reply: {
      agent: AgentSnapshot;
    };
  };
  "status/report": {
    request: {
      aspVersion: string;
      type: "register" | "heartbeat" | "state_change" | "floor_change" | "deregister";
      agentId: string;
      eventId: string;
      seq: number;
      ts: string;
      source?: "self" | "supervisor" | "guardrail" | "operator" | "peer" | "server";
      reason?: string;
      ext?: {
        [k: string]: unknown;
      };
      [k: string]: unknown;
    };
    reply: {
      accepted: number;
      applied: boolean;
    };
  };
  "usage/amend": {
    request: {
      id: string;
      change: "remove" | "extend" | "waive";
      extra?: number | null;
    };
    reply: {
      budgets: Budget[];
      cursor?: string | null;
    };
  };
  "usage/budgets": {
    request: {
      cursor?: string | null;
    };
    reply: {
      budgets: Budget[];
      cursor?: string | null;
    };
  };
  "usage/cost": {
    request: {
      from?: string | null;
      to?: string | null;
      agent_id?: string | null;
      task_id?: string | null;
      by?: ("day" | "agent" | "kind" | "model" | "task" | "prompt" | "tool" | "version" | "runtime")[];
    };
    reply: {
      rows: Usage[];
      total: Usage;
    };
  };
  "usage/tasks": {
    request: {
      from?: string | null;
      to?: string | null;
      agent_id?: string | null;
      task_id?: string | null;
      cursor?: string | null;
    };
    reply: {
      workers: {
        agent_id: string;
        model: string;
        accepted: number;
        rejected: number;
        cost_usd?: number | null;
        accepted_usd?: number | null;
        rejected_usd?: number | null;
        review_usd?: number | null;
        other_usd?: number | null;
        per_accepted_usd?: number | null;
        unpriced_tokens: number;
        estimated_usd: number;
      }[];
      tasks: {
        task_id: string;
        agent_id: string;
        model: string;
        accepted: number;
        rejected: number;
        cost_usd?: number | null;
        accepted_usd?: number | null;
        rejected_usd?: number | null;
        review_usd?: number | null;
        other_usd?: number | null;
        per_accepted_usd?: number | null;
        unpriced_tokens: number;
        estimated_usd: number;
      }[];
      cursor?: string | null;
      total: OutcomeCosts;
    };
  };
}
export interface DiffSummary {
  file_count: number;
  added_lines: number;
  removed_lines: number;
  binary_count: number;
  files: {
    path: string;
    kind: "code" | "test" | "documentation" | "generated";
  }[];
  is_cut: boolean;
  protected: string[];
  new_dependencies: string[];
}
export interface Task {
  id: string;
  title: string;
  state: TaskState;
  holder?: string | null;
  fence?: number | null;
  ttl_ms?: number | null;
  attempts: number;
  chain: string[];
  delegator: string;
  origin?: {
    task_id: string;
    title: string;
    criteria?: string | null;
    hops: number;
  } | null;
  to?: string | null;
  needs?: string[];
  scope?: string | null;
  read_only?: boolean;
  over_budget?: string | null;
  priority: Priority;
  estimate_ms?: number | null;
  due?: string | null;
  assumes?: string[];
  held_by?: string[];
  repository?: string | null;
  repository_name?: string | null;
  base?: string | null;
  files: string[];
  named_files?: number | null;
  check?: string | null;
  check_command?: string | null;
  changes_tests?: boolean;
  criteria?: string | null;
  context?: string | null;
  after: string[];
  parents: string[];
  waits_for: string[];
  questions: string[];
  deferred: boolean;
  created_at: string;
  deadline?: string | null;
  trace?: string | null;
  progress?: string | null;
  profile?: {
    model?: string | null;
    prompt_versions?: {
      prompt_id: string;
      version: number;
    }[];
    role?: string | null;
    definition_revision?: number | null;
  } | null;
  submission?: Submission | null;
  history: Attempt[];
  decisions: {
    escalation_id: string;
    question: string;
    label: string;
    description: string;
    note?: string | null;
  }[];
  inquiries?: {
    asked_by: string;
    question: string;
    answered_by?: string | null;
    answer?: string | null;
  }[];
  notes?: {
    kind: "message" | "approval" | "stop" | "cancel";
    by: string;
    text: string;
    fence?: number | null;
    at: string;
  }[];
  reworks?: ReworkRequest[];
  summary?: string | null;
  sent_back_for?: ("changed_tests" | "intermittent_failure" | "fails_other_check" | "unfinished")[];
  tests?: {
    ran?: number | null;
    new_count: number;
    new: {
      name: string;
      without_change?: ("fails" | "passes" | "unknown") | null;
    }[];
    changed_files: string[];
    weakened?: string[];
    old_tests_pass?: boolean | null;
  } | null;
  result?: string | null;
  chore?: {
    cause: "red_base" | "base_conflict" | "revert";
    commit: string;
    on_base?: boolean;
    reverts?: string | null;
  } | null;
  merged?: {
    repository: string;
    branch?: string | null;
    base: string;
    commit: string;
  } | null;
  patch_of?: string | null;
  shipping?: ("unshipped" | "handed_over" | "shipped" | "rework" | "taken_out") | null;
  shipped_in?: string | null;
  lost_workers?: number | null;
  returns?: number | null;
  reverted_by?: string | null;
}
export interface Submission {
  commit?: string | null;
  summary?: string | null;
  evidence?: FixEvidence | null;
  approved_by?: string | null;
  needs_review?: string | null;
  for_chief?: boolean;
  held_for?: ("changed_tests" | "intermittent_failure" | "fails_other_check" | "unfinished")[];
  files_released?: boolean;
}
export interface FixEvidence {
  before: string;
  after: string;
}
export interface Attempt {
  agent: string;
  fence: number;
  outcome:
    | "passed"
    | "failed"
    | "rejected"
    | "lost"
    | "blocked"
    | "released"
    | "canceled"
    | "returned"
    | "setup_failed"
    | "taken"
    | "hindered";
  output: string;
  commit?: string | null;
  verified_by?: string | null;
  evidence?: FixEvidence | null;
  profile?: {
    model?: string | null;
    prompt_versions?: {
      prompt_id: string;
      version: number;
    }[];
    role?: string | null;
    definition_revision?: number | null;
  } | null;
  ended_at: string;
}
export interface ReworkRequest {
  fence: number;
  commit: string;
  note?: string | null;
  comments: LineComment[];
  at: string;
}
export interface LineComment {
  path: string;
  line: number;
  is_removed?: boolean;
  quote?: string;
  text: string;
}
export interface StackSummary {
  repository: string;
  base: string;
  repository_name?: string | null;
  is_primary: boolean;
  base_commit?: string | null;
  head?: string | null;
  revision: number;
  is_stale: boolean;
  unshipped: number;
  handed_over: number;
  offer?: {
    number: number;
    commit: string;
    is_approved: boolean;
    has_lapsed: boolean;
    is_checked: boolean;
    replays: number;
    problem?: string | null;
  } | null;
  triage?: string | null;
  is_in_doubt: boolean;
  problem?:
    | (
        | {
            kind: "base_missing";
            replacement?: string | null;
          }
        | {
            kind: "error";
            cause: string;
          }
      )
    | null;
  stray_commits?: string[];
  untried_tests?: string | null;
  old_branch?: {
    head: string;
    shipped?: string | null;
    approved?: string | null;
  } | null;
}
export interface Escalation {
  state: "open" | "decided" | "withdrawn";
  count: number;
  decision?: {
    label: string;
    note?: string | null;
    decided_by: string;
    decided_at: string;
  } | null;
  raised_at: string;
  askers: {
    agent: string;
    escalation_id: string;
    task_id?: string | null;
  }[];
  remind_at: string;
  reminders: number;
  used_at?: string | null;
  escalation_id: string;
  timestamp: string;
  from_agent: string;
  escalation_type:
    | "prioritization_decision"
    | "scope_change"
    | "external_dependency_failure"
    | "timeline_impact"
    | "irreversible_action_approval"
    | "budget_exceeded"
    | "repeated_failure"
    | "shippability_assessment";
  situation: {
    summary: string;
    impact: string;
    root_cause?: string | null;
    what_has_been_tried?: string | null;
    [k: string]: unknown;
  };
  options: EscalationOption[];
  recommendation?: string | null;
  deadline_for_decision?: string | null;
  task_id?: string | null;
  topic?: string | null;
  affects?: string[];
  target?: Target | null;
  [k: string]: unknown;
}
export interface EscalationOption {
  label: string;
  description: string;
  tradeoff: string;
  estimated_time?: string | null;
  risk_level?: ("low" | "medium" | "high") | null;
  carries_out?: (
    | {
        action: "retry";
        task_id: string;
      }
    | {
        action: "reassign";
        task_id: string;
        to?: string | null;
      }
    | {
        action: "cancel";
        task_id: string;
      }
    | {
        action: "prioritize";
        task_id: string;
        priority: Priority;
      }
    | {
        action: "reschedule";
        task_id: string;
        due?: string | null;
      }
    | {
        action: "move_date";
        from: string;
        to: string;
      }
    | {
        action: "postpone";
        task_id: string;
        after: string;
      }
    | {
        action: "verify";
        task_id: string;
        fence: number;
        passed: boolean;
      }
    | {
        action: "resume";
        assumption_id: string;
      }
    | {
        action: "abandon";
        assumption_id: string;
      }
    | {
        action: "unbench";
        failure: string;
      }
    | {
        action: "merge";
        repository: string;
        commit: string;
        base?: string | null;
        offer?: number | null;
      }
    | {
        action: "settle";
        stack: {
          repository: string;
          base: string;
        };
        answer:
          | {
              kind: "landed";
            }
          | {
              kind: "not_landed";
            }
          | {
              kind: "restore";
            }
          | {
              kind: "forget";
            }
          | {
              kind: "adopt";
              commit: string;
            }
          | {
              kind: "move";
              to: string;
            }
          | {
              kind: "drop";
            };
      }
    | {
        action: "enable";
        name: string;
      }
    | {
        action: "retire";
        name: string;
      }
    | {
        action: "amend_budget";
        id: string;
        change: "remove" | "extend" | "waive";
      }
    | {
        action: "roll_back";
        prompt_id: string;
        version: number;
      }
  )[];
  [k: string]: unknown;
}
export interface Target {
  repository: string;
  repository_name?: string | null;
  base?: string | null;
}
export interface Lease {
  holder: string;
  resources: string[];
  fence: number;
  ttl_ms?: number | null;
  shared?: boolean;
  since: string;
  run?: string | null;
  task_id?: string | null;
  revoked?: boolean;
  place?: {
    host: string;
    worktree: string;
  } | null;
}
export interface LeaseWaiter {
  agent: string;
  resources: string[];
  shared: boolean;
  since: string;
  run?: string | null;
}
export interface Mail {
  message_id: string;
  timestamp: string;
  from_agent: string;
  to_agent: string;
  message_type:
    | "status_update"
    | "task_complete"
    | "task_failed"
    | "escalation"
    | "blocker_detected"
    | "verification_request"
    | "verification_result"
    | "conflict_alert"
    | "assumption_failed";
  priority?: Priority | null;
  payload: {
    summary?: string | null;
    details?: string | null;
    affected_workstreams?: string[] | null;
    options?:
      | {
          description?: string | null;
          tradeoffs?: string | null;
          estimated_effort?: string | null;
          [k: string]: unknown;
        }[]
      | null;
    requires_decision?: boolean | null;
    [k: string]: unknown;
  };
  [k: string]: unknown;
}
export interface Confidence {
  confidence?: number | null;
  samples: number;
  standing: "authoritative" | "advisory" | "quarantined";
}
export interface Conversation {
  id: string;
  opened_by: string;
  convener?: string | null;
  seats: {
    name: string;
    state:
      | "not-joined"
      | "invited"
      | "joined"
      | "requesting-floor"
      | "has-floor"
      | "yielded"
      | "floor-revoked"
      | "left";
    has_rights: boolean;
  }[];
  turns: number;
  max_turns: number;
  lines: number;
  last_at: string;
  delegated?: number | null;
  closed?: string | null;
  source?: {
    task_id: string;
    chain: string[];
    origin?: {
      task_id: string;
      title: string;
      criteria?: string | null;
      hops: number;
    } | null;
    trace?: string | null;
  } | null;
}
export interface PromptVersion {
  prompt_id: string;
  version: number;
  stage: "staged" | "blocked" | "candidate" | "live" | "superseded" | "rolled_back";
  base?: {
    prompt_id: string;
    version: number;
  } | null;
  rollback_threshold: number;
  eval_suite?: string | null;
  changelog?: string | null;
  share?: number | null;
  staged_at: string;
  deployed_at?: string | null;
  reason?: string | null;
  gate?: {
    run_id: number;
    passed: boolean;
    summary: string;
    file?: string | null;
  } | null;
  results: {
    decisions?: number;
    errors?: number;
    accepted?: number;
    corrected?: number;
  };
}
export interface PromptSummary {
  prompt_id: string;
  live?: PromptVersion | null;
  candidate?: number | null;
  latest: number;
  latest_stage: "staged" | "blocked" | "candidate" | "live" | "superseded" | "rolled_back";
  root: string;
}
export interface RegisteredAgent {
  agent_id: string;
  capabilities: string[];
  agent_task?: {
    agent_id: string;
    role: string;
    capabilities: string[];
    constraints: {
      max_iterations?: number | null;
      timeout_seconds?: number | null;
      max_failures?: number | null;
      before_and_after?: boolean;
      isolated?: boolean;
      [k: string]: unknown;
    };
    success_criteria: string[];
  } | null;
  liveness: "active" | "degraded" | "disabled" | "retired";
  governance: string;
  paused: boolean;
  reason?: string | null;
  added_at: string;
  autonomy: "restricted" | "supervised" | "full";
  over_budget?: string | null;
  definition_path?: string | null;
  format: "definition" | "manifest" | "template" | "subagent" | "generated";
  revision: number;
  runtime?: string | null;
  staged_tools?: string[];
  staged_removals?: string[];
  decides: boolean;
  last_decision_at?: string | null;
}
export interface AgentSnapshot {
  agentId: string;
  name: string;
  version?: string | null;
  protocols: string[];
  capabilities: string[];
  ext?: {
    [k: string]: unknown;
  } | null;
  run: string;
  heartbeatIntervalSec: number;
  stallAfterSec?: number | null;
  lifecycle: string;
  lifecycleReason?: string | null;
  health: string;
  healthSelfReported: string;
  peerHealth?: {
    state: string;
    reason?: string | null;
    ts: string;
  } | null;
  governance: string;
  governanceSetBy: "self" | "supervisor" | "guardrail" | "operator" | "peer" | "server";
  tasks: {
    [k: string]: string;
  };
  conversations: {
    [k: string]: {
      state: string;
      role?: string | null;
      mediated?: boolean;
    };
  };
  metrics: {
    [k: string]: unknown;
  };
  activity?: string | null;
  progressSeq?: number | null;
  stale: boolean;
  monitored: boolean;
  lastEventAgeSec: number;
  reportedBy: string;
  healthUrl?: string | null;
  peerReports: {
    [k: string]: {
      state: string;
      reason?: string | null;
      ts: string;
    };
  };
  governanceHistory: {
    to: string;
    source: "self" | "supervisor" | "guardrail" | "operator" | "peer" | "server";
    by: string;
    reason?: string | null;
    ts: string;
  }[];
  quarantineEnforced: boolean;
  guardrailGap: boolean;
  floorSince: {
    [k: string]: string;
  };
}
export interface Budget {
  id: string;
  agent_id?: string | null;
  task_id?: string | null;
  unit: "tokens" | "usd" | "ms";
  period: "day" | "month" | "total";
  limit: number;
  warn_only: boolean;
  ends_at?: string | null;
  spent: number;
  extra: number;
  waived: boolean;
  unpriced_tokens: number;
  state: "ok" | "warning" | "exceeded";
  is_known_blind: boolean;
}
export interface Usage {
  day?: string | null;
  agent_id?: string | null;
  kind?: string | null;
  model?: string | null;
  task_id?: string | null;
  prompt_version?: string | null;
  tool_id?: string | null;
  version?: string | null;
  runtime?: string | null;
  tokens_in?: number;
  tokens_out?: number;
  tokens_cache_read?: number;
  tokens_cache_write?: number;
  tokens_reasoning?: number;
  cost_usd?: number | null;
  unpriced_tokens: number;
  running_ms: number;
  estimated_usd?: number;
}
export interface OutcomeCosts {
  accepted: number;
  rejected: number;
  cost_usd?: number | null;
  accepted_usd?: number | null;
  rejected_usd?: number | null;
  review_usd?: number | null;
  other_usd?: number | null;
  per_accepted_usd?: number | null;
  unpriced_tokens: number;
  estimated_usd: number;
}
export interface Member {
  name: string;
  roles: Role[];
  agent_ids: string[];
  tokens: number;
  generation: number;
  isolated?: boolean;
}
export interface OutcomeCosts1 {
  accepted: number;
  rejected: number;
  cost_usd?: number | null;
  accepted_usd?: number | null;
  rejected_usd?: number | null;
  review_usd?: number | null;
  other_usd?: number | null;
  per_accepted_usd?: number | null;
  unpriced_tokens: number;
  estimated_usd: number;
}
export interface TaskSummary {
  id: string;
  title: string;
  state: TaskState;
  holder?: string | null;
  fence?: number | null;
  target?: Target | null;
  note?: string | null;
  is_asking?: boolean;
}
