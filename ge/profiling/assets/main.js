// The headings and summaries, and the start of every view.

function showShares(id, groups, color = () => "side", most = 6) {
  const sum = (key) => groups.slice(most - 1).reduce((total, group) => total + group[key], 0);
  const rest = { name: `${groups.length - most + 1} others`, us: sum("us"), share: sum("share") };
  const shown = groups.length > most ? [...groups.slice(0, most - 1), rest] : groups;
  $(id).hidden = $(id).previousElementSibling.hidden = !groups.length;
  $(id).replaceChildren(...shown.flatMap(({ name, us, share }) => {
    const bar = element("div", { className: "bar" });
    Object.assign(bar.style, { width: `${share * 100}%`, background: `var(--${color(name)})` });
    const figures = [duration(us), `${Math.round(share * 100)}%`];
    const cells = figures.map((text) => element("span", { className: "number" }, text));
    return [element("span", { title: name }, name), bar, ...cells];
  }));
}

document.title = `${profile.name}: ge profile`;
$("name").textContent = profile.name;
$("inputs").textContent = [
  listed(profile.inputs.map(({ name, dtype, shape }) => `${name}: ${dtype}[${shape.join(", ")}]`), 6),
  profile.has_random_inputs && "random inputs",
  `precision mode ${profile.precision_mode}`,
].filter(Boolean).join(" · ");

$("soc").textContent = estimated.soc.name;
$("estimated-total").textContent = `≈ ${duration(estimated.us)}`;
$("estimated-range").textContent = `Low ${duration(estimated.low_us, 2)}, high ${duration(estimated.high_us, 2)}`;
$("estimated-note").textContent = [
  "From a cost model, not measured.",
  `${plural(estimated.tasks.length, "task")} on ${plural(estimated.streams, "stream")},`,
  `after ${duration(estimated.startup_us)} to start the run.`,
  estimated.streams > 1 && "They overlap, so their times add up to more.",
  ...estimated.caveats,
].filter(Boolean).join(" ");
showShares("estimated-limits", estimated.by_limit, (limit) => limit);
showShares("estimated-types", estimated.by_type, () => "faint");

$("measured-total").textContent = duration(measured.us);
$("measured-note").textContent =
  `The median of ${plural(measured.runs, "run")} on ${plural(measured.threads, "thread")}; ` +
  `the least is ${duration(measured.least_us)}. ` +
  `One at a time, ${plural(measured.tasks.length, "task")} took ${duration(measured.stepped_us)}.`;
showShares("measured-types", measured.by_type);
$("memory-figures").append(...definitions([
  ["Weights", size(memory.weight_bytes)],
  ["Workspace", size(memory.workspace_bytes)],
  ["Live at the peak", size(memory.live_bytes)],
  ["Workspace without reuse", size(memory.no_reuse_bytes)],
]));

const plots = { timeline: streamTimeline(), roofline: roofline(), memory: memoryMap() };
taskTable();
addEventListener("keydown", (event) => event.key === "Escape" && selection.set(null));
