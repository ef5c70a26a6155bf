// The graph: folding, panning, zooming, searching and selecting. The scripts in ../drawing draw it.

const BOXES_AT_FIRST = 70;
const LARGEST_FIRST_ZOOM = 1.15;

const graph = {
  canvas: byId("canvas"),
  tree: null,
  scene: null,
  // The keys that the user has open, and those that are open only to show the selection.
  open: null,
  revealed: [],
  view: {x: 0, y: 0, zoom: 1},
  // Until then the zoom follows the width of the graph.
  zoomedByUser: false,
  dragged: false,
  // The item or pill that the keyboard is on.
  cursor: null,
  match: -1,
};

function setView(x, y, zoom) {
  graph.view = {x, y, zoom};
  byId("scene").setAttribute("transform", `translate(${x} ${y}) scale(${zoom})`);
}

function zoomBy(factor, x = graph.canvas.clientWidth / 2, y = graph.canvas.clientHeight / 2) {
  const {view} = graph;
  const zoom = Math.max(0.01, Math.min(3, view.zoom * factor));
  graph.zoomedByUser = true;
  setView(x - ((x - view.x) * zoom) / view.zoom, y - ((y - view.y) * zoom) / view.zoom, zoom);
}

// The whole graph, or else its width, unless the text would be too small to read.
function fitView(whole) {
  const {canvas, scene} = graph;
  const [across, down] = [canvas.clientWidth / scene.width, canvas.clientHeight / scene.height];
  const readable = Math.max(0.6, Math.min(across, Math.max(down, 1)));
  const zoom = Math.min(LARGEST_FIRST_ZOOM, whole ? Math.min(across, down) : readable);
  const fits = scene.width * zoom <= canvas.clientWidth + 1;
  graph.zoomedByUser = false;
  setView(canvas.clientWidth / 2 - (fits ? scene.width / 2 : scene.cut) * zoom, 0, zoom);
}

function bringIntoView(box) {
  const {canvas, view} = graph;
  const shift = (start, size, offset, room) => {
    const [from, extent] = [offset + start * view.zoom, Math.min(size * view.zoom, room - 80)];
    return from >= 0 && from + extent <= room ? offset : (room - extent) / 2 - start * view.zoom;
  };
  setView(shift(box.x, box.width, view.x, canvas.clientWidth),
    shift(box.y, box.height, view.y, canvas.clientHeight), view.zoom);
}

function redraw() {
  const open = {...graph.open, ...Object.fromEntries(graph.revealed.map((key) => [key, true]))};
  graph.scene = layOut(graph.tree, open);
  const zoom = Math.min(LARGEST_FIRST_ZOOM, graph.canvas.clientWidth / graph.scene.width);
  graph.canvas.style.maxHeight = `${Math.max(400, graph.scene.height * zoom)}px`;
  byId("scene").innerHTML = drawScene(graph.scene);
}

function boxOf(element) {
  const {item, pill} = element.dataset;
  return item === undefined ? graph.scene.pills[pill] : graph.scene.items[item];
}

function isSelected(box) {
  const {selection} = state;
  if (!selection) return false;
  if (box.tensors) return box.tensors.some((tensor) => state.tensors.has(tensor.name));
  if (box.run) return selection.kind === "node" && selection.name === box.name;
  if (selection.kind === "module" && box.kind === "module" && box.open) {
    return isInModule(box.path, {...selection, exact: true});
  }
  return (!box.open || box.kind === "task") && box.tasks.some((task) => state.tasks.has(task));
}

function highlight() {
  for (const element of graph.canvas.querySelectorAll(".box")) {
    const box = boxOf(element);
    element.classList.toggle("selected", isSelected(box));
    element.classList.toggle("cursor", box === graph.cursor);
    for (const chip of element.querySelectorAll("[data-chip]")) {
      chip.classList.toggle("selected", isSelected(box.children[chip.dataset.chip]));
    }
  }
  for (const element of graph.canvas.querySelectorAll(".ribbon")) {
    element.classList.toggle("selected", isSelected(graph.scene.pills[element.dataset.ribbon]));
  }
}

