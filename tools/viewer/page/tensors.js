// The saved tensors as a table, and their totals by module.

const ROWS_AT_A_TIME = 200;
const NO_MODULE = "(no module)";

// `amount` is what a column sorts by, if not its text.
const COLUMNS = [
  {key: "name", title: "Tensor", text: ({tensor}) => tensor.name},
  {key: "bytes", title: "Size", text: ({tensor}) => formatSize(tensor.bytes), amount: ({tensor}) => tensor.bytes},
  {key: "dtype", title: "Type", text: ({tensor}) => tensor.dtype},
  {key: "shape", title: "Shape", text: ({tensor}) => formatShape(tensor)},
  {key: "scope", title: "Module", isPath: true, text: ({tensor}) => scopeOf(tensor)},
  {key: "source", title: "Source", isPath: true, text: ({tensor}) => (tensor.node ? tensor.node.source : "")},
  {key: "readers", title: "Backward ops", text: ({note}) => note.readers.join(", ")},
  {key: "reason", title: "Why it is saved", text: ({note}) => note.reason},
];

const table = {sort: COLUMNS[1], descending: true, limit: ROWS_AT_A_TIME};
const collator = new Intl.Collator("en", {numeric: true});

function listedTensors() {
  const words = byId("tensor-search").value.toLowerCase().split(/\s+/);
  const matches = (entry) => {
    const {tensor, twin} = entry;
    const flags = [twin ? "two types" : "", entry.fate === "offloaded" ? "offloaded" : ""];
    const extras = [tensor.node ? tensor.node.op : "", ...flags, withLayersMerged(scopeOf(tensor))];
    const text = [...COLUMNS.map((column) => column.text(entry)), ...extras].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const {amount, text} = table.sort;
  const order = amount ? (a, b) => amount(a) - amount(b) : (a, b) => collator.compare(text(a), text(b));
  return scheduleOf(state.plan).saved.filter(matches).sort((a, b) => (table.descending ? order(b, a) : order(a, b)));
}

function headerCell(column) {
  const sort = () => {
    table.descending = table.sort === column ? !table.descending : Boolean(column.amount);
    table.sort = column;
    showTensors();
  };
  const direction = table.descending ? "descending" : "ascending";
  return html("th", {class: column.key, scope: "col", "aria-sort": table.sort === column ? direction : undefined},
    html("button", {type: "button", "data-key": column.key, onclick: sort}, column.title));
}

function tensorRow(entry, index, columns) {
  const {tensor, twin} = entry;
  const flags = [
    entry.fate === "offloaded" &&
      html("span", {class: "flag offloaded", title: "It waits for backward in host memory"}, "offloaded"),
    twin &&
      html("span", {class: "flag", title: `The same value is also saved as ${twin.dtype}: ${twin.name}`}, "two types"),
  ];
  const cell = (column) => {
    const text = column.text(entry);
    const content = column.amount
      ? html("data", {value: tensor.bytes, title: `${tensor.bytes} bytes`}, text)
      : html("span", {title: text}, column.isPath ? endOf(text, 26) : text);
    return html("td", {class: column.key}, column.key === "name" && flags, content);
  };
  return listRow("tr", index, {
    "data-key": tensor.name,
    class: state.tensors.has(tensor.name) ? "selected" : undefined,
    onclick: () => selectTensor(tensor, "tensors"),
  }, columns.map(cell));
}

function showTensors(scrollToSelection) {
  const {saved} = scheduleOf(state.plan);
  const listed = listedTensors();
  const columns = COLUMNS.filter((column) => saved.some((entry) => column.text(entry)));
  const wanted = scrollToSelection ? listed.findIndex((entry) => state.tensors.has(entry.tensor.name)) : -1;
  table.limit = Math.max(table.limit, wanted + 10);
  const element = byId("tensor-table");
  show(element.tHead, html("tr", {}, columns.map(headerCell)));
  show(element.tBodies[0], listed.slice(0, table.limit).map((entry, index) => tensorRow(entry, index, columns)));
  byId("tensor-more").hidden = listed.length <= table.limit;
  show(byId("tensor-more"), `Show more (${listed.length - table.limit} left)`);
  const bytes = sum(listed, (entry) => entry.tensor.bytes);
  const twins = listed.filter((entry) => entry.twin).length;
  const offloaded = sum(tensorsWithFate(listed, "offloaded"), (tensor) => tensor.bytes);
  show(byId("tensor-total"), listed.length < saved.length && `${listed.length} of `,
    `${count(saved.length, "tensor")}, `,
    html("data", {value: bytes}, formatSize(bytes)), offloaded > 0 && `, of which ${formatSize(offloaded)} offloaded`,
    twins > 0 && `; ${twins} hold a value that is kept in two types`);
  if (wanted >= 0) byId("tensor-scroll").scrollTop = element.tBodies[0].rows[wanted].offsetTop - 90;
}

function showModules() {
  const totals = new Map();
  for (const {tensor} of scheduleOf(state.plan).saved) {
    const path = byId("merge-layers").checked ? withLayersMerged(scopeOf(tensor)) : scopeOf(tensor);
    const total = totals.get(path) || {path, bytes: 0, tensors: 0, selected: false};
    total.bytes += tensor.bytes;
    total.tensors++;
    total.selected = total.selected || state.tensors.has(tensor.name);
    totals.set(path, total);
  }
  const largestFirst = [...totals.values()].sort((a, b) => b.bytes - a.bytes);
  byId("module-totals").hidden = largestFirst.every(({path}) => !path);
  show(byId("modules"), largestFirst.map(({path, bytes, tensors, selected}, index) => listRow("div", index, {
    class: `module${selected ? " selected" : ""}`,
    role: "button",
    title: `${path || NO_MODULE}: ${count(tensors, "tensor")}`,
    "data-key": path,
    onclick: () => select({kind: "module", path, exact: true}),
  }, html("span", {class: "name"}, endOf(path, 32) || NO_MODULE), html("data", {value: bytes}, formatSize(bytes)),
  meter(bytes / largestFirst[0].bytes, "saved"))));
}

byId("tensor-search").addEventListener("input", () => {
  table.limit = ROWS_AT_A_TIME;
  showTensors();
});
byId("tensor-more").addEventListener("click", () => {
  table.limit += 5 * ROWS_AT_A_TIME;
  showTensors();
});
byId("merge-layers").addEventListener("change", showModules);

views.push((changed) => {
  if (!changed.has("selection")) return;
  if (changed.has("plan")) table.limit = ROWS_AT_A_TIME;
  showTensors(state.source !== "tensors");
  showModules();
});
