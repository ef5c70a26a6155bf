// The verdict, the four figures, and the options that give the plan.

const FIGURES = [
  {key: "peak", title: "Peak memory", format: formatSize},
  {key: "saved", title: "Saved for backward", format: formatSize},
  {key: "recomputedFlops", title: "Recomputed matrix work", format: formatFlops},
  {key: "seconds", title: "Predicted time", format: formatSeconds},
];

function figureTile({key, title, format}) {
  const pytorch = planWithRole("pytorch");
  const rows = [
    ["this plan", state.plan],
    ["save all", planWithRole("everything")],
    ["PyTorch", pytorch],
  ].filter(([, plan]) => plan);
  const most = greatest(rows, ([, plan]) => plan.totals[key]);
  const {totals} = state.plan;
  const change = pytorch ? formatChange(totals[key], pytorch.totals[key]) : "";
  const aside = key === "recomputedFlops"
    ? `${formatShare(totals.forwardFlops && totals[key] / totals.forwardFlops)} of forward’s`
    : change && `${change} ${change.endsWith("same") ? "as" : "vs"} PyTorch`;
  return html("div", {class: "tile", "data-figure": key},
    html("h3", {}, title),
    html("strong", {}, format(totals[key])),
    html("p", {class: "hint"}, aside),
    rows.map(([name, plan], index) => html("div", {class: "versus"},
      html("span", {}, name),
      meter(plan.totals[key] / most, index === 0 ? "accent" : "muted"),
      html("data", {value: plan.totals[key], title: plan.totals[key]}, format(plan.totals[key])))));
}

const linkTo = (text, onclick) => html("button", {type: "button", class: "link", onclick}, text);

// In choosing a bargain to offer, each 1% of time counts as much as this many of memory.
const WEIGHT_OF_TIME = 3;

// What fills the peak: a kind of memory, a tensor, and a module with its repeats in other layers.
function blame(schedule, peak) {
  const alive = aliveAt(schedule, schedule.peakAt).filter((buffer) => buffer.tensor);
  const bytesIn = (layer) => schedule.levels.get(layer)[schedule.peakAt];
  const layer = LAYERS.reduce((a, b) => (bytesIn(b) > bytesIn(a) ? b : a));
  const byModule = new Map();
  for (const {tensor, bytes} of alive) {
    const path = withLayersMerged(scopeOf(tensor));
    if (path) byModule.set(path, (byModule.get(path) || 0) + bytes);
  }
  const [path, bytes] = [...byModule].sort((a, b) => b[1] - a[1])[0] || [];
  const [largest] = alive;
  const replaced = largest && largest.overwrites;
  return [
    "The peak is ", html("b", {}, formatSize(peak)), ` in ${passOf(schedule.tasks[schedule.peakAt])}, `,
    `${formatShare(bytesIn(layer) / peak)} of it `,
    {gradient: "gradients. ", output: "outputs. ", offloaded: "tensors on their way to or from the host. "}[layer] ||
      `${layer} tensors. `,
    largest && ["The largest tensor is ", tensorLink(largest.tensor),
      ` (${formatSize(largest.bytes)}`, replaced && [", written over ", tensorLink(replaced.tensor)], ")"],
    path && bytes > largest.bytes && ["; ", linkTo(endOf(path, 40), () => select({kind: "module", path, exact: true})),
      ` holds ${formatSize(bytes)}`],
    largest && ".",
  ];
}

function remedies({peak, seconds}) {
  const lower = plans.filter((plan) => plan.role === "frontier" && plan.totals.peak < 0.99 * peak);
  if (lower.length === 0) return "No plan that was found has a much lower peak.";
  const price = ({totals}) => totals.peak / peak + WEIGHT_OF_TIME * (totals.seconds / seconds - 1);
  const bargain = lower.reduce((best, plan) => (price(plan) < price(best) ? plan : best));
  const offer = (plan) => [linkTo(formatSize(plan.totals.peak), () => update({plan})),
    ` (time: ${formatChange(plan.totals.seconds, seconds)})`];
  return [html("code", {}, "--peak-memory"), " can bring it to ",
    price(bargain) < 0.95 && bargain !== lower[0] && [...offer(bargain), ", or as low as "], offer(lower[0]), "."];
}

