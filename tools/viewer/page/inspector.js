// The side panel: what is selected, and what is alive at the moment.

const ALIVE_AT_A_TIME = 100;
const MOST_LINKS = 12;
let aliveLimit = ALIVE_AT_A_TIME;

function memoryRow(buffer, index) {
  const {tensor, bytes} = buffer;
  const scope = tensor ? scopeOf(tensor) : "";
  return listRow("div", index, {
    class: `memory${tensor && state.tensors.has(tensor.name) ? " selected" : ""}`,
    role: "button",
    title: tensor ? `${tensor.name}, ${buffer.use}${scope && `, in ${scope}`}` : undefined,
    "data-key": tensor ? tensor.name : undefined,
    onclick: () => tensor && selectTensor(tensor),
  }, swatch(layerOf(buffer)), html("span", {class: "name"}, tensor ? tensor.name : "workspace"),
  html("data", {value: bytes}, formatSize(bytes)),
  html("span", {class: "hint"}, tensor ? formatType(tensor) : "the kernel’s scratch memory",
    scope && ` · ${endOf(scope, 22)}`));
}

function showMoment() {
  const schedule = scheduleOf(state.plan);
  const task = schedule.tasks[state.moment];
  byId("moment").hidden = !task;
  if (!task) return;
  const alive = aliveAt(schedule, state.moment);
  const live = schedule.live[state.moment];
  const absent = sum(schedule.buffers.filter((buffer) => isAbsent(buffer, state.moment)), (buffer) => buffer.bytes);
  const more = () => {
    aliveLimit += 5 * ALIVE_AT_A_TIME;
    showMoment();
  };
  const shares = LAYERS.map((layer) => [layer, schedule.levels.get(layer)[state.moment]])
    .filter(([, bytes]) => bytes > 0);
  show(byId("moment"),
    html("div", {class: "bar"},
      html("h2", {}, state.moment === schedule.peakAt ? "Alive at the peak" : "Alive at this moment"),
      html("data", {id: "live", class: "end", value: live}, formatSize(live))),
    html("p", {class: "hint"}, `Kernel ${task.index + 1} of ${schedule.tasks.length}, in ${passOf(task)}: `,
      kernelLink(task)),
    html("div", {class: "stack"},
      shares.map(([layer, bytes]) => html("i", {class: layer, style: `flex:${bytes / live}`}))),
    html("p", {class: "legend"},
      shares.map(([layer, bytes]) => html("span", {}, swatch(layer), `${layer} ${formatSize(bytes)}`))),
    absent > 0 && html("p", {class: "hint"},
      "Another ", html("data", {id: "absent", value: absent}, formatSize(absent)), " is on the host."),
    html("div", {class: "scroll"},
      html("div", {id: "alive", class: "rows"}, alive.slice(0, aliveLimit).map(memoryRow)),
      alive.length > aliveLimit && html("button", {type: "button", "data-key": " more", onclick: more},
        `Show more (${alive.length - aliveLimit} left)`)));
}

const kernelLink = (task) => linkTo(task.node.name, () => select({kind: "kernel", task}));
const tensorLink = (tensor) => linkTo(shorten(tensor.name, 60), () => selectTensor(tensor));
const nodeLink = (node) => linkTo(node.name, () => select({kind: "node", name: node.name, node}));

function links(items, linkOf) {
  const listed = (some) => some.map((item) => [linkOf(item), " "]);
  const rest = items.slice(MOST_LINKS);
  const whole = html("span", {}, listed(items.slice(0, MOST_LINKS)));
  if (rest.length > 0) whole.append(linkTo(`+${rest.length} more`, () => show(whole, listed(items))));
  return items.length > 0 && whole;
}

// Pairs of a term and its value. Those with no value are left out.
function facts(...pairs) {
  return html("dl", {},
    pairs.filter(([, value]) => value).map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));
}

function originFacts(node) {
  if (!node) return [];
  const module = node.scope && linkTo(node.scope, () => select({kind: "module", path: node.scope}));
  return [["Op", node.op], ["Module", module], ["Source", node.source]];
}

