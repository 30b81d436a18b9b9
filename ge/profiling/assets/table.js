// The task table. Only the rows in view exist, so its length costs nothing.

function taskTable() {
  const ROW_HEIGHT = 24;
  const ROWS_DRAWN = 40;
  const words = (title, key, width) => ({ title, width, value: (task) => task[key], format: String });
  const figure = (title, width, value, format = String) => ({ title, width, value, format, isNumber: true });
  const shared = [figure("#", 56, (task) => task.position), words("Name", "name"), words("Main op", "type", 110)];
  const counts = [figure("Ops", 56, (task) => task.ops.length), figure("Runs", 64, (task) => task.runs)];
  const time = (title) => ({ ...figure(title, 100, (task) => task.us, duration), isTime: true });
  const start = figure("Start", 80, (task) => task.start_us, duration);
  const COLUMNS = {
    estimated: [
      ...shared, words("Unit", "unit", 64), words("Limit", "limit", 72), figure("Stream", 78, (task) => task.stream),
      ...counts, start, time("Estimated"), figure("FLOP", 70, (task) => task.flops, amount),
      figure("Bytes", 80, (task) => task.bytes, size), figure("FLOP/s", 78, rate, amount),
    ],
    measured: [
      ...shared, ...counts, start, time("Measured"),
      figure("Share", 80, (task) => task.us / (measured.stepped_us || 1), (share) => `${(share * 100).toFixed(1)}%`),
      figure("Live bytes", 100, (task) => memory.live[task.position], size),
    ],
  };
  const scroller = $("scroller");
  let side, sortedBy, isDescending, rows;

  function show(wanted) {
    side = $("tasks").className = wanted;
    for (const other in COLUMNS) $(`tab-${other}`).setAttribute("aria-pressed", other === side);
    $("columns").replaceChildren(...COLUMNS[side].map((column) => {
      const onclick = () => sort(column, column === sortedBy ? !isDescending : Boolean(column.isNumber));
      const button = element("button", { onclick }, column.title);
      const cell = element("th", { className: column.isNumber ? "number" : "" }, button);
      if (column.width) cell.style.width = `${column.width}px`;
      return cell;
    }));
    sort(COLUMNS[side].find((column) => column.isTime), true);
  }

  function sort(column, descending) {
    [sortedBy, isDescending] = [column, descending];
    [...$("columns").children].forEach((cell, k) => {
      cell.ariaSort = COLUMNS[side][k] !== column ? null : descending ? "descending" : "ascending";
    });
    list();
  }

  function list() {
    const wanted = $("filter").value.trim().toLowerCase();
    const { tasks } = profile[side];
    const compare = sortedBy.isNumber ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    const texts = (task) => [task.name, task.type, task.unit, task.limit ?? "", ...task.ops];
    rows = tasks.filter((task) => texts(task).some((text) => text.toLowerCase().includes(wanted)));
    rows.sort((a, b) => compare(sortedBy.value(a), sortedBy.value(b)) * (isDescending ? -1 : 1));
    $("row-count").textContent = (wanted ? `${rows.length} of ` : "") + plural(tasks.length, "task");
    scroller.scrollTop = 0;
    draw();
  }

  function row(height, properties, ...cells) {
    const made = element("tr", properties, ...cells);
    made.style.height = `${height * ROW_HEIGHT}px`;
    return made;
  }

  function draw() {
    const first = Math.max(Math.min(Math.floor(scroller.scrollTop / ROW_HEIGHT) - 10, rows.length - ROWS_DRAWN), 0);
    const drawn = rows.slice(first, first + ROWS_DRAWN).map((task) => {
      const cells = COLUMNS[side].map(({ value, format, isNumber }) => {
        const text = format(value(task));
        return element("td", isNumber ? { className: "number" } : { title: text }, text);
      });
      const onclick = () => selection.set(task === selection.task ? null : task);
      return row(1, { onclick, className: selection.members.has(task) ? "selected" : "" }, ...cells);
    });
    $("rows").replaceChildren(row(first, {}), ...drawn, row(rows.length - first - drawn.length, {}));
  }

  function reveal(task) {
    if (task.side !== side) show(task.side);
    const top = rows.indexOf(task) * ROW_HEIGHT;
    const room = scroller.clientHeight - $("columns").offsetHeight - ROW_HEIGHT;
    if (top >= 0 && (top < scroller.scrollTop || top > scroller.scrollTop + room)) scroller.scrollTop = top - room / 2;
  }

  selection.listeners.push(() => {
    const { task, members } = selection;
    $("selection").hidden = !task;
    if (task) {
      const others = [...members].slice(1).map((other) => `${other.name} (${duration(other.us)})`);
      const title = task.side === "estimated" ? "Its ops on the host, measured" : "Its ops on the chip, estimated";
      const [heading, details] = describeTask(task, 200);
      details.append(...definitions([[title, listed(others, 20) || "none"]]));
      $("selection").replaceChildren(heading, details);
      reveal(task);
    }
    draw();
  });
  for (const other in COLUMNS) $(`tab-${other}`).onclick = () => show(other);
  $("filter").oninput = list;
  scroller.onscroll = draw;
  show("estimated");
}
