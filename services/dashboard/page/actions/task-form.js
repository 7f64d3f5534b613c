// Adding a task, and editing one.

/** @import { Priority, Target, Task } from "../types.js" */

import { pathOf, targetName } from "../components.js";
import { CHIEF_ONLY, dialogButton, textField } from "../controls.js";
import { el } from "../dom.js";
import { homeTarget } from "../session.js";
import { store } from "../store.js";
import { latestFence, TASK_AUTHORS, versionOf } from "./tasks.js";

/** @type {Priority[]} */
const PRIORITIES = ["low", "normal", "high", "critical"];
const FILES_LABEL = "Files, as paths or globs from the top of the repository";
/** A line break, or a comma that is not inside the braces of a glob such as `*.{js,ts}`. */
const FILE_SEPARATOR = /\n|,(?![^{}\n]*\})/;
const ABSOLUTE_PATH = /^([/\\~]|[A-Za-z]:[/\\])/;

/**
 * @typedef {object} TaskForm
 * @property {string} title
 * @property {string} [target] A `Target`, as JSON.
 * @property {string} [criteria]
 * @property {string} [context]
 * @property {string} [files]
 * @property {string} [after]
 * @property {Priority} priority
 */

export function addTaskButton() {
  return dialogButton({
    label: "Add a task",
    target: "",
    roles: TASK_AUTHORS,
    style: "primary",
    title: "Add a task",
    submitLabel: "Add",
    body() {
      const targets = knownTargets();
      return [
        textField("Title", "title", { required: true, maxlength: 500 }),
        targets.length > 0
          ? targetField(targets)
          : el("p.muted", {}, "No crew has run yet, so it names no repository."),
        textField("Done when", "criteria", { rows: 2 }),
        targets.length > 0 && textField(FILES_LABEL, "files", { rows: 2 }),
        orderFields("", "normal"),
      ];
    },
    async run(send, /** @type {TaskForm} */ { target, files, after, ...text }) {
      /** @type {Target | undefined} */
      const chosen = target && JSON.parse(target);
      const lists = { files: parseFiles(files, chosen?.repository), after: parseIds(after) };
      const { task } = await send("delegation/add", { ...text, ...lists, ...chosen });
      return chosen ? `Added ${task.id}, for ${targetName(chosen)}` : `Added ${task.id}`;
    },
  });
}

/**
 * It sends only the fields that were changed, so that it undoes nobody else's edit.
 * @param {Task} task
 */
export function editTaskButton(task) {
  const { id, repository } = task;
  const ownFiles = task.files.filter((file) => file.startsWith(`file:${repository}/`));
  const otherResources = task.files.filter((file) => !ownFiles.includes(file));
  const before = { files: ownFiles.map(pathOf).join("\n"), after: task.after.join(", ") };
  const effect = "New files or blockers restart the running attempt. New text reaches only the next one.";
  return dialogButton({
    label: "Edit",
    target: versionOf(task),
    roles: CHIEF_ONLY,
    title: `Edit ${id}`,
    submitLabel: "Save",
    body: () => [
      textField("Title", "title", { required: true, maxlength: 500, value: task.title }),
      textField("Done when", "criteria", { rows: 2, value: task.criteria ?? "" }),
      textField("Context", "context", { rows: 3, value: task.context ?? "" }),
      repository && textField(FILES_LABEL, "files", { rows: 2, value: before.files }),
      orderFields(before.after, task.priority),
      task.holder && el("p.muted", {}, effect),
    ],
    async run(send, /** @type {TaskForm} */ form) {
      /** @type {(typed: string | undefined, old: string | null | undefined) => string | undefined} */
      const ifChanged = (typed = "", old) => (typed === (old ?? "").trim() ? undefined : typed);
      const files = ifChanged(form.files, before.files);
      const after = ifChanged(form.after, before.after);
      await send("delegation/update", {
        id,
        fence: latestFence(task),
        title: ifChanged(form.title, task.title),
        criteria: ifChanged(form.criteria, task.criteria),
        context: ifChanged(form.context, task.context),
        files: files === undefined ? undefined : [...otherResources, ...parseFiles(files, repository)],
        after: after === undefined ? undefined : parseIds(after),
        priority: form.priority === task.priority ? undefined : form.priority,
      });
      return `${id} is changed`;
    },
  });
}

/** The branch that the page was opened from, and those that a crew works for. */
function knownTargets() {
  const home = homeTarget();
  const stacks = store.overview?.stacks ?? [];
  const served = stacks.map(({ repository, repository_name, base }) => ({ repository, repository_name, base }));
  const others = served.filter((target) => target.repository !== home?.repository || target.base !== home.base);
  return home ? [home, ...others] : others;
}

/**
 * With several to choose from, none is preselected unless the page was opened from it.
 * @param {Target[]} targets
 */
function targetField(targets) {
  const mustChoose = targets.length > 1 && !homeTarget();
  const options = targets.map((target) => el("option", { value: JSON.stringify(target) }, targetName(target)));
  const select = el("select", { name: "target", required: true }, mustChoose && el("option", { value: "" }), options);
  return el("label", {}, "Branch and repository", select);
}

/**
 * @param {string} after
 * @param {Priority} selected
 */
function orderFields(after, selected) {
  const priorities = PRIORITIES.map((priority) => el("option", { selected: priority === selected }, priority));
  return el(
    "div.field-pair",
    {},
    textField("After tasks", "after", { placeholder: "t-1, t-2", value: after }),
    el("label", {}, "Priority", el("select", { name: "priority" }, priorities)),
  );
}

/**
 * @param {string | undefined} text
 * @param {string | null | undefined} repository
 */
function parseFiles(text = "", repository) {
  const paths = text.split(FILE_SEPARATOR).map((path) => path.trim().replace(/^(["'`])(.*)\1$/, "$2"));
  const absolute = paths.find((path) => ABSOLUTE_PATH.test(path));
  if (absolute)
    throw new Error(`${absolute} is an absolute path. Write it from the top of the repository, as in src/app.`);
  return paths.filter(Boolean).map((path) => `file:${repository}/${path}`);
}

/** @param {string | undefined} text */
function parseIds(text = "") {
  return text.split(/[\s,]+/).filter(Boolean);
}
