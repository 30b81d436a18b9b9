// The stream timeline, the roofline and the map of memory.

const exactDuration = (us) => duration(us, 9);

function streamTimeline() {
  const tasks = estimated.tasks.filter((task) => task.runs);
  const lane = estimated.streams > 6 ? 24 : 34;
  const middle = (task) => (task.stream + 0.5) * lane;

  function drawEvent(plot, earlier, task) {
    const [from, to] = [plot.x(earlier.start_us + earlier.us), plot.x(task.start_us)];
    if (to < LEFT || from > plot.right) return;
    const down = Math.sign(task.stream - earlier.stream);
    const [start, tip] = [middle(earlier) + down * (lane / 2 - 5), middle(task) - down * (lane / 2 - 5)];
    const turn = tip - down * 6; // in the gap between two streams
    const left = Math.max(from, LEFT);
    plot.line([[left, from < LEFT ? turn : start], [left, turn], [to, turn], [to, tip]], "ink");
    plot.line([[to - 3, tip - down * 4], [to, tip], [to + 3, tip - down * 4]], "ink");
  }

  const height = estimated.streams * lane + BOTTOM;
  return new ZoomingPlot($("timeline"), height, $("timeline-reset"), estimated.us, (plot) => {
    if (!tasks.length) return plot.message("The chip has no task to run");
    plot.axis(exactDuration);
    for (let k = 0; k < estimated.streams; k++) plot.text(`stream ${k}`, LEFT - 8, (k + 0.5) * lane, "right");
    for (const task of tasks) {
      const [from, to] = [plot.x(task.start_us), plot.x(task.start_us + task.us)];
      const label = task.runs > 1 ? `${task.name} ×${task.runs}` : task.name;
      plot.faded(selection.members.has(task), () =>
        plot.box(from, to, task.stream * lane + 5, lane - 9, task.limit, "on-mark", label, { task }));
    }
    // Where arrows would bury the tasks, only the selected task's are drawn.
    const inView = tasks.filter((task) => task.start_us >= plot.from && task.start_us <= plot.to);
    const isCrowded = inView.filter((task) => task.waits.length).length > (plot.right - LEFT) / 12;
    for (const task of tasks) {
      for (const earlier of task.waits.map((k) => estimated.tasks[k])) {
        const isSelected = selection.members.has(task) || selection.members.has(earlier);
        if (isSelected || !isCrowded) plot.faded(isSelected, () => drawEvent(plot, earlier, task), 0.55);
      }
    }
  });
}

function roofline() {
  const { soc, cube_peaks: cubes } = estimated;
  const ran = estimated.tasks.filter((task) => task.runs);
  const tasks = ran.filter((task) => intensity(task) && rate(task)).sort((a, b) => b.us - a.us);
  const omitted = ran.length - tasks.length;
  $("roofline-note").textContent = "FLOP/s against FLOP per byte read or written. Larger dots take longer." +
    (omitted ? ` Not shown: ${plural(omitted, "task")} with no arithmetic.` : "");
  const peaks = [
    ...cubes.map(({ bits, tflops }) => ({ name: `${bits}-bit cube`, color: "cube", flops: tflops * 1e12 })),
    { name: "16-bit vector", color: "vector", flops: soc.vector_tflops * 1e12 },
  ];
  const slopes = [
    { name: "L2", color: "l2", bytes: soc.l2_gb_per_s * 1e9 },
    { name: "memory", color: "memory", bytes: soc.memory_gb_per_s * 1e9 },
  ];
  const top = largest(peaks.map((peak) => peak.flops));
  const widest = largest(slopes.map((slope) => slope.bytes));
  const [xs, ys] = [intensity, rate].map((figure) => tasks.map((task) => Math.log10(figure(task))));
  const least = (values, most) => -largest(values.map((value) => -value), -most);
  const [x0, x1] = [Math.floor(least(xs, 0) - 0.1), largest(xs, Math.log10(top / slopes[1].bytes)) + 0.8];
  const [y0, y1] = [Math.floor(least(ys, Math.log10(slopes[1].bytes) + x0) - 0.1), largest(ys, Math.log10(top))];
  const HEADROOM = 20; // pixels, for the highest roof's label

  return new Plot($("roofline"), tasks.length ? 270 : 54, (plot) => {
    if (!tasks.length) return plot.message("No task does arithmetic");
    const x = (value) => LEFT + ((Math.log10(value) - x0) / (x1 - x0)) * (plot.right - LEFT);
    const y = (value) => plot.bottom - ((plot.bottom - HEADROOM) * (Math.log10(value) - y0)) / (y1 - y0);
    for (let power = x0; power <= x1; power++) plot.tick(digits(10 ** power), x(10 ** power));
    for (let power = y0; y(10 ** power) > 6; power++) {
      plot.line([[LEFT, y(10 ** power)], [plot.right, y(10 ** power)]]);
      plot.text(amount(10 ** power), LEFT - 8, y(10 ** power), "right");
    }
    for (const { name, color, flops } of peaks) {
      plot.line([[Math.max(x(flops / widest), LEFT), y(flops)], [plot.right, y(flops)]], color, 1.5);
      plot.text(`${name}, ${amount(flops)}FLOP/s`, plot.right - 4, y(flops) - 8, "right", color);
    }
    for (const { name, color, bytes } of slopes) {
      const [start, end] = [y(bytes * 10 ** x0), x(top / bytes)];
      plot.line([[LEFT, start], [end, y(top)]], color, 1.5);
      plot.pen.save();
      plot.pen.translate(LEFT, start);
      plot.pen.rotate(Math.atan2(y(top) - start, end - LEFT));
      plot.text(`${name}, ${amount(bytes)}B/s`, 14, bytes === widest ? -8 : 9, "left", color);
      plot.pen.restore();
    }
    for (const task of tasks) {
      const radius = 2 + 5 * Math.sqrt(task.us / tasks[0].us);
      const paint = () => plot.dot(x(intensity(task)), y(rate(task)), radius, task.limit, { task });
      plot.faded(selection.members.has(task), paint, 0.65);
    }
  });
}

