// Places the items that show. dagre lays out the children of each open item, innermost first, so that opening
// a module costs only what is inside it. Forward runs down the left, backward up the right, and the saved
// tensors lie on the cut between them.

// The width of one letter of the 11px monospaced font, and other sizes in pixels.
var CELL = 6.7;
var PADDING = 9;
var HEADER = 40;
var FRAME_HEADER = 26;
var CHIP_HEIGHT = 17;
var CHIP_GAP = 3;
var CHIP_ROWS = 3;
var CHIPS_WIDTH = 270;
var PILL_HEIGHT = 36;
var GUTTER = 64;
var MARGIN = 20;
var TOP = 50;
// Routing an edge that skips many siblings is slow, and pushes them all aside. Among layers, and in a large
// family, such an edge is drawn as an arc at the side.
var LARGE_FAMILY = 24;
var LONGEST_ROUTED_EDGE = 8;
var ARC_ROOM = 22;

function trafficOf(task) {
  return "reads " + formatSize(task.bytesRead) + " · writes " + formatSize(task.bytesWritten);
}

// A title and a line of detail.
function captionOf(item) {
  var name = shorten(item.name, 44);
  if (item.kind === "node") return [name, shorten(shortOp(item.run.node), 44)];
  if (item.kind === "task") {
    var task = item.task;
    var op = shorten(shortOp(task.node), 44);
    if (task.kind === "fused") return ["fused · " + count(task.runs.length, "node"), trafficOf(task)];
    return [item.name.indexOf(op) === 0 ? name : name + " · " + op, trafficOf(task)];
  }
  var seconds = sum(item.tasks, function (each) {
    return each.seconds;
  });
  if (isLayer(item) && item.parent.path) name = shorten(item.parent.path.split(".").pop(), 30) + "." + name;
  return [
    name + (item.layers > 1 ? " ×" + item.layers : ""),
    count(item.tasks.length, "kernel") + " · " + formatSeconds(seconds),
  ];
}

// A folded kernel lists its nodes as words on a few lines.
function flowChips(item) {
  var x = 0;
  var row = 0;
  item.chips = [];
  item.children.every(function (child, index) {
    var text = shorten(shortOp(child.run.node), 18);
    var width = cellsOf(text) * CELL + 8;
    var left = item.children.length - index;
    var room = CHIPS_WIDTH - (row === CHIP_ROWS - 1 && left > 1 ? 36 : 0);
    var full = x + width > room && row === CHIP_ROWS - 1;
    if (full) {
      text = "+" + left;
      width = text.length * CELL + 8;
    } else if (x + width > room) {
      x = 0;
      row++;
    }
    item.chips.push({item: full ? null : child, text: text, x: x, y: row * (CHIP_HEIGHT + CHIP_GAP), width: width});
    item.width = Math.max(item.width, x + width + 2 * PADDING);
    x += width + CHIP_GAP;
    return !full;
  });
  item.height += (row + 1) * (CHIP_HEIGHT + CHIP_GAP) + CHIP_GAP;
}

// Edges go from earlier to later siblings, so that there is no cycle for dagre to break.
function runDagre(item) {
  var graph = new dagre.graphlib.Graph();
  graph.setGraph({rankdir: item.backward ? "BT" : "TB", nodesep: 14, edgesep: 8, ranksep: 22});
  item.children.forEach(function (child, index) {
    child.order = index;
    graph.setNode(index, {width: child.width, height: child.height});
  });
  var longest = item.layers > 2 ? 1 : item.children.length > LARGE_FAMILY ? LONGEST_ROUTED_EDGE : Infinity;
  var routes = item.links.map(function (link) {
    var early = Math.min(link.from.order, link.to.order);
    var late = Math.max(link.from.order, link.to.order);
    link.arc = late - early > longest;
    if (link.arc) {
      graph.graph().marginx = ARC_ROOM;
      return {};
    }
    if (!graph.hasEdge(early, late)) graph.setEdge(early, late, {});
    return graph.edge(early, late);
  });
  // Siblings with no edge between them would all stand side by side.
  var abreast = Math.min(longest, 2);
  for (var i = abreast; i < item.children.length; i++) {
    if (!graph.inEdges(i).length) graph.setEdge(i - abreast, i, {});
  }
  dagre.layout(graph);
  item.children.forEach(function (child, index) {
    child.centre = graph.node(index);
  });
  item.links.forEach(function (link, index) {
    link.route = (routes[index].points || []).slice(1, -1);
    if (link.from.order > link.to.order) link.route.reverse();
  });
  return graph.graph();
}

function measureHalf(item) {
  item.caption = captionOf(item);
  var marker = item.children.length ? 2 : 0;
  var framed = item.open && item.kind !== "task";
  var cells = Math.max(cellsOf(item.caption[0]) + marker, framed ? 0 : cellsOf(item.caption[1]) * 0.91);
  item.width = cells * CELL + 2 * PADDING + 4;
  item.height = HEADER;
  if (item.open) {
    item.inner = item.children.length ? runDagre(item) : {width: 0, height: 0};
    item.header = !item.parent ? 0 : framed ? FRAME_HEADER : HEADER;
    item.width = Math.max(item.width, item.inner.width + 2 * PADDING);
    item.height = item.header + item.inner.height + PADDING;
  } else if (item.kind === "task" && item.children.length) {
    flowChips(item);
  }
}

