// The plans as points of peak against time. Picking one switches the page to it.

const curvePlans = plans.filter((plan) => plan.role !== "base").sort((a, b) => a.totals.peak - b.totals.peak);

function pickPoint(plan, event) {
  const frontier = curvePlans.filter((each) => each.role !== "chosen" || each === plan);
  const step = {ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Enter: 0, " ": 0}[event.key];
  const next = event.type === "click" ? plan : frontier[frontier.indexOf(plan) + step];
  if (!next) return;
  event.preventDefault();
  update({plan: next});
  byId("curve").querySelector(".current").focus();
}

function drawPoint(plan, x, y, isTabStop) {
  const name = `${planName(plan)}${plan.role === "frontier" ? "" : `, ${formatSeconds(plan.totals.seconds)}`}`;
  const shape = {
    everything: () => svg("rect", {x: -4, y: -4, width: 8, height: 8}),
    pytorch: () => svg("path", {d: "M0 -7L7 0L0 7L-7 0Z"}),
  }[plan.role] || (() => svg("circle", {r: 3.5}));
  const pick = (event) => pickPoint(plan, event);
  return svg("g", {
    class: `point ${plan.role}${offloads(plan) ? " offloads" : ""}${plan === state.plan ? " current" : ""}`,
    transform: `translate(${x} ${y})`,
    tabindex: isTabStop ? 0 : -1,
    role: "button",
    "aria-label": name,
    "aria-pressed": plan === state.plan,
    "data-key": plans.indexOf(plan),
    onclick: pick,
    onkeydown: pick,
  }, svg("title", {}, name), svg("circle", {class: "halo", r: 8}), shape());
}

function drawCurve() {
  const element = byId("curve");
  const [left, right, top, floor] = [54, element.clientWidth - 18, 22, element.clientHeight - 30];
  const times = curvePlans.map((plan) => plan.totals.seconds);
  const margin = Math.max(Math.max(...times) - Math.min(...times), Math.max(...times) / 10) / 10;
  const [fastest, slowest] = [Math.max(0, Math.min(...times) - margin), Math.max(...times) + margin];
  const widest = Math.max(1, greatest(curvePlans, (plan) => plan.totals.peak) * 1.03);
  const x = scale(0, widest, left, right);
  const y = scale(fastest, slowest, floor, top);
  const at = (plan) => [x(plan.totals.peak), y(plan.totals.seconds)];
  const frontier = curvePlans.filter((plan) => plan.role === "frontier");
  const tabStop = curvePlans.includes(state.plan) ? state.plan : plans[0];
  const key = (role, text, start) => svg("g", {class: `key ${role}`, transform: `translate(${start} 9)`},
    role === "pytorch" ? svg("path", {d: "M0 -5L5 0L0 5L-5 0Z"}) : svg("rect", {x: -4, y: -4, width: 8, height: 8}),
    svg("text", {x: 9, y: 4}, text));
  show(element,
    ticks(fastest, slowest, 4).map((seconds) => [
      svg("path", {class: "grid", d: `M${left} ${y(seconds)}H${right}`}),
      svg("text", {x: left - 6, y: y(seconds) + 4, "text-anchor": "end"}, tickText(formatSeconds(seconds))),
    ]),
    svg("path", {class: "axis", d: `M${left} ${floor}H${right}`}),
    ticks(0, widest, 4).filter(Number.isInteger).map((bytes) =>
      svg("text", {x: x(bytes), y: floor + 17, "text-anchor": "middle"}, tickText(formatSize(bytes)))),
    curvePlans.some(offloads) && key("offloads", "offloads", right - 215),
    planWithRole("pytorch") && key("pytorch", "PyTorch", right - 135),
    key("everything", "save all", right - 55),
    budget.bytes <= widest && svg("path", {class: "budget", d: `M${x(budget.bytes)} ${top}V${floor}`}),
    svg("path", {class: "front", d: `M${frontier.map((plan) => pair(...at(plan))).join("L")}`}),
    // The current point is drawn last, to lie on top.
    [...curvePlans.filter((plan) => plan !== tabStop), tabStop]
      .map((plan) => drawPoint(plan, ...at(plan), plan === tabStop)));
}

views.push((changed) => {
  if (changed.has("plan") || changed.has("size")) drawCurve();
});
