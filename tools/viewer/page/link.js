// The link between the card and the host: each copy as a bar, under the timeline's columns.

const lane = {element: byId("link-lane"), rowHeight: 16, barHeight: 11};
const LANE_ROWS = ["to host", "to card", "waits"];

// Turns a time during a copy into a place among the tasks. A task's column begins with the card's wait for it.
function placer({tasks, copies}) {
  const lengths = tasks.map((task) => task.seconds);
  for (const {awaited, stall} of copies) lengths[awaited] += stall;
  const starts = [0];
  lengths.forEach((length, i) => starts.push(starts[i] + length));
  return ({issued, awaited}, seconds) => {
    let task = issued;
    while (task < awaited && starts[task + 1] <= seconds) task++;
    // The times are rounded, so one may fall just outside the copy's tasks.
    return task + Math.max(0, Math.min(1, (seconds - starts[task]) / lengths[task] || 0));
  };
}

function describeCopy({buffer, toHost, begins, ends, stall}) {
  return `${buffer.tensor.name}, ${formatSize(buffer.bytes)}, to the ${toHost ? "host" : "card"} ` +
    `from ${formatSeconds(begins)} to ${formatSeconds(ends)}` +
    (stall > 0 ? `; the card waits ${formatSeconds(stall)}` : "");
}

function drawLane() {
  const schedule = scheduleOf(state.plan);
  const {element, rowHeight, barHeight} = lane;
  const {x, left} = timeline;
  const place = placer(schedule);
  const bar = (copy, kind, row, begins) => {
    const [from, to] = [begins, copy.ends].map((seconds) => x(place(copy, seconds)));
    const {tensor} = copy.buffer;
    return svg("rect", {
      class: kind,
      x: from,
      y: row * rowHeight + (rowHeight - barHeight) / 2,
      width: Math.max(to - from, 1.5),
      height: barHeight,
      "data-key": tensor.name,
      onclick: () => selectTensor(tensor),
    }, svg("title", {}, describeCopy(copy)));
  };
  element.style.height = `${LANE_ROWS.length * rowHeight}px`;
  show(element,
    LANE_ROWS.map((title, row) => [
      svg("path", {class: "grid", d: `M${left} ${(row + 0.5) * rowHeight}H${x(schedule.tasks.length)}`}),
      svg("text", {x: left - 6, y: (row + 0.5) * rowHeight + 4, "text-anchor": "end"}, title),
    ]),
    schedule.copies.map((copy) => [
      copy.toHost ? bar(copy, "to-host", 0, copy.begins) : bar(copy, "to-card", 1, copy.begins),
      copy.stall > 0 && bar(copy, "wait", 2, copy.ends - copy.stall),
    ]),
    svg("path", {class: "cursor"}));
}

// This runs after the timeline's view, whose scale it shares.
views.push((changed) => {
  const {element} = lane;
  byId("link").hidden = !offloads(state.plan);
  if (!offloads(state.plan)) {
    show(element);
    return;
  }
  if (changed.has("plan") || changed.has("size")) drawLane();
  element.querySelector(".cursor").setAttribute("d", `M${timeline.x(state.moment + 0.5)} 0v${element.clientHeight}`);
  for (const bar of element.querySelectorAll("rect")) {
    bar.classList.toggle("selected", state.tensors.has(bar.dataset.key));
  }
});
