// What the page shows, and the one way to change it.

const tables = readTables(byId("tables").textContent);
const plans = tables.plans;
const planWithRole = (role) => plans.find((plan) => plan.role === role);
const offloads = (plan) => plan.totals.host > 0;

// The layers of the timeline, bottom first. A workspace counts as temporary, and an offloaded buffer only while it is
// on the card.
const LAYERS = ["gradient", "output", "saved", "offloaded", "recomputed", "temporary"];
const layerOf = (buffer) => (buffer.use === "workspace" ? "temporary" : buffer.use);

const state = {
  plan: null,
  // The plan to compare it with.
  other: null,
  // The index of a task.
  moment: 0,
  // Null, or a `kind` with what names it: a tensor's or a node's `name`, a module's `path`, a kernel's `task`.
  selection: null,
  // The view that made the selection, which need not move to show it.
  source: null,
  // What the selection comes to in this plan: tasks, and names of tensors.
  tasks: new Set(),
  tensors: new Set(),
};

// Each is told which fields of the state have changed.
const views = [];

// `changes` has the bytes that arrive on the card at each task, less those that leave.
function addChanges(changes, {bytes, first, until, absences}) {
  changes[first] += bytes;
  changes[until + 1] -= bytes;
  for (const {freed, issued} of absences) {
    changes[freed] -= bytes;
    changes[issued] += bytes;
  }
}

function addLevels(schedule) {
  const levels = new Map(LAYERS.map((layer) => [layer, new Float64Array(schedule.tasks.length + 1)]));
  for (const buffer of schedule.buffers) addChanges(levels.get(layerOf(buffer)), buffer);
  for (const level of levels.values()) {
    for (let i = 1; i < level.length; i++) level[i] += level[i - 1];
  }
  const live = schedule.tasks.map((_, i) => sum(LAYERS, (layer) => levels.get(layer)[i]));
  return {...schedule, levels, live, peakAt: Math.max(0, live.indexOf(greatest(live, (bytes) => bytes)))};
}

const schedules = new Map();

function scheduleOf(plan) {
  if (!schedules.has(plan.schedule)) {
    schedules.set(plan.schedule, addLevels(readSchedule(tables, byId(`schedule-${plan.schedule}`).textContent)));
  }
  return schedules.get(plan.schedule);
}

const isAbsent = (buffer, moment) => buffer.absences.some(({freed, issued}) => freed <= moment && moment < issued);

// On the card. Largest first.
function aliveAt(schedule, moment) {
  const alive = schedule.buffers.filter((buffer) =>
    buffer.first <= moment && moment <= buffer.until && !isAbsent(buffer, moment));
  return alive.sort((a, b) => b.bytes - a.bytes);
}

const tensorsWithFate = (entries, fate) => entries.filter((entry) => entry.fate === fate).map(({tensor}) => tensor);

function recomputedNames(schedule) {
  const runs = schedule.tasks.flatMap((task) => task.runs);
  return new Set(runs.filter((run) => run.role === "recomputed").map((run) => run.node.name));
}

const passOf = (task) => (task.backward ? "backward" : "forward");
const scopeOf = (tensor) => (tensor.node ? tensor.node.scope : "");

// "h.3.mlp" becomes "h.*.mlp".
const withLayersMerged = (scope) => scope.replace(/(^|\.)\d+(?=\.|$)/g, "$1*");

// A selected module includes those inside it, unless it is `exact`, as the rows of the totals are.
function isInModule(scope, {path, exact}) {
  const matches = (text) => text === path || (!exact && text.startsWith(`${path}.`));
  return matches(scope) || matches(withLayersMerged(scope));
}

function resolve(selection, schedule) {
  if (!selection) return {tasks: [], tensors: []};
  if (selection.kind === "kernel") {
    const {task} = selection;
    return {tasks: [task], tensors: [...task.inputs, ...task.outputs].map((buffer) => buffer.tensor.name)};
  }
  if (selection.kind === "tensor") {
    const buffers = schedule.buffers.filter((buffer) => buffer.tensor && buffer.tensor.name === selection.name);
    const tasks = buffers.flatMap((buffer) => [schedule.tasks[buffer.first], ...buffer.readers]);
    return {tasks, tensors: [selection.name]};
  }
  const matches = (node) =>
    (selection.kind === "node" ? node.name === selection.name : isInModule(node.scope, selection));
  const made = schedule.buffers.filter(({tensor}) => tensor && tensor.node && matches(tensor.node));
  return {
    tasks: schedule.tasks.filter((task) => task.runs.some((run) => matches(run.node))),
    tensors: made.map((buffer) => buffer.tensor.name),
  };
}

function update(changes) {
  if (changes.plan) {
    const kept = state.selection && state.selection.kind !== "kernel" ? state.selection : null;
    changes = {moment: scheduleOf(changes.plan).peakAt, selection: kept, source: null, ...changes};
  }
  Object.assign(state, changes);
  const {tasks, tensors} = resolve(state.selection, scheduleOf(state.plan));
  state.tasks = new Set(tasks);
  state.tensors = new Set(tensors);
  for (const view of views) view(new Set(Object.keys(changes)));
}

function select(selection, source = null) {
  update({selection, source, ...(selection && selection.task ? {moment: selection.task.index} : {})});
}

const selectTensor = (tensor, source) => select({kind: "tensor", name: tensor.name, tensor}, source);

function planName(plan) {
  const peak = formatSize(plan.totals.peak);
  return {
    chosen: `As asked: ${peak}`,
    everything: `Saving everything: ${peak}`,
    pytorch: `PyTorch’s cut: ${peak}`,
    frontier: `Peak ${peak}, ${formatSeconds(plan.totals.seconds)}`,
    base: `Distance base ${plan.base}: ${peak}`,
  }[plan.role] + (offloads(plan) ? `, ${formatSize(plan.totals.host)} offloaded` : "");
}

// Fills a select element with every plan, and has it set one field of the state.
function offerPlans(element, field) {
  const group = (title, roles) => {
    const members = plans.filter((plan) => roles.includes(plan.role));
    return html("optgroup", {label: title},
      members.map((plan) => html("option", {value: plans.indexOf(plan)}, planName(plan))));
  };
  show(element, group("Main", ["chosen", "everything", "pytorch"]), group("Within a peak budget", ["frontier"]),
    group("With no budget", ["base"]));
  element.addEventListener("change", () => update({[field]: plans[element.value]}));
  views.push(() => {
    element.value = plans.indexOf(state[field]);
  });
}

// The budget that was asked for, or typed into "Fit in".
const budget = {bytes: Number(plans[0].options["peak-memory"])};
