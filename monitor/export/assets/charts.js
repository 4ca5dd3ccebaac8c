// <share-chart data-spec="..."> draws what monitor/export/charts.py describes.

const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const percentOf = (digits) =>
  new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: digits }).format;
const tickPercent = percentOf(4);
const percent = (share) => (share == null ? "unknown" : percentOf(3)(share));

const line = (name, width, more) => ({ stroke: colour(name), width, points: { show: false }, ...more });
const axis = (more) => ({
  stroke: colour("muted"),
  grid: { stroke: colour("rule"), width: 1 },
  ticks: { show: false },
  ...more,
});
const shareAxis = axis({ size: 62, values: (_, shares) => shares.map(tickPercent) });
const passAxis = axis({
  size: 28,
  space: 70,
  incrs: [1, 2, 5, 10, 20, 50, 100, 1000],
  values: (_, passes) => passes.map((pass) => (pass ? `pass ${pass}` : "prior")),
});
// From zero, so that noise does not look like a move.
const shareScale = { range: (_, low, high) => [0, Math.min(1, high * 1.1) || 1] };

// Each row: the smallest step in seconds, a tick's text, and its text on a new year, month or day.
const DATE = "\n{MMM} {D}";
const TIME_TICKS = [
  [86400, "{MMM} {D}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", DATE, null, DATE, null, null, null, 1],
  [1, "{HH}:{mm}:{ss}", DATE, null, DATE, null, null, null, 1],
  [0.001, "{HH}:{mm}:{ss}.{fff}", DATE, null, DATE, null, null, null, 1],
];

function drawMarks(plot, spec) {
  const { ctx, bbox } = plot;
  const pixel = uPlot.pxRatio;
  const x = (time) => plot.valToPos(time, "x", true);
  // However brief an alert was, it gets a visible width inside the plot.
  const boxes = (spans, inset = 0) => {
    const path = new Path2D();
    for (const [start, end] of spans) {
      const left = Math.min(Math.max(x(start), bbox.left), bbox.left + bbox.width - 3 * pixel);
      const right = Math.min(x(end), bbox.left + bbox.width);
      path.rect(left, bbox.top + inset, Math.max(right - left, 3 * pixel), bbox.height - inset);
    }
    return path;
  };
  ctx.save();
  ctx.fillStyle = colour("shift-tint")();
  ctx.fill(boxes(spec.shift));
  ctx.fillStyle = colour("gap-tint")();
  ctx.fill(boxes(spec.gap, 10 * pixel)); // an alert that stays on shows above it
  ctx.fillStyle = colour("text")();
  for (const left of spec.changes.map(x)) {
    ctx.fill(new Path2D(`M${left} ${bbox.top} l${-4 * pixel} ${-7 * pixel} h${8 * pixel} z`));
  }
  ctx.clip(boxes(spec.misfit));
  ctx.beginPath();
  for (let left = bbox.left - bbox.height; left < bbox.left + bbox.width; left += 7 * pixel) {
    ctx.moveTo(left, bbox.top + bbox.height);
    ctx.lineTo(left + bbox.height, bbox.top);
  }
  ctx.setLineDash([]);
  ctx.lineWidth = pixel;
  ctx.strokeStyle = colour("misfit-hatch")();
  ctx.stroke();
  ctx.restore();
}

const KINDS = {
  history: {
    data: (spec) => [spec.times, spec.upper, spec.lower, spec.predicted, spec.baseline, spec.prevalence],
    options: (chart) => ({
      tzDate: (time) => uPlot.tzDate(new Date(time * 1000), "Etc/UTC"),
      scales: { y: shareScale },
      axes: [axis({ values: TIME_TICKS, space: 80, size: 44 }), shareAxis],
      series: [
        {},
        line("band", 0),
        line("band", 0),
        line("predicted", 1.25),
        line("text", 1.25, { dash: [6, 5] }),
        line("line-0", 2),
      ],
      bands: [{ series: [1, 2], fill: colour("band") }],
      hooks: { drawAxes: [(plot) => drawMarks(plot, chart.spec)] },
    }),
    describe(spec, at) {
      const time = new Date(spec.times[at] * 1000).toISOString().slice(0, 19).replace("T", " ");
      if (spec.prevalence[at] == null) return `${time}: no estimate`;
      const range = `${percent(spec.lower[at])} to ${percent(spec.upper[at])}`;
      return `${time}: ${percent(spec.prevalence[at])} (${range})`;
    },
  },
  convergence: {
    data: (spec) => [[...spec.lines[0].keys()], ...spec.lines],
    options: (chart) => ({
      scales: { x: { time: false }, y: shareScale },
      axes: [passAxis, shareAxis],
      series: [{}, ...chart.spec.lines.map((_, index) => line(`line-${index}`, 2))],
    }),
    describe: (spec, at) => `Pass ${at}: ${spec.lines.map((shares) => percent(shares[at])).join(", ")}`,
  },
};

class ShareChart extends HTMLElement {
  static observedAttributes = ["data-spec"];
  resizing = new ResizeObserver(() => this.draw());

  connectedCallback() {
    this.resizing.observe(this);
  }

  disconnectedCallback() {
    this.resizing.disconnect();
    this.plot?.destroy();
    this.plot = null;
  }

  attributeChangedCallback() {
    this.spec = JSON.parse(this.dataset.spec);
    if (this.plot) this.draw();
  }

  draw() {
    const size = { width: this.clientWidth, height: this.clientHeight };
    if (!size.width) return; // folded away
    const kind = KINDS[this.spec.kind];
    const data = kind.data(this.spec);
    if (this.plot?.series.length === data.length) {
      this.plot.setSize(size);
      this.plot.setData(data);
      return;
    }
    this.plot?.destroy();
    const readout = document.createElement("output");
    const setLegend = ({ cursor: { idx } }) => {
      readout.textContent = idx == null ? "" : kind.describe(this.spec, idx);
    };
    const options = {
      ...size,
      ...kind.options(this),
      padding: [12, 24, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false } },
      plugins: [{ hooks: { setLegend } }],
    };
    this.replaceChildren(readout);
    this.plot = new uPlot(options, data, this);
  }
}

customElements.define("share-chart", ShareChart);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const chart of document.querySelectorAll("share-chart")) chart.plot?.redraw();
});
