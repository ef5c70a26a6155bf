// Memory through the step: one column for each task, stacked by what the memory is for.

const timeline = {element: byId("timeline"), overlay: svg("g"), left: 54, top: 22, right: 10, bottom: 30};

// The area between two staircases. Runs of one height are one segment.
function band(lower, upper, x, y) {
  const stairs = (heights) => heights.flatMap((height, i) =>
    (i > 0 && height === heights[i - 1] ? [] : [pair(x(i), y(heights[Math.max(i - 1, 0)])), pair(x(i), y(height))]))
    .concat(pair(x(heights.length), y(heights[heights.length - 1])));
  return `M${stairs(upper).concat(stairs(lower).reverse()).join("L")}Z`;
}

function drawTimeline() {
  const schedule = scheduleOf(state.plan);
  const {element, left, top} = timeline;
  const {length} = schedule.tasks;
  if (length === 0) {
    show(element, svg("text", {x: left, y: 60}, "Nothing runs in this step."));
    return;
  }
  const {peak} = state.plan.totals;
  const right = element.clientWidth - timeline.right;
  const floor = element.clientHeight - timeline.bottom;
  // A budget far above the peak would flatten the chart.
  const marksBudget = budget.bytes <= 4 * peak;
  const most = Math.max(peak, marksBudget ? budget.bytes : 0, 1);
  const x = scale(0, length, left, right);
  const y = scale(0, most, floor, top);
  Object.assign(timeline, {x, y, floor});

  let lower = schedule.tasks.map(() => 0);
  const bands = LAYERS.map((layer) => {
    const upper = lower.map((height, i) => height + schedule.levels.get(layer)[i]);
    const path = svg("path", {class: `band ${layer}`, d: band(lower, upper, x, y)});
    lower = upper;
    return path;
  });
  const turn = x(schedule.tasks.filter((task) => !task.backward).length);
  const peakX = x(schedule.peakAt + 0.5);
  const peakIsLeft = peakX < (left + right) / 2;
  const budgetText = `budget ${formatSize(budget.bytes)}${marksBudget ? "" : " ↑"}`;
  const budgetY = marksBudget ? y(budget.bytes) : top;
  show(element,
    ticks(0, most, 4).filter(Number.isInteger).map((bytes) => [
      svg("path", {class: "grid", d: `M${left} ${y(bytes)}H${right}`}),
      svg("text", {x: left - 6, y: y(bytes) + 4, "text-anchor": "end"}, tickText(formatSize(bytes))),
    ]),
    bands,
    svg("path", {class: "turn", d: `M${turn} ${top}V${floor + 24}`}),
    svg("text", {x: (left + turn) / 2, y: floor + 23, "text-anchor": "middle"}, "forward"),
    svg("text", {x: (turn + right) / 2, y: floor + 23, "text-anchor": "middle"}, "backward"),
    marksBudget && svg("path", {class: "budget", d: `M${left} ${budgetY}H${right}`}),
    budget.bytes >= 0 && svg("text", {class: "budget", x: peakIsLeft ? right : left + 4, y: budgetY - 6,
      "text-anchor": peakIsLeft ? "end" : "start"}, budgetText),
    svg("circle", {class: "peak", cx: peakX, cy: y(peak), r: 3.5}),
    svg("text", {class: "strong", x: peakX + (peakIsLeft ? 7 : -7), y: y(peak) - 6,
      "text-anchor": peakIsLeft ? "start" : "end"}, `peak ${formatSize(peak)}`),
    timeline.overlay);
}

// The moment, the selected tasks as ticks under the axis, and the selected tensors' memory as a hatched area.
function drawOverlay() {
  const schedule = scheduleOf(state.plan);
  const {element, x, y, floor, top} = timeline;
  if (schedule.tasks.length === 0) return;
  const changes = new Float64Array(schedule.tasks.length + 1);
  const shaded = state.selection && state.selection.kind !== "kernel";
  for (const buffer of shaded ? schedule.buffers : []) {
    if (buffer.tensor && state.tensors.has(buffer.tensor.name)) addChanges(changes, buffer);
  }
  let level = 0;
  const heights = schedule.tasks.map((_, i) => (level += changes[i]));
  const width = Math.max(x(1) - x(0), 2);
  const marks = [...state.tasks].map((task) => `M${x(task.index)} ${floor + 3}h${width}v6h${-width}z`);
  const middle = x(state.moment + 0.5);
  show(timeline.overlay,
    shaded && svg("path", {class: "selected area", d: band(heights.map(() => 0), heights, x, y)}),
    marks.length > 0 && svg("path", {class: "selected marks", d: marks.join("")}),
    svg("path", {class: "cursor", d: `M${middle} ${top}V${floor}`}));
  element.setAttribute("aria-valuemax", schedule.tasks.length);
  element.setAttribute("aria-valuenow", state.moment + 1);
  const {name} = schedule.tasks[state.moment].node;
  element.setAttribute("aria-valuetext", `${formatSize(schedule.live[state.moment])} at ${name}`);
}

// While the pointer is down only the moment follows it, since showing a kernel in the graph takes longer.
function pickMoment(index, final) {
  const {tasks} = scheduleOf(state.plan);
  const task = tasks[Math.max(0, Math.min(tasks.length - 1, index))];
  if (!task) return;
  if (final) select({kind: "kernel", task}, "timeline");
  else update({moment: task.index});
}

function pointAtTimeline(event) {
  const {element, left, right} = timeline;
  if (event.type === "pointerdown") element.setPointerCapture(event.pointerId);
  if (!element.hasPointerCapture(event.pointerId)) return;
  const share = (event.clientX - element.getBoundingClientRect().left - left) / (element.clientWidth - left - right);
  pickMoment(Math.floor(share * scheduleOf(state.plan).tasks.length), event.type === "pointerup");
}

for (const type of ["pointerdown", "pointermove", "pointerup"]) {
  timeline.element.addEventListener(type, pointAtTimeline);
}

timeline.element.addEventListener("keydown", (event) => {
  const {tasks, peakAt} = scheduleOf(state.plan);
  const leap = Math.ceil(tasks.length / 20);
  const now = state.moment;
  const index = {
    ArrowLeft: now - 1, ArrowRight: now + 1, PageUp: now - leap, PageDown: now + leap,
    Home: 0, End: tasks.length, p: peakAt, P: peakAt,
  }[event.key];
  if (index === undefined || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  pickMoment(index, true);
});

views.push((changed) => {
  if (changed.has("plan") || changed.has("size")) {
    const {levels} = scheduleOf(state.plan);
    // A scalar loss would be a legend for nothing that shows.
    const shows = {
      output: levels.get("output").some((bytes) => bytes > state.plan.totals.peak / 500),
      offloaded: offloads(state.plan),
    };
    show(byId("timeline-legend"), legend(LAYERS.filter((layer) => shows[layer] !== false)));
    drawTimeline();
  }
  drawOverlay();
});
