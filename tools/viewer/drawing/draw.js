// Writes a scene as SVG. Every name passes through escapeXml.

// A file cannot be unfolded, so it starts with more open than the page does.
var BOXES_IN_A_FILE = 240;
var WIDEST_RIBBON = 24;
// Where a pill has many readers, the ribbons that climb or fall further than this are faint until selected.
var FAR = 220;
var LEGEND_HEIGHT = 24;

function tag(name, attributes, content) {
  var pairs = Object.keys(attributes).map(function (key) {
    var value = attributes[key];
    return " " + key + '="' + (typeof value === "number" ? Math.round(value * 10) / 10 : escapeXml(value)) + '"';
  });
  return "<" + name + pairs.join("") + (content ? ">" + content + "</" + name + ">" : "/>");
}

function label(style, x, y, text) {
  return tag("text", {class: style, x: x, y: y}, escapeXml(text));
}

function rectangle(box, radius) {
  return tag("rect", {x: box.x, y: box.y, width: box.width, height: box.height, rx: radius});
}

function tooltip(text) {
  return tag("title", {}, escapeXml(text));
}

function pair(x, y) {
  return x.toFixed(1) + " " + y.toFixed(1);
}

// Leaves and reaches each point along the given axis.
function curve(points, horizontal) {
  return points.reduce(function (path, to, index) {
    var from = points[index - 1];
    if (!from) return "M" + pair(to.x, to.y);
    var x = (from.x + to.x) / 2;
    var y = (from.y + to.y) / 2;
    var handles = horizontal ? [pair(x, from.y), pair(x, to.y)] : [pair(from.x, y), pair(to.x, y)];
    return path + "C" + handles.join(" ") + " " + pair(to.x, to.y);
  }, "");
}

function describeNode(node) {
  return node.name + " = " + node.op + (node.scope ? " in " + node.scope : "");
}

function recomputes(item) {
  return item.tasks.some(function (task) {
    return task.runs.some(function (run) {
      return run.role === "recomputed";
    });
  });
}

function styleOf(item) {
  if (item.kind === "node") return item.run.role;
  if (item.kind === "task") return item.task.kind === "fused" ? "kernel" : item.task.role;
  return item.open ? "frame" : "folded " + (item.backward ? "backward" : "forward");
}

function drawChips(item) {
  return item.chips.map(function (chip, index) {
    var box = {x: item.x + PADDING + chip.x, y: item.y + HEADER + chip.y, width: chip.width, height: CHIP_HEIGHT};
    var text = label("chip", box.x + 4, box.y + 12.5, chip.text);
    if (!chip.item) return text;
    var content = tooltip(describeNode(chip.item.run.node)) + rectangle(box, 3) + text;
    return tag("g", {class: chip.item.run.role, "data-chip": index}, content);
  });
}

function drawItem(item, index) {
  var x = item.x + PADDING;
  var foldable = item.children.length > 0;
  var node = item.run ? item.run.node : item.task && item.task.node;
  var parts = [tooltip(node ? describeNode(node) : item.path || item.name), rectangle(item, 6)];
  if (foldable) {
    var corner = tag("path", {class: "toggle", d: "M" + pair(item.x, item.y) + "h22v26h-22z"});
    parts.push(label("name", x, item.y + 17, item.open ? "▾" : "▸"), corner);
  }
  parts.push(label("name", x + (foldable ? 2 * CELL : 0), item.y + 17, item.caption[0]));
  if (!item.open || item.task) parts.push(label("detail", x, item.y + 32, item.caption[1]));
  if (!item.open && item.task && foldable) parts = parts.concat(drawChips(item));
  if (!item.open && !node && recomputes(item)) {
    var stripe = {x: item.x + item.width - 5, y: item.y + 4, width: 7, height: item.height - 8};
    parts.push(tag("g", {class: "recomputed"}, tooltip("recomputes part of forward") + rectangle(stripe, 3)));
  }
  return tag("g", {class: "box " + styleOf(item), "data-item": index}, parts.join(""));
}

// A ribbon's width is in proportion to the bytes that it carries.
function drawRibbons(pill, index, largest) {
  var y = centreOf(pill).y;
  var ribbon = function (from, to, bytes) {
    var style = pill.readers.length > 3 && Math.abs(to.y - from.y) > FAR ? "ribbon far" : "ribbon";
    if (pill.fate === "offloaded") style += " offloaded";
    var width = 1 + (WIDEST_RIBBON * bytes) / largest;
    return tag("path", {class: style, "data-ribbon": index, "stroke-width": width, d: curve([from, to], true)});
  };
  var paths = pill.readers.map(function (reader) {
    return ribbon({x: pill.x + pill.width, y: y}, {x: reader.item.x, y: centreOf(reader.item).y}, reader.bytes);
  });
  var start = {x: pill.maker.x + pill.maker.width, y: centreOf(pill.maker).y};
  return paths.concat(ribbon(start, {x: pill.x, y: y}, pill.bytes)).join("");
}

