// A canvas whose marks can be hovered over and selected, and one with a horizontal axis that zooms.

const LEFT = 72; // room for the vertical axis
const BOTTOM = 24;

/** `paint` draws on it. A mark's `about` has the `task` that a click selects, and may have a `describe` of its own. */
class Plot {
  constructor(canvas, height, paint) {
    Object.assign(this, { canvas, height, paint, bottom: height - BOTTOM, pen: canvas.getContext("2d"), marks: [] });
    canvas.style.height = `${height}px`;
    canvas.onpointermove = (event) => this.hover(event);
    canvas.onpointerleave = () => ($("tooltip").hidden = true);
    canvas.onclick = (event) => this.click(event);
    selection.listeners.push(() => this.draw());
    new ResizeObserver(() => this.draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  draw() {
    const { canvas, pen } = this;
    this.right = canvas.clientWidth - 1;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    this.marks = [];
    this.colors = {};
    this.paint(this);
  }

  color(name) {
    return (this.colors[name] ??= getComputedStyle(this.canvas).getPropertyValue(`--${name}`));
  }

  text(words, x, y, align = "left", color = "faint") {
    Object.assign(this.pen, { textAlign: align, fillStyle: this.color(color) }).fillText(words, x, y);
  }

  /** A label under the horizontal axis, unless the edge would cut it. */
  tick(words, x) {
    this.line([[x, 0], [x, this.bottom + 4]]);
    if (x + this.pen.measureText(words).width / 2 < this.right) this.text(words, x, this.bottom + 14, "center");
  }

  message(words) {
    this.text(words, (LEFT + this.right) / 2, this.bottom / 2, "center");
  }

  line(points, color = "rule", width = 1) {
    const pen = Object.assign(this.pen, { strokeStyle: this.color(color), lineWidth: width });
    pen.beginPath();
    for (const [x, y] of points) pen.lineTo(x, y);
    pen.stroke();
  }

  /** Calls `paint`, faintly if something else is selected. */
  faded(isSelected, paint, alpha = 1) {
    this.pen.globalAlpha = !selection.task ? alpha : isSelected ? 1 : 0.35;
    paint();
    this.pen.globalAlpha = 1;
  }

  /** A box, cut to the plot and at least a pixel large, with as much of the label's end as fits. */
  box(from, to, y, height, color, ink, label, about) {
    if (to < LEFT || from > this.right) return;
    const x = Math.max(from, LEFT);
    const width = Math.min(to, this.right) - x;
    const inner = (length) => (length > 3 ? length - 1 : Math.max(length, 1));
    this.pen.fillStyle = this.color(color);
    this.pen.fillRect(x, y, inner(width), inner(height));
    this.marks.push({ x, y, width, height, about });
    if (width < 48 || height < 14) return;
    let shown = label.slice(-Math.floor(width / 4));
    while (shown && this.pen.measureText(shown).width > width - 18) shown = shown.slice(1);
    this.text(shown === label ? label : `…${shown}`, x + 4, y + height / 2, "left", ink);
  }

  dot(x, y, radius, color, about) {
    const pen = Object.assign(this.pen, { fillStyle: this.color(color) });
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
    this.marks.push({ x: x - radius, y: y - radius, width: 2 * radius, height: 2 * radius, about });
  }

  at({ offsetX, offsetY }) {
    const within = (slack) => ({ x, y, width, height }) =>
      offsetX >= x - slack && offsetX <= x + width + slack && offsetY >= y - slack && offsetY <= y + height + slack;
    return (this.marks.findLast(within(0)) ?? this.marks.findLast(within(2)))?.about;
  }

  click(event) {
    selection.set(this.at(event)?.task);
  }

  hover(event) {
    const about = this.at(event);
    const tooltip = $("tooltip");
    tooltip.hidden = !about;
    this.canvas.style.cursor = about ? "pointer" : "";
    if (!about) return;
    tooltip.replaceChildren(...(about.describe?.() ?? describeTask(about.task)));
    const beside = (at, length, room) => `${Math.max(at + 14 + length < room ? at + 14 : at - 14 - length, 0)}px`;
    tooltip.style.left = 0; // so that it is measured with all the room that it may want
    tooltip.style.top = beside(event.clientY, tooltip.offsetHeight, innerHeight);
    tooltip.style.left = beside(event.clientX, tooltip.offsetWidth, innerWidth);
  }
}

/** Its axis runs from 0 to `end`, of which `from` to `to` is in view. */
class ZoomingPlot extends Plot {
  constructor(canvas, height, reset, end, paint) {
    super(canvas, height, paint);
    this.reset = reset;
    reset.onclick = canvas.ondblclick = () => this.view(0, this.end);
    canvas.onpointerdown = (event) => {
      this.drag = { from: event.offsetX, to: null };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    this.setEnd(end);
  }

  setEnd(end) {
    this.end = end || 1;
    this.view(0, this.end);
  }

  view(from, to) {
    const span = Math.min(Math.max(to - from, this.end * 1e-7), this.end);
    this.from = Math.min(Math.max(from, 0), this.end - span);
    this.to = this.from + span;
    this.reset.hidden = span === this.end;
    this.draw();
  }

  x(value) {
    return LEFT + ((value - this.from) / (this.to - this.from)) * (this.right - LEFT);
  }

  valueAt(x) {
    return this.from + ((x - LEFT) / (this.right - LEFT)) * (this.to - this.from);
  }

  axis(format, leastStep = 0) {
    const rough = Math.max(((this.to - this.from) * 90) / Math.max(this.right - LEFT, 90), leastStep);
    const step = [1, 2, 5, 10].map((k) => k * 10 ** Math.floor(Math.log10(rough))).find((k) => k >= rough);
    for (let k = Math.ceil(this.from / step); k * step <= this.to; k++) this.tick(format(k * step), this.x(k * step));
  }

  hover(event) {
    const { drag, pen } = this;
    if (!drag || !event.buttons || (drag.to === null && Math.abs(event.offsetX - drag.from) < 5)) {
      return super.hover(event);
    }
    drag.to = event.offsetX;
    $("tooltip").hidden = true;
    this.draw();
    Object.assign(pen, { fillStyle: this.color("side"), globalAlpha: 0.2 });
    pen.fillRect(drag.from, 0, drag.to - drag.from, this.bottom);
  }

  click(event) {
    const { drag } = this;
    this.drag = null;
    if (!drag || drag.to === null) return super.click(event);
    this.view(this.valueAt(Math.min(drag.from, drag.to)), this.valueAt(Math.max(drag.from, drag.to)));
  }

  /** A pinch arrives as a wheel with Ctrl. A plain wheel is left to scroll the page. */
  wheel(event) {
    if (event.ctrlKey || event.metaKey) {
      const [pivot, factor] = [this.valueAt(event.offsetX), Math.exp(event.deltaY / 200)];
      this.view(pivot + (this.from - pivot) * factor, pivot + (this.to - pivot) * factor);
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      const shift = this.valueAt(LEFT + (event.deltaX || event.deltaY)) - this.from;
      this.view(this.from + shift, this.to + shift);
    } else {
      return;
    }
    event.preventDefault();
  }
}
