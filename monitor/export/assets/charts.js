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
const shareAxis = axis({ size: 52, values: (_, shares) => shares.map(tickPercent) });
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
  const boxes = (spans = [], inset = 0, least = 3 * pixel) => {
    const path = new Path2D();
    for (const [start, end] of spans) {
      const left = Math.min(Math.max(x(start), bbox.left), bbox.left + bbox.width - least);
      const right = Math.min(x(end), bbox.left + bbox.width);
      path.rect(left, bbox.top + inset, Math.max(right - left, least), bbox.height - inset);
    }
    return path;
  };
  ctx.save();
  ctx.fillStyle = colour("shift-tint")();
  ctx.fill(boxes(spec.shift));
  ctx.fillStyle = colour("unusual-tint")();
  ctx.fill(boxes(spec.unusual));
  ctx.fillStyle = colour("gap-tint")();
  ctx.fill(boxes(spec.gap, 10 * pixel, pixel)); // an alert that stays on shows above it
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

const NOTES = {
  unusual: "unusual",
  shift: "shift",
  misfit: "in doubt (misfit)",
  rejecting: "in doubt (rows rejected)",
};

const KINDS = {
  history: {
    data: (spec) =>
      ["times", "usual_upper", "usual_lower", "upper", "lower", "baseline", "prevalence"].map(
        (name) => spec[name],
      ),
    options: (chart) => ({
      tzDate: (time) => uPlot.tzDate(new Date(time * 1000), "Etc/UTC"),
      scales: { x: { time: !chart.spec.by_row }, y: shareScale },
      axes: [
        axis(chart.spec.by_row ? { space: 80 } : { values: TIME_TICKS, space: chart.clientWidth < 420 ? 56 : 80, size: 44 }),
        shareAxis,
      ],
      series: [
        {},
        line("usual", 1),
        line("usual", 1),
        line("band", 0),
        line("band", 0),
        line("text", 1.25, { dash: [6, 5] }),
        line("line-0", 2, { points: { show: (plot, at) => plot.data[at].filter(Number.isFinite).length < 2 } }),
      ],
      bands: [
        { series: [1, 2], fill: colour("usual-band") },
        { series: [3, 4], fill: colour("band") },
      ],
      hooks: { drawAxes: [(plot) => drawMarks(plot, chart.spec)] },
    }),
    describe(spec, at) {
      const time = spec.by_row
        ? `Row ${spec.times[at].toLocaleString("en")}`
        : new Date(spec.times[at] * 1000).toISOString().slice(0, 19).replace("T", " ");
      if (spec.prevalence[at] == null) return `${time}: no estimate`;
      const range = `${percent(spec.lower[at])} to ${percent(spec.upper[at])}`;
      const during = (spans = []) => spans.some(([start, end]) => start <= spec.times[at] && (spec.times[at] < end || end === spec.times.at(-1)));
      const notes = Object.entries(NOTES).filter(([mark]) => during(spec[mark]));
      return [`${time}: ${percent(spec.prevalence[at])} (${range})`, ...notes.map(([, text]) => text)].join(", ");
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
    this.onkeydown = (event) => this.step(event);
    this.onblur = () => this.plot?.setCursor({ left: -10, top: -10 });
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

  // The arrow keys move the readout from point to point.
  step(event) {
    const times = this.plot?.data[0];
    if (!times) return;
    const last = times.length - 1;
    const at = this.plot.cursor.idx;
    const to = { ArrowLeft: at == null ? last : at - 1, ArrowRight: at == null ? 0 : at + 1, Home: 0, End: last }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    this.plot.setCursor({ left: this.plot.valToPos(times[Math.min(Math.max(to, 0), last)], "x"), top: 0 });
  }

  // uPlot draws in a later microtask, and a printed page may be laid out before that.
  drawNow() {
    this.draw();
    this.plot?.batch(() => this.plot.setData(this.plot.data));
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
const charts = () => document.querySelectorAll("share-chart");
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const chart of charts()) chart.plot?.redraw();
});

// Paper cannot be unfolded. Only the workings are left to the reader's choice.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll(":not(#details) > details:not([open])")];
  for (const details of folded) details.open = true;
  document.documentElement.classList.add("paper");
  for (const chart of charts()) chart.drawNow();
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
  document.documentElement.classList.remove("paper");
  for (const chart of charts()) chart.drawNow();
});