function drawPill(pill, index) {
  var names = pill.tensors.slice(0, 20).map(function (tensor) {
    return tensor.name;
  });
  var middle = pill.x + pill.width / 2;
  var content = tooltip(pill.fate + ": " + names.join(", ") + (names.length < pill.tensors.length ? ", …" : "")) +
    rectangle(pill, 12) +
    label("name middle", middle, pill.y + 15, pill.caption[0]) +
    label("detail middle", middle, pill.y + 29, pill.caption[1]);
  return tag("g", {class: "box " + pill.fate, "data-pill": index}, content);
}

function drawEdge(edge) {
  var end = edge.points[edge.points.length - 1];
  var back = end.y > edge.points[edge.points.length - 2].y ? -5 : 5;
  var arrow = "m-3 " + back + "l3 " + -back + "l3 " + back;
  return tag("path", {class: "edge" + (edge.link.recomputed ? " again" : ""), d: curve(edge.points) + arrow});
}

// On the side away from the cut.
function drawArc(link) {
  var outward = link.from.backward ? 1 : -1;
  var ends = [link.from, link.to].map(function (item) {
    return {x: centreOf(item).x + (outward * item.width) / 2, y: centreOf(item).y};
  });
  var family = link.from.parent;
  var side = centreOf(family).x + (outward * family.inner.width) / 2;
  var path = "M" + pair(ends[0].x, ends[0].y) + "C" + pair(side, ends[0].y) + " " + pair(side, ends[1].y) + " " +
    pair(ends[1].x, ends[1].y);
  return tag("path", {class: "edge arc" + (link.recomputed ? " again" : ""), d: path});
}

function drawScene(scene) {
  var largest = scene.pills.reduce(function (most, pill) {
    return Math.max(most, pill.bytes);
  }, 1);
  var frames = [];
  var boxes = [];
  scene.items.forEach(function (item, index) {
    (item.open ? frames : boxes).push(drawItem(item, index));
  });
  var ribbons = scene.pills.map(function (pill, index) {
    return drawRibbons(pill, index, largest);
  });
  var headings = [
    tag("path", {class: "cut", d: "M" + pair(scene.cut, TOP - 12) + "V" + (scene.height - MARGIN / 2)}),
    label("heading", centreOf(scene.roots[0]).x, TOP - 22, "forward ↓"),
    label("heading", scene.cut, TOP - 22, scene.pills.length ? "saved across the cut" : "nothing is saved"),
    label("heading", centreOf(scene.roots[1]).x, TOP - 22, "backward ↑"),
  ];
  var edges = scene.arcs.map(drawArc).concat(scene.edges.map(drawEdge));
  return headings.concat(frames, ribbons, edges, boxes, scene.pills.map(drawPill)).join("\n");
}

// The page has a legend of its own.
function drawLegend(x, y) {
  var swatch = rectangle({x: x, y: y, width: 22, height: 12}, 6);
  return tag("g", {class: "key offloaded"}, swatch + label("detail", x + 28, y + 10, "offloaded to host memory"));
}

// A whole SVG file. render.cpp calls this.
/* exported drawFile */
function drawFile(tablesJson, scheduleJson, style) {
  var tables = readTables(tablesJson);
  var tree = buildTree(readSchedule(tables, scheduleJson));
  var scene = layOut(tree, firstOpen(tree, BOXES_IN_A_FILE));
  var hasLegend = tree.schedule.copies.length > 0;
  var size = {width: Math.ceil(scene.width), height: Math.ceil(scene.height) + (hasLegend ? LEGEND_HEIGHT : 0)};
  var content = [
    tooltip(tables.name),
    tag("style", {}, style),
    tag("rect", {width: size.width, height: size.height, fill: "#fff"}),
    drawScene(scene),
  ];
  if (hasLegend) content.push(drawLegend(MARGIN, scene.height));
  var attributes = {
    xmlns: "http://www.w3.org/2000/svg",
    class: "drawing",
    width: size.width,
    height: size.height,
    viewBox: "0 0 " + size.width + " " + size.height,
  };
  return '<?xml version="1.0" encoding="UTF-8"?>\n' + tag("svg", attributes, content.join("\n")) + "\n";
}