// Opens what hides the selection, and closes what was opened for the one before.
function reveal() {
  const {selection} = state;
  const [first] = state.tasks;
  let chain = first ? ancestorsOf(graph.tree.itemOfTask[first.index]) : [];
  if (selection && selection.kind === "module") {
    const depth = chain.findIndex((item) => item.path !== undefined && isInModule(item.path, {path: selection.path}));
    if (depth >= 0) chain = chain.slice(0, depth + 1);
  }
  const target = chain.pop();
  graph.revealed = chain.map((item) => item.key);
  redraw();
  if (!target) return;
  if (!graph.zoomedByUser) fitView(false);
  const pill = selection.kind === "tensor" && graph.scene.pills.find(isSelected);
  bringIntoView(pill || target);
}

// Keeps the item near where it was on the screen.
function toggle(item) {
  if (!item.children || item.children.length === 0) return;
  const {view} = graph;
  const before = {x: view.x + item.x * view.zoom, y: view.y + item.y * view.zoom};
  for (const key of graph.revealed.splice(0)) graph.open[key] = true;
  graph.open[item.key] = !item.open;
  redraw();
  if (!graph.zoomedByUser) fitView(false);
  const {x, zoom} = graph.view;
  const centred = !graph.zoomedByUser && graph.scene.width * zoom <= graph.canvas.clientWidth + 1;
  setView(centred ? x : before.x - item.x * zoom, Math.min(before.y - item.y * zoom, 0), zoom);
  highlight();
}

function selectBox(box) {
  graph.cursor = box;
  if (box.tensors && box.tensors.length === 1) selectTensor(box.tensors[0], "graph");
  else if (box.tensors) selectBox(box.maker);
  else if (box.run) select({kind: "node", name: box.name, node: box.run.node}, "graph");
  else if (box.task) select({kind: "kernel", task: box.task}, "graph");
  else if (box.path !== undefined) select({kind: "module", path: box.path}, "graph");
  else toggle(box);
}

function clickGraph(event) {
  const element = event.target.closest(".box");
  const chip = event.target.closest("[data-chip]");
  if (!element) select(null, "graph");
  else if (event.target.matches(".toggle") || event.detail === 2) toggle(boxOf(element));
  else selectBox(chip ? boxOf(element).children[chip.dataset.chip] : boxOf(element));
}

// A press that moves is a drag, and is then no click.
function dragGraph(start) {
  if (start.button !== 0) return;
  const {x, y, zoom} = graph.view;
  const stop = new AbortController();
  graph.dragged = false;
  window.addEventListener("pointermove", (event) => {
    const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
    graph.dragged = graph.dragged || Math.hypot(dx, dy) > 4;
    if (graph.dragged) setView(x + dx, y + dy, zoom);
  }, {signal: stop.signal});
  for (const type of ["pointerup", "pointercancel"]) {
    window.addEventListener(type, () => stop.abort(), {signal: stop.signal});
  }
}

// Up and down go through every box of a column, and left and right to the nearest in the next column.
function moveCursor(dx, dy) {
  const {items, pills} = graph.scene;
  const columns = [items.filter((item) => !item.backward), pills, items.filter((item) => item.backward)]
    .filter((column) => column.length > 0)
    .map((column) => [...column].sort((a, b) => a.y - b.y || a.x - b.x));
  if (columns.length === 0) return;
  const from = graph.cursor;
  const at = columns.findIndex((column) => column.includes(from));
  const column = columns[at + dx];
  if (at < 0) graph.cursor = columns[0][0];
  else if (dy) graph.cursor = column[column.indexOf(from) + dy] || from;
  else if (column) graph.cursor = column.reduce((a, b) => (Math.abs(b.y - from.y) < Math.abs(a.y - from.y) ? b : a));
  graph.canvas.setAttribute("aria-label", `The graph, at ${graph.cursor.caption.join(", ")}`);
  bringIntoView(graph.cursor);
  highlight();
}

