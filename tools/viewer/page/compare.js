// Two plans side by side, and the control for the distance base.

const MOST_FLIPS_LISTED = 300;
const OFFLOADING_FIGURES = [
  {key: "host", title: "Host memory", format: formatSize},
  {key: "stalled", title: "Waiting for copies", format: formatSeconds},
];
const basePlans = plans.filter((plan) => plan.role === "base");
const ownBase = basePlans.find((plan) => plan.base === plans[0].base);

function flipList(id, title, fate, mine, theirs) {
  const others = new Set(tensorsWithFate(theirs.saved, fate).map(({name}) => name));
  const flipped = tensorsWithFate(mine.saved, fate).filter(({name}) => !others.has(name));
  const bytes = sum(flipped, (tensor) => tensor.bytes);
  return html("div", {id},
    html("h3", {}, title, " ",
      html("span", {class: "hint"}, `${count(flipped.length, "tensor")}, ${formatSize(bytes)}`)),
    html("div", {class: "scroll rows"}, flipped.slice(0, MOST_FLIPS_LISTED).map((tensor, index) =>
      memoryRow({tensor, bytes: tensor.bytes, use: fate}, index))),
    flipped.length > MOST_FLIPS_LISTED &&
      html("p", {class: "hint"}, `and ${flipped.length - MOST_FLIPS_LISTED} smaller`));
}

function showDifference() {
  const [mine, theirs] = [scheduleOf(state.plan), scheduleOf(state.other)];
  const line = (key, title, format, first, second) => html("tr", {"data-figure": key},
    html("th", {scope: "row"}, title),
    [first, second].map((value) => html("td", {}, html("data", {value}, format(value)))),
    html("td", {}, formatChange(first, second)));
  const eitherOffloads = offloads(state.plan) || offloads(state.other);
  const figures = [...FIGURES, ...(eitherOffloads ? OFFLOADING_FIGURES : []),
    {key: "traffic", title: "Memory traffic", format: formatSize}];
  show(byId("difference"),
    html("table", {},
      html("tr", {}, html("td"),
        ["This plan", "The other", "Change"].map((title) => html("th", {scope: "col"}, title))),
      figures.map(({key, title, format}) => line(key, title, format, state.plan.totals[key], state.other.totals[key])),
      line("nodes", "Recomputed nodes", String, recomputedNames(mine).size, recomputedNames(theirs).size)),
    flipList("only-here", "Saved only by this plan", "saved", mine, theirs),
    flipList("only-there", "Saved only by the other", "saved", theirs, mine),
    eitherOffloads && [
      flipList("offloaded-here", "Offloaded only by this plan", "offloaded", mine, theirs),
      flipList("offloaded-there", "Offloaded only by the other", "offloaded", theirs, mine),
    ]);
}

byId("base").max = basePlans.length - 1;
byId("base").addEventListener("input", (event) => update({plan: basePlans[event.target.value], other: ownBase}));

views.push((changed) => {
  if (!changed.has("plan") && !changed.has("other")) return;
  const current = state.plan.role === "base" ? state.plan : ownBase;
  byId("base").value = basePlans.indexOf(current);
  byId("base").setAttribute("aria-valuetext", current.base);
  show(byId("base-value"), current.base);
  show(byId("base-note"), "A larger distance base makes tensors dearer to save the further they are from backward. ",
    `Moving it switches to the cut at that base, with no budget, and lists what flips from base ${ownBase.base}.`);
  showDifference();
});