function tensorDetails({name, tensor}, schedule) {
  const saved = schedule.saved.find((entry) => entry.tensor.name === name);
  const buffers = schedule.buffers.filter((buffer) => buffer.tensor && buffer.tensor.name === name);
  const again = buffers.find((buffer) => buffer.use === "recomputed");
  const {note} = saved || again || {};
  const fate = saved ? saved.fate : again ? "recomputed" : buffers.length > 0 ? buffers[0].use : "";
  const absent = tensor.node
    ? "This plan never puts it in memory under this name."
    : "An input: alive for the whole step, and not counted.";
  return [
    html("p", {}, fate ? [swatch(fate), html("b", {class: "fate"}, `${fate}. `), note && note.reason] : absent),
    facts(
      ["Size", `${formatSize(tensor.bytes)}, ${formatType(tensor)}`],
      ...originFacts(tensor.node),
      ["Also saved", saved && saved.twin && [`as ${saved.twin.dtype} in `, tensorLink(saved.twin)]],
      ["Used by", note && note.readers.join(", ")],
      ["Kernels", links([...state.tasks], kernelLink)]),
  ];
}

function kernelDetails({task}, {copies}) {
  const code = tables.code[task.row].map((text) => tables.texts[text]).join("");
  const runs = (role) => links(task.runs.filter((run) => run.role === role).map((run) => run.node), nodeLink);
  const amount = (id, bytes) => html("data", {id, value: bytes}, formatSize(bytes));
  const late = copies.filter((copy) => copy.awaited === task.index && copy.stall > 0);
  return [
    facts(
      ["Traffic", ["reads ", amount("bytes-read", task.bytesRead),
        ", writes ", amount("bytes-written", task.bytesWritten)]],
      ["Predicted", `${formatSeconds(task.seconds)}${task.launches === 1 ? "" : ` in ${task.launches} launches`}`],
      ["Waits", late.length > 0 && [`${formatSeconds(sum(late, (copy) => copy.stall))} to copy `,
        links([...new Set(late.map((copy) => copy.buffer.tensor))], tensorLink)]],
      ["Matrix work", task.flops > 0 && formatFlops(task.flops)],
      ["Module", task.node.scope],
      ["Computes", runs(passOf(task))],
      ["Recomputes", runs("recomputed")],
      ["Reads", links(task.reads, tensorLink)],
      ["Writes", links(task.outputs.map((buffer) => buffer.tensor), tensorLink)]),
    code && [html("h3", {}, "Generated code"), html("pre", {id: "code", tabindex: 0}, code)],
  ];
}

function nodeDetails({name, node}, schedule) {
  const runsAs = (role) => (task) => task.runs.some((run) => run.node.name === name && run.role === role);
  const where = (role) => links([...state.tasks].filter(runsAs(role)), kernelLink);
  const saved = schedule.saved.filter(({tensor}) => state.tensors.has(tensor.name));
  return facts(...originFacts(node), ["In forward", where("forward")], ["Recomputed", where("recomputed")],
    ["In backward", where("backward")], ["Saves", links(tensorsWithFate(saved, "saved"), tensorLink)],
    ["Offloads", links(tensorsWithFate(saved, "offloaded"), tensorLink)]);
}

function moduleDetails(selection, schedule) {
  const saved = schedule.saved.filter(({tensor}) => isInModule(scopeOf(tensor), selection));
  const offloaded = tensorsWithFate(saved, "offloaded");
  const total = (some) => `${formatSize(sum(some, (tensor) => tensor.bytes))} in ${count(some.length, "tensor")}`;
  return facts(
    ["Saves", total(tensorsWithFate(saved, "saved"))],
    ["Offloads", offloaded.length > 0 && total(offloaded)],
    ["Largest first", links(saved.map(({tensor}) => tensor), tensorLink)],
    ["Runs in", count(state.tasks.size, "kernel")],
    ["Predicted", formatSeconds(sum([...state.tasks], (task) => task.seconds))]);
}

function showSelection() {
  const {selection} = state;
  byId("selection").hidden = !selection;
  if (!selection) return;
  const {kind, task, name, path} = selection;
  const details = {tensor: tensorDetails, kernel: kernelDetails, node: nodeDetails, module: moduleDetails}[kind];
  const kinds = {fused: "fused kernel", matmul: "library matmul", loop: "loop", external: "opaque op"};
  show(byId("selection"),
    html("div", {class: "bar"}, html("span", {class: "hint kind"}, task ? kinds[task.kind] : kind),
      html("button", {type: "button", class: "end", "aria-label": "Clear the selection", onclick: () => select(null)},
        "×")),
    html("h2", {}, task ? task.node.name : name || path || NO_MODULE),
    details(selection, scheduleOf(state.plan)));
}

views.push((changed) => {
  if (changed.has("moment")) {
    aliveLimit = ALIVE_AT_A_TIME;
    showMoment();
  }
  if (changed.has("selection")) showSelection();
  // Marked in place, so that the lists stay scrolled where they are.
  for (const row of document.querySelectorAll(".memory")) {
    row.classList.toggle("selected", state.tensors.has(row.dataset.key));
  }
});