function memoryMap() {
  const { tasks } = measured;
  const [LIVE_TOP, LIVE_BOTTOM, TOP] = [34, 70, 82]; // the strip of live bytes, and then the addresses
  const isByTime = () => $("memory-axis").value === "time";
  const end = () => (isByTime() ? measured.stepped_us : tasks.length);
  const describeBuffer = ({ name, bytes, offset, first, last }) => describe(name, [
    ["Size", size(bytes)],
    ["Address", `0x${offset.toString(16)} to 0x${(offset + bytes).toString(16)}`],
    ["First use", tasks[first].name],
    ["Last use", tasks[last].name],
  ]);

  const plot = new ZoomingPlot($("memory"), memory.buffers.length ? 340 : 140, $("memory-reset"), end(), (plot) => {
    if (!tasks.length) return plot.message("The host has no task to run");
    const starts = isByTime() ? tasks.map((task) => task.start_us) : [...tasks.keys()];
    const edges = [...starts, end()].map((value) => plot.x(value));
    plot.axis(isByTime() ? exactDuration : (position) => `#${position}`, isByTime() ? 0 : 1);
    plot.text("tasks", LEFT - 8, 15, "right");
    tasks.forEach((task, k) => {
      const paint = () => plot.box(edges[k], edges[k + 1], 4, 23, "measured", "on-mark", task.name, { task });
      if (task.runs) plot.faded(selection.members.has(task), paint);
    });
    if (!memory.buffers.length) return plot.text("No workspace is needed", LEFT + 8, (TOP + plot.bottom) / 2);

    const y = (bytes) => plot.bottom - (bytes / memory.workspace_bytes) * (plot.bottom - TOP);
    const step = 2 ** Math.ceil(Math.log2(memory.workspace_bytes / 8));
    for (let bytes = 0; bytes <= memory.workspace_bytes; bytes += step) {
      plot.line([[LEFT - 4, y(bytes)], [plot.right, y(bytes)]]);
      plot.text(size(bytes), LEFT - 8, y(bytes), "right");
    }
    const chosen = [...selection.members].filter((task) => task.side === "measured");
    memory.buffers.forEach((buffer, k) => {
      const { name, offset, bytes, first, last } = buffer;
      const about = { task: tasks[first], describe: () => describeBuffer(buffer) };
      const color = ["buffer", "buffer-2", "buffer-3"][k % 3];
      plot.faded(chosen.some(({ position }) => first <= position && position <= last), () =>
        plot.box(edges[first], edges[last + 1], y(offset + bytes), y(0) - y(bytes), color, "ink", name, about));
    });
    plot.text("live bytes", LEFT - 8, (LIVE_TOP + LIVE_BOTTOM) / 2, "right");
    memory.live.forEach((bytes, k) => {
      const [task, height] = [tasks[k], (bytes / memory.workspace_bytes) * (LIVE_BOTTOM - LIVE_TOP)];
      const about = { task, describe: () => describe(task.name, [["Live meanwhile", size(bytes)]]) };
      plot.faded(selection.members.has(task), () =>
        plot.box(edges[k], edges[k + 1] + 1, LIVE_BOTTOM - height, height, "launch", "ink", "", about));
    });
  });
  $("memory-axis").onchange = () => plot.setEnd(end());
  return plot;
}
