// Starts the page.

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  show(byId("theme"), dark ? "Light" : "Dark");
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));

document.title = `${tables.name} · Cutline`;
show(byId("graph-name"), tables.name);
show(byId("provenance"), `Every figure is predicted by Cutline’s cost model for ${tables.device}; none is measured. `,
  "Memory leaves out the inputs, parameters among them. ",
  planWithRole("pytorch")
    ? "PyTorch’s cut is costed with Cutline’s kernels."
    : "PyTorch’s cut is missing, because under its bans no cut obeys this graph’s marks.");

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && state.selection && !event.target.matches("input")) select(null);
  else moveThroughRows(event);
});
window.addEventListener("resize", () => update({size: window.innerWidth}));

offerPlans(byId("plan"), "plan");
offerPlans(byId("other"), "other");
const rival = plans[0].options.model !== "pytorch" && planWithRole("pytorch");
update({plan: plans[0], other: rival || planWithRole("everything")});
// In milliseconds from the start of loading, for the benchmark.
document.body.dataset.ready = Math.round(performance.now());