function offloading({saved, copies}, {host, stalled}) {
  const busy = sum(copies, (copy) => copy.ends - copy.begins);
  const figure = (id, value, format) => html("b", {}, html("data", {id, value}, format(value)));
  return [
    swatch("offloaded"), "Beside what it saves on the card, it offloads ",
    `${count(tensorsWithFate(saved, "offloaded").length, "tensor")} to `,
    figure("host", host, formatSize), " of host memory. ",
    `The link is predicted to be busy for ${formatSeconds(busy)}, of which `,
    figure("stalled", stalled, formatSeconds), " is not hidden.",
  ];
}

function verdict() {
  const {totals} = state.plan;
  if (totals.peak === 0) return "This step needs no memory beyond its inputs.";
  const schedule = scheduleOf(state.plan);
  return [
    html("p", {}, blame(schedule, totals.peak)),
    offloads(state.plan) && html("p", {}, offloading(schedule, totals)),
    html("p", {}, remedies(totals)),
  ];
}

function commandLine(options) {
  const quoted = (value) => (/^[\w./+-]+$/.test(value) ? value : `'${value.replace(/'/g, "'\\''")}'`);
  const words = Object.entries(options).map(([name, value]) =>
    `--${name}${value === true ? "" : ` ${quoted(String(value))}`}`);
  return words.join(" ");
}

function pythonOptions(options) {
  const members = Object.entries(options).map(([name, value]) =>
    `"${name.replace("-", "_")}": ${value === true ? "True" : JSON.stringify(value)}`);
  return `options={${members.join(", ")}}`;
}

function copyable(id, text) {
  const code = html("code", {id}, text);
  const copy = () => {
    getSelection().selectAllChildren(code);
    // Where the clipboard is refused, the text is at least selected.
    if (navigator.clipboard) navigator.clipboard.writeText(text).catch(() => null);
  };
  return html("button", {type: "button", class: "copy", title: "Copy", onclick: copy}, code);
}

function optionsOf(plan) {
  if (plan.role === "everything") return "For comparison only: no option gives this plan.";
  if (Object.keys(plan.options).length === 0) return "The default options give this plan.";
  return ["Get this plan with ", copyable("command-line", commandLine(plan.options)), " or ",
    copyable("python", pythonOptions(plan.options))];
}

// As the command line reads a size. NaN for anything else.
function parseSize(text) {
  const match = /^\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgtp])(i?)b|b)?\s*$/i.exec(text);
  if (!match) return NaN;
  const power = match[2] ? "kmgtp".indexOf(match[2].toLowerCase()) + 1 : 0;
  return Math.round(Number(match[1]) * (match[3] ? 1024 : 1000) ** power);
}

function fit(event) {
  event.preventDefault();
  const bytes = parseSize(byId("fit").value);
  if (Number.isNaN(bytes)) {
    show(byId("fit-answer"), "Write a size, such as 512 MiB or 1.5 GB.");
    return;
  }
  const frontier = plans.filter((plan) => plan.role === "frontier");
  const best = frontier.filter((plan) => plan.totals.peak <= bytes).pop();
  budget.bytes = bytes;
  update({plan: best || frontier[0]});
  if (!best) show(byId("fit-answer"), `Nothing fits. The smallest peak is ${formatSize(frontier[0].totals.peak)}.`);
}

byId("fit-form").addEventListener("submit", fit);

views.push((changed) => {
  if (!changed.has("plan")) return;
  show(byId("verdict"), verdict());
  show(byId("figures"), FIGURES.map(figureTile));
  show(byId("remarks"), tables.texts[state.plan.remarks].trim());
  show(byId("options"), optionsOf(state.plan));
  show(byId("fit-answer"));
});
