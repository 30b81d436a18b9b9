// The profile, how its figures are written, and the selection that all views share.

const $ = (id) => document.getElementById(id);
const profile = JSON.parse($("profile").textContent);
const { estimated, measured, memory } = profile;
for (const side of ["estimated", "measured"]) {
  profile[side].tasks.forEach((task, position) => Object.assign(task, { side, position }));
}

/** Strings among `children` become text nodes. Nothing on this page is parsed as markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const largest = (values, least = 0) => values.reduce((a, b) => Math.max(a, b), least);
const digits = (value, count = 3) => String(Number(value.toPrecision(count)));
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function scaled(value, base, units, count = 3) {
  let power = 0;
  while (power < units.length - 1 && value >= base ** (power + 1)) power++;
  const amount = value / base ** power;
  return `${digits(amount, amount >= 1000 ? count + 1 : count)}\u00a0${units[power]}`.trim();
}
const duration = (us, count) => scaled(us, 1000, ["µs", "ms", "s"], count);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const amount = (count) => scaled(count, 1000, ["", "k", "M", "G", "T", "P"]);
const intensity = (task) => (task.bytes ? task.flops / task.bytes : 0);
const rate = (task) => (task.us ? (task.flops / task.us) * 1e6 : 0);

function listed(names, most) {
  return names.slice(0, most).join(", ") + (names.length > most ? `, and ${names.length - most} more` : "");
}

function definitions(pairs) {
  return pairs.filter(Boolean).flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
}

function describe(title, pairs) {
  return [element("h3", {}, title), element("dl", {}, ...definitions(pairs))];
}

function describeTask(task, mostNames = 6) {
  const { product, waits } = task;
  const time = duration(task.us) + (task.runs === 1 ? "" : ` in ${plural(task.runs, "run")}`);
  const onChip = task.side === "estimated" && [
    task.us > task.alone_us * 1.005 && ["Alone", `${duration(task.alone_us)}, without the other streams`],
    ["Unit", `${task.unit}, on stream ${task.stream}`],
    ["Limit", task.limit],
    ["Work", `${amount(task.flops)}FLOP, ${size(task.bytes)}`],
    product && ["Product", `${product.batch} × [${product.m}, ${product.k}] by [${product.k}, ${product.n}]`],
    waits.length && ["Waits for", listed(waits.map((k) => estimated.tasks[k].name), mostNames)],
  ];
  return describe(task.name, [
    [onChip ? `Estimated on ${estimated.soc.name}` : "Measured on the host", time],
    ...(onChip || []),
    ["Ops", listed(task.ops, mostNames)],
  ]);
}

/** The chip and the host group ops differently, so a selected task brings along the other side's that share an op. */
const selection = {
  task: null,
  members: new Set(),
  listeners: [],
  set(task) {
    const ops = new Set(task?.ops);
    const others = task?.side === "estimated" ? measured.tasks : estimated.tasks;
    this.task = task ?? null;
    this.members = new Set(task ? [task, ...others.filter((other) => other.ops.some((op) => ops.has(op)))] : []);
    this.listeners.forEach((listener) => listener());
  },
};
