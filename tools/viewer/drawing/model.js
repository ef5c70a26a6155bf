// Reads what page_data.cpp writes.

var TASK_KINDS = ["fused", "matmul", "loop", "external"];
var BUFFER_USES = ["saved", "recomputed", "temporary", "output", "gradient", "workspace"];

function readTables(json) {
  var tables = JSON.parse(json);
  tables.nodes = tables.nodes.map(function (row) {
    return {name: row[0], op: row[1], scope: row[2], source: row[3]};
  });
  tables.tensors = tables.tensors.map(function (row) {
    // An input has no node.
    return {name: row[0], dtype: row[1], shape: row[2], bytes: row[3], node: tables.nodes[row[4]]};
  });
  tables.notes = tables.notes.map(function (row) {
    return {reason: tables.texts[row[0]], readers: row[1]};
  });
  return tables;
}

// One kernel, library call or loop. A run is one of the user's nodes, and a link joins two runs.
function readTask(tables, row, index) {
  var kernel = tables.kernels[row];
  var backward = kernel[1] === 1;
  var runs = kernel[2].map(function (run) {
    return {node: tables.nodes[run >> 1], role: run & 1 ? "recomputed" : backward ? "backward" : "forward"};
  });
  var fresh = runs.filter(function (run) {
    return run.role !== "recomputed";
  });
  var lead = (fresh.length ? fresh : runs).reduce(function (best, run) {
    return run.node.scope || !best.node.scope ? run : best;
  });
  return {
    index: index,
    row: row,
    kind: TASK_KINDS[kernel[0]],
    backward: backward,
    runs: runs,
    // The run that the task is named and filed after.
    node: lead.node,
    role: lead.role,
    links: kernel[3],
    reads: kernel[4].map(function (tensor) {
      return tables.tensors[tensor];
    }),
    bytesRead: kernel[6],
    bytesWritten: kernel[7],
    flops: kernel[8],
    launches: kernel[9],
    seconds: kernel[10],
    inputs: [],
    outputs: [],
  };
}

// A buffer is alive from task `first` to task `last`, but for its `absences`. A workspace has no tensor.
function readBuffers(tables, numbers) {
  var buffers = [];
  for (var i = 0; i < numbers.length; i += 7) {
    var tensor = tables.tensors[numbers[i]];
    var first = numbers[i + 2];
    var overwritten = buffers[numbers[i + 5]];
    // Its memory counts once, as its successor's.
    if (overwritten) overwritten.until = first - 1;
    buffers.push({
      tensor: tensor,
      bytes: (tensor ? tensor.bytes : 0) + numbers[i + 1],
      first: first,
      last: first + numbers[i + 3],
      until: first + numbers[i + 3],
      use: BUFFER_USES[numbers[i + 4]],
      note: tables.notes[numbers[i + 6]],
      overwrites: overwritten,
      readers: [],
      absences: [],
    });
  }
  return buffers;
}

// A copy starts before task `issued` at the earliest, and the card needs it done before task `awaited`. One to the
// card ends an absence of its buffer, which lasts from task `freed` up to `issued`.
function readCopy(buffers, row) {
  var copy = {
    buffer: buffers[row[0]],
    toHost: row[1] === 1,
    freed: row[2],
    issued: row[3],
    awaited: row[4],
    begins: row[5],
    ends: row[6],
    stall: row[7],
  };
  copy.buffer.use = "offloaded";
  if (!copy.toHost) copy.buffer.absences.push(copy);
  return copy;
}

// Largest first, those that are offloaded among them.
function readSaved(tables, numbers, copies) {
  var offloaded = Object.create(null);
  copies.forEach(function (copy) {
    offloaded["$" + copy.buffer.tensor.name] = true;
  });
  var saved = [];
  for (var i = 0; i < numbers.length; i += 3) {
    var tensor = tables.tensors[numbers[i]];
    saved.push({
      order: i,
      tensor: tensor,
      fate: offloaded["$" + tensor.name] ? "offloaded" : "saved",
      note: tables.notes[numbers[i + 1]],
      twin: tables.tensors[numbers[i + 2]],
    });
  }
  return saved.sort(function (a, b) {
    return b.tensor.bytes - a.tensor.bytes || a.order - b.order;
  });
}

// A task reads the latest buffer of each of its tensors.
function connect(tasks, buffers) {
  var latest = Object.create(null);
  buffers.forEach(function (buffer) {
    if (buffer.tensor) tasks[buffer.first].outputs.push(buffer);
  });
  tasks.forEach(function (task) {
    task.reads.forEach(function (tensor) {
      var buffer = latest["$" + tensor.name];
      if (!buffer) return;
      task.inputs.push(buffer);
      buffer.readers.push(task);
    });
    task.outputs.forEach(function (buffer) {
      latest["$" + buffer.tensor.name] = buffer;
    });
  });
}

function readSchedule(tables, json) {
  var schedule = JSON.parse(json);
  var tasks = schedule.kernels.map(function (row, index) {
    return readTask(tables, row, index);
  });
  var buffers = readBuffers(tables, schedule.buffers);
  connect(tasks, buffers);
  var copies = schedule.copies.map(function (row) {
    return readCopy(buffers, row);
  });
  return {tasks: tasks, buffers: buffers, copies: copies, saved: readSaved(tables, schedule.saved, copies)};
}