// A module's halves get one height, so that each part of backward faces the part of forward that it undoes.
function measure(item, open, stamp) {
  if (item.stamp === stamp) return;
  var halves = item.twin ? [item, item.twin] : [item];
  halves.forEach(function (half) {
    half.stamp = stamp;
    half.open = !half.parent || Boolean(open[half.key] && half.children.length);
  });
  halves.forEach(function (half) {
    (half.open ? half.children : []).forEach(function (child) {
      measure(child, open, stamp);
    });
  });
  halves.forEach(measureHalf);
  if (item.twin) item.height = item.twin.height = Math.max(item.height, item.twin.height);
}

// Where an edge that comes from `toward` meets the top or the bottom of `item`.
function portOf(item, toward) {
  var middle = item.x + item.width / 2;
  var reach = item.width / 2 - 12;
  return {
    x: Math.max(middle - reach, Math.min(middle + reach, toward.x)),
    y: toward.y < item.y + item.height / 2 ? item.y : item.y + item.height,
  };
}

function centreOf(item) {
  return {x: item.x + item.width / 2, y: item.y + item.height / 2};
}

function placeItem(item, x, y, scene) {
  item.x = x;
  item.y = y;
  if (item.parent) scene.items.push(item);
  if (!item.open || !item.children.length) return;
  var stretch = (item.height - item.header - PADDING) / item.inner.height;
  var absolute = function (point) {
    return {x: x + (item.width - item.inner.width) / 2 + point.x, y: y + item.header + point.y * stretch};
  };
  item.children.forEach(function (child) {
    var centre = absolute(child.centre);
    placeItem(child, centre.x - child.width / 2, centre.y - child.height / 2, scene);
  });
  item.links.forEach(function (link) {
    if (link.arc) return scene.arcs.push(link);
    var route = link.route.map(absolute);
    var start = portOf(link.from, route[0] || centreOf(link.to));
    var end = portOf(link.to, route[route.length - 1] || centreOf(link.from));
    return scene.edges.push({link: link, points: [start].concat(route, end)});
  });
}

// The item itself, or the fold that hides it.
function shownAs(item) {
  return ancestorsOf(item).filter(function (above) {
    return !above.open || above === item;
  })[0];
}

function addReader(pill, item, buffer) {
  var reader = pill.readers.filter(function (known) {
    return known.item === item;
  })[0];
  if (!reader) pill.readers.push((reader = {item: item, bytes: 0}));
  if (reader.last !== buffer) reader.bytes += buffer.tensor.bytes;
  reader.last = buffer;
}

// One pill for all that a box of forward saves, and one for all that it offloads.
function gatherPills(tree) {
  var pills = [];
  var byMaker = Object.create(null);
  var fates = Object.create(null);
  tree.schedule.saved.forEach(function (entry) {
    fates["$" + entry.tensor.name] = entry.fate;
  });
  tree.schedule.buffers.forEach(function (buffer) {
    var fate = buffer.tensor && fates["$" + buffer.tensor.name];
    if (!fate || tree.schedule.tasks[buffer.first].backward) return;
    var maker = shownAs(tree.itemOfTask[buffer.first]);
    var key = maker.kind === "task" ? "$" + buffer.tensor.name : fate + " " + maker.key;
    if (!byMaker[key]) pills.push((byMaker[key] = {maker: maker, fate: fate, tensors: [], readers: [], bytes: 0}));
    var pill = byMaker[key];
    pill.tensors.push(buffer.tensor);
    pill.bytes += buffer.tensor.bytes;
    buffer.readers.forEach(function (task) {
      if (task.backward) addReader(pill, shownAs(tree.itemOfTask[task.index]), buffer);
    });
  });
  pills.forEach(function (pill, index) {
    var only = pill.tensors.length === 1 && pill.tensors[0];
    pill.order = index;
    pill.caption = only
      ? [shorten(only.name, 30), formatSize(pill.bytes) + " · " + shorten(formatType(only), 26)]
      : [formatSize(pill.bytes), count(pill.tensors.length, "tensor")];
    if (pill.fate === "offloaded") pill.caption[1] = "offloaded · " + pill.caption[1];
    pill.width = Math.max(cellsOf(pill.caption[0]), cellsOf(pill.caption[1]) * 0.91, 11) * CELL + 2 * PADDING;
    pill.height = PILL_HEIGHT;
  });
  return pills;
}

// Each stands level with its maker, or as near as the others let it.
function stackPills(pills, middle) {
  var bottom = TOP;
  pills.sort(function (a, b) {
    return centreOf(a.maker).y - centreOf(b.maker).y || a.order - b.order;
  });
  pills.forEach(function (pill) {
    pill.x = middle - pill.width / 2;
    pill.y = Math.max(bottom, centreOf(pill.maker).y - pill.height / 2);
    bottom = pill.y + pill.height + 6;
  });
  return bottom;
}

// `open` has the keys of the items that show their children.
function layOut(tree, open) {
  var forward = tree.roots[0];
  var backward = tree.roots[1];
  measure(forward, open, {});
  var scene = {items: [], edges: [], arcs: [], roots: tree.roots, pills: gatherPills(tree)};
  var widest = scene.pills.reduce(function (most, pill) {
    return Math.max(most, pill.width);
  }, 60);
  scene.cut = MARGIN + forward.width + GUTTER + widest / 2;
  placeItem(forward, MARGIN, TOP, scene);
  placeItem(backward, scene.cut + widest / 2 + GUTTER, TOP, scene);
  scene.width = backward.x + backward.width + MARGIN;
  scene.height = Math.max(TOP + forward.height, stackPills(scene.pills, scene.cut)) + MARGIN;
  return scene;
}