function pressInGraph(event) {
  const [dx, dy] = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]}[event.key] || [];
  const {view, cursor} = graph;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (dx !== undefined && event.shiftKey) setView(view.x - 80 * dx, view.y - 80 * dy, view.zoom);
  else if (dx !== undefined) moveCursor(dx, dy);
  else if (event.key === "Enter" && cursor) selectBox(cursor);
  else if (event.key === " " && cursor) toggle(cursor);
  else if (event.key === "+" || event.key === "=") zoomBy(1.25);
  else if (event.key === "-") zoomBy(0.8);
  else return;
  event.preventDefault();
}

// Exact names first.
function searchGraph(query) {
  const found = new Map();
  const offer = (text, key, selection) => {
    const lower = text.toLowerCase();
    if (lower.includes(query) && !found.has(key)) found.set(key, {exact: lower === query, selection});
  };
  const schedule = scheduleOf(state.plan);
  for (const {tensor} of schedule.saved) {
    offer(tensor.name, `name ${tensor.name}`, {kind: "tensor", name: tensor.name, tensor});
  }
  for (const {node} of schedule.tasks.flatMap((task) => task.runs)) {
    const parts = scopeParts(node.scope);
    for (let length = 1; length <= parts.length && node.scope.toLowerCase().includes(query); length++) {
      const path = parts.slice(0, length).join(".");
      offer(path, `module ${path}`, {kind: "module", path});
    }
    for (const text of [node.name, node.op]) offer(text, `name ${node.name}`, {kind: "node", name: node.name, node});
  }
  return [...found.values()].sort((a, b) => b.exact - a.exact).map(({selection}) => selection);
}

function findNext(step) {
  const query = byId("graph-search").value.trim().toLowerCase();
  const matches = query ? searchGraph(query) : [];
  graph.match = step && matches.length ? (Math.max(graph.match + step, -1) + matches.length) % matches.length : -1;
  const place = graph.match < 0
    ? `${matches.length} found${matches.length ? ": press Enter" : ""}`
    : `${graph.match + 1} of ${matches.length}`;
  show(byId("graph-matches"), query && place);
  if (graph.match >= 0) select(matches[graph.match]);
}

function refold() {
  graph.open = firstOpen(graph.tree, BOXES_AT_FIRST);
  graph.revealed = [];
  redraw();
  fitView(false);
  highlight();
}

graph.canvas.addEventListener("pointerdown", dragGraph);
graph.canvas.addEventListener("click", (event) => graph.dragged || clickGraph(event));
graph.canvas.addEventListener("keydown", pressInGraph);
graph.canvas.addEventListener("wheel", (event) => {
  // Otherwise the graph would trap someone who is scrolling down the page.
  if (!event.ctrlKey && document.activeElement !== graph.canvas) return;
  event.preventDefault();
  const corner = graph.canvas.getBoundingClientRect();
  zoomBy(Math.exp(-event.deltaY / 400), event.clientX - corner.left, event.clientY - corner.top);
}, {passive: false});
byId("graph-search").addEventListener("input", () => findNext(0));
byId("graph-search").addEventListener("keydown", (event) => event.key === "Enter" && findNext(event.shiftKey ? -1 : 1));
byId("zoom-in").addEventListener("click", () => zoomBy(1.25));
byId("zoom-out").addEventListener("click", () => zoomBy(0.8));
byId("zoom-fit").addEventListener("click", () => fitView(true));
byId("fold-all").addEventListener("click", refold);

views.push((changed) => {
  if (changed.has("plan")) {
    const crossing = offloads(state.plan) ? ["saved", "offloaded"] : ["saved"];
    show(byId("graph-legend"), legend(["forward", ...crossing, "recomputed", "backward"]));
    graph.tree = buildTree(scheduleOf(state.plan));
    graph.cursor = null;
    graph.open = Object.assign(firstOpen(graph.tree, BOXES_AT_FIRST), graph.open);
    graph.revealed = [];
    redraw();
    fitView(false);
  }
  if (!changed.has("selection")) return;
  if (state.selection && state.source !== "graph") reveal();
  highlight();
});
